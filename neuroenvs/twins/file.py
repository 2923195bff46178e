"""Opening a saved twin, with a reader for each format version."""

import pkgutil
from dataclasses import replace
from typing import Any

import numpy as np

from neuroenvs import arrays, storage
from neuroenvs.files import PathLike
from neuroenvs.spaces import Spec
from neuroenvs.storage import Tensors
from neuroenvs.twins.card import Card
from neuroenvs.twins.twin import Twin

# Imported on demand, since the last needs torch.
_STRUCTURES = {
    "lagrangian": "neuroenvs.twins.lagrangian:LagrangianTwin",
    "tree": "neuroenvs.twins.tree:TreeTwin",
    "neural": "neuroenvs.twins.neural:NeuralTwin",
    "state-space": "neuroenvs.twins.state_space:StateSpaceTwin",
    "free-body": "neuroenvs.twins.free_body:FreeBodyTwin",
    "ensemble": "neuroenvs.twins.ensemble:EnsembleTwin",
    "direct": "neuroenvs.twins.direct:DirectTwin",
    "stepwise": "neuroenvs.baselines.stepwise:StepwiseTwin",
}
_MOST_ENTRIES, _MOST_COORDINATES = 4096, 64


def load(path: PathLike) -> Twin:
    """Open a file that `twin.save` wrote. Nothing in it is executed."""
    with storage.reading(path, "twin") as (header, tensors):
        return _READERS[header["format_version"]](header, tensors)


def _read(header: dict[str, Any], tensors: Tensors) -> Twin:
    """Version 3 only adds to version 2, but for a setting of a planner that is gone."""
    tensors = {k: v for k, v in tensors.items() if k not in ("card.haven", "card.safe_state")}
    name = _STRUCTURES[arrays.choice("structure", header["structure"], _STRUCTURES)]
    structure: type[Twin] = pkgutil.resolve_name(name)
    twin = structure.from_parts(_spec(header["spec"]), header["architecture"], tensors)
    return replace(twin, card=Card.from_parts(header["card"], tensors).checked(twin.spec))


def _read_1(header: dict[str, Any], tensors: Tensors) -> Twin:
    """Version 1 has no verdict, other names, and each layer's bias as its last column."""
    architecture, card = header["architecture"], header["card"]
    card |= {"verdict": Card.verdict, "reasons": Card.reasons}
    for term in architecture.get("terms", ()):
        term[0] = "inelasticity" if term[0] == "loss" else term[0]
    for name in [name for name in tensors if name.startswith("network.layer")]:
        tensors[name.replace("layer", "weights")] = tensors[name][:, :-1]
        tensors[name.replace("layer", "bias")] = tensors[name][:, -1]
    architecture["drag"] = None
    if (weights := tensors.get("flow.weights")) is not None:
        architecture["drag"] = {"directions": tensors["flow.directions"], "units": len(weights)}
        tensors["drag.weights"] = np.concatenate(weights.swapaxes(0, 1))
        tensors["drag.linear"] = tensors["flow.linear"]
    if (log := card["source"].get("log", {})).get("time") == "t":  # That stood for any clock.
        log["time"] = "auto"
    if "clone" in card["source"]:
        card["original"] = {"prize": 0.0} | card["source"].pop("clone")
    return _read(header | {"structure": header["family"]}, tensors)


_READERS = {1: _read_1, 2: _read, 3: _read}


def _spec(fields: dict[str, Any]) -> Spec:
    n = arrays.count("states", fields["states"], 1, _MOST_ENTRIES)
    spec = Spec(
        n,
        arrays.count("actions", fields["actions"], 0, _MOST_ENTRIES),
        arrays.positive("dt", fields["dt"]),
        arrays.count("coordinates", fields["coordinates"], 0, min(n // 2, _MOST_COORDINATES)),
        tuple(arrays.count("angles", i, 0, n - 1) for i in fields["angles"]),
        arrays.count("signals", fields["signals"], 0, _MOST_COORDINATES),
        arrays.count("latent", fields.get("latent", 0), 0, n - 1),
        arrays.count("past", fields.get("past", 0), 0, n - 1),
        bool(fields.get("free_base")),
    )
    if min(spec.space.past, spec.space.others) < 0 or not spec.bare:
        raise ValueError(f"{n} states are too few for their hidden entries")
    if spec.space.past and (not spec.actions or spec.space.past % spec.actions):
        raise ValueError(f"{n} states cannot be [q, v] and whole past actions")
    return spec

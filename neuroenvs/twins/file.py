"""Opening a saved twin."""

from dataclasses import replace
from importlib import import_module
from typing import Any

from neuroenvs import arrays, storage
from neuroenvs.dynamics import Spec
from neuroenvs.twins.card import Card
from neuroenvs.twins.twin import Twin

# Imported on demand, since the last needs torch.
_FAMILIES = {
    "lagrangian": ("lagrangian", "LagrangianTwin"),
    "direct": ("direct", "DirectTwin"),
    "stepwise": ("modules.stepwise", "StepwiseTwin"),
}


def load(path: storage.PathLike) -> Twin:
    """Open a file that `twin.save` wrote. Nothing in it is executed."""
    with storage.reading(path, "twin") as (header, tensors):
        module, name = _FAMILIES[arrays.choice("family", header["family"], _FAMILIES)]
        family: type[Twin] = getattr(import_module(f"neuroenvs.twins.{module}"), name)
        twin = family.from_parts(_spec(header["spec"]), header["architecture"], tensors)
        return replace(twin, card=Card.from_parts(header["card"], tensors))


def _spec(fields: dict[str, Any]) -> Spec:
    n = arrays.count("states", fields["states"], 1, 4096)
    spec = Spec(
        n,
        arrays.count("actions", fields["actions"], 0, 4096),
        arrays.positive("dt", fields["dt"]),
        arrays.count("coordinates", fields["coordinates"], 0, min(n // 2, 64)),
        tuple(arrays.count("angles", i, 0, n - 1) for i in fields["angles"]),
        arrays.count("signals", fields["signals"], 0, 64),
    )
    if n > spec.bare and (not spec.actions or (n - spec.bare) % spec.actions):
        raise ValueError(f"{n} states cannot be [q, v] and whole past actions")
    return spec

"""From each earlier format of a twin's file to the next. Each changes its arguments in place."""

from dataclasses import asdict
from typing import Any

import numpy as np

from neuroenvs.data.coding import Coding
from neuroenvs.models.perceptron import scoped
from neuroenvs.spaces import Spec
from neuroenvs.storage import Tensors
from neuroenvs.twins.card import Card

Json = dict[str, Any]


def _from_1(header: Json, tensors: Tensors) -> None:
    """Format 1 has no verdict, other names, and each layer's bias as its last column."""
    architecture, card = header["architecture"], header["card"]
    header["structure"] = header["family"]
    card |= {"verdict": Card.verdict, "reasons": Card.reasons}
    for term in architecture.get("terms", ()):
        term[0] = "inelasticity" if term[0] == "loss" else term[0]
    for name in [name for name in tensors if name.startswith("network.layer")]:
        tensors[name.replace("layer", "weights")] = tensors[name][:, :-1]
        tensors[name.replace("layer", "bias")] = tensors[name][:, -1]
    architecture["drag"] = None
    if (weights := tensors.get("flow.weights")) is not None:
        directions = tensors["flow.directions"].astype(int).tolist()
        architecture["drag"] = {"directions": directions, "units": len(weights)}
        tensors["drag.weights"] = np.concatenate(weights.swapaxes(0, 1))
        tensors["drag.linear"] = tensors["flow.linear"]
    if (log := card["source"].get("log", {})).get("time") == "t":  # That stood for any clock.
        log["time"] = "auto"
    if "clone" in card["source"]:
        card["original"] = {"prize": 0.0} | card["source"].pop("clone")


def _from_2(header: Json, tensors: Tensors) -> None:
    """Format 2 has a layout for each of eight structures, where format 3 has a list of parts."""
    spec, old = Spec(**header["spec"]), header["architecture"]
    for name in ("card.haven", "card.safe_state"):  # Settings of a planner that is gone.
        tensors.pop(name, None)
    header["parts"] = [_BODIES[header["structure"]](spec, old, tensors), *_attached(spec, old)]
    header["tolerance"] = old.get("tolerance")
    if header["structure"] == "ensemble":
        policy = {name: old[name] for name in ("observation", "action")}
        policy["actor"] = _network(old["actor"], spec.states, spec.actions)
        policy["critic"] = _network(old["critic"], spec.states, 1)
        header["clone"] = {"policy": policy, "data": old["data"], "unspent": old["unspent"]}


def _network(old: Json, inputs: int, outputs: int) -> Json:
    return old | {"widths": [inputs, *old["hidden"], outputs]}


def _attached(spec: Spec, old: Json) -> list[Json]:
    if "tolerance" not in old:
        return []
    parts = [
        dict(zip(("kind", "joint", "entry"), row, strict=True)) for row in old.get("hidden", ())
    ]
    if old["drag"]:
        parts.append({"kind": "drag", "coordinates": spec.coordinates, **old["drag"]})
    if old["network"]:
        network = _network(old["network"], spec.bare + spec.held, spec.coordinates)
        parts.append({"kind": "force-network", **network})
    return parts


def _terms(spec: Spec, old: Json, tensors: Tensors) -> Json:
    tensors["widths"] = np.array([term[5] for term in old["terms"]], float)
    return {"kind": "terms", "terms": old["terms"]}


def _tree(spec: Spec, old: Json, tensors: Tensors) -> Json:
    tensors |= scoped(tensors, "tree")
    return old | {"kind": "tree", "limits": tensors["limits"].tolist()}


def _neural(spec: Spec, old: Json, tensors: Tensors) -> Json:
    own = {"coordinates": spec.coordinates, "held": spec.held, "angles": spec.angles}
    return {"kind": "lagrangian-network", **own, **old["sizes"]}


def _free_body(spec: Spec, old: Json, tensors: Tensors) -> Json:
    tensors |= scoped(tensors, "body")
    return old | {"kind": "free-body"}


def _state_space(spec: Spec, old: Json, tensors: Tensors) -> Json:
    (tensors["low"], tensors["high"]), guess = tensors["limits"], tensors["guess"]
    tensors["guess.weights"] = guess[:, :-2]
    tensors["guess.bias"], tensors["guess.deviation"] = guess[:, -2:].T
    order = len(tensors["low"])
    network = _network(old["network"], len(spec.angles) + order + spec.held, order)
    return {"kind": "state-space", **network, "derived": bool(old["derived"] and spec.coordinates)}


def _direct(spec: Spec, old: Json, tensors: Tensors) -> Json:
    tensors["low"], tensors["high"] = tensors["limits"]
    network = _network(old["network"], spec.states + spec.actions, spec.outputs)
    return {"kind": "transition", **network, "circles": old["circles"]}


def _ensemble(spec: Spec, old: Json, tensors: Tensors) -> Json:
    observations = Coding.restore(old["observation"], tensors["limits"], "observation")
    return {
        "kind": "ensemble",
        "member": _network(old["network"], spec.states + spec.actions, 2 * spec.states + 5),
        "count": old["count"],
        "projection": asdict(observations.projection) | {"circles": old["circles"]},
    }


def _stepwise(spec: Spec, old: Json, tensors: Tensors) -> Json:
    return old | {"kind": "stepwise"}


_BODIES = {
    "lagrangian": _terms,
    "tree": _tree,
    "neural": _neural,
    "free-body": _free_body,
    "state-space": _state_space,
    "direct": _direct,
    "ensemble": _ensemble,
    "stepwise": _stepwise,
}
MIGRATIONS = {1: _from_1, 2: _from_2}

"""Opening a saved twin."""

import importlib
from typing import Any

import msgspec

from neuroenvs import arrays, storage
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.files import PathLike
from neuroenvs.models.element import Element
from neuroenvs.models.mechanism import Flow, Force, Mechanism
from neuroenvs.models.part import Body, Part, kinds
from neuroenvs.models.perceptron import scoped
from neuroenvs.spaces import Spec
from neuroenvs.storage import Tensors
from neuroenvs.twins.card import Card
from neuroenvs.twins.migrations import MIGRATIONS
from neuroenvs.twins.packing import filled, unpacked
from neuroenvs.twins.policy import Policy
from neuroenvs.twins.twin import Twin

_ELSEWHERE = {"stepwise": "neuroenvs.baselines.stepwise"}  # Parts that are not under `models`.
_MOST_ENTRIES, _MOST_COORDINATES = 4096, 64


def load(path: PathLike) -> Twin:
    """Open a twin's file, of this or any earlier format. Nothing in it is executed.

    Args:
        path: A file that `Twin.save` or the command line wrote.
    """
    with storage.reading(path, "twin") as (header, tensors):
        for version in range(header["format_version"], storage.FORMAT_VERSION):
            MIGRATIONS[version](header, tensors)
        spec = _spec(header["spec"])
        body, *attached = (_part(spec, fields, tensors) for fields in header["parts"])
        flows = isinstance(body, Flow)
        if not isinstance(body, Body) or not all(
            flows and isinstance(part, Element | Force) for part in attached
        ):
            raise ValueError("its parts do not make one model")
        tolerance = arrays.positive("tolerance", header["tolerance"]) if flows else 0.0
        card = Card.unpacked(header["card"], tensors).checked(spec)
        own = _clone(spec, header["clone"], tensors) if "clone" in header else {}
        twin = Twin(spec, body, tuple(attached), tolerance=tolerance, card=card, **own)
        if isinstance(twin.equation, Mechanism):
            twin.equation.check()
        return twin


def _part(spec: Spec, fields: dict[str, Any], tensors: Tensors) -> Part:
    if fields["kind"] in _ELSEWHERE:
        importlib.import_module(_ELSEWHERE[fields["kind"]])
    part = unpacked(kinds()[arrays.choice("kind", fields["kind"], kinds())], fields)
    part = filled(part, part.shapes(spec), tensors)
    part.check(spec)
    return part


def _clone(spec: Spec, fields: dict[str, Any], tensors: Tensors) -> dict[str, Any]:
    policy = Policy.unpacked(fields["policy"], tensors)
    sizes = policy.observations.projection.size, policy.actions.projection.size
    if sizes != (spec.bare, spec.actions):
        raise ValueError("its spec does not suit its spaces")
    data = Trajectories.unpacked(fields["data"], scoped(tensors, "data"))
    return {
        "policy": policy,
        "data": data,
        "unspent": arrays.count("unspent", fields["unspent"], 0),
    }


def _spec(fields: dict[str, Any]) -> Spec:
    spec = msgspec.convert(fields, Spec)
    n = arrays.count("states", spec.states, 1, _MOST_ENTRIES)
    arrays.count("actions", spec.actions, 0, _MOST_ENTRIES)
    arrays.positive("dt", spec.dt)
    arrays.count("coordinates", spec.coordinates, 0, min(n // 2, _MOST_COORDINATES))
    arrays.count("signals", spec.signals, 0, _MOST_COORDINATES)
    for entry in (*spec.angles, spec.latent, spec.past):
        arrays.count("each of angles, latent and past", entry, 0, n - 1)
    if min(spec.space.past, spec.space.others) < 0 or not spec.bare:
        raise ValueError(f"{n} states are too few for their hidden entries")
    if spec.space.past and (not spec.actions or spec.space.past % spec.actions):
        raise ValueError(f"{n} states cannot be [q, v] and whole past actions")
    return spec

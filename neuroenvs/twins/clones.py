"""Other steps on a clone's values: with its noise, and under its policy."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from neuroenvs.arrays import Array
from neuroenvs.models.bodies.ensemble import REWARDS
from neuroenvs.models.bodies.guided import Guided, Unguided
from neuroenvs.models.formula import Map
from neuroenvs.models.model import Model
from neuroenvs.spaces import Spec
from neuroenvs.twins.twin import Twin


@dataclass(frozen=True, eq=False)
class _Variant(Model[Map]):
    """It holds where the clone does."""

    spec: Spec
    body: Map
    clone: Twin

    @cached_property
    def domain(self) -> Array:
        return self.clone.domain


def noisy(clone: Twin[Any]) -> Model:
    """Its step with the learned spread. Normal draws follow the actions."""
    spec = replace(clone.spec, actions=clone.spec.actions + clone.spec.bare + REWARDS + 1)
    return _Variant(spec, replace(clone.body, noisy=True), clone)


def guided(clone: Twin[Map], discount: float = 1.0) -> Model:
    """Its step under its policy, or if it has none with a `discount` in place of a value."""
    body, spec = clone.body, replace(clone.spec, signals=3)
    if policy := clone.policy:
        values = {**body.values, **policy.values}
        return _Variant(spec, Guided(body.structure, policy.control, values=values), clone)
    assert clone.card.original
    unguided = Unguided(body.structure, values=body.values)
    own = {"prize": [clone.card.original.prize], "discount": [discount]}
    return _Variant(spec, unguided.changed(**own), clone)

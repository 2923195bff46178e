"""Fitting in units of the data's own size, so that a twin does not depend on those of its logs."""

from dataclasses import dataclass, replace
from typing import Any, Self

import casadi
import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.models.bodies.term_sum import TermSum
from neuroenvs.models.bodies.terms import (
    FRICTION,
    FRICTIONS,
    GAP,
    INELASTICITY,
    INPUT,
    MASS,
    SHAPES,
    Term,
)
from neuroenvs.models.element import Element
from neuroenvs.models.forces.drag import Drag
from neuroenvs.models.forces.network import ForceNetwork
from neuroenvs.models.part import Part
from neuroenvs.models.perceptron import prefixed
from neuroenvs.spaces import Spec
from neuroenvs.twins.card import Card
from neuroenvs.twins.twin import Twin


@dataclass(frozen=True)
class Units:
    """The size of each entry of [q, v], and of each action.

    Angles keep theirs. All lengths share one, so that a difference of two stays a length.
    """

    states: Array
    actions: Array

    @classmethod
    def of(cls, data: Trajectories, spec: Spec) -> Self:
        """The largest spread of a length, and each action's RMS value."""
        q, u = np.concatenate(data.states)[:, spec.space.positions], np.concatenate(data.actions)
        lengths = ~np.isin(np.arange(spec.coordinates), spec.angles)
        sizes = np.where(lengths, np.ptp(q, axis=0).max(initial=0, where=lengths) / 2 or 1.0, 1.0)
        levels = np.sqrt(np.square(u).mean(axis=0))
        return cls(spec.space.join(sizes, sizes), np.where(levels > 0, levels, 1.0))

    def scaled(self, data: Trajectories) -> Trajectories:
        """The data in these units."""
        states, actions = (
            [x / self.states for x in data.states],
            [u / self.actions for u in data.actions],
        )
        return replace(data, states=states, actions=actions)

    def restored(self, twin: Twin[TermSum]) -> Twin[TermSum]:
        """The twin of the original data, given that of the scaled data. Its first mass is 1."""
        sizes, length = (
            self.states[twin.spec.space.positions],
            self.states[np.abs(np.log(self.states)).argmax()],
        )
        first = next(
            value for term, value in twin.body.pairs.items() if term.is_inertia and not term.i
        )
        gain, terms, factors = sizes[0] ** 2 / first, [], []
        for term in twin.body.terms:
            size = sizes[np.argmax(np.abs(term.direction))]
            terms.append(term._replace(width=float(term.width * size)))
            factor = _shape(term, 1 / size) / _shape(terms[-1], 1.0)
            if term.kind == MASS:
                factor /= sizes[term.i] * sizes[term.j]
            elif term.kind in (FRICTION, INPUT):
                factor /= size * (
                    self.actions[term.i % len(self.actions)] if term.kind == INPUT else 1.0
                )
            factors.append(factor * {GAP: length, INELASTICITY: 1.0}.get(term.kind, gain))

        attached = tuple(self._restored_part(part, twin.spec, gain) for part in twin.attached)
        card = Card(noise=None if twin.card.noise is None else twin.card.noise * self.states)
        body = TermSum.of(terms, twin.body.coefficients * factors)
        return replace(twin, body=body, attached=attached, card=card)

    def _restored_part(self, part: Part, spec: Spec, gain: float) -> Part:
        """The same for what is attached, where energies grow by the `gain`."""
        sizes, actions = self.states[spec.space.positions], np.resize(self.actions, spec.held)
        factors: dict[str, Any] = {}
        if isinstance(part, Drag):
            rows = np.append(sizes, 1.0).repeat(part.units)[:, None]
            factors = prefixed({"weights": np.cbrt(gain) / rows, "linear": np.cbrt(gain)}, "drag")
        elif isinstance(part, ForceNetwork):
            inputs = np.concatenate([self.states, actions, np.ones(len(part.angles))])
            factors = dict.fromkeys(("network.centre", "network.spread"), inputs)
            factors |= dict.fromkeys(
                ("network.output_centre", "network.output_spread"), gain / sizes
            )
        elif isinstance(part, Element):
            size, action = sizes[part.joint], np.resize(self.actions, part.entry + 1)[-1] or 1.0
            powers = np.array([quantity.dimension for quantity in part.quantities])
            factors[part.name] = np.prod(np.array([gain / size, size, action, 1]) ** powers, axis=1)
        return part.changed(**{name: part[name] * factor for name, factor in factors.items()})


def _shape(term: Term, z: float) -> float:
    """A term's value where both z and ż are this. Shapes of lengths are homogeneous."""
    point = casadi.SX(z)
    return float(
        FRICTIONS[term.shape].law(point, point, term.width)
        if term.kind == FRICTION
        else SHAPES[term.shape](point)
    )

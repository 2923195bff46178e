"""Fitting in units of the data's own size, so that a twin does not depend on those of its logs."""

from dataclasses import dataclass, replace
from typing import Any, Self

import casadi
import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.mechanics.network import Learned
from neuroenvs.mechanics.terms import (
    FRICTION,
    FRICTIONS,
    GAP,
    INELASTICITY,
    INPUT,
    MASS,
    SHAPES,
    Term,
)
from neuroenvs.spaces import Spec
from neuroenvs.twins.card import Card
from neuroenvs.twins.lagrangian import LagrangianTwin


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

    def restored(self, twin: LagrangianTwin) -> LagrangianTwin:
        """The twin of the original data, given that of the scaled data. Its first mass is 1."""
        sizes, length = (
            self.states[twin.spec.space.positions],
            self.states[np.abs(np.log(self.states)).argmax()],
        )
        first = next(
            c
            for t, c in zip(twin.terms, twin.coefficients, strict=True)
            if t.is_inertia and not t.i
        )
        gain, terms, factors = sizes[0] ** 2 / first, [], []
        for term in twin.terms:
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

        parts: dict[str, Any] = {}
        if drag := twin.drag:
            rows = np.append(sizes, 1.0).repeat(drag.architecture.units)[:, None]
            parts["drag"] = _scaled(
                drag, "drag", weights=np.cbrt(gain) / rows, linear=np.cbrt(gain)
            )
        if network := twin.network:
            inputs = np.append(self.states, np.resize(self.actions, twin.spec.held))
            inputs = np.append(inputs, np.ones(len(network.architecture.angles)))
            forces = {"output_centre": gain / sizes, "output_spread": gain / sizes}
            parts["network"] = _scaled(network, "network", centre=inputs, spread=inputs, **forces)
        for element, values in twin.hidden.items():
            size, action = sizes[element.joint], np.resize(self.actions, element.entry + 1)[-1]
            powers = np.array([quantity[1:] for quantity in element.quantities])
            units = np.prod(np.array([gain / size, size, action or 1.0]) ** powers, axis=1)
            parts.setdefault("hidden", {})[element] = values * units
        card = Card(noise=None if twin.card.noise is None else twin.card.noise * self.states)
        return replace(
            twin, terms=tuple(terms), coefficients=twin.coefficients * factors, card=card, **parts
        )


def _shape(term: Term, z: float) -> float:
    """A term's value where both z and ż are this. Shapes of lengths are homogeneous."""
    point = casadi.SX(z)
    return float(
        FRICTIONS[term.shape].law(point, point, term.width)
        if term.kind == FRICTION
        else SHAPES[term.shape](point)
    )


def _scaled(part: Learned[Any], prefix: str, **factors: Any) -> Learned[Any]:
    changed = {
        f"{prefix}.{name}": part.weights[f"{prefix}.{name}"] * f for name, f in factors.items()
    }
    return Learned(part.architecture, {**part.weights, **changed})

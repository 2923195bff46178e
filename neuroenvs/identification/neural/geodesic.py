"""Levenberg-Marquardt on all the weights of a Lagrangian network.

The loss has a penalty on the squared weights, in units of the current error. So it keeps the
network simple while the error is large, and fades as the fit becomes exact.

Products of weights make curved valleys, which a straight step soon leaves. So a step is corrected
for the part of its errors that the Jacobian did not predict, as in geodesic acceleration. That
costs a prediction each time, but no new Jacobian.

Symbols: W windows, n coordinates, C weights.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.linalg.blas import ssyrk

from neuroenvs.arrays import Array
from neuroenvs.identification.estimator import JACOBIAN_ENTRIES, MASS_PROBES, MultipleShooting
from neuroenvs.identification.jacobians import Linearised, midpoints
from neuroenvs.identification.neural.jacobians import (
    NeuralRunner,
    accelerations,
    by_weight,
)
from neuroenvs.identification.neural.weights import (
    NEURAL_SHARPNESS,
    curvature,
    penalised,
    scale_direction,
)
from neuroenvs.identification.solver import Damping, damped_solver
from neuroenvs.identification.weights import with_change
from neuroenvs.models.bodies.lagrangian_network import LagrangianNetwork
from neuroenvs.twins.twin import Twin

_PARTS = 2  # Of a single step, in each of which the network's Jacobians are taken.
_DECAY = 1e-3  # The penalty on a squared weight, as a share of the squared errors.
_CORRECTIONS = 3  # Of a step, for the curvature,
_KEPT = 0.85  # until it gains this share of what the linearisation predicts.
_TRUST = (0.3, 0.6)  # Shares past which the damping rises and falls.
_LEAP = 4.0  # The factor by which an iteration may raise the largest acceleration.
_DAMPING = Damping.geometric(1e-12, 1e-2, 1e4, 3.5)._replace(relief=0)


@dataclass(frozen=True)
class NeuralShooting(MultipleShooting[Twin[LagrangianNetwork]]):
    """Multiple shooting on the weights. In single steps, only the velocities may be `measured`."""

    damping: Damping = field(default=_DAMPING, kw_only=True)

    @cached_property
    def runner(self) -> NeuralRunner:
        parts = _PARTS if self._single else 1
        return NeuralRunner(self.twin, parts=parts)

    @cached_property
    def probes(self) -> Array:
        """Some of the network's inputs in the data."""
        windows = self.windows.at_most(MASS_PROBES)
        return midpoints(self.twin, windows.states, windows.held, self.twin.dt)

    def shifted(self, change: Array) -> Twin[LagrangianNetwork]:
        network = self.twin.body
        weights = with_change(self.twin.body.values, list(network.layers()), change)
        sharpest = np.sqrt(NEURAL_SHARPNESS[1])
        weights["neural.sharpness"] = np.clip(weights["neural.sharpness"], -sharpest, sharpest)
        return replace(self.twin, body=replace(network, values=weights))

    def stepped(self) -> Self:
        (system, shifts), network = self._system(), self.twin.body
        normal: Any = ssyrk(1.0, system.T)
        normal = (normal + np.triu(normal, 1).T).astype(float)
        hessian, (weights, shares) = normal[:-1, :-1], penalised(network)
        gradient = normal[:-1, -1] + self._decay * shares * weights
        hessian[np.diag_indices_from(hessian)] += self._decay * shares + curvature(
            network, normal[:-1, -1]
        )
        # M and f times one factor give the same motion, so the penalty must not choose that factor.
        scale = scale_direction(network)
        block = np.flatnonzero(scale)
        pin = np.diag(hessian).max() * np.outer(scale[block], scale[block])
        hessian[np.ix_(block, block)] += pin

        def attempt(damping: float) -> tuple[Self, float] | None:
            if not (solve := damped_solver(hessian, damping)):
                return None
            change = straight = -solve(gradient)
            promise, best, least = -(2 * gradient + hessian @ change) @ change, self, np.inf
            for _ in range(1 + _CORRECTIONS):
                trial = self._tried(change, shifts @ np.append(change, 1.0))
                if trial is None or not (loss := self._loss(trial)) < least:
                    break
                best, least = trial, loss
                if self._loss(self) - loss > _KEPT * promise:
                    break
                linear = system @ np.append(change, 1.0).astype(np.float32)
                change = straight - solve((self._residuals(trial) - linear) @ system[:, :-1])
            ratio = (self._loss(self) - least) / promise
            return (best, ratio) if ratio > 0 else None

        if not (found := self.damping.search(attempt)):
            return self
        ((best, ratio), damping), (poor, good) = found, _TRUST
        level = damping.current + int(ratio < poor) - int(ratio > good)
        level = min(max(level, 0), len(damping.levels) - 1)
        return replace(best, damping=damping._replace(current=level))

    def _tried(self, change: Array, shifts: Array) -> Self | None:
        """After a change, unless that would make the twin stiff, and so slow to integrate."""
        if not np.isfinite(change).all():
            return None
        twin = self.shifted(change)
        tame = (np.abs(accelerations(twin, self.probes)) < self._limit).all()
        return self.moved(twin, shifts) if tame else None

    @cached_property
    def _limit(self) -> Array:
        usual = self.motion[self.twin.spec.space.velocities] / self.twin.dt
        largest: Array = np.abs(accelerations(self.twin, self.probes)).max(axis=0)
        return _LEAP * largest + usual

    @cached_property
    def _decay(self) -> float:
        return float(_DECAY * (self.mask * self.measured).sum())

    def _loss(self, other: "NeuralShooting") -> float:
        weights, shares = penalised(other.twin.body)
        return float(other.losses(self.deviation).sum() + self._decay * shares @ weights**2)

    def _residuals(self, other: "NeuralShooting") -> Array:
        """Another's errors with these weights, in the order of the `_system`'s rows."""
        errors = self.weights * other.errors
        errors = errors[:, 1, self.twin.spec.space.velocities] if self._single else errors
        return np.asarray(errors.ravel(), np.float32)

    @property
    def _single(self) -> bool:
        return self.windows.length == 1

    def _system(self) -> tuple[Any, Array]:
        """The weighted errors' Jacobians and then those errors, in single precision: (·, C + 1).

        Also the matrices that give the shifts of the starts, as from `reduced`.
        """
        count, each = self.twin.body.size, len(self._residuals(self))
        each //= len(self.windows)
        system: Any = np.empty((len(self.windows), each, count + 1), np.float32)
        shifts = np.zeros((*((1, 1) if self._single else self.starts.shape), count + 1))
        chunk = max(1, JACOBIAN_ENTRIES // (each * count))
        for rows in (slice(first, first + chunk) for first in range(0, len(system), chunk)):
            if self._single:
                system[rows] = self._single_steps(rows)
            else:
                system[rows], shifts[rows] = self.without_starts(
                    *self.jacobians(self.runner, rows), rows
                )
        system = system.reshape(-1, count + 1)
        system[~np.isfinite(np.einsum("ij,ij->i", system, system))] = 0
        return system, shifts

    def _single_steps(self, rows: slice) -> Array:
        """The weighted Jacobians of the velocities' errors, then those errors: (W, n, C + 1)."""
        velocities = self.twin.spec.space.velocities
        weights, (points, effects) = self.weights[rows, 1, velocities, None], self._effects(rows)
        errors = np.asarray(weights * self.errors[rows, 1, velocities, None], np.float32)
        return np.concatenate([by_weight(self.twin, points, weights[:, None] * effects), errors], 2)

    def _effects(self, rows: slice) -> tuple[Array, Array]:
        """Points in single steps, and the Jacobians of the final velocities by v̇ at each."""
        steps = self._steps
        velocities = self.twin.spec.space.velocities
        return steps.points[rows], steps.by_rate[rows, :, velocities, velocities]

    @cached_property
    def _steps(self) -> Linearised:
        return self.runner.linearised(self.starts, self.windows.held)


@dataclass(frozen=True)
class Collocation(NeuralShooting):
    """Regression of v̇ at the recorded midpoints of single steps, which any network can start."""

    @cached_property
    def errors(self) -> Array:
        states, velocities = self.windows.states, self.twin.spec.space.velocities
        changes = self.twin.dt * accelerations(self.twin, self._points)
        errors = np.zeros_like(states)
        errors[:, 1, velocities] = changes - np.diff(states, axis=1)[:, 0, velocities]
        return errors

    @cached_property
    def _points(self) -> Array:
        return midpoints(self.twin, self.windows.states, self.windows.held, self.twin.dt)

    def _effects(self, rows: slice) -> tuple[Array, Array]:
        return self._points[rows, None], self.twin.dt * np.eye(self.twin.spec.coordinates)

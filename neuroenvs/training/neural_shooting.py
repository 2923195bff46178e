"""Levenberg-Marquardt on all the weights of a Lagrangian network.

The errors are those of the compiled twin. Their slopes are those of the implicit midpoint rule,
which evaluates the network once a step where the integrator does so some twenty times. As in
defect correction, the rule's own error slows the iteration a little, but leaves no bias.

Symbols: W windows of L steps, n coordinates, C weights.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
import torch
from scipy.linalg.blas import ssyrk

from neuroenvs.arrays import Array
from neuroenvs.mechanics.network import Learned
from neuroenvs.symbolic.tensors import Tensors, as_column, to_array
from neuroenvs.training.runner import KernelRunner
from neuroenvs.training.second_order import damped_steps, row_jacobians, with_change
from neuroenvs.training.settings import SETTINGS
from neuroenvs.training.shooting import MultipleShooting
from neuroenvs.twins.neural import NeuralTwin


def midpoints(twin: NeuralTwin, states: Array, held: Array) -> Array:
    """The network's inputs (W L, ·) halfway between states (W, L + 1, ·), on a cubic for q."""
    space, before, after = twin.spec.space, states[:, :-1], states[:, 1:]
    middle = (before + after) / 2
    middle[..., space.positions] += twin.dt / 8 * (before - after)[..., space.velocities]
    rows = np.concatenate([middle, held[..., : twin.spec.held]], axis=2)
    return np.nan_to_num(rows.reshape(-1, rows.shape[2]), posinf=0, neginf=0)


def accelerations(twin: NeuralTwin, rows: Array) -> Array:
    """v̇ at rows of the network's inputs."""
    weights = {name: as_column(torch.tensor(w)) for name, w in twin.lagrangian.weights.items()}
    return to_array(twin.lagrangian.architecture(Tensors(), torch.tensor(rows).T, weights).T)


@dataclass(frozen=True)
class MidpointRunner(KernelRunner):
    """Runs the compiled twin, and differentiates the implicit midpoint rule along its path."""

    twin: NeuralTwin

    def by_start(self, starts: Array, held: Array) -> Array:
        jacobians = self.step_slopes(self.states(starts, held), held, weights=False)[0]
        for t in range(1, held.shape[1]):
            jacobians[:, t] = jacobians[:, t] @ jacobians[:, t - 1]
        return jacobians

    def by_coefficient(self, starts: Array, held: Array) -> Array:
        jacobians, effects, by_weight = self.step_slopes(self.states(starts, held), held)
        slopes = effects @ by_weight
        for t in range(1, held.shape[1]):
            slopes[:, t] += jacobians[:, t] @ slopes[:, t - 1]
        return slopes

    def step_slopes(self, states: Array, held: Array, weights: bool = True) -> list[Array]:
        """For each step (W, L, ·, ·): its slopes by the state and by v̇, and v̇'s by the weights."""
        (spec, dt), network = (self.twin.spec, self.twin.dt), self.twin.lagrangian
        names = list(network.architecture.layers()) if weights else ["neural.pace"]
        function = partial(network.architecture, Tensors())
        rows = midpoints(self.twin, states, held)
        by_row, by_weight = row_jacobians(lambda p, x: function(x, p), network.weights, names, rows)

        unit = np.eye(spec.bare)
        rates = np.zeros((len(rows), spec.bare, spec.bare))
        rates[:, spec.space.positions] = unit[spec.space.velocities]
        rates[:, spec.space.velocities] = np.nan_to_num(by_row[..., : spec.bare])
        implicit = np.linalg.inv(unit - dt / 2 * rates)
        slopes = 2 * implicit - unit, dt * implicit[..., spec.space.velocities], by_weight
        return [np.asarray(s, np.float32).reshape(*held.shape[:2], *s.shape[1:]) for s in slopes]


@dataclass(frozen=True)
class NeuralShooting(MultipleShooting[NeuralTwin]):
    """Multiple shooting on the weights. In single steps, only the velocities may be `measured`."""

    damping: float = SETTINGS.neural_damping

    @cached_property
    def runner(self) -> MidpointRunner:
        return MidpointRunner(self.twin)

    def shifted(self, change: Array) -> NeuralTwin:
        network = self.twin.lagrangian.architecture
        weights = with_change(self.twin.lagrangian.weights, list(network.layers()), change)
        sharpest = np.sqrt(SETTINGS.neural_sharpness[1])
        weights["neural.sharpness"] = np.clip(weights["neural.sharpness"], -sharpest, sharpest)
        return replace(self.twin, lagrangian=Learned(network, weights))

    def stepped(self) -> Self:
        normal, shifts = self._normal_equations()
        probes = self.windows.at_most(SETTINGS.mass_probes)
        rows, loss = midpoints(self.twin, probes.states, probes.held), self.losses(self.deviation)
        limit = SETTINGS.neural_leap * np.abs(accelerations(self.twin, rows)).max(axis=0)
        limit += self.motion[self.twin.spec.space.velocities] / self.twin.dt
        steps = damped_steps(normal[:-1, :-1], normal[:-1, -1], self.damping)
        for _, (change, damping) in zip(range(SETTINGS.neural_tries), steps, strict=False):
            if not np.isfinite(change).all():
                continue
            twin = self.shifted(change)
            if not (np.abs(accelerations(twin, rows)) < limit).all():
                continue  # It would be stiff, and so take long to integrate.
            moved = replace(self, damping=damping).moved(twin, shifts @ np.append(change, 1.0))
            if moved.losses(self.deviation).sum() < loss.sum():
                return moved
        return self

    def _normal_equations(self) -> tuple[Array, Array]:
        """As `reduced`, but with no folds and in single precision, for thousands of weights."""
        count = sum(self.twin.lagrangian.weights[name].size for name in self._names)
        normal = np.zeros((count + 1, count + 1), np.float32, order="F")
        shifts = np.zeros((*self.starts.shape, count + 1), np.float32)
        chunk = max(1, SETTINGS.jacobian_entries * 2 // (self.windows.states[0, 1:].size * count))
        for first in range(0, len(self.windows), chunk):
            rows = slice(first, first + chunk)
            if self.windows.length == 1:
                system = self._single_steps(rows)
            else:
                system, shifts[rows] = self.without_starts(self.slopes(self.runner, rows), rows)
            flat = np.asarray(system.reshape(-1, count + 1), np.float32)
            usable = np.isfinite(np.einsum("ij,ij->i", flat, flat))
            normal = ssyrk(1.0, (flat if usable.all() else flat[usable]).T, 1.0, normal, 0, 0, 1)
        return (normal + np.triu(normal, 1).T).astype(float), shifts

    @property
    def _names(self) -> list[str]:
        return list(self.twin.lagrangian.architecture.layers())

    def _single_steps(self, rows: slice) -> Array:
        """The weighted slopes of the velocities' errors, then those errors: (W, n, C + 1)."""
        windows, velocities = self.windows[rows], self.twin.spec.space.velocities
        _, effects, by_weight = self.runner.step_slopes(windows.states, windows.held)
        weights = self.weights[rows, 1, velocities, None]
        system = np.empty((*weights.shape[:2], by_weight.shape[-1] + 1), np.float32)
        mixing = np.asarray(weights * self._effects(effects[:, 0, velocities]), np.float32)
        np.matmul(mixing, by_weight[:, 0], out=system[..., :-1])
        system[..., -1:] = weights * self.errors[rows, 1, velocities, None]
        return system

    def _effects(self, implicit: Array) -> Array:
        """The slopes of a step's velocities by v̇ at its midpoint."""
        return implicit


@dataclass(frozen=True)
class Collocation(NeuralShooting):
    """Regression of v̇ at the recorded midpoints of single steps, which any network can start."""

    @cached_property
    def errors(self) -> Array:
        states, velocities = self.windows.states, self.twin.spec.space.velocities
        rates = accelerations(self.twin, midpoints(self.twin, states, self.windows.held))
        errors = np.zeros_like(states)
        errors[:, 1, velocities] = self.twin.dt * rates - np.diff(states, axis=1)[:, 0, velocities]
        return errors

    def _effects(self, implicit: Array) -> Array:
        return self.twin.dt * np.eye(self.twin.spec.coordinates)

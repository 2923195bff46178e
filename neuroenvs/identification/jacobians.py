"""Predictions of windows by a twin, and their Jacobians, all from generated code.

Symbols: W windows of L steps, B = W L steps of K parts, n unknown entries of a state, C values.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.data.windows import Windows
from neuroenvs.dynamics import SymbolicDynamics, in_threads
from neuroenvs.models.mechanism import Linkage, Mechanism
from neuroenvs.symbolic.equation import Layout, unpack
from neuroenvs.symbolic.llvm import LLVM

_FEW_VALUES = 60  # With no more, one joint's equation is so small that exact Jacobians are cheap.


class Runner(Protocol):
    """A twin that takes `Windows.held` (W, L, ·) for its actions. Starts have no past actions."""

    def predict(self, windows: Windows, starts: Array) -> Array:
        """Predictions shaped like `windows.states`."""

    def by_start(self, starts: Array, held: Array) -> Array:
        """The Jacobians (W, L, ·, n) of the later bare states by the start."""

    def jacobian(self, starts: Array, held: Array) -> Array:
        """Those (W, L, ·, n + C) by the start, and then by the values that are fitted."""


@dataclass(frozen=True)
class KernelRunner:
    """Exact Jacobians by the values at these places in a twin's `vector`, in forward mode."""

    twin: SymbolicDynamics
    places: Any = ()

    def predict(self, windows: Windows, starts: Array) -> Array:
        return self.states(starts, windows.held)[..., self.twin.spec.space.bare]

    def states(self, starts: Array, held: Array) -> Array:
        """The full states (W, L + 1, ·), from the starts on."""
        first, actions = self._inputs(starts, held)
        later = self.twin.outputs(first, actions)[..., : self.twin.spec.states]
        return np.concatenate([first[:, None], later], axis=1)

    def by_start(self, starts: Array, held: Array) -> Array:
        return self._along(starts, held, self.twin.spec.space.unknown)

    def jacobian(self, starts: Array, held: Array) -> Array:
        spec = self.twin.spec
        values = spec.states + spec.actions + np.array(self.places)
        return self._along(starts, held, np.append(spec.space.unknown, values))

    def _along(self, starts: Array, held: Array, directions: Any) -> Array:
        found = self.twin.sensitivities(*self._inputs(starts, held), directions)
        return found[:, :, self.twin.spec.space.bare]

    def _inputs(self, starts: Array, held: Array) -> tuple[Array, Array]:
        spec = self.twin.spec
        past = held[:, 0, spec.actions : spec.held]
        return spec.space.with_past(starts, past), held[..., : spec.actions]


class Linearised(NamedTuple):
    """Steps, with the Jacobians of their ends."""

    points: Array  # (B, K, ·): the unknown entries and the held actions in the middle of each part.
    by_state: Array  # (B, n, n).
    by_rate: Array  # (B, K, n, n), by a change of the rate that lasts for each part.


@dataclass(frozen=True)
class ChainedRunner(KernelRunner):
    """For a mechanism with no contacts, it differentiates the rate once in each part of a step.

    Going through the integrator would do so some twenty times. The small matrices are discretised
    by the (2, 3) Padé approximant of the exponential, which is L-stable, and chained. The errors
    remain those of the compiled twin, so the rule's own error only slows an iteration.
    """

    parts: int = 1

    def by_start(self, starts: Array, held: Array) -> Array:
        steps = self.linearised(starts, held).by_state
        return chained(steps, np.zeros((*held.shape[:2], steps.shape[1], 0)), self.twin.spec.bare)

    def jacobian(self, starts: Array, held: Array) -> Array:
        steps = self.linearised(starts, held)
        effects = self.by_value(steps)
        effects = effects.reshape(*held.shape[:2], *effects.shape[1:])
        return chained(steps.by_state, effects, self.twin.spec.bare)

    def by_value(self, steps: Linearised) -> Array:
        """The Jacobians (B, n, C) of single steps."""
        size = steps.by_state.shape[1]
        rates = self._of_rate(np.concatenate(steps.points), size + np.array(self.places))
        return (steps.by_rate @ rates.reshape(*steps.points.shape[:2], size, -1)).sum(axis=1)

    def linearised(self, starts: Array, held: Array) -> Linearised:
        """The steps from the starts (W, n) under the held actions (W, L, ·)."""
        twin, parts, unknown = self.twin, self.parts, self.twin.spec.space.unknown
        h, unit, held = twin.dt / parts, np.eye(len(unknown)), held.repeat(parts, axis=1)
        finer = KernelRunner(twin.running_on(twin.places["dt"], h))
        points = midpoints(twin, finer.states(starts, held)[..., unknown], held, h)
        z = h * self._of_rate(points, np.arange(len(unknown)))
        z[~(np.abs(z) < 1e6).all(axis=(1, 2))] = 0.0  # The run has diverged there.
        z = z.reshape(-1, parts, *unit.shape)
        square = z @ z
        below = unit - 3 / 5 * z + 3 / 20 * square - square @ z / 60
        gains = np.linalg.solve(below, unit - z / 10 + square / 60)
        later = unit + gains[:, -1] @ z[:, -1]
        for part in reversed(range(parts - 1)):
            gains[:, part] = later @ gains[:, part]
            later = later + gains[:, part] @ z[:, part]
        return Linearised(points.reshape(len(z), parts, -1), later, h * gains)

    def _of_rate(self, points: Array, directions: Any) -> Array:
        """The rate's derivatives (·, n, C). Directions count through the state, then `vector`."""
        run, size = self.twin.kernel(_differentiate, order=1), len(self.twin.spec.space.unknown)
        along = np.array(directions, float)[:, None]
        out = np.empty((len(points), size, len(along)))
        in_threads(lambda rows: run(self.twin.vector, points[rows], along, out[rows]), out)
        return out


def runner_for(twin: SymbolicDynamics, places: Any) -> KernelRunner:
    """The quickest one that suits the twin's equation."""
    smooth = isinstance(twin.equation, Mechanism) and not twin.spec.pairs
    if isinstance(getattr(twin, "body", None), Linkage):
        chains = smooth and (len(twin.vector) > _FEW_VALUES or twin.spec.coordinates > 1)
    else:
        chains = smooth and len(places) > _FEW_VALUES // 2
    parts = max((each.parts for each in getattr(twin, "elements", ())), default=1)
    return ChainedRunner(twin, places, parts) if chains else KernelRunner(twin, places)


def chained(by_state: Array, effects: Array, bare: int) -> Array:
    """The Jacobians of the bare states by the start and by values, from those of single steps.

    The `effects` of the values are (W, L, n, C).
    """
    by_state = by_state.reshape(*effects.shape[:3], -1).astype(effects.dtype)
    effects = np.concatenate([np.zeros_like(by_state), effects], axis=3)
    effects[:, 0, :, : by_state.shape[3]] = by_state[:, 0]
    for t in range(1, effects.shape[1]):
        effects[:, t] += by_state[:, t] @ effects[:, t - 1]
    return effects[:, :, :bare]


def midpoints(twin: SymbolicDynamics, states: Array, held: Array, step: float) -> Array:
    """The rows (W L, ·) halfway between states (W, L + 1, ·), on a cubic for q, and the actions."""
    space, before, after = twin.spec.space, states[:, :-1], states[:, 1:]
    middle = (before + after) / 2
    if not space.free_base:
        middle[..., space.positions] += step / 8 * (before - after)[..., space.velocities]
    rows = np.concatenate([middle, held[..., : twin.spec.held]], axis=2)
    return np.ascontiguousarray(np.nan_to_num(rows, posinf=0, neginf=0).reshape(-1, rows.shape[2]))


def _differentiate(code: LLVM, mechanism: Mechanism, layout: Layout) -> None:
    """(parameters, points (B, n + ·), directions (C, 1), out (B, n, C)). A lane is a direction."""
    spec, size = mechanism.spec, len(mechanism.spec.space.unknown)
    vector, points = code.argument("P"), code.argument("B", size + spec.held)
    directions, out = code.argument("C", 1), code.argument("B", size, "C")
    p, count = unpack(replace(vector, seed=size), layout), directions.shape[0]
    given, held = code.array(size, plain=True), code.array(spec.held, plain=True)
    for batch in code.batches(points.shape[0] * count):
        for item in batch:
            row, place = divmod(item, count)
            given.value, held.value = points[row, :size], points[row, size:]
            code.directions.value = directions[place]
        y = code.array(size, value=replace(given, seed=0).value).value
        extra = mechanism.network_force(code, y[spec.space.bare], held, p)
        rate = code.array(size, value=mechanism.rate(code, y, held, p, extra))
        for item in batch:
            row, place = divmod(item, count)
            out[row, :, place] = rate.tangent().value

"""The task of bringing a mechanical system to a target state.

An observation encodes the state and then the target. Each is its entries over their scale, except
that a `circular` angle gives its sine, and the cosines of those angles follow the entries.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from neuroenvs import arrays
from neuroenvs.arrays import Array, Flags
from neuroenvs.compiled.functions import sincos
from neuroenvs.compiled.jit import entry, kernel
from neuroenvs.dynamics import Spec
from neuroenvs.tasks.objective import Tracking, squared_distance
from neuroenvs.tasks.task import Outcome, Task, check_options, rows_option

SUCCESS_DISTANCE = 0.05
EFFORT = 1e-3
"""The weight on each squared action, in units of its limit."""

_LARGEST = 1e4  # Observation, in units of its scale.
_FINAL_STEPS = 10.0  # The last state of a horizon counts as this many, for the time after it.
_CIRCULAR, _WRAPS, _INVERSE_SCALE, _WEIGHT = range(4)


@kernel
def _encode(x: Array, size: int, table: Array, observation: NDArray[np.float32], start: int) -> int:
    end = start + size
    for i in range(size):
        if table[_CIRCULAR, i]:
            observation[start + i], observation[end] = sincos(x[i])
            end += 1
        else:
            observation[start + i] = x[i] * table[_INVERSE_SCALE, i]
    return end


@entry
def _judge(
    outputs: Array,
    actions: Array,
    targets: Array,
    table: Array,
    effort: Array,
    observations: NDArray[np.float32],
    rewards: Array,
    distances: Array,
) -> None:
    for row in range(len(outputs)):
        x, target = outputs[row], targets[row]
        middle = _encode(x, table.shape[1], table, observations[row], 0)
        _encode(target, len(target), table, observations[row], middle)
        cost, square = 0.0, 0.0
        for i in range(len(target)):
            error = x[i] - target[i]
            if table[_WRAPS, i]:
                error -= 2 * np.pi * np.floor(error / (2 * np.pi) + 0.5)
            square += error * error
            cost += table[_WEIGHT, i] * squared_distance(error, table[_WRAPS, i] != 0)[0]
        for j in range(len(effort)):
            cost += effort[j] * actions[row, j] ** 2
        rewards[row], distances[row] = -cost, np.sqrt(square)


@dataclass(eq=False)
class TargetTask(Task):
    """Reward: −(weights · distance² from the target + `EFFORT` · action²). Sizes are of [q, v].

    Attributes:
        scales: What each entry is divided by in an observation.
        weights: The weight of each entry in the cost.
        starts: (S, 2, ·). A start is uniform between the two rows of one of these boxes.
        targets: (2, ·), the box of random targets.
        target: The target, or None for a random one in each episode.
        circular: The angles that are observed as a sine and a cosine.
        wrapped: The angles whose difference from the target is wrapped.
        gaps: (pairs, coordinates + 1). A start must have gaps @ [q, 1] ≥ 0.
        overlap: What to call a start that does not.
        directions: (2, m), the limits of actions if some go only one way.
    """

    spec: Spec
    max_action: Array
    scales: Array
    weights: Array
    starts: Array
    targets: Array
    target: Array | None
    circular: tuple[int, ...] = ()
    wrapped: tuple[int, ...] = ()
    gaps: Array | None = None
    overlap: str = ""
    directions: Array | None = None

    def __post_init__(self) -> None:
        self.draws = 1 + 2 * self.spec.bare
        scales = self.spec.complete(
            self.scales, np.where(self.max_action > 0, self.max_action, 1.0)
        )
        circular = np.isin(np.arange(self.spec.states), self.circular)
        self.max_state = np.where(circular, 1e9, _LARGEST * scales)
        padded = (self.spec.complete(row) for row in (self.wraps.astype(float), self.weights))
        wraps, weights = padded
        self._table = np.stack([circular, wraps, 1 / scales, weights])
        self.effort = EFFORT / np.where(self.max_action > 0, self.max_action, 1.0) ** 2
        if self.target is not None:
            self._check_size("target", self.target)

    @cached_property
    def wraps(self) -> Flags:
        """Which entries of [q, v] are wrapped."""
        return np.isin(np.arange(self.spec.bare), self.wrapped)

    def spaces(self) -> tuple[Box, Box]:
        state, cosines = (
            np.where(self._table[_CIRCULAR], 1.0, _LARGEST),
            np.ones(len(self.circular)),
        )
        high = np.concatenate([state, cosines, state[: self.spec.bare], cosines]).astype(np.float32)
        return Box(-high, high), Box(-1.0, 1.0, (self.spec.actions,), np.float32)

    def limits(self) -> Array:
        return super().limits() if self.directions is None else self.directions

    def begin(self, draws: Array, options: dict[str, Any]) -> tuple[Array, Array]:
        check_options(options, "state", "target")
        spec, rows = self.spec, len(draws)
        if options.get("state") is not None:
            states = rows_option(options, "state", rows, spec.bare, spec.states)
            self._check_size("state", states)
            self._check_gaps(states)
        else:
            low, high = self.starts[(draws[:, 0] * len(self.starts)).astype(int)].swapaxes(0, 1)
            states = low + (high - low) * draws[:, 1 : 1 + spec.bare]
        target = self.target if options.get("target") is None else options["target"]
        if target is None or (isinstance(target, str) and target == "random"):
            targets = self.targets[0] + np.diff(self.targets, axis=0) * draws[:, 1 + spec.bare :]
        else:
            targets = rows_option({"target": target}, "target", rows, spec.bare, spec.states)[
                :, : spec.bare
            ]
            self._check_size("target", targets)
        return spec.complete(states), targets

    def judge(self, outputs: Array, actions: Array, targets: Array, outcome: Outcome) -> None:
        _judge(outputs, actions, targets, self._table, self.effort, *outcome[:3])

    def info(self, outputs: Array, outcome: Outcome) -> dict[str, NDArray[Any]]:
        info = {"distance": outcome.distances, "is_success": outcome.distances <= SUCCESS_DISTANCE}
        if self.spec.signals:
            info["contact"] = outputs[:, self.spec.states :] > 0.5
        return info

    def decode(self, observation: Array) -> tuple[Array, Array]:
        circular, middle = list(self.circular), self.spec.states + len(self.circular)

        def decoded(code: Array, size: int) -> Array:
            x: Array = code[:size] / self._table[_INVERSE_SCALE, :size]
            x[circular] = np.arctan2(code[circular], code[size:])
            return x

        state = decoded(observation[:middle], self.spec.states)
        return state, decoded(observation[middle:], self.spec.bare)

    def aim(self, target: Any) -> Array:
        if target is not None:
            return arrays.vector("target", target, self.spec.bare, self.spec.states)[
                : self.spec.bare
            ]
        if self.target is None:
            raise ValueError("this env draws its targets at random, so give a target")
        return self.target[: self.spec.bare]

    def unwrap(self, state: Array, near: Array) -> Array:
        circular, state = list(self.circular), state.copy()
        state[circular] = near[circular] + arrays.wrap(state[circular] - near[circular])
        return state

    def objective(self, target: Array, steps: int) -> Tracking:
        weights = np.tile(self.weights, (steps, 1))
        weights[-1] *= _FINAL_STEPS
        return Tracking(np.tile(target, (steps, 1)), weights, self.wraps, self.effort)

    def difference(self, state: Array, target: Array) -> Array:
        """[q, v] minus the target, with angles wrapped."""
        error = state[: len(target)] - target
        return np.where(self.wraps, arrays.wrap(error), error)

    def _check_size(self, name: str, states: Array) -> None:
        limits = self.max_state[: states.shape[-1]]
        if (np.abs(states) > limits).any():
            raise ValueError(f"{name} must be within ±{limits}, got {states}")

    def _check_gaps(self, states: Array) -> None:
        if self.gaps is not None:
            gaps = states[:, : self.spec.coordinates] @ self.gaps[:, :-1].T + self.gaps[:, -1]
            # The allowance is for a state that comes from a twin or a float32 observation.
            if gaps.min() < -1e-6:
                raise ValueError(f"state {states[gaps.min(axis=1).argmin()]} {self.overlap}")

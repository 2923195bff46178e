"""The task of bringing a mechanical system to a target state.

An observation encodes the state and then the target. Each is its entries over their scale, except
that a `circular` angle gives its sine, and the cosines of those angles follow the entries.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import casadi
import numpy as np
from gymnasium.spaces import Box

from neuroenvs import arrays
from neuroenvs.arrays import Array
from neuroenvs.spaces import Spec
from neuroenvs.symbolic.equation import Parameters
from neuroenvs.symbolic.graph import Number, column
from neuroenvs.tasks.objective import Tracking, offsets, step_cost
from neuroenvs.tasks.task import Judge, Outcome, Task, check_options, rows_option

SUCCESS_DISTANCE = 0.05
EFFORT = 1e-3
"""The weight on each squared action, in units of its limit."""

LARGEST = 1e4
"""Of an observation, in units of its scale."""
FINAL_STEPS = 10.0  # The last state of a horizon counts as this many, for the time after it.
_LARGEST_ANGLE = 1e9  # Of one that is observed as a sine and a cosine.
_OVERLAP = 1e-6  # Allowed in a start, which may come from a twin or a float32 observation.


def encoded(x: Number, circular: tuple[int, ...], shrink: Number) -> Number:
    """A state, or its first entries, as an observation shows it. `shrink` is 1 / the scales."""
    entries = (
        casadi.sin(e) if i in circular else e * shrink[i] for i, e in enumerate(casadi.vertsplit(x))
    )
    return column(*entries, *(casadi.cos(x[i]) for i in sorted(circular)))


def target_errors(spec: Spec, wrapped: tuple[int, ...], x: Number, goal: Number) -> Number:
    """A bare state's offsets from a target, the shorter way round."""
    errors = offsets(x, goal, spec.free_base)
    for i in wrapped:
        errors[i] -= 2 * np.pi * casadi.floor(errors[i] * (0.5 / np.pi) + 0.5)
    return errors


@dataclass(frozen=True)
class _Distance(Judge):
    circular: tuple[int, ...]
    wrapped: tuple[int, ...]
    numbers, flags = ("distance",), ("is_success",)

    def __call__(self, p: Parameters, outputs: Number, action: Number, target: Number) -> Outcome:
        x, shrink = outputs[: self.spec.states], p["shrink"].value
        errors = target_errors(self.spec, self.wrapped, x[self.spec.space.bare], target)
        cost = step_cost(errors, self.wrapped, p["weights"].value, action, p["effort"].value)
        shown = column(*(encoded(each, self.circular, shrink) for each in (x, target)))
        distance = casadi.norm_2(errors)
        return Outcome(shown, -cost, numbers=(distance,), flags=(distance <= SUCCESS_DISTANCE,))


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
        clipping: (2, m), what the env clips its actions to, if not to ±1.
        allowed: (2, m), the physical actions that an agent may give, if not all of the env's.
        complete: Gives bare starts their past actions, if those are not 0.
        units: The size of each entry, against which an agent judges what is near.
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
    clipping: Array | None = None
    allowed: Array | None = None
    complete: Callable[[Array], Array] | None = None
    units: Array | float = 1.0

    def __post_init__(self) -> None:
        self.draws = 1 + 2 * self.spec.bare
        reach = np.where(self.max_action > 0, self.max_action, 1.0)
        self.state_scales, self.effort = self.spec.complete(self.scales, reach), EFFORT / reach**2
        self.state_scales[self.spec.space.latents] = 1.0
        self._turning = np.isin(np.arange(self.spec.states), self.circular)
        self.max_state = np.where(self._turning, _LARGEST_ANGLE, LARGEST * self.state_scales)
        if self.target is not None:
            self._check_size("target", self.target)
            self.target = self.spec.space.checked("target", self.target)

    def spaces(self) -> tuple[Box, Box]:
        state = np.where(self._turning, 1.0, LARGEST)
        cosines = np.ones(len(self.circular))
        high = np.concatenate([state, cosines, state[: self.spec.bare], cosines]).astype(np.float32)
        return Box(-high, high), Box(-1.0, 1.0, (self.spec.actions,), np.float32)

    def limits(self) -> Array:
        return super().limits() if self.clipping is None else self.clipping

    def bounds(self) -> Array:
        return super().bounds() if self.allowed is None else self.allowed

    def begin(self, draws: Array, options: dict[str, Any]) -> tuple[Array, Array]:
        check_options(options, "state", "target")
        spec, rows = self.spec, len(draws)
        if options.get("state") is not None:
            states = rows_option(options, "state", rows, spec.bare, spec.states)
            self._check_size("state", states)
            self._check_gaps(states)
            spec.space.checked("state", states)
        else:
            boxes = self.starts.take((draws[:, 0] * len(self.starts)).astype(int), axis=0)
            low, high = boxes[:, 0], boxes[:, 1]
            states = low + (high - low) * draws[:, 1 : 1 + spec.bare]
        target = self.target if options.get("target") is None else options["target"]
        if target is None or (isinstance(target, str) and target == "random"):
            targets = self.targets[0] + np.diff(self.targets, axis=0) * draws[:, 1 + spec.bare :]
        elif target is self.target:
            targets = self.aim(None)[None].repeat(rows, axis=0)
        else:
            targets = rows_option({"target": target}, "target", rows, spec.bare, spec.states)[
                :, : spec.bare
            ]
            self._check_size("target", targets)
            spec.space.checked("target", targets)
        states = (self.complete or spec.complete)(spec.space.beside(states, states))
        return states, spec.space.beside(targets, targets)

    @property
    def judge(self) -> Judge:
        size = self.spec.states + self.spec.bare + 2 * len(self.circular)
        return _Distance(self.spec, size, self.circular, self.wrapped)

    @property
    def values(self) -> dict[str, Any]:
        return {"shrink": 1 / self.state_scales, "weights": self.weights, "effort": self.effort}

    def decode(self, observation: Array) -> tuple[Array, Array]:
        middle = self.spec.states + len(self.circular)
        return self.decoded(observation[:middle]), self.decoded(observation[middle:])

    def decoded(self, code: Array) -> Array:
        """Undo `encoded`."""
        circular, size = list(self.circular), len(code) - len(self.circular)
        x: Array = code[:size] * self.state_scales[:size]
        x[circular] = np.arctan2(code[circular], code[size:])
        return self.spec.space.beside(x, x)

    def aim(self, target: Any) -> Array:
        if target is not None:
            given = arrays.vector("target", target, self.spec.bare, self.spec.states)
            return self.spec.space.checked("target", given[: self.spec.bare])
        if self.target is None:
            raise ValueError("this env draws its targets at random, so give a target")
        return self.target[: self.spec.bare]

    def unwrap(self, state: Array, near: Array) -> Array:
        if not self.spec.free_base and np.abs(state - near).max() < np.pi:
            return state
        free = [i for i in self.circular if i in self.wrapped]
        return self.spec.space.retract(near, self.spec.space.difference(state, near, free))

    def objective(self, target: Array, steps: int) -> Tracking:
        weights = self.weights[None].repeat(steps, axis=0)
        weights[-1] *= FINAL_STEPS
        goals = target[None].repeat(steps, axis=0)
        return Tracking(goals, weights, self.wrapped, self.effort, self.spec.free_base)

    def difference(self, state: Array, target: Array) -> Array:
        """[q, v] minus the target, with angles wrapped, in the task's `units`."""
        bare = state[self.spec.space.bare]
        return self.spec.space.offsets(bare, target, self.wrapped) / self.units

    def _check_size(self, name: str, states: Array) -> None:
        limits = self.max_state[: states.shape[-1]]
        if (np.abs(states) > limits).any():
            raise ValueError(f"{name} must be within ±{limits}, got {states}")

    def _check_gaps(self, states: Array) -> None:
        if self.gaps is not None and self.gaps.size:
            gaps = states[:, self.spec.space.positions] @ self.gaps[:, :-1].T + self.gaps[:, -1]
            if gaps.min() < -_OVERLAP:
                raise ValueError(f"state {states[gaps.min(axis=1).argmin()]} {self.overlap}")

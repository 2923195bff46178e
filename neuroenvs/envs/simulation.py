"""The state and the step of B copies of an env. The single env is the case B = 1."""

from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import Any, NamedTuple

import casadi
import numpy as np
from numpy.typing import NDArray

from neuroenvs import arrays
from neuroenvs.arrays import Array
from neuroenvs.envs.setup import Setup
from neuroenvs.envs.threads import run_parts, shares
from neuroenvs.symbolic.graph import both, clip, where
from neuroenvs.symbolic.kernel import kernel
from neuroenvs.symbolic.llvm import LLVM
from neuroenvs.tasks.task import Judge, Outcome


def _scale(code: LLVM, m: int) -> None:
    """Clip actions and scale them to physical units. `check` is zero only if all are finite."""
    limits, scales, check = code.argument(2, m), code.argument(m), code.argument()
    actions, physical, total = code.argument("B", m), code.argument("B", m), code.array(value=0)
    for row in code.range(actions.shape[0]):
        u = actions[row]
        physical[row] = clip(u, limits[0], limits[1]) * scales.value
        total.value += casadi.sum1(where(casadi.fabs(u) < np.inf, 0, np.inf))
    check.value = total.value


def _accept(code: LLVM, n: int, size: int) -> None:
    """Make outputs the new states. Undo those that are too large, and flag those off the domain."""
    largest, domain = code.argument(n), code.argument(2, n)
    outputs, states = code.argument("B", size), code.argument("B", n)
    diverged, outside = code.argument("B", dtype="bool"), code.argument("B", dtype="bool")
    for row in code.range(states.shape[0]):
        x = outputs[row, :n]
        lost = casadi.sum1(casadi.fabs(x) <= largest.value) < n
        diverged[row], outside[row] = lost, casadi.sum1(both(domain[0] <= x, x <= domain[1])) < n
        with code.when(lost):
            outputs[row] = 0
            outputs[row, :n] = states[row]
        states[row] = outputs[row, :n]


class _Kernels(NamedTuple):
    scale: Callable[..., None]
    simulate: Callable[[Array, Array, Array], None]
    accept: Callable[..., None]
    judge: Judge


class Simulation:
    """Holds `states`, `targets` and the last physical `actions`, a row for each copy.

    While `trace` is a list, each step adds its states, actions, outputs and `diverged` to it.
    """

    def __init__(self, setup: Setup, size: int, threads: int = 1) -> None:
        self.dynamics, self.task, spec = setup.dynamics, setup.task, setup.dynamics.spec
        self.observation_space = self.task.spaces()[0]
        begun = self.task.begin(np.zeros((size, self.task.draws)), {})
        self.states, self.targets = (np.array(rows, float, order="C") for rows in begun)
        self.actions = np.zeros((size, spec.actions))
        self.outputs = np.zeros((size, spec.outputs))
        self.diverged, self._outside = np.zeros(size, bool), np.zeros(size, bool)
        self._stepped = setup.noisy or setup.dynamics
        self._draws = np.zeros((size, self._stepped.spec.actions - spec.actions))
        self._check = np.zeros(())
        self.trace: list[tuple[NDArray[Any], ...]] | None = None
        self._parts, self._threads = shares(size, threads), threads

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_kernels"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(arrays.writable(state))

    @cached_property
    def _kernels(self) -> _Kernels:
        spec, task, rows = self.dynamics.spec, self.task, len(self.states)
        limits = np.array(task.limits(), float), np.array(task.max_action, float), self._check
        return _Kernels(
            partial(kernel(_scale, spec.actions), *limits),
            self._stepped.simulator(rows),
            partial(
                kernel(_accept, spec.states, spec.outputs), task.max_state, self.dynamics.domain
            ),
            task.judge(rows),
        )

    def restart(self, rows: Any, states: Array, targets: Array) -> None:
        """Begin new episodes in some rows."""
        self.states[rows], self.targets[rows], self.actions[rows] = states, targets, 0.0
        self.outputs[rows] = 0.0
        self.outputs[rows, : states.shape[1]] = states
        self._kernels.accept(self.outputs, self.states, self.diverged.copy(), self._outside)
        self.diverged[rows] = False

    def observe(self) -> tuple[Outcome, dict[str, NDArray[Any]]]:
        """The current observations and infos, in new arrays."""
        outcome = self._blank()
        self._kernels.judge(self.outputs, self.actions, self.targets, outcome)
        return outcome, self._info(outcome)

    @property
    def truncated(self) -> NDArray[np.bool_]:
        """Whether the last step cut each episode short."""
        return self.task.truncated(self.outputs, self.diverged)

    def step(
        self, actions: Any, shape: tuple[int, ...], generators: Callable[[], Iterable[Any]]
    ) -> tuple[Outcome, dict[str, NDArray[Any]]]:
        """Advance every copy, or none if the actions do not have this shape or are not finite.

        Any noise comes from each copy's generator, unless that is None.
        """
        actions = arrays.floats("action", actions)
        if actions.shape != shape:
            raise ValueError(f"action must have shape {shape}, got {actions.shape}")
        rows, physical = actions.reshape(self.actions.shape), np.empty(self.actions.shape)
        self._kernels.scale(rows, physical)
        if self._check:
            row = int(np.isfinite(rows).all(axis=1).argmin())
            place = f" at index {row}" if len(shape) > 1 else ""
            raise ValueError(f"action must be finite, got {rows[row]}{place}")
        self.actions, outcome = physical, self._blank()
        for row, generator in enumerate(generators() if self._draws.size else ()):
            if generator:
                generator.standard_normal(out=self._draws[row])
        before = None if self.trace is None else self.states.copy()
        if len(self._parts) == 1:
            self._advance(self._arrays(), outcome)
        else:
            run_parts(
                lambda part: self._advance(
                    [a[part] for a in self._arrays()], Outcome._make(a[part] for a in outcome)
                ),
                self._parts,
                self._threads,
            )
        if before is not None and self.trace is not None:
            self.trace.append((before, physical.copy(), self.outputs.copy(), self.diverged.copy()))
        return outcome, self._info(outcome)

    def _arrays(self) -> list[Any]:
        return [
            self.states,
            self.actions,
            self.targets,
            self.outputs,
            self.diverged,
            self._outside,
            self._draws,
        ]

    def _advance(self, rows: list[Any], outcome: Outcome) -> None:
        states, actions, targets, outputs, diverged, outside, draws = rows
        _, simulate, accept, judge = self._kernels
        simulate(
            states,
            (np.hstack([actions, draws]) if draws.size else actions)[:, None],
            outputs[:, None],
        )
        accept(outputs, states, diverged, outside)
        judge(outputs, actions, targets, outcome)

    def _blank(self) -> Outcome:
        size, space = len(self.states), self.observation_space
        return Outcome(
            np.empty((size, *space.shape), space.dtype),
            np.empty(size),
            np.empty(size),
            np.zeros(size, bool),
        )

    def _info(self, outcome: Outcome) -> dict[str, NDArray[Any]]:
        info = self.task.info(self.outputs, outcome)
        info["out_of_distribution"] = self._outside.copy()
        return info

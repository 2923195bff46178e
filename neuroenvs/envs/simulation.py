"""The state and the step of B copies of an env. The single env is the case B = 1."""

from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import Any, NamedTuple

import casadi
import numpy as np
from numpy.typing import NDArray

from neuroenvs import arrays
from neuroenvs.arrays import Array, Flags
from neuroenvs.envs.actuation import Delay
from neuroenvs.envs.randomization import Randomization
from neuroenvs.envs.rig import Rig
from neuroenvs.envs.sensors import Sensors, noise_of, view_of
from neuroenvs.envs.setup import Setup
from neuroenvs.envs.threads import run_parts, shares
from neuroenvs.symbolic.graph import both, clip, where
from neuroenvs.symbolic.kernel import kernel
from neuroenvs.symbolic.llvm import LLVM
from neuroenvs.tasks.functions import called
from neuroenvs.tasks.target import TargetTask
from neuroenvs.tasks.task import Judge, Outcome

_ALL = slice(None)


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
    simulate: Callable[..., None]
    accept: Callable[..., None]
    judge: Judge


class Simulation:
    """Holds `states`, `targets` and the last physical `actions`, a row for each copy.

    While `trace` is a list, each step adds its states, actions, outputs and `diverged` to it.

    Attributes:
        draws: How many uniform random numbers a reset takes.
        delay: With `randomization`, `sensors` and `rig`, what the options ask for, or None.
    """

    saved = ("states", "targets", "actions", "outputs", "diverged", "_outside")

    def __init__(self, setup: Setup, size: int, threads: int = 1) -> None:
        self.dynamics, self.task, spec = setup.dynamics, setup.task, setup.dynamics.spec
        self.options, self.observation_space = setup.options, self.task.spaces()[0]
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
        self._attach(size)

    def _attach(self, size: int) -> None:
        options, task, model = self.options, self.task, self.dynamics
        late = options.delays.stop > 1
        self.delay = Delay(options.delays, size, model.spec.actions) if late else None
        self.randomization = self.sensors = self.rig = None
        if options.randomize:
            self.randomization = Randomization(self._stepped, options.randomize, size)
        if options.reshaped or options.noisy or options.plant is not None:
            assert isinstance(task, TargetTask)
            view = view_of(task, options)
            self.sensors = Sensors(view, task, noise_of(model, options.noise, view.seen), size)
        if options.plant is not None:
            if size > 1:
                raise ValueError(f"a plant is one machine, so num_envs must be 1, got {size}")
            self.rig = Rig(options.plant, model, self.neutral, options.real_time)
        self._drawn: list[Any] = [
            part for part in (self.delay, self.randomization, self.sensors) if part
        ]
        self.draws = task.draws + sum(part.draws for part in self._drawn)

    def neutral(self, states: Array) -> Array:
        """The idle actions at some states, within the env's limits."""
        return self.dynamics.idle(states).clip(*self.task.limits() * self.task.max_action)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_kernels"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(arrays.writable(state))
        for part in self._drawn:
            vars(part).update(arrays.writable(vars(part)))

    @cached_property
    def _kernels(self) -> _Kernels:
        spec, task, rows = self.dynamics.spec, self.task, len(self.states)
        limits = np.array(task.limits(), float), np.array(task.max_action, float), self._check
        model: Any = self._stepped
        each = self.randomization
        return _Kernels(
            partial(kernel(_scale, spec.actions), *limits),
            model.stepper(each.places, rows) if each else model.simulator(rows),
            partial(
                kernel(_accept, spec.states, spec.outputs), task.max_state, self.dynamics.domain
            ),
            task.judge(rows),
        )

    def variables(self) -> list[NDArray[Any]]:
        """All that changes from step to step, and not copies of it."""
        if self.rig:
            raise ValueError("the state of a plant cannot be taken or restored")
        return [getattr(part, name) for part in (self, *self._drawn) for name in part.saved]

    def begin(
        self, rows: Flags, draws: Array, options: dict[str, Any], rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """The starts and the targets of all copies, of which only some rows are to be used."""
        own, spec = draws[:, : self.task.draws], self.dynamics.spec
        states, targets = self.task.begin(own, options)
        if self.rig:
            if options.get("state") is not None:
                raise ValueError("a plant starts where its reset leaves it, so it takes no state")
            states[0] = self.rig.reset()
        elif (draw := self.options.starts) and options.get("state") is None:
            shapes: Any = [(int(rows.sum()), size) for size in (spec.bare, spec.states)]
            drawn = called("starts", draw, shapes, rng, shapes[0][0])
            try:
                states[rows] = self.task.begin(own[rows], {"state": drawn})[0]
            except ValueError as error:
                raise ValueError(f"the starts function gave a bad start: {error}") from None
        return states, targets

    def restart(self, rows: Flags, draws: Array, states: Array, targets: Array) -> None:
        """Begin new episodes in some rows."""
        self.states[rows], self.targets[rows], self.actions[rows] = states[rows], targets[rows], 0.0
        self.outputs[rows] = 0.0
        self.outputs[rows, : states.shape[1]] = states[rows]
        self._kernels.accept(self.outputs, self.states, self.diverged.copy(), self._outside)
        self.diverged[rows], first = False, self.task.draws
        for part in self._drawn:
            own = draws[rows, first : (first := first + part.draws)]
            if isinstance(part, Sensors):
                part.restart(rows, own, self._sensed(self.states), self.actions, self.targets)
            elif isinstance(part, Delay):
                part.restart(rows, own, self.neutral(states[rows]))
            else:
                part.restart(rows, own)

    def observe(self) -> tuple[Outcome, dict[str, NDArray[Any]]]:
        """The current observations and infos, in new arrays."""
        outcome = self.exact()
        return self._shown(outcome), self._info(outcome)

    def exact(self) -> Outcome:
        """The task's own outcome of the current states, which no option changes."""
        outcome = self._blank()
        self._kernels.judge(self.outputs, self.actions, self.targets, outcome)
        return outcome

    @property
    def truncated(self) -> NDArray[np.bool_]:
        """Whether the last step cut each episode short."""
        return self.task.truncated(self.outputs, self.diverged)

    def step(
        self, actions: Any, shape: tuple[int, ...], generators: Callable[[], Iterable[Any]]
    ) -> tuple[Outcome, dict[str, NDArray[Any]]]:
        """Advance every copy, or none if the actions do not have this shape or are not finite.

        A clone's noise comes from each copy's generator, unless that is None.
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
        acting = self.delay.passed(physical) if self.delay else physical
        for row, generator in enumerate(generators() if self._draws.size else ()):
            if generator:
                generator.standard_normal(out=self._draws[row])
        before = None if self.trace is None else self.states.copy()
        given = np.hstack([acting, self._draws]) if self._draws.size else acting
        if len(self._parts) == 1:
            self._advance(given, outcome, _ALL)
        else:
            run_parts(partial(self._advance, given, outcome), self._parts, self._threads)
        if before is not None and self.trace is not None:
            self.trace.append((before, acting.copy(), self.outputs.copy(), self.diverged.copy()))
        self._apply_functions(outcome)
        return self._shown(outcome), self._info(outcome)

    def _advance(self, acting: Array, outcome: Outcome, rows: slice) -> None:
        own = [self.states, self.actions, self.targets, self.outputs, self.diverged, self._outside]
        if rows is not _ALL:
            own, acting = [each[rows] for each in own], acting[rows]
            outcome = Outcome._make(each[rows] for each in outcome)
        states, actions, targets, outputs, diverged, outside = own
        _, simulate, accept, judge = self._kernels
        if self.rig:
            outputs[0, : states.shape[1]] = self.rig.step(acting[0])
        elif self.randomization:
            simulate(self.randomization.entries[rows], states, acting, outputs)
        else:
            simulate(states, acting[:, None], outputs[:, None])
        accept(outputs, states, diverged, outside)
        judge(outputs, actions, targets, outcome)
        if self.sensors:
            self.sensors.read(rows, self._sensed(states), actions, targets)

    def _sensed(self, states: Array) -> Array:
        """The states, where a plant's reading takes the place of what was estimated from it."""
        if self.rig:
            return np.append(self.rig.reading, states[0, len(self.rig.reading) :])[None]
        return states

    def _apply_functions(self, outcome: Outcome) -> None:
        options = self.options
        if options.reward or options.goal_conditioned:
            effort = 0 * self.actions if options.goal_conditioned else self.actions
            outcome.rewards[:] = self.rewards(self._bare, effort, self.targets)
        if options.terminated:
            ends = called("terminated", options.terminated, [outcome.rewards.shape], self._bare)
            outcome.terminated[:] = ends

    @property
    def _bare(self) -> Array:
        return self.states[:, : self.dynamics.spec.bare]

    def rewards(self, states: Array, actions: Array, targets: Array) -> Array:
        """Those of rows of bare states after a step, its physical actions, and the targets."""
        if self.options.reward:
            return called("reward", self.options.reward, [(len(states),)], states, actions, targets)
        if not isinstance(self.task, TargetTask):
            raise ValueError("a clone's reward is learned with its step, and is among its outputs")
        outcome = self._blank(len(states))
        outputs = np.pad(states, ((0, 0), (0, self.outputs.shape[1] - states.shape[1])))
        outputs, actions, targets = map(np.ascontiguousarray, (outputs, actions, targets))
        self._kernels.judge(outputs, actions, targets, outcome)
        return outcome.rewards

    def _blank(self, size: int | None = None) -> Outcome:
        size, space = len(self.states) if size is None else size, self.observation_space
        return Outcome(
            np.empty((size, *space.shape), space.dtype),
            np.empty(size),
            np.empty(size),
            np.zeros(size, bool),
        )

    def _shown(self, outcome: Outcome) -> Outcome:
        if not self.sensors:
            return outcome
        return outcome._replace(observations=self.shown(self.sensors, self._bare, self.targets))

    def shown(self, sensors: Sensors, states: Array, targets: Array) -> NDArray[Any]:
        """The sensors' observations as rows of the env's own, which may begin with the goals."""
        if self.options.goal_conditioned:
            return np.hstack([states, targets, sensors.observations])
        return sensors.observations.astype(np.float32)

    def _info(self, outcome: Outcome) -> dict[str, NDArray[Any]]:
        info = self.task.info(self.outputs, outcome)
        info["out_of_distribution"] = self._outside.copy()
        if self.rig:
            info["late"], info["late_steps"] = (
                np.array([self.rig.late]),
                np.array([self.rig.late_steps]),
            )
        return info

"""What the single and the vector env have in common."""

import copy
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict
from numpy.typing import ArrayLike

from neuroenvs import arrays
from neuroenvs.arrays import Array
from neuroenvs.data.coding import Coding
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.dynamics import Dynamics
from neuroenvs.envs.assembly import assemble, with_shape_of
from neuroenvs.envs.sensors import Sensors, sensed, view_of
from neuroenvs.envs.simulation import Simulation
from neuroenvs.render.scene import Frame
from neuroenvs.render.window import Window
from neuroenvs.tasks.target import TargetTask
from neuroenvs.tasks.task import Task

RENDER_MODES = ["human", "rgb_array"]
_HISTORY = 150
_GOALS = ("achieved_goal", "desired_goal")
_UNGUARDED = nullcontext()


class Shell:
    """Builds the parts, and keeps the recent states that a picture shows."""

    metadata: dict[str, Any]
    render_mode: str | None
    _saved: tuple[str, ...] = ("_np_random", "_np_random_seed", "_steps", "_started", "_history")

    def _build(
        self,
        system: str,
        learned: bool,
        render_mode: str | None,
        keywords: dict[str, Any],
        size: int,
        threads: int,
    ) -> None:
        self.render_mode = render_mode and arrays.choice("render_mode", render_mode, RENDER_MODES)
        self._system = system
        self.setup = assemble(system, learned, keywords)
        fps = self.setup.render_fps or max(1, round(1 / self.dynamics.dt))
        self.metadata = self.metadata | {"render_fps": fps}
        self._simulation, self._window = Simulation(self.setup, size, threads), Window()
        self._observations, self._actions = self._codings()
        self._steps = np.zeros(size, np.int64)
        self._started = False
        self._history: deque[Array] = deque(maxlen=_HISTORY)
        self._title = "neural twin" if learned else "true system"

    def _codings(self) -> tuple[Coding, Coding]:
        (observations, actions), options = self.task.codings(), self.setup.options
        if options.reshaped and (sensors := self._simulation.sensors):
            space: Any = sensors.view.space()
            if options.goal_conditioned:
                most = self.task.max_state[: self.dynamics.spec.bare]
                goals = {name: Box(-most, most, dtype=np.float64) for name in _GOALS}
                space = Dict({**goals, "observation": space})
            observations = Coding(space, "observation")
        return observations, actions

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(arrays.writable(state))

    @property
    def dynamics(self) -> Dynamics:
        """The true system or the twin. For another, make another env."""
        return self.setup.dynamics

    @property
    def task(self) -> Task:
        """Its starts, observations and rewards."""
        return self.setup.task

    @property
    def max_action(self) -> Array:
        """The physical value of action 1, for each entry of an action."""
        return self.task.max_action.copy()

    def _parameters(self) -> dict[str, Array]:
        names, drawn = getattr(self.dynamics, "parameters", {}), self._simulation.randomization
        values = drawn.values if drawn else np.tile([*names.values()], (len(self._steps), 1))
        return dict(zip(names, values.T.copy(), strict=True))

    @property
    def late_steps(self) -> int:
        """How many actions have reached a plant late, if the env keeps real time."""
        return rig.late_steps if (rig := self._simulation.rig) else 0

    def recording(self) -> Trajectories:
        """All that a plant has done in this env, for `fit(start=twin)`. It outlives `close`."""
        if not (rig := self._simulation.rig):
            raise ValueError("only an env with plant= records itself: use `neuroenvs.collect`")
        return rig.recording()

    def reward_of(self, x: ArrayLike, u: ArrayLike, target: ArrayLike | None = None) -> Array:
        """The reward (...) for a physical action (..., m) that led to a state x (..., n).

        The target defaults to the one that the env was made with.
        """
        spec = self.dynamics.spec
        states, actions, shape = self.dynamics._rows("x", x, "u", u, axes=1)
        goals = self.task.aim(None) if target is None else arrays.finite("target", target)
        if goals.shape[-1:] != (size := self._simulation.targets.shape[1:]):
            raise ValueError(f"target must have shape (..., {size[0]}), got {goals.shape}")
        targets = np.broadcast_to(goals, shape + size).reshape(len(states), *size)
        return self._simulation.rewards(states[:, : spec.bare], actions, targets).reshape(shape)[()]

    @property
    def compute_reward(self) -> Callable[[ArrayLike, ArrayLike, Any], Array]:
        """(achieved_goal, desired_goal, info) → the reward with no action, for hindsight replay.

        Only a goal-conditioned env has it, since that is how libraries recognise one.
        """
        if not self.setup.options.goal_conditioned:
            raise AttributeError("compute_reward needs an env with goal_conditioned=True")
        idle = np.zeros(self.dynamics.spec.actions)
        return lambda achieved_goal, desired_goal, info: self.reward_of(
            achieved_goal, idle, desired_goal
        )

    def observation_of(
        self, readings: ArrayLike, actions: ArrayLike | None = None, target: ArrayLike | None = None
    ) -> Any:
        """What a policy sees after k + 1 readings (k + 1, ·), the oldest first, or after just one.

        The k physical actions (k, m) between them are needed for a history, and for any part of the
        state that the readings lack. No noise is added.
        """
        simulation, task = self._simulation, self.task
        if not isinstance(task, TargetTask):
            raise ValueError("a clone's observation is its state")
        view = view_of(task, self.setup.options)
        states, given = sensed(self.dynamics, view, readings, actions)
        sensors, targets = Sensors(view, task, np.zeros((3, view.seen)), 1), task.aim(target)[None]
        sensors.restart(
            np.ones(1, bool), np.zeros((1, 2)), states[:1], np.zeros((1, given.shape[1])), targets
        )
        for x, u in zip(states[1:], given, strict=True):
            sensors.read(slice(None), x[None], u[None], targets)
        shown = simulation.shown(sensors, states[-1:, : view.spec.bare], targets)
        return self._observations.decode(shown[0])

    def get_state(self) -> Any:
        """A copy of all that decides what the env does next, with its random numbers.

        The count of a `TimeLimit` around a single env is that wrapper's own.
        """
        own = {name: getattr(self, name) for name in self._saved}
        return copy.deepcopy((self._simulation.variables(), own))

    def set_state(self, state: Any) -> None:
        """Go back to what `get_state` gave, of this env or of one with the same keywords."""
        variables, paired = (
            self._simulation.variables(),
            isinstance(state, tuple) and len(state) == 2,
        )
        given, own = copy.deepcopy(state) if paired else ((), {})
        if [*map(np.shape, given), *own] != [*map(np.shape, variables), *self._saved]:
            raise ValueError("state must come from get_state of an env with the same keywords")
        for variable, value in zip(variables, given, strict=True):
            variable[...] = value
        vars(self).update(own)

    def show_shape(self, twin: Dynamics) -> None:
        """Draw a twin's learned shape over a free body. Other pictures stay as they are."""
        self.setup = with_shape_of(twin, self.setup)

    def _trace(self, on: bool) -> list[list[tuple[Any, ...]]]:
        """Start or stop noting steps for `collect`, and give each copy's since the last start."""
        if on and self._simulation.rig:
            raise ValueError("the states of a plant are estimates: use env.unwrapped.recording()")
        steps, self._simulation.trace = self._simulation.trace or [], [] if on else None
        rows = range(len(self._steps) if not on else 0)
        return [[tuple(part[row] for part in step) for step in steps] for row in rows]

    def _guard(self) -> AbstractContextManager[None]:
        """A block in which an exception stops any plant."""
        return rig.stopping() if (rig := self._simulation.rig) else _UNGUARDED

    def _remember(self) -> None:
        self._history.append(self._simulation.outputs.copy())

    def _picture(self, row: int, prediction: Array | None = None) -> Any:
        from neuroenvs.render.picture import picture  # pygame loads only when something is drawn.

        simulation, spec, steps = self._simulation, self.dynamics.spec, int(self._steps[row])
        outputs = np.array(
            [past[row] for past in self._history][-steps - 1 :] or [simulation.outputs[row]]
        )
        reach = np.abs(self.task.bounds()).max(axis=0)
        frame = Frame(
            outputs[:, : spec.bare],
            simulation.targets[row],
            (simulation.actions[row] - self.dynamics.idle(outputs[-1]) * bool(steps))
            / np.where(reach > 0, reach, 1.0),
            spec.contacts(outputs),
            steps * spec.dt,
            "plant" if simulation.rig else self._title,
            prediction,
        )
        options = self.setup.options
        return picture(self.setup.scene, frame, (options.width, options.height), options.overlay)

    def close(self, **_: Any) -> None:
        """Send any plant the neutral action, and close any window."""
        if self._simulation.rig:
            self._simulation.rig.stop()
        self._window.close()

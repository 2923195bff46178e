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
from neuroenvs.compiled.devices import CPU, Device
from neuroenvs.data.coding import Coding
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.dynamics import Dynamics
from neuroenvs.envs.assembly import assemble, with_shape_of
from neuroenvs.envs.precision import check_precision
from neuroenvs.envs.sensors import observed, sensed, view_of
from neuroenvs.envs.simulation import Simulation
from neuroenvs.render.scene import Frame
from neuroenvs.render.window import Window
from neuroenvs.tasks.target import TargetTask
from neuroenvs.tasks.task import Task

RENDER_MODES = ["human", "rgb_array"]
_HISTORY = 150
_GOALS = ("achieved_goal", "desired_goal")
_LARGEST_ACTION = float(np.finfo(np.float32).max)
_UNGUARDED = nullcontext()


class Shell:
    """Builds the parts, and keeps the recent states that a picture shows."""

    metadata: dict[str, Any]
    render_mode: str | None
    _saved: tuple[str, ...] = ("_np_random", "_np_random_seed", "_started", "_history")

    def _build(
        self,
        system: str,
        learned: bool,
        render_mode: str | None,
        keywords: dict[str, Any],
        size: int,
        threads: int = 1,
        device: Device = CPU,
    ) -> None:
        self.render_mode = render_mode and arrays.choice("render_mode", render_mode, RENDER_MODES)
        self._system = system
        self.setup = assemble(system, learned, keywords)
        fps = self.setup.render_fps or max(1, round(1 / self.dynamics.dt))
        self.metadata = self.metadata | {"render_fps": fps}
        self._observations, self._actions = self._codings()
        # A remote device has tensors of its own precision, whatever the space's is.
        box = self._observations.box
        shown = (
            "float32" if box.dtype != np.float64 else device.dtype if device.remote else CPU.dtype
        )
        self._simulation = Simulation(self.setup, shown, size, threads, device)
        if device.dtype != CPU.dtype:
            check_precision(self.setup, shown, device)
        self._flat = self._observations.plain and len(box.shape) == 1 and box.dtype == shown
        self._window = Window()
        self._started = False
        self._history: deque[Array] = deque(maxlen=_HISTORY)
        self._title = "neural twin" if learned else "true system"

    def _codings(self) -> tuple[Coding, Coding]:
        (observations, actions), options = self.task.codings(), self.setup.options
        if options.reshaped:
            assert isinstance(self.task, TargetTask)
            space: Any = view_of(self.task, options).space()
            if options.goal_conditioned:
                most = self.task.max_state[: self.dynamics.spec.bare]
                goals = {name: Box(-most, most, dtype=np.float64) for name in _GOALS}
                space = Dict({**goals, "observation": space})
            observations = Coding(space, "observation")
        return observations, actions

    def _members(self, rows: Any) -> Any:
        """The observation, or their batch, that a row or some rows of the host's stand for."""
        if self._flat:
            return rows
        box = self._observations.box
        return self._observations.decode(
            rows.reshape(rows.shape[:-1] + box.shape).astype(box.dtype)
        )

    def _action_rows(self, actions: Any, *batch: int) -> Any:
        """The user's actions as rows for the host, if they have the right shape and are finite."""
        dtype, shape = self._simulation.device.dtype, batch + self._actions.box.shape
        given = self._actions.encode(actions, *batch)
        if not (isinstance(given, np.ndarray) and given.dtype == dtype):
            given = arrays.floats(
                "action", given.detach().cpu().double() if _real_tensor(given) else given
            )
        if given.shape != shape:
            raise ValueError(f"action must have shape {shape}, got {given.shape}")
        rows = given.reshape(self._simulation.size, -1)
        if np.count_nonzero(good := np.isfinite(rows)) < rows.size:
            row = int(good.all(axis=1).argmin())
            place = f" at index {row}" if batch else ""
            raise ValueError(f"action must be finite, got {rows[row]}{place}")
        if rows.dtype != dtype:  # A finite number must not become infinite.
            rows = rows.clip(-_LARGEST_ACTION, _LARGEST_ACTION)
        return np.ascontiguousarray(rows, dtype)

    @property
    def dynamics(self) -> Dynamics:
        """The true system or the twin that it steps."""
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
        names, simulation = getattr(self.dynamics, "parameters", {}), self._simulation
        values = np.tile([*names.values()], (simulation.size, 1))
        values = simulation.read("parameters") if simulation.episodes.randomization else values
        return dict(zip(names, values.T.copy(), strict=True))

    @property
    def late_steps(self) -> int:
        """How many actions have reached a plant late, if the env keeps real time."""
        return rig.late_steps if (rig := self._simulation.rig) else 0

    def recording(self) -> Trajectories:
        """Return all that a plant has done in this env, for `fit(data, start=twin)`.

        Velocities that the plant does not give are derived. It can be called after `close`.
        """
        if not (rig := self._simulation.rig):
            raise ValueError("only an env with plant= records itself: use `neuroenvs.collect`")
        return rig.recording()

    def reward_of(self, x: ArrayLike, u: ArrayLike, target: ArrayLike | None = None) -> Array:
        """Return the reward (...) for a physical action u (..., m) that led to a state x (..., n).

        The target defaults to the one that the env was made with.
        """
        spec = self.dynamics.spec
        states, actions, shape = self.dynamics._rows("x", x, "u", u, axes=1)
        goals = self.task.aim(None) if target is None else arrays.finite("target", target)
        if goals.shape[-1:] != (size := self._simulation.episodes.rows["target"].shape):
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
        """Return what a policy sees after some readings, for running it outside the env.

        Args:
            readings: One reading, or k + 1 of them (k + 1, ·) with the oldest first. Each is the
                positions or a state. No noise is added.
            actions: The k physical actions (k, m) between them.
            target: A bare state. The default is the target that the env was made with.
        """
        task = self.task
        if not isinstance(task, TargetTask):
            raise ValueError("a clone's observation is its state")
        view = view_of(task, self.setup.options)
        states, given = sensed(self.dynamics, view, readings, actions)
        given = np.vstack([self.dynamics.idle(states[0]), given])
        shown = observed(view, task, states, given, goal := task.aim(target))
        goals = [states[-1, : view.spec.bare], goal] * self.setup.options.goal_conditioned
        return self._members(np.concatenate([*goals, shown], dtype=self._observations.box.dtype))

    def get_state(self) -> Any:
        """Return a copy of all that decides what the env does next, with its random numbers.

        The count of a `TimeLimit` around a single env is that wrapper's own, and is left out.
        """
        own = {name: getattr(self, name) for name in self._saved}
        return copy.deepcopy((self._simulation.variables(), own))

    def set_state(self, state: Any) -> None:
        """Go back to what `get_state` gave, of this env or of one with the same keywords."""
        variables = self._simulation.variables()
        paired = isinstance(state, tuple) and len(state) == 2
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
        rows = range(0 if on else self._simulation.size)
        return [[tuple(part[row] for part in step) for step in steps] for row in rows]

    def _guard(self) -> AbstractContextManager[None]:
        """A block in which an exception stops any plant."""
        return rig.stopping() if (rig := self._simulation.rig) else _UNGUARDED

    def _remember(self) -> None:
        self._history.append(self._simulation.read("outputs"))

    def _picture(self, row: int, prediction: Array | None = None) -> Any:
        from neuroenvs.render.picture import picture  # pygame loads only when something is drawn.

        simulation, spec = self._simulation, self.dynamics.spec
        now, target, action, (steps,) = (
            simulation.read(name)[row] for name in ("outputs", "target", "action", "steps")
        )
        outputs = np.array([past[row] for past in self._history][-int(steps) - 1 :] or [now])
        reach = np.abs(self.task.bounds()).max(axis=0)
        frame = Frame(
            outputs[:, : spec.bare],
            target,
            (action - self.dynamics.idle(outputs[-1])) / np.where(reach > 0, reach, 1.0),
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


def _real_tensor(value: Any) -> bool:
    return hasattr(value, "detach") and not value.is_complex()

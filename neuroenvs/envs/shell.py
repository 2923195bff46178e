"""What the single and the vector env have in common."""

from collections import deque
from typing import Any

import numpy as np

from neuroenvs import arrays
from neuroenvs.arrays import Array
from neuroenvs.dynamics import Dynamics
from neuroenvs.envs.assembly import assemble, with_shape_of
from neuroenvs.envs.simulation import Simulation
from neuroenvs.render.scene import Frame
from neuroenvs.render.window import Window
from neuroenvs.tasks.task import Task

RENDER_MODES = ["human", "rgb_array"]
_HISTORY = 150


class Shell:
    """Builds the parts, and keeps the recent states that a picture shows."""

    metadata: dict[str, Any]
    render_mode: str | None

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
        self._observations, self._actions = self.task.codings()
        fps = self.setup.render_fps or max(1, round(1 / self.dynamics.dt))
        self.metadata = self.metadata | {"render_fps": fps}
        self._simulation, self._window = Simulation(self.setup, size, threads), Window()
        self._steps = np.zeros(size, np.int64)
        self._started = False
        self._history: deque[Array] = deque(maxlen=_HISTORY)
        self._title = "neural twin" if learned else "true system"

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

    def show_shape(self, twin: Dynamics) -> None:
        """Draw a twin's learned shape over a free body. Other pictures stay as they are."""
        self.setup = with_shape_of(twin, self.setup)

    def _trace(self, on: bool) -> list[list[tuple[Any, ...]]]:
        """Start or stop noting steps for `collect`, and give each copy's since the last start."""
        steps, self._simulation.trace = self._simulation.trace or [], [] if on else None
        rows = range(len(self._steps) if not on else 0)
        return [[tuple(part[row] for part in step) for step in steps] for row in rows]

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
            simulation.actions[row] / np.where(reach > 0, reach, 1.0),
            spec.contacts(outputs),
            steps * spec.dt,
            self._title,
            prediction,
        )
        return picture(self.setup.scene, frame)

    def close(self, **_: Any) -> None:
        """Close the window, if there is one."""
        self._window.close()

"""A user's machine in the place of a simulation."""

import atexit
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec

from neuroenvs import arrays
from neuroenvs.arrays import Array
from neuroenvs.data import poses
from neuroenvs.data.origin import Origin
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.dynamics import Dynamics
from neuroenvs.twins.tracker import Tracker

_KEPT = ("states", "actions", "units", "log", "assumed_angles", "planar_base")
"""What a recording takes over from the origin of the twin."""
_LATE = 0.5  # Of a step. An action that is sent later than this counts as late.


@dataclass(frozen=True)
class Shared:
    """A machine among the keywords of a spec, which Gymnasium copies. It stays the same machine."""

    machine: Any

    def __deepcopy__(self, _: Any) -> "Shared":
        return self


def shareable(spec: EnvSpec) -> EnvSpec:
    """The spec with any plant in it `Shared`. No seed decides what that does."""
    if (plant := spec.kwargs.get("plant")) is None or isinstance(plant, Shared):
        return spec
    return replace(spec, kwargs=spec.kwargs | {"plant": Shared(plant)}, nondeterministic=True)


class Rig:
    """Sends actions, checks and records readings, and leaves the machine with the neutral action.

    That is zero, or for a servo the target at which it was last read. It is sent at `close`,
    when the machine's own code raises, on Ctrl-C, and when Python exits.

    Attributes:
        late: Whether the last action was sent late.
        late_steps: How many have been.
    """

    def __init__(
        self, machine: Any, model: Dynamics, neutral: Callable[[Array], Array], real_time: bool
    ) -> None:
        self._machine = machine.machine if isinstance(machine, Shared) else machine
        if not all(callable(getattr(self._machine, name, None)) for name in ("reset", "step")):
            raise TypeError(f"plant must have the methods reset() and step(u), got {machine!r}")
        self._model, self._neutral, self._real_time = model, neutral, real_time
        self._tracker, self._runs = Tracker(model), list[tuple[list[Array], list[Array]]]()
        self.late, self.late_steps, self._due = False, 0, None
        self._live = self._calling = False
        self._handler: Any = None
        self._place: Array | None = None  # The last reading, unless a reset has moved it since.

    def reset(self) -> Array:
        """The full state at the machine's first reading."""
        with self._guarded():
            self._arm()
            self._place = None
            self._place = row = self._checked(self._machine.reset(), "reset")
        self._runs.append(([row], []))
        self._tracker.reset()
        self.late, self._due = False, None
        return self._tracker.update(row)

    def step(self, action: Array) -> Array:
        """The full state after a physical action."""
        if not self._live:
            raise RuntimeError("the plant was stopped by an error or by Ctrl-C: call reset first")
        rows, actions = self._runs[-1]
        with self._guarded():
            self._wait()
            self._place = row = self._checked(self._machine.step(action.copy()), "step", rows[-1])
            rows.append(row)
            actions.append(action.copy())
            return self._tracker.update(row, action)

    def stop(self) -> None:
        """Send the neutral action, unless that was the last thing to happen."""
        if self._live:
            self._live = False
            atexit.unregister(self.stop)
            if _on_main_thread() and signal.getsignal(signal.SIGINT) == self._interrupted:
                signal.signal(signal.SIGINT, self._handler)
            model, x = self._model, np.zeros(self._model.spec.states)
            if self._place is not None:
                x[: len(self._place)] = self._place
            elif model.targeted.any():  # They keep their last targets, where any others may jump.
                return
            holding = model.idle(x).clip(*model.action_limits)
            self._machine.step(np.where(model.targeted, holding, self._neutral(x)))

    @contextmanager
    def stopping(self) -> Iterator[None]:
        """A block in which any exception stops the machine."""
        try:
            yield
        except BaseException as error:
            try:
                self.stop()
            except Exception as second:
                error.add_note(f"The neutral action could not be sent either: {second!r}")
            raise

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        with self.stopping():
            self._calling = True
            try:
                yield
            finally:
                self._calling = False

    def _arm(self) -> None:
        if not self._live:
            self._live = True
            atexit.register(self.stop)
            handler = signal.getsignal(signal.SIGINT)
            if _on_main_thread() and callable(handler) and handler != self._interrupted:
                self._handler = signal.signal(signal.SIGINT, self._interrupted)

    def _interrupted(self, *arguments: Any) -> None:
        """Inside the machine's own code, the action waits until the interrupt has left that."""
        try:
            if not self._calling:
                self.stop()
        finally:
            self._handler(*arguments)

    def _wait(self) -> None:
        """Until the action is due. After a late one, the clock starts anew."""
        if self._real_time:
            now, dt = time.monotonic(), self._model.dt
            due = now if self._due is None else self._due
            time.sleep(max(0.0, due - now))
            self.late = now > due + _LATE * dt
            self.late_steps += self.late
            self._due = (now if self.late else due) + dt  # type: ignore[assignment]

    def _checked(self, value: Any, method: str, before: Array | None = None) -> Array:
        """A reading, with each angle in the turn that it was in."""
        spec, name = self._model.spec, f"the reading from the plant's {method}"
        sizes = dict.fromkeys((spec.space.positions.stop or spec.bare, spec.bare))
        sizes = {len(self._runs[0][0][0]): None} if self._runs else sizes
        row = spec.space.checked(
            name, arrays.vector(name, np.atleast_1d(arrays.floats(name, value)), *sizes)
        )
        if before is None:
            return row
        angles = list(self._model.known_angles)
        row[angles] -= 2 * np.pi * np.round((row - before)[angles] / (2 * np.pi))
        return spec.space.beside(row, before)

    @property
    def reading(self) -> Array:
        """The machine's latest reading."""
        return self._runs[-1][0][-1]

    def recording(self) -> Trajectories:
        """Every episode so far. Velocities that the machine does not give are derived."""
        if not (runs := [(x[: len(u) + 1], u) for x, u in self._runs if u]):
            raise ValueError("the plant has not been stepped yet, so nothing is recorded")
        spec, states = self._model.spec, [np.array(rows) for rows, _ in runs]
        derived = states[0].shape[1] < spec.bare
        for k, q in enumerate(states if derived else ()):
            rates = poses.rates(q, spec.dt)
            states[k] = spec.space.join(q, poses.velocities(q, rates) if spec.free_base else rates)
        origin = self._model.card.origin if hasattr(self._model, "card") else Origin()
        actions = [np.array(u) for _, u in runs]
        data = Trajectories.from_arrays(
            states, actions, spec.dt, spec.angles, free_base=spec.free_base
        )
        names = {name: getattr(origin, name) for name in _KEPT}
        return data.with_origin(**names, derived_velocities=derived)


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()

"""What stands between a controller and a rig: an estimate on the way in, limits on the way out."""

from dataclasses import replace

import numpy as np

from neuroenvs.agents.controller import Controller, Settings, Situation
from neuroenvs.arrays import Array, wrap
from neuroenvs.twins.tracker import Tracker
from neuroenvs.twins.twin import Twin

NO_READING = "it has had no whole reading yet"
_CURE = "wait for one, or call reset(last_action=...) with the action to hold"
_LONGEST_STEP = 1.0  # Radians. An angle that is further from its last value has jumped.


class Loop:
    """One episode. It has a tracker if it adapts or waits, or once a reading lacked anything.

    `running` is the action that the machine has at the start, if it is not idle.
    """

    def __init__(
        self, settings: Settings, controller: Controller, running: Array | None = None
    ) -> None:
        self.controller, self._settings, model = controller, settings, settings.model
        self.tracker = self._tracker() if settings.adapt or settings.delay else None
        self._last, self._target = np.zeros(model.spec.actions), np.zeros(0)
        self._noisy = isinstance(model, Twin) and model.card.noise is not None
        self._periodic = model.periodic if isinstance(model, Twin) else model.spec.angles
        self._angles = sorted({*settings.limits.angles, *model.known_angles})
        self._positions = np.full(model.spec.space.positions.stop or model.spec.bare, np.nan)
        self._started, self._running = False, running

    def step(self, row: Array, target: Array, observed: bool) -> Array:
        """The action for a bare or a full state. In that and in the target, NaN is missing."""
        settings, limits = self._settings, self._settings.limits
        if not self._started:
            row = self._first_reading(row)
            if not self._started:
                return self._idle()
        row, known = self._followed(row), np.isfinite(row)
        if not (self.tracker or known.all()):
            self.tracker = self._tracker()
            if last := self.controller.solution:
                row = np.where(known, row, last.outputs[0, : len(row)])
        state, now = row, Situation(settings.model, row, self._last, 0 * self._last)
        if tracker := self.tracker:
            state = tracker.update(row, self._last)
            if np.isfinite(row).all() and not (self._noisy or tracker.rejected):
                state[: len(row)] = row
            state = self._followed(state)
            now = Situation(tracker.model, tracker.ahead(state), self._last, tracker.disturbance)
        self._positions = state[: len(self._positions)]
        usual = self._target if self._target.size else now.state[: len(target)]
        self._target = np.where(np.isfinite(target), target, usual)
        if limits.angles and target.size:
            self._target = limits.inside(self._target, self._periodic)
        action = self.controller.step(now, self._target, observed)
        action = np.where(np.isfinite(action), action, self._last)
        action = action.clip(*limits.actions)
        if limits.rate is not None:
            action = action.clip(self._last - limits.rate, self._last + limits.rate)
        self._last = action
        return self._last.copy()

    def _first_reading(self, row: Array) -> Array:
        """The row with the latest value of each position. Once it has all, the episode starts."""
        limits, own = self._settings.limits, row[: len(self._positions)]
        self._positions = np.where(np.isfinite(own), own, self._positions)
        row = np.append(self._positions, row[len(own) :])
        if np.isfinite(self._positions).all():
            moved = limits.unwrapped(row, self._periodic)
            for i in set(limits.angles) - set(limits.model.known_angles):
                if moved[i] != row[i]:
                    raise ValueError(
                        f"{limits.model.state_names[i]} reads {row[i]:.4g}, outside its limits, "
                        "and its log gave no unit: if it is an angle that wraps, read the log with "
                        "angles= (--angles), and otherwise start inside the limits"
                    )
            row, self._positions = moved, moved[: len(own)]
            last = self._neutral() if self._running is None else self._running
            limits.check_servos(last)
            self._last, self._started = last, True
        return row

    def _neutral(self) -> Array:
        """A servo's place, and for any other action the nearest to zero that the env allows."""
        model, task, q = self._settings.model, self._settings.task, self._positions
        idle = model.idle(np.pad(q, (0, model.spec.bare - len(q))))
        return np.where(model.targeted, idle, idle.clip(*task.limits() * task.max_action))

    def _idle(self) -> Array:
        self.controller.status = NO_READING
        if self._running is not None:
            return self._running.copy()
        if self._settings.model.targeted.any():
            raise ValueError(
                f"{NO_READING}, so it knows no target that would hold the servos still: {_CURE}"
            )
        limits = replace(self._settings.limits, rate=None)
        if passed := limits.outside_actions(self._last[None], self._last):
            raise ValueError(f"{NO_READING}, and cannot stay idle, as that is {passed}: {_CURE}")
        return self._last.copy()

    def _followed(self, x: Array) -> Array:
        """The state with each angle in the turn that it was in, or after a jump, in its limits."""
        if not (angles := self._angles):
            return x
        limits, moves = self._settings.limits, x[angles] - self._positions[angles]
        if not (np.abs(moves) >= _LONGEST_STEP).any():
            return x
        jumped = limits.inside(x, self._periodic)[angles]
        near = x[angles] - 2 * np.pi * np.round(moves / (2 * np.pi))
        x = x.copy()
        x[angles] = np.where(np.abs(wrap(moves)) < _LONGEST_STEP, near, jumped)
        return x

    def _tracker(self) -> Tracker:
        return Tracker(self._settings.model, self._settings.adapt, self._settings.delay)

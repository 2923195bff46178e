"""What stands between a controller and a rig: an estimate on the way in, limits on the way out."""

import numpy as np

from neuroenvs.agents.controller import Controller, Settings, Situation
from neuroenvs.arrays import Array
from neuroenvs.twins.card import Card
from neuroenvs.twins.tracker import Tracker


class Loop:
    """One episode. It has a tracker if it adapts or waits, or once a reading lacked anything."""

    def __init__(self, settings: Settings, controller: Controller) -> None:
        self.controller, self._settings = controller, settings
        self.tracker = self._tracker() if settings.adapt or settings.delay else None
        self._last, self._target = np.zeros(settings.model.spec.actions), np.zeros(0)

    def step(self, row: Array, target: Array, observed: bool) -> Array:
        """The action for a bare or a full state. In that and in the target, NaN is missing."""
        settings, known = self._settings, np.isfinite(row)
        now = Situation(settings.model, row, self._last, 0 * self._last)
        if not (self.tracker or known.all()):
            self.tracker = self._tracker()
            if last := self.controller.solution:
                row = np.where(known, row, last.outputs[0, : len(row)])
        if tracker := self.tracker:
            state = tracker.update(row, self._last)
            noisy = getattr(settings.model, "card", Card()).noise is not None
            if np.isfinite(row).all() and not (noisy or tracker.rejected):
                state[: len(row)] = row
            now = Situation(tracker.model, tracker.ahead(state), self._last, tracker.disturbance)
        usual = self._target if self._target.size else now.state[: len(target)]
        self._target = np.where(np.isfinite(target), target, usual)
        action = self.controller.step(now, self._target, observed)
        action = np.where(np.isfinite(action), action, self._last)
        if settings.max_rate is not None:
            action = action.clip(self._last - settings.max_rate, self._last + settings.max_rate)
        self._last = action.clip(*settings.bounds)
        return self._last.copy()

    def _tracker(self) -> Tracker:
        return Tracker(self._settings.model, self._settings.adapt, self._settings.delay)

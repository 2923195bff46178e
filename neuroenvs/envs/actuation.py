"""Actions that come late."""

import numpy as np

from neuroenvs.arrays import Array, Flags


class Delay:
    """Holds each copy's actions for a number of steps, which is drawn for each episode.

    Attributes:
        steps: Each copy's delay.
        queue: (longest + 1, B, m), the latest actions first.
    """

    draws = 1
    saved = ("steps", "queue")

    def __init__(self, delays: range, size: int, actions: int) -> None:
        self._delays = delays
        self.steps = np.zeros(size, int)
        self.queue = np.zeros((delays.stop, size, actions))

    def restart(self, rows: Flags, draws: Array, neutral: Array) -> None:
        """Until the first action comes through, the neutral one acts."""
        self.steps[rows] = self._delays.start + (draws[:, 0] * len(self._delays)).astype(int)
        self.queue[:, rows] = neutral

    def passed(self, actions: Array) -> Array:
        """Take the new actions (B, m), and give those that act now."""
        self.queue[1:], self.queue[0] = self.queue[:-1], actions
        _, size, m = self.queue.shape
        rows = self.queue.reshape(len(self.queue) * size, m)
        return rows.take(self.steps * size + np.arange(size), axis=0)

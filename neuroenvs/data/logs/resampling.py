"""From samples at irregular times to episodes on a regular grid."""

from typing import NamedTuple, Self

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.signal import savgol_coeffs, savgol_filter

from neuroenvs.arrays import Array

_GAP = 6.5  # A pause of more than this many usual steps ends an episode.


class Signal(NamedTuple):
    """One column's values, at strictly increasing times."""

    times: Array
    values: Array

    @classmethod
    def of(cls, times: Array, values: Array) -> Self:
        """Leave out empty cells, and average values whose stamps are the same or nearly."""
        times, values = times[~np.isnan(values)], values[~np.isnan(values)]
        groups = np.cumsum(np.diff(times, prepend=-np.inf) > 0.1 * usual_step(times)) - 1
        counts = np.bincount(groups)
        return cls(np.bincount(groups, times) / counts, np.bincount(groups, values) / counts)

    def at(self, grid: Array) -> Array:
        """The values at the grid's times, from a cubic through the samples of that stretch."""
        margin = 0.5 * (grid[1] - grid[0])
        first = max(0, int(np.searchsorted(self.times, grid[0] + 1e-6 * margin)) - 1)
        last = max(first + 2, int(np.searchsorted(self.times, grid[-1] - margin)) + 2)
        steps = np.diff(self.times[first:last])
        last -= len(steps) > 1 and steps[-1] > _GAP * np.median(steps)
        values: Array = CubicSpline(self.times[first:last], self.values[first:last])(grid)
        return values

    def means(self, grid: Array) -> Array:
        """The mean over each step of the grid, with each value held until the next."""
        times = np.concatenate(
            [[min(grid[0], self.times[0]) - 1], self.times, [max(grid[-1], self.times[-1]) + 1]]
        )
        area = np.append(0.0, np.cumsum(np.diff(times) * np.append(self.values[0], self.values)))
        return np.diff(np.interp(grid, times, area)) / np.diff(grid)

    def rates(self, grid: Array) -> Array:
        """The derivative at the grid's times, smoothed as much as cross-validation asks."""
        if np.ptp(self.values) <= 1e-12 * abs(
            self.values[0]
        ):  # Rounding must not look like motion.
            return np.zeros_like(grid)
        fine = max(1, round((grid[1] - grid[0]) / usual_step(self.times)))
        times = np.linspace(grid[0], grid[-1], fine * (len(grid) - 1) + 1)
        values, step = self.at(times), times[1] - times[0]
        windows = [window for window in (7, 9, 11, 15, 21, 31, 45, 65) if window <= len(values)]
        if not windows:
            return np.gradient(values, step)[::fine]

        def left_out_error(window: int) -> float:
            own_share = savgol_coeffs(window, 4)[window // 2]
            return float(np.abs(values - savgol_filter(values, window, 4)).mean() / (1 - own_share))

        rates: Array = savgol_filter(
            values, min(windows, key=left_out_error), 4, deriv=1, delta=step
        )
        return rates[::fine]


def usual_step(times: Array) -> float:
    """The mean step, apart from repeated stamps, dropped rows and gaps."""
    steps = np.diff(times)
    if not (steps > 0).any():
        return 0.0
    typical = np.quantile(steps[steps > 0], 0.5, method="lower")
    return float(steps[(steps > 0.3 * typical) & (steps < 1.7 * typical)].mean())


def natural_dt(step: float) -> float:
    """The step, as a round number if jitter is all that keeps it from being one."""
    rounded = float(f"{step:.2g}")
    return rounded if abs(rounded - step) < 0.004 * step else float(f"{step:.7g}")


def grids(signals: list[Signal], dt: float) -> list[Array]:
    """The times of each episode: the stretches that all signals cover without a gap."""
    pauses = []
    for times, _ in signals:
        long = np.flatnonzero(np.diff(times) > max(_GAP * usual_step(times), 2.5 * dt))
        pauses += [
            (-np.inf, times[0]),
            *zip(times[long], times[long + 1], strict=True),
            (times[-1], np.inf),
        ]
    slack = 0.4 * min(dt, *(usual_step(times) for times, _ in signals))  # Jitter loses no last row.
    episodes, start = [], -np.inf
    for end, restart in sorted(pauses):
        if -np.inf < start < end and (steps := int((end - start + slack) // dt)) >= 1:
            episodes.append(start + dt * np.arange(steps + 1))
        start = max(start, restart)
        if start == np.inf:
            break
    return episodes

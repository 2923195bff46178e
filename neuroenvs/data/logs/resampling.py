"""From samples at irregular times to episodes on a regular grid."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.signal import savgol_coeffs

from neuroenvs.arrays import Array, Integers
from neuroenvs.data.logs.channels import THREADS

GAP = 6.5
"""A pause of more than this many usual steps ends an episode."""
_WINDOWS = (7, 9, 11, 15, 21, 31, 45, 65)
_PIECE, _OVERLAP = 16_000, 30
"""A long grid is filled in pieces. A sample's pull on a spline falls to 1e-17 over the overlap."""
_MOST_SAMPLED = 100_000


class Signal(NamedTuple):
    """One column's values, at strictly increasing times that are usually `step` apart."""

    times: Array
    values: Array
    step: float

    def within(self, grid: Array) -> "Signal":
        """The samples of the stretch that the grid lies in."""
        times, margin = self.times, 0.5 * (grid[1] - grid[0])
        after = int(np.searchsorted(times, grid[0] + 1e-6 * margin))
        first = min(max(0, after - 1), len(times) - 2)
        last = max(first + 2, int(np.searchsorted(times, grid[-1] - margin)) + 2)
        steps = np.diff(times[first:last][-3:])
        last -= len(steps) > 1 and steps[-1] > GAP * self.step
        return Signal(times[first:last], self.values[first:last], self.step)

    def near(self, grid: Array) -> tuple[slice, bool]:
        """The samples that a grid needs, and whether they are just at its times."""
        error = 1e-6 * self.step
        a, b = np.searchsorted(self.times, [grid[0] - error, grid[-1] + error])
        if b - a == len(grid) and np.abs(self.times[a:b] - grid).max() < error:
            return slice(a, b), True
        return slice(max(0, a - _OVERLAP), b + _OVERLAP), False

    def rates(self, grid: Array, known: Array) -> Array:
        """The derivative, smoothed as cross-validation asks. `known` is the values on the grid."""
        values = np.ascontiguousarray(known)
        if np.ptp(values) <= 1e-12 * abs(values[0]):  # Rounding must not look like motion.
            return np.zeros_like(grid)
        fine = max(1, round((grid[1] - grid[0]) / self.step))
        count = fine * (len(grid) - 1) + 1
        if fine > 1:
            values = sampled([self], np.linspace(grid[0], grid[-1], count))[:, 0]
        step = (grid[-1] - grid[0]) / (count - 1)
        if count < _WINDOWS[0]:
            return np.gradient(values, step)[::fine]
        samples = _sample(values)

        def left_out_error(window: int) -> float:
            own_share = _weights(window, 0)[window // 2, window // 2]
            misses = (np.abs(sample - _filtered(sample, window, 0)).sum() for sample in samples)
            return float(sum(misses) / (1 - own_share))

        window = min((window for window in _WINDOWS if window <= count), key=left_out_error)
        rates = _filtered(values, window, 1)[::fine]
        rates /= step
        return rates


def _in_pieces(table: Array, signals: Sequence[Signal], fill: Callable[..., Array]) -> Array:
    """Fill a column for each signal. Those on one clock go together, and pieces go to threads."""
    groups = [list(g) for _, g in itertools.groupby(signals, lambda signal: id(signal.times))]
    edges = np.cumsum([0, *map(len, groups)])

    def piece(start: int) -> None:
        rows = slice(start, min(start + _PIECE, len(table)))
        for group, a, b in zip(groups, edges, edges[1:], strict=False):
            table[rows, a:b] = fill(group, rows).T

    if len(table) <= _PIECE:
        piece(0)
    else:
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(piece, range(0, len(table), _PIECE)))
    return table


def sampled(signals: Sequence[Signal], grid: Array, spare: int = 0) -> Array:
    """The values at the grid's times, from cubic splines, with `spare` columns after them."""

    def fill(group: list[Signal], rows: slice) -> Array:
        own = [signal.within(grid) for signal in group]
        near, exact = own[0].near(grid[rows])
        values = np.array([signal.values[near] for signal in own])
        return values if exact else CubicSpline(own[0].times[near], values, axis=1)(grid[rows])

    return _in_pieces(np.empty((len(grid), len(signals) + spare)), signals, fill)


def means(signals: Sequence[Signal], grid: Array) -> Array:
    """The mean over each step of the grid, with each value held until the next."""

    def fill(group: list[Signal], rows: slice) -> Array:
        near, exact = group[0].near(part := grid[rows.start : rows.stop + 1])
        times, values = group[0].times[near], np.array([signal.values[near] for signal in group])
        if exact:
            return values[:, :-1]
        times = np.r_[min(part[0], times[0]), times, max(part[-1], times[-1])]
        areas = np.cumsum(np.diff(times, prepend=times[0]) * np.c_[values[:, [0, 0]], values], 1)
        return np.diff([np.interp(part, times, area) for area in areas]) / np.diff(part)

    return _in_pieces(np.empty((len(grid) - 1, len(signals))), signals, fill)


@functools.cache
def _weights(window: int, derivative: int) -> Array:
    """Savitzky-Golay weights for each place in a window."""
    places = range(window)
    return np.array([savgol_coeffs(window, 4, derivative, pos=p, use="dot") for p in places])


def _filtered(values: Array, window: int, derivative: int) -> Array:
    """As SciPy's `savgol_filter`, which would solve for the weights again in every episode."""
    weights, half = _weights(window, derivative), window // 2
    result = np.correlate(values, weights[half], "same")
    result[:half] = weights[:half] @ values[:window]
    result[-half:] = weights[half + 1 :] @ values[-window:]
    return result


def signals(times: Array, columns: Sequence[Array]) -> Iterator[Signal]:
    """Leave out empty cells, and average values whose stamps are the same or nearly."""
    whole = None
    for values in columns:
        if (empty := np.isnan(values)).any():
            values, (own, groups, step) = values[~empty], _merged(times[~empty])
        else:
            own, groups, step = whole = whole or _merged(times)
        merged = values if groups is None else np.bincount(groups, values) / np.bincount(groups)
        yield Signal(own, merged, step)


def _merged(times: Array) -> tuple[Array, Integers | None, float]:
    """The distinct times, each row's place among them if some repeat, and their usual step."""
    step = usual_step(times)
    if (distinct := np.diff(times) > 0.1 * step).all():
        return times, None, step
    groups = np.append(0, np.cumsum(distinct))
    times = np.bincount(groups, times) / np.bincount(groups)
    return times, groups, usual_step(times)


def _sample(values: Array) -> Array:
    """All the values as a row, or of very many, a row for each of ten stretches."""
    if len(values) <= _MOST_SAMPLED:
        return values[None]
    starts = np.linspace(0, len(values) - _MOST_SAMPLED // 10, 10).astype(int)
    return np.array([values[start : start + _MOST_SAMPLED // 10] for start in starts])


def usual_step(times: Array) -> float:
    """The mean step, apart from repeated stamps, dropped rows and gaps."""
    steps = np.diff(_sample(times)).ravel()
    if not len(forward := steps[steps > 0]):
        return 0.0
    typical = np.partition(forward, middle := (len(forward) - 1) // 2)[middle]
    return float(forward.mean(where=(forward > 0.3 * typical) & (forward < 1.7 * typical)))


def natural_dt(step: float) -> float:
    """The step, as a round number if jitter is all that keeps it from being one."""
    rounded = float(f"{step:.2g}")
    return rounded if abs(rounded - step) < 0.004 * step else float(f"{step:.7g}")


def grids(measured: Sequence[Signal], held: Sequence[Signal], dt: float) -> list[Array]:
    """The times of each episode: the stretches that all signals cover without a gap.

    A held value lasts for one more usual step. One that is logged only when it changes has no gaps.
    """
    pauses = []
    clocks = {id(s.times): (s, True) for s in held} | {id(s.times): (s, False) for s in measured}
    for (times, _, step), holds in clocks.values():
        steps, lasts = np.diff(times), step * holds
        long = np.flatnonzero(steps > max(GAP * step, 2.5 * dt))
        if holds and len(long) and np.mean(np.abs(steps - step) < 0.5 * step) < 0.8:
            long = long[:0]
        pauses += [
            (-np.inf, times[0]),
            *zip(times[long] + lasts, times[long + 1], strict=True),
            (times[-1] + lasts, np.inf),
        ]
    slack = 0.4 * min(dt, *(signal.step for signal in measured))  # Jitter loses no last row.
    episodes, start, samples = [], -np.inf, measured[0].times
    for end, restart in sorted(pauses):
        if -np.inf < start < end:
            start = samples[np.searchsorted(samples[:-1], start - 1e-3 * slack)]
            if (count := int((end - start + slack) // dt)) >= 1:
                episodes.append(np.linspace(start, start + dt * count, count + 1))
        start = max(start, restart)
        if start == np.inf:
            break
    return episodes

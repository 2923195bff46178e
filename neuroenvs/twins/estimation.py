"""A twin's state from a short history, by an extended Kalman filter.

How far to trust the twin against the sensor is not asked of the user. Filters for several ratios
of the two noises run side by side, and the one that predicted the history best gives the answer.
"""

from typing import NamedTuple, Self

import numpy as np

from neuroenvs.arrays import Array, Integers
from neuroenvs.dynamics import Dynamics
from neuroenvs.spaces import Spec

ENOUGH_ROWS = 50
"""A history that is long enough for any twin."""

RATIOS = np.geomspace(1e-3, 100, 8)[:, None, None]
"""The twin's error in a step, over the sensor's."""

SPIKE = 8.0**2
"""A lone surprise past this many times the usual one is put down to the sensor."""

_SPEED_NOISE = 5.0  # Over that of a position, for a twin of exact data.
_UNKNOWN = 1e3  # How much less sure a first velocity is than one from two positions.
_LOST = 1e12  # A filter whose covariance grows by this factor has diverged.
_SPARE = 3  # Times the rows that would fix a state if there were no noise.
_SETTLING = 8  # Rows after which the usual size of a surprise is known.


class Noises(NamedTuple):
    """In the tangent space of the unknown entries, and up to a common factor.

    Attributes:
        sensor: The deviation of each entry of a bare state.
        first: That of each unknown entry after one reading.
        process: The covariance of a step's error, at a ratio of 1.
    """

    sensor: Array
    first: Array
    process: Array

    @classmethod
    def of(cls, model: Dynamics, noise: Array | None, seen: int) -> Self:
        """For readings of `seen` entries, with the sensors' `noise` if that is known."""
        spec, n = model.spec, model.spec.coordinates
        if noise is None or spec.free_base:
            noise = np.repeat([1.0, _SPEED_NOISE], n) if n else np.ones(spec.bare)
        first, process = noise, np.diag(noise**2)
        if n:
            first = np.append(jitter := noise[:n], _UNKNOWN * jitter / spec.dt)
            first[:seen] = noise[:seen]
            # A random force that changes within the step.
            kicks = np.hstack([np.diag(jitter) / 2, np.diag(jitter) / spec.dt])
            process = kicks.T @ kicks + np.diag(np.pad(jitter, (0, n)) ** 2) / 12
        if spec.latent:  # Each is as uncertain, for its size, as the best sensor.
            share = (noise / (1.0 if model.scales is None else model.scales))[:seen].min()
            process = np.pad(process, (0, spec.latent))
            process[spec.bare :, spec.bare :] = share**2 * np.eye(spec.latent)
        return cls(noise, np.append(first, np.ones(spec.latent)), process)


class Correction(NamedTuple):
    """What a reading does to each of B Kalman filters.

    Attributes:
        size: The squared innovation, in units of its expected spread.
        volume: The logarithm of that spread's determinant.
        fall: What the covariance loses.
    """

    shift: Array
    fall: Array
    size: Array
    volume: Array

    @classmethod
    def of(
        cls, covariance: Array, innovation: Array, sensor: Array, seen: slice | Integers
    ) -> Self:
        """For the innovations (B, ·) of the entries that were `seen`."""
        rows = covariance[:, seen]
        spread = rows[..., seen] + np.diag(sensor[seen] ** 2)
        precision, column = np.linalg.inv(spread), innovation[..., None]
        gain = rows.mT @ precision
        size = (column.mT @ precision @ column)[:, 0, 0]
        return cls((gain @ column)[..., 0], gain @ rows, size, np.linalg.slogdet(spread)[1])


class Filtered(NamedTuple):
    """The state at each row (B, k + 1, n), and the factor (B,) on `Noises.process` that suited."""

    states: Array
    process: Array


@np.errstate(all="ignore")
def filtered(
    model: Dynamics, measured: Array, actions: Array, noise: Array | None, past: Array | None = None
) -> Filtered:
    """The state at each of k + 1 rows (B, k + 1, ·), from those up to it and the k actions between.

    `noise` is that of the sensors on a bare state. Without the `past` actions (B, ·), those are
    taken to equal the first. A history on which the model diverges gives NaN.
    """
    spec, space, (_, steps, seen) = model.spec, model.spec.space, measured[:, 1:].shape
    measured, actions = (series.repeat(len(RATIOS), axis=0) for series in (measured, actions))
    count, unknown, first = len(measured), space.unknown, measured[:, 0]
    sensor, doubt, shape = Noises.of(model, noise, seen)
    disturbance = (ratios := np.resize(RATIOS, (count, 1, 1)) ** 2) * shape
    if seen < spec.bare:
        first = space.join(first, (measured[:, :2][:, -1] - first) / spec.dt)

    x = spec.complete(first, actions[:, 0] if steps else None)
    if past is not None:
        x = space.with_past(x[:, unknown], past.repeat(len(RATIOS), axis=0))
    covariance = np.tile(np.diag(doubt**2), (count, 1, 1))
    surprise, volume = np.full(count, 1e-100), np.zeros(count)
    history, doubted = [x], np.zeros(count, bool)
    for t in range(steps):
        u, row = actions[:, t], measured[:, t + 1]
        a = np.nan_to_num(model.differentiate(x, u, rough=True)[:, unknown][..., unknown])
        x = model.outputs(x, u[:, None])[:, 0, : spec.states]
        covariance = a @ covariance @ a.mT + disturbance
        lost = ~(np.abs(covariance) <= _LOST * np.outer(doubt, doubt)).all(axis=(1, 2))
        x[lost], covariance[lost] = np.nan, disturbance[lost]
        found = Correction.of(covariance, row - x[:, :seen], sensor, slice(seen))
        limit = SPIKE * surprise / max(t, 1)
        doubted = (found.size > limit) & ~doubted & (t >= _SETTLING)
        x[:, unknown] += np.where(doubted[:, None], 0, found.shift)
        covariance = covariance - np.where(doubted[:, None, None], 0, found.fall)
        covariance = (covariance + covariance.mT) / 2
        surprise += np.where(doubted, limit, found.size)
        history.append(x)
        volume += found.volume
    # Minus twice the log likelihood, at the overall size of the noise that suits each filter best.
    scores = np.nan_to_num(volume + steps * seen * np.log(surprise) + 0 * x.sum(axis=1), nan=np.inf)
    best = scores.reshape(-1, len(RATIOS)).argmin(axis=1) + np.arange(0, count, len(RATIOS))
    process = ratios.ravel() * surprise / max(1, steps * seen)
    return Filtered(np.stack(history, axis=1)[best], process[best])


def rows_needed(spec: Spec, seen: int) -> int:
    """The rows of `seen` entries that fix a state with latent entries, with some to spare."""
    delay = spec.space.past // max(1, spec.actions)
    return min(ENOUGH_ROWS, delay + _SPARE * -(-len(spec.space.unknown) // seen))

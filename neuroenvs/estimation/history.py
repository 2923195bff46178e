"""A twin's state from a short history, by an extended Kalman filter.

How far to trust the twin against the sensor is not asked of the user. Filters for several ratios
of the two noises run side by side, and the one that predicted the history best gives the answer.

A filter that starts on the wrong side of some backlash soon grows sure of that. So such latent
entries get several starts, and a process noise that fades.
"""

from typing import Any, NamedTuple

import numpy as np

from neuroenvs.arrays import Array, Integers
from neuroenvs.data import poses
from neuroenvs.dynamics import Dynamics
from neuroenvs.estimation.kalman import RATIOS, SPIKE, Kalman, Noises
from neuroenvs.spaces import QUATERNION, Spec

ENOUGH_ROWS = 50
"""A history that is long enough for any twin."""

_LOST = 1e12  # A filter whose covariance grows by this factor has diverged.
_TRUST = 3e-4
"""On the `RATIOS` of a model that has its own disturbances, and reads only positions. Otherwise
the likeliest filter takes the slow errors of a satellite receiver for motion."""
_SMALL = 6  # Unknown entries. With more, a history's filters share the likeliest one's Jacobian.
_SPARE = 3  # Times the rows that would fix a state if there were no noise.
_ASIDE = 2.0  # In spreads, by which those starts lie apart.
_FADING = 0.72  # The factor on the variance of that noise, in each step.
_SETTLING = 8  # Rows after which the usual size of a surprise is known.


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
    aside = _ASIDE * np.eye(spec.latent)[model.nonlinear_latents]
    guesses = np.vstack([np.zeros(spec.latent), aside, -aside]).repeat(len(RATIOS), axis=0)
    bank = len(guesses)
    measured, actions = (series.repeat(bank, axis=0) for series in (measured, actions))
    count, unknown, first = len(measured), space.unknown, measured[:, 0]
    sensor, unsure, shape = Noises.of(model, noise, read := seen - spec.free_base)
    trust = _TRUST if model.wander.any() and seen < spec.bare else 1.0
    disturbance = (ratios := np.resize(trust * RATIOS, (count, 1, 1)) ** 2) * shape
    disturbance += np.diag(np.pad(model.wander, (len(sensor), 0)))
    fading = np.diag(np.pad(model.nonlinear_latents, (len(sensor), 0)))
    if seen < spec.bare:
        first = space.join(first, space.difference(measured[:, :2][:, -1], first) / spec.dt)

    x = spec.complete(first, actions[:, 0] if steps else None)
    if past is not None:
        x = space.with_past(x[:, unknown], past.repeat(bank, axis=0))
    x[:, space.latents] += np.tile(guesses, (count // bank, 1))
    kalman = Kalman(np.tile(np.diag(unsure**2), (count, 1, 1)), sensor)
    surprise, volume = np.full(count, 1e-100), np.zeros(count)
    history, rejected, shared = [x], np.zeros(count, bool), len(unknown) > _SMALL
    for t in range(steps):
        u, row = actions[:, t], measured[:, t + 1]
        own: Any = _likeliest(volume, surprise, t * read, x) if shared else slice(None)
        a = np.nan_to_num(model.differentiate(x[own], u[own], rough=True)[:, unknown][..., unknown])
        a = a.repeat(len(RATIOS), axis=0) if shared else a
        before, x = x, model.outputs(x, u[:, None])[:, 0, : spec.states]
        a = space.in_tangents(a, before[:, unknown], x[:, unknown])
        kalman.predict(a, disturbance + fading * _FADING ** (t + 1))
        lost = ~(np.abs(kalman.covariances) <= _LOST * np.outer(unsure, unsure)).all(axis=(1, 2))
        x[lost], kalman.covariances[lost] = np.nan, disturbance[lost]
        found = kalman.correction(space.difference(row, x[:, :seen]), slice(read))
        limit = SPIKE * surprise / max(t, 1)
        rejected = (found.mahalanobis > limit) & ~rejected & (t >= _SETTLING)
        x[:, unknown] = space.retract(x[:, unknown], np.where(rejected[:, None], 0, found.shift))
        kalman.covariances -= np.where(rejected[:, None, None], 0, found.reduction)
        surprise += np.where(rejected, limit, found.mahalanobis)
        history.append(x)
        volume += found.log_determinant
    best = _likeliest(volume, surprise, steps * read, x, bank)
    process = ratios.ravel() * surprise / max(1, steps * read)
    return Filtered(np.stack(history, axis=1)[best], process[best])


def _likeliest(
    volume: Array, surprise: Array, readings: int, x: Array, among: int = len(RATIOS)
) -> Integers:
    """One filter `among` each so many, each at the overall size of the noise that suits it best."""
    scores = np.nan_to_num(volume + readings * np.log(surprise) + 0 * x.sum(axis=1), nan=np.inf)
    return scores.reshape(-1, among).argmin(axis=1) + np.arange(0, len(x), among)


def latest(model: Dynamics, rows: Array, actions: Array, noise: Array | None) -> Array:
    """The state at the last of k + 1 rows.

    A tossed body's impacts defeat a filter, so its velocity is the slope of its last poses.
    """
    spec = model.spec
    if not spec.lands:
        rows = spec.space.checked("measured", rows)
        return np.asarray(filtered(model, rows[None], actions[None], noise).states[0, -1])
    rows = spec.space.checked("measured", rows[-3:])
    if rows.shape[1] == spec.bare:
        return np.array(rows[-1])
    rows[:, QUATERNION] = poses.continuous(rows[:, QUATERNION], "measured, row", range(len(rows)))
    order: Any = len(rows) - 1
    rates = np.gradient(rows, spec.dt, axis=0, edge_order=order) if order else 0 * rows
    return spec.space.join(rows, poses.velocities(rows, rates))[-1]


def rows_needed(spec: Spec, seen: int) -> int:
    """The rows of `seen` entries that fix a state with latent entries, with some to spare."""
    delay = spec.space.past // max(1, spec.actions)
    return min(ENOUGH_ROWS, delay + _SPARE * -(-len(spec.space.unknown) // seen))

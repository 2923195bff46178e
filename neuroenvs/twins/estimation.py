"""A twin's state from a short history, by an extended Kalman filter.

How far to trust the twin against the sensor is not asked of the user. Filters for several ratios
of the two noises run side by side, and the one that predicted the history best gives the answer.
"""

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.dynamics import Dynamics
from neuroenvs.spaces import Spec

ENOUGH_ROWS = 50
"""A history that is long enough for any twin."""

# The twin's error in a step, over the sensor's.
_RATIOS = np.geomspace(1e-3, 100, 8)[:, None, None]
_SPEED_NOISE = 5.0  # Over that of a position, for a twin of exact data.
_UNKNOWN = 1e3  # How much less sure a first velocity is than one from two positions.
_LOST = 1e12  # A filter whose covariance grows by this factor has diverged.
_SPARE = 3  # Times the rows that would fix a state if there were no noise.
_SETTLING = 8  # Rows after which the usual size of a surprise is known.
_SPIKE = 8.0**2  # A lone surprise past this many times the usual one is put down to the sensor.


@np.errstate(all="ignore")
def filtered(model: Dynamics, measured: Array, actions: Array, noise: Array | None) -> Array:
    """The state at each of k + 1 rows (B, k + 1, ·), from those up to it and the k actions between.

    `noise` is that of the sensors on a bare state. A history on which the model diverges gives NaN.
    """
    spec, space, (_, steps, seen) = model.spec, model.spec.space, measured[:, 1:].shape
    measured, actions = (series.repeat(len(_RATIOS), axis=0) for series in (measured, actions))
    count, unknown = len(measured), space.unknown
    noise = space.join(1.0, _SPEED_NOISE) if noise is None else noise
    first, doubt, shape = _beginning(model, measured, noise)
    sensor = np.diag(noise[:seen] ** 2)
    disturbance = np.resize(_RATIOS, (count, 1, 1)) ** 2 * shape

    x = spec.complete(first, actions[:, 0] if steps else None)
    covariance = np.tile(np.diag(doubt**2), (count, 1, 1))
    surprise, volume = np.full(count, 1e-100), np.zeros(count)
    history, doubted = [x], np.zeros(count, bool)
    for t in range(steps):
        u, row = actions[:, t], measured[:, t + 1]
        a = np.nan_to_num(model.differentiate(x, u, rough=True)[:, unknown][..., unknown])
        x = model.outputs(x, u[:, None])[:, 0, : spec.states]
        covariance = a @ covariance @ a.swapaxes(1, 2) + disturbance
        lost = ~(np.abs(covariance) <= _LOST * np.outer(doubt, doubt)).all(axis=(1, 2))
        x[lost], covariance[lost] = np.nan, disturbance[lost]
        spread, innovation = covariance[:, :seen, :seen] + sensor, (row - x[:, :seen])[..., None]
        precision = np.linalg.inv(spread)
        size = (innovation.swapaxes(1, 2) @ precision @ innovation)[:, 0, 0]
        limit = _SPIKE * surprise / max(t, 1)
        doubted = (size > limit) & ~doubted & (t >= _SETTLING)
        gain = covariance[:, :, :seen] @ precision * ~doubted[:, None, None]
        x[:, unknown] = space.retract(x[:, unknown], (gain @ innovation)[..., 0])
        covariance = covariance - gain @ covariance[:, :seen]
        covariance = (covariance + covariance.swapaxes(1, 2)) / 2
        surprise += np.where(doubted, limit, size)
        history.append(x)
        volume += np.linalg.slogdet(spread)[1]
    # Minus twice the log likelihood, at the overall size of the noise that suits each filter best.
    scores = np.nan_to_num(volume + steps * seen * np.log(surprise) + 0 * x.sum(axis=1), nan=np.inf)
    best = scores.reshape(-1, len(_RATIOS)).argmin(axis=1) + np.arange(0, count, len(_RATIOS))
    return np.stack(history, axis=1)[best]


def _beginning(model: Dynamics, measured: Array, noise: Array) -> tuple[Array, Array, Array]:
    """The first bare states, the doubt in all unknown entries, and the form of a step's error."""
    spec, space, seen = model.spec, model.spec.space, measured.shape[2]
    first, doubt, shape = measured[:, 0], noise, np.diag(noise**2)
    if spec.coordinates:
        q, jitter = measured[:, :2, space.positions], noise[space.positions]
        first = space.join(q[:, 0], (q[:, -1] - q[:, 0]) / spec.dt)
        doubt = space.join(jitter, _UNKNOWN * jitter / spec.dt)
        first[:, :seen], doubt[:seen] = measured[:, 0], noise[:seen]
        # A random force that changes within the step.
        kicks = space.join(np.diag(jitter) / 2, np.diag(jitter) / spec.dt)
        shape = kicks.T @ kicks + np.diag(space.join(jitter) ** 2) / 12
    if spec.latent:  # Each is as uncertain, for its size, as the best sensor.
        share = (noise / (1.0 if model.scales is None else model.scales))[:seen].min()
        shape = np.pad(shape, (0, spec.latent))
        shape[spec.bare :, spec.bare :] = share**2 * np.eye(spec.latent)
    return first, np.append(doubt, np.ones(spec.latent)), shape


def rows_needed(spec: Spec, seen: int) -> int:
    """The rows of `seen` entries that fix a state with latent entries, with some to spare."""
    delay = spec.space.past // max(1, spec.actions)
    return min(ENOUGH_ROWS, delay + _SPARE * -(-len(spec.space.unknown) // seen))

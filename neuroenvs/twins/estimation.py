"""A twin's state from a short history, by an extended Kalman filter.

How far to trust the twin against the sensor is not asked of the user. Filters for several ratios
of the two noises run side by side, and the one that predicted the history best gives the answer.
"""

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.dynamics import Dynamics

_RATIOS = np.geomspace(1e-3, 100, 8)[
    :, None, None
]  # The twin's error in a step, over the sensor's.
_LONGEST = 200


def filtered(model: Dynamics, measured: Array, actions: Array, noise: Array) -> Array:
    """The state at the last of k + 1 rows, given k actions and the relative noise of [q, v]."""
    measured, actions = measured[-_LONGEST - 1 :], actions[-_LONGEST:]
    spec, n, seen, count = model.spec, model.spec.coordinates, measured.shape[1], len(_RATIOS)
    slope = (measured[min(1, len(actions)), :n] - measured[0, :n]) / spec.dt
    first = spec.complete(
        np.append(measured[0], slope)[: 2 * n], actions[0] if len(actions) else None
    )
    sensor = np.diag(noise[:seen] ** 2)
    kicks = np.vstack([np.diag(noise[:n]) / 2, np.diag(noise[:n]) / spec.dt])
    disturbance = _RATIOS**2 * (
        kicks @ kicks.T + np.diag(np.append(noise[:n], np.zeros(n)) ** 2) / 12
    )

    x = np.tile(first, (count, 1))
    covariance = np.tile(
        np.diag(np.append(noise[:seen], 1e3 * noise[:n] / spec.dt)[: 2 * n] ** 2), (count, 1, 1)
    )
    surprise, volume = np.full(count, 1e-100), np.zeros(count)
    for action, row in zip(actions, measured[1:], strict=True):
        u = np.tile(action, (count, 1))
        a = np.nan_to_num(model.differentiate(x, u)[:, : 2 * n, : 2 * n])
        x = model.outputs(x, u[:, None])[:, 0, : spec.states]
        covariance = a @ covariance @ a.swapaxes(1, 2) + disturbance
        spread, innovation = covariance[:, :seen, :seen] + sensor, (row - x[:, :seen])[..., None]
        precision = np.linalg.inv(spread)
        gain = covariance[:, :, :seen] @ precision
        x[:, : 2 * n] += (gain @ innovation)[..., 0]
        covariance = covariance - gain @ covariance[:, :seen]
        covariance = (covariance + covariance.swapaxes(1, 2)) / 2
        surprise += (innovation.swapaxes(1, 2) @ precision @ innovation)[:, 0, 0]
        volume += np.linalg.slogdet(spread)[1]
    # Minus twice the log likelihood, at the overall size of the noise that suits each filter best.
    scores = np.nan_to_num(
        volume + len(actions) * seen * np.log(surprise) + 0 * x.sum(axis=1), nan=np.inf
    )
    if np.isinf(scores.min()):
        raise ValueError(
            "the twin diverges on this history: check the units of measured and actions"
        )
    best: Array = x[scores.argmin()]
    return best

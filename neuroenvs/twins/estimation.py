"""A twin's state from a short history, by an extended Kalman filter.

How far to trust the twin against the sensor is not asked of the user. Filters for several ratios
of the two noises run side by side, and the one that predicted the history best gives the answer.
"""

from typing import TYPE_CHECKING

import numpy as np

from neuroenvs.arrays import Array

if TYPE_CHECKING:
    from neuroenvs.twins.twin import Twin

# The twin's error in a step, over the sensor's.
_RATIOS = np.geomspace(1e-3, 100, 8)[:, None, None]
_SETTLING = 8  # Rows after which the usual size of a surprise is known.
_SPIKE = 8.0**2  # A lone surprise past this many times the usual one is put down to the sensor.


@np.errstate(all="ignore")
def filtered(model: "Twin", measured: Array, actions: Array) -> Array:
    """The state at each of k + 1 rows, from the rows up to it and the k actions between."""
    spec, n, seen, count = model.spec, model.spec.coordinates, measured.shape[1], len(_RATIOS)
    noise = model.card.tables.get("noise", np.repeat([1.0, 5.0], n))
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
    history, doubted = [x], np.zeros(count, bool)
    for t, (action, row) in enumerate(zip(actions, measured[1:], strict=True)):
        u = np.tile(action, (count, 1))
        a = np.nan_to_num(model.differentiate(x, u)[:, : 2 * n, : 2 * n])
        x = model.outputs(x, u[:, None])[:, 0, : spec.states]
        covariance = a @ covariance @ a.swapaxes(1, 2) + disturbance
        spread, innovation = covariance[:, :seen, :seen] + sensor, (row - x[:, :seen])[..., None]
        precision = np.linalg.inv(spread)
        size = (innovation.swapaxes(1, 2) @ precision @ innovation)[:, 0, 0]
        limit = _SPIKE * surprise / max(t, 1)
        doubted = (size > limit) & ~doubted & (t >= _SETTLING)
        gain = covariance[:, :, :seen] @ precision * ~doubted[:, None, None]
        x[:, : 2 * n] += (gain @ innovation)[..., 0]
        covariance = covariance - gain @ covariance[:, :seen]
        covariance = (covariance + covariance.swapaxes(1, 2)) / 2
        surprise += np.where(doubted, limit, size)
        history.append(x)
        volume += np.linalg.slogdet(spread)[1]
    # Minus twice the log likelihood, at the overall size of the noise that suits each filter best.
    scores = np.nan_to_num(
        volume + len(actions) * seen * np.log(surprise) + 0 * x.sum(axis=1), nan=np.inf
    )
    if np.isinf(scores.min()):
        raise ValueError(
            "the twin diverges on this history: check the units of measured and actions"
        )
    return np.array(history)[:, scores.argmin()]

"""The extended Kalman filter, for several at once, and the noises that it assumes."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from neuroenvs.arrays import Array, Integers
from neuroenvs.dynamics import Dynamics
from neuroenvs.spaces import ORIGIN, QUATERNION

RATIOS = np.geomspace(1e-3, 100, 8)[:, None, None]
"""The twin's error in a step, over the sensor's."""

SPIKE = 8.0**2
"""A lone surprise past this many times the usual one is put down to the sensor."""

_SPEED_NOISE = 5.0  # Over that of a position, for a twin of exact data.
_UNKNOWN = 1e3  # How much less sure a first velocity is than one from two positions.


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
        """For readings of `seen` tangent entries, with the sensors' `noise` if that is known."""
        spec, n = model.spec, model.spec.coordinates
        sizes = np.ones(spec.bare) if model.scales is None else model.scales
        if noise is None or spec.lands:
            noise = np.repeat([1.0, _SPEED_NOISE], n) if n else np.ones(spec.bare)
        elif spec.free_base:  # A turn is twice the change of its quaternion.
            turn = np.full(3, 2 * noise[QUATERNION].max())
            noise = np.concatenate([noise[ORIGIN], turn, noise[QUATERNION.stop :]])
        sizes = np.delete(sizes, QUATERNION.start) if spec.free_base else sizes
        first, process = noise, np.diag(noise**2)
        if n:
            first = np.append(jitter := noise[:n], _UNKNOWN * jitter / spec.dt)
            first[:seen] = noise[:seen]
            # A random force that changes within the step.
            # A flying body's own estimate of its velocities is far better than its poses' slope.
            moves = (
                noise[n:] * spec.dt if spec.free_base and not spec.lands and seen > n else jitter
            )
            kicks = np.hstack([np.diag(moves) / 2, np.diag(moves) / spec.dt])
            process = kicks.T @ kicks + np.diag(np.pad(jitter, (0, n)) ** 2) / 12
        if spec.latent:  # Each is as uncertain, for its size, as the best sensor.
            share = (noise / sizes)[:seen].min()
            process = np.pad(process, (0, spec.latent))
            process[len(noise) :, len(noise) :] = share**2 * np.eye(spec.latent)
        return cls(noise, np.append(first, np.ones(spec.latent)), process)


class Correction(NamedTuple):
    """What a reading does to each of B Kalman filters.

    Attributes:
        shift: The change of the mean.
        reduction: What the covariance loses.
        mahalanobis: The innovation's squared Mahalanobis distance.
        log_determinant: That of the innovation's covariance.
    """

    shift: Array
    reduction: Array
    mahalanobis: Array
    log_determinant: Array


@dataclass(eq=False)
class Kalman:
    """The covariances (K, Z, Z) of K filters. Their caller keeps the means, and steps them.

    Attributes:
        sensor: The deviation of each entry that can be read. Those come first.
    """

    covariances: Array
    sensor: Array

    def predict(self, jacobians: Array, process: Array) -> None:
        """Move the first n entries by Jacobians (…, n, Z), with noise (K, n, n). Others stay."""
        n, rows = jacobians.shape[-2], jacobians @ self.covariances
        own = rows @ jacobians.mT
        rows[..., :n] = (own + own.mT) / 2 + process
        self.covariances[:, :n], self.covariances[:, :, :n] = rows, rows.mT

    def correction(self, innovations: Array, seen: slice | Integers) -> Correction:
        """For the innovations (K, ·) of the entries that were `seen`. It changes nothing yet."""
        rows = self.covariances[:, seen]
        covariance = rows[..., seen] + np.diag(self.sensor[seen] ** 2)
        precision, column = np.linalg.inv(covariance), innovations[..., None]
        gain = rows.mT @ precision
        mahalanobis = (column.mT @ precision @ column)[:, 0, 0]
        log_determinant = np.linalg.slogdet(covariance)[1]
        return Correction((gain @ column)[..., 0], gain @ rows, mahalanobis, log_determinant)

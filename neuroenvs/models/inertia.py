"""The ten numbers of a rigid link, and their other forms.

They are the mass, the mass times its centre, and xx, yy, zz, xy, xz, yz about the link's origin.
"""

from itertools import combinations_with_replacement as pairs_of
from typing import Any

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.models.parameters import RIDGE, Variation

GRAVITY = 9.81
_ROWS, _COLUMNS = [0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]
_SYMMETRIC = np.array([np.outer(a, b) + np.outer(b, a) for a, b in pairs_of(np.eye(4), 2)]) / 2


def pseudo_inertia(inertias: Array) -> Array:
    """∫ [x, 1] [x, 1]ᵀ dm (..., 4, 4), which is positive definite for any real body.

    See Wensing, Kim and Slotine, Linear Matrix Inequalities for Physically Consistent Inertial
    Parameter Identification.
    """
    matrix = np.zeros((*inertias.shape[:-1], 4, 4))
    matrix[..., _ROWS, _COLUMNS] = matrix[..., _COLUMNS, _ROWS] = -inertias[..., 4:]
    matrix[..., range(3), range(3)] += inertias[..., 4:7].sum(axis=-1, keepdims=True) / 2
    matrix[..., 3, :3] = matrix[..., :3, 3] = inertias[..., 1:4]
    matrix[..., 3, 3] = inertias[..., 0]
    return matrix


def inertia_entries(pseudo: Array) -> Array:
    """Undo `pseudo_inertia`."""
    second = pseudo[..., :3, :3]
    rotational = np.trace(second, axis1=-2, axis2=-1)[..., None, None] * np.eye(3) - second
    return np.concatenate([pseudo[..., 3, [3, 0, 1, 2]], rotational[..., _ROWS, _COLUMNS]], axis=-1)


def body(mass: float, centre: Any, rotational: Any) -> Array:
    """The ten numbers of a body, from its 3 × 3 inertia about its centre of mass."""
    point, rotational = np.append(centre, 1.0), np.asarray(rotational, float)
    pseudo = mass * np.outer(point, point)
    pseudo[:3, :3] += np.trace(rotational) / 2 * np.eye(3) - rotational
    return inertia_entries(pseudo)


def about_centre(inertia: Array) -> tuple[float, Array, Array]:
    """Undo `body`."""
    pseudo = pseudo_inertia(inertia)
    mass, centre = float(inertia[0]), inertia[1:4] / (inertia[0] or 1.0)
    second = pseudo[:3, :3] - mass * np.outer(centre, centre)
    return mass, centre, np.trace(second) * np.eye(3) - second


def nearest_real(inertias: Array) -> Array:
    """The nearest ones (links, 10) that bodies could have, or the same array if they all are."""
    spectra, axes = np.linalg.eigh(pseudo_inertia(inertias))
    if spectra.min() >= 0:
        return inertias
    spectra = np.maximum(spectra, RIDGE * spectra[:, -1:])
    return inertia_entries(axes * spectra[:, None] @ axes.mT)


def change_covariance(inertia: Array, share: float) -> Array:
    """That (10, 10) of a real body's numbers, if its mass and its shape change by this share."""
    spectrum, axes = np.linalg.eigh(pseudo := pseudo_inertia(inertia))
    root = np.linalg.cholesky(pseudo + axes * (RIDGE * spectrum[-1] - spectrum).clip(0) @ axes.T)
    changes = share * inertia_entries(root @ _SYMMETRIC @ root.T)
    return changes.T @ changes


def real_bodies(covariance: Array) -> Variation:
    """A change of some links' numbers, after which each is still a body that could be built."""
    units = np.eye(len(covariance)).reshape(len(covariance), -1, 10)
    return Variation(covariance, (np.moveaxis(pseudo_inertia(units), 0, -1),))

"""A MuJoCo model's collision shapes as spheres, which meet a flat ground where those shapes do."""

from itertools import product
from typing import Any

import mujoco
import numpy as np

from neuroenvs.arrays import Array

_GEOM = mujoco.mjtGeom
_CORNERS = np.array([*product((-1.0, 1.0), repeat=3)])


def spheres_of(model: Any, data: Any, geom: int) -> Array:
    """Rows of a centre in the world and a radius. A mesh or a visual shape has none."""
    kind, size = _GEOM(model.geom_type[geom]), model.geom_size[geom]
    if kind == _GEOM.mjGEOM_BOX:
        centres, radius = _CORNERS * size, 0.0
    elif kind in (_GEOM.mjGEOM_SPHERE, _GEOM.mjGEOM_CAPSULE, _GEOM.mjGEOM_CYLINDER):
        half = max(size[1] - size[0] * (kind == _GEOM.mjGEOM_CYLINDER), 0)
        centres, radius = np.unique([[0, 0, half], [0, 0, -half]], axis=0), size[0]
    elif kind == _GEOM.mjGEOM_ELLIPSOID:
        centres, radius = np.unique(_CORNERS * (size - size.min()), axis=0) / np.sqrt(2), size.min()
    else:
        return np.zeros((0, 4))
    centres = data.geom_xpos[geom] + centres @ data.geom_xmat[geom].reshape(3, 3).T
    solid = bool(model.geom_contype[geom] or model.geom_conaffinity[geom])
    return np.pad(centres, ((0, 0), (0, 1)), constant_values=radius)[: len(centres) * solid]

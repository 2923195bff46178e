"""An MJCF file, through MuJoCo, without the assets and flaws that would stop it."""

from pathlib import Path
from typing import Any

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from neuroenvs.robots.drives import driven_tendons
from neuroenvs.robots.inertia import Principal
from neuroenvs.robots.model import compiled, robot_of, set_inertia
from neuroenvs.robots.robot import Robot

_ENTRIES = [[0, 3, 4], [3, 1, 5], [4, 5, 2]]  # Of the rotational inertia, in `fullinertia`.


def read(path: Path, flaws: list[str], floating: bool) -> Robot:
    """The robot in the file and in those that it includes."""
    alias = f"{path}.xml"  # MuJoCo tells formats by their suffix, and looks for assets beside it.
    spec = mujoco.MjSpec.from_file(alias, include={alias: path.read_bytes()})
    for body in spec.bodies:
        if body.explicitinertial and not (inertia := _inertia(body)).possible:
            flaws.append(f"body {body.name!r} has an impossible inertia: the nearest one is used")
            set_inertia(body, inertia)
    model = compiled(spec, flaws)
    _note_other_forces(model, flaws)
    return robot_of(model, flaws, floating)


def _inertia(body: Any) -> Principal:
    if np.isnan(body.fullinertia[0]):
        quaternion = body.iquat
        if body.ialt.type != mujoco.mjtOrientation.mjORIENTATION_QUAT:
            quaternion = mujoco.MjSpec.resolve_orientation(
                body.compiler.degree, body.compiler.eulerseq, body.ialt
            )
        axes = Rotation.from_quat(quaternion, scalar_first=True).as_matrix()
        rotational = axes * body.inertia @ axes.T
    else:
        rotational = body.fullinertia[_ENTRIES]
    if not np.isfinite(rotational + body.mass).all():
        raise ValueError(f"the <inertial> of body {body.name!r} is not finite")
    return Principal.of(body.mass, body.ipos.copy(), rotational)


def _note_other_forces(model: Any, flaws: list[str]) -> None:
    losses = model.tendon_damping + model.tendon_frictionloss + model.tendon_armature
    losses[[*driven_tendons(model)]] = 0
    tendons = losses + np.abs(model.tendon_stiffness) + model.tendon_limited
    flaws += [f"tendon {model.tendon(i).name!r} is left out" for i in np.flatnonzero(tendons)]
    flaws += [
        f"the gravcomp of body {model.body(i).name!r} is left out"
        for i in np.flatnonzero(model.body_gravcomp)
    ]
    curved = model.jnt_stiffnesspoly.any(axis=1) | model.dof_dampingpoly[model.jnt_dofadr].any(
        axis=1
    )
    flaws += [
        f"the nonlinear spring or damper of joint {model.joint(i).name!r} is left out"
        for i in np.flatnonzero(curved)
    ]
    if model.opt.density or model.opt.viscosity:
        flaws.append("the fluid in <option> is left out")

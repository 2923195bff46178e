"""An MJCF file, through MuJoCo, without the assets and flaws that would stop it."""

from pathlib import Path
from typing import Any

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from neuroenvs.mechanics.tree import Tree
from neuroenvs.robots.inertia import Principal
from neuroenvs.robots.model import compiled, set_inertia, tree_of

_ENTRIES = [[0, 3, 4], [3, 1, 5], [4, 5, 2]]  # Of the rotational inertia, in `fullinertia`.


def read(path: Path, flaws: list[str]) -> Tree:
    """The tree in the file and in those that it includes."""
    alias = f"{path}.xml"  # MuJoCo tells formats by their suffix, and looks for assets beside it.
    handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(flaws.append)  # Its own handler leaves a log file behind.
    try:
        spec = mujoco.MjSpec.from_file(alias, include={alias: path.read_bytes()})
    finally:
        mujoco.set_mju_user_warning(handler)
    _strip(spec)
    for body in spec.bodies:
        if body.explicitinertial and not (inertia := _inertia(body)).possible:
            flaws.append(f"body {body.name!r} has an impossible inertia: the nearest one is used")
            set_inertia(body, inertia)
    model = _without_missing_meshes(spec, flaws)
    tree = tree_of(model, flaws)
    _note_other_forces(tree, model, flaws)
    return tree


def _strip(spec: Any) -> None:
    """Remove what does not change the motion, and may need other files."""
    for kind in ("sensors", "keys", "pairs", "skins", "textures", "hfields"):
        for element in getattr(spec, kind):
            spec.delete(element)
    for material in spec.materials:
        material.textures = [""] * len(material.textures)
    for light in spec.lights:
        light.texture = ""
    always = spec.compiler.inertiafromgeom == mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_TRUE
    for geom in spec.geoms:
        weightless = geom.parent.name == "world" or (geom.parent.explicitinertial and not always)
        if geom.hfieldname or (geom.meshname and (weightless or geom.mass == 0)):
            _empty(geom)
    for mesh in spec.meshes:
        if not _users(spec, mesh):
            spec.delete(mesh)


def _empty(geom: Any) -> None:
    geom.type, geom.size, geom.mass = mujoco.mjtGeom.mjGEOM_SPHERE, np.ones(3), 0
    geom.meshname = geom.hfieldname = ""
    geom.contype = geom.conaffinity = 0


def _users(spec: Any, mesh: Any) -> list[Any]:
    return [geom for geom in spec.geoms if geom.meshname == (mesh.name or Path(mesh.file).stem)]


def _without_missing_meshes(spec: Any, flaws: list[str]) -> Any:
    """The compiled model. MuJoCo knows where a mesh should be, and names one that it lacks."""
    while True:
        try:
            return compiled(spec)
        except ValueError as error:
            named = [m for m in spec.meshes if m.file and Path(m.file).name in str(error)]
            if not named:
                raise
        mesh = max(named, key=lambda mesh: len(Path(mesh.file).name))
        for geom in _users(spec, mesh):
            flaws.append(
                f"body {geom.parent.name!r} gets no inertia from the mesh {mesh.file!r}, "
                "which cannot be read"
            )
            _empty(geom)
        spec.delete(mesh)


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


def _note_other_forces(tree: Tree, model: Any, flaws: list[str]) -> None:
    passive = ("stiffness", "damping", "frictionloss", "armature", "limited")
    tendons = sum(np.abs(getattr(model, f"tendon_{name}")) for name in passive)
    flaws += [f"tendon {model.tendon(i).name!r} is left out" for i in np.flatnonzero(tendons)]
    flaws += [
        f"the gravcomp of body {model.body(i).name!r} is left out"
        for i in np.flatnonzero(model.body_gravcomp)
    ]
    curved = model.jnt_stiffnesspoly.any(axis=1) | model.dof_dampingpoly.any(axis=1)
    flaws += [
        f"the nonlinear spring or damper of joint {tree.names[i]!r} is left out"
        for i in np.flatnonzero(curved)
    ]
    if model.opt.density or model.opt.viscosity:
        flaws.append("the fluid in <option> is left out")

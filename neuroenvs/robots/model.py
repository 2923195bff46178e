"""A MuJoCo model as a `Robot`. Here and in the readers, what is only doubtful goes into `flaws`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from neuroenvs.models.bodies.tree import Tree
from neuroenvs.models.inertia import body
from neuroenvs.robots.drives import Drives, ranges, tendon_joints
from neuroenvs.robots.inertia import LEAST, Principal
from neuroenvs.robots.robot import Closure, Robot
from neuroenvs.robots.spheres import spheres_of

_JOINT, _SWITCH, _EQUALITY = mujoco.mjtJoint, mujoco.mjtDisableBit, mujoco.mjtEq
_LEVEL = np.eye(7)[3]  # The pose of a base at the origin.


def set_inertia(target: Any, inertia: Principal) -> None:
    """Give a body of an `MjSpec` this inertia."""
    target.mass, target.ipos, target.inertia = inertia.mass, inertia.centre, inertia.moments
    target.iquat = inertia.axes.as_quat(scalar_first=True)
    target.ialt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT
    target.fullinertia, target.explicitinertial = np.full(6, np.nan), True


def compiled(spec: Any, flaws: list[str]) -> Any:
    """The `MjModel` of an `MjSpec`, whose bodies may lack mass and whose meshes may be missing."""
    _strip(spec)
    compiler = spec.compiler
    compiler.boundmass = max(compiler.boundmass, LEAST)
    compiler.boundinertia = max(compiler.boundinertia, LEAST)
    compiler.fusestatic = compiler.usethread = False
    while True:
        try:
            return spec.compile()
        except ValueError as error:  # MuJoCo knows where a mesh should be, and names one it lacks.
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


def robot_of(model: Any, flaws: list[str], floating: bool) -> Robot:
    """The robot, from the world's view of the model with every hinge and slide at zero.

    A `floating` one has its base at the origin.
    """
    names = [model.joint(i).name or f"joint{i + 1}" for i in range(model.njnt)]
    simple = np.isin(model.jnt_type, [int(_JOINT.mjJNT_HINGE), int(_JOINT.mjJNT_SLIDE)])
    if not (joints := np.flatnonzero(simple).tolist()):
        raise ValueError("it has no hinge or slide, so no <joint> that moves in a twin")
    n, dofs, data = len(joints), model.jnt_dofadr[joints], mujoco.MjData(model)
    data.qpos[model.jnt_qposadr[joints]] = 0
    base = model.body_rootid[model.jnt_bodyid[joints[0]]]
    afloat = floating & (model.jnt_bodyid == base) & (model.jnt_type == int(_JOINT.mjJNT_FREE))
    if floating:
        model.body_pos[base], model.body_quat[base] = 0, _LEVEL[3:]
        data.qpos[(model.jnt_qposadr[afloat, None] + np.arange(7)).ravel()] = _LEVEL[
            : 7 * afloat.sum()
        ]
    mujoco.mj_kinematics(model, data)
    parents, carriers = _hierarchy(model, joints)
    origins, inertias = np.vstack([data.xanchor[joints], np.zeros(3)]), np.zeros((n + 1, 10))
    for b, i in enumerate(carriers):
        if (i >= 0 or model.body_rootid[b] == base) and model.body_mass[b] > LEAST:
            axes = data.ximat[b].reshape(3, 3)
            rotational = axes * model.body_inertia[b] @ axes.T
            inertias[i] += body(model.body_mass[b], data.xipos[b] - origins[i], rotational)
    flaws += [
        f"what joint {names[j]!r} moves has no inertia"
        for j in joints
        if model.body_subtreemass[model.jnt_bodyid[j]] <= LEAST * model.nbody
    ]

    stiffness = model.jnt_stiffness[joints] * _on(model, _SWITCH.mjDSBL_SPRING)
    values = {
        "axes": data.xaxis[joints],
        "offsets": origins[:n] - origins[parents],
        "inertias": inertias[:n],
        "gravity": model.opt.gravity * _on(model, _SWITCH.mjDSBL_GRAVITY),
        "rotor": model.dof_armature[dofs],
        "viscous": model.dof_damping[dofs] * _on(model, _SWITCH.mjDSBL_DAMPER),
        "dry": model.dof_frictionloss[dofs] * _on(model, _SWITCH.mjDSBL_FRICTIONLOSS),
        "stiffness": stiffness,
        "bias": stiffness * model.qpos_spring[model.jnt_qposadr[joints]],
        "gains": np.ones(n),
    }
    efforts = ranges(model.jnt_actfrclimited[joints], model.jnt_actfrcrange[joints])
    drives = Drives(model, joints, values, efforts, flaws)
    own = [names[j] for j in joints]
    for name, value in values.items():
        if not np.isfinite(value).all():
            first = np.argwhere(~np.isfinite(value))[0, 0]
            place = "<option>" if name == "gravity" else f"joint {own[first]!r}"
            raise ValueError(f"{place} has {name} that is not finite")
    slides = model.jnt_type[joints] == int(_JOINT.mjJNT_SLIDE)
    limits = ranges(model.jnt_limited[joints], model.jnt_range[joints])
    tree = Tree.of(parents, slides, drives.motors, own, limits, drives.couplings, **values)
    welded = tuple(names[j] for j in np.flatnonzero(~simple & ~afloat))
    spheres = [
        [carriers[b], *(sphere[:3] - origins[carriers[b]]), sphere[3], model.geom_friction[geom, 0]]
        for geom, b in enumerate(model.geom_bodyid)
        if floating and model.body_rootid[b] == base
        for sphere in spheres_of(model, data, geom)
    ]
    return Robot(
        **vars(tree),
        efforts=efforts,
        servos=drives.servos,
        commands=drives.commands,
        base=inertias[n],
        spheres=np.reshape(spheres, (-1, 6)),
        welded=welded,
        closures=(*_closures(model, names),),
    )


def _on(model: Any, flag: Any) -> bool:
    return not model.opt.disableflags & int(flag)


def _hierarchy(model: Any, joints: list[int]) -> tuple[list[int], list[int]]:
    """Among these joints, the one that carries each of them, and the one that carries each body."""
    places, parents, carriers = {j: i for i, j in enumerate(joints)}, [], [-1]
    for b in range(1, model.nbody):
        carrier, first = carriers[model.body_parentid[b]], model.body_jntadr[b]
        for j in filter(places.__contains__, range(first, first + model.body_jntnum[b])):
            parents.append(carrier)
            carrier = places[j]
        carriers.append(carrier)
    return parents, carriers


def _closures(model: Any, names: list[str]) -> Iterator[Closure]:
    """The joints in each active <equality>. A weld to a mocap body only steers the simulation."""

    def above(b: int) -> set[int]:
        own = range(model.body_jntadr[b], model.body_jntadr[b] + model.body_jntnum[b])
        return {*own, *above(model.body_parentid[b])} if b else set()

    active = _on(model, _SWITCH.mjDSBL_EQUALITY) and _on(model, _SWITCH.mjDSBL_CONSTRAINT)
    for k in np.flatnonzero(model.eq_active0 & active).tolist():
        kind = _EQUALITY(model.eq_type[k]).name.removeprefix("mjEQ_").lower()
        ends = [int(end) for end in (model.eq_obj1id[k], model.eq_obj2id[k]) if end >= 0]
        joints = set(ends) if kind == "joint" else set[int]()
        if kind == "tendon":
            joints = joints.union(*(tendon_joints(model, end) for end in ends))
        elif kind in ("connect", "weld"):
            sites = model.eq_objtype[k] == int(mujoco.mjtObj.mjOBJ_SITE)
            first, second = model.site_bodyid[ends] if sites else ends
            if (model.body_mocapid[model.body_rootid[[first, second]]] < 0).all():
                joints = above(first) ^ above(second)
        element = f"<equality> <{kind}> {model.eq(k).name or k!r}"
        follows = kind in ("joint", "tendon") and len(joints) > 1
        yield Closure(element, frozenset(names[j] for j in joints), follows)

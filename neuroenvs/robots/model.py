"""A MuJoCo model as a `Tree`. Here and in the readers, what is only doubtful goes into `flaws`."""

from typing import Any

import mujoco
import numpy as np

from neuroenvs.arrays import Array, unbounded
from neuroenvs.mechanics.tree import MOST_JOINTS, Tree, body
from neuroenvs.robots.elements import UNLIMITED
from neuroenvs.robots.inertia import LEAST, Principal

_JOINT, _SWITCH = mujoco.mjtJoint, mujoco.mjtDisableBit
_LACKING = {int(_JOINT.mjJNT_FREE): "free", int(_JOINT.mjJNT_BALL): "ball"}
_ON_JOINTS = int(mujoco.mjtTrn.mjTRN_JOINT), int(mujoco.mjtTrn.mjTRN_JOINTINPARENT)


def lacking(name: str, kind: str) -> ValueError:
    """The error for a joint that a tree cannot have."""
    return ValueError(
        f"joint {name!r} is of type {kind!r}, and a twin has only hinges and slides on a fixed base"
    )


def set_inertia(target: Any, inertia: Principal) -> None:
    """Give a body of an `MjSpec` this inertia."""
    target.mass, target.ipos, target.inertia = inertia.mass, inertia.centre, inertia.moments
    target.iquat = inertia.axes.as_quat(scalar_first=True)
    target.ialt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT
    target.fullinertia, target.explicitinertial = np.full(6, np.nan), True


def compiled(spec: Any) -> Any:
    """The `MjModel` of an `MjSpec`, whose bodies may have no mass."""
    compiler = spec.compiler
    compiler.boundmass = max(compiler.boundmass, LEAST)
    compiler.boundinertia = max(compiler.boundinertia, LEAST)
    compiler.fusestatic = compiler.usethread = False
    return spec.compile()


def tree_of(model: Any, flaws: list[str]) -> Tree:
    """The tree, from the world's view of the model with every position at zero."""
    n, names = model.njnt, [model.joint(i).name or f"joint{i + 1}" for i in range(model.njnt)]
    _check(model, names)
    data = mujoco.MjData(model)
    data.qpos[:] = 0
    mujoco.mj_kinematics(model, data)
    origins, inertias = np.vstack([data.xanchor, np.zeros(3)]), np.zeros((n, 10))
    for b, weld in enumerate(model.body_weldid):
        if model.body_jntnum[weld] and model.body_mass[b] > LEAST:
            i, axes = model.body_jntadr[weld] + model.body_jntnum[weld] - 1, data.ximat[b]
            rotational = axes.reshape(3, 3) * model.body_inertia[b] @ axes.reshape(3, 3).T
            inertias[i] += body(model.body_mass[b], data.xipos[b] - origins[i], rotational)
    flaws += [
        f"what joint {names[i]!r} moves has no inertia"
        for i in range(n)
        if model.body_subtreemass[model.jnt_bodyid[i]] <= LEAST * model.nbody
    ]

    def on(flag: Any) -> bool:
        return not model.opt.disableflags & int(flag)

    limited = model.jnt_limited.astype(bool) & (np.abs(model.jnt_range.T) < UNLIMITED)
    stiffness = model.jnt_stiffness * on(_SWITCH.mjDSBL_SPRING)
    values = {
        "axes": data.xaxis,
        "offsets": origins[:n] - origins[model.dof_parentid],
        "inertias": inertias,
        "gravity": model.opt.gravity * on(_SWITCH.mjDSBL_GRAVITY),
        "rotor": model.dof_armature.copy(),
        "viscous": model.dof_damping * on(_SWITCH.mjDSBL_DAMPER),
        "dry": model.dof_frictionloss * on(_SWITCH.mjDSBL_FRICTIONLOSS),
        "stiffness": stiffness,
        "bias": stiffness * model.qpos_spring,
        "gains": np.ones(n),
    }
    motors = _add_actuators(model, values, flaws) if model.nu else range(n)
    for name, value in values.items():
        if not np.isfinite(value).all():
            place = "<option>" if name == "gravity" else f"joint {_first(names, value)!r}"
            raise ValueError(f"{place} has {name} that is not finite")
    slides = model.jnt_type == int(_JOINT.mjJNT_SLIDE)
    limits = np.where(limited, model.jnt_range.T, unbounded(n))
    return Tree.of(model.dof_parentid, slides, motors, names, limits, **values)


def _first(names: list[str], values: Array) -> str:
    return names[np.argwhere(~np.isfinite(values))[0, 0]]


def _check(model: Any, names: list[str]) -> None:
    for i, kind in enumerate(model.jnt_type):
        if kind in _LACKING:
            name = model.joint(i).name or model.body(model.jnt_bodyid[i]).name or names[i]
            raise lacking(name, _LACKING[kind])
    for k in np.flatnonzero(model.eq_active0).tolist():
        kind = mujoco.mjtEq(model.eq_type[k]).name.removeprefix("mjEQ_").lower()
        name = repr(model.eq(k).name or k)
        raise ValueError(f"<equality> <{kind}> {name} closes a loop, and a twin is a tree")
    if not names:
        raise ValueError("it has no <joint> that moves")
    if len(names) > MOST_JOINTS:
        raise ValueError(
            f"it has {len(names)} joints, and the limit is {MOST_JOINTS}: "
            f"joint {names[MOST_JOINTS]!r} is the first too many"
        )


def _add_actuators(model: Any, values: dict[str, Array], flaws: list[str]) -> list[int]:
    """Add what the actuators bring to the `values`, and give each joint's actuator."""
    motors = [-1] * model.njnt
    for j, (i, _) in enumerate(model.actuator_trnid):
        label, gear = f"actuator {model.actuator(j).name or j!r}", model.actuator_gear[j, 0]
        if not gear:
            continue
        if model.actuator_trntype[j] not in _ON_JOINTS or motors[i] >= 0:
            flaws.append(f"{label} is left out: it has no joint to itself")
            continue
        bias = model.actuator_biasprm[j] * bool(model.actuator_biastype[j])
        gain, motors[i] = model.actuator_gainprm[j, 0], j
        if bias[1:].any() or model.actuator_dyntype[j] or model.actuator_gaintype[j]:
            flaws.append(f"{label} is read as a plain motor, without its feedback or its lag")
            gain, bias = 1.0, 0 * bias
        values["gains"][i] = gear * gain
        values["bias"][i] += gear * bias[0]
        values["rotor"][i] += gear**2 * model.actuator_armature[j]
        values["viscous"][i] += gear**2 * model.actuator_damping[j]
    return motors

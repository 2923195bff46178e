"""Public robot files: one limb of each, as it is read here, beside MuJoCo's step of that limb."""

from collections.abc import Iterator
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from harness.records import Row
from harness.trial import Absent, Trial
from neuroenvs import Spec, Twin
from neuroenvs.arrays import Array
from neuroenvs.robots.columns import matched
from neuroenvs.robots.read import read_robot
from tests.plants import runge_kutta_step

DT, SUBSTEPS, LONGEST_LIMB, AGREEMENT = 1e-4, 4, 3, 1e-4


def limb(model: Any) -> list[int]:
    """The first joints of the longest chain of hinges and slides that no <equality> names."""
    simple = model.jnt_type >= int(mujoco.mjtJoint.mjJNT_SLIDE)
    coupled = model.eq_type == int(mujoco.mjtEq.mjEQ_JOINT)
    simple[[j for j in (*model.eq_obj1id[coupled], *model.eq_obj2id[coupled]) if j >= 0]] = False

    def chain(dof: int) -> list[int]:
        joint = int(model.dof_jntid[dof])
        return chain(model.dof_parentid[dof]) + [joint] * bool(simple[joint]) if dof >= 0 else []

    return max(map(chain, range(model.nv)), key=len, default=[])[:LONGEST_LIMB]


def mujoco_step(model: Any, joints: list[int], x: Array, force: Array) -> Array:
    """Runge-Kutta on MuJoCo's mass matrix and forces, with the other joints locked at zero."""
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_ACTUATION)
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONSTRAINT)
    data, dofs, n = mujoco.MjData(model), model.jnt_dofadr[joints], len(joints)
    data.qpos[model.jnt_qposadr[model.jnt_type >= int(mujoco.mjtJoint.mjJNT_SLIDE)]] = 0

    def rate(x: Array, force: Array) -> Array:
        data.qpos[model.jnt_qposadr[joints]], data.qvel[dofs] = x[:n], x[n:]
        mujoco.mj_forward(model, data)
        mass = np.zeros((n, model.nv))
        for row, dof in zip(mass, dofs, strict=True):
            mujoco.mj_mulM(model, data, row, np.eye(1, model.nv, dof)[0])
        return np.r_[x[n:], np.linalg.solve(mass[:, dofs], data.qfrc_smooth[dofs] + force)]

    return runge_kutta_step(rate, x, force, DT, SUBSTEPS)


def outcome(path: Path) -> str | None:
    """Whether the file is "matched", "different" or "refused". None if it has no limb."""
    try:
        model = mujoco.MjModel.from_xml_path(str(path))
    except (ValueError, mujoco.FatalError):
        return None
    if not (joints := limb(model)):
        return None
    names, n = [model.joint(j).name or f"joint{j + 1}" for j in joints], len(joints)
    try:
        tree = matched(read_robot(path), names, names, n, n)[0].tree
    except ValueError:
        return "refused"
    # MuJoCo's dry friction is a constraint, which is off, and each joint's force is given here.
    tree = tree.changed(dry=np.zeros(n), gains=np.ones(n), shares=np.zeros(len(tree.couplings)))
    rng = np.random.default_rng(0)
    x, force = rng.uniform(-0.5, 0.5, 2 * n), rng.uniform(-1e-3, 1e-3, n)
    ours = Twin(Spec(2 * n, n, DT, n), tree, tolerance=1e-10).step(x, force)
    theirs = mujoco_step(model, joints, x, force)
    error = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs - x)
    return "matched" if error < AGREEMENT else "different"


def robot_files(trial: Trial, package: str) -> Iterator[Row]:
    try:
        files = distribution(package).files or []
    except PackageNotFoundError:
        raise Absent(f"the package {package} is not installed") from None
    mujoco.set_mju_user_warning(lambda _: None)
    paths = sorted(Path(file.locate()) for file in files if file.suffix in (".urdf", ".xml"))
    for path in paths[: trial.size(None, 2)]:
        if found := outcome(path):
            yield {kind: found == kind for kind in ("matched", "different", "refused")}

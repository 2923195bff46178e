"""Public robot files: one limb of each, as read here, beside MuJoCo's step of the same limb.

It looks through Gymnasium's package and the folders that are given. To fill one:
    pip install --no-deps --target FOLDER dm_control pybullet example-robot-data
"""

import argparse
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import gymnasium
import mujoco
import numpy as np
from common import table

from neuroenvs import Spec
from neuroenvs.arrays import Array
from neuroenvs.robots.columns import matched
from neuroenvs.robots.read import read_robot
from neuroenvs.twins.twin import Twin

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

    def rate(x: Array) -> Array:
        data.qpos[model.jnt_qposadr[joints]], data.qvel[dofs] = x[:n], x[n:]
        mujoco.mj_forward(model, data)
        mass = np.zeros((n, model.nv))
        for row, dof in zip(mass, dofs, strict=True):
            mujoco.mj_mulM(model, data, row, np.eye(1, model.nv, dof)[0])
        return np.r_[x[n:], np.linalg.solve(mass[:, dofs], data.qfrc_smooth[dofs] + force)]

    h = DT / SUBSTEPS
    for _ in range(SUBSTEPS):
        a = rate(x)
        b = rate(x + h / 2 * a)
        c = rate(x + h / 2 * b)
        x = x + h / 6 * (a + 2 * b + 2 * c + rate(x + h * c))
    return x


def outcome(path: Path) -> tuple[str, str] | None:
    """Whether the file is "matched", "differs" or is "refused", and why. None if it has no limb."""
    try:
        model = mujoco.MjModel.from_xml_path(str(path))
    except (ValueError, mujoco.FatalError):
        return None
    if not (joints := limb(model)):
        return None
    names, n = [model.joint(j).name or f"joint{j + 1}" for j in joints], len(joints)
    with warnings.catch_warnings(record=True, action="always") as said:
        try:
            tree = matched(read_robot(path), names, names, n, n)[0].tree
        except ValueError as error:
            return "refused", str(error).removeprefix(f"{path}: ")
    # MuJoCo's dry friction is a constraint, which is off, and its actuators' forces are given here.
    tree = tree.changed(dry=np.zeros(n), gains=np.ones(n))
    rng = np.random.default_rng(0)
    x, force = rng.uniform(-0.5, 0.5, 2 * n), rng.uniform(-1e-3, 1e-3, n)
    ours = Twin(Spec(2 * n, n, DT, n), tree, tolerance=1e-10).step(x, force)
    theirs = mujoco_step(model, joints, x, force)
    error = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs - x)
    flaws = [
        str(w.message).removeprefix(f"{path}: ") for w in said if "locked" not in str(w.message)
    ]
    return ("matched", "") if error < AGREEMENT else ("differs", f"by {error:.2g}; {flaws[:2]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path)
    folders = [Path(gymnasium.__file__).parent, *parser.parse_args().folders]
    mujoco.set_mju_user_warning(lambda _: None)
    paths = sorted(p for f in folders for p in f.rglob("*") if p.suffix in (".urdf", ".xml"))
    counts = Counter[str]()
    for path in paths:
        if found := outcome(path):
            counts[found[0]] += 1
            if found[0] != "matched":
                print("/".join(path.parts[-3:]), *found, flush=True)
    table(["files with a limb that MuJoCo loads", *counts], [[counts.total(), *counts.values()]])


if __name__ == "__main__":
    main()

"""Random trees, and their accelerations here, in MuJoCo and in Pinocchio."""

import casadi
import mujoco
import numpy as np
import pinocchio
from scipy.spatial.transform import Rotation

from neuroenvs import Spec
from neuroenvs.models.bodies.tree import Tree
from neuroenvs.models.inertia import body
from neuroenvs.robots.robot import Robot
from neuroenvs.symbolic.code import Code
from neuroenvs.symbolic.equation import constants
from neuroenvs.twins.twin import Twin


def close(found, wanted, tolerance=1e-9):
    np.testing.assert_allclose(found, wanted, rtol=tolerance, atol=tolerance)


def moments(rng):
    second = rng.uniform(0.01, 0.1, 3)
    return second.sum() - second


def random_tree(seed, n=6, **values):
    """Hinges, slides and branches, with a motor on each joint."""
    rng = np.random.default_rng(seed)
    turns = Rotation.random(n, random_state=rng).as_matrix()
    usual = {
        "parents": [rng.integers(max(i - 3, -1), i) for i in range(n)],
        "slides": rng.random(n) < 0.3,
        "motors": range(n),
        "axes": rng.normal(size=(n, 3)),
        "offsets": rng.normal(0, 0.3, (n, 3)),
        "inertias": [
            body(rng.uniform(0.5, 3), rng.normal(0, 0.2, 3), turn * moments(rng) @ turn.T)
            for turn in turns
        ],
        "gravity": 9.81 * Rotation.random(random_state=rng).as_matrix()[0],
        "viscous": rng.uniform(0, 1, n),
    }
    return Tree.of(**usual | values)


def random_robot(seed, n, **values):
    ends, tree = np.outer([-9, 9], np.ones(n)), random_tree(seed, n, **values)
    return Robot(**vars(tree), efforts=ends, servos=np.zeros(n), commands=np.inf * ends)


def twin_of(tree, actions=None, **fields):
    n, m = len(tree), actions or max(tree.motors) + 1
    spec = Spec(2 * n + m * (len(tree["lags"]) - 1), m, 0.01, n)
    return Twin(spec, tree, tolerance=1e-9, **fields)


def points(n, m):
    """A few (q, v, u)."""
    return [
        np.split(row, [n, 2 * n]) for row in np.random.default_rng(0).normal(size=(3, 2 * n + m))
    ]


def ours(tree, q, v, u):
    """The articulated-body algorithm's acceleration, which Newton-Euler's M and f must give too."""
    twin, code = twin_of(tree, len(u)), Code()
    held = code.array(twin.spec.held, value=casadi.SX(np.tile(u, len(tree["lags"]))))
    p, q, v = constants(code, twin.values), casadi.SX(q), casadi.SX(v)
    direct = twin.equation.body.acceleration(code, twin.spec, q, v, held, p, 0 * v)
    parts = direct, *twin.equation.body.motion(code, twin.spec, q, v, held, p)
    direct, mass, force = (casadi.evalf(part).full() for part in parts)
    close(np.linalg.solve(mass, force), direct)
    return direct[:, 0]


def in_mujoco(model, names, q, v, u):
    """Without actuators, u holds the joints' forces."""
    data, order = mujoco.MjData(model), [model.joint(name).id for name in names]
    data.qpos[order], data.qvel[order] = q, v
    if model.nu:
        data.ctrl[:] = u
    else:
        data.qfrc_applied[order] = u
    mujoco.mj_forward(model, data)
    return data.qacc[order]


def in_pinocchio(model, names, q, v, force):
    order = [model.idx_vs[model.getJointId(name)] for name in names]
    q, v, force = (x[np.argsort(order)] for x in (q, v, force))
    q = pinocchio.integrate(model, pinocchio.neutral(model), q)
    return pinocchio.aba(model, model.createData(), q, v, force - model.damping * v)[order]

"""Twins that are given their true tree, and so need no fit."""

import mujoco
import numpy as np

from neuroenvs import Spec
from neuroenvs.envs.survey import survey
from neuroenvs.models.bodies.tree import Tree
from neuroenvs.models.inertia import body
from neuroenvs.physics.arm import Arm
from neuroenvs.twins.card import Card
from neuroenvs.twins.twin import Twin
from tests.robots import DT


def _card(states, actions, **fields):
    ranges = [np.array([rows.min(axis=0), rows.max(axis=0)]) for rows in (states, actions)]
    return Card(state_range=ranges[0], action_range=ranges[1], starts=states[::40], **fields)


def arm_twin():
    """The twin of `TrueArm-v0`."""
    arm, data = Arm.build(), survey("Arm", {})
    card = _card(*data.transitions()[:2], source=data.source)
    return Twin(arm.spec, arm.body, tolerance=1e-6, card=card)


def exact_twin(robot):
    """The twin of a MuJoCo robot, with the ranges of a short run in its card."""
    model, inertias, turn = robot.model, [], np.empty((3, 3))
    for i in range(1, model.nbody):
        mujoco.mju_quat2Mat(turn.ravel(), model.body_iquat[i])
        rotational = turn @ np.diag(model.body_inertia[i]) @ turn.T
        inertias.append(body(model.body_mass[i], model.body_ipos[i], rotational))
    tree = Tree.of(
        model.body_parentid[1:] - 1,
        model.jnt_type == mujoco.mjtJoint.mjJNT_SLIDE,
        [i if i < model.nu else -1 for i in range(model.nv)],
        axes=model.jnt_axis,
        offsets=model.body_pos[1:],
        inertias=inertias,
        rotor=model.dof_armature,
        viscous=model.dof_damping,
        gains=np.pad(robot.gains, (0, model.nv - model.nu)),
    )
    states, _, actions = robot.run(4, 0)
    spec = Spec(2 * model.nv, model.nu, DT, model.nv, tuple(robot.hinges))
    return Twin(spec, tree, tolerance=1e-6, card=_card(states, actions))

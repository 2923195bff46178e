"""A block on a table, to be pushed to a pose and left at rest there."""

import math
from typing import Any

import numpy as np

from neuroenvs import arrays, quaternions
from neuroenvs.arrays import Array
from neuroenvs.envs.setup import Setup, chosen_target
from neuroenvs.physics.block import Block
from neuroenvs.render.body import BodyScene
from neuroenvs.tasks.target import TargetTask

_REACH = 0.4  # Of random targets, along x and y.
_STRENGTH = 0.7  # The largest force over the weight, and torque over that times half the diagonal.


def build(
    *,
    size: Any = (0.2, 0.14, 0.06),
    mass: float = 1.0,
    friction: float = 0.3,
    restitution: float = 0.0,
    gravity: float = 9.81,
    dt: float = 0.02,
    max_force: Any = None,
    max_torque: Any = None,
    target: Any = None,
) -> Setup:
    """The keywords of `TrueBlock-v0` and `NeuroBlock-v0`, a box on a table.

    The state is that of a free body: its place, its quaternion with w first, its velocity in the
    world's axes and its spin in its own. The action is a force along x and y, and a torque about z.
    Episodes start at rest near the origin. A twin is shipped for the defaults.

    Args:
        size: The lengths of its edges in m.
        mass: Its mass in kg.
        friction: The coefficient of Coulomb friction on the table.
        restitution: The coefficient of restitution.
        gravity: The acceleration in m/s².
        dt: Seconds in one step.
        max_force: The force at action 1. The default is 0.7 times the weight.
        max_torque: The torque at action 1. The default is that default times half the diagonal.
        target: A bare state, or "random" for rest within 0.4 m along x and y, and a quarter turn.
            The default is rest at x = 0.3 and y = 0.2, turned by 1 rad.
    """
    truth = Block.build(size, mass, friction, restitution, gravity, dt)
    space, radius = truth.spec.space, truth.body.size
    force = _STRENGTH * truth.mass * truth.gravity
    torque = force * math.hypot(*truth.size[:2]) / 2 if max_torque is None else max_torque
    forces = arrays.nonnegative("max_force", force if max_force is None else max_force, 2)

    def lying(x: float, y: float, yaw: float) -> Array:
        turn = quaternions.turned(np.eye(4)[0], np.array([0, 0, yaw]))
        return space.join([x, y, truth.resting_height, *turn])

    def box(reach: float, yaw: float) -> Array:
        return np.array([lying(-reach, -reach, -yaw), lying(reach, reach, yaw)])

    task = TargetTask(
        truth.spec,
        np.append(forces, arrays.nonnegative("max_torque", torque, 1)),
        scales=space.join([0.5] * 3 + [1.0] * 4, [1.5] * 3 + [10.0] * 3),
        weights=space.join([10.0] * 3 + [1.0] * 4, [0.1] * 3 + [0.005] * 3),
        starts=box(0.05, 0.1)[None],
        targets=box(_REACH, np.pi / 2),
        target=chosen_target(target, lying(0.3, 0.2, 1.0)),
    )
    # Tosses show every side of it, and the pushes of their actions too.
    high = space.join([_REACH, _REACH, 2 * radius] + [1.0] * 4, [1.0] * 3 + [8.0] * 3)
    region = np.array([-high, high])
    region[0, 2] = radius
    return Setup(truth, task, BodyScene(truth.body, task.targets[:, :3]), region)

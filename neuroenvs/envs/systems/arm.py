"""A six-joint arm, to be brought to a pose and held there against gravity."""

from typing import Any

import numpy as np

from neuroenvs import arrays
from neuroenvs.envs.setup import Setup, chosen_target
from neuroenvs.physics.arm import Arm
from neuroenvs.render.skeleton import SkeletonScene
from neuroenvs.tasks.target import TargetTask

_MAX_TORQUE = (40.0, 70.0, 25.0, 6.0, 5.0, 2.5)
_POSE = (1.0, 0.6, -0.5, 0.8, 0.9, -1.0)
_REACH = np.array([1.5, 1.0, 1.0, 1.5, 1.5, 1.5])  # Of random targets, to either side.


def build(
    *,
    payload: float = 0.0,
    gravity: float = 9.81,
    dt: float = 0.02,
    max_torque: Any = None,
    target: Any = None,
) -> Setup:
    """The keywords of `TrueArm-v0` and `NeuroArm-v0`, an arm of 12 kg with 0.9 m of reach.

    The state is six joint angles, and then their rates. The action is a torque for each joint.
    Episodes start at rest within 0.1 rad of the home pose, where the upper arm points up and the
    forearm along x. The joints have no stops. A twin is shipped for the defaults.

    Args:
        payload: A point mass in kg at the tool.
        gravity: The acceleration in m/s².
        dt: Seconds in one step.
        max_torque: The torques at action 1. The default is 40, 70, 25, 6, 5 and 2.5 N m.
        target: A bare state, or "random" for rest within 1 or 1.5 rad of home.
            The default is rest at 1, 0.6, −0.5, 0.8, 0.9 and −1 rad.
    """
    truth = Arm.build(payload, gravity, dt)
    spec, space = truth.spec, truth.spec.space
    torques = _MAX_TORQUE if max_torque is None else max_torque
    task = TargetTask(
        spec,
        arrays.nonnegative("max_torque", torques, spec.actions),
        scales=space.join(1.5, 5.0),
        weights=space.join(1.0, 0.01),
        starts=np.outer([-0.1, 0.1], space.join(1.0))[None],
        targets=space.join([-_REACH, _REACH]),
        target=chosen_target(target, space.join(_POSE)),
    )
    region = np.outer([-1, 1], space.join(np.pi, 3.0))
    return Setup(truth, task, SkeletonScene(truth.body, region[:, space.positions]), region)

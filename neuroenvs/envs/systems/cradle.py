"""Newton's cradle, whose last ball is to be raised by a torque on the first."""

from typing import Any

import numpy as np

from neuroenvs import arrays
from neuroenvs.envs.setup import Setup, chosen_target
from neuroenvs.physics.cradle import Cradle
from neuroenvs.render.cradle import CradleScene
from neuroenvs.tasks.target import TargetTask


def build(
    *,
    balls: int = 2,
    restitution: float = 1.0,
    dt: float = 0.02,
    max_torque: Any = 2.0,
    target: Any = None,
) -> Setup:
    """The keywords of `TrueCradle-v0` and `NeuroCradle-v0`, Newton's cradle.

    The state is the balls' angles, and then their rates. The action is a torque on the first ball,
    which starts at rest up to 0.1 rad from the others. Twins are shipped for 2 and 5 balls.

    Args:
        balls: The number of balls, from 2 to 16. Each has 1 kg, on a string of 1 m.
        restitution: The coefficient of restitution between neighbours.
        dt: Seconds in one step.
        max_torque: The torque in N m at action 1.
        target: A bare state, or "random" for rest with the last ball at 0.2 to 0.4 rad.
            The default is rest with the last ball at 0.4 rad.
    """
    truth = Cradle.build(balls, restitution, dt)
    n, space = truth.balls, truth.spec.space
    first, last = np.eye(n)[[0, -1]]
    task = TargetTask(
        truth.spec,
        arrays.nonnegative("max_torque", max_torque, 1),
        scales=space.join(0.5, 1.5),
        weights=space.join(1.0, 0.01),
        starts=space.join([-0.1 * first, 0 * first])[None],
        targets=space.join([0.2 * last, 0.4 * last]),
        target=chosen_target(target, space.join(0.4 * last)),
        wrapped=truth.spec.angles,
        gaps=truth.gaps,
        overlap="has overlapping balls: the angles must not decrease from one ball to the next",
    )
    edges = np.linspace(-1.0, 1.0, n + 1)
    region = space.join([edges[:-1], edges[1:]], [[-3.0], [3.0]])
    return Setup(truth, task, CradleScene(n), region)

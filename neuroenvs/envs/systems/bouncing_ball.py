"""A ball that can only gain height by bouncing."""

from typing import Any

import numpy as np

from neuroenvs import arrays
from neuroenvs.envs.setup import Setup, chosen_target
from neuroenvs.physics.ball import BouncingBall
from neuroenvs.render.ball import BallScene
from neuroenvs.tasks.target import TargetTask


def build(
    *,
    restitution: float = 0.7,
    gravity: float = 9.81,
    mass: float = 1.0,
    dt: float = 0.02,
    max_force: Any = None,
    target: Any = None,
) -> Setup:
    """The keywords of `TrueBouncingBall-v0` and `NeuroBouncingBall-v0`.

    The state is the height and its rate, and the action is a vertical force. Episodes start at rest
    between 0.9 and 1.1 m. A twin is shipped for the defaults.

    Args:
        restitution: The share of its speed that it keeps in a bounce.
        gravity: The acceleration in m/s².
        mass: Its mass in kg.
        dt: Seconds in one step.
        max_force: The force at action 1. The default is half the weight.
        target: A bare state, or "random" for rest between 0.5 and 1.5 m.
            The default is rest at 1.5 m.
    """
    truth = BouncingBall.build(restitution, gravity, mass, dt)
    if max_force is None and not truth.gravity:
        raise ValueError("max_force must be given when there is no gravity to derive it from")
    task = TargetTask(
        truth.spec,
        arrays.nonnegative(
            "max_force", 0.5 * truth.mass * truth.gravity if max_force is None else max_force, 1
        ),
        scales=np.array([1.0, 3.0]),
        weights=np.array([1.0, 0.01]),
        starts=truth.spec.space.join([[0.9], [1.1]])[None],
        targets=truth.spec.space.join([[0.5], [1.5]]),
        target=chosen_target(target, np.array([1.5, 0.0])),
        gaps=np.array([[1.0, 0.0]]),
        overlap="is below the floor: the height must not be negative",
    )
    return Setup(truth, task, BallScene(), np.array([[0.0, -8.0], [3.0, 8.0]]))

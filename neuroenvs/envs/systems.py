"""The built-in systems: each one's keywords, true dynamics, task and picture."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from neuroenvs import arrays
from neuroenvs.arrays import Array
from neuroenvs.dynamics import Dynamics
from neuroenvs.physics.ball import BouncingBall
from neuroenvs.physics.cradle import Cradle
from neuroenvs.physics.pendulum import Pendulum
from neuroenvs.render.ball import BallScene
from neuroenvs.render.chain import ChainScene
from neuroenvs.render.cradle import CradleScene
from neuroenvs.render.scene import Scene
from neuroenvs.tasks.target import TargetTask
from neuroenvs.tasks.task import Task


@dataclass(frozen=True)
class Setup:
    """Everything that an env is made of.

    Attributes:
        region: (2, n), a box of states that covers the system's motion, to start training data in.
        episode_steps: A time limit that the env applies itself.
    """

    dynamics: Dynamics
    task: Task
    scene: Scene
    region: Array | None = None
    episode_steps: int | None = None


def chosen_target(target: Any, default: Array, *sizes: int) -> Array | None:
    """The keyword `target` as [q, v], or None for "random"."""
    if isinstance(target, str):
        arrays.choice("target, if it is no state,", target, ["random"])
        return None
    return (
        default
        if target is None
        else arrays.vector("target", target, len(default), *sizes)[: len(default)]
    )


def _at_rest(*positions: Any) -> Array:
    """Rows of positions, with zero velocities."""
    rows = np.array(positions, float)
    return np.hstack([rows, np.zeros_like(rows)])


def pendulum(
    *,
    preset: str = "uniform",
    mass: Any = None,
    length: Any = None,
    com: Any = None,
    inertia: Any = None,
    damping: Any = None,
    gravity: float = 10.0,
    coupling: str = "link",
    dt: float = 0.05,
    max_torque: Any = None,
    target: Any = None,
) -> Setup:
    """A chain of links, to be brought from hanging to a pose."""
    links = {"mass": mass, "length": length, "com": com, "inertia": inertia, "damping": damping}
    truth = Pendulum.build(preset, **links, gravity=gravity, coupling=coupling, dt=dt)
    n, spec = len(truth.mass), truth.spec
    if max_torque is None and not truth.holding_torque.any():
        raise ValueError("max_torque must be given when there is no gravity to derive it from")
    max_torque = 1.2 * truth.holding_torque if max_torque is None else max_torque
    pose = _at_rest([-np.pi / 2] + [-np.pi / 4] * (n - 1))[0]
    task = TargetTask(
        spec,
        arrays.nonnegative("max_torque", max_torque, n),
        scales=np.repeat([1.0, 5.0], n),
        weights=np.repeat([1.0, 0.01], n),
        starts=np.outer([-0.1, 0.1], np.ones(2 * n))[None],
        targets=_at_rest([-np.pi] * n, [np.pi] * n),
        target=chosen_target(target, pose),
        circular=spec.angles,
        wrapped=spec.angles,
    )
    return Setup(
        truth, task, ChainScene(truth.length), np.outer([-1, 1], np.repeat([np.pi, 2 * np.pi], n))
    )


def bouncing_ball(
    *,
    restitution: float = 0.7,
    gravity: float = 9.81,
    mass: float = 1.0,
    dt: float = 0.02,
    max_force: Any = None,
    target: Any = None,
) -> Setup:
    """A ball that can only gain height by bouncing."""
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
        starts=_at_rest([0.9], [1.1])[None],
        targets=_at_rest([0.5], [1.5]),
        target=chosen_target(target, np.array([1.5, 0.0])),
        gaps=np.array([[1.0, 0.0]]),
        overlap="is below the floor: the height must not be negative",
    )
    return Setup(truth, task, BallScene(), np.array([[0.0, -8.0], [3.0, 8.0]]))


def cradle(
    *,
    balls: int = 2,
    restitution: float = 1.0,
    dt: float = 0.02,
    max_torque: Any = 2.0,
    target: Any = None,
) -> Setup:
    """Newton's cradle, whose last ball is to be raised by a torque on the first."""
    truth = Cradle.build(balls, restitution, dt)
    n = truth.balls
    first, last = np.eye(n)[[0, -1]]
    task = TargetTask(
        truth.spec,
        arrays.nonnegative("max_torque", max_torque, 1),
        scales=np.repeat([0.5, 1.5], n),
        weights=np.repeat([1.0, 0.01], n),
        starts=_at_rest(-0.1 * first, 0 * first)[None],
        targets=_at_rest(0.2 * last, 0.4 * last),
        target=chosen_target(target, _at_rest(0.4 * last)[0]),
        wrapped=truth.spec.angles,
        gaps=np.column_stack([truth.kernel.normals, truth.kernel.offsets]),
        overlap="has overlapping balls: the angles must not decrease from one ball to the next",
    )
    edges, speeds = np.linspace(-1.0, 1.0, n + 1), np.full(n, 3.0)
    region = np.stack([np.append(edges[:-1], -speeds), np.append(edges[1:], speeds)])
    return Setup(truth, task, CradleScene(n), region)


BUILDERS: dict[str, Callable[..., Setup]] = {
    "Pendulum": pendulum,
    "BouncingBall": bouncing_ball,
    "Cradle": cradle,
}

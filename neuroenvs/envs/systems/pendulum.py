"""A chain of links, to be brought from hanging to a pose."""

from typing import Any

import numpy as np

from neuroenvs import arrays
from neuroenvs.envs.setup import Setup, chosen_target
from neuroenvs.physics.pendulum import Pendulum
from neuroenvs.render.chain import ChainScene
from neuroenvs.tasks.target import TargetTask


def build(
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
    """The true system, its task and its picture."""
    links = {"mass": mass, "length": length, "com": com, "inertia": inertia, "damping": damping}
    truth = Pendulum.build(preset, **links, gravity=gravity, coupling=coupling, dt=dt)
    n, spec, space = len(truth.mass), truth.spec, truth.spec.space
    if max_torque is None and not truth.holding_torque.any():
        raise ValueError("max_torque must be given when there is no gravity to derive it from")
    max_torque = 1.2 * truth.holding_torque if max_torque is None else max_torque
    pose = space.join([-np.pi / 2] + [-np.pi / 4] * (n - 1))
    task = TargetTask(
        spec,
        arrays.nonnegative("max_torque", max_torque, n),
        scales=space.join(1.0, 5.0),
        weights=space.join(1.0, 0.01),
        starts=np.outer([-0.1, 0.1], space.join(1.0, 1.0))[None],
        targets=space.join([[-np.pi], [np.pi]]),
        target=chosen_target(target, pose),
        circular=spec.angles,
        wrapped=spec.angles,
    )
    return Setup(
        truth, task, ChainScene(truth.length), np.outer([-1, 1], space.join(np.pi, 2 * np.pi))
    )

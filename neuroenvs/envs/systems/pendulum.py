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
    """The keywords of `TruePendulum-v0` and `NeuroPendulum-v0`, a planar chain of rigid links.

    The state is the absolute angles from hanging, and then their rates. The action is a torque for
    each link. Episodes start within 0.1 of hanging at rest. For `mass`, `length`, `com`, `inertia`
    and `damping`, a list sets the number of links, from 1 to 32, and a number serves all. Twins are
    shipped for the two presets.

    Args:
        preset: "uniform" is three point masses of 1 kg on links of 1 m. "nonuniform" is three even
            rods of 1, 1.5 and 2 kg and m.
        mass: The links' masses in kg. The default is the preset's.
        length: Their lengths in m. The default is the preset's.
        com: The distances in m from their joints to their centres of mass, or the preset's.
        inertia: Their inertias in kg m² about those centres, or the preset's.
        damping: Their viscous friction in N m s/rad. The default is 1.
        gravity: The acceleration in m/s².
        coupling: With "link", torque and damping act against the world, and with "joint" against
            the link before.
        dt: Seconds in one step.
        max_torque: The torques at action 1, where 0 leaves a link undriven. The default is 1.2
            times those that hold the chain horizontal.
        target: A bare state, or "random" for rest at any angles.
            The default is rest at −π/2 for the first link, and −π/4 for the others.
    """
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

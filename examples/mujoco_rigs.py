"""Simulated rigs that stand in for hardware. Replace `Rig` with your own machine's driver.

Each has encoders, dry friction, and a motor that lags and obeys a step late. MuJoCo moves them, and
neuroenvs sees nothing but their readings. The last joint is the pendulum, which hangs at 0.
"""

from collections import deque
from typing import NamedTuple

import mujoco
import numpy as np

from neuroenvs.arrays import Array

DT = 0.02  # Seconds from one reading to the next.
_SUBSTEPS, _LAG, _DELAY = 10, 0.02, 1  # The lag is in seconds, and the delay in steps.
_COUNT = 2 * np.pi / 4096  # Of an encoder, in radians.


class Design(NamedTuple):
    """A rig's bodies in MJCF, its columns in a log, its encoders' steps and its motor's limit."""

    bodies: str
    columns: tuple[str, ...]
    resolution: tuple[float, ...]
    limit: float


def _rod(axis: str, length: float, mass: float, friction: float) -> str:
    return f"""<joint axis="{axis}" damping="{friction}" frictionloss="{friction}"/>
        <geom type="capsule" size="0.008" fromto="0 0 0 0 0 -{length}" mass="{mass}"/>"""


DESIGNS = {
    "pendulum": Design(
        f"<body>{_rod('0 1 0', 0.5, 0.4, 0.01)}</body>", ("pole (rad)",), (_COUNT,), 0.5
    ),
    "cart-pole": Design(
        f"""<body><joint type="slide" axis="1 0 0" damping="4" frictionloss="0.4"/>
        <geom type="box" size="0.05 0.03 0.02" mass="0.6"/>
        <body>{_rod("0 1 0", 0.6, 0.15, 0.001)}</body></body>""",
        ("cart (m)", "pole (rad)"),
        (5e-5, _COUNT),
        8.0,
    ),
    "rotary": Design(
        f"""<body><joint axis="0 0 1" damping="0.02" frictionloss="0.01" armature="0.002"/>
        <geom type="capsule" size="0.01" fromto="0 0 0 0.2 0 0" mass="0.2"/>
        <body pos="0.2 0 0">{_rod("1 0 0", 0.4, 0.08, 0.0004)}</body></body>""",
        ("arm (rad)", "pole (rad)"),
        (_COUNT, _COUNT),
        0.4,
    ),
}


class Rig:
    """All that `plant=` needs: `reset()` and `step(u)`, which each return the positions."""

    def __init__(self, design: Design, seed: int = 0) -> None:
        self.design, self._rng = design, np.random.default_rng(seed)
        self._model = mujoco.MjModel.from_xml_string(
            f"""<mujoco><option timestep="{DT / _SUBSTEPS}" integrator="implicitfast">
            <flag contact="disable"/></option><worldbody>{design.bodies}</worldbody></mujoco>"""
        )
        self._data = mujoco.MjData(self._model)
        self._waiting: deque[float] = deque()

    def reset(self) -> Array:
        """Let it hang, nearly still."""
        mujoco.mj_resetData(self._model, self._data)
        self._data.qpos[:] = self._rng.uniform(-0.05, 0.05, self._model.nq)
        self._waiting = deque([0.0] * _DELAY)
        return self._reading()

    def step(self, u: Array) -> Array:
        """Command the first joint's motor, in N or N·m, for one step."""
        self._waiting.append(np.clip(u[0], -self.design.limit, self.design.limit))
        command, force = self._waiting.popleft(), self._data.qfrc_applied
        for _ in range(_SUBSTEPS):
            force[0] += (command - force[0]) * -np.expm1(-DT / _SUBSTEPS / _LAG)
            mujoco.mj_step(self._model, self._data)
        return self._reading()

    @property
    def state(self) -> Array:
        """The true positions and velocities, for scoring alone."""
        return np.append(self._data.qpos, self._data.qvel)

    def _reading(self) -> Array:
        return np.round(self._data.qpos / self.design.resolution) * self.design.resolution

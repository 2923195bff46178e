"""Generated arms of servos. Their links are in MuJoCo, and their controllers run at 500 Hz."""

import mujoco
import numpy as np
import pandas as pd

import neuroenvs
from tests.robots import DT, SUBSTEPS, robot
from tests.vehicles import HISTORY

_TICK = 2 * np.pi / 4096


class ServoArm:
    """Geared motors with limited voltage. With `speeds`, the targets are velocities."""

    dt = DT

    def __init__(self, rng, joints=None, speeds=False):
        self.n = n = joints or int(rng.integers(3, 7))
        self.arm, self.speeds = robot("arm", int(rng.integers(1 << 30)), n), speeds
        model, data, loads, masses = self.arm.model, mujoco.MjData(self.arm.model), [], []
        for data.qpos[:] in rng.uniform(-1, 1, (32, n)):
            mujoco.mj_forward(model, data)
            loads.append(np.abs(data.qfrc_bias))
            masses.append(data.M[model.M_rowadr + model.M_rownnz - 1].copy())
        mass, rate = np.mean(masses, axis=0), rng.uniform(12, 25) * rng.uniform(0.8, 1.2, n)
        model.dof_armature[:] = mass * rng.uniform(0.3, 2, n)
        mass = mass + model.dof_armature
        self.stiffness, damping = mass * rate**2, 2 * mass * rate * rng.uniform(0.4, 1, n)
        self.torque = 1.5 * np.max(loads, axis=0) + self.stiffness * rng.uniform(0.1, 0.4, n)
        model.dof_damping[:] = damping * rng.uniform(0.3, 1, n)
        self.damping = damping if speeds else damping - model.dof_damping
        model.dof_damping[:] *= 0.2 if speeds else 1
        self.dry, self.loss = self.torque * rng.uniform(0.01, 0.04, n), rng.uniform(0, 0.15)
        self.delay, self.band = int(rng.integers(0, 4 * SUBSTEPS)), rng.choice([0, 1, 2]) * _TICK
        self.slew = rng.choice([np.inf, rng.uniform(2, 5)]) * (8 if speeds else 1)
        model.opt.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
        self.reset()

    def reset(self):
        self.data, self.setpoint = mujoco.MjData(self.arm.model), np.zeros(self.n)
        self.waiting = [np.zeros(self.n)] * self.delay
        return np.zeros(self.n)

    def step(self, target):
        """The encoders' reading."""
        model, data, most = self.arm.model, self.data, self.slew * DT / SUBSTEPS
        for _ in range(SUBSTEPS):
            self.waiting.append(target)
            self.setpoint = self.setpoint + (self.waiting.pop(0) - self.setpoint).clip(-most, most)
            error = self.setpoint - data.qpos
            force = self.stiffness * (error - error.clip(-self.band, self.band))
            force = self.damping * self.setpoint if self.speeds else force
            data.ctrl[:] = (force - self.damping * data.qvel).clip(-self.torque, self.torque)
            model.dof_frictionloss[:] = self.dry + self.loss * np.abs(data.ctrl)
            mujoco.mj_step(model, data)
        return np.round(data.qpos / _TICK) * _TICK

    def run(self, seconds, rng):
        """Readings and targets, which are sines with some jumps."""
        t, n = DT * np.arange(round(seconds / DT)), self.n
        rates, phases = 2 * np.pi * rng.uniform(0.05, 0.8, (4, n)), rng.uniform(0, 7, (4, n))
        goals = (0.3 * np.sin(rates * t[:, None, None] + phases)).sum(axis=1)
        goals += rng.uniform(-0.3, 0.3, (len(t), n))[np.arange(len(t)) // 170]
        readings, actions = [self.reset()], []
        for goal in goals * np.minimum(t, 1)[:, None]:
            actions.append(5 * (goal - readings[-1]) if self.speeds else goal)
            readings.append(self.step(actions[-1]))
        return np.array(readings), np.array(actions)

    def log(self, seconds, rng):
        q, u = self.run(seconds, rng)
        names = [f"{kind}{i + 1}" for kind in "qu" for i in range(self.n)]
        table = pd.DataFrame(np.hstack([q[:-1], u]), columns=names)
        return neuroenvs.read_log(table, "q*", actions="u*", dt=DT, angles="q*")

    def drift(self, twin, rng, seconds=20):
        """The RMS miss after a free run of 1 s, over the spread of the motion."""
        (q, u), ahead, misses = self.run(seconds, rng), round(1 / DT), []
        for t in range(HISTORY, len(u) - ahead, ahead // 2):
            start = twin.estimate(q[t - HISTORY : t + 1], u[t - HISTORY : t])
            misses.append(twin.rollout(start, u[t : t + ahead])[-1, : self.n] - q[t + ahead])
        return float(np.sqrt(np.square(misses).mean() / q.var(axis=0).mean()))

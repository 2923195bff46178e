"""Generated arms of servos, and arms with a coupled wrist. Their links are in MuJoCo."""

import runpy
import tempfile
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import mujoco
import numpy as np
import pandas as pd

import neuroenvs
from neuroenvs.agents import MPCAgent
from neuroenvs.models.actuators.servo import Servo
from neuroenvs.models.forces.stiction import GRIP, Stiction
from neuroenvs.robots.read import read_robot
from tests.robots import DT, SUBSTEPS, coupled_wrist, robot
from tests.vehicles import HISTORY

_TICK = 2 * np.pi / 4096


class Arm:
    """A subclass is a rig with `n` joints, whose links are those of its `arm`."""

    def tree(self):
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder) / "arm.xml").write_text(self.arm.xml)
            return read_robot(path).tree

    def eight(self, model):
        """The RMS miss of the example's figure of eight on the truth, over the figure's spread."""
        cost = runpy.run_module("servo_arm")["tracking"](DT, np.zeros(self.n))
        path, reading, misses = cost.reference, self.reset(), []
        agent = MPCAgent(
            gym.make("NeuroTwin-v0", twin=model, target=path[0]), cost=cost, horizon=20
        )
        for goal in path[1:, : self.n]:
            reading = self.step(agent.control(reading))
            misses.append(reading[: self.n] - goal)
        return float(np.sqrt(np.square(misses).mean() / path[:, : self.n].var(axis=0).mean()))


class WristArm(Arm):
    """Its actions are torques, and its readings are noisy positions and velocities."""

    def __init__(self, rng, joints=None):
        self.arm, self.rng = coupled_wrist(int(rng.integers(1 << 30)), joints), rng
        self.n = self.arm.model.nv

    def reset(self):
        self.x = np.zeros(2 * self.n)
        return self.x

    def step(self, u):
        self.x = self.arm.rollout(self.x, [u])[-1]
        return self.x + self.rng.normal(0, np.repeat([3e-4, 1e-2], self.n))

    def log(self, seconds, rng):
        return self.arm.log(seconds, int(rng.integers(1 << 30)))

    def drift(self, twin, rng):
        """As a `ServoArm`'s, from true states. With no feedback, an upright arm falls meanwhile."""
        (x, _, u), ahead = self.arm.run(15, int(rng.integers(1 << 30))), round(1 / DT)
        firsts = np.arange(ahead, len(u) - ahead, ahead // 2)
        ends = twin.rollout(x[firsts], u[firsts[:, None] + np.arange(ahead)])[:, -1]
        misses = (ends[:, : 2 * self.n] - x[firsts + ahead])[:, : self.n]
        return float(np.sqrt(np.square(misses).mean() / x[:, : self.n].var(axis=0).mean()))

    def truth(self, twin):
        return _with_body(twin, self.tree().changed(widths=np.full(self.n, 0.05)), 0)


def _with_body(twin, tree, delay):
    spec = replace(twin.spec, states=twin.spec.bare + delay * twin.spec.actions, latent=0)
    tree, card = tree.changed(lags=np.eye(delay + 1)[delay]), replace(twin.card, posterior=None)
    return replace(twin, spec=spec, body=tree, attached=(), card=card)


class ServoArm(Arm):
    """Geared motors with limited voltage, at 500 Hz. With `speeds`, the targets are velocities."""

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
        self.damping = 4 * damping if speeds else damping - model.dof_damping
        model.dof_damping[:] *= 0.2 if speeds else 1
        self.dry, self.loss = self.torque * rng.uniform(0.01, 0.04, n), rng.uniform(0, 0.15)
        self.delay, self.band = int(rng.integers(0, 4 * SUBSTEPS)), rng.choice([0, 1, 2]) * _TICK
        self.slew = rng.choice([np.inf, rng.uniform(2, 5)]) * (8 if speeds else 1)
        model.opt.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
        self.reset()

    def truth(self, twin):
        """Its true values in our parts, whose lag stands in for the rest of its delay."""
        model, parts, late = self.arm.model, [], self.delay / SUBSTEPS
        delay, none = int(max(0, late - 0.5)), np.zeros(self.n)
        for i, stiffness in enumerate(self.stiffness):
            own = {"limit": self.torque, "damping": self.damping, "back_emf": model.dof_damping}
            own = {name: values[i] / stiffness for name, values in own.items()}
            own |= {"scale": 1, "time_constant": max(late - delay, 0.25) * DT}
            own |= {"max_rate": np.nan_to_num(self.slew, posinf=0), "dead_band": self.band}
            grip = GRIP * model.dof_armature[i] / DT
            parts += [Servo(i, delay * self.n + i).given(0.1, **own)]
            parts += [Stiction(i).given((), coulomb=self.dry[i], driving=self.loss, grip=grip)]
        own = {"gains": self.stiffness, "rotor": model.dof_armature, "viscous": none, "dry": none}
        return _with_body(twin, self.tree().changed(**own), delay).with_attached(parts)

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
            actions.append(2 * (goal - readings[-1]) if self.speeds else goal)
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


FAMILIES = {"servo arm": ServoArm, "coupled wrist": WristArm}

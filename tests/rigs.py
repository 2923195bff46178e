"""True systems as a rig shows them: only noisy positions, and each action a step late."""

import time
from dataclasses import dataclass
from typing import NamedTuple

import gymnasium as gym
import mujoco
import numpy as np
import pandas as pd

import neuroenvs
from tests.cases import dynamics
from tests.robots import DT

NOISE = 3e-4
TORQUES = {"Pendulum": [72, 48, 24], "Arm": [40, 70, 25, 6, 5, 2.5]}
"""The pendulum's are twice the usual ones, which could not hold a doubled mass."""


class Run(NamedTuple):
    states: np.ndarray
    readings: np.ndarray
    actions: np.ndarray
    flags: np.ndarray
    seconds: np.ndarray


@dataclass
class Rig:
    system: str
    delay: int = 1

    def truth(self, extra=0.0):
        """With the last link's mass raised by a share."""
        if self.system == "Arm":
            return dynamics("TrueArm-v0", payload=0.3 * extra)
        return dynamics("TruePendulum-v0", mass=[1, 1, 1 + extra])

    def env(self, twin=None):
        return gym.make(f"Neuro{self.system}-v0", max_torque=TORQUES[self.system], twin=twin)

    def target(self, rng):
        """A pose at rest in which gravity loads the last link."""
        n = len(TORQUES[self.system])
        while True:
            q = rng.uniform(-1, 1, n)
            if abs(np.sin(q[-1]) if n == 3 else np.cos(q[1] + q[2] + q[4] * np.cos(q[3]))) > 0.4:
                return np.r_[q, np.zeros(n)]

    def run(self, act, steps, rng, extra=0.0, change_at=0, flag=lambda: False):
        before, after = self.truth(), self.truth(extra)

        def step(x, u, t):
            return (after if t >= change_at else before).step(x, u)

        return closed_loop(step, np.zeros(before.spec.bare), act, steps, rng, self.delay, flag)

    def servo(self, rng):
        """A controller of the rig's own, which follows slow sines."""
        truth, high = self.truth(), np.array(TORQUES[self.system])
        n, dt, readings = len(high), truth.dt, []
        rates, phases = rng.uniform(0.3, 4, (2, 4, n))
        kp, kd = (np.array([60, 80, 40, 8, 6, 3]), 0.03) if n == 6 else (np.array([8, 5, 2]), 0.2)

        def act(reading, t):
            readings.append(reading)
            wanted = np.sin(rates * dt * t + 5 * phases).sum(axis=0) * min(1, t * dt) * 0.6
            speed = (reading - readings[-2:][0]) / dt
            push = kp * ((1 if n == 6 else 2) * wanted - reading - kd * speed)
            return np.clip(push + 0.03 * high * rng.normal(size=n), -high, high)

        return act

    def log(self, seconds, rng, extra=0.0):
        dt = self.truth().dt
        run = self.run(self.servo(rng), round(seconds / dt), rng, extra)
        return logged(run.readings, run.actions, dt)


class Simulated:
    """A mechanism in MuJoCo, with a servo of its own on each motor."""

    def __init__(self, robot):
        self.robot, model, data = robot, robot.model, mujoco.MjData(robot.model)
        self.n, self.driven, weights, masses = model.nv, robot.driven, [], []
        for pose in np.random.default_rng(0).uniform(-1, 1, (30, self.n)):
            data.qpos[:] = pose
            mujoco.mj_forward(model, data)
            inverse = np.zeros((self.n, self.n))
            mujoco.mj_solveM(model, data, inverse, np.eye(self.n))
            weights.append(np.abs(data.qfrc_bias))
            masses.append(1 / inverse.diagonal())
        self.inertia = np.min(masses, axis=0)[self.driven]
        self.high = 1.2 * np.max(weights, axis=0)[self.driven] + 40 * self.inertia
        ones = np.ones(len(self.driven))
        self.limits = {
            "max_action": self.high,
            "lower": -ones,
            "upper": ones,
            "max_speed": 4 * ones,
        }

    def run(self, act, steps, rng):
        def step(x, u, _):
            return self.robot.rollout(x, [u])[1]

        return closed_loop(step, np.zeros(2 * self.n), act, steps, rng)

    def record(self, experiment, rng, share=1.0):
        run = self.play(experiment, rng, share)
        return logged(run.readings, run.actions, DT)

    def play(self, experiment, rng, share):
        """The servo follows any states, with a share of the actions added."""
        readings, m = [], len(self.driven)

        def act(reading, t):
            readings.append(reading[self.driven])
            push = share * experiment.actions[t]
            if experiment.states.size:
                q, v = experiment.states[t].reshape(2, -1)[:, :m]
                speed = (readings[-1] - readings[-2:][0]) / DT
                push = push + self.inertia * (250 * (q - readings[-1]) + 18 * (v - speed))
            return push.clip(-self.high, self.high)

        return self.run(act, len(experiment.actions), rng)

    def drift(self, twin, run):
        """The RMS position error after 0.5 s open loop, over the RMS motion in that time."""
        firsts = np.arange(10, len(run.actions) - 50, 20)[:, None]
        past = run.actions[firsts - np.arange(1, 9)].reshape(len(firsts), -1)
        starts, ends = run.states[firsts[:, 0]], run.states[firsts[:, 0] + 50, : self.n]
        found = twin.rollout(
            twin.spec.space.with_past(starts, past), run.actions[firsts + np.arange(50)]
        )
        return np.linalg.norm(found[:, -1, : self.n] - ends) / np.linalg.norm(
            ends - starts[:, : self.n]
        )

    def upright(self):
        """The state in which the last link of a rotary pendulum balances."""
        _, y, z = self.robot.model.body_ipos[-1]
        return np.array([0, np.pi - np.arctan2(y, -z), 0, 0])


def closed_loop(step, x, act, steps, rng, delay=1, flag=lambda: False):
    """`act` takes the reading and the step's number, and `step` the state and action too."""
    n, waiting, rows = len(x) // 2, [], []
    for t in range(steps):
        reading, began = x[:n] + NOISE * rng.normal(size=n), time.perf_counter()
        u = act(reading, t)
        rows.append((x, reading, u, flag(), time.perf_counter() - began))
        waiting = [*(waiting if t else [0 * u] * delay), u]
        x = step(x, waiting.pop(0), t)
    return Run(*map(np.array, zip(*rows, strict=True)))


def logged(positions, actions, dt):
    """Rows of angles and actions, read as a user would read them."""
    table = pd.DataFrame(positions).add_prefix("q").join(pd.DataFrame(actions).add_prefix("u"))
    return neuroenvs.read_log(table, ["q*"], None, ["u*"], dt=dt, angles=["q*"], degrees=False)

"""True systems as a rig shows them: only noisy positions, and each action a step late."""

import time
from dataclasses import dataclass
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import pandas as pd

import neuroenvs
from tests.cases import dynamics

NOISE = 3e-4
TORQUES = {"Pendulum": [72, 48, 24], "Arm": [40, 70, 25, 6, 5, 2.5]}
"""The pendulum's are twice the usual ones, which could not hold a doubled mass."""


class Run(NamedTuple):
    states: np.ndarray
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
        """`act` takes the reading and the step."""
        before, after = self.truth(), self.truth(extra)
        n = before.spec.coordinates
        x, waiting, rows = np.zeros(2 * n), [np.zeros(n)] * self.delay, []
        for t in range(steps):
            reading, began = x[:n] + NOISE * rng.normal(size=n), time.perf_counter()
            waiting.append(act(reading, t))
            seconds = time.perf_counter() - began
            rows.append((x, waiting[-1], flag(), seconds))
            x = (after if t >= change_at else before).step(x, waiting.pop(0))
        return Run(*map(np.array, zip(*rows, strict=True)))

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
        run = self.run(self.servo(rng), round(seconds / self.truth().dt), rng, extra)
        n = run.actions.shape[1]
        return logged(
            run.states[:, :n] + NOISE * rng.normal(size=run.actions.shape),
            run.actions,
            self.truth().dt,
        )


def logged(positions, actions, dt):
    """Rows of angles and actions, read as a user would read them."""
    table = pd.DataFrame(positions).add_prefix("q").join(pd.DataFrame(actions).add_prefix("u"))
    return neuroenvs.read_log(table, ["q*"], None, ["u*"], dt=dt, angles=["q*"], degrees=False)

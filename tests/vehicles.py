"""Generated vehicles with their logs. They share no code with the package, nor its equations.

Tyres follow Pacejka's magic formula, and a multirotor is a rigid body in MuJoCo.
"""

import runpy
from dataclasses import dataclass, replace

import gymnasium as gym
import mujoco
import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.spatial.transform import Rotation

import neuroenvs
from neuroenvs.agents import MPCAgent
from neuroenvs.models.bases import BASES
from tests.plants import ode

HISTORY = 50


def wander(rng, steps, size, hold):
    """Smooth random signals within ±1."""
    knots = rng.uniform(-1, 1, (steps // hold + 1, size)).repeat(hold, axis=0)[:steps]
    return lfilter([3 / hold], [1, 3 / hold - 1], knots, axis=0)


def _given(twin, base, rate, usual):
    """A twin with its card and true equations, whose hidden states are near these values."""
    n, m = twin.spec.bare, len(usual)
    states, actions = [*BASES[base].names, *(f"z{j}" for j in range(m))], twin.action_names

    def named(x, u, _):
        found = rate(*(x[name] for name in states), *(u[name] for name in actions))
        return dict(zip(states, found, strict=True))

    body = replace(neuroenvs.System(named, states, actions, dt=twin.dt).template, base=base)
    guess = np.column_stack([np.zeros((m, n)), usual, np.full(m, 0.3)])
    body = body.changed(centre=np.zeros(n), width=np.ones(n), guess=guess)
    spec, card = replace(twin.spec, states=n + m, latent=m), replace(twin.card, posterior=None)
    return replace(twin, spec=spec, body=body, attached=(), card=card)


class Vehicle:
    """A subclass has `dt`, `run(seconds, rng)` for exact states and actions, and `read`."""

    def log(self, seconds, rng):
        x, u = self.run(seconds, rng)
        return self.read(x + self.noise * rng.normal(size=x.shape), u)

    def eight(self, model):
        return eight_error(self, model)

    def drift(self, twin, rng, seconds=20):
        """The RMS miss of the place after a free run of 1 s, over the spread of that motion."""
        (x, u), ahead, n = self.run(seconds, rng), round(1 / self.dt), self.places
        seen, misses, moves = x + self.noise * rng.normal(size=x.shape), [], []
        for t in range(HISTORY, len(u) - ahead, ahead):
            start = twin.estimate(seen[t - HISTORY : t + 1], u[t - HISTORY : t])
            misses.append(twin.rollout(start, u[t : t + ahead])[-1, :n] - x[t + ahead, :n])
            moves.append(x[t + ahead, :n] - x[t, :n])
        return float(np.sqrt(np.square(misses).sum(axis=1).mean() / np.var(moves, axis=0).sum()))


@dataclass(frozen=True)
class Car(Vehicle):
    """From a model car to a van. Its state is the pose, body velocities, steering and torque."""

    wheelbase: float
    rear_share: float
    grip: float
    stiffness: float
    speed: float
    lags: tuple
    wheels: bool = False  # Whether two driven wheels take the place of steering and a throttle.
    dt, places = 0.04, 2

    @classmethod
    def random(cls, rng, wheels=False):
        size = 10 ** rng.uniform(-0.5, 0.5)
        tyres = rng.uniform([0.42, 7, 5], [0.58, 11, 10])
        return cls(size, *tyres, rng.uniform(3, 6) * size**0.5, rng.uniform(0.05, 0.3, 2), wheels)

    @property
    def noise(self):
        return np.array([1e-3 * self.wheelbase] * 2 + [1e-3])

    @property
    def cruise(self):
        """A speed and a yaw rate that it can keep up."""
        if self.wheels:
            return self.speed / 4, self.speed / self.wheelbase / 8
        return self.speed, 0.2 * self.grip / self.speed

    def _rate(self, x, y, heading, forward, left, yaw, *others):
        world = (forward + 1j * left) * np.exp(1j * heading)
        return world.real, world.imag, yaw, *self._own(forward, left, yaw, *others)

    def truth(self, twin):
        return _given(twin, "planar", self._own, np.zeros(2))

    def _own(self, forward, left, yaw, first, second, *commands):
        b, lags = self.rear_share * self.wheelbase, self.lags
        a, turning = self.wheelbase - b, (left * yaw, -forward * yaw)
        if self.wheels:
            speeds = self.speed * (first + second) / 2, self.speed * (second - first) / (4 * a)
            own = 8 * (speeds[0] - forward), -30 * left + turning[1], 8 * (speeds[1] - yaw)
        else:
            angle = 0.4 * self.grip * self.wheelbase / self.speed**2 * first
            rolling = np.maximum(forward, self.speed / 5)
            slips = (
                angle - np.arctan((left + a * yaw) / rolling),
                np.arctan((b * yaw - left) / rolling),
            )
            front, rear = (self.grip * np.sin(1.4 * np.arctan(self.stiffness * s)) for s in slips)
            front, rear = front * b / self.wheelbase, 1.2 * rear * a / self.wheelbase
            push = 2 * (1 + 0.6 * second - (forward / self.speed) ** 2) - front * np.sin(angle)
            front = front * np.cos(angle)
            own = push + turning[0], front + rear + turning[1], (a * front - b * rear) / (a * b)
        acting = ((u - z) / lag for u, z, lag in zip(commands, (first, second), lags, strict=True))
        return *own, *acting

    def step(self, x, u):
        return ode(self._rate, self.dt, 8)(x[None], u[None])[0]

    def start(self):
        return np.array([0, 0, 0, self.speed * (not self.wheels), 0, 0, 0, 0.0])

    def run(self, seconds, rng):
        u, x = wander(rng, round(seconds / self.dt), 2, 20), [self.start()]
        for action in u:
            x.append(self.step(x[-1], action))
        return np.array(x)[:, :3], u

    def read(self, poses, u):
        table = pd.DataFrame(np.hstack([poses[:-1], u]), columns=["x", "y", "heading", "a", "b"])
        table["heading"] = np.angle(np.exp(1j * table["heading"]))
        return neuroenvs.read_log(
            table, ["x", "y", "heading"], actions=["a", "b"], dt=self.dt, planar_base=True
        )


class Multirotor(Vehicle):
    """It has 4, 6 or 8 lagging rotors, whose actions are their speeds over that of hover."""

    dt, places = 0.02, 3
    noise = np.repeat([5e-4, 2e-4, 2e-3, 2e-3], [3, 4, 3, 3])
    NAMES = ("x", "y", "z", "qw", "qx", "qy", "qz", "vx", "vy", "vz", "wx", "wy", "wz")

    def __init__(self, rng, rotors=None):
        self.rotors = m = rotors or int(rng.choice([4, 6, 8]))
        arm, self.lag, self.drag = rng.uniform([0.1, 0.03, 0.1], [0.35, 0.08, 0.5])
        self.inertia = arm**2 * rng.uniform([0.15, 0.15, 0.28], [0.22, 0.22, 0.3])
        angles = rng.uniform(0, 2 * np.pi) + 2 * np.pi * np.arange(m) / m
        sides = [
            np.ones(m),
            arm * np.sin(angles),
            -arm * np.cos(angles),
            0.1 * arm * (-1.0) ** np.arange(m),
        ]
        self.mixer = np.array(sides) * 9.81 / m * rng.uniform(0.95, 1.05, m)
        inertia = " ".join(map(str, self.inertia))
        self.model = mujoco.MjModel.from_xml_string(f"""
            <mujoco><option timestep="0.002" integrator="RK4"/><worldbody><body><freejoint/>
            <inertial pos="0 0 0" mass="1" diaginertia="{inertia}"/></body></worldbody></mujoco>""")
        self.state = mujoco.MjData(self.model)

    def truth(self, twin):
        def rate(*given):
            up, v, w, speeds, u = np.split(np.array(given), [3, 6, 9, 9 + self.rotors])
            wrench = self.mixer @ speeds**2
            push = np.array([0, 0, wrench[0]]) - 9.81 * up - self.drag * v - np.cross(w, v)
            spin = (wrench[1:] - np.cross(w, self.inertia * w)) / self.inertia
            return 0, 0, 0, *push, *spin, *(u - speeds) / self.lag

        return _given(twin, "free", rate, np.ones(self.rotors))

    def start(self):
        return np.r_[0, 0, 1, 1, np.zeros(9), np.ones(self.rotors)]

    def step(self, x, u):
        state, speeds = self.state, x[13:]
        state.qpos, state.qvel = x[:7], x[7:13]
        for t in (np.arange(10) + 0.5) * 0.002:
            wrench = self.mixer @ (u + (speeds - u) * np.exp(-t / self.lag)) ** 2
            mujoco.mju_quat2Mat(turn := np.empty(9), state.qpos[3:])
            state.qfrc_applied = np.r_[
                wrench[0] * turn[2::3] - self.drag * state.qvel[:3], wrench[1:]
            ]
            mujoco.mj_step(self.model, state)
        return np.r_[state.qpos, state.qvel, u + (speeds - u) * np.exp(-self.dt / self.lag)]

    def run(self, seconds, rng):
        """A cascade of proportional loops follows a wandering goal, with a little dither."""
        steps, x, actions = round(seconds / self.dt), [self.start()], []
        goals, unmixer = 1.5 * wander(rng, steps, 4, 60), np.linalg.pinv(self.mixer)
        for goal, dither in zip(goals, 0.04 * wander(rng, steps, self.rotors, 6), strict=True):
            now, turn = x[-1], Rotation.from_quat(x[-1][3:7], scalar_first=True)
            force = turn.inv().apply(
                3 * (goal[:3] + np.eye(3)[2] - now[:3]) - 2.5 * now[7:10] + [0, 0, 9.81]
            )
            spin = np.r_[np.array([-force[1], force[0]]) * 4 / np.linalg.norm(force), goal[3]]
            thrusts = unmixer @ np.r_[force[2], self.inertia * [10, 10, 3] * (spin - now[10:13])]
            actions.append(np.sqrt(thrusts.clip(0.1, 2.5)) + dither)
            x.append(self.step(now, actions[-1]))
        return np.array(x)[:, :13], np.array(actions)

    def read(self, x, u):
        rotors = [f"m{j + 1}" for j in range(self.rotors)]
        table = pd.DataFrame(np.hstack([x[:-1], u]), columns=[*self.NAMES, *rotors])
        return neuroenvs.read_log(
            table, self.NAMES[:7], self.NAMES[7:], rotors, dt=self.dt, free_base=True
        )


def eight_error(vehicle, model, steps=None):
    """The RMS miss of an example's figure of eight on the truth, over the figure's spread.

    The agent plans through a twin from noisy readings.
    """
    flies, rng, x, misses = (
        isinstance(vehicle, Multirotor),
        np.random.default_rng(0),
        vehicle.start(),
        [],
    )
    example = runpy.run_module("drone" if flies else "car")
    cost = example["tracking"](vehicle.dt, *() if flies else vehicle.cruise)
    path, n = cost.reference, vehicle.places
    agent = MPCAgent(gym.make("NeuroTwin-v0", twin=model, target=path[0]), cost=cost)
    for goal in path[1:][:steps]:
        x = vehicle.step(x, agent.control(x[: len(vehicle.noise)] + rng.normal(0, vehicle.noise)))
        misses.append(x[:n] - goal[:n])
    return float(np.sqrt(np.square(misses).mean(axis=0).sum() / path[:, :n].var(axis=0).sum()))


FAMILIES = {
    "car": Car.random,
    "differential drive": lambda rng: Car.random(rng, wheels=True),
    "multirotor": Multirotor,
}

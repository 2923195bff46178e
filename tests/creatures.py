"""Generated planar creatures in MuJoCo, as Gymnasium envs that show only their spaces and `dt`."""

import gymnasium as gym
import mujoco
import numpy as np
from gymnasium.spaces import Box


class Creature(gym.Env):
    """A trunk with one to three legs. It is paid for its speed along x, less its effort.

    Its `parents` and its joints' `senses` are for tests to compare with.
    """

    def __init__(self, seed=0, joints=None, clip=np.inf):
        rng = np.random.default_rng([seed, 28])
        n = joints or int(rng.integers(3, 8))
        legs = int(rng.integers(min(-(-n // 3), 2) if n < 7 else 3, min(n, 3) + 1))
        self.parents = [-1 if i in np.arange(legs) * n // legs else i - 1 for i in range(n)]
        self.senses, self._clip = rng.choice([1, -1], n), clip
        self._model = model = mujoco.MjModel.from_xml_string(self._xml(rng))
        self._data, self._skip = mujoco.MjData(model), int(rng.integers(3, 7))
        self.dt = model.opt.timestep * self._skip
        mujoco.mj_kinematics(model, self._data)
        reach = (
            model.geom_size[1:, 1] * np.abs(self._data.geom_xmat[1:, 8]) + model.geom_size[1:, 0]
        )
        self._height = rng.uniform(0.03, 0.15) - (self._data.geom_xpos[1:, 2] - reach).min()
        self.observation_space = Box(-np.inf, np.inf, (2 * n + 5,), np.float64)
        self.action_space = Box(-1.0, 1.0, (n,))

    def _xml(self, rng):
        half, radius, n = rng.uniform(0.2, 0.5), rng.uniform(0.035, 0.06), len(self.parents)
        euler, springs = rng.random() < 0.6, rng.random() < 0.5
        strength = 1000 * radius**2 * np.pi * (2 * half + 0.25 * n) * rng.uniform(3, 6)
        hips = iter(np.linspace(-half, half, self.parents.count(-1)))
        bodies, motors, depth, end = "", "", 0, None
        for i, parent in enumerate(self.parents):
            if parent < 0:
                bodies, depth, end = bodies + "</body>" * depth, 0, (next(hips), 0)
            place, angle, length = end, rng.uniform(-0.9, 0.9), rng.uniform(0.15, 0.35)
            end, depth = (length * np.sin(angle), -length * np.cos(angle)), depth + 1
            gear = strength * rng.uniform(0.6, 1.2) * 0.7**depth
            rotor, stops = (
                gear * rng.uniform(5e-4, 3e-3),
                (-rng.uniform(0.4, 1.2), rng.uniform(0.4, 1.2)),
            )
            damping, spring = gear * rng.uniform(0.02, 0.07), springs * gear * rng.uniform(0.5, 2)
            bodies += f"""<body pos="{place[0]} 0 {place[1]}">
                <joint name="j{i}" axis="0 {self.senses[i]} 0" armature="{rotor}"
                  range="{stops[0]} {stops[1]}" damping="{damping}" stiffness="{spring}"/>
                <geom type="capsule" fromto="0 0 0 {end[0]} 0 {end[1]}"
                  size="{radius * rng.uniform(0.8, 1.1)}"/>"""
            motors += f'<motor joint="j{i}" gear="{gear}"/>'
        step = rng.choice([0.005, 0.008]) if euler else rng.choice([0.002, 0.004])
        return f"""<mujoco><compiler angle="radian"/>
            <option timestep="{step}" integrator="{"Euler" if euler else "RK4"}"/>
            <default><geom conaffinity="0" friction="{rng.uniform(0.5, 1.2)}"/></default>
            <worldbody><geom type="plane" size="9 9 1" conaffinity="1"/><body>
              <joint type="slide" axis="1 0 0"/><joint type="slide" axis="0 0 1"/>
              <joint axis="0 1 0"/>
              <geom type="capsule" fromto="{-half} 0 0 {half} 0 0" size="{radius}"/>
              {bodies}{"</body>" * depth}</body></worldbody>
            <actuator>{motors}</actuator></mujoco>"""

    def _observation(self):
        return np.r_[self._data.qpos[1:], self._data.qvel.clip(-self._clip, self._clip)]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        mujoco.mj_resetData(self._model, self._data)
        self._data.qpos[1:], self._data.qvel[:] = np.split(
            self.np_random.uniform(-0.03, 0.03, self.observation_space.shape), [self._model.nq - 1]
        )
        self._data.qpos[1] += self._height
        return self._observation(), {}

    def step(self, action):
        before, self._data.ctrl[:] = self._data.qpos[0], np.clip(action, -1, 1)
        mujoco.mj_step(self._model, self._data, self._skip)
        reward = (self._data.qpos[0] - before) / self.dt - 0.05 * np.square(self._data.ctrl).sum()
        return self._observation(), float(reward), False, False, {}


def creature(seed=0, **keywords):
    return gym.wrappers.TimeLimit(Creature(seed, **keywords), 500)


def has_tree(arrangement, parents, env):
    """Whether these are those of a creature, with the sense of each joint."""
    truth, own = env.unwrapped, slice(3, 3 + len(parents))
    joints = [entry - 2 for entry in arrangement.entries[own]]
    found = [joints[k] if k >= 0 else -1 for k in parents], [*arrangement.signs[own]]
    return found == ([truth.parents[j] for j in joints], [*truth.senses[joints]])

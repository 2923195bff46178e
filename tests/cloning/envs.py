"""Small envs to clone. None is registered."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Tuple


class Runaway(gym.Env):
    """A point that drifts from the middle ever faster, and is lost past ±1."""

    observation_space = Box(-2.0, 2.0, (1,))
    action_space = Box(np.float32([-1]), np.float32([3]))

    def __init__(self, fault=None):
        self.fault, self.steps = fault, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.time = self.np_random.uniform(0.2, 0.4, 1).astype(np.float32), 0
        return self.x, {}

    def step(self, action):
        self.steps, self.time = self.steps + 1, self.time + 1
        if self.fault and self.steps > 40:
            return self.fault()
        self.x = (1.1 * self.x + 0.1 * (action - 1)).astype(np.float32)
        return self.x, 1 - abs(float(self.x[0])), bool(abs(self.x[0]) > 1), self.time >= 25, {}


class Corridor(gym.Env):
    """Moving costs a little, and only the far end pays."""

    observation_space, action_space = Box(0.0, 2.0, (1,)), Box(-1.0, 1.0, (1,))

    def reset(self, *, seed=None, options=None):
        self.x = np.float32([0])
        return self.x, {}

    def step(self, action):
        self.x = np.clip(self.x + 0.1 * action, 0, 2).astype(np.float32)
        won = bool(self.x[0] > 1)
        return self.x, 50 * won - 0.1 * float(action[0]) ** 2, won, False, {}


class Cliff(gym.Env):
    """A walk on a line of cells, whose one end wins and whose other loses. A rest costs less."""

    observation_space = Dict(cell=Box(-4, 4, (1,), np.int64), last=Tuple([Discrete(2, start=1)]))
    action_space = Dict(way=Discrete(2, start=1), rest=MultiBinary(1))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = self.np_random.integers(-2, 3, 1)
        return {"cell": self.cell, "last": (1,)}, {}

    def step(self, action):
        assert action in self.action_space
        self.cell = self.cell + (2 * action["way"] - 3) * (1 - action["rest"])
        ended = bool(abs(self.cell[0]) == 4)
        reward = 5.0 * self.cell[0] if ended else -1 + 0.5 * action["rest"][0]
        return {"cell": self.cell, "last": (action["way"],)}, reward, ended, False, {}


class Gusts(gym.Env):
    """A point in a random wind, which costs its distance. With `inertia`, its speed is hidden."""

    observation_space, action_space = Box(-np.inf, np.inf, (1,), np.float64), Box(-1.0, 1.0, (1,))

    def __init__(self, wind=0.1, inertia=0.0):
        self.wind, self.inertia = wind, inertia

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.speed, self.time = self.np_random.uniform(-1, 1, 1), 0.0, 0
        return self.x, {}

    def step(self, action):
        self.speed = self.inertia * self.speed + 0.2 * action - 0.02 * self.x
        self.x = self.x + self.speed + self.np_random.normal(0, self.wind)
        self.time += 1
        return self.x, -1 - abs(self.x[0]), False, self.time >= 30, {}


class Rail(gym.Env):
    """It truncates when it leaves its rail, has no time limit, and sees Ctrl-C at step `stop`."""

    metadata = {"render_modes": [], "render_fps": 50}  # noqa: RUF012
    observation_space, action_space = Box(-2, 2, (1,)), Box(-1, 1, (1,))

    def __init__(self, stop=None):
        self.steps, self.stop = 0, stop

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-0.5, 0.5, 1)
        return self.x.astype("f4"), {}

    def step(self, action):
        if self.steps + 1 == self.stop:
            raise KeyboardInterrupt
        self.steps, self.x = self.steps + 1, self.x + 0.3 * action
        return self.x.astype("f4"), float(-(self.x[0] ** 2)), False, bool(abs(self.x[0]) > 1), {}

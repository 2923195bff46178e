"""Episodes on the true systems, which the tests and the benchmarks share."""

import gymnasium as gym
import numpy as np

from neuroenvs.agents import MPCAgent
from neuroenvs.data.sampling import record

UPRIGHT = [np.pi] * 3 + [0] * 3


def distances(system, keywords, seed=0, steps=150, noise=0.0, push_at=None, twin=None, **settings):
    """The true distance from the target after each step, under an agent that plans on the twin."""
    own = {"twin": twin} if twin else {}
    agent = MPCAgent(gym.make(f"Neuro{system}-v0", **keywords, **own), seed=seed, **settings)
    env, rng = gym.make(f"True{system}-v0", **keywords).unwrapped, np.random.default_rng(seed)
    observation, found = env.reset(seed=seed)[0], []
    for t in range(steps):
        if t == push_at:
            pushed = env.state + np.repeat([0, 3.0], len(env.state) // 2)
            observation = env.reset(options={"state": pushed, "target": env.target})[0]
        observation, *_, info = env.step(
            agent.act(observation + rng.normal(0, noise, len(observation)))
        )
        found.append(info["distance"])
    return np.array(found)


def driven(ball, episodes, steps, seed):
    rng = np.random.default_rng(seed)
    starts = rng.uniform([0.3, -1], [2, 1], (episodes, 2))
    forces = rng.uniform(-0.5, 0.5, (episodes, steps // 10, 1)).repeat(10, axis=1) * ball.gravity
    return record(ball, starts, forces)


def height_error(twin, test):
    states = np.array(test.states)
    return np.sqrt(np.mean((twin.rollout(states[:, 0], test.actions) - states)[..., 0] ** 2))

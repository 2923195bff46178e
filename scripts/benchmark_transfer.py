"""Train PPO in a twin, and run the policy in the true env."""

import argparse
from typing import Any

import gymnasium as gym
import numpy as np
from common import run_parts, saved, table, timed
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecMonitor, VecNormalize

from neuroenvs.agents import MPCAgent
from neuroenvs.integrations.sb3 import NativeVecEnv

STEPS = {"Pendulum": 500_000, "BouncingBall": 1_000_000}


class RandomPolicy:
    def __init__(self, size: int) -> None:
        self.rng, self.size = np.random.default_rng(0), size

    def predict(self, observations: Any, **_: Any) -> tuple[Any, None]:
        return self.rng.uniform(-1, 1, (len(observations), self.size)), None


def mean_return(policy: Any, env_id: str, episodes: int = 100) -> float:
    env = VecMonitor(NativeVecEnv(env_id, episodes))
    env.seed(1000)
    return float(evaluate_policy(policy, env, episodes)[0])


def trained(system: str, seed: int) -> list[float]:
    env = VecNormalize(NativeVecEnv(f"Neuro{system}-v0", 128), norm_obs=False)
    policy = PPO("MlpPolicy", env, 1e-3, n_steps=64, batch_size=1024, n_epochs=8, seed=seed)
    seconds = timed(policy.learn, STEPS[system])[1]
    return [*(mean_return(policy, f"{kind}{system}-v0") for kind in ("Neuro", "True")), seconds]


def references(system: str) -> list[float]:
    neural = gym.make(f"Neuro{system}-v0")
    return [
        mean_return(RandomPolicy(neural.unwrapped.dynamics.spec.actions), f"True{system}-v0"),
        mean_return(MPCAgent(neural), f"True{system}-v0", 20),
    ]


def transfer(parsed: argparse.Namespace) -> None:
    def row(system: str, seed: int) -> list[Any]:
        twin, true, seconds = saved(parsed, f"ppo-{system}-{seed}", trained, system, seed)
        random, agent = ends[system]
        return [
            system,
            seed,
            twin,
            true,
            100 * abs(true / twin - 1),
            100 * (true - random) / (agent - random),
            seconds,
        ]

    ends = {system: saved(parsed, f"returns-{system}", references, system) for system in STEPS}
    table(["true return", "random", "MPCAgent"], ([system, *pair] for system, pair in ends.items()))
    header = ["PPO", "seed", "twin return", "true return", "gap, %", "learned, %", "training, s"]
    table(header, (row(system, seed) for seed in range(3) for system in STEPS))


if __name__ == "__main__":
    run_parts(__doc__, transfer)

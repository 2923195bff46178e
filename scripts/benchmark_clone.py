"""Clones of Gymnasium envs, scored on the originals. Seeds under 200 guided the defaults."""

import argparse
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from common import (
    coverage,
    each,
    peak_megabytes,
    run_parts,
    saved_twin,
    spread,
    table,
    timed,
)
from stable_baselines3 import SAC

import neuroenvs
from neuroenvs.agents import MPCAgent

ENVS = {
    "InvertedDoublePendulum-v5": (20_000, 5),
    "CartPole-v1": (3000, 10),
    "Acrobot-v1": (20_000, 50),
    "Pendulum-v1": (20_000, 50),
    "InvertedPendulum-v5": (20_000, 5),
    "Reacher-v5": (20_000, 50),
    "MountainCarContinuous-v0": (20_000, 5),
}
"""The budget of real steps, and the episodes of a score."""
# The RL Baselines3 Zoo's settings, with an earlier start of learning for this small budget.
SAC_SETTINGS: dict[str, dict[str, Any]] = {
    "MountainCarContinuous-v0": {
        "batch_size": 512,
        "ent_coef": 0.1,
        "train_freq": 32,
        "gradient_steps": 32,
        "gamma": 0.9999,
        "tau": 0.01,
        "learning_starts": 0,
        "use_sde": True,
        "policy_kwargs": {"log_std_init": -3.67, "net_arch": [64, 64]},
    },
}


def _mean_return(env_id: str, policy: Any) -> float:
    env, total, episodes = gym.make(env_id), 0.0, ENVS[env_id][1]
    for seed in range(episodes):
        observation, first, done = env.reset(seed=seed)[0], True, False
        while not done:
            given = {"episode_start": np.array([first]), "deterministic": True}
            action = policy.predict(observation, **given)[0]
            observation, reward, terminated, truncated, _ = env.step(action)
            total, first, done = total + float(reward), False, terminated or truncated
    return total / episodes


def _twin(parsed: argparse.Namespace, env_id: str, seed: int, resume: bool = True) -> Any:
    train = partial(neuroenvs.clone, env_id, ENVS[env_id][0], seed, progress=False)
    return saved_twin(
        argparse.Namespace(**vars(parsed) | {"resume": resume}), f"{env_id}-{seed}", train
    )


def _scores(env_id: str, twin: neuroenvs.Twin) -> dict[str, float]:
    agent = MPCAgent(gym.make("NeuroTwin-v0", twin=twin))
    return {"MPCAgent": _mean_return(env_id, agent), "policy": _mean_return(env_id, twin.policy)}


def _clone(parsed: argparse.Namespace, env_id: str, seed: int) -> dict[str, float]:
    twin, seconds = timed(_twin, parsed, env_id, seed, parsed.resume)
    costs = {"seconds": seconds, "MB": peak_megabytes(), "good": twin.verdict == "good"}
    covered = coverage(twin, neuroenvs.collect(gym.make(env_id), 5000, seed=1000))
    return _scores(env_id, twin) | costs | {"90% bound covers": covered}


def _sac(_: argparse.Namespace, env_id: str, seed: int) -> dict[str, float]:
    settings = SAC_SETTINGS.get(env_id, {"learning_rate": 1e-3, "learning_starts": 500})
    policy, seconds = timed(SAC("MlpPolicy", env_id, seed=seed, **settings).learn, ENVS[env_id][0])
    return {"SAC": _mean_return(env_id, policy), "seconds": seconds}


def _offline(parsed: argparse.Namespace, env_id: str, seed: int) -> dict[str, float]:
    teacher = SAC("MlpPolicy", env_id, learning_rate=1e-3, seed=seed).learn(ENVS[env_id][0] // 2)
    data = neuroenvs.collect(gym.make(env_id), 50_000, lambda x: teacher.predict(x)[0], seed)
    twin = neuroenvs.clone(data, seed=seed, progress=False)
    return {"the data's policy": _mean_return(env_id, teacher)} | _scores(env_id, twin)


def _cases(parsed: argparse.Namespace, usual: list[str]) -> list[tuple[str, int]]:
    seeds = range(parsed.first, parsed.first + parsed.seeds)
    return [(env_id, seed) for env_id in parsed.envs or usual for seed in seeds]


def _summary(parsed: argparse.Namespace, run: Any, usual: list[str]) -> None:
    runs = each(parsed, run, cases := _cases(parsed, usual))
    rows = (
        [
            cases[k][0],
            *(spread((float(r[key]) for r in runs[k : k + parsed.seeds]), 4) for key in runs[0]),
        ]
        for k in range(0, len(runs), parsed.seeds)
    )
    table(["", *runs[0]], rows)


def clone(parsed: argparse.Namespace) -> None:
    """The returns of `MPCAgent` and of the policy alone."""
    _summary(parsed, _clone, [*ENVS])


def sac(parsed: argparse.Namespace) -> None:
    """Stable-Baselines3's SAC, at as many real steps."""
    _summary(
        parsed, _sac, [e for e in ENVS if isinstance(gym.make(e).action_space, gym.spaces.Box)]
    )


def offline(parsed: argparse.Namespace) -> None:
    """From 50,000 steps of a half-trained SAC."""
    _summary(parsed, _offline, [*ENVS][:1])


if __name__ == "__main__":
    run_parts(
        __doc__,
        *(clone, sac, offline),
        envs={"nargs": "*"},
        first={"type": int, "default": 200},
        seeds={"type": int, "default": 3},
        workers={"type": int, "default": 2},
    )

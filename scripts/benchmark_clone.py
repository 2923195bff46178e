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
    race,
    run_parts,
    saved_twin,
    spread,
    stepper,
    table,
    timed,
)
from matplotlib.figure import Figure
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import neuroenvs
from neuroenvs.agents import MPCAgent
from neuroenvs.cloning.learner import Experience
from neuroenvs.integrations.sb3 import NativeVecEnv

ENVS = {
    "HalfCheetah-v5": (20_000, 5),
    "Hopper-v5": (20_000, 5),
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


def _mean_return(env_id: str, policy: Any, env: Any = None, seen: Any = np.asarray) -> float:
    env, total, episodes = env or gym.make(env_id), 0.0, ENVS[env_id][1]
    for seed in range(episodes):
        observation, first, done = env.reset(seed=seed)[0], True, False
        while not done:
            given = {"episode_start": np.array([first]), "deterministic": True}
            action = policy.predict(seen(observation), **given)[0]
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


def _ppo(parsed: argparse.Namespace, env_id: str, seed: int) -> dict[str, float]:
    def trained(envs: Any, steps: int, **settings: Any) -> Any:
        policy = PPO("MlpPolicy", envs := VecNormalize(envs), seed=seed, **settings).learn(steps)
        return partial(_mean_return, env_id, policy, seen=envs.normalize_obs)

    twin = _twin(parsed, env_id, seed)
    envs = NativeVecEnv("NeuroTwin-v0", 128, twin=twin, noise=parsed.noise)
    inside = trained(envs, parsed.imagined, n_steps=64, batch_size=512, n_epochs=5)
    outside = trained(make_vec_env(env_id), ENVS[env_id][0], n_steps=512)
    promised = inside(gym.make("NeuroTwin-v0", twin=twin, noise=parsed.noise))
    return {"promised": promised, "real": inside(), "PPO on real steps": outside()}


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


def ppo(parsed: argparse.Namespace) -> None:
    """Stable-Baselines3's PPO, trained only inside the clone."""
    _summary(parsed, _ppo, [*ENVS][:3])


def offline(parsed: argparse.Namespace) -> None:
    """From 50,000 steps of a half-trained SAC."""
    _summary(parsed, _offline, [*ENVS][:2])


def curves(parsed: argparse.Namespace) -> None:
    """The return of the real steps, which have the policy's noise, as cloning went on."""
    cases = _cases(parsed, [*ENVS][:3])
    names = list(dict(cases))
    figure = Figure((3.4 * len(names), 2.8), layout="constrained")
    axes = dict(zip(names, figure.subplots(1, len(names), squeeze=False)[0], strict=True))
    for env_id, seed in cases:
        twin = _twin(parsed, env_id, seed)
        spans = [(e, 0, len(u)) for e, u in enumerate(twin.data.actions)]
        parts = [twin.data.stretches(spans[: k + 1]) for k in range(len(spans))]
        returns = [
            Experience(p, twin.card.original, twin.card.starts).recent_return() for p in parts
        ]
        axes[env_id].plot([part.steps for part in parts], returns)
        axes[env_id].set(title=env_id, xlabel="real steps", ylabel="return")
    figure.savefig(parsed.output / "clones.png", dpi=90)


def speed(parsed: argparse.Namespace) -> None:
    """4,096 clones of HalfCheetah, beside the original's vector envs."""
    twin = _twin(parsed, env_id := "HalfCheetah-v5", parsed.first)
    envs = {
        "original, sync, 64 envs": gym.make_vec(env_id, 64, "sync"),
        "original, async, 2 envs": gym.make_vec(env_id, 2, "async"),
        "clone, 4,096 envs, 1 thread": gym.make_vec("NeuroTwin-v0", 4096, twin=twin),
        "clone, 4,096 envs, 2 threads": gym.make_vec("NeuroTwin-v0", 4096, twin=twin, threads=2),
    }
    seconds = race({name: stepper(env, 20) for name, env in envs.items()})
    steps = {name: seconds[name] / 20 / env.num_envs for name, env in envs.items()}
    peer = min(value for name, value in steps.items() if "original" in name)
    rows = [(name, 1e6 * value, peer / value) for name, value in steps.items()]
    table([env_id, "µs a step", "speed over the best original"], rows)
    for env in envs.values():
        env.close()


if __name__ == "__main__":
    run_parts(
        __doc__,
        *(clone, sac, ppo, offline, curves, speed),
        envs={"nargs": "*"},
        first={"type": int, "default": 200},
        seeds={"type": int, "default": 3},
        workers={"type": int, "default": 2},
        imagined={"type": int, "default": 2_000_000, "help": "PPO's steps inside a clone"},
        noise={"action": "store_true", "help": "PPO's clone draws noise"},
    )

"""Clone Gymnasium envs and score MPCAgent on the originals, beside SAC at as many real steps."""

import argparse
from typing import Any

import gymnasium as gym
import numpy as np
from common import coverage, options, peak_megabytes, race, saved, spread, stepper, table, timed
from stable_baselines3 import SAC

import neuroenvs
from neuroenvs.agents import MPCAgent

STEPS, SEEDS = 20_000, range(3)
EPISODES = {
    "Pendulum-v1": 50,
    "InvertedPendulum-v5": 5,
    "Reacher-v5": 50,
    "MountainCarContinuous-v0": 5,
}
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


def mean_return(env_id: str, policy: Any) -> float:
    env, total = gym.make(env_id), 0.0
    for seed in range(EPISODES[env_id]):
        observation, first, done = env.reset(seed=seed)[0], True, False
        while not done:
            action = policy.predict(
                observation, episode_start=np.array([first]), deterministic=True
            )[0]
            observation, reward, terminated, truncated, _ = env.step(action)
            total, first, done = total + float(reward), False, terminated or truncated
    return total / EPISODES[env_id]


def sac(env_id: str, seed: int) -> dict[str, float]:
    settings = SAC_SETTINGS.get(env_id, {"learning_rate": 1e-3, "learning_starts": 500})
    policy, seconds = timed(SAC("MlpPolicy", env_id, seed=seed, **settings).learn, STEPS)
    return {"return": mean_return(env_id, policy), "seconds": seconds}


def clone(env_id: str, seed: int, parsed: argparse.Namespace) -> dict[str, float]:
    twin, seconds = timed(neuroenvs.clone, gym.make(env_id), STEPS, seed, progress=False)
    twin.save(parsed.output / f"{env_id}-{seed}.safetensors")
    megabytes = peak_megabytes()
    agent = MPCAgent(gym.make("NeuroTwin-v0", twin=twin))
    unseen = neuroenvs.collect(gym.make(env_id), 5000, seed=1000)
    return {
        "return": mean_return(env_id, agent),
        "seconds": seconds,
        "megabytes": megabytes,
        "90% bound covers, %": coverage(twin, unseen),
    }


def speed(parsed: argparse.Namespace) -> None:
    twin = parsed.output / "Reacher-v5-0.safetensors"
    envs = {
        "original, sync, 64 envs": gym.make_vec("Reacher-v5", 64, "sync"),
        "original, async, 2 envs": gym.make_vec("Reacher-v5", 2, "async"),
        "original, async, 16 envs": gym.make_vec("Reacher-v5", 16, "async"),
        "clone, 4,096 envs, 1 thread": gym.make_vec("NeuroTwin-v0", 4096, twin=twin),
        "clone, 4,096 envs, 2 threads": gym.make_vec("NeuroTwin-v0", 4096, twin=twin, threads=2),
    }

    seconds = race({name: stepper(env, 51, 0.2) for name, env in envs.items()})
    each = {name: seconds[name] / 51 / env.num_envs for name, env in envs.items()}
    peer = min(value for name, value in each.items() if "original" in name)
    table(
        ["Reacher-v5", "µs a step", "speed over the best original"],
        [(k, 1e6 * v, peer / v) for k, v in each.items()],
    )
    for env in envs.values():
        env.close()


def main() -> None:
    parsed = options(
        __doc__, ["clone", "sac", "speed"], envs={"nargs": "*", "default": list(EPISODES)}
    )
    for part, run, extra in (("clone", clone, [parsed]), ("sac", sac, [])):
        if part in parsed.parts:
            runs = {
                e: [saved(parsed, f"{part}-{e}-{s}", run, e, s, *extra) for s in SEEDS]
                for e in parsed.envs
            }
            keys = list(runs[parsed.envs[0]][0])
            table(
                [part, *keys],
                [[e, *(spread((r[k] for r in rs), 3) for k in keys)] for e, rs in runs.items()],
            )
    if "speed" in parsed.parts:
        speed(parsed)


if __name__ == "__main__":
    main()

"""Record a rig, fit a twin, train PPO in it, swing the rig up, and refit on what the rig did.

The rig is simulated: see mujoco_rigs.py. This needs `pip install '.[sb3,robots]'`.
"""

import argparse
import copy
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize

import neuroenvs
from mujoco_rigs import DESIGNS, DT, Rig
from neuroenvs.arrays import Array
from neuroenvs.integrations.sb3 import NativeVecEnv
from neuroenvs.render.video import write_video

EPISODE, HOLD = 400, 100  # Steps of a try, and those at its end in which the pole must be up.
UPRIGHT = 0.2  # Radians.
STEPS = 2**21  # Of training, in the twin.
REALISM = {"randomize": True, "noise": True}
_RUN, _CHECKPOINT = 10.0, 2**18  # Seconds between resets of a recording, and steps of training.


def record(rig: Rig, seconds: float, seed: int) -> neuroenvs.Trajectories:
    """Random commands, each held for up to 0.4 s, in a table such as a logger writes."""
    rng, rows, runs = np.random.default_rng(seed), round(min(seconds, _RUN) / DT), []
    for _ in range(max(1, round(seconds / _RUN))):
        levels = rig.design.limit * rng.uniform(-1, 1, rows)
        commands = np.repeat(levels, rng.integers(1, 21, rows))[:rows]
        readings = [rig.reset(), *(rig.step(np.array([u])) for u in commands[:-1])]
        runs.append(pd.DataFrame(readings, columns=rig.design.columns).assign(motor=commands))
    return neuroenvs.read_log(runs, rig.design.columns, actions=["motor"], dt=DT)


def reward(x: Array, u: Array, target: Array) -> Array:
    """Up to 1 for a pole that is upright and still, with any cart or arm near the middle."""
    q, v = np.split(x, 2, axis=1)
    upright, still = (1 - np.cos(q[:, -1])) / 2, 1 / (1 + (v[:, -1] / 5) ** 2)
    centred = 1 / (1 + np.square(np.sin(q[:, :-1] / 2) * 2).sum(axis=1))
    return upright**2 * (1 + still) * (1 + centred) / 4


def task(twin: neuroenvs.Twin, rig: Rig) -> dict[str, Any]:
    """The keywords that the twin's envs and the rig's env share."""
    return {
        "twin": twin,
        "max_action": rig.design.limit,
        "observe": "positions",
        "history": 3,
        "reward": reward,
    }


def train(task: dict[str, Any], steps: int, seed: int, **realism: Any) -> PPO:
    """The checkpoint of PPO that has the best return in the twin."""
    size = task["twin"].spec.bare

    def anywhere(rng: np.random.Generator, n: int) -> Array:
        reach = np.array([*[0.5] * (size // 2 - 1), np.pi] * 2)
        return rng.uniform(-reach, reach, (n, size))

    envs = NativeVecEnv("NeuroTwin-v0", 256, starts=anywhere, **task, **realism)
    ppo = PPO(
        "MlpPolicy", VecNormalize(envs, norm_obs=False, gamma=0.98), 1e-3, n_steps=32,
        batch_size=1024, n_epochs=5, gamma=0.98, seed=seed,
    )  # fmt: skip
    checkpoints = []
    for _ in range(max(1, steps // _CHECKPOINT)):
        ppo.learn(min(steps, _CHECKPOINT), reset_num_timesteps=False)
        checkpoints.append((promised(ppo, task, **realism), copy.deepcopy(ppo.policy.state_dict())))
    ppo.policy.load_state_dict(max(checkpoints, key=lambda each: each[0])[1])
    return ppo


def promised(ppo: PPO, task: dict[str, Any], seed: int = 0, **realism: Any) -> float:
    """The mean return in the twin, from the starts of the recording."""
    envs = gym.make_vec("NeuroTwin-v0", 128, max_episode_steps=EPISODE, **task, **realism)
    observations, total = envs.reset(seed=seed)[0], 0.0
    for _ in range(EPISODE):
        observations, rewards, *_ = envs.step(ppo.predict(observations, deterministic=True)[0])
        total += rewards.mean()
    return total


def episode(ppo: PPO, env: gym.Env[Any, Any], rig: Rig) -> Iterator[Array]:
    """The rig's true state after each step of one try."""
    observation, _ = env.reset()
    for _ in range(EPISODE):
        observation, *_ = env.step(ppo.predict(observation, deterministic=True)[0])
        yield rig.state


def tries(ppo: PPO, env: gym.Env[Any, Any], rig: Rig, count: int) -> tuple[float, int]:
    """The mean return, and how many tries end with the pole held up."""
    states = np.array([[*episode(ppo, env, rig)] for _ in range(count)])
    pole = states[:, -HOLD:, len(rig.design.columns) - 1]
    held = (np.cos(pole - np.pi) > np.cos(UPRIGHT)).all(axis=1).sum()
    return env.unwrapped.reward_of(states, [0.0]).sum() / count, int(held)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rig", nargs="?", default="pendulum", choices=DESIGNS)
    parser.add_argument("--seconds", type=float, default=60, help="of the recording")
    parser.add_argument("--steps", type=int, default=STEPS, help="of training, in the twin")
    parser.add_argument("--tries", type=int, default=10)
    parser.add_argument("--video", type=Path, default=Path("sim_to_real.mp4"))
    options = parser.parse_args()

    rig = Rig(DESIGNS[options.rig])
    twin = neuroenvs.fit(record(rig, options.seconds, seed=0))
    print(f"The twin is {twin.verdict}: {twin.contents}")
    shared = task(twin, rig)
    ppo = train(shared, options.steps, seed=0, **REALISM)
    print(f"Return in the twin: {promised(ppo, shared, seed=1000, **REALISM):.0f}")

    settings = {"max_episode_steps": EPISODE, "render_mode": "rgb_array"}
    with gym.make("NeuroTwin-v0", plant=rig, **settings, **shared) as real:
        gained, held = tries(ppo, real, rig, options.tries)
        write_video(options.video, (real.render() for _ in episode(ppo, real, rig)), DT)
    print(f"Return on the rig: {gained:.0f}, with the pole held in {held} of {options.tries} tries")

    better = neuroenvs.fit(real.unwrapped.recording(), start=twin)
    print(f"After the refit it is {better.verdict}: {better.reasons[0]}")


if __name__ == "__main__":
    main()

"""Walkers: clones that a fresh PPO is trained in, and a quadruped from its logs.

Seeds under 320 guided the defaults. A name that is a number stands for a generated creature.
"""

import argparse
import time
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from common import each, peak_megabytes, run_parts, saved_twin, table, timed
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecEnvWrapper, VecNormalize

import neuroenvs
from neuroenvs.cloning.settings import SETTINGS
from neuroenvs.cloning.sources import Live
from neuroenvs.identification.splits import lasting_split
from neuroenvs.identification.walkers.observations import paired
from neuroenvs.identification.walkers.planar import Identification
from neuroenvs.identification.walkers.search import flights
from neuroenvs.integrations.sb3 import NativeVecEnv
from tests.creatures import creature, has_tree
from tests.quadrupeds import DT, Quadruped

STEPS, ENVS, EPISODES = 10_000, 128, 10
WALKERS = ["HalfCheetah-v5", "Hopper-v5", "Walker2d-v5"]
PADDED = "padded-"
"""Before an id, it adds two constant entries to the observation, which rules physics out."""
PPO_SETTINGS: dict[str, Any] = {
    "n_steps": 128,
    "batch_size": 2048,
    "n_epochs": 6,
    "gamma": 0.995,
    "gae_lambda": 0.97,
    "ent_coef": 0.002,
    "learning_rate": lambda left: 1e-3 * left,
    "policy_kwargs": {"log_std_init": -1, "net_arch": [64, 64], "activation_fn": torch.nn.ReLU},
}


def _original(name: str) -> gym.Env[Any, Any]:
    if name.isdigit():
        return creature(int(name))
    env = gym.make(name.removeprefix(PADDED))
    if not name.startswith(PADDED):
        return env
    space = gym.spaces.Box(-np.inf, np.inf, (env.observation_space.shape[0] + 2,), np.float64)
    return gym.wrappers.TransformObservation(env, lambda x: np.append(x, [0.0, 0.0]), space)


def _mean_return(env: gym.Env[Any, Any], act: Any) -> float:
    total = 0.0
    for seed in range(EPISODES):
        observation, done = env.reset(seed=seed)[0], False
        while not done:
            observation, reward, terminated, truncated, _ = env.step(act(observation))
            total, done = total + float(reward), terminated or truncated
    return total / EPISODES


def _trained(parsed: argparse.Namespace, envs: Any, seed: int) -> Any:
    """A function from an observation to PPO's likeliest action."""
    envs = VecNormalize(envs, gamma=PPO_SETTINGS["gamma"])
    policy = PPO("MlpPolicy", envs, seed=seed, **PPO_SETTINGS).learn(parsed.imagined)
    return lambda seen: policy.predict(envs.normalize_obs(seen), deterministic=True)[0]


def clone_of(parsed: argparse.Namespace, name: str, seed: int) -> neuroenvs.Twin:
    train = partial(neuroenvs.clone, _original(name), STEPS, seed, progress=False)
    return saved_twin(parsed, f"{name}-{seed}", train)


def _fresh_ppo(parsed: argparse.Namespace, name: str, seed: int) -> dict[str, Any]:
    (twin, seconds), megabytes, env = (
        timed(clone_of, parsed, name, seed, clock=time.process_time),
        peak_megabytes(),
        _original(name),
    )
    act = _trained(parsed, NativeVecEnv("NeuroTwin-v0", ENVS, twin=twin), seed)
    promised, got = (_mean_return(own, act) for own in (gym.make("NeuroTwin-v0", twin=twin), env))
    env.action_space.seed(seed)
    random = _mean_return(env, lambda _: env.action_space.sample())
    return {
        "clone": twin.body.kind,
        "verdict": twin.verdict,
        "promised": f"{promised:.5g}",
        "got": f"{got:.5g}",
        "kept": (got - random) / (promised - random),
        "its own policy": f"{_mean_return(env, twin.policy):.5g}",
        "processor seconds": seconds,
        "MB": megabytes,
    }


def _seeds(parsed: argparse.Namespace, count: int) -> range:
    return range(parsed.first, parsed.first + (parsed.seeds or count))


def _report(parsed: argparse.Namespace, run: Any, cases: list[tuple[Any, ...]]) -> None:
    runs = each(parsed, run, cases)
    table(["", *runs[0]], ([case, *own.values()] for case, own in zip(cases, runs, strict=True)))


def walkers(parsed: argparse.Namespace) -> None:
    """Stable-Baselines3's PPO, trained in a clone alone and scored on the original."""
    _report(parsed, _fresh_ppo, [(n, s) for s in _seeds(parsed, 3) for n in parsed.envs or WALKERS])


def networks(parsed: argparse.Namespace) -> None:
    """The same where the clone is an ensemble."""
    names = parsed.envs or [f"{PADDED}HalfCheetah-v5", "Reacher-v5", "Swimmer-v5", "Ant-v5"]
    _report(parsed, _fresh_ppo, [(name, seed) for seed in _seeds(parsed, 1) for name in names])


def creatures(parsed: argparse.Namespace) -> None:
    """The same for generated creatures."""
    _report(parsed, _fresh_ppo, [(str(seed), seed) for seed in _seeds(parsed, 5)])


def _tree(_: argparse.Namespace, seed: int) -> dict[str, Any]:
    live = Live(env := creature(seed), env, None, seed, STEPS)
    live.run(
        first := round(SETTINGS.random_share * STEPS), None, SETTINGS.longest_episode[0][1], int
    )
    live.survey(round(SETTINGS.survey_share * STEPS) - first, int)
    data = lasting_split(live.known().data)[0]
    tied = flights(data, paired(data), rng := np.random.default_rng(seed))
    fit = Identification(rng, int)
    found = fit.in_flight(tied, data)[1] if tied[1:] else next(iter(tied), None)
    right = bool(found) and has_tree(found.arrangement, found.parents, env)
    return {"joints": len(env.unwrapped.parents), "the right tree": right}


def trees(parsed: argparse.Namespace) -> None:
    """Whether the steps that a clone begins with give a creature's tree."""
    _report(parsed, _tree, [(seed,) for seed in _seeds(parsed, 20)])


class Gait(VecEnvWrapper):
    """Its policy sees no place on the ground, and gives its targets about the stance."""

    def __init__(self, envs: Any, stance: Any) -> None:
        self._stance, self._unit = stance, envs.get_attr("max_action")[0]
        self._seen = slice(2, envs.get_attr("dynamics")[0].spec.states)
        super().__init__(envs, gym.spaces.Box(-np.inf, np.inf, (self._seen.stop - 2,)))

    def reset(self) -> Any:
        return self.venv.reset()[:, self._seen]

    def step_async(self, actions: Any) -> None:
        self.venv.step_async((self._stance + actions / 2) / self._unit)

    def step_wait(self) -> Any:
        observations, rewards, done, infos = self.venv.step_wait()
        for row in np.flatnonzero(done):
            infos[row]["terminal_observation"] = infos[row]["terminal_observation"][self._seen]
        return observations[:, self._seen], rewards, done, infos


class Rig:
    """The quadruped with its noisy sensors."""

    def __init__(self, robot: Quadruped) -> None:
        self.robot = robot

    def reset(self) -> Any:
        return self.robot.noisy(self.robot.reset()[None], self.robot.rng)[0]

    def step(self, u: Any) -> Any:
        return self.robot.noisy(self.robot.step(u)[None], self.robot.rng)[0]


def _quadruped(parsed: argparse.Namespace, seed: int) -> dict[str, Any]:
    robot, rng, steps = Quadruped(seed), np.random.default_rng(seed), round(5 / DT)
    (path := parsed.output / f"quadruped-{seed}.xml").write_text(robot.xml())
    fit = partial(neuroenvs.fit, robot.log(120, rng), robot=path, progress=False)
    twin, seconds = timed(saved_twin, parsed, f"quadruped-{seed}", fit, clock=time.process_time)
    drift, speed = 100 * robot.drift(twin, rng), twin.spec.space.velocities.start

    def fallen(x: Any) -> Any:
        return (x[:, 2] < twin.card.starts[0, 2] / 2) | (np.hypot(x[:, 4], x[:, 5]) > 0.35)

    def reward(x: Any, u: Any, _: Any) -> Any:
        astray = x[:, speed + 1] ** 2 + 4 * x[:, 6] ** 2 + 0.1 * np.square(u - robot.stance).sum(1)
        return 0.5 + np.minimum(x[:, speed], 2) - astray

    task = {"twin": twin, "reward": reward, "terminated": fallen, "max_episode_steps": steps + 1}
    act = _trained(
        parsed, Gait(NativeVecEnv("NeuroTwin-v0", ENVS, noise=True, **task), robot.stance), seed
    )

    def mean_speed(**keywords: Any) -> float:
        """An episode that ends in a fall goes no further."""
        envs, distances = (
            Gait(NativeVecEnv("NeuroTwin-v0", 1, **task, **keywords), robot.stance),
            [],
        )
        for _ in range(EPISODES):
            seen, place = envs.reset(), 0.0
            for _ in range(steps):
                seen, _, (done,), _ = envs.step(act(seen))
                if done:
                    break
                place = envs.get_attr("state")[0][0]
            distances.append(place)
        return float(np.mean(distances) / (steps * DT))

    return {
        "verdict": twin.verdict,
        "median drift, cm": float(np.median(drift)),
        "largest": float(drift.max()),
        "promised m/s": mean_speed(noise=True),
        "on the original": mean_speed(plant=Rig(robot)),
        "processor seconds to fit": seconds,
    }


def quadruped(parsed: argparse.Namespace) -> None:
    """From 2 minutes of noisy logs, and a file whose masses and gains are 30% off."""
    _report(parsed, _quadruped, [(seed,) for seed in _seeds(parsed, 3)])


if __name__ == "__main__":
    run_parts(
        __doc__,
        *(walkers, networks, creatures, trees, quadruped),
        envs={"nargs": "*"},
        first={"type": int, "default": 320},
        seeds={"type": int},
        workers={"type": int, "default": 2},
        imagined={"type": int, "default": 4_000_000, "help": "PPO's steps inside a twin"},
    )

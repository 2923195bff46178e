"""Clones of Gymnasium envs, and a quadruped from its logs, scored on the originals."""

from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.vec_env import VecNormalize

import neuroenvs
from benchmarks.measures import coverage, peak_megabytes, timed
from harness.records import Row
from harness.trial import Trial
from neuroenvs import Twin
from neuroenvs.agents import MPCAgent
from neuroenvs.cloning.settings import SETTINGS
from neuroenvs.cloning.sources import Live
from neuroenvs.identification.splits import lasting_split
from neuroenvs.identification.walkers.observations import paired
from neuroenvs.identification.walkers.planar import Identification
from neuroenvs.identification.walkers.search import flights
from neuroenvs.integrations.sb3 import NativeVecEnv
from tests.creatures import creature, has_tree

STEPS, ENVS, EPISODES, IMAGINED = 10_000, 128, 10, 4_000_000
PUBLISHED = {"HalfCheetah-v5": 6152, "Hopper-v5": 2247, "Walker2d-v5": 1270}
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


def _mean_return(
    trial: Trial, env: gym.Env[Any, Any], act: Any, reset: Any = int, episodes: int = EPISODES
) -> float:
    total, episodes = 0.0, trial.size(episodes, 1)
    for seed in range(episodes):
        (observation, _), done = env.reset(seed=seed), False
        reset()
        while not done:
            observation, reward, terminated, truncated, _ = env.step(act(observation))
            total, done = total + float(reward), terminated or truncated or trial.quick
    return total / episodes


def trained(trial: Trial, envs: Any) -> Any:
    """A function from an observation to PPO's likeliest action."""
    envs = VecNormalize(envs, gamma=PPO_SETTINGS["gamma"])
    policy = PPO("MlpPolicy", envs, seed=trial.seed, **PPO_SETTINGS).learn(trial.size(IMAGINED, 1))
    return lambda seen: policy.predict(envs.normalize_obs(seen), deterministic=True)[0]


def clone_of(trial: Trial, name: str, env: gym.Env[Any, Any], steps: int = STEPS) -> Twin:
    train = partial(neuroenvs.clone, env, steps, trial.seed, progress=False)
    return trial.shared_twin(f"{name}-{steps}-{trial.seed}", train)


def _timed_clone(
    trial: Trial, name: str, env: gym.Env[Any, Any], steps: int = STEPS
) -> tuple[Twin, Row]:
    (trial.scratch / f"{name}-{steps}-{trial.seed}.safetensors").unlink(missing_ok=True)
    twin, seconds = timed(clone_of, trial, name, env, steps)
    return twin, {"verdict": twin.verdict, "cloning, s": seconds, "MB": peak_megabytes()}


def _fresh_ppo(trial: Trial, name: str, env: gym.Env[Any, Any]) -> Row:
    twin, costs = _timed_clone(trial, name, env)
    act = trained(trial, NativeVecEnv("NeuroTwin-v0", trial.size(ENVS, 2), twin=twin))
    promised, got = (
        _mean_return(trial, own, act) for own in (gym.make("NeuroTwin-v0", twin=twin), env)
    )
    env.action_space.seed(trial.seed)
    random = _mean_return(trial, env, lambda _: env.action_space.sample())
    kept = (got - random) / (promised - random)
    return {
        "clone": twin.body.kind,
        "promised": promised,
        "got": got,
        "kept, %": 100 * kept,
        "kept 80%": kept >= 0.8,
        "good, yet under 70%": twin.verdict == "good" and kept < 0.7,
        "its own policy gets": _mean_return(trial, env, twin.policy),
    } | costs


def walkers(trial: Trial, env: str) -> Row:
    row = ensembles(trial, env)
    return row | {"got over the best published": row["got"] / PUBLISHED[env]}


def ensembles(trial: Trial, env: str) -> Row:
    return _fresh_ppo(trial, env, gym.make(env))


def creatures(trial: Trial) -> Row:
    env = creature(trial.seed)
    return _fresh_ppo(trial, "creature", trial.size(env, gym.make("Pendulum-v1")))


def trees(trial: Trial) -> Row:
    seed, steps = trial.seed, trial.size(STEPS, 600)
    live = Live(env := creature(seed), env, None, seed, steps)
    live.run(
        first := round(SETTINGS.random_share * steps), None, SETTINGS.longest_episode[0][1], int
    )
    live.survey(round(SETTINGS.survey_share * steps) - first, int)
    data = lasting_split(live.known().data)[0]
    tied = flights(data, paired(data), rng := np.random.default_rng(seed))
    fit = Identification(rng, int)
    found = fit.in_flight(tied, data)[1] if tied[1:] else next(iter(tied), None)
    right = bool(found) and has_tree(found.arrangement, found.parents, env)
    return {"joints": len(env.unwrapped.parents), "the right tree": right}


def classic(trial: Trial, env: str) -> Row:
    original, steps = gym.make(env), 3000 if env == "CartPole-v1" else 20_000
    twin, costs = _timed_clone(trial, env, original, steps)
    agent, score = (
        MPCAgent(gym.make("NeuroTwin-v0", twin=twin)),
        partial(_mean_return, trial, original),
    )
    row = {"`MPCAgent`": score(agent.act, agent.reset), "the policy alone": score(twin.policy)}
    if isinstance(original.action_space, gym.spaces.Box):
        settings = SAC_SETTINGS.get(env, {"learning_rate": 1e-3, "learning_starts": 500})
        sac = SAC("MlpPolicy", env, seed=trial.seed, **settings).learn(trial.size(steps, 1))
        row["SAC"] = score(lambda seen: sac.predict(seen, deterministic=True)[0])
        ours, theirs = row["`MPCAgent`"], row["SAC"]
        row["the agent beside SAC"] = 1 + (theirs - ours) / max(abs(ours), abs(theirs))
    fresh = neuroenvs.collect(original, trial.size(5000, 100), seed=trial.seed + 1)
    return row | {"90% bound covers, %": coverage(twin, fresh)} | costs

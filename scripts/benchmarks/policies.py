"""Policies that are trained in a twin, and run on the true system or on a rig in MuJoCo."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO, SAC, HerReplayBuffer
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecMonitor, VecNormalize

import neuroenvs
import sim_to_real as example
from benchmarks.measures import timed
from harness.records import Row
from harness.trial import Trial
from mujoco_rigs import DESIGNS, Rig
from neuroenvs import Twin
from neuroenvs.agents import MPCAgent
from neuroenvs.integrations.sb3 import NativeVecEnv

_TRIES, _LATER = 10, 1000  # Tries of each policy, and what is added to a seed for them.
_REACH = {"mass": 1.0, "length": [1.0], "target": "random", "max_episode_steps": 60}
_STEPS = {"Pendulum": 500_000, "BouncingBall": 1_000_000}


def transfer(trial: Trial, system: str, dtype: str) -> Row:
    def mean_return(policy: Any, kind: str, episodes: int) -> float:
        envs = VecMonitor(NativeVecEnv(f"{kind}{system}-v0", episodes))
        envs.seed(_LATER)
        return float(evaluate_policy(policy, envs, episodes)[0])

    envs = NativeVecEnv(f"Neuro{system}-v0", trial.size(128, 16), dtype=dtype)
    settings: Any = {"n_steps": 64, "batch_size": 1024, "n_epochs": 8, "seed": trial.seed}
    policy = PPO("MlpPolicy", VecNormalize(envs, norm_obs=False), 1e-3, **settings)
    seconds, episodes = timed(policy.learn, trial.size(_STEPS[system], 1))[1], trial.size(20, 1)
    twin, true = (mean_return(policy, kind, episodes) for kind in ("Neuro", "True"))
    return {
        "true return": true,
        "gap to the twin's, %": 100 * abs(true / twin - 1),
        "`MPCAgent`'s return": mean_return(
            MPCAgent(gym.make(f"Neuro{system}-v0")), "True", episodes
        ),
        "training, s": seconds,
    }


def rig_twin(trial: Trial, rig: str, seconds: int) -> Twin:
    def train() -> Twin:
        return trial.fit(example.record(Rig(DESIGNS[rig], trial.seed), seconds, trial.seed))

    return trial.shared_twin(f"{rig}-{seconds}-{trial.seed}", train)


def rigs(trial: Trial, rig: str, seconds: int = 60, randomize: bool = True) -> Row:
    twin = rig_twin(trial, rig, seconds)
    plant, later = Rig(DESIGNS[rig], _LATER + trial.seed), _LATER + trial.seed
    task, realism = example.task(twin, plant), example.REALISM | {"randomize": randomize}
    ppo, took = timed(example.train, task, trial.size(example.STEPS, 1), trial.seed, **realism)
    promised, tries = example.promised(ppo, task, later, **realism), trial.size(_TRIES, 1)
    with gym.make("NeuroTwin-v0", plant=plant, max_episode_steps=example.EPISODE, **task) as real:
        gained, held = example.tries(ppo, real, plant, tries)
    return {
        "tries held, of 10": held,
        "the rig's return": gained,
        "above the twin's, %": 100 * (gained / promised - 1),
        "training, s": took,
    }


def scarce_data(trial: Trial, randomize: bool, rig: str) -> Row:
    return rigs(trial, rig, 10, randomize)


def widening(trial: Trial, rig: str, seconds: int) -> Row:
    twin, row, draws = rig_twin(trial, rig, seconds), {}, trial.size(60, 3)
    test = example.record(
        Rig(DESIGNS[rig], _LATER + trial.seed), trial.size(60, 10), _LATER + trial.seed
    )
    windows = [
        (x[t : t + 101], u[t : t + 100])
        for x, u in zip(test.states, test.actions, strict=True)
        for t in range(0, 400, 50)
    ]
    n = twin.spec.coordinates
    for widened in (False, True):
        drawn = twin.sample_parameters(draws, widened=widened)
        twins = [twin.with_parameters({k: v[i] for k, v in drawn.items()}) for i in range(draws)]
        starts = np.array([twin.estimate(x[:51, :n], u[:50]) for x, u in windows])
        actions, ends = np.array([u[50:] for _, u in windows]), [x[-1, :n] for x, _ in windows]
        ranges = np.nanpercentile(
            [t.rollout(starts, actions)[:, -1, :n] for t in twins], [5, 95], 0
        )
        inside = (ranges[0] <= ends) & (ends <= ranges[1])
        row["the widened one, %" if widened else "the posterior covers, %"] = 100 * inside.mean()
    return row


def reaching(trial: Trial, method: str) -> Row:
    act, truth, seconds = {"hindsight replay": _hindsight, "backpropagation": _backpropagation}[
        method
    ](trial)
    reached = 0
    for k in range(trial.size(_TRIES, 1)):
        (observation, info), ended = truth.reset(seed=_LATER + _TRIES * trial.seed + k), False
        while not ended:
            observation, _, _, ended, info = truth.step(act(observation))
        reached += info["is_success"]
    return {"reached, of 10": reached, "training, s": seconds}


def _hindsight(trial: Trial) -> tuple[Any, Any, float]:
    """HER, with a reward only at the goal, on a one-link pendulum's twin."""

    def near(x: Any, u: Any, goal: Any) -> Any:
        miss = np.hypot(2 * np.sin((x[:, 0] - goal[:, 0]) / 2), x[:, 1] - goal[:, 1])
        return -(miss > 0.03).astype(float)

    task = _REACH | {"goal_conditioned": True, "reward": near}
    twin = trial.fit(
        neuroenvs.sample(gym.make("TruePendulum-v0", **_REACH).unwrapped.dynamics, seed=trial.seed),
    )
    env = gym.make("NeuroPendulum-v0", twin=twin, **task)
    sac = SAC(
        "MultiInputPolicy", env, lambda left: 3e-3 * left, learning_starts=1000, gamma=0.95,
        train_freq=3, replay_buffer_class=HerReplayBuffer, policy_kwargs={"net_arch": [64, 64]},
        tau=0.02, seed=trial.seed,
    )  # fmt: skip
    took = timed(sac.learn, trial.size(40_000, 10))[1]
    truth = gym.make("TruePendulum-v0", **task)
    return lambda seen: sac.predict(seen, deterministic=True)[0], truth, took


def _backpropagation(trial: Trial) -> tuple[Any, Any, float]:
    """Short-horizon policy gradients through the shipped twin of the three-link pendulum."""
    torch.manual_seed(trial.seed)
    env = gym.make("NeuroPendulum-v0")
    world, size = neuroenvs.DifferentiableEnv(env), env.observation_space.shape[0]
    layers = torch.nn.Linear(size, 64), torch.nn.Tanh(), torch.nn.Linear(64, 3)
    policy = torch.nn.Sequential(*layers, torch.nn.Tanh())
    optimiser, updates = torch.optim.Adam(policy.parameters(), 0.01), trial.size(300, 1)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, updates)

    def train() -> None:
        state, observation = world.reset(32, trial.seed)
        for update in range(updates):
            state, observation = (
                world.reset(32) if update % 3 == 0 else (state.detach(), observation.detach())
            )
            total = 0
            for _ in range(30):
                state, observation, reward = world.step(state, policy(observation))
                total += reward.mean()
            optimiser.zero_grad()
            (-total).backward()
            torch.nn.utils.clip_grad_norm_(policy.parameters(), 1.0)
            optimiser.step(), schedule.step()

    took, truth = timed(train)[1], gym.make("TruePendulum-v0")
    return lambda seen: policy(torch.tensor(seen)).detach().numpy(), truth, took

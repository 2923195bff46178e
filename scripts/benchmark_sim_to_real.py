"""Train in a twin and run on MuJoCo rigs, and measure what the keywords for that cost and give."""

import argparse
import sys
from itertools import product
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from common import ROOT, each, race, run_parts, saved_twin, stepper, table, timed
from stable_baselines3 import SAC, HerReplayBuffer

import neuroenvs

sys.path.append(str(ROOT / "examples"))
import sim_to_real as example
from mujoco_rigs import DESIGNS, Rig

_TRIES, _LATER = 10, 1000  # Tries of each policy, and what is added to a seed for them.
_REACH = {"mass": 1.0, "length": [1.0], "target": "random", "max_episode_steps": 60}


def _twin(parsed: argparse.Namespace, name: str, seconds: int, seed: int) -> neuroenvs.Twin:
    data = example.record(Rig(DESIGNS[name], seed), seconds, seed)
    return saved_twin(
        parsed, f"{name}-{seconds}-{seed}", lambda: neuroenvs.fit(data, progress=False)
    )


def swing_up(
    parsed: argparse.Namespace, name: str, seconds: int, randomize: bool, seed: int
) -> list[Any]:
    twin, rig = _twin(parsed, name, seconds, seed), Rig(DESIGNS[name], _LATER + seed)
    task, realism = example.task(twin, rig), example.REALISM | {"randomize": randomize}
    ppo, took = timed(example.train, task, parsed.steps, seed, **realism)
    promised = example.promised(ppo, task, _LATER + seed, **realism)
    with gym.make("NeuroTwin-v0", plant=rig, max_episode_steps=example.EPISODE, **task) as real:
        gained, held = example.tries(ppo, real, rig, _TRIES)
    return [twin.verdict, held, promised, gained, 100 * (gained / promised - 1), took]


def _swing_ups(parsed: argparse.Namespace, seconds: int, *randomized: bool) -> None:
    seeds = range(parsed.seed, parsed.seed + parsed.seeds)
    cases = [(n, seconds, on, s) for on, s, n in product(randomized, seeds, parsed.rigs)]
    header = ["rig", "recorded, s", "randomize", "seed", "verdict", f"held, of {_TRIES}"]
    header += ["twin's return", "rig's return", "gap, %", "training, s"]
    found = zip(cases, each(parsed, swing_up, cases), strict=True)
    table(header, sorted([*case, *row] for case, row in found))


def transfer(parsed: argparse.Namespace) -> None:
    _swing_ups(parsed, 60, True)


def scarce(parsed: argparse.Namespace) -> None:
    _swing_ups(parsed, 10, True, False)


def covered(parsed: argparse.Namespace, name: str, seconds: int, seed: int) -> list[float]:
    """How often a new run's positions end a second within the middle 90% of drawn twins' own."""
    twin, found = _twin(parsed, name, seconds, seed), []
    test = example.record(Rig(DESIGNS[name], _LATER + seed), 60, _LATER + seed)
    windows = [
        (x[t : t + 101], u[t : t + 100])
        for x, u in zip(test.states, test.actions, strict=True)
        for t in range(0, 400, 50)
    ]
    n = twin.spec.coordinates
    for widened in (False, True):
        drawn = twin.sample_parameters(60, widened=widened)
        twins = [twin.with_parameters({k: v[i] for k, v in drawn.items()}) for i in range(60)]
        starts = np.array([twin.estimate(x[:51, :n], u[:50]) for x, u in windows])
        actions, ends = np.array([u[50:] for _, u in windows]), [x[-1, :n] for x, _ in windows]
        ranges = np.nanpercentile(
            [t.rollout(starts, actions)[:, -1, :n] for t in twins], [5, 95], 0
        )
        found.append(100 * np.mean((ranges[0] <= ends) & (ends <= ranges[1])))
    return [twin.card.errors["widening"], *found]


def widening(parsed: argparse.Namespace) -> None:
    cases = [*product(parsed.rigs, (10, 60), range(parsed.seed, parsed.seed + parsed.seeds))]
    found = zip(cases, each(parsed, covered, cases), strict=True)
    header = ["rig", "recorded, s", "seed", "factor", "posterior covers, %", "widened covers, %"]
    table(header, ([*case, *row] for case, row in found))


def speed(parsed: argparse.Namespace) -> None:
    rows, extras = [], {"randomize": True, "noise": True, "delay": (0, 1), "history": 3}
    for name in parsed.rigs:
        twin = _twin(parsed, name, 60, parsed.seed)
        envs = (gym.make_vec("NeuroTwin-v0", 4096, twin=twin, **own) for own in ({}, extras))
        plain, full = race(dict(enumerate(stepper(each, 302) for each in envs))).values()
        rows.append([name, 302 * 4096 / plain / 1e6, 302 * 4096 / full / 1e6, plain / full])
    table(["twin", "plain, million steps/s", "with the keywords", "ratio"], rows)


def pixels(parsed: argparse.Namespace) -> None:
    small = {"width": 84, "height": 84, "overlay": False}
    ids = {f"True{name}-v0": small for name in ("Pendulum", "Cradle", "Arm", "Block")}
    envs = {
        k: gym.make(k, render_mode="rgb_array", **v) for k, v in {"Pendulum-v1": {}, **ids}.items()
    }
    for env in envs.values():
        env.reset(seed=0)
    took = race({k: lambda env=env: [env.render() for _ in range(50)] for k, env in envs.items()})
    rows = ([k, 50 / seconds, took["Pendulum-v1"] / seconds] for k, seconds in took.items())
    table(["env", "frames/s", "times Pendulum-v1's"], rows)


def _reached(act: Any, env: gym.Env[Any, Any], seed: int) -> int:
    """The tries that end within the env's own distance of success."""
    count = 0
    for k in range(_TRIES):
        (observation, info), ended = env.reset(seed=_LATER + _TRIES * seed + k), False
        while not ended:
            observation, _, _, ended, info = env.step(act(observation))
        count += info["is_success"]
    return count


def hindsight(parsed: argparse.Namespace, seed: int) -> list[Any]:
    """HER, with a reward only at the goal, on a one-link pendulum's twin."""

    def near(x: Any, u: Any, goal: Any) -> Any:
        miss = np.hypot(2 * np.sin((x[:, 0] - goal[:, 0]) / 2), x[:, 1] - goal[:, 1])
        return -(miss > 0.03).astype(float)

    task = _REACH | {"goal_conditioned": True, "reward": near}
    twin = neuroenvs.fit(
        neuroenvs.sample(gym.make("TruePendulum-v0", **_REACH).unwrapped.dynamics, seed=seed),
        progress=False,
    )
    env = gym.make("NeuroPendulum-v0", twin=twin, **task)
    sac = SAC(
        "MultiInputPolicy", env, lambda left: 3e-3 * left, learning_starts=1000, gamma=0.95,
        train_freq=3, replay_buffer_class=HerReplayBuffer, policy_kwargs={"net_arch": [64, 64]},
        tau=0.02, seed=seed,
    )  # fmt: skip
    took = timed(sac.learn, 40_000)[1]
    truth = gym.make("TruePendulum-v0", **task)
    return [_reached(lambda seen: sac.predict(seen, deterministic=True)[0], truth, seed), took]


def backpropagation(parsed: argparse.Namespace, seed: int) -> list[Any]:
    """Short-horizon policy gradients through the shipped twin of the three-link pendulum."""
    torch.manual_seed(seed)
    env = gym.make("NeuroPendulum-v0")
    world, size = neuroenvs.DifferentiableEnv(env), env.observation_space.shape[0]
    layers = torch.nn.Linear(size, 64), torch.nn.Tanh(), torch.nn.Linear(64, 3)
    policy = torch.nn.Sequential(*layers, torch.nn.Tanh())
    optimiser, updates = torch.optim.Adam(policy.parameters(), 0.01), 300
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, updates)

    def train() -> None:
        state, observation = world.reset(32, seed)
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
    return [_reached(lambda seen: policy(torch.tensor(seen)).detach().numpy(), truth, seed), took]


def reaching(parsed: argparse.Namespace) -> None:
    seeds = [(seed,) for seed in range(parsed.seed, parsed.seed + parsed.seeds)]
    rows = (
        [run.__name__, seed, *row]
        for run in (backpropagation, hindsight)
        for (seed,), row in zip(seeds, each(parsed, run, seeds), strict=True)
    )
    table(["method", "seed", f"reached on the truth, of {_TRIES}", "training, s"], rows)


if __name__ == "__main__":
    run_parts(
        __doc__,
        *(transfer, scarce, widening, reaching, speed, pixels),
        rigs={"nargs": "+", "default": [*DESIGNS]},
        steps={"type": int, "default": example.STEPS},
        seed={
            "type": int,
            "default": 100,
            "help": "the first; those below 100 guided the defaults",
        },
        seeds={"type": int, "default": 3},
        workers={"type": int, "default": 2},
    )

"""Planners, always through the twin and scored on the true system, and beside their peers."""

import argparse
import time
import tracemalloc
from functools import partial
from itertools import product
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from common import race, run_parts, saved, table, timed
from pytorch_mppi import MPPI

import neuroenvs
from neuroenvs.agents import MPCAgent, plan
from neuroenvs.arrays import Array
from neuroenvs.envs.survey import survey
from neuroenvs.trust.pairs import episode
from tests.cases import PAPER_TARGET, PRESETS, dynamics
from tests.episodes import UPRIGHT, distances

SEEDS = range(20)
ACROBOT = {
    "mass": [1, 1],
    "coupling": "joint",
    "max_torque": [0, 20],
    "target": [np.pi, np.pi, 0, 0],
}
# The system, its keywords, the agent's settings, and the steps that must be within 0.05.
TASKS: dict[str, tuple[str, dict[str, Any], dict[str, Any], slice]] = {
    "random targets": ("Pendulum", {"target": "random"}, {}, slice(120, 150)),
    **{
        f"paper's task, {p}": (
            "Pendulum",
            {"preset": p, "max_torque": 10},
            {"arrive_at": 150},
            slice(149, 150),
        )
        for p in PRESETS
    },
    "ball": ("BouncingBall", {}, {"arrive_at": 150}, slice(149, 150)),
    "cradle": ("Cradle", {}, {"arrive_at": 150}, slice(149, 150)),
    **{
        f"swing-up, {p}": (
            "Pendulum",
            {"preset": p, "max_torque": 10, "target": UPRIGHT},
            {"arrive_at": 150},
            slice(149, 250),
        )
        for p in PRESETS
    },
    "swing-up, only the elbow driven": ("Pendulum", ACROBOT, {"arrive_at": 150}, slice(149, 250)),
    "swing-up, only the shoulder driven": (
        "Pendulum",
        ACROBOT | {"max_torque": [10, 0]},
        {"arrive_at": 150},
        slice(149, 250),
    ),
}


def attempts(
    system: str, keywords: dict[str, Any], settings: dict[str, Any], scored: slice
) -> list[list[float]]:
    twin = neuroenvs.fit(survey(system, keywords), progress=False) if "mass" in keywords else None
    runs = (
        timed(distances, system, keywords, seed, scored.stop, twin=twin, **settings)
        for seed in SEEDS
    )
    return [[found[scored].max(), seconds] for found, seconds in runs]


def tasks(parsed: argparse.Namespace) -> None:
    def row(name: str) -> list[Any]:
        misses, seconds = np.array(saved(parsed, f"task-{name}", attempts, *TASKS[name])).T
        return [name, np.sum(misses <= 0.05), np.median(misses), misses.max(), np.median(seconds)]

    table(
        ["task", "within 0.05, of 20", "median miss", "worst miss", "s an episode"], map(row, TASKS)
    )


def neural(_: argparse.Namespace) -> None:
    """The paper's task, through a twin that is fitted to the standard set."""

    def row(preset: str) -> list[Any]:
        truth = dynamics("TruePendulum-v0", preset=preset)
        data, test = (neuroenvs.sample(truth, seed=seed) for seed in (1, 2))
        twin, seconds = timed(neuroenvs.fit, data, "neural", progress=False)
        keywords = TASKS[f"paper's task, {preset}"][1]
        end = truth.rollout(np.zeros(6), plan(twin, np.zeros(6), PAPER_TARGET, 150, 10).actions)[-1]
        closed = distances("Pendulum", keywords, 0, 150, twin=twin, arrive_at=150)[-1]
        misses = float(np.linalg.norm(end - PAPER_TARGET)), float(closed)
        return [preset, 100 * neuroenvs.strict_error(twin, test), seconds, *misses]

    header = ["neural twin", "strict error, %", "fit, s", "miss, open loop", "closed loop"]
    table(header, map(row, PRESETS))


def gap(_: argparse.Namespace) -> None:
    def cost(kind: str, method: str) -> float:
        agent = MPCAgent(gym.make(f"{kind}Pendulum-v0"), method=method)
        env = gym.make("TruePendulum-v0", target="random")
        return -sum(step.reward for seed in SEEDS for step in episode(agent, env, seed)) / len(
            SEEDS
        )

    costs = {
        method: [cost(kind, method) for kind in ("Neuro", "True")]
        for method in ("shooting", "ilqr", "mppi")
    }
    rows = [(method, a, b, 100 * (a / b - 1)) for method, (a, b) in costs.items()]
    table(["method", "cost through the twin", "through the truth", "difference, %"], rows)


class PeerAgent:
    """pytorch-mppi with the env's cost, through the twin's compiled kernel, its fastest form."""

    def __init__(self, env: Any, temperature: float, noise: float) -> None:
        model, self.task, self.limit = env.dynamics, env.task, torch.tensor(env.max_action)
        self.reset = lambda: self.mppi.U.zero_()

        def step(x: torch.Tensor, u: torch.Tensor) -> torch.Tensor:
            return torch.from_numpy(
                model.outputs(x.numpy(), (u * self.limit).numpy()[:, None])[:, 0]
            )

        def cost(x: torch.Tensor, u: torch.Tensor) -> torch.Tensor:
            error = x - self.target
            return (2 - 2 * error[:, :3].cos() + 0.01 * error[:, 3:] ** 2 + 1e-3 * u * u).sum(1)

        one = torch.ones_like(self.limit)
        self.mppi = MPPI(
            step,
            cost,
            6,
            noise**2 * one.diag(),
            1000,
            20,
            lambda_=temperature,
            u_min=-one,
            u_max=one,
        )

    def act(self, observation: Array) -> Array:
        state, self.target = map(torch.tensor, self.task.decode(observation.astype(float)))
        return self.mppi.command(state).numpy()


def steps(_: argparse.Namespace) -> None:
    neural, env = gym.make("NeuroPendulum-v0").unwrapped, gym.make("TruePendulum-v0")

    def measured(agent: Any, seeds: range) -> list[float]:
        torch.manual_seed(0)
        cost, seconds = 0.0, []
        for seed in seeds:
            agent.reset()
            observation = env.reset(seed=seed)[0]
            for _ in range(150):
                action, spent = timed(agent.act, observation)
                observation, reward, *_ = env.step(action)
                cost -= float(reward) / len(seeds)
                seconds.append(1e3 * spent)
        return [*np.percentile(seconds, [50, 99]), cost]

    best = min(
        product((0.1, 1.0), (0.1, 0.3, 0.7)),
        key=lambda s: measured(PeerAgent(neural, *s), range(99, 100))[2],
    )
    agents = {m: MPCAgent(neural, method=m, horizon=20) for m in ("auto", "shooting", "mppi")}
    measured(agents["auto"], range(1))  # Loads the kernels.
    everyone = agents | {
        "pytorch-mppi, temperature {}, noise {}".format(*best): PeerAgent(neural, *best)
    }
    rows = ([name, *measured(agent, range(5))] for name, agent in everyone.items())
    table(["one step, of dt = 50 ms", "median, ms", "99th percentile, ms", "episode cost"], rows)


def horizon(_: argparse.Namespace) -> None:
    twin = dynamics("NeuroPendulum-v0", preset="nonuniform")

    def row(method: str) -> list[Any]:
        # A few iterations, so that both horizons take the same number.
        work = {
            str(n): partial(
                plan,
                twin,
                np.zeros(6),
                PAPER_TARGET,
                n,
                10,
                method=method,
                restarts=0,
                iterations=5,
            )
            for n in (150, 1500)
        }
        seconds, peaks = race(work, 5), []
        for call in work.values():
            tracemalloc.start()
            call()
            peaks.append(tracemalloc.get_traced_memory()[1] / 2**20)
            tracemalloc.stop()
        return [method, *(1e3 * s for s in seconds.values()), *peaks]

    table(
        ["five iterations", "ms, 150 steps", "ms, 1,500", "MB, 150", "MB, 1,500"],
        map(row, ("shooting", "ilqr", "mppi")),
    )


def arm(parsed: argparse.Namespace) -> None:
    env: Any = gym.make("TrueArm-v0", target="random").unwrapped

    def run(agent: MPCAgent, seed: int, steps: int = 150) -> tuple[float, list[float]]:
        """The worst joint's last miss, and each step's processor time."""
        agent.reset()
        observation, seconds = env.reset(seed=seed)[0], []
        for _ in range(steps):
            began = time.process_time()
            action = agent.act(observation)
            seconds.append(time.process_time() - began)
            observation = env.step(action)[0]
        return np.abs(env.state - env.target)[env.dynamics.spec.space.positions].max(), seconds

    def row(method: str) -> list[Any]:
        agent = MPCAgent(gym.make("NeuroArm-v0"), method=method)
        run(agent, 99, steps=2)  # Loads the kernels.
        misses, seconds = map(np.array, zip(*(run(agent, seed) for seed in SEEDS), strict=True))
        times = *np.percentile(1e3 * seconds, [50, 99]), np.median(1e3 * seconds[:, 0])
        in_time = 100 * np.mean(seconds < env.dynamics.dt)
        return [method, np.sum(misses <= 0.01), misses.max(), in_time, *times]

    heads = ["the arm, dt = 20 ms", "within 0.01 rad, of 20", "worst miss", "steps within dt, %"]
    table(
        [*heads, "median, ms", "99th percentile, ms", "first step, ms"],
        map(row, parsed.methods),
    )


if __name__ == "__main__":
    run_parts(
        __doc__,
        tasks,
        gap,
        steps,
        horizon,
        neural,
        arm,
        methods={"nargs": "+", "default": ["auto"]},
    )

"""Planners, always through the twin and scored on the true system, and beside their peers."""

import contextlib
from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any

import gymnasium as gym
import numpy as np
import torch

import neuroenvs
from benchmarks.control import RATE, rig_agent, rig_cost, rig_episode
from benchmarks.measures import race, timed
from benchmarks.planning_peers import FatropAgent, MppiAgent, autograd_plan, casadi_planner
from harness.records import Row
from harness.trial import Trial
from neuroenvs.agents import MPCAgent, plan
from neuroenvs.arrays import Array
from neuroenvs.envs.survey import survey
from tests.cases import PAPER_TARGET, PRESETS, dynamics
from tests.episodes import UPRIGHT, distances
from tests.rigs import TORQUES, Rig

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
    "arm": ("Arm", {"target": "random"}, {}, slice(149, 150)),
    "block": ("Block", {"target": "random"}, {}, slice(149, 150)),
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
METHODS = ("auto", "shooting", "ilqr")
FATROP = {
    "Pendulum": [(6, 2, 1e-2), (10, 2, 1e-3), (20, 2, 1e-3)],
    "Arm": [(25, 1, 1e-3)],
}
"""Fatrop's horizons, the stages of its integrator, and its tolerances."""


def tasks(trial: Trial, task: str) -> Iterator[Row]:
    system, keywords, settings, scored = TASKS[task]
    twin = trial.fit(survey(system, keywords)) if "mass" in keywords else None
    for seed in range(trial.seed, trial.seed + trial.size(20, 1)):
        found, seconds = timed(
            distances, system, keywords, seed, scored.stop, twin=twin, **settings
        )
        miss = found[scored].max()
        yield {"within 0.05": miss <= 0.05, "miss": miss, "ms a step": 1e3 * seconds / scored.stop}


def plans(trial: Trial) -> Iterator[Row]:
    trial.keep_to_one_core()
    twin, truth = (dynamics(f"{k}Pendulum-v0", preset="nonuniform") for k in ("Neuro", "True"))

    def ours(method: str) -> Array:
        return plan(twin, np.zeros(6), PAPER_TARGET, 150, 10, method=method).actions

    def true_cost(u: Array) -> float:
        return 1e-7 * np.sum(u**2) + np.sum((truth.rollout(np.zeros(6), u)[-1] - PAPER_TARGET) ** 2)

    work = {method: partial(ours, method) for method in METHODS}
    goal, tolerances = true_cost(ours("auto")), {}
    solvers = trial.size(
        [("fatrop", True), ("ipopt", True), ("fatrop", False)], [("fatrop", False)]
    )
    for solver, jit in solvers:
        for tolerance in (1e-3, 1e-4, 3e-5, 1e-5, 3e-6, 1e-6, 3e-7, 1e-7)[: trial.size(None, 1)]:
            planner = partial(casadi_planner, truth, PAPER_TARGET, solver, 1, tolerance)
            if true_cost(planner(False)()) <= goal:
                break
        with contextlib.chdir(trial.scratch):
            name = f"{solver}, {'compiled' if jit else 'interpreted'}"
            work[name], tolerances[name] = planner(jit), tolerance
    found = {name: (seconds, work[name]()) for name, seconds in race(trial, work, 9).items()}
    if not trial.quick:
        found["torch's L-BFGS"] = timed(autograd_plan, neuroenvs.as_torch(twin), PAPER_TARGET)[::-1]
    for name, (seconds, actions) in found.items():
        peer = name not in METHODS
        yield {
            "planner": name if peer else f'`plan(method="{name}")`',
            "ms": 1e3 * seconds,
            "over our default": seconds / found["auto"][0] if peer else None,
            "true cost": true_cost(actions),
            "tolerance": tolerances.get(name),
        }


def mpc_steps(trial: Trial, system: str) -> Iterator[Row]:
    trial.keep_to_one_core()
    env, rate = Rig(system).env(), RATE * np.array(TORQUES[system])
    agents: dict[str, Any] = {"MPCAgent": rig_agent(trial, system, False, True)}
    with contextlib.chdir(trial.scratch):
        for each in FATROP[system][: trial.size(None, 1)]:
            agents[f"fatrop, horizon {each[0]}"] = FatropAgent(
                env, rate, *each, jit=not trial.quick
            )
    seconds, costs = ({name: list[float]() for name in agents} for _ in range(2))
    for agent in [*agents.values()][: trial.size(None, 0)]:
        rig_episode(system, agent, 0, False)  # Loads the kernels.
    for seed in range(trial.seed, trial.seed + trial.size(6, 1)):
        for name, agent in agents.items():
            run, target, _ = rig_episode(system, agent, seed, False)
            seconds[name] += list(getattr(agent, "seconds", run.seconds)[1 - len(run.seconds) :])
            costs[name].append(rig_cost(system, run, target))
    for name in agents:
        over = np.mean(seconds[name]) / np.mean(seconds["MPCAgent"])
        yield {
            "controller": name,
            "ms a step": 1e3 * np.mean(seconds[name]),
            "over ours": None if name == "MPCAgent" else over,
            "cost above ours, %": 100 * (np.mean(costs[name]) / np.mean(costs["MPCAgent"]) - 1),
        }


def mpc_methods(trial: Trial) -> Iterator[Row]:
    twin, env = gym.make("NeuroPendulum-v0").unwrapped, gym.make("TruePendulum-v0")
    steps = trial.size(150, 2)

    def measured(agent: Any, seeds: range) -> Row:
        torch.manual_seed(0)
        cost, seconds = 0.0, []
        for seed in seeds:
            agent.reset()
            observation = env.reset(seed=seed)[0]
            for _ in range(steps):
                action, spent = timed(agent.act, observation)
                observation, reward, *_ = env.step(action)
                cost -= float(reward) / len(seeds)
                seconds.append(1e3 * spent)
        usual, slow = np.percentile(seconds, [50, 99])
        return {"median, ms": usual, "99th percentile, ms": slow, "episode cost": cost}

    peers = (MppiAgent(twin, *each) for each in product((0.1, 1.0), (0.1, 0.3, 0.7)))
    agents = {
        f'`method="{m}"`': MPCAgent(twin, method=m, horizon=20)
        for m in ("auto", "shooting", "mppi")
    }
    agents["pytorch-mppi"] = min(peers, key=lambda peer: measured(peer, range(1))["episode cost"])
    for name, agent in agents.items():
        measured(agent, range(1))  # Loads the kernels.
        yield {"planner": name} | measured(agent, range(trial.seed, trial.seed + 5))

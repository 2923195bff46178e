"""Steps through the public interface, beside peers in the same run. Run nothing else meanwhile."""

import argparse
from functools import partial
from typing import Any

import gymnasium as gym
import mujoco.batch
import mujoco.rollout
import numpy as np
import torch
from common import race, run_parts, saved_twin, stepper, table
from peers import scipy_step, usual_mlp

import neuroenvs
from neuroenvs.envs.survey import survey
from tests.cases import dynamics
from tests.reference import MujocoChain

BATCH, EPISODE = 4096, 151  # An episode and its reset.
ENVS = [
    (f"{kind}{system}-v0", keywords)
    for system, keywords in [
        ("Pendulum", {}),
        ("BouncingBall", {}),
        ("Cradle", {}),
        ("Cradle", {"balls": 5}),
    ]
    for kind in ("True", "Neuro")
]


def label(env_id: str, keywords: dict[str, Any]) -> str:
    return " ".join([env_id, *(f"{key}={value}" for key, value in keywords.items())])


def peers(_: argparse.Namespace) -> None:
    ours = {i: gym.make_vec(i, BATCH) for i in ("TruePendulum-v0", "NeuroPendulum-v0")}
    ours["the neural twin"] = gym.make_vec("NeuroPendulum-v0", BATCH, twin="neural")
    work = {name: stepper(env, EPISODE) for name, env in ours.items()}
    stepper(env := gym.make_vec("TruePendulum-v0", BATCH), 75)()  # The peers start in mid-episode.
    x, u, truth = env.state, env.action_space.sample() * env.max_action, env.dynamics
    chain = MujocoChain(truth)
    mlp = usual_mlp(6, 3)
    inputs = torch.tensor(np.hstack([x, u])).float()
    batch = mujoco.batch.Batch(chain.model, BATCH, nthread=1)
    batch.qpos, batch.qvel = np.diff(x.reshape(-1, 2, 3), prepend=0).swapaxes(0, 1)
    batch.ctrl = u
    counts = dict.fromkeys(ours, EPISODE * BATCH)
    for name, count, call in [
        ("MuJoCo rollout", BATCH, lambda: chain.step(x, u)),
        ("MuJoCo batch", BATCH, lambda: batch.step(nstep=10)),
        ("4×200 MLP", 10 * BATCH, lambda: [mlp(inputs) for _ in range(10)]),
        (
            "SciPy RK45",
            500,
            lambda: [scipy_step(truth, a, b) for a, b in zip(x[:500], u, strict=False)],
        ),
    ]:
        work[name], counts[name] = call, count
    each = {name: 1e6 * s / counts[name] for name, s in race(work).items()}
    rows = [(name, t, *(t / each[i] for i in ours)) for name, t in each.items()]
    ratios = (f"time over the {each}'s" for each in ("truth", "twin", "neural twin"))
    table(["4,096 envs", "µs a step", *ratios], rows)


def threads(_: argparse.Namespace) -> None:
    def row(env_id: str, keywords: dict[str, Any]) -> list[Any]:
        envs = {str(n): gym.make_vec(env_id, BATCH, threads=n, **keywords) for n in (1, 2)}
        # Short turns over five whole episodes, since a core's speed may drift within a second.
        turns = {n: stepper(env, 16) for n, env in envs.items()}
        one, two = race(turns, 5 * EPISODE // 16, np.mean).values()
        return [
            label(env_id, keywords),
            *(1e6 * s / BATCH / 16 for s in (one, two)),
            one / two,
        ]

    table(["4,096 envs", "µs a step", "on 2 threads", "speed-up"], (row(*env) for env in ENVS))


def pair_times(size: int, twin: Any = None, **keywords: Any) -> list[float]:
    envs = {
        "true": gym.make_vec("TruePendulum-v0", size, **keywords),
        "twin": gym.make_vec("NeuroPendulum-v0", size, twin=twin, **keywords),
    }
    seconds = race(
        {name: stepper(env, EPISODE) for name, env in envs.items()}, 1 if size > BATCH else 3
    )
    return [1e6 * s / size / EPISODE for s in seconds.values()]


def batches(_: argparse.Namespace) -> None:
    rows = ([size, *pair_times(size)] for size in (1, 16, 256, BATCH, 65_536))
    table(["envs", "truth, µs a step", "twin, µs a step"], rows)


def links(parsed: argparse.Namespace) -> None:
    def row(n: int) -> list[Any]:
        keywords = {"mass": [1.0] * n}
        train = partial(neuroenvs.fit, survey("Pendulum", keywords), progress=False)
        twin = saved_twin(parsed, f"links-{n}", train)
        test = neuroenvs.sample(dynamics("TruePendulum-v0", **keywords), 1000, seed=9)
        return [n, *pair_times(256, twin, **keywords), 100 * neuroenvs.strict_error(twin, test)]

    table(
        ["links, 256 envs", "truth, µs a step", "twin, µs a step", "twin's strict error, %"],
        map(row, (1, 2, 4, 8, 16)),
    )


if __name__ == "__main__":
    run_parts(__doc__, peers, threads, batches, links)

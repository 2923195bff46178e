"""Timings and errors that several benchmarks take."""

import resource
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from harness.records import Row
from harness.trial import Trial
from neuroenvs import Trajectories, Twin
from neuroenvs.arrays import Array

HISTORY = 50
"""The measured rows that start a free run."""
Simulator = Callable[[Array, Array], Array]
"""From the first rows of an output, and all inputs of a record, to the output's other rows."""
Work = dict[str, tuple[Callable[[], Any], int]]
"""Calls by name, each with the number of steps that it takes."""


def timed(work: Callable[..., Any], *arguments: Any, **keywords: Any) -> tuple[Any, float]:
    """A call's result, and the seconds that it took."""
    began = time.perf_counter()
    return work(*arguments, **keywords), time.perf_counter() - began


def fitted(trial: Trial, data: Trajectories, *model: Any, **keywords: Any) -> tuple[Any, Row]:
    """A twin, and the columns that every fit reports."""
    twin, seconds = timed(trial.fit, data, *model, **keywords)
    return twin, {"verdict": twin.verdict, "fit, s": seconds, "MB": peak_megabytes()}


def peak_megabytes() -> float:
    """The most memory that this process has held."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def race(trial: Trial, calls: dict[str, Callable[[], Any]], rounds: int = 7) -> dict[str, float]:
    """The median seconds of each call, after a warm-up, in turns so that drift hits all alike."""
    times = [[timed(c)[1] for c in calls.values()] for _ in range(trial.size(rounds + 1, 1))]
    return dict(zip(calls, np.median(times[-rounds:], axis=0).tolist(), strict=True))


def ratios(trial: Trial, ours: Work, peers: Work, rounds: int = 7) -> Iterator[Row]:
    """A row for each contender, with its time for a step, and a peer's over each of ours."""
    work = ours | peers
    seconds = race(trial, {name: call for name, (call, _) in work.items()}, rounds)
    each = {name: 1e9 * seconds[name] / steps for name, (_, steps) in work.items()}
    for name, own in each.items():
        over = {f"over {key}": own / each[key] for key in ours if name in peers}
        yield {"simulator": name, "ns a step": own} | over


def stepper(envs: Any, steps: int) -> tuple[Callable[[], None], int]:
    """A call that steps a vector env under random actions, and its count of single steps."""
    envs.reset(seed=0)
    envs.action_space.seed(0)
    actions = [envs.action_space.sample() for _ in range(min(steps, 16))]

    def work() -> None:
        for t in range(steps):
            envs.step(actions[t % len(actions)])

    return work, steps * envs.num_envs


def rms(errors: Array) -> float:
    return float(np.sqrt(np.square(errors).mean()))


def coverage(twin: Twin, test: Trajectories) -> float:
    """The percentage of one-step errors that the twin's 90% bound covers."""
    x, u, after = test.transitions()
    errors = np.linalg.norm(twin.step(x, u) - after, axis=1)
    return 100 * float(np.mean(errors <= twin.uncertainty(x, u)))


def simulator(twin: Twin) -> Simulator:
    """A twin's free run of its first output, from its estimate of the state."""

    def simulate(history: Array, actions: Array) -> Array:
        past, future = np.split(actions, [len(history) - 1])
        return twin.rollout(twin.estimate(history[:, None], past), future)[1:, 0]

    return simulate


def free_run(simulate: Simulator, record: Trajectories) -> tuple[Array, Array]:
    """The predicted and the recorded first output, over the rows after a record's history."""
    (states,), (actions,) = record.states, record.actions
    return simulate(states[:HISTORY, 0], actions), states[HISTORY:, 0]


def free_run_rmse(simulate: Simulator, record: Trajectories) -> float:
    """The RMSE of a free run, which is infinite if it diverges."""
    with np.errstate(all="ignore"):
        rmse = rms(np.subtract(*free_run(simulate, record)))
    return rmse if np.isfinite(rmse) else np.inf

"""What the benchmark scripts share: options, timing, saved results and tables."""

import argparse
import json
import resource
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from neuroenvs import Trajectories, Twin, load
from neuroenvs.arrays import Array

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT))  # For the references and helpers in tests/.

HISTORY = 50
"""The measured rows that start a free run."""
Simulator = Callable[[Array, Array], Array]
"""From the first rows of an output, and all inputs of a record, to the output's other rows."""


def options(
    description: str | None, parts: Sequence[str], **extra: dict[str, Any]
) -> argparse.Namespace:
    """Parse which parts to run, and limit torch and BLAS to the threads asked for."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", default=list(parts), help=f"of {', '.join(parts)}")
    parser.add_argument("--output", type=Path, default=ROOT / "results")
    parser.add_argument(
        "--resume", action="store_true", help="reuse the runs saved in the output folder"
    )
    parser.add_argument("--threads", type=int, default=1)
    for name, settings in extra.items():
        parser.add_argument(f"--{name}", **settings)
    parsed = parser.parse_args()
    if unknown := set(parsed.parts) - set(parts):
        parser.error(f"unknown parts: {', '.join(unknown)}")
    parsed.output.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(parsed.threads)
    threadpool_limits(parsed.threads)
    return parsed


def run_parts(
    description: str | None, *parts: Callable[[argparse.Namespace], None], **extra: dict[str, Any]
) -> None:
    """Run the functions that the command line names, or all of them."""
    named = {part.__name__: part for part in parts}
    parsed = options(description, list(named), **extra)
    for name in parsed.parts:
        named[name](parsed)


def saved(parsed: argparse.Namespace, name: str, run: Callable[..., Any], *arguments: Any) -> Any:
    """The JSON result of a long run, which is kept so that `--resume` can skip it."""
    path = parsed.output / f"{name}.json"
    if not (parsed.resume and path.exists()):
        path.write_text(json.dumps(run(*arguments), default=lambda value: value.tolist()))
    return json.loads(path.read_text())


def each(parsed: argparse.Namespace, run: Any, cases: list[tuple[Any, ...]]) -> list[Any]:
    """The `saved` results of `run(parsed, *case)`, from `--workers` processes of one thread."""
    with ProcessPoolExecutor(parsed.workers, get_context("spawn")) as pool:
        return list(pool.map(partial(_one, parsed, run), cases))


def _one(parsed: argparse.Namespace, run: Any, case: tuple[Any, ...]) -> Any:
    torch.set_num_threads(1), threadpool_limits(1), warnings.simplefilter("ignore")
    return saved(parsed, "-".join(map(str, [run.__name__, *case])), run, parsed, *case)


def saved_twin(parsed: argparse.Namespace, name: str, train: Callable[[], Twin]) -> Twin:
    """Like `saved`, for a twin."""
    path = parsed.output / f"{name}.safetensors"
    if not (parsed.resume and path.exists()):
        train().save(path)
    return load(path)


def timed(
    work: Callable[..., Any], *arguments: Any, clock: Any = time.perf_counter, **keywords: Any
) -> tuple[Any, float]:
    """A call's result, and the seconds that it took."""
    began = clock()
    return work(*arguments, **keywords), clock() - began


def race(
    contenders: dict[str, Callable[[], Any]], rounds: int = 7, middle: Any = np.median
) -> dict[str, float]:
    """The typical seconds of each call, after a warm-up, in turns so that drift hits all alike."""
    times = [[timed(work)[1] for work in contenders.values()] for _ in range(rounds + 1)]
    return dict(zip(contenders, middle(times[1:], axis=0).tolist(), strict=True))


def stepper(env: Any, steps: int, size: float = 1.0) -> Callable[[], None]:
    """A call that takes steps of a vector env, under random actions of up to `size`."""
    env.reset(seed=0)
    env.action_space.seed(0)
    actions = [size * env.action_space.sample() for _ in range(min(steps, 16))]

    def work() -> None:
        for t in range(steps):
            env.step(actions[t % len(actions)])

    return work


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
        rmse = np.sqrt(np.mean(np.square(np.subtract(*free_run(simulate, record)))))
    return float(rmse) if np.isfinite(rmse) else np.inf


def peak_megabytes() -> float:
    """The most memory that this process has held."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def spread(values: Iterable[float], digits: int = 2) -> str:
    """The median, and the range in brackets."""
    low, middle, high = (
        float(f"{v:.{digits}g}") for v in np.percentile(list(values), [0, 50, 100])
    )
    return f"{middle:g} ({low:g} to {high:g})"


def table(header: Sequence[str], rows: Iterable[Sequence[Any]], path: Path | None = None) -> None:
    """Print a Markdown table as its rows arrive, and write it to `path`."""
    lines = []

    def emit(cells: Sequence[Any]) -> None:
        texts = (f"{float(f'{c:.3g}'):g}" if isinstance(c, float) else str(c) for c in cells)
        lines.append(f"| {' | '.join(texts)} |")
        print(lines[-1], flush=True)

    print()
    emit(header)
    emit(["---"] * len(header))
    for row in rows:
        emit(row)
    if path:
        path.write_text("\n".join(lines) + "\n")

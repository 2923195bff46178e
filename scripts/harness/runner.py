"""Runs benchmarks in worker processes, and stores each result as it arrives."""

import importlib
import json
import multiprocessing
import os
import sys
import time
import traceback
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any, NamedTuple

from harness.catalogue import Benchmark, Case
from harness.records import Record, Records, code_digest, commit, machine
from harness.trial import Absent, Trial

_PEERS = {
    "casadi": "casadi",
    "envpool": "envpool",
    "gymnasium": "gymnasium",
    "gymnax": "gymnax",
    "jax": "jax",
    "mujoco": "mujoco",
    "numpy": "numpy",
    "pandas": "pandas",
    "pinocchio": "pin",
    "pytorch_mppi": "pytorch-mppi",
    "scipy": "scipy",
    "stable_baselines3": "stable-baselines3",
    "sysidentpy": "sysidentpy",
    "torch": "torch",
    "yaml": "pyyaml",
}
"""The distribution of each peer's module. A run stores the versions of those that it imported."""
_SPAWN = multiprocessing.get_context("spawn")


class Run(NamedTuple):
    benchmark: Benchmark
    case: Case
    trial: Trial

    def __str__(self) -> str:
        given = self.case | {"seed": self.trial.seed}
        return f"{self.benchmark.name}({', '.join(f'{k}={v!r}' for k, v in given.items())})"


def run_all(runs: list[Run], records: Records, code: str, workers: int) -> int:
    """Measure and store the runs, and return how many of them failed."""
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ[name] = "1"
    os.environ["SDL_VIDEODRIVER"] = "dummy"
    origin, failures = {"commit": commit(), "code": code, "machine": machine()}, 0
    timed = [run for run in runs if run.benchmark.alone and not run.trial.quick]
    others = [run for run in runs if run not in timed]
    for done, (run, outcome) in enumerate(_outcomes([(others, workers), (timed, 1)]), 1):
        if isinstance(outcome, Absent):
            said = f"skipped, as {outcome}"
        elif isinstance(outcome, BaseException):
            failures += 1
            said = "FAILED\n" + "".join(traceback.format_exception(outcome))
        elif not run.trial.quick and code_digest() != code:
            sys.exit("the package's code changed during the run: run the same command again")
        else:
            date = datetime.now(UTC).isoformat(timespec="seconds")
            what = {"benchmark": run.benchmark.name, "seed": run.trial.seed, "case": run.case}
            records.add(Record(**what, **outcome, **origin, date=date))
            said = f"{outcome['seconds']:.0f} s"
        print(f"[{done}/{len(runs)}] {run}: {said}", flush=True)
    return failures


def _outcomes(batches: list[tuple[list[Run], int]]) -> Iterator[tuple[Run, Any]]:
    """Each run with its result or its exception. Batches run in turn, on so many workers each."""
    for runs, workers in batches:
        if not runs:
            continue
        quick = runs[0].trial.quick
        pool = ProcessPoolExecutor(workers, _SPAWN) if quick else ThreadPoolExecutor(workers)
        try:
            futures = {pool.submit(_measure if quick else _isolated, run): run for run in runs}
            for future in as_completed(futures):
                yield futures[future], future.exception() or future.result()
        finally:
            pool.shutdown(cancel_futures=True)


def _isolated(run: Run) -> dict[str, Any]:
    """Measure in a new process, whose peak memory, imports and crash are this run's alone."""
    with ProcessPoolExecutor(1, _SPAWN) as process:
        return process.submit(_measure, run).result()


def _measure(run: Run) -> dict[str, Any]:
    warnings.simplefilter("ignore")
    module, name = run.benchmark.function.split(".")
    began = time.perf_counter()
    try:
        found = getattr(importlib.import_module(f"benchmarks.{module}"), name)(
            run.trial, **run.case
        )
        rows = [found] if isinstance(found, dict) else [*found]
    except ModuleNotFoundError as error:
        if str(error.name).partition(".")[0] not in _PEERS:
            raise
        raise Absent(f"the peer {error.name} is not installed") from None
    return {
        "rows": json.loads(json.dumps(rows, default=lambda value: value.item())),
        "seconds": round(time.perf_counter() - began, 1),
        "peers": {own: version(own) for key, own in _PEERS.items() if sys.modules.get(key)},
    }

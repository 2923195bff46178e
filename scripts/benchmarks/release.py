"""Today's code beside the previous release, which runs in processes of its own."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym

from benchmarks import recordings
from benchmarks.measures import race, stepper
from harness.catalogue import ROOT
from harness.records import Row
from harness.trial import Trial
from tests.cases import python

_EPISODES = """
import sys, gymnasium as gym, neuroenvs
envs = gym.make_vec("NeuroPendulum-v0", int(sys.argv[1]))
envs.reset(seed=0), envs.action_space.seed(0)
actions = [envs.action_space.sample() for _ in range(16)]
for _ in sys.stdin:
    for t in range(151):
        envs.step(actions[t % 16])
    print(flush=True)
"""
_FIRST_STEP = """
import gymnasium as gym
env = gym.make("neuroenvs:NeuroPendulum-v0")
env.reset(), env.step([0, 0, 0])
"""
_FIT = """
import json, sys, time, neuroenvs
paths, keywords = json.loads(sys.argv[2])
data = neuroenvs.read_log(paths, **keywords)
began = time.perf_counter()
if sys.argv[1] == "fit":
    neuroenvs.fit(data, progress=False)
print(time.perf_counter() - began)
"""


_LOGS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "heater": (
        "tclab",
        "*_run_2.csv",
        {"outputs": "T1", "actions": "Q1", "time": "Time", "time_unit": "s", "dt": 1},
    ),
    "tanks": (
        "cascaded-tanks",
        "*.csv",
        {"positions": "yEst", "actions": "uEst", "angles": [], "dt": 4},
    ),
    "propeller": (
        "propeller-arm",
        "sinal[13]*.csv",
        {"positions": "Saida_y", "actions": "Controle_u", "time": "Tempo_s", "degrees": True},
    ),
    "EMPS": (
        "emps",
        "DATA_EMPS.mat",
        {"positions": "qm", "actions": "vir", "angles": [], "dt": 0.005},
    ),
    "double pendulum": (
        "double-pendulum-rig",
        "sysid_*.csv",
        recordings.RIG_COLUMNS | {"dt": 0.01},
    ),
}
"""Each recording's folder and files, and the keywords with which both versions read them."""


def _variables(root: Path, cache: Path | str) -> dict[str, str]:
    """Those of a process that may use every core, as the release's libraries do by themselves."""
    usual = {k: v for k, v in os.environ.items() if not k.endswith("_NUM_THREADS")}
    return usual | {"PYTHONPATH": str(root), "NEUROENVS_CACHE": str(cache)}


def release_steps(trial: Trial) -> Iterator[Row]:
    trial.keep_to_one_core()
    folder, size = trial.release(), trial.size(4096, 8)
    pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": folder}
    command = [sys.executable, "-c", _EPISODES, str(size)]
    with subprocess.Popen(command, env=_variables(folder, folder / "cache"), **pipes) as old:

        def episode() -> None:
            print(file=old.stdin, flush=True)
            if not old.stdout.readline():
                raise RuntimeError("the release's process has ended")

        for dtype in ("float64", "float32"):
            ours = stepper(gym.make_vec("NeuroPendulum-v0", size, dtype=dtype), 151)[0]
            now, then = race(trial, {"now": ours, "then": episode}, 15).values()
            yield {
                "work": f"an episode of 4,096 twins in {dtype}",
                "s": now,
                "the release's over that": then / now,
            }

    def first_step(root: Path, cached: bool) -> None:
        with tempfile.TemporaryDirectory() as empty:
            python(
                _FIRST_STEP, cwd=root, env=_variables(root, folder / "cache" if cached else empty)
            )

    for cached in trial.size((False, True), (True,)):
        now, then = race(
            trial, {str(k): partial(first_step, k, cached) for k in (ROOT, folder)}
        ).values()
        work = f"the first step of a process, with {'a full' if cached else 'an empty'} cache"
        yield {"work": work, "s": now, "the release's over that": then / now}


def release_fits(trial: Trial, recording: str) -> Row:
    folder, pattern, keywords = _LOGS[recording]
    log = json.dumps([sorted(map(str, trial.recording(folder).glob(pattern))), keywords])
    given, cache = (_FIT, trial.size("fit", "read"), log), trial.scratch / "kernels"
    now, then = (
        float(python(*given, cwd=root, env=_variables(root, cache), timeout=None))
        for root in (ROOT, trial.release())
    )
    return {"s": now, "the release's over that": then / now}

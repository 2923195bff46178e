"""This checkout beside an earlier commit, in turns, on one thread. Run nothing else meanwhile.

Each version runs in a process of its own, through the public interface alone.
"""

import argparse
import contextlib
import io
import os
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from common import ROOT, race, run_parts, table

WORKER = """
import sys, gymnasium as gym, numpy as np
from neuroenvs.agents import plan

def episodes(name, size=None, steps=151, **keywords):
    env = gym.make_vec(name, size, **keywords) if size else gym.make(name, **keywords)
    env.reset(seed=0), env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(16)]
    def work():
        for t in range(steps):
            if not size and t % 150 == 0:
                env.reset(seed=None if t else 0)
            env.step(actions[t % 16])
    return work

def planning(method):
    twin = gym.make("NeuroPendulum-v0", preset="nonuniform").unwrapped.dynamics
    target = [-np.pi / 2, -np.pi / 4, -np.pi / 4, 0, 0, 0]
    return lambda: [plan(twin, np.zeros(6), target, 150, 10, method=method) for _ in range(5)]

made = {}
for line in sys.stdin:
    if line not in made:
        made[line] = eval(line)
    made[line]()
    print(flush=True)
"""
# What a worker runs, and how many steps or plans that is.
WORK = {
    **{
        f"4,096 envs of {name}": (f"episodes({name!r}, 4096)", 4096 * 151)
        for system in ("Pendulum", "BouncingBall", "Cradle")
        for name in (f"True{system}-v0", f"Neuro{system}-v0")
    },
    **{
        f"one env of {name}": (f"episodes({name!r}, steps=6000)", 6000)
        for name in ("TruePendulum-v0", "NeuroPendulum-v0", "TrueBouncingBall-v0", "NeuroCradle-v0")
    },
    "one env of 32 links": ("episodes('TruePendulum-v0', steps=30, mass=[1] * 32)", 30),
    "64 envs of 32 links": ("episodes('TruePendulum-v0', 64, 10, mass=[1] * 32)", 640),
    **{f"the paper's plan, {m}": (f"planning({m!r})", 5) for m in ("shooting", "ilqr")},
}
MAKE = "import gymnasium as gym; env = gym.make('neuroenvs:Neuro{}-v0'); obs = env.reset()[0]; "
STARTS = {
    "first step of NeuroPendulum-v0": MAKE.format("Pendulum") + "env.step([0, 0, 0])",
    "first step of NeuroBouncingBall-v0": MAKE.format("BouncingBall") + "env.step([0])",
    "first action of MPCAgent": MAKE.format("Pendulum")
    + "from neuroenvs.agents import MPCAgent; MPCAgent(env).act(obs)",
}
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": ""}


@contextlib.contextmanager
def versions(commit: str) -> Iterator[dict[str, Path]]:
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
        yield {commit: Path(folder), "now": ROOT}


def warm(parsed: argparse.Namespace) -> None:
    def ask(worker: subprocess.Popen[bytes], line: str) -> None:
        worker.stdin.write(f"{line}\n".encode())
        assert worker.stdout.readline(), "a worker failed"

    with versions(parsed.commit) as folders, contextlib.ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        start = partial(
            subprocess.Popen, [sys.executable, "-c", WORKER], env=os.environ | ONE_THREAD, **pipes
        )
        workers = {name: stack.enter_context(start(cwd=path)) for name, path in folders.items()}

        def row(name: str) -> list[object]:
            line, count = WORK[name]
            old, new = race(
                {k: partial(ask, worker, line) for k, worker in workers.items()}
            ).values()
            return [name, 1e6 * old / count, 1e6 * new / count, old / new]

        table(["µs a step or a plan", *folders, "speed-up"], map(row, WORK))


def cold(parsed: argparse.Namespace) -> None:
    def run(code: str, folder: Path) -> None:
        with tempfile.TemporaryDirectory() as cache:
            variables = (
                os.environ
                | ONE_THREAD
                | dict.fromkeys(("NUMBA_CACHE_DIR", "NEUROENVS_CACHE"), cache)
            )
            subprocess.run(
                [sys.executable, "-c", code],
                cwd=folder,
                env=variables,
                check=True,
                capture_output=True,
            )

    def row(name: str) -> list[object]:
        work = {version: partial(run, STARTS[name], path) for version, path in folders.items()}
        old, new, torch = race(work | {"torch": partial(run, "import torch", ROOT)}, 3).values()
        return [name, old / torch, new / torch, new]

    with versions(parsed.commit) as folders:
        table(["with empty caches, over import torch", *folders, "s now"], map(row, STARTS))


if __name__ == "__main__":
    run_parts(__doc__, warm, cold, commit={"default": "e5e9b9b"})

"""Reading long logs: time and memory beside `pandas.read_csv`, and how time grows with size."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.csv
from common import race, run_parts, table

from neuroenvs import read_log

# Imports are not timed, but count towards the memory.
_CHILD = """
import json, time, pandas
from neuroenvs import read_log
began = time.perf_counter()
{}
print(json.dumps([time.perf_counter() - began, open("/proc/self/status").read()]))
"""


def log(rows: int, joints: int, jitter: bool = False, runs: int = 1) -> pd.DataFrame:
    """Sines at 1 kHz, with a position, a velocity and a torque for each joint."""
    t = 0.001 * (np.arange(rows) % (rows // runs))
    t += jitter * np.random.default_rng(0).uniform(0, 3e-4, rows)
    columns = {"t": t}
    for j in range(1, joints + 1):
        columns |= {f"q{j}": np.sin(j * t), f"v{j}": j * np.cos(j * t), f"tau{j}": np.cos(t + j)}
    return pd.DataFrame(columns)


def _apart(call: str) -> tuple[float, float]:
    """The median seconds of a call in three fresh processes, and the peak megabytes."""
    command = [sys.executable, "-c", _CHILD.format(call)]
    runs = [json.loads(subprocess.check_output(command)) for _ in range(3)]
    return np.median([seconds for seconds, _ in runs]), int(
        runs[0][1].split("VmHWM:")[1].split()[0]
    ) / 1024


def large(_: argparse.Namespace) -> None:
    """CSV files of 250 MiB."""
    rows = []
    for joints, jitter in ((7, False), (7, True), (1, False), (1, True)):
        with tempfile.TemporaryDirectory() as folder:
            size = len(log(10**5, joints, jitter).round(6).to_csv(index=False)) + 10**5
            path = Path(folder) / "log.csv"
            frame = log(250 * 2**20 * 10**5 // size, joints, jitter)
            pyarrow.csv.write_csv(pyarrow.table(frame.round(6)), path)
            peer = _apart(f"pandas.read_csv({str(path)!r})")[0]
            for velocities in ("v*", None):
                seconds, peak = _apart(f"read_log({str(path)!r}, 'q*', {velocities!r}, 'tau*')")
                kind = "logged" if velocities else "derived"
                rows.append(
                    [joints, jitter, kind, path.stat().st_size >> 20, seconds, seconds / peer, peak]
                )
    table(["joints", "jitter", "velocities", "MiB", "seconds", "over pandas", "peak MB"], rows)


def growth(_: argparse.Namespace) -> None:
    """Ten times the rows, and ten times the runs."""
    rows = []
    for name, sizes in (
        ("rows", [(10**5, 1), (10**6, 1)]),
        ("runs", [(50_000, 500), (500_000, 5000)]),
    ):
        with tempfile.TemporaryDirectory() as folder:
            calls = {}
            for count, runs in sizes:
                log(count, 2, runs=runs).to_csv(path := Path(folder) / f"{count}.csv", index=False)
                calls[path.name] = lambda path=path: read_log(path, "q*", actions="tau*")
            small, big = race(calls, 3).values()
            rows.append([name, small, big, big / small])
    table(["ten times the", "seconds", "then", "ratio"], rows)


if __name__ == "__main__":
    run_parts(__doc__, large, growth)

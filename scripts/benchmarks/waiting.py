"""How long a user waits: for a large log to be read, and for a fit to return after Ctrl-C."""

import json
import os
import signal
import tempfile
import threading
import time

import numpy as np
import pandas as pd
import pyarrow.csv

import neuroenvs
from benchmarks import recordings
from harness.records import Row
from harness.trial import Trial
from tests.cases import python

# Imports are not timed, but count towards the memory.
_CHILD = """
import json, time, pandas
from neuroenvs import read_log
began = time.perf_counter()
{}
print(json.dumps([time.perf_counter() - began, open("/proc/self/status").read()]))
"""


def _log(rows: int, joints: int, jitter: bool) -> pd.DataFrame:
    """Sines at 1 kHz, with a position, a velocity and a torque for each joint."""
    t = 0.001 * np.arange(rows) + jitter * np.random.default_rng(0).uniform(0, 3e-4, rows)
    columns = {"t": t}
    for j in range(1, joints + 1):
        columns |= {f"q{j}": np.sin(j * t), f"v{j}": j * np.cos(j * t), f"tau{j}": np.cos(t + j)}
    return pd.DataFrame(columns).round(6)


def _apart(call: str, repeats: int) -> tuple[float, float]:
    """The median seconds of a call in fresh processes, and the peak megabytes."""
    runs = [json.loads(python(_CHILD.format(call))) for _ in range(repeats)]
    peak = int(runs[0][1].split("VmHWM:")[1].split()[0]) / 1024
    return np.median([seconds for seconds, _ in runs]), peak


def reading(trial: Trial, joints: int, jitter: bool) -> Row:
    row_bytes, repeats = (
        len(_log(10**4, joints, jitter).to_csv(index=False)) / 10**4 + 2,
        trial.size(3, 1),
    )
    frame = _log(round(trial.size(250, 1) * 2**20 / row_bytes), joints, jitter)
    with tempfile.TemporaryDirectory() as folder:
        pyarrow.csv.write_csv(pyarrow.table(frame), path := f"{folder}/log.csv")
        peer = _apart(f"pandas.read_csv({path!r})", repeats)[0]
        seconds, peak = _apart(f"read_log({path!r}, 'q*', 'v*', 'tau*')", repeats)
    return {"s": seconds, "over `pandas.read_csv`'s": seconds / peer, "MB": peak}


def interrupts(trial: Trial, recording: str, after: float) -> Row:
    data = recordings.kuka(trial) if recording == "KUKA" else recordings.rig(trial)[0]
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    timer = threading.Timer(after, os.kill, (os.getpid(), signal.SIGINT))
    fit, due = neuroenvs.fit, time.perf_counter() + after
    timer.start()
    twin = fit(data, progress=False)
    timer.cancel()
    return {
        "s to return": time.perf_counter() - due if twin.card.errors.get("interrupted") else None
    }

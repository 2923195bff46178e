"""How long `fit` takes to return after Ctrl-C, on real recordings and with no cached kernels."""

import argparse
import multiprocessing
import os
import signal
import tempfile
import threading
import time
import warnings
from pathlib import Path
from typing import Any

import recordings
from common import ROOT, run_parts, table

import neuroenvs

MOMENTS = {"kuka": (1, 20, 70, 140), "rig": (3, 15), "tanks": (2, 8), "cube": (5, 30)}


def interrupted(folder: Path, name: str, seconds: float) -> list[Any]:
    """One fit, which is sent the signal after so many seconds."""
    load: Any = getattr(recordings, name, lambda folder: recordings.tosses(folder, name, 32, 0))
    data = load(folder)[0]
    with tempfile.TemporaryDirectory() as cache, warnings.catch_warnings(action="ignore"):
        os.environ["NEUROENVS_CACHE"] = cache
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
        timer = threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGINT))
        fit, due = neuroenvs.fit, time.perf_counter() + seconds
        timer.start()
        twin = fit(data, progress=False)
        timer.cancel()
        late = time.perf_counter() - due if twin.card.errors.get("interrupted") else "had finished"
    return [name, seconds, late, twin.card.model, twin.verdict]


def fits(parsed: argparse.Namespace) -> None:
    """Each in a new process."""
    cases = [(parsed.data, name, at) for name, moments in MOMENTS.items() for at in moments]
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        rows = (pool.apply(interrupted, case) for case in cases)
        table(["recording", "Ctrl-C at", "seconds to return", "model", "verdict"], rows)


if __name__ == "__main__":
    run_parts(__doc__, fits, data={"type": Path, "default": ROOT.parent / "shared" / "data"})

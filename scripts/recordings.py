"""How to read each public recording, as data to fit and data to test on.

docs/results.md gives their sources.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io

from neuroenvs import Trajectories, read_log

Halves = tuple[Trajectories, Trajectories]

RIG_COLUMNS: dict[str, Any] = {
    role: [f"{stem}_meas1", f"{stem}_meas2"]
    for role, stem in (("positions", "pos"), ("velocities", "vel"), ("actions", "tau"))
}


def cut(data: Trajectories, middle: int, end: int) -> Halves:
    """The steps before `middle`, and those from there to `end`, counted through the episodes."""
    edges = np.cumsum([0, *map(len, data.actions)])

    def between(first: int, last: int) -> Trajectories:
        a, b = (np.clip(step, edges[:-1], edges[1:]) - edges[:-1] for step in (first, last))
        return data.stretches([(e, a[e], b[e]) for e in range(len(a)) if a[e] < b[e]])

    return between(0, middle), between(middle, end)


def rig(folder: Path, left_out: str = "sysid_05") -> Halves:
    paths = sorted((folder / "double-pendulum-rig").glob("*.csv"))
    fitted, test = ([p for p in paths if (p.stem == left_out) == side] for side in (False, True))
    return read_log(fitted, **RIG_COLUMNS, dt=0.01), read_log(test, **RIG_COLUMNS, dt=0.01)


def disk(folder: Path) -> Halves:
    data = read_log(folder / "unbalanced-disk" / "disk.csv", "th", actions="u", dt=0.025)
    return cut(data, data.steps - 5000, data.steps)


def multi_arm(folder: Path) -> Halves:
    cells = scipy.io.loadmat(folder / "multi-arm" / "DoublePendulumDataForParameterEstimation.mat")
    fitted, test = (
        Trajectories.from_arrays([x.T for x in cells[name].ravel()], None, 0.001, [0, 1])
        for name in ("Y_id", "Y_vad")
    )
    return fitted, test


def video_in_degrees(folder: Path) -> Halves:
    data = read_log(folder / "lab-logs" / "tracker-degrees.txt", "θ")
    return cut(data, int(0.6 * data.steps), data.steps)


def short_video(folder: Path) -> Halves:
    data = read_log(folder / "lab-logs" / "angle-with-uncertainties.csv", "Y", time="X")
    end = int(11.8 / data.dt)  # The tracking breaks after that.
    return cut(data, int(0.6 * end), end)


def kuka(folder: Path) -> Halves:
    columns: Any = (
        [f"{stem}_{j}" for j in range(7)] for stem in ("positions", "velocities", "torques")
    )
    settings, paths = (*columns, "times", 0.01), sorted((folder / "kuka-lwr4").glob("*.npz"))
    return read_log(paths[0], *settings), read_log(paths[1], *settings)


def emps(folder: Path) -> Halves:
    fitted, test = (
        read_log(folder / "emps" / name, "qm", actions="vir", dt=0.005, angles=[])
        for name in ("DATA_EMPS.mat", "DATA_EMPS_PULSES.mat")
    )
    return fitted, test


def tanks(folder: Path) -> Halves:
    path = folder / "cascaded-tanks" / "dataBenchmark.csv"
    fitted, test = (
        read_log(path, f"y{part}", actions=f"u{part}", dt=4, angles=[]) for part in ("Est", "Val")
    )
    return fitted, test


def silverbox(folder: Path) -> Halves:
    path = folder / "silverbox" / "SNLS80mV.mat"
    data = read_log(path, "V2", actions="V1", dt=1 / 610.35, angles=[])
    return data.stretches([(0, 40_650, 105_711)]), data.stretches([(0, 105_712, 127_399)])


RECORDINGS: dict[str, Callable[[Path], Halves]] = {
    read.__name__: read
    for read in (rig, disk, multi_arm, video_in_degrees, short_video, kuka, emps, tanks, silverbox)
}

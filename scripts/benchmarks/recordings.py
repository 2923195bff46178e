"""How to read each public recording, as data to fit and data to test on.

catalogue.toml gives their sources.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.io

from benchmarks.measures import HISTORY
from harness.trial import Trial
from neuroenvs import Trajectories, read_log

Halves = tuple[Trajectories, Trajectories]

DISK_STRETCH = 5000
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


def with_history(before: Trajectories, test: Trajectories) -> Trajectories:
    """The test record, after the rows that lead up to it and so can start a free run."""
    return replace(
        test,
        states=[np.vstack([before.states[-1][-HISTORY:-1], test.states[0]])],
        actions=[np.vstack([before.actions[-1][1 - HISTORY :], test.actions[0]])],
    )


def rig(trial: Trial, left_out: str = "sysid_05") -> Halves:
    paths = sorted(trial.recording("double-pendulum-rig").glob("*.csv"))
    fitted, test = ([p for p in paths if (p.stem == left_out) == side] for side in (False, True))
    return read_log(fitted, **RIG_COLUMNS, dt=0.01), read_log(test, **RIG_COLUMNS, dt=0.01)


def measured(path: Path, column: str, **settings: Any) -> Trajectories:
    """A log with one measured column, which is given as a position and is no angle."""
    return read_log(path, column, **({"angles": []} | settings))


def disk(trial: Trial, first: int) -> Halves:
    """The stretch from a row on is left out. Its record begins with the rows that lead up to it."""
    path = trial.recording("unbalanced-disk") / "disk.csv"
    data, end = measured(path, "th", actions="u", dt=0.025, angles=["th"]), first + DISK_STRETCH
    around = [(0, a, b) for a, b in ((0, first - 1), (end, data.steps)) if a < b]
    return data.stretches(around), data.stretches([(0, max(0, first - HISTORY), end - 1)])


def multi_arm(trial: Trial) -> Halves:
    cells = scipy.io.loadmat(
        trial.recording("multi-arm") / "DoublePendulumDataForParameterEstimation.mat"
    )
    fitted, test = (
        Trajectories.from_arrays([x.T for x in cells[name].ravel()], None, 0.001, [0, 1])
        for name in ("Y_id", "Y_vad")
    )
    return fitted, test


def video_in_degrees(trial: Trial) -> Halves:
    data = read_log(trial.recording("lab-logs") / "tracker-degrees.txt", "θ")
    return cut(data, int(0.6 * data.steps), data.steps)


def short_video(trial: Trial) -> Halves:
    data = read_log(trial.recording("lab-logs") / "angle-with-uncertainties.csv", "Y", time="X")
    end = int(11.8 / data.dt)  # The tracking breaks after that.
    return cut(data, int(0.6 * end), end)


def kuka(trial: Trial, runs: str = "2") -> Trajectories:
    paths = [trial.recording("kuka-lwr4") / f"measurements_{run}.npz" for run in runs]
    return read_log(paths, "positions", "velocities", "torques")


def emps(trial: Trial) -> Halves:
    """Every fifth recorded position, with the mean input between them."""
    fitted, test = (
        measured(trial.recording("emps") / name, "qm", actions="vir", dt=0.005)
        for name in ("DATA_EMPS.mat", "DATA_EMPS_PULSES.mat")
    )
    return fitted, test


def tanks(trial: Trial) -> Halves:
    path = trial.recording("cascaded-tanks") / "dataBenchmark.csv"
    fitted, test = (measured(path, f"y{part}", actions=f"u{part}", dt=4) for part in ("Est", "Val"))
    return fitted, test


def silverbox(trial: Trial) -> Halves:
    path = trial.recording("silverbox") / "SNLS80mV.mat"
    data = measured(path, "V2", actions="V1", dt=1 / 610.35)
    return data.stretches([(0, 40_650, 105_711)]), data.stretches([(0, 105_712, 127_399)])


def propeller(trial: Trial, left_out: str = "sinal2") -> Halves:
    paths = sorted(trial.recording("propeller-arm").glob("*.csv"))
    columns: Any = {"actions": "Controle_u", "time": "Tempo_s", "degrees": True}
    fitted, test = (
        read_log([p for p in paths if p.name.startswith(left_out) == side], "Saida_y", **columns)
        for side in (False, True)
    )
    return fitted, test


def heater(trial: Trial, left_out: int = 1) -> Halves:
    """Each of four experiments was run twice, on days with other room temperatures."""
    columns: Any = {"outputs": "T1", "actions": "Q1", "time": "Time", "time_unit": "s", "dt": 1}
    fitted, test = (
        read_log(sorted(trial.recording("tclab").glob(f"*_run_{k}.csv")), **columns)
        for k in (3 - left_out, left_out)
    )
    return fitted, test


def servo(trial: Trial, gain: int) -> Halves:
    fitted, test = (
        read_log(
            [trial.recording("servo") / f"kp{gain}_{run}.csv" for run in runs],
            "position",
            actions="goal_position",
            time="timestamp",
            dt=0.01,
        )
        for runs in (("sin_time_square", "up_and_down"), ("sin_sin",))
    )
    return fitted, test


def leg(trial: Trial) -> Halves:
    """The last 5.5 s are the quickest."""
    table = pd.read_csv(trial.recording("go2-leg") / "front-left.csv")
    fitted, test = (read_log(t, "q*", actions="u*", dt=0.01) for t in (table[:3600], table[3600:]))
    return fitted, test


def drone(trial: Trial, flight: str) -> Halves:
    columns = [*"xyz", *(f"q{k}" for k in "xyzw")], [kind + k for kind in "vw" for k in "xyz"]
    fitted, test = (
        read_log(trial.recording("nano-drone") / f"{name}.csv", *columns, "m*_erpm", free_base=True)
        for name in ("random1", flight)
    )
    return fitted, test


def car(trial: Trial, **measured: Any) -> Halves:
    table = pd.read_csv(trial.recording("race-car") / "putnam.csv").rename(
        columns=lambda c: c.strip("# ")
    )
    settings: Any = {"actions": ["delta", "throttle_ped_cmd", "brake_ped_cmd"], "dt": 0.04}
    fitted, test = (
        read_log(t, **measured, **settings) for t in (table[3000:8000], table[8000:11500])
    )
    return fitted, test


def tosses(trial: Trial, name: str, count: int, seed: int) -> Halves:
    """So many of the "cube" or "elbow" tosses at random, and the others."""
    joints = ["hinge"] * (name == "elbow")
    positions = [*"xyz", *(f"q{k}" for k in "wxyz"), *joints]
    velocities = [kind + k for kind in "vw" for k in "xyz"] + [f"{k}_rate" for k in joints]
    path = trial.recording("tosses") / f"{name}.csv"
    data = read_log(path, positions, velocities, runs="toss", free_base=True)
    parts = np.split(np.random.default_rng(seed).permutation(len(data.states)), [count])
    parts[1] = parts[1][: trial.size(None, count)]
    fitted, test = (data.stretches([(e, 0, len(data.actions[e])) for e in p]) for p in parts)
    return fitted, test

"""Twins of generated robots and vehicles, and of a real arm."""

from functools import partial
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from benchmarks import recordings
from benchmarks.measures import fitted
from harness.records import Row
from harness.trial import Trial
from tests import arms, vehicles
from tests.robots import Robot, robot

FAMILIES = vehicles.FAMILIES | arms.FAMILIES
_CLOSE = 0.03  # Of the motion's spread.
_DRIVEN = 5  # On one seed in so many, the agent follows a figure of eight.


def mechanisms(trial: Trial, kind: str) -> Row:
    truth = robot(kind, trial.seed, trial.size(None, 2), currents=True)
    twin, costs = fitted(trial, truth.log(trial.size(60, 5), angles=range(truth.model.nv)))
    drift, fall = (100 * truth.drift(twin, **own) for own in ({}, {"motors": 0.0}))
    return {"joints": truth.model.nv, "drift, %": drift, "fall, %": fall} | costs


def families(trial: Trial, family: str) -> Row:
    machine = FAMILIES[family](rng := trial.rng())
    twin, costs = fitted(trial, machine.log(trial.size(60, 4), rng))
    drift, over = machine.drift(twin, rng), None
    if trial.seed % _DRIVEN == 0 and not trial.quick:
        over = machine.eight(twin) / machine.eight(machine.truth(twin))
    return {
        "within 3%": drift <= _CLOSE,
        "free run, %": 100 * drift,
        "figure of eight, over the true model's": over,
    } | costs


def kuka(trial: Trial, runs: str, urdf: bool) -> Row:
    folder, data = trial.recording("kuka-lwr4"), recordings.kuka(trial, runs)
    theirs = _least_squares(folder, runs, trial.size(1, 50))
    twin, costs = fitted(trial, data, robot=folder / "kuka_lwr4.urdf" if urdf else None)
    ours = _torque_error(
        folder, runs, lambda q, v, a: twin.inverse(np.c_[q, v], a), trial.size(1, 50)
    )
    return {"torque error, %": ours, "over least squares'": ours / theirs} | costs


def _motion(folder: Path, runs: str, stride: int) -> list[Any]:
    logs = [np.load(folder / f"measurements_{run}.npz") for run in runs]
    names = "positions", "velocities", "accelerations", "torques"
    return [np.concatenate([log[name] for log in logs])[::stride] for name in names]


def _torque_error(folder: Path, fitted: str, torques: Any, stride: int) -> float:
    """On the run that was left out, or on both if none was."""
    *motion, measured = _motion(folder, "23".replace(fitted, "") or fitted, stride)
    return float(100 * np.linalg.norm(torques(*motion) - measured) / np.linalg.norm(measured))


def _least_squares(folder: Path, runs: str, stride: int) -> float:
    """On Pinocchio's regressor with friction and offsets, at the cut-off that scores best."""
    import pinocchio

    model = pinocchio.buildModelFromUrdf(str(folder / "kuka_lwr4.urdf"))
    work = model.createData()

    def regressor(*motion: Any) -> Any:
        rigid = partial(pinocchio.computeJointTorqueRegressor, model, work)
        own = ([np.diag(v), np.diag(np.sign(v)), np.eye(7)] for v in motion[1])
        return np.array([np.hstack([rigid(*row), *next(own)]) for row in zip(*motion, strict=True)])

    *motion, measured = _motion(folder, runs, stride)
    rows = np.concatenate(regressor(*motion))
    fits = (
        np.linalg.lstsq(rows, measured.ravel(), cut)[0] for cut in (1e-9, 1e-3, 3e-3, 1e-2, 3e-2)
    )
    return min(_torque_error(folder, runs, lambda *m, w=w: regressor(*m) @ w, stride) for w in fits)


class _Simulator:
    """A MuJoCo model, with the `rollout` of a twin."""

    def __init__(self, xml: str, gains: Any) -> None:
        self.robot = Robot(xml, False, gains)

    def rollout(self, starts: Any, actions: Any) -> Any:
        return np.array(list(map(self.robot.rollout, starts, actions)))


def wrong_file(trial: Trial) -> Row:
    truth, rng = robot("arm", trial.seed, trial.size(6, 2), dry=False), trial.rng()
    spec = mujoco.MjSpec.from_string(truth.xml)
    for body in spec.bodies[1:]:
        factor = rng.choice([0.7, 1.3])
        body.mass, body.inertia = factor * body.mass, factor * body.inertia
    spec.compile()
    (path := trial.scratch / f"wrong-{trial.seed}.xml").write_text(spec.to_xml())
    twin, costs = fitted(trial, truth.log(trial.size(60, 5)), robot=path)
    stated = _Simulator(spec.to_xml(), truth.gains)
    return {
        "the file's drift, %": 100 * truth.drift(stated),
        "the twin's, %": 100 * truth.drift(twin),
    } | costs

"""Twins of robots: random mechanisms in MuJoCo, a real arm, and peers. Seeds under 100 guided them.

*Drift* is the RMS position error after 0.5 s open loop on a fresh run, over the RMS motion.
"""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import mujoco
import mujoco.rollout
import numpy as np
import pinocchio
from common import each, peak_megabytes, run_parts, table, timed
from mujoco import sysid

import neuroenvs
from tests.robots import DT, KINDS, SUBSTEPS, Robot, robot

fit = partial(neuroenvs.fit, progress=False)


def _mechanism(_: argparse.Namespace, kind: str, seed: int, currents: bool) -> dict[str, Any]:
    """The fit is not told which joints slide."""
    truth = robot(kind, seed, currents=currents)
    twin, seconds = timed(fit, truth.log(angles=range(truth.model.nv)))
    return {
        "joints": truth.model.nv,
        "upright": bool(truth.upright),
        "dry friction": bool(truth.model.dof_frictionloss.any()),
        "model": twin.card.model,
        "drift %": 100 * truth.drift(twin),
        "fall %": 100 * truth.drift(twin, motors=0.0),
        "verdict": twin.verdict,
        "seconds": seconds,
        "peak MB": peak_megabytes(),
    }


def mechanisms(parsed: argparse.Namespace) -> None:
    """From a minute of torques, and of currents, with no robot file."""
    seeds = range(parsed.first, parsed.first + parsed.seeds)
    cases = [
        (kind, seed, currents) for currents in (False, True) for seed in seeds for kind in KINDS
    ]
    runs = each(parsed, _mechanism, cases)
    rows = ([*case, *run.values()] for case, run in zip(cases, runs, strict=True))
    table(["kind", "seed", "currents", *runs[0]], rows)


def _kuka(parsed: argparse.Namespace, runs: str, urdf: bool) -> list[Any]:
    folder = parsed.data / "kuka-lwr4"
    paths = [folder / f"measurements_{run}.npz" for run in runs]
    data = neuroenvs.read_log(paths, "positions", "velocities", "torques")
    twin, seconds = timed(fit, data, robot=folder / "kuka_lwr4.urdf" if urdf else None)
    misses = _torque_error(folder, runs, lambda q, v, a: twin.inverse(np.c_[q, v], a))
    return [misses, twin.card.model, twin.verdict, seconds]


def _motion(folder: Path, runs: str) -> list[Any]:
    logs = [np.load(folder / f"measurements_{run}.npz") for run in runs]
    names = "positions", "velocities", "accelerations", "torques"
    return [np.concatenate([log[name] for log in logs]) for name in names]


def _torque_error(folder: Path, fitted: str, torques: Any) -> float:
    """On the run that was left out, or on both if none was."""
    *motion, measured = _motion(folder, "23".replace(fitted, "") or fitted)
    return float(100 * np.linalg.norm(torques(*motion) - measured) / np.linalg.norm(measured))


def _least_squares(folder: Path, runs: str) -> float:
    """On Pinocchio's regressor with friction and offsets, at the cut-off that scores best."""
    model = pinocchio.buildModelFromUrdf(str(folder / "kuka_lwr4.urdf"))
    work = model.createData()

    def regressor(*motion: Any) -> Any:
        rigid = partial(pinocchio.computeJointTorqueRegressor, model, work)
        own = ([np.diag(v), np.diag(np.sign(v)), np.eye(7)] for v in motion[1])
        return np.array([np.hstack([rigid(*row), *next(own)]) for row in zip(*motion, strict=True)])

    *motion, measured = _motion(folder, runs)
    rows = np.concatenate(regressor(*motion))
    fits = (
        np.linalg.lstsq(rows, measured.ravel(), cut)[0] for cut in (1e-9, 1e-3, 3e-3, 1e-2, 3e-2)
    )
    return min(_torque_error(folder, runs, lambda *m, w=w: regressor(*m) @ w) for w in fits)


def kuka(parsed: argparse.Namespace) -> None:
    """Torque errors in %, after a fit on both runs or on one."""
    cases = [(runs, urdf) for runs in ("23", "2", "3") for urdf in (False, True)]
    found = zip(cases, each(parsed, _kuka, cases), strict=True)
    rows = (
        [*case, _least_squares(parsed.data / "kuka-lwr4", case[0]), *run] for case, run in found
    )
    table(["runs", "URDF", "least squares", "twin", "model", "verdict", "seconds"], rows)


class _Simulator:
    """A MuJoCo model, with the `rollout` of a twin."""

    def __init__(self, xml: str, gains: Any) -> None:
        self.robot = Robot(xml, False, gains)

    def rollout(self, starts: Any, actions: Any) -> Any:
        return np.array(list(map(self.robot.rollout, starts, actions)))


def _sysid(spec: Any, data: neuroenvs.Trajectories, length: int, iterations: int) -> str:
    """All inertias, from windows of the log, with one step of RK4 for each row."""
    spec, (x,), (u,), parameters = spec.copy(), data.states, data.actions, sysid.ParameterDict()
    spec.option.timestep = DT
    for kind in (mujoco.mjtSensor.mjSENS_JOINTPOS, mujoco.mjtSensor.mjSENS_JOINTVEL):
        for joint in spec.joints:
            place = {"objtype": mujoco.mjtObj.mjOBJ_JOINT, "objname": joint.name}
            spec.add_sensor(name=f"{joint.name}-{int(kind)}", type=kind, **place)
    model = spec.compile()
    for body in spec.bodies[1:]:
        parameters.add(sysid.body_inertia_param(spec, model, body.name, sysid.InertiaType.Pseudo))
    n, firsts, times = model.nv, range(0, len(u) - length, length), DT * np.arange(length + 1)
    sequences = sysid.ModelSequences(
        "arm",
        spec,
        [str(first) for first in firsts],
        [sysid.create_initial_state(model, x[first, :n], x[first, n:]) for first in firsts],
        [sysid.TimeSeries(times, u[first : first + length + 1]) for first in firsts],
        [
            sysid.TimeSeries.from_names(times[1:], x[first : first + length], model)
            for first in firsts
        ],
    )
    residuals = sysid.build_residual_fn(models_sequences=[sequences])
    best = sysid.optimize(parameters, residuals, "mujoco", verbose=False, max_iters=iterations)[0]
    found = sysid.apply_param_modifiers_spec(best, spec) or spec
    found.option.timestep = DT / SUBSTEPS
    found.compile()
    return found.to_xml()


def wrong_file(parsed: argparse.Namespace) -> None:
    """A 6-joint arm whose file has each link's mass and inertia off by 30%."""
    truth, rng = robot("arm", parsed.first, 6, dry=False), np.random.default_rng(parsed.first)
    spec, data = mujoco.MjSpec.from_string(truth.xml), truth.log()
    for body in spec.bodies[1:]:
        factor = rng.choice([0.7, 1.3])
        body.mass, body.inertia = factor * body.mass, factor * body.inertia
    spec.compile()
    (path := parsed.output / "wrong.xml").write_text(spec.to_xml())
    twin, seconds = timed(fit, data, robot=path)
    rows = [["the file", 100 * truth.drift(_Simulator(spec.to_xml(), truth.gains)), 0.0]]
    rows.append(["twin", 100 * truth.drift(twin), seconds])
    for length in parsed.windows:
        xml, seconds = timed(_sysid, spec, data, length, parsed.iterations)
        rows.append(
            [f"sysid, {length} steps", 100 * truth.drift(_Simulator(xml, truth.gains)), seconds]
        )
    table(["", "drift %", "seconds"], rows)


def growth(parsed: argparse.Namespace) -> None:
    """A 7-joint fit from one minute and from ten."""
    truth = robot("arm", parsed.first, 7, dry=False)
    rows = ([s, timed(fit, truth.log(s))[1], peak_megabytes()] for s in (60, 600))
    table(["seconds of data", "seconds", "peak MB"], rows)


if __name__ == "__main__":
    run_parts(
        __doc__,
        *(mechanisms, kuka, wrong_file, growth),
        first={"type": int, "default": 100},
        seeds={"type": int, "default": 4},
        workers={"type": int, "default": 2},
        windows={"type": int, "nargs": "*", "default": [25]},
        iterations={"type": int, "default": 5},
        data={"type": Path, "help": "the folder of recordings"},
    )

"""Twins of tossed bodies and dropped balls.

A toss is rolled out from its first row. Errors are means over its rows, and then over the tosses.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import mujoco
import numpy as np
import scipy.optimize

import neuroenvs
from benchmarks import recordings
from benchmarks.measures import fitted, timed
from harness.records import Row
from harness.trial import Trial
from neuroenvs import Trajectories, Twin
from tests.tosses import Solid, ball_constants, drops, simulated, toss_errors

EDGE = 0.1048
_PAIR = """
<mujoco>
  <option timestep="{step}" gravity="0 0 -{gravity}" cone="{cone}" integrator="implicitfast"/>
  <default><geom type="box" friction="{friction} 0 0" solref="{time} {damping}"
    solimp="{impedance} {impedance} .001"/></default>
  <worldbody><geom type="plane" size="9 9 1" pos="0 0 {ground}"/>
    <body><freejoint/><geom size="{size}"/>
      <inertial pos="0 0 0" mass=".37" diaginertia="{inertia}"/>
      <body pos="-.035 .06 0"><joint axis="0 1 0" damping="{viscous}" frictionloss="{dry}"/>
        <geom pos=".035 0 0" size="{size}"/>
        <inertial pos=".035 0 0" mass=".37" diaginertia="{inertia}"/>
  </body></body></worldbody>
</mujoco>"""
"""The hinged pair, with the measures of its makers' URDF file."""
_PAIR_RANGES = {
    "friction": (0.1, 0.6),
    "time": (0.004, 0.06),
    "damping": (0.1, 2.0),
    "impedance": (0.5, 0.99),
    "ground": (-0.005, 0.005),
    "width": (0.93, 1.05),
    "gravity": (9.2, 9.9),
    "gyration": (0.6, 2.5),
    "viscous": (0.0, 0.002),
    "dry": (0.0, 0.01),
    "elliptic": (0.0, 1.0),
}


def _errors(predicted: Any, recorded: Any, size: float = EDGE) -> Any:
    """The place's in % of the size, and the others in degrees."""
    pairs = zip(predicted, recorded, strict=True)
    errors = np.mean([toss_errors(ours[: len(x)], x) for ours, x in pairs], axis=0)
    return np.append(100 * errors[0] / size, errors[1:])


def _scores(rollout: Any, data: Trajectories, size: float = EDGE) -> Row:
    """The errors of whole tosses, and that of the place after single steps all along them."""
    whole = rollout(np.array([x[0] for x in data.states]), max(map(len, data.actions)))
    starts, ends = (
        np.concatenate([x[rows] for x in data.states]) for rows in (np.s_[:-1:3], np.s_[1::3])
    )
    step = _errors([rollout(starts, 1)[:, -1]], [ends], size)[0]
    errors = zip(
        ("place, %", "turn, °", "hinge, °"), _errors(whole, data.states, size), strict=False
    )
    return dict(errors) | {"place after one step, %": step}


def _twin_scores(
    trial: Trial, data: Trajectories, test: Trajectories, size: float = EDGE
) -> tuple[Twin, Row]:
    twin, costs = fitted(trial, data, seconds=None)  # A moving base has no first guess.
    return twin, _scores(lambda x, steps: twin.rollout(x, np.zeros((steps, 0))), test, size) | costs


def cube(trial: Trial, tosses: int) -> Row:
    row = _twin_scores(trial, *recordings.tosses(trial, "cube", tosses, trial.seed))[1]
    return row | {
        "place over Drake's": row["place, %"] / 13.5,
        "turn over Drake's": row["turn, °"] / 16.5,
    }


def hinged_pair(trial: Trial) -> Iterator[Row]:
    data, test = recordings.tosses(trial, "elbow", trial.size(100, 4), trial.seed)
    theirs, ours = _mujoco_scores(data, test, trial), _twin_scores(trial, data, test)[1]
    overs = {
        "place over MuJoCo's": ours["place, %"] / theirs["place, %"],
        "step over MuJoCo's": ours["place after one step, %"] / theirs["place after one step, %"],
    }
    yield {"model": "twin"} | ours | overs
    yield {"model": "MuJoCo"} | theirs


def _mujoco_scores(data: Trajectories, test: Trajectories, trial: Trial) -> Row:
    """After differential evolution on the measure itself."""
    mujoco.set_mju_user_warning(lambda _: None)  # Some candidates are unstable, and lose.

    def rollout(values: Any, starts: Any, steps: int) -> Any:
        own = dict(zip(_PAIR_RANGES, values, strict=True), step=data.dt / 4)
        own["size"] = " ".join(str(own["width"] * half) for half in (0.05, 0.025, 0.025))
        own["inertia"] = f"{6.167e-4 * own['gyration']} " * 3
        own["cone"] = "elliptic" if own["elliptic"] > 0.5 else "pyramidal"
        return simulated(mujoco.MjModel.from_xml_string(_PAIR.format(**own)), starts, steps, 4)

    starts = np.array([x[0] for x in data.states])

    def loss(values: Any) -> float:
        found = rollout(values, starts, max(map(len, data.actions)))
        return float(_errors(found, data.states).sum())

    effort = {
        "maxiter": trial.size(20, 0),
        "popsize": 2,
        "polish": False,
        "tol": 0,
        "rng": trial.seed,
    }
    best, seconds = timed(
        scipy.optimize.differential_evolution, loss, [*_PAIR_RANGES.values()], **effort
    )
    return _scores(partial(rollout, best.x), test) | {"fit, s": seconds}


def solids(trial: Trial) -> Row:
    solid, count = Solid.random(rng := trial.rng()), trial.size(100, 4)
    twin, scores = _twin_scores(
        trial, solid.tosses(count, rng), solid.tosses(count, rng), solid.size
    )
    friction = twin.body["friction"] / solid.friction - 1
    return {
        "hull error, %": 100 * solid.shape_error(twin),
        "friction error, %": 100 * friction,
    } | scores


def balls(trial: Trial) -> Row:
    tracks, (gravity, floor, restitution) = drops(trial.rng())
    twin, costs = fitted(trial, neuroenvs.read_log(tracks, "z", angles=[]))
    found = ball_constants(twin, floor - gravity / 10)
    return {
        "gravity error, %": 100 * (found[0] / gravity - 1),
        "restitution error, %": 100 * (found[2] / restitution - 1),
    } | costs

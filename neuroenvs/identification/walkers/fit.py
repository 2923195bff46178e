"""A legged robot from its logs. Its file gives the geometry, and a guess at all the rest."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from neuroenvs.arrays import Array, thinned
from neuroenvs.data.windows import MEMORY, Windows
from neuroenvs.identification.job import Draft, Job
from neuroenvs.identification.refinement import SHORTEST_WINDOW
from neuroenvs.identification.servos.targets import targets
from neuroenvs.identification.walkers import shape
from neuroenvs.identification.walkers.unknowns import WalkerShooting, normal_prior
from neuroenvs.models.bodies.walker import FAR, MOST_SPHERES, USUAL_LAW, Walker
from neuroenvs.models.inertia import change_covariance
from neuroenvs.models.parameters import WIDE
from neuroenvs.spaces import QUATERNION
from neuroenvs.twins.card import Card
from neuroenvs.twins.twin import Twin

_LONGEST_SUBSTEP, _LONGEST_DELAY = 0.004, 0.04  # Seconds.
_ROUNDS = ((0.1, 240, 4), (0.03, 400, 4), (0.01, 1200, 3))
"""The error to expect, as a share of the motion, the steps, and the most iterations."""
_WEIGHT = 0.2  # Of an error, beside the prior.
_POSES = 3000
_PAST_STOP = 0.1  # The share of the poses that may lie past a stop, or else the file is wrong.
_REACHES = np.geomspace(1, 4, 25)
_SAGS = np.geomspace(0.03, 3, 9)  # In rad, by which a servo may give under the weight at its reach.
_DAMPINGS = (0.01, 0.025, 0.06)  # Seconds, over a servo's stiffness.


def fit_walker(job: Job) -> Draft:
    """It has too few values to need data held out for any choice."""
    states = thinned(np.concatenate(job.data.states), _POSES)
    twin = replace(job.start, card=Card()) if job.start else _guessed(job, states)
    given = job.start.body if job.start else job.walker
    assert given
    for k, (rough, steps, iterations) in list(enumerate(_ROUNDS))[bool(job.start) :]:
        job.progress.stage(f"fitting the walker to {steps} steps")
        windows = Windows.of(job.data, SHORTEST_WINDOW // (1 if k else 2)).at_most(steps)
        if not k:
            rows = Windows.of(job.data, windows.length).at_most(_POSES // 3)
            first = WalkerShooting(twin, rows, rows.states[:, 0], job.measured, finest=rough)
            for candidates in (_drives, _delays, partial(_feet, states)) * 2:
                first = first.best_of(candidates(job, first.twin.body))
            twin = first.twin
        prior = normal_prior(twin, _beliefs(twin, given))
        shooting = WalkerShooting.of(
            twin, windows, job.measured, prior=prior, finest=rough, weight=_WEIGHT
        )
        shooting = shooting.descended(iterations, job.progress.advance)
        twin = job.progress.best = shooting.twin
    return Draft(replace(twin, card=Card(noise=shooting.deviation)))


def _guessed(job: Job, states: Array) -> Twin[Walker]:
    """The file's walker on the ground."""
    assert job.walker
    walker, dt, m = job.walker, job.spec.dt, job.spec.actions
    memory = min(int(np.ceil(_LONGEST_DELAY / dt - 1e-9)), MEMORY) * bool(m)
    walker = shape.grounded(shape.completed(walker, 2.0), states)
    if max(walker.motors) < 0:
        joints = {t.entry - QUATERNION.stop: t.action for t in targets(job.data, job.spec, True)}
        walker = replace(
            walker, motors=tuple(joints.get(i, -1) for i in range(len(walker.parents)))
        )
    q, inertias = states[:, QUATERNION.stop :][:, : len(walker.parents)], 1 / walker.mobilities()[0]
    walker = walker.changed(
        lower=np.minimum(walker["lower"], np.quantile(q, _PAST_STOP, axis=0)),
        upper=np.maximum(walker["upper"], np.quantile(q, 1 - _PAST_STOP, axis=0)),
        rotor=np.where(walker["rotor"], walker["rotor"], inertias.mean() / 2),
        dry=np.maximum(walker["dry"], _weight_torque(walker) / 1000),
        compliance=walker.usual_compliance(),
        substeps=np.ceil(dt / _LONGEST_SUBSTEP - 1e-9),
    )
    return Twin(walker.spec(dt, m, memory), walker.with_usual_stops())


def _weight_torque(walker: Walker) -> float:
    """That of the whole weight, at the mean distance between two joints."""
    lever = np.linalg.norm(walker["offsets"], axis=1).mean()
    return float(walker["inertias"][:, 0].sum() * np.linalg.norm(walker["gravity"]) * lever)


def _drives(job: Job, walker: Walker) -> Iterator[Walker]:
    """With the actions as targets for servos of many gains, in any unit that the data suggests."""
    scales, offsets = np.ones(len(walker.parents)), np.zeros(len(walker.parents))
    for target in targets(job.data, job.spec, any_unit=True):
        if target.entry < job.spec.space.positions.stop:
            scales[i := target.entry - QUATERNION.stop], offsets[i] = target.scale, target.offset
    driven, own = np.array(walker.motors) >= 0, walker["stiffness"]
    stiffnesses = [own * factor for factor in (0.7, 1.0, 1.4) if own.any()]
    stiffnesses += [_weight_torque(walker) / sag * driven for sag in _SAGS]
    for stiffness, time in product(stiffnesses, _DAMPINGS):
        yield walker.changed(
            stiffness=np.where(driven, stiffness, own),
            gains=stiffness * scales,
            bias=np.where(driven, stiffness * offsets, walker["bias"]),
            damping=time * stiffness * driven,
        )


def _feet(states: Array, job: Job, walker: Walker) -> Iterator[Walker]:
    """With legs of many lengths, if the file has no feet."""
    assert job.walker
    for reach in _REACHES if shape.footless(job.walker) else ():
        yield shape.grounded(walker.shaped(shape.completed(job.walker, reach).shape), states)


def _delays(job: Job, walker: Walker) -> Iterator[Walker]:
    """None is at a whole step, where there is no derivative to one side."""
    longest = min(_LONGEST_DELAY, MEMORY * job.spec.dt)
    return (walker.changed(delay=delay) for delay in np.linspace(0.03, 0.93, 9) * longest)


def _beliefs(twin: Twin[Walker], given: Walker) -> dict[str, tuple[Any, Any]]:
    """The inertias are near those that were `given`, and the rest near the present values."""
    walker, torque = twin.body, _weight_torque(twin.body)
    points, driven = (
        np.zeros((len(walker["counts"]), MOST_SPHERES, 3)),
        np.array(walker.motors) >= 0,
    )
    points[shape.footless(given), 0] = 0.1 * walker.size
    spreads = {
        "rotor": 1 / walker.mobilities()[0],
        "dry": torque / 30 * (walker["dry"] > 0),
        "viscous": torque / 100 * ~(walker["damping"] > 0),
        "damping": walker["damping"],
        "stiffness": WIDE * walker["stiffness"],
        "gains": np.abs(walker["gains"]) * driven,
        "bias": torque / 5 * driven,
        "efforts": 0.1 * walker["efforts"] * (walker["efforts"] < FAR),
        "delay": twin.dt * bool(twin.spec.space.past),
        "ground": 0.1 * walker.size,
        "friction": WIDE * walker["friction"],
        "compliance": walker["compliance"],
        "points": points,
    }
    covariances = np.array([change_covariance(inertia, 0.3) for inertia in given["inertias"]])
    return {name: (walker[name], spread) for name, spread in spreads.items()} | {
        "inertias": (given["inertias"], covariances),
        "contact": (USUAL_LAW, np.multiply(USUAL_LAW, [2, 2, 0.5, 0.2, 20])),
    }

"""The order of the stages that fit a free body."""

from dataclasses import replace

import numpy as np

from neuroenvs.arrays import thinned
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.data.windows import Windows
from neuroenvs.identification.bodies import flight
from neuroenvs.identification.bodies.polish import polished
from neuroenvs.identification.bodies.shape import BORNE, Steps
from neuroenvs.identification.bodies.unknowns import (
    CONTACT,
    FACTORS,
    FLIGHT,
    HIGHEST_HOP,
    THINNEST,
    BodyShooting,
)
from neuroenvs.identification.estimator import FREE_START_STEPS
from neuroenvs.identification.job import Draft, Job
from neuroenvs.identification.refinement import descended
from neuroenvs.models.bodies.free_body import MOST_JOINTS, FreeBody
from neuroenvs.models.inertia import about_centre, body
from neuroenvs.spaces import BASE, TURN
from neuroenvs.twins.twin import Twin

_LEAST_SUPPORT = 0.01  # Of the weight, which the ground must bear over the whole data.
_SHAPE_STEPS = 12000
_RESTING_WEIGHT = 0.05  # Of a step that turns nothing, in the first shape.
_CONTACT_STARTS = ((0.01, 0.0), (1e-4, 0.3), (1e-4, 0.7))
"""For each first guess, the depth over the size at which one point bears the weight, and the
restitution."""
_CONTACT_ROUNDS = (
    (0.7, 1500, 6),
    (0.7, 6000, 12),
    (2.0, 12_000, 10),
)
"""The length of the windows in periods, their steps in all, and the iterations."""
_AT_REST = 0.05  # Of the mean motion in a window.
_RESTING_STRIDE = 10  # Of such windows, one in this many is kept.
_POLISH_START = (0.004, 0.01)
"""A second start, with the contact of Hunt and Crossley alone: its depth as in `contact_starts`,
and its relaxation time in periods."""


def fit_free_body(job: Job) -> Draft:
    """It has too few values to need data held out for any choice."""
    if (joints := job.spec.coordinates - BASE) > MOST_JOINTS:
        raise ValueError(
            f"a free base may carry up to {MOST_JOINTS} joints, and this has {joints}: "
            "give a legged robot's file as robot= (--robot)"
        )
    job = replace(job, training=job.data)
    if (start := job.start) and (size := start.body.size):
        names = {*FLIGHT, *CONTACT, *FACTORS}
        shot = _shot(job, [start], names, size, _CONTACT_ROUNDS[-1])
        return Draft(polished(job, [start, shot], size))
    job.progress.stage("fitting the flight")
    gravity, flights = flight.falls(job)
    size = flight.guessed_size(job, gravity)
    twin = job.progress.best = flight.blank(job, gravity, size)
    if flights:
        twin = job.progress.best = flight.in_flight(job, twin, flights, size)
    job.progress.stage("finding the shape")
    if shaped := _shaped(job, twin, size):
        job.progress.best = shaped
        # Contacts that the model misses would bend a gravity that flight has told.
        twin = _in_contact(job, shaped, fixed={"gravity"} if flights else set())
    return Draft(twin)


def _in_contact(job: Job, twin: Twin[FreeBody], fixed: set[str]) -> Twin[FreeBody]:
    """A rough contact, the shape again with the inertia that it gave, and then all together."""
    names, size = {*FLIGHT, *CONTACT, *FACTORS} - fixed, twin.body.size
    first, *later = _CONTACT_ROUNDS
    rough = _shot(job, _contact_starts(twin, size), names, size, first)
    # On noisy poses, the second shape may lose its corners, so the first stays in the race.
    twins = [again, rough] if (again := _shaped(job, rough, size)) else [rough]
    for effort in later:
        twins = [twin := _shot(job, twins, names, size, effort)]
    return polished(job, [twin, _elastic(twin, size)], size)


def _elastic(twin: Twin[FreeBody], size: float) -> Twin[FreeBody]:
    """The twin with a bounce that comes from its springs. Short windows seldom lead there."""
    g, (sag, periods) = np.linalg.norm(twin.body["gravity"]), _POLISH_START
    found = twin.body.changed(
        stiffness=g / (sag * size),
        relaxation=periods * np.sqrt(size / g),
        escape=np.sqrt(2 * HIGHEST_HOP * size * g),
        restitution=0,
    )
    return replace(twin, body=found)


def _shaped(job: Job, twin: Twin[FreeBody], size: float) -> Twin[FreeBody] | None:
    """The twin with a first shape, unless free flight explains nearly every step."""
    before, actions, after = (thinned(x, _SHAPE_STEPS) for x in job.data.transitions())
    found, states = twin.body, np.stack([before, after], axis=1)
    centres = found.momenta(states)[0].mean(axis=1)
    pushes, torques = flight.pushes(twin, before, actions, after)
    if (pushes[:, 2] * (pushes[:, 2] > BORNE)).mean() < _LEAST_SUPPORT:
        return None
    spins = np.linalg.norm(after[:, job.spec.space.velocities][:, TURN.start :], axis=1)
    weights = np.minimum(spins / (spins.mean() or 1.0), 1) + _RESTING_WEIGHT
    rotations, origins = found.poses(states)
    origins = origins - (centres * [1, 1, 0])[:, None, None]
    steps = Steps(rotations, origins / size, centres[:, 2] / size, pushes, torques / size, weights)
    parts = [about_centre(inertia) for inertia in found["inertias"]]
    hull = steps.hull(np.array([centre for _, centre, _ in parts]) / size)
    gyration = max(hull.gyration, THINNEST)
    found = found.shaped([size * hull.points[hull.links == i] for i in range(len(parts))])
    return replace(
        twin,
        body=found.changed(
            ground=size * (hull.level - hull.radius),
            radii=size * hull.radius,
            inertias=[body(m, c, own * gyration) for m, c, own in parts],
        ),
    )


def _moving(data: Trajectories, length: int, steps: int) -> Windows:
    """Windows, of which few are at rest."""
    windows = Windows.of(data, length)
    motion = np.linalg.norm(np.ptp(windows.states[..., : BASE + 1], axis=1), axis=1)
    lively = motion >= _AT_REST * motion.mean()
    return windows[lively | (np.arange(len(windows)) % _RESTING_STRIDE == 0)].at_most(steps)


def _contact_starts(twin: Twin[FreeBody], size: float) -> list[Twin[FreeBody]]:
    """The twin with a few kinds of contact, from soft to hard and bouncy."""
    g = float(np.linalg.norm(twin.body["gravity"]))
    found = twin.body.changed(
        escape=np.sqrt(HIGHEST_HOP * size * g), substeps=flight.substeps(twin.dt, size, g)
    )
    kinds = (
        {"stiffness": g / (sag * size), "relaxation": np.sqrt(sag * size / g), "restitution": e}
        for sag, e in _CONTACT_STARTS
    )
    return [replace(twin, body=found.changed(**kind)) for kind in kinds]


def _shot(
    job: Job,
    twins: list[Twin[FreeBody]],
    names: set[str],
    size: float,
    effort: tuple[float, int, int],
) -> Twin[FreeBody]:
    """The best of the twins after multiple shooting, with one of the `contact_rounds`."""
    periods, steps, iterations = effort
    period = np.sqrt(size / np.linalg.norm(twins[0].body["gravity"]))
    length = max(FREE_START_STEPS, round(periods * period / job.spec.dt))
    job.progress.stage(f"fitting {length}-step predictions")
    windows = _moving(job.data, length, steps)
    found = (descended(job, BodyShooting.on(t, windows, names, size), iterations) for t in twins)
    job.progress.best = best = min(found, key=lambda shooting: shooting.error).twin
    return best

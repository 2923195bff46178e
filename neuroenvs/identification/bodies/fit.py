"""The order of the stages that fit a free body."""

from dataclasses import replace

import numpy as np

from neuroenvs.arrays import thinned
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.data.windows import Windows
from neuroenvs.identification.bodies import flight
from neuroenvs.identification.bodies.polish import polished
from neuroenvs.identification.bodies.shape import Steps
from neuroenvs.identification.bodies.unknowns import CONTACT, FACTORS, FLIGHT, BodyShooting
from neuroenvs.identification.job import Job
from neuroenvs.identification.refinement import descended
from neuroenvs.identification.settings import SETTINGS
from neuroenvs.mechanics.body import MOST_JOINTS
from neuroenvs.mechanics.tree import about_centre, body
from neuroenvs.spaces import BASE, TURN
from neuroenvs.twins.free_body import FreeBodyTwin


def fit_free_body(job: Job) -> tuple[FreeBodyTwin, FreeBodyTwin]:
    """The twin, twice. It has too few values to need data held out for any choice."""
    if (joints := job.spec.coordinates - BASE) > MOST_JOINTS:
        raise ValueError(f"a free base may carry up to {MOST_JOINTS} joints, and this has {joints}")
    job = replace(job, training=job.data)
    if isinstance(start := job.start, FreeBodyTwin) and (size := start.body.size):
        names = {*FLIGHT, *CONTACT, *FACTORS}
        shot = _shot(job, [start], names, size, SETTINGS.contact_rounds[-1])
        return (twin := polished(job, [start, shot], size)), twin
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
    return twin, twin


def _in_contact(job: Job, twin: FreeBodyTwin, fixed: set[str]) -> FreeBodyTwin:
    """A rough contact, the shape again with the inertia that it gave, and then all together."""
    names, size = {*FLIGHT, *CONTACT, *FACTORS} - fixed, twin.body.size
    first, *later = SETTINGS.contact_rounds
    rough = _shot(job, _contact_starts(twin, size), names, size, first)
    twin = _shaped(job, rough, size) or rough
    for effort in later:
        twin = _shot(job, [twin], names, size, effort)
    return polished(job, [twin, _elastic(twin, size)], size)


def _elastic(twin: FreeBodyTwin, size: float) -> FreeBodyTwin:
    """The twin with a bounce that comes from its springs. Short windows seldom lead there."""
    g, (sag, periods) = np.linalg.norm(twin.body["gravity"]), SETTINGS.polish_start
    found = twin.body.changed(
        stiffness=g / (sag * size),
        relaxation=periods * np.sqrt(size / g),
        escape=np.sqrt(2 * SETTINGS.highest_hop * size * g),
        restitution=0,
    )
    return replace(twin, body=found)


def _shaped(job: Job, twin: FreeBodyTwin, size: float) -> FreeBodyTwin | None:
    """The twin with a first shape, unless free flight explains nearly every step."""
    before, actions, after = (thinned(x, SETTINGS.shape_steps) for x in job.data.transitions())
    found, states = twin.body, np.stack([before, after], axis=1)
    centres = found.momenta(states)[0].mean(axis=1)
    pushes, torques = flight.pushes(twin, before, actions, after)
    if (pushes[:, 2] * (pushes[:, 2] > SETTINGS.borne)).mean() < SETTINGS.least_support:
        return None
    spins = np.linalg.norm(after[:, job.spec.space.velocities][:, TURN.start :], axis=1)
    weights = np.minimum(spins / (spins.mean() or 1.0), 1) + SETTINGS.resting_weight
    rotations, origins = found.poses(states)
    origins = origins - (centres * [1, 1, 0])[:, None, None]
    steps = Steps(rotations, origins / size, centres[:, 2] / size, pushes, torques / size, weights)
    parts = [about_centre(inertia) for inertia in found["inertias"]]
    hull = steps.hull(np.array([centre for _, centre, _ in parts]) / size)
    gyration = max(hull.gyration, SETTINGS.thinnest)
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
    lively = motion >= SETTINGS.at_rest * motion.mean()
    return windows[lively | (np.arange(len(windows)) % SETTINGS.resting_stride == 0)].at_most(steps)


def _contact_starts(twin: FreeBodyTwin, size: float) -> list[FreeBodyTwin]:
    """The twin with a few kinds of contact, from soft to hard and bouncy."""
    g = float(np.linalg.norm(twin.body["gravity"]))
    found = twin.body.changed(
        escape=np.sqrt(SETTINGS.highest_hop * size * g), substeps=flight.substeps(twin.dt, size, g)
    )
    kinds = (
        {"stiffness": g / (sag * size), "relaxation": np.sqrt(sag * size / g), "restitution": e}
        for sag, e in SETTINGS.contact_starts
    )
    return [replace(twin, body=found.changed(**kind)) for kind in kinds]


def _shot(
    job: Job,
    twins: list[FreeBodyTwin],
    names: set[str],
    size: float,
    effort: tuple[float, int, int],
) -> FreeBodyTwin:
    """The best of the twins after multiple shooting, with one of the `contact_rounds`."""
    periods, steps, iterations = effort
    period = np.sqrt(size / np.linalg.norm(twins[0].body["gravity"]))
    length = max(SETTINGS.free_start_steps, round(periods * period / job.spec.dt))
    job.progress.stage(f"fitting {length}-step predictions")
    windows = _moving(job.data, length, steps)
    found = (descended(job, BodyShooting.on(t, windows, names, size), iterations) for t in twins)
    job.progress.best = best = min(found, key=lambda shooting: shooting.error).twin
    return best

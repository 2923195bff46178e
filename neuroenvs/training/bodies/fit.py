"""The order of the stages that fit a free body."""

from dataclasses import replace

import numpy as np

from neuroenvs.arrays import thinned
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.data.windows import Windows
from neuroenvs.mechanics.body import MOST_JOINTS
from neuroenvs.mechanics.tree import about_centre, body
from neuroenvs.spaces import BASE, ORIGIN, TURN
from neuroenvs.training.bodies import flight
from neuroenvs.training.bodies.polish import polished
from neuroenvs.training.bodies.shape import Steps
from neuroenvs.training.bodies.shooting import CONTACT, FACTORS, FLIGHT, BodyShooting
from neuroenvs.training.job import Job
from neuroenvs.training.refinement import descended
from neuroenvs.training.settings import SETTINGS
from neuroenvs.twins.free_body import FreeBodyTwin


def fit_free_body(job: Job) -> tuple[FreeBodyTwin, FreeBodyTwin]:
    """The twin, twice. It has too few values to need data held out for any choice."""
    if (joints := job.spec.coordinates - BASE) > MOST_JOINTS:
        raise ValueError(f"a free base may carry up to {MOST_JOINTS} joints, and this has {joints}")
    job = replace(job, training=job.data)
    job.progress.stage("fitting the flight")
    gravity, flights = flight.falls(job)
    size = flight.guessed_size(job, gravity)
    twin = job.progress.best = flight.blank(job, gravity, size)
    if flights:
        twin = job.progress.best = flight.in_flight(job, twin, flights, size)
    job.progress.stage("finding the shape")
    if shaped := _shaped(job, twin, size):
        job.progress.best, size = shaped, max(shaped.body.size, size / 2)
        twin = polished(job, _in_contact(job, shaped, size), size)
    return twin, twin


def _shaped(job: Job, twin: FreeBodyTwin, size: float) -> FreeBodyTwin | None:
    """The twin with a first shape, unless free flight explains nearly every step."""
    space, (before, actions, after) = job.spec.space, job.data.transitions()
    pushes = (after - twin.step(before, actions))[:, space.velocities][:, ORIGIN] / twin.dt
    weight = np.linalg.norm(twin.body["gravity"])
    loads = np.linalg.norm(pushes, axis=1) / weight
    touching = loads > SETTINGS.borne
    if (pushes[touching, 2].sum() / weight) < SETTINGS.least_support * len(pushes):
        return None
    spins = np.linalg.norm(after[:, space.velocities][:, TURN.start :], axis=1)
    weights = np.minimum(spins / (spins.mean() or 1.0), 1) + SETTINGS.resting_weight
    weights /= 1 + np.square(loads / SETTINGS.gentle)
    rows = thinned(np.arange(len(before)), SETTINGS.shape_steps)
    steps = Steps(
        twin.body, np.stack([before, after], 1)[rows], touching[rows], weights[rows], size
    )
    hull, loss = steps.hull()
    job.progress.advance(loss / size)
    found = steps.shaped(hull)
    if not found.slides and len(hull.points) > len(ORIGIN.indices(3)):
        # Flight gives only the ratios of a single body's inertias.
        _, centre, inertia = about_centre(found["inertias"][0])
        even = 2 * np.square(hull.points - centre).sum(axis=1).mean() * SETTINGS.filled
        found = found.changed(inertias=body(1.0, centre, inertia * even / np.trace(inertia)))
    return replace(twin, body=found)


def _moving(data: Trajectories, length: int, steps: int) -> Windows:
    """Windows, of which few are at rest."""
    windows = Windows.of(data, length)
    motion = np.linalg.norm(np.ptp(windows.states[..., : BASE + 1], axis=1), axis=1)
    lively = motion >= SETTINGS.at_rest * motion.mean()
    return windows[lively | (np.arange(len(windows)) % SETTINGS.resting_stride == 0)].at_most(steps)


def _in_contact(job: Job, twin: FreeBodyTwin, size: float) -> FreeBodyTwin:
    """Shoot on ever longer windows, from the best of a few kinds of contact."""
    g = float(np.linalg.norm(twin.body["gravity"]))
    period, names = np.sqrt(size / g), FLIGHT + CONTACT + FACTORS
    twins = [
        replace(
            twin,
            body=twin.body.changed(
                stiffness=g / (sag * size),
                relaxation=np.sqrt(sag) * period,
                restitution=restitution,
                escape=np.sqrt(SETTINGS.highest_hop * size * g),
                radii=(radius := max(size - twin.body.size, 0) * (twin.body.size < size)),
                ground=twin.body["ground"] - radius,
            ),
        )
        for sag, restitution in SETTINGS.contact_starts
    ]
    for periods, steps, iterations in SETTINGS.contact_rounds:
        length = max(SETTINGS.free_start_steps, round(periods * period / twin.dt))
        job.progress.stage(f"fitting {length}-step predictions")
        windows = _moving(job.data, length, steps)
        found = (
            descended(job, BodyShooting.on(t, windows, names, size), iterations) for t in twins
        )
        twins = [min(found, key=lambda shooting: shooting.error).twin]
        job.progress.best = twins[0]
    return twins[0]

"""The last stage: the cross-entropy method on whole tosses, from their recorded first rows.

A long toss is chaotic, so its gradients say little. Sampling sees the trend beneath that.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.data.windows import Windows
from neuroenvs.identification.bodies.unknowns import DRAG_SCALE, FACTORS, changed, scales
from neuroenvs.identification.errors import predict
from neuroenvs.identification.estimator import LOST
from neuroenvs.identification.job import Job
from neuroenvs.models.bodies.free_body import FreeBody
from neuroenvs.models.inertia import about_centre, body
from neuroenvs.spaces import BASE, ORIGIN, TURN
from neuroenvs.twins.twin import Twin

_WHOLE_TOSS = 200  # The most steps in a window of the last stage,
_STEPS = 40_000  # and in all of them.
_COPIES = 4  # Of each toss, at most.
_ROUNDS = (10, 30)  # From each start, and then from the best.
_SAMPLES = (24, 6)  # In a round, and its elite.
_PRIOR = 0.04  # The share of one toss's error that a squared first spread costs.
_MEMORY = 0.85  # The share of the samples' covariance that a round keeps.
_SPREADS = (
    ("friction", 0.06),
    ("stiffness", 0.4),
    ("relaxation", 0.4),
    ("escape", 0.4),
    ("restitution", 0.05),
    ("lag", 0.1),
    ("gravity", 0.015),
    ("gyration", 0.08),
    ("viscous", 0.003),
    ("dry", 0.003),
    ("ground", 0.01),
)
"""Its first spreads: of a logarithm, in steps for the lag, or in the body's own units."""


def _lag(data: Trajectories, twin: Twin[FreeBody]) -> float:
    """How far the velocities trail: by half a step if they are backward differences."""
    before, _, after = data.transitions()
    first, last = (x[:, twin.spec.space.velocities][:, ORIGIN] for x in (before, after))
    excess, change = (after - before)[:, ORIGIN] - twin.dt * (first + last) / 2, last - first
    return float(np.vdot(excess, change) / (np.vdot(change, change) or 1.0))


def _varied(twin: Twin[FreeBody], draws: Array, size: float) -> Twin[FreeBody]:
    """The twin after some `polish_spreads`. Each entry of "viscous" has a draw of its own."""
    found, (names, spreads) = twin.body, zip(*_SPREADS, strict=True)
    step = dict(zip(names, draws[: len(names)] * spreads, strict=True))
    step["viscous"] = dict(_SPREADS)["viscous"] * draws[len(names) :]
    units = scales(found, size, np.ones(twin.spec.actions))
    changes = {name: step[name] for name in (*FACTORS, "restitution")}
    changes |= {name: step[name] * units[name] / DRAG_SCALE for name in ("viscous", "dry")}
    changes |= {"lag": step["lag"] * twin.dt, "gravity": found["gravity"] * step["gravity"]}
    parts = map(about_centre, found["inertias"])
    inertias = [body(mass, centre, own * np.exp(step["gyration"])) for mass, centre, own in parts]
    changes |= {"inertias": inertias - found["inertias"], "ground": step["ground"] * size}
    return replace(twin, body=changed(found, changes, size))


def _errors(twin: Twin[FreeBody], windows: Windows, size: float) -> Array:
    """Each window's mean error, of the place over the body's size and of half the angles."""
    space = twin.spec.space
    miss = space.difference(predict(twin, windows), windows.states, space.angles)
    place, turn = (np.linalg.norm(miss[..., part], axis=2) for part in (ORIGIN, TURN))
    joints = np.abs(miss[..., BASE : space.coordinates]) / np.where(twin.body.slides, size, 2)
    rows = np.nan_to_num(place / size + turn / 2 + joints.sum(axis=2), nan=LOST)
    return np.asarray(np.average(np.minimum(rows, LOST), axis=1, weights=windows.valid))


def _tosses(data: Trajectories) -> Windows:
    """Each toss, and again from a few later rows, whose other noise smooths the error."""
    rows = range(int(np.clip(_STEPS // data.steps, 1, _COPIES)))
    spans = [(e, 2 * k, len(u)) for k in rows for e, u in enumerate(data.actions) if 2 * k < len(u)]
    return Windows.of(data.stretches(spans), _WHOLE_TOSS).at_most(_STEPS)


def _search(
    job: Job, twin: Twin[FreeBody], windows: Windows, size: float
) -> Iterator[Twin[FreeBody]]:
    """The twin after each round. It is the mean over the later half, which averages chance away."""
    (count, elite), sizes = _SAMPLES, len(_SPREADS)
    means = [np.zeros(sizes + len(twin.body["viscous"]))]
    covariance, tosses = np.eye(len(means[0])), job.data.steps / windows.valid.sum(axis=1).mean()
    while True:
        noise = job.rng.multivariate_normal(0 * means[0], covariance, count // 2)
        noise = np.vstack([noise, -noise])
        samples = means[-1] + noise
        errors = [_errors(_varied(twin, draws, size), windows, size).mean() for draws in samples]
        prior = _PRIOR * np.square(samples).sum(axis=1) / tosses
        best = noise[np.argsort(errors * (1 + prior))[:elite]]
        means.append(means[-1] + best.mean(axis=0))
        covariance += (1 - _MEMORY) * (best.T @ best / elite - covariance)
        job.progress.advance(min(errors))
        yield _varied(twin, np.mean(means[len(means) // 2 :], axis=0), size)


def polished(job: Job, twins: list[Twin[FreeBody]], size: float) -> Twin[FreeBody]:
    """The best search from any of the twins, if it beats the first by more than chance would."""
    (short, long), windows, lag = (
        _ROUNDS,
        _tosses(job.data),
        _lag(job.data, twins[0]),
    )
    job.progress.stage("tuning on whole tosses", short * len(twins) + long)
    twins = [replace(twin, body=twin.body.changed(lag=lag)) for twin in twins]

    def errors(search: Iterator[Twin[FreeBody]], rounds: int) -> tuple[Array, Twin[FreeBody]]:
        *_, found = islice(search, rounds)
        return _errors(found, windows, size), found

    searches = (_search(job, twin, windows, size) for twin in twins)
    last, found = errors(min(searches, key=lambda search: errors(search, short)[0].mean()), long)
    gains = _errors(twins[0], windows, size) - last
    return found if gains.mean() > gains.std() / np.sqrt(len(job.data.states)) else twins[0]

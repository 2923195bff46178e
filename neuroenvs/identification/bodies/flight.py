"""What free flight tells: gravity, each link's inertia, and the joints between the links."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.ndimage import minimum_filter1d

from neuroenvs.arrays import Array, Flags
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.data.windows import Windows
from neuroenvs.identification.bodies.unknowns import FLIGHT, BodyShooting
from neuroenvs.identification.job import Job
from neuroenvs.identification.refinement import descended
from neuroenvs.identification.terms.gaps import runs
from neuroenvs.models.bodies.free_body import FreeBody
from neuroenvs.models.inertia import GRAVITY, body
from neuroenvs.spaces import ORIGIN, QUATERNION, TURN
from neuroenvs.twins.twin import Twin

_SHORTEST_FALL = 4  # Steps.
_FALL_QUANTILE = 0.98  # Of the lasting downward accelerations, for a guess at gravity.
_FALLING = 0.6  # The share of that past which the base is taken to fly.
_FEWEST_FALLS = 3
_UPRIGHT = 2.0  # The factor by which a fall along x or y must beat that along z.
_QUICK_SPIN = 0.7  # The quantile of spins above which speed over spin gives a size,
_PIVOTING = 0.25  # and the quantile of that ratio. Larger ones come from sliding.
_GYRATION = 0.3  # The first inertia, over mass times size².
_SUBSTEP = 0.03  # In periods of √(size / gravity).
_MOST_SUBSTEPS = 64
_FLIGHT_WINDOW = 16
_AXIS_SEARCH = (1000, 10)  # Steps and iterations, from each direction,
_FLIGHT_FIT = (4000, 12)  # and for the best.
_AIRBORNE = 0.25  # Of the weight. A step with a smaller push beyond flight is flight.


def _accelerations(data: Trajectories, job: Job) -> list[Array]:
    """Of the base's origin, in each step."""
    return [
        np.diff(x[:, job.spec.space.velocities][:, ORIGIN], axis=0) / data.dt for x in data.states
    ]


def falls(job: Job) -> tuple[float, Trajectories | None]:
    """A guess at gravity, and the stretches in which the base falls about that fast."""
    data, span = job.training, _SHORTEST_FALL
    found = _accelerations(data, job)
    # The slowest of some steps in a row, which no impact or spike can raise.
    steady = np.concatenate([minimum_filter1d(-a, span, axis=0, mode="constant") for a in found])
    *sideways, down = np.quantile(np.maximum(steady, 0), _FALL_QUANTILE, axis=0)
    if down * _UPRIGHT < max(sideways) and not job.spec.actions:
        axis = "xy"[int(np.argmax(sideways))]
        raise ValueError(
            f"the body falls along {axis}, and with free_base=True (--free-base) z must point up: "
            "turn the recorded places and orientations"
        )
    if not (flights := _stretches(data, [-own[:, 2] > _FALLING * down for own in found])):
        return GRAVITY, None
    return float(np.median(-np.concatenate(_accelerations(flights, job))[:, 2])), flights


def guessed_size(job: Job, gravity: float) -> float:
    """The lever of a body that pivots or rolls on the ground is its speed over its spin."""
    x = job.training.transitions()[0][:, job.spec.space.velocities]
    speeds, spins = (np.linalg.norm(x[:, part], axis=1) for part in (ORIGIN, TURN))
    borne = np.concatenate(_accelerations(job.training, job))[:, 2] > -_FALLING * gravity
    borne = borne if borne.any() else ~borne
    quick = borne & (spins >= np.quantile(spins[borne], _QUICK_SPIN)) & (speeds * spins > 0)
    if not quick.any():
        return float(np.ptp(np.concatenate(job.training.states)[:, ORIGIN], axis=0).max()) or 1.0
    return float(np.quantile(speeds[quick] / spins[quick], _PIVOTING))


def substeps(dt: float, size: float, gravity: float) -> int:
    """How many a step of a body of this size takes."""
    count = dt / (_SUBSTEP * np.sqrt(size / gravity))
    return int(np.clip(np.ceil(count), 1, _MOST_SUBSTEPS))


def pushes(twin: Twin[FreeBody], before: Array, actions: Array, after: Array) -> list[Array]:
    """The forces (N, 3) beyond those of flight and their torques about the centre of mass, both
    over the weight."""
    found = replace(twin, body=twin.body.changed(counts=0))
    recorded, flown = (found.body.momenta(x)[1:] for x in (after, found.step(before, actions)))
    fall = twin.dt * np.linalg.norm(twin.body["gravity"])
    return [(a - b) / fall for a, b in zip(recorded, flown, strict=True)]


def _stretches(data: Trajectories, flags: list[Flags]) -> Trajectories | None:
    """The lasting runs of flagged steps without their ends, if there are enough."""
    spans = [
        (e, a + 1, b - 1)
        for e, own in enumerate(flags)
        for a, b in runs(own)
        if b - a >= _SHORTEST_FALL + 2
    ]
    return data.stretches(spans) if len(spans) >= _FEWEST_FALLS else None


def blank(job: Job, gravity: float, size: float) -> Twin[FreeBody]:
    """Even balls in one place, whose actions accelerate them as they do on average in the data."""
    spec, inertia = job.spec, body(1.0, np.zeros(3), _GYRATION * size**2 * np.eye(3))
    slides = [i not in spec.angles for i in range(QUATERNION.stop, spec.space.positions.stop)]
    x, u, after = job.training.transitions()
    rates = (after - x)[:, spec.space.velocities] / spec.dt
    rates[:, TURN] = (FreeBody.of((), 0).poses(x)[0][:, 0] @ rates[:, TURN, None])[..., 0]
    gains = np.linalg.lstsq(u - u.mean(axis=0), rates, rcond=None)[0].T
    gains *= np.where([True] * 3 + [False] * 3 + slides, 1.0, inertia[-4])[:, None]
    found = FreeBody.of(
        slides,
        spec.actions,
        gravity=[0, 0, -gravity],
        inertias=inertia,
        axes=[0, 0, 1],
        inputs=np.insert(gains, [TURN.stop] * TURN.stop, 0.0, axis=0),
        substeps=substeps(spec.dt, size, gravity),
    )
    return Twin(spec, found)


def in_flight(job: Job, twin: Twin[FreeBody], flights: Trajectories, size: float) -> Twin[FreeBody]:
    """The twin that flies as the data does. Each joint's axis is sought from six directions."""

    def fitted(
        twin: Twin[FreeBody], flights: Trajectories, steps: int, iterations: int
    ) -> BodyShooting:
        windows = Windows.of(flights, _FLIGHT_WINDOW).at_most(steps)
        return descended(job, BodyShooting.on(twin, windows, FLIGHT, size), iterations)

    for joint in range(len(twin.body.slides)):
        tries = (fitted(each, flights, *_AXIS_SEARCH) for each in _turned(twin, joint))
        twin = min(tries, key=lambda shooting: shooting.error).twin
    twin = fitted(twin, flights, *_FLIGHT_FIT).twin
    # The base also falls while the body pivots, or while another link is on the ground.
    lifts = pushes(twin, *job.data.transitions())[0][:, 2]
    ends = np.cumsum([len(u) for u in job.data.actions])[:-1]
    flights = _stretches(job.data, np.split(lifts < _AIRBORNE, ends)) or flights
    return fitted(twin, flights, *_FLIGHT_FIT).twin


def _turned(twin: Twin[FreeBody], joint: int) -> Iterator[Twin[FreeBody]]:
    for axis in np.vstack([np.eye(3), -np.eye(3)]):
        axes = twin.body["axes"].copy()
        axes[joint] = axis
        yield replace(twin, body=twin.body.changed(axes=axes))

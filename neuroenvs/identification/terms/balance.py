"""A second way to a mechanism, for logs whose short windows say little.

Under feedback or in slow motion, accelerations are mostly noise, and the best short prediction is
that nothing changes. The pose that each action holds is plain all the same. So each joint starts as
a damped spring or pendulum about that pose, with or without a lag in its actions.

These guesses are fitted to forecasts over the horizon, each started by the filter from its past.
With a free start, a slow lag would stand in for whatever disturbs the machine.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product

import casadi
import numpy as np

from neuroenvs.arrays import spread
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.identification.attachments.guesses import trimmed
from neuroenvs.identification.attachments.scores import penalised
from neuroenvs.identification.job import Draft, Job
from neuroenvs.identification.models import FEW_JOINTS
from neuroenvs.identification.refinement import COARSEST_TOLERANCE, ITERATIONS, precise, refine
from neuroenvs.identification.terms.candidates import axis
from neuroenvs.identification.trial import Trial, whole
from neuroenvs.identification.unknowns import ParameterShooting
from neuroenvs.models.actuators.lag import CurvedLag, Lag
from neuroenvs.models.bodies.term_sum import TermSum
from neuroenvs.models.bodies.terms import FRICTION, INPUT, MASS, POTENTIAL, Term
from neuroenvs.models.element import Site
from neuroenvs.threads import together
from neuroenvs.twins.twin import Twin

_SWINGS = (2.0, 6.0)  # Radians of its own oscillation that a guess goes through in a horizon.
_DAMPING_RATIO, _LAG = 0.2, 0.1  # The second is of the horizon.
_DRY, _WIDTH = 0.05, 0.05  # Of the restoring force's spread, and of the speed's.
_ROUNDS = ((48, 4, 4), (128, 6, 2), (256, 6, 1))
"""Of successive halving: the windows, the iterations and the survivors."""
_FINAL = 512, 3, 4  # Windows, new starts, and iterations from each.
_MISSED, _GAIN = 0.1, 0.85  # The share of the motion that is worth a race, and the winner's lead.


def inert(twin: Twin[TermSum]) -> bool:
    """Whether it has actions, and none of them has any effect."""
    driven = any(element.reads for element in twin.elements)
    return bool(twin.spec.actions) and not (driven or any(t.kind == INPUT for t in twin.body.terms))


def from_balance(job: Job, rival: Twin[TermSum]) -> Draft | None:
    """A twin that forecasts clearly better than a poor rival."""
    spec, longest = job.spec, max(map(len, job.validation.actions))
    # The guesses leave joints uncoupled, so several only beat a rival that has found nothing.
    most = FEW_JOINTS if inert(rival) else 1
    simple = spec.actions and not spec.pairs and spec.coordinates <= most
    if not simple or rival.card.noise is None or longest < job.horizon:
        return None
    if "state-space" in job.models and not spec.angles:  # That has springs and lags, and more.
        return None
    if not inert(rival) and _trial(job, rival, job.training).unexplained < _MISSED:
        return None
    job.progress.stage(f"fitting {job.horizon}-step forecasts")
    found = [replace(twin, card=rival.card) for twin in _guesses(job)]
    for count, iterations, kept in _ROUNDS:
        found = together(
            [partial(_refined, job, t, job.training, count, iterations) for t in found]
        )
        found = sorted(found, key=lambda twin: _score(job, twin))[:kept]
    # Where nothing disturbs the machine, free starts do better, as they average out the noise.
    free = _refined(job, found[0], job.training, _ROUNDS[-1][0], ITERATIONS, free=True)
    quiet = _score(job, free) < _score(job, found[0])
    best = free if quiet else found[0]
    if not inert(rival) and _score(job, best) > _GAIN * _score(job, rival):
        return None

    def finish() -> Twin[TermSum]:
        final = trimmed(best)
        for _ in range(_FINAL[1]):
            final = _refined(job, final, job.data, _FINAL[0], _FINAL[2], quiet)
        return precise(job, trimmed(final))

    return Draft(trimmed(best), finish=finish)


def _trial(job: Job, twin: Twin[TermSum], data: Trajectories, count: int = 128) -> Trial:
    return Trial.of(twin, data, whole(data), job.horizon, twin.card.noise, count)


def _refined(
    job: Job,
    twin: Twin[TermSum],
    data: Trajectories,
    count: int,
    iterations: int,
    free: bool = False,
) -> Twin[TermSum]:
    trial = _trial(job, twin, data, count)
    starts, pinned = trial.starts[:, twin.spec.space.unknown], np.full(len(trial.future), not free)
    shooting = ParameterShooting(twin, trial.future, starts, job.measured, open=True, pinned=pinned)
    return refine(job, shooting, iterations).twin


def _score(job: Job, twin: Twin[TermSum]) -> float:
    """The geometric mean of the errors in training and in validation, which may hold no swing."""
    unseen = Trial.of(twin, job.data, job.spans, job.horizon, twin.card.noise)
    trials = _trial(job, twin, job.training), unseen
    squares = [np.square(t.errors / t.size)[..., twin.spec.space.positions].mean() for t in trials]
    return penalised(float(np.prod(squares) ** 0.25), twin)


def _guesses(job: Job) -> Iterator[Twin[TermSum]]:
    """For each speed and kind of lag, the twin that balances where the actions hold it."""
    spec, (states, actions, _) = job.spec, job.training.transitions()
    n, varied = spec.coordinates, np.flatnonzero(spread(actions) == actions.std(axis=0)).tolist()
    seconds = job.horizon * spec.dt
    for swing, kind in product(_SWINGS, (None, Lag, CurvedLag)):
        sites, acting = [Site(j, actions[:, j], spec.dt) for j in varied], actions.copy()
        lags = [kind.lasting(_LAG * seconds, site) for site in sites] if kind else []
        for lag in lags:
            acting[:, lag.entry] = lag.acting(
                casadi.DM(actions[:, lag.entry]), lag.known
            ).nonzeros()
        columns = np.column_stack([acting[:, varied], np.ones(len(actions))])
        rate, terms = swing / seconds, dict[Term, float]()
        for i, (q, v) in enumerate(zip(*np.split(states.T, 2), strict=True)):
            # An angle's zero is taken to be where it hangs or stands, if it keeps to that side.
            side = np.cos(q).mean() * (i in spec.angles)
            hangs, along = abs(side) > 0.3, axis(n, i)
            restoring = np.sign(side) * np.sin(q) if hangs else q
            *gains, offset = rate**2 * np.linalg.lstsq(columns, restoring)[0]
            shape, size = ("cos", -np.sign(side)) if hangs else ("z^2", 0.5)
            dry = Term(FRICTION, "dry", along, width=_WIDTH * float(v.std() or 1.0))
            terms |= {
                Term(MASS, "1", axis(n), i, i): 1.0,
                Term(POTENTIAL, shape, along): rate**2 * size,
                Term(POTENTIAL, "z", along): -offset,
                Term(FRICTION, "viscous", along): 2 * _DAMPING_RATIO * rate,
                dry: _DRY * rate**2 * restoring.std(),
            }
            terms |= {Term(INPUT, "1", along, j): g for j, g in zip(varied, gains, strict=True)}
        body = TermSum.of(terms, [*terms.values()])
        yield Twin(spec, body, tolerance=COARSEST_TOLERANCE).with_attached(lags)

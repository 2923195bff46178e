"""A second way to a mechanism, for logs whose short windows say little.

Under feedback or in slow motion, accelerations are mostly noise, and the best short prediction is
that nothing changes. The pose that each action holds is plain all the same. So each joint starts as
a damped spring or pendulum about that pose, with or without a lag in its actions.
These are fitted to `forecasts`.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product

import casadi
import numpy as np

from neuroenvs.arrays import spread
from neuroenvs.identification.attachments.guesses import trimmed
from neuroenvs.identification.attachments.scores import penalised
from neuroenvs.identification.forecasts import (
    FINAL_FORECASTS,
    forecast_score,
    forecasts,
    on_forecasts,
)
from neuroenvs.identification.job import Draft, Job
from neuroenvs.identification.models import FEW_JOINTS
from neuroenvs.identification.refinement import COARSEST_TOLERANCE, ITERATIONS, precise
from neuroenvs.identification.terms.candidates import axis
from neuroenvs.models.actuators.lag import CurvedLag, Lag
from neuroenvs.models.bodies.term_sum import TermSum
from neuroenvs.models.bodies.terms import FRICTION, INPUT, MASS, POTENTIAL, Term
from neuroenvs.models.element import Joint, Site
from neuroenvs.threads import together
from neuroenvs.twins.twin import Twin

_SWINGS = (2.0, 6.0)  # Radians of its own oscillation that a guess goes through in a horizon.
_DAMPING_RATIO, _LAG = 0.2, 0.1  # The second is of the horizon.
_DRY, _WIDTH = 0.05, 0.05  # Of the restoring force's spread, and of the speed's.
_ROUNDS = ((48, 4, 4), (128, 6, 2), (256, 6, 1))
"""Of successive halving: the windows, the iterations and the survivors."""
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
    if not inert(rival) and forecasts(job, rival, job.training).unexplained < _MISSED:
        return None
    job.progress.stage(f"fitting {job.horizon}-step forecasts")
    found = [replace(twin, card=rival.card) for twin in _guesses(job)]
    for count, iterations, kept in _ROUNDS:
        found = together(
            [partial(on_forecasts, job, t, job.training, count, iterations) for t in found]
        )
        found = sorted(found, key=lambda twin: _score(job, twin))[:kept]
    # Where nothing disturbs the machine, free starts do better, as they average out the noise.
    free = on_forecasts(job, found[0], job.training, _ROUNDS[-1][0], ITERATIONS, free=True)
    quiet = _score(job, free) < _score(job, found[0])
    best = free if quiet else found[0]
    if not inert(rival) and _score(job, best) > _GAIN * _score(job, rival):
        return None

    def finish() -> Twin[TermSum]:
        final, (count, turns, iterations) = trimmed(best), FINAL_FORECASTS
        for _ in range(turns):
            final = on_forecasts(job, final, job.data, count, iterations, quiet)
        return precise(job, trimmed(final))

    return Draft(trimmed(best), finish=finish)


def _score(job: Job, twin: Twin[TermSum]) -> float:
    return penalised(forecast_score(job, twin), twin)


def _guesses(job: Job) -> Iterator[Twin[TermSum]]:
    """For each speed and kind of lag, the twin that balances where the actions hold it."""
    spec, (states, actions, _) = job.spec, job.training.transitions()
    n, varied = spec.coordinates, np.flatnonzero(spread(actions) == actions.std(axis=0)).tolist()
    seconds = job.horizon * spec.dt
    for swing, kind in product(_SWINGS, (None, Lag, CurvedLag)):
        sites, acting = [Site(j, actions[:, j], spec.dt) for j in varied], actions.copy()
        lags = [kind.lasting(_LAG * seconds, site) for site in sites] if kind else []
        for lag in lags:
            acting[:, lag.entry] = lag.steady_action(
                Joint(0, 0, casadi.DM(actions[:, lag.entry])), lag.known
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

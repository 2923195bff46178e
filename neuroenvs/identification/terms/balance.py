"""A second way to a mechanism, for logs whose short windows say little.

Under feedback or in slow motion, accelerations are mostly noise, and the best short prediction is
that nothing changes. The pose that each action holds is plain all the same. So each joint starts as
a damped spring or pendulum about that pose, with or without a lag in its actions.

These guesses are fitted to forecasts over the horizon, each started by the filter from its past.
With a free start, a slow lag would stand in for whatever disturbs the machine.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import casadi
import numpy as np

from neuroenvs.arrays import Array, spread
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.identification.hidden.search import penalised
from neuroenvs.identification.hidden.starts import trimmed
from neuroenvs.identification.hidden.unknowns import HiddenShooting, with_hidden
from neuroenvs.identification.job import Job
from neuroenvs.identification.refinement import refine
from neuroenvs.identification.settings import SETTINGS
from neuroenvs.identification.terms.candidates import axis
from neuroenvs.identification.terms.constraints import normalised
from neuroenvs.identification.trial import Trial, whole
from neuroenvs.mechanics.hidden import CurvedLag, Element, Lag
from neuroenvs.mechanics.terms import FRICTION, INPUT, MASS, POTENTIAL, Term
from neuroenvs.twins.lagrangian import LagrangianTwin

_SWINGS = (2.0, 6.0)  # Radians of its own oscillation that a guess goes through in a horizon.
_DAMPING_RATIO, _LAG = 0.2, 0.1  # The second is of the horizon.
_DRY, _WIDTH = 0.05, 0.05  # Of the restoring force's spread, and of the speed's.
_ROUNDS = ((48, 4, 4), (128, 6, 2), (256, 6, 1))
"""Of successive halving: the windows, the iterations and the survivors."""
_FINAL = 512, 3, 4  # Windows, new starts, and iterations from each.
_MISSED, _GAIN = 0.1, 0.85  # The share of the motion that is worth a race, and the winner's lead.


def inert(twin: LagrangianTwin) -> bool:
    """Whether it has actions, and none of them has any effect."""
    driven = any(element.reads(values) for element, values in twin.hidden.items())
    return bool(twin.spec.actions) and not (driven or any(t.kind == INPUT for t in twin.terms))


def from_balance(job: Job, rival: LagrangianTwin) -> tuple[LagrangianTwin, LagrangianTwin] | None:
    """A twin that forecasts clearly better than a poor rival, and its form before validation."""
    spec, longest = job.spec, max(map(len, job.validation.actions))
    # The guesses leave joints uncoupled, so several only beat a rival that has found nothing.
    most = SETTINGS.hidden_up_to if inert(rival) else 1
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
        found = [_refined(job, twin, job.training, count, iterations) for twin in found]
        found = sorted(found, key=lambda twin: _score(job, twin))[:kept]
    # Where nothing disturbs the machine, free starts do better, as they average out the noise.
    free = _refined(job, found[0], job.training, _ROUNDS[-1][0], SETTINGS.iterations, free=True)
    quiet = _score(job, free) < _score(job, found[0])
    best = free if quiet else found[0]
    if not inert(rival) and _score(job, best) > _GAIN * _score(job, rival):
        return None
    final = job.progress.best = trimmed(best)
    for _ in range(_FINAL[1]):
        final = _refined(job, final, job.data, _FINAL[0], _FINAL[2], quiet)
    return normalised(trimmed(final)), normalised(trimmed(best))


def _trial(job: Job, twin: LagrangianTwin, data: Trajectories, count: int = 128) -> Trial:
    return Trial.of(twin, data, whole(data), job.horizon, twin.card.noise, count)


def _refined(
    job: Job,
    twin: LagrangianTwin,
    data: Trajectories,
    count: int,
    iterations: int,
    free: bool = False,
) -> LagrangianTwin:
    trial = _trial(job, twin, data, count)
    starts, pinned = trial.starts[:, twin.spec.space.unknown], np.full(len(trial.future), not free)
    shooting = HiddenShooting(twin, trial.future, starts, job.measured, open=True, pinned=pinned)
    return refine(job, shooting, iterations).twin


def _score(job: Job, twin: LagrangianTwin) -> float:
    """The geometric mean of the errors in training and in validation, which may hold no swing."""
    unseen = Trial.of(twin, job.data, job.spans, job.horizon, twin.card.noise)
    trials = _trial(job, twin, job.training), unseen
    squares = [np.square(t.errors / t.size)[..., twin.spec.space.positions].mean() for t in trials]
    return penalised(float(np.prod(squares) ** 0.25), twin)


def _guesses(job: Job) -> Iterator[LagrangianTwin]:
    """For each speed and kind of lag, the twin that balances where the actions hold it."""
    spec, (states, actions, _) = job.spec, job.training.transitions()
    n, varied = spec.coordinates, np.flatnonzero(spread(actions) == actions.std(axis=0)).tolist()
    sizes, seconds = np.sqrt(np.square(actions).mean(axis=0)), job.horizon * spec.dt
    for swing, kind in product(_SWINGS, (None, Lag, CurvedLag)):
        own = {"time_constant": _LAG * seconds, "bend": 0.5, "reverse": 0.5}
        hidden: dict[Element, Array] = {}
        acting = actions.copy()
        for j, lag in [(j, kind(entry=j)) for j in varied] if kind else []:
            u = actions[:, j]
            hidden[lag] = values = lag.values(u.std(), u.mean(), size=sizes[j], **own)
            acting[:, j] = lag.acting(casadi.DM(u), lag.unpacked(values.tolist())[0]).nonzeros()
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
        found = np.array([*terms.values()])
        twin = LagrangianTwin(spec, (*terms,), found, tolerance=SETTINGS.coarsest_tolerance)
        yield with_hidden(twin, hidden)

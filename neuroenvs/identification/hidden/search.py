"""The stage that adds hidden elements to a sum of terms, where held-out data supports them.

Elements come in one at a time. Many first guesses take a few steps of multiple shooting, the best
go on, and the winner has its terms chosen anew.
"""

from collections import defaultdict
from dataclasses import replace
from functools import partial
from itertools import product
from operator import itemgetter

import numpy as np

from neuroenvs.data.trajectories import Trajectories
from neuroenvs.data.windows import Windows
from neuroenvs.identification.estimator import MultipleShooting
from neuroenvs.identification.hidden.starts import delayed, first_guesses, trimmed
from neuroenvs.identification.hidden.unknowns import HiddenShooting, with_hidden
from neuroenvs.identification.job import Job
from neuroenvs.identification.refinement import affordable, refine, tracks, with_noise
from neuroenvs.identification.settings import SETTINGS
from neuroenvs.identification.terms.candidates import Penalties
from neuroenvs.identification.terms.unknowns import TermShooting
from neuroenvs.identification.trial import Trial, whole
from neuroenvs.mechanics.hidden import Lag
from neuroenvs.mechanics.terms import INPUT, MASS
from neuroenvs.twins.lagrangian import LagrangianTwin

_PLAIN = ("1", "z^2", "cos", "viscous")  # The shapes of term that every first guess is offered.


def shoot(job: Job, twin: LagrangianTwin, windows: Windows) -> MultipleShooting[LagrangianTwin]:
    """Multiple shooting for a sum of terms, with or without hidden elements."""
    if twin.hidden:
        return HiddenShooting.of(twin, windows, job.measured).searched()
    return TermShooting.of(twin, windows, job.measured)


def add_hidden(job: Job, twin: LagrangianTwin, penalties: Penalties) -> LagrangianTwin:
    """The twin with the elements that each cut the error of its forecasts, which may be none."""
    if job.spec.pairs or job.spec.coordinates > SETTINGS.hidden_up_to:
        return twin
    while len(twin.hidden) < SETTINGS.most_elements and (length := _suspected(job, twin)):
        job.progress.stage("looking for hidden state")
        finalists = _finalists(job, twin, penalties, length)
        trials = [_completed(job, each, penalties) for each in finalists]
        errors = {trial: _score(job, trial) for trial in trials if not _instant(trial)}
        gain = 1.0 if twin.spreads_actions else SETTINGS.hidden_gain
        trial = min(errors, key=errors.__getitem__, default=None)
        if not trial or errors[trial] > gain * _score(job, twin):
            break
        if job.spec.coordinates > 1 and not _helps_throughout(job, trial, twin):
            break
        count, twin = len(twin.hidden), _pruned(job, trial, gain)
        job.progress.best = twin
        if len(twin.hidden) <= count:
            break
    return twin


def unexplained(job: Job, twin: LagrangianTwin) -> int:
    """The length of window over which the errors outgrow the noise, or 0 if they do not."""
    steps = affordable(job, SETTINGS.hidden_steps)
    brief = shoot(job, twin, Windows.of(job.training, SETTINGS.shortest_window).at_most(steps))
    for length in SETTINGS.hidden_windows:
        longer = shoot(job, twin, Windows.of(job.training, length).at_most(steps))
        growth = np.average(np.log(longer.deviation / brief.deviation), weights=job.measured)
        if longer.error > SETTINGS.hidden_floor and np.exp(growth) > SETTINGS.hidden_growth:
            return length
    return 0


def forecast_error(job: Job, twin: LagrangianTwin) -> float:
    """The error on the validation data, past the steps that each window's start was found from.

    Errors within those steps would favour any twin with more entries in its start.
    """
    history = min(SETTINGS.hidden_windows[0], max(map(len, job.validation.actions)) // 2)
    windows = Windows.of(job.validation, 2 * history, history // 4, whole=True)
    windows = windows.at_most(affordable(job, SETTINGS.judged_steps))
    past = shoot(job, twin, windows.first(history))
    future = windows.valid & (np.arange(windows.length + 1) > history)
    return replace(past, windows=replace(windows, valid=future)).error


def on_all_data(job: Job, twin: LagrangianTwin) -> LagrangianTwin:
    """Refine a twin with hidden elements once more, with the validation data too."""
    return trimmed(lengthened(job, twin, job.data).twin)


def _suspected(job: Job, twin: LagrangianTwin) -> int:
    """As `unexplained`, but a twin that spreads an action over many delays is suspect too."""
    if max(map(len, job.validation.actions)) < SETTINGS.hidden_windows[0]:
        return 0
    return unexplained(job, twin) or SETTINGS.hidden_windows[0] * twin.spreads_actions


def _finalists(
    job: Job, twin: LagrangianTwin, penalties: Penalties, length: int
) -> list[HiddenShooting]:
    """The best first guess at up to two kinds of element, if they beat the twin."""
    windows = Windows.of(job.training, length).at_most(SETTINGS.hidden_tries)
    plain = {t: p for t, p in penalties.items() if t.kind != INPUT or t.i < job.spec.actions}
    plain = {t: p for t, p in plain.items() if t.shape in _PLAIN}
    kinds = defaultdict[str, list[HiddenShooting]](list)
    for guess in first_guesses(_offered(twin, plain), job.training):
        kinds[[*guess.hidden][-1].kind] += [
            HiddenShooting.of(guess, windows, job.measured, open=True)
        ]
    promise = SETTINGS.hidden_rival if twin.spreads_actions else SETTINGS.hidden_promise
    enough = promise * shoot(job, twin, windows).error
    best = (_halved(job, found) for found in kinds.values())
    errors = [(penalised(each.error, each.twin), each) for each in best if each.error < enough]
    errors = sorted((e for e in errors if not _instant(e[1].twin)), key=itemgetter(0))[:2]
    return [each for error, each in errors if error < SETTINGS.hidden_rival * errors[0][0]]


def _halved(job: Job, found: list[HiddenShooting]) -> HiddenShooting:
    """The winner of successive halving."""
    for iterations, kept in SETTINGS.hidden_rounds:
        found = [refine(job, shooting, iterations).rescaled() for shooting in found]
        found = sorted(found, key=lambda shooting: shooting.error)[:kept]
        found = [shooting.searched() for shooting in found]
    lags = isinstance([*found[0].twin.hidden][-1], Lag)  # It fits poorly at the wrong delay.
    return _with_best_delays(job, found[0]) if lags else found[0]


def _completed(job: Job, found: HiddenShooting, penalties: Penalties) -> LagrangianTwin:
    """The guess with its terms and delays chosen anew, refined on as long windows as it tracks."""
    found = _with_best_delays(job, _with_best_terms(job, replace(found, open=False), penalties))
    best = lengthened(job, _offered(found.rescaled().twin, penalties), job.training)
    return trimmed(_with_best_terms(job, best, penalties).rescaled().twin)


def _with_best_terms(job: Job, best: HiddenShooting, penalties: Penalties) -> HiddenShooting:
    for _ in range(SETTINGS.searches):
        twin = best.proposal(penalties)
        if np.array_equal(best.twin.vector != 0, twin.vector != 0):
            break
        trial = refine(job, replace(best, twin=twin))
        if penalised(trial.error, trial.twin) > penalised(best.error, best.twin):
            break
        best = trial
    return best


def _with_best_delays(job: Job, best: HiddenShooting) -> HiddenShooting:
    """Delay each action by more steps or by fewer, for as long as that gains."""
    for action, steps in product(range(job.spec.actions), (1, -1)):
        while twin := delayed(trimmed(best.twin), action, steps):
            trial = refine(job, replace(best, twin=twin))
            if trial.error > (1 - SETTINGS.hidden_term_gain) * best.error:
                break
            best = trial
    return best


def _pruned(job: Job, twin: LagrangianTwin, gain: float) -> LagrangianTwin:
    """The twin without an element that gains too little beside the others, if there is one."""
    for element in twin.hidden if len(twin.hidden) > 1 else ():
        others = {each: values for each, values in twin.hidden.items() if each != element}
        without = trimmed(lengthened(job, with_hidden(twin, others), job.training).twin)
        if _score(job, twin) > gain * _score(job, without):
            return without
    return twin


def _helps_throughout(job: Job, trial: LagrangianTwin, twin: LagrangianTwin) -> bool:
    """Whether a trial forecasts the usual window far better.

    Several joints give an element many ways to fit the quirks of some runs, at the cost of others.
    """
    noise = with_noise(job, partial(shoot, job), twin).card.noise
    found = (Trial.of(t, job.data, whole(job.data), job.horizon, noise) for t in (trial, twin))
    new, old = (np.linalg.norm(each.errors / each.size, axis=(1, 2)) for each in found)
    return bool(np.median(new / old) < SETTINGS.unseen_gain)


def _instant(twin: LagrangianTwin) -> bool:
    """Whether a lag is so short that it holds no state, and only bends the action."""
    lags = (e.unpacked(values)[0] for e, values in twin.hidden.items() if isinstance(e, Lag))
    return any(lag.time_constant < SETTINGS.shortest_lag * twin.dt for lag in lags)


def _score(job: Job, twin: LagrangianTwin) -> float:
    return penalised(forecast_error(job, twin), twin)


def penalised(error: float, twin: LagrangianTwin) -> float:
    """An error, with a sparsity penalty for each learned number."""
    constants = (values[: len(element.constants)] for element, values in twin.hidden.items())
    count: int = sum(map(np.count_nonzero, (twin.coefficients, *constants)))
    return error * (1 + SETTINGS.hidden_term_gain) ** count


def lengthened(job: Job, twin: LagrangianTwin, data: Trajectories) -> HiddenShooting:
    """Refine on ever longer windows, for as long as the twin tracks them."""
    best = None
    for length in SETTINGS.hidden_windows:
        windows = Windows.of(data, length).at_most(affordable(job, SETTINGS.hidden_steps))
        current = refine(job, HiddenShooting.of(twin, windows, job.measured).searched())
        if (again := current.searched()).error < (1 - SETTINGS.hidden_term_gain) * current.error:
            current = refine(job, again)
        if best and not tracks(current, best):
            break
        best, twin = current, current.twin
    assert best is not None
    return best


def _offered(twin: LagrangianTwin, penalties: Penalties) -> LagrangianTwin:
    """The twin with the other candidate forces on single joints, at the coefficient 0."""
    fresh = [
        term
        for term in penalties
        if term.kind != MASS and term not in twin.terms and term.i < max(1, twin.spec.held)
        if np.abs(term.direction).sum() == 1
    ]
    coefficients = np.pad(twin.coefficients, (0, len(fresh)))
    return replace(twin, terms=(*twin.terms, *fresh), coefficients=coefficients)

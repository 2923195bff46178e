"""The stage that adds hidden elements to a sum of terms, where held-out data supports them.

Elements come in one at a time. Many first guesses take a few steps of multiple shooting, the best
go on, and the winner has its terms chosen anew.
"""

from dataclasses import replace
from itertools import product

import numpy as np

from neuroenvs.data.trajectories import Trajectories
from neuroenvs.data.windows import Windows
from neuroenvs.mechanics.terms import INPUT, MASS
from neuroenvs.training.candidates import Penalties
from neuroenvs.training.hidden_shooting import HiddenShooting
from neuroenvs.training.hidden_starts import first_guesses
from neuroenvs.training.job import Job
from neuroenvs.training.refinement import affordable, refine, tracks
from neuroenvs.training.settings import SETTINGS
from neuroenvs.training.shooting import MultipleShooting
from neuroenvs.training.term_shooting import TermShooting
from neuroenvs.twins.lagrangian import LagrangianTwin


def shoot(job: Job, twin: LagrangianTwin, windows: Windows) -> MultipleShooting[LagrangianTwin]:
    """Multiple shooting for a sum of terms, with or without hidden elements."""
    return (HiddenShooting if twin.hidden else TermShooting).of(twin, windows, job.measured)


def add_hidden(job: Job, twin: LagrangianTwin, penalties: Penalties) -> LagrangianTwin:
    """The twin with the elements that each cut the error of its forecasts, which may be none."""
    if job.spec.pairs or job.spec.coordinates > SETTINGS.hidden_up_to:
        return twin
    while len(twin.hidden) < SETTINGS.most_elements and (length := _suspected(job, twin)):
        job.progress.stage("looking for hidden state")
        if not (found := _best_guess(job, twin, penalties, length)):
            break
        job.progress.stage("fitting the hidden state")
        trial = _completed(job, found, penalties)
        gain = 1.0 if _numbers(trial) < _numbers(twin) else SETTINGS.hidden_gain
        if forecast_error(job, trial) > gain * forecast_error(job, twin):
            break
        twin = job.progress.best = trial
    return twin


def unexplained(job: Job, twin: LagrangianTwin) -> int:
    """The length of window over which the errors outgrow the noise, or 0 if they do not."""
    steps = affordable(job, SETTINGS.hidden_steps[1])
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
    return _needed(_lengthened(job, twin, job.data).twin)


def _suspected(job: Job, twin: LagrangianTwin) -> int:
    """As `unexplained`, but a twin that spreads an action over many delays is suspect too."""
    if max(map(len, job.validation.actions)) < SETTINGS.hidden_windows[0]:
        return 0
    return unexplained(job, twin) or SETTINGS.hidden_windows[0] * _imitates(twin)


def _imitates(twin: LagrangianTwin) -> bool:
    """Whether an action reaches a joint after delays that are more than a step apart."""
    m, inputs = twin.spec.actions, [term for term in twin.terms if term.kind == INPUT]
    pairs = ((a.i - b.i) for a, b in product(inputs, inputs) if a.direction == b.direction)
    return any(apart > m and not apart % m for apart in pairs)


def _numbers(twin: LagrangianTwin) -> int:
    """How many were learned."""
    constants = (values[: len(element.constants)] for element, values in twin.hidden.items())
    return sum(map(np.count_nonzero, (twin.coefficients, *constants)))


def _best_guess(
    job: Job, twin: LagrangianTwin, penalties: Penalties, length: int
) -> HiddenShooting | None:
    """By successive halving, the first guess that does best, if it beats the twin."""
    windows = Windows.of(job.training, length).at_most(SETTINGS.hidden_steps[0] * length // 32)
    windows = windows.at_most(SETTINGS.hidden_steps[1])
    plain = {t: p for t, p in penalties.items() if t.kind != INPUT or t.i < job.spec.actions}
    plain = {t: p for t, p in plain.items() if t.shape in ("1", "z^2", "cos", "viscous")}
    found = [
        HiddenShooting.of(guess, windows, job.measured, open=True)
        for guess in first_guesses(_offered(twin, plain), job.training)
    ]
    for iterations, kept in SETTINGS.hidden_rounds:
        found = [refine(job, shooting, iterations).rescaled() for shooting in found]
        found = sorted(found, key=lambda shooting: shooting.error)[:kept]
    found = [refine(job, shooting) for shooting in found]
    best = min(found, key=lambda shooting: shooting.error, default=None)
    enough = (1.0 if _imitates(twin) else SETTINGS.hidden_promise) * shoot(job, twin, windows).error
    return best if best and best.error < enough else None


def _completed(job: Job, found: HiddenShooting, penalties: Penalties) -> LagrangianTwin:
    """The guess with its terms chosen anew, and refined on as long windows as it tracks."""
    best = _lengthened(job, _offered(found.rescaled().twin, penalties), job.training)
    for _ in range(SETTINGS.searches):
        before, twin = best.twin.parameters != 0, best.proposal(penalties)
        if np.array_equal(before, after := twin.parameters != 0):
            break
        trial, added = refine(job, replace(best, twin=twin)), int(after.sum() - before.sum())
        if trial.error > best.error * (1 - SETTINGS.hidden_term_gain * added):
            break
        best = trial
    return _needed(best.rescaled().twin)


def _lengthened(job: Job, twin: LagrangianTwin, data: Trajectories) -> HiddenShooting:
    best = None
    for length in SETTINGS.hidden_windows:
        windows = Windows.of(data, length).at_most(affordable(job, SETTINGS.hidden_steps[1]))
        current = refine(job, HiddenShooting.of(twin, windows, job.measured))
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


def _needed(twin: LagrangianTwin) -> LagrangianTwin:
    """The twin without the terms that are 0, and the past actions that nothing uses."""
    spec, used = twin.spec, twin.coefficients != 0
    terms = tuple(term for term, kept in zip(twin.terms, used, strict=True) if kept)
    entries = [t.i for t in terms if t.kind == INPUT] + [element.entry for element in twin.hidden]
    past = max(entries) // max(1, spec.actions) * spec.actions
    spec = replace(spec, states=spec.bare + past + spec.latent)
    return replace(twin, spec=spec, terms=terms, coefficients=twin.coefficients[used])

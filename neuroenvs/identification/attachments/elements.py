"""The stage that adds elements to any mechanism, where held-out data supports them.

They come in one at a time. Every kind races its first guesses by successive halving, and the
winners have their optional parameters and their delays chosen anew.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from neuroenvs.data.trajectories import Trajectories
from neuroenvs.data.windows import Windows
from neuroenvs.identification.attachments.guesses import delayed, first_guesses, trimmed
from neuroenvs.identification.attachments.scores import (
    ELEMENT_WINDOWS,
    UNSEEN_GAIN,
    forecast_error,
    penalised,
    unexplained,
)
from neuroenvs.identification.job import Job
from neuroenvs.identification.refinement import ITERATIONS, Shoot, refine, with_noise
from neuroenvs.identification.selection import SEARCHES
from neuroenvs.identification.trial import Trial, whole
from neuroenvs.identification.unknowns import ParameterShooting, lengthened
from neuroenvs.models.element import Actuator, Element
from neuroenvs.threads import together
from neuroenvs.twins.twin import Twin

_MOST = 3  # Searches for one more element.
_TRIED_STEPS = 1024
_ROUNDS = ((4, 5, np.inf), (8, 2, 1.2), (25, 1, 1.0))
"""The iterations, the survivors, and the factor on the error to beat that they must be within."""
_PROMISE = 0.8  # The factor on the training error, for an element to go on,
_GAIN = 0.7  # and on the error of held-out forecasts, for it to be kept.
_RIVAL = 1.15  # A second kind goes on within this factor of the best.
_DELAY_GAIN = 0.99


class Offer:
    """What a body may take on beside an element. This one has nothing."""

    def extended(self, twin: Twin, plain: bool = False) -> Twin:
        """The twin with more optional parameters at 0, or with only the `plain` ones."""
        return twin

    def penalties(self, twin: Twin) -> dict[int, float]:
        """The sparsity penalties that are not 1, by place."""
        return {}


def add_elements(
    job: Job, shoot: Shoot, twin: Twin, kinds: Sequence[type[Element]], offer: Offer
) -> Twin:
    """The twin with the elements that each cut the error of its forecasts, which may be none."""

    def score(each: Twin) -> float:
        return penalised(forecast_error(job, shoot, each), each)

    for _ in range(_MOST):
        if not (length := _suspected(job, shoot, twin)):
            break
        job.progress.stage("looking for hidden state")
        finalists = _finalists(job, shoot, twin, kinds, offer, length)
        trials = together([partial(_completed, job, each, offer) for each in finalists])
        errors = {trial: score(trial) for trial in trials if not _idle(trial)}
        gain = 1.0 if twin.body.imitates_lag(twin.spec) else _GAIN
        trial = min(errors, key=errors.__getitem__, default=None)
        if not trial or errors[trial] > gain * score(twin):
            break
        if job.spec.coordinates > 1 and not _helps_throughout(job, shoot, trial, twin):
            break
        # An earlier element may only have stood in for this one.
        fewer = (_without(job, trial, k) for k in range(len(twin.elements)))
        enough = next((each for each in fewer if errors[trial] > gain * score(each)), None)
        twin = job.progress.best = enough or trial
        if enough:
            break
    return twin


def refined(job: Job, twin: Twin, data: Trajectories) -> Twin:
    """A twin with elements, refined on as long windows of the data as it tracks."""
    return trimmed(lengthened(job, twin, data, ELEMENT_WINDOWS).twin)


def _without(job: Job, twin: Twin, k: int) -> Twin:
    return refined(
        job, twin.with_attached(twin.attached[:k] + twin.attached[k + 1 :]), job.training
    )


def _suspected(job: Job, shoot: Shoot, twin: Twin) -> int:
    """As `unexplained`, but a twin that spreads an action over many delays is suspect too."""
    if max(map(len, job.validation.actions)) < (shortest := ELEMENT_WINDOWS[0]):
        return 0
    return unexplained(job, shoot, twin) or shortest * twin.body.imitates_lag(twin.spec)


def _finalists(
    job: Job, shoot: Shoot, twin: Twin, kinds: Sequence[type[Element]], offer: Offer, length: int
) -> list[ParameterShooting]:
    """The best first guess at up to two kinds of element, if they beat the twin."""
    windows = Windows.of(job.training, length).at_most(_TRIED_STEPS)
    enough = shoot(twin, windows).error * (
        _RIVAL if twin.body.imitates_lag(twin.spec) else _PROMISE
    )
    base = offer.extended(twin, plain=True)
    races = [partial(_race, job, base, kind, windows, enough) for kind in kinds]
    found = [each for each in together(races) if each and not _idle(each.twin)]
    errors = [penalised(each.error, each.twin) for each in found]
    return [found[k] for k in np.argsort(errors)[:2] if errors[k] < _RIVAL * min(errors)]


def _race(
    job: Job, twin: Twin, kind: type[Element], windows: Windows, enough: float
) -> ParameterShooting | None:
    """The winner of successive halving among one kind's guesses, if its error is small enough."""
    guesses = first_guesses(twin, kind, job.training)
    found = [ParameterShooting.of(guess, windows, job.measured, open=True) for guess in guesses]
    for number, (iterations, kept, allowance) in enumerate(_ROUNDS, 1):
        found = [refine(job, shooting, iterations).rescaled() for shooting in found]
        found = [each.searched() for each in sorted(found, key=lambda each: each.error)[:kept]]
        if found and number == 2 and issubclass(kind, Actuator):  # It is poor at the wrong delay.
            found = [_with_best_delays(job, found[0], iterations)]
        found = [each for each in found if each.error < allowance * enough]
    return found[0] if found else None


def _completed(job: Job, found: ParameterShooting, offer: Offer) -> Twin:
    """The guess with its parameters and its delays chosen anew, refined on longer windows."""
    found = _with_best_delays(job, _selected(job, replace(found, open=False), offer))
    twin = offer.extended(found.rescaled().twin)
    best = lengthened(job, twin, job.training, ELEMENT_WINDOWS)
    return trimmed(_selected(job, best, offer).rescaled().twin)


def _selected(job: Job, best: ParameterShooting, offer: Offer) -> ParameterShooting:
    for _ in range(SEARCHES):
        twin = best.proposal(offer.penalties(best.twin))
        if np.array_equal(best.twin.vector != 0, twin.vector != 0):
            break
        trial = refine(job, replace(best, twin=twin))
        if penalised(trial.error, trial.twin) > penalised(best.error, best.twin):
            break
        best = trial
    return best


def _with_best_delays(
    job: Job, best: ParameterShooting, iterations: int = ITERATIONS
) -> ParameterShooting:
    """Delay the actions by more steps or by fewer, for as long as that gains."""
    for channel, steps in product(best.twin.body.channels(best.twin.spec), (1, -1)):
        while twin := delayed(best.twin, channel, steps):
            trial = refine(job, replace(best, twin=twin), iterations)
            if trial.error > _DELAY_GAIN * best.error:
                break
            best = trial
    return best


def _helps_throughout(job: Job, shoot: Shoot, trial: Twin, twin: Twin) -> bool:
    """Whether a trial forecasts the usual window far better.

    Several joints give an element many ways to fit the quirks of some runs, at the cost of others.
    """
    noise = with_noise(job, shoot, twin).card.noise
    found = (Trial.of(t, job.data, whole(job.data), job.horizon, noise) for t in (trial, twin))
    new, old = (np.linalg.norm(each.errors / each.size, axis=(1, 2)) for each in found)
    return bool(np.median(new / old) < UNSEEN_GAIN)


def _idle(twin: Twin) -> bool:
    return any(element.idle(twin.dt) for element in twin.elements)

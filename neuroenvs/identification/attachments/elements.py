"""The stage that adds elements to any mechanism, where held-out data supports them.

They come in one at a time. Every kind races its first guesses by successive halving, and the
winners have their optional parameters and their delays chosen anew.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from neuroenvs.data.trajectories import Trajectories
from neuroenvs.data.windows import Windows
from neuroenvs.identification.attachments.guesses import (
    at_one_delay,
    delayed,
    first_guesses,
    trimmed,
)
from neuroenvs.identification.attachments.scores import (
    ELEMENT_WINDOWS,
    UNSEEN_GAIN,
    WHITE,
    forecast_error,
    nearly_explained,
    penalised,
    unexplained,
)
from neuroenvs.identification.job import Job
from neuroenvs.identification.refinement import ITERATIONS, Shoot, refine, with_noise
from neuroenvs.identification.selection import SEARCHES
from neuroenvs.identification.trial import Trial, whole
from neuroenvs.identification.unknowns import ParameterShooting, lengthened
from neuroenvs.models.actuators.lag import Lag
from neuroenvs.models.element import Actuator, Element
from neuroenvs.models.forces.elastic import Elastic
from neuroenvs.threads import together
from neuroenvs.twins.twin import Twin

_MOST = 3  # Searches for one more element, after that for a lag.
_TRIED_STEPS = (1280, 640)  # Of one joint, and of several.
_ROUNDS = ((4, 4, np.inf), (6, 2, 1.15), (15, 1, 1.0))
"""The iterations, the survivors, and the factor on the error to beat that they must be within."""
_PAIR_ROUNDS = ((6, 5, 0), (10, 2, 6), (15, 1, 0))
"""For a lag and a load: the iterations, the survivors, and the iterations at each other delay."""
_POOR = 0.05  # An error of held-out forecasts, past which the search starts again.
_PROMISE = 0.85  # The factor on the training error, for an element to go on,
_STEP_GAIN = 0.9  # on the error of held-out forecasts, for the search to go on from it,
_GAIN = 0.7  # and on that error for all the elements together, for them to be kept.
_RIVAL = 1.15  # A second kind goes on within this factor of the best.
_DELAY_GAIN = 0.99
_ELIMINATIONS, _SIGNIFICANT = 4, 5.0  # At most so many are tried, of under so many deviations.
_PASSES = 3  # Of choosing parameters and delays in turn.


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
    search, first = _Search(job, shoot, offer), twin
    # A lag distorts all the rest, so it is found first. A run's level can stand in for anything.
    twin = search.grown(twin, [kind for kind in kinds if kind.__base__ is Actuator], 1)
    if not nearly_explained(job, shoot, twin):
        fitted = [kind for kind in kinds if kind.constants]
        twin = search.grown(twin, fitted, _MOST)
        twin = search.restarted(first, twin, fitted) if job.spec.coordinates == 1 else twin
        twin = search.grown(twin, [kind for kind in kinds if not kind.constants], 1)
    lenient = twin is first or first.body.imitates_lag(first.spec)
    return twin if lenient or search.score(twin) < _GAIN * search.score(first) else first


@dataclass(frozen=True)
class _Search:
    job: Job
    shoot: Shoot
    offer: Offer
    raced: set[tuple[Twin, type[Element]]] = field(default_factory=set)

    def score(self, twin: Twin) -> float:
        return penalised(forecast_error(self.job, self.shoot, twin), twin)

    def suspected(self, twin: Twin) -> int:
        """As `unexplained`, but a twin that spreads an action over many delays is suspect too."""
        if max(map(len, self.job.validation.actions)) < (shortest := ELEMENT_WINDOWS[0]):
            return 0
        return unexplained(self.job, self.shoot, twin) or shortest * twin.body.imitates_lag(
            twin.spec
        )

    def grown(self, twin: Twin, kinds: list[type[Element]], most: int) -> Twin:
        """With up to so many more elements, while anything is left to explain."""
        for _ in range(most):
            length = self.suspected(twin)
            if not (length and (found := self.with_one_more(twin, kinds, length))):
                break
            twin = self.job.progress.best = found
        return twin

    def restarted(self, bare: Twin, best: Twin, kinds: list[type[Element]]) -> Twin:
        """The `best` twin, unless it is poor and one from a lag and a load together is far better.

        Where a machine has both, each one alone is fitted too wrongly to build on.
        """
        if not ({Lag, Elastic} <= set(kinds) and self.suspected(best)):
            return best
        job, least = self.job, self.score(best)
        if least < _POOR or not (pair := _lag_and_load(job, bare)):
            return best
        twin = _completed(job, pair, self.offer, ELEMENT_WINDOWS[1])
        if self.score(twin) < _RIVAL * least:
            twin = self.grown(twin, kinds, _MOST)
        job.progress.best = twin = twin if self.score(twin) < _GAIN * least else best
        return twin

    def with_one_more(self, twin: Twin, kinds: list[type[Element]], length: int) -> Twin | None:
        """The twin with the element that gains most, if that is enough."""
        job, kinds = self.job, [kind for kind in kinds if (twin, kind) not in self.raced]
        self.raced.update((twin, kind) for kind in kinds)
        job.progress.stage("looking for hidden state")
        finalists = _finalists(job, self.shoot, twin, kinds, self.offer, length) if kinds else []
        trials = together([partial(_completed, job, f, self.offer, length) for f in finalists])
        errors = {trial: self.score(trial) for trial in trials if trial.elements}
        gain = 1.0 if twin.body.imitates_lag(twin.spec) else _STEP_GAIN
        trial = min(errors, key=errors.__getitem__, default=None)
        if not trial or errors[trial] > gain * self.score(twin):
            return None
        if job.spec.coordinates > 1 and not _helps_throughout(job, self.shoot, trial, twin):
            return None
        # An earlier element may only have stood in for this one, and this one for a refinement.
        doubted = (
            k for k, each in enumerate(trial.elements) if twin.elements or not each.constants
        )
        fewer = (_without(job, trial, k) for k in doubted)
        return next((each for each in fewer if errors[trial] > gain * self.score(each)), trial)


def refined(
    job: Job, twin: Twin, data: Trajectories, lengths: tuple[int, ...] = ELEMENT_WINDOWS
) -> Twin:
    """A twin with elements, refined on as long windows of the data as it tracks."""
    return trimmed(lengthened(job, twin, data, lengths).twin)


def _without(job: Job, twin: Twin, k: int) -> Twin:
    return refined(
        job, twin.with_attached(twin.attached[:k] + twin.attached[k + 1 :]), job.training
    )


def _finalists(
    job: Job, shoot: Shoot, twin: Twin, kinds: Sequence[type[Element]], offer: Offer, length: int
) -> list[ParameterShooting]:
    """The best first guess at up to two kinds of element, if they beat the twin."""
    windows = Windows.of(job.training, length).at_most(_TRIED_STEPS[job.spec.coordinates > 1])
    enough = shoot(twin, windows).excess * (
        _RIVAL if twin.body.imitates_lag(twin.spec) else _PROMISE
    )
    base = offer.extended(twin, plain=True)
    races = [partial(_race, job, base, kind, windows, enough) for kind in kinds]
    found = [each for each in together(races) if each]
    errors = [penalised(each.excess, each.twin) for each in found]
    return [found[k] for k in np.argsort(errors)[:2] if errors[k] < _RIVAL * min(errors)]


def _race(
    job: Job, twin: Twin, kind: type[Element], windows: Windows, enough: float
) -> ParameterShooting | None:
    """The winner of successive halving among one kind's guesses, if its error is small enough."""
    guesses = first_guesses(twin, kind, job.training)
    found = [
        ParameterShooting.of(guess, windows, job.measured, open=issubclass(kind, Actuator))
        for guess in guesses
    ]
    for number, (iterations, kept, allowance) in enumerate(_ROUNDS, 1):
        found = [refine(job, shooting, iterations).rescaled() for shooting in found]
        found = [each.searched() for each in sorted(found, key=lambda each: each.error)[:kept]]
        found = [replace(each, open=True) for each in found]
        if found and number == 2 and kind.__base__ is Actuator:  # It is poor at the wrong delay.
            found = [with_best_delays(job, found[0], iterations)]
        found = [each for each in found if each.excess < allowance * enough]
    return found[0] if found else None


def _lag_and_load(job: Job, twin: Twin) -> ParameterShooting | None:
    """The best guess at those two, without any optional parameter that could mislead it."""
    windows = Windows.of(job.training, ELEMENT_WINDOWS[0]).at_most(_TRIED_STEPS[0])
    found = [
        ParameterShooting.of(both, windows, job.measured)
        for lagging in first_guesses(twin, Lag, job.training)
        for both in first_guesses(lagging, Elastic, job.training)
        if not both.elements[-1].reads
    ]
    for iterations, kept, retiming in _PAIR_ROUNDS:
        found = [refine(job, each, iterations).rescaled().searched() for each in found]
        found = sorted(found, key=lambda each: each.error)[:kept]
        found = [with_best_delays(job, each, retiming) if retiming else each for each in found]
    return found[0] if found else None


def _completed(job: Job, found: ParameterShooting, offer: Offer, length: int) -> Twin:
    """The guess with its parameters and its delays chosen anew, refined on longer windows."""
    best, lengths = replace(found, open=False), ELEMENT_WINDOWS[ELEMENT_WINDOWS.index(length) :]
    for _ in range(_PASSES):
        before, best = best.excess, _selected(job, best, offer)
        # A wrong delay makes the selection drop constants that the right one needs.
        delays, best = _delays_of(best), with_best_delays(job, replace(best, open=True))
        retimed, best = _delays_of(best) != delays, replace(best, open=False)
        best = lengthened(job, offer.extended(best.rescaled().twin), job.training, lengths)
        best = _eliminated(job, _selected(job, best, offer))
        if (best.excess > _PROMISE * before and not retimed) or best.correlation < WHITE:
            break
    twin = best.rescaled().twin
    return trimmed(twin.with_attached(each for each in twin.elements if not each.idle(twin.dt)))


def _delays_of(found: ParameterShooting) -> set[int]:
    return set(found.twin.body.entries(found.twin.spec))


def _selected(job: Job, best: ParameterShooting, offer: Offer) -> ParameterShooting:
    def proposal(found: ParameterShooting) -> Twin | None:
        twin = found.proposal(offer.penalties(found.twin))
        return None if np.array_equal(found.twin.vector != 0, twin.vector != 0) else twin

    return _improved(job, best, proposal, SEARCHES)


def _eliminated(job: Job, best: ParameterShooting) -> ParameterShooting:
    """Backward elimination with refits, where the loss is too curved for `_selected` to judge."""
    return _improved(job, best, lambda s: s.without_least_significant(_SIGNIFICANT), _ELIMINATIONS)


def _improved(
    job: Job, best: ParameterShooting, move: Callable[[ParameterShooting], Twin | None], most: int
) -> ParameterShooting:
    """Make a move and refine, for as long as there is one and it gains."""
    for _ in range(most):
        if (twin := move(best)) is None:
            break
        trial = refine(job, replace(best, twin=twin))
        if penalised(trial.error, trial.twin) > penalised(best.error, best.twin):
            break
        best = trial
    return best


def with_best_delays(
    job: Job, best: ParameterShooting, iterations: int = ITERATIONS
) -> ParameterShooting:
    """Delay the actions by more steps or by fewer, for as long as that gains."""
    for channel in best.twin.body.channels(best.twin.spec):
        single = [
            refine(job, replace(best, twin=t), iterations) for t in at_one_delay(best.twin, channel)
        ]
        start = min(single, key=lambda each: each.error, default=best)
        for steps in (1, -1):
            first = start
            while twin := delayed(start.twin, channel, steps):
                trial = refine(job, replace(start, twin=twin), iterations)
                if trial.error > _DELAY_GAIN * start.error:
                    break
                start = trial
            if start is not first:
                break
        best = min(start, best, key=lambda each: penalised(each.error, each.twin))
    return best


def _helps_throughout(job: Job, shoot: Shoot, trial: Twin, twin: Twin) -> bool:
    """Whether a trial forecasts the usual window far better.

    Several joints give an element many ways to fit the quirks of some runs, at the cost of others.
    """
    noise = with_noise(job, shoot, twin).card.noise
    found = (Trial.of(t, job.data, whole(job.data), job.horizon, noise) for t in (trial, twin))
    new, old = (np.linalg.norm(each.errors / each.size, axis=(1, 2)) for each in found)
    return bool(np.median(new / old) < UNSEEN_GAIN)

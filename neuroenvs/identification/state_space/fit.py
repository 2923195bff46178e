"""The stages that fit a state-space twin: the best linear model, then a network that grows."""

from collections import deque
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from neuroenvs.arrays import Array, spread
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.data.windows import Windows
from neuroenvs.identification.errors import free_run_errors
from neuroenvs.identification.estimator import ONLY_NOISE, PRECISION
from neuroenvs.identification.job import Draft, Job
from neuroenvs.identification.models import searchable
from neuroenvs.identification.refinement import TRACKING_ERROR, descended
from neuroenvs.identification.solver import CAUTIOUS
from neuroenvs.identification.splits import Gapped
from neuroenvs.identification.state_space.growth import (
    STATE_UNITS,
    confined,
    rescaled,
    with_more_state,
    with_more_units,
    with_past_actions,
    with_stops,
)
from neuroenvs.identification.state_space.levels import (
    LEVEL_GAIN,
    REST,
    Levels,
    at_rest,
    left_over,
    pinned,
)
from neuroenvs.identification.state_space.subspace import (
    Subspace,
    fitted_by,
    one_step_twin,
    regression,
    spanning,
)
from neuroenvs.identification.state_space.unknowns import NetworkShooting
from neuroenvs.models.bodies.state_space import Recurrence
from neuroenvs.spaces import Spec
from neuroenvs.twins.twin import Twin

_MOST_LATENT = 8
_ORDERS_AHEAD = 2  # That are tried past the best one.
_STATE_WINDOWS = (32, 256, 2048)  # At first, as a rule, and at last.
_SEARCH_STEPS = 8000  # That are trained on during the search,
_RIVAL_STEPS = 2000  # or by a linear model that is only a mechanism's rival,
_FINAL_STEPS = 40_000  # and at the end.
_ROUND_ITERATIONS = 5  # Between looks at the validation data.
_SHORT_ITERATIONS = 20
_LINEAR_ITERATIONS = 15
_NETWORK_ITERATIONS = 80
_FINAL_ITERATIONS = (8, 40)  # As a rule, and if the data is scarce.
_RESTARTS = 4  # Of the network from other random weights, if the data is scarce.
_ROUND_GAIN = 0.995  # The factor on the error, for a round to count as a gain.
_PATIENCE = 5  # Rounds with no gain in validation.
_OVERFIT = 1.02  # A round that raises the validation error by this factor is not kept.
_GROWTH_GAIN = 0.9  # The factor on that error, for a larger model to be kept.
_SCARCE_GAINS = 0.7, 0.5  # For a first and a larger network, which learn few rows by heart.
_LONG_ALLOWANCE = 1.1  # The factor for the one that was trained on the longest windows.
_LEAST_DEVIATION = 0.01  # Of the guess at a hidden entry.


class _Scored(NamedTuple):
    """A model of the measured entries, and its error.

    That is the geometric mean of the errors of free runs on the validation data, which may be too
    few to judge by, and on the training data.
    """

    shooting: NetworkShooting
    error: float

    def beats(self, other: "_Scored") -> bool:
        return self.error < _GROWTH_GAIN * other.error

    def or_else(self, simpler: "_Scored | None") -> "_Scored":
        """This one if it clearly beats the other."""
        return self if simpler is None or self.beats(simpler) else simpler

    @property
    def twin(self) -> Twin[Recurrence]:
        return self.shooting.twin

    @property
    def rescaled(self) -> Twin[Recurrence]:
        shooting, valid = self.shooting, self.shooting.windows.valid[:, 1:]
        run = shooting.runner.states(shooting.starts, shooting.windows.held)
        run = np.nan_to_num(run[..., self.twin.spec.space.unknown])
        return rescaled(self.twin, run[:, 1:][valid], np.diff(run, axis=1)[valid])

    @property
    def finished(self) -> bool:
        """Whether nothing but white noise is left to explain."""
        return self.shooting.exact or self.shooting.independence > ONLY_NOISE


def fit_state_space(job: Job, steps: int = _SEARCH_STEPS) -> Draft:
    """The best linear model, which can grow a network."""
    search = _with_any_levels(_Search(job, steps))
    if start := search.job.start:
        job.progress.status.networks += bool(start.body.units)
        return search.drafted(search.fitted(search.inner(start), search.iterations))
    linear = search.linear()
    grow = None if linear[-1].finished else partial(search.with_network, linear)
    return replace(search.drafted(linear[-1]), grow=grow, promising=True)


def fit_linear(job: Job) -> Draft:
    """The same with no network, or where there can be no search a regression of single steps."""
    if searchable(job.data, job.spec):
        return replace(
            fit_state_space(job, _RIVAL_STEPS if job.optional else _SEARCH_STEPS), grow=None
        )
    return Draft(one_step_twin(job.training, job.spec))


def _with_any_levels(plain: "_Search") -> "_Search":
    """The search on deviations from each run's level, if those suit a low order better.

    At a high order, a pole near 1 can stand in for a level, and then settles anywhere.
    """
    job, levels = plain.job, Levels.of(plain.job, plain.spec.states)
    kept = bool(job.start and job.start.levels)
    if not kept and (job.start or job.spec.angles or not job.spec.actions or not levels.possible):
        return plain
    job.progress.stage("comparing the levels of the runs")
    levelled = _Search(levels.removed(job), plain.steps, levels)
    better = kept or levelled.low_order_error() < LEVEL_GAIN * plain.low_order_error()
    return levelled if better else plain


@dataclass(frozen=True)
class _Search:
    job: Job
    steps: int  # That are trained on until the end.
    levels: Levels | None = None  # That have been removed from the job's data.

    @cached_property
    def derived(self) -> bool:
        """Whether the state has velocities that no sensor gave."""
        if self.job.start:
            return self.job.start.body.derived
        return bool(self.job.spec.coordinates and self.job.data.origin.derived_velocities)

    @cached_property
    def scarce(self) -> bool:
        """Whether all the data fits in one window. Training is then quick, and chance matters."""
        return self.job.gapped[0].whole.steps <= _STATE_WINDOWS[2]

    @cached_property
    def spec(self) -> Spec:
        """That of the measured entries alone."""
        spec = self.job.spec
        return Spec(
            spec.bare - self.derived * spec.coordinates, spec.actions, spec.dt, 0, spec.angles
        )

    def measured(self, data: Trajectories) -> Trajectories:
        return replace(data, states=[x[:, : self.spec.states] for x in data.states])

    def shooting(
        self,
        twin: Twin[Recurrence],
        data: Gapped,
        length: int,
        steps: int | None = None,
    ) -> NetworkShooting:
        """Runs that begin at rest are taken whole, since later starts could hide their levels."""
        windows = data.windows(_STATE_WINDOWS[2] if self.levels else length)
        windows = replace(windows, states=windows.states[..., : self.spec.states])
        windows = windows.at_most(int((steps or self.steps) / windows.valid.mean()))
        found = NetworkShooting.of(twin, windows, np.ones(twin.spec.bare))
        return pinned(found, at_rest(windows)) if self.levels else found

    def scored(self, shooting: NetworkShooting) -> _Scored:
        """The sensors' noise is taken to be what changes from one error to the next."""
        valid = shooting.windows.valid
        changes = np.diff(shooting.errors, axis=1)[valid[:, 1:] & valid[:, :-1]]
        noise = np.maximum(changes.std(axis=0) / np.sqrt(2), PRECISION * shooting.motion)
        twin = replace(shooting.twin, card=replace(shooting.twin.card, noise=noise))
        unseen = free_run_errors(twin, self.job.data, self.job.spans, self.spec.states)
        scales = np.ptp(twin.card.state_range, axis=0) + noise
        sides = (errors / scales for errors in (unseen, shooting.errors[valid]))
        error = np.prod([np.square(errors).mean() for errors in sides]) ** 0.25
        if self.levels:
            error = np.hypot(error, np.abs(left_over(shooting) / scales).max())
        return _Scored(replace(shooting, twin=twin), float(np.nan_to_num(error, nan=np.inf)))

    def trained(self, shooting: NetworkShooting, iterations: int) -> _Scored:
        """Take steps in rounds, while they gain on the training and on the validation data."""
        best, stale = self.scored(shooting), 0
        for _ in range(0, iterations, _ROUND_ITERATIONS):
            before, shooting = shooting, descended(self.job, shooting, _ROUND_ITERATIONS)
            found = self.scored(shooting)
            stale = 0 if found.error < _ROUND_GAIN * best.error else stale + 1
            best = found if found.error < _OVERFIT * best.error else best
            settled = before.loss(shooting) > _ROUND_GAIN**2 * before.loss(before)
            if (stale and settled) or stale >= _PATIENCE or shooting.exact:
                break
        return best

    def fitted(self, twin: Twin[Recurrence], iterations: int) -> _Scored:
        """Train on the usual windows, and by way of short ones, as long ones can hide the way."""
        data, (short, usual, longest) = self.job.gapped[1], _STATE_WINDOWS
        usual = longest if self.scarce else usual
        direct = self.trained(self.shooting(twin, data, usual), iterations)
        if self.levels or direct.finished or direct.shooting.error < TRACKING_ERROR:
            return direct
        brief = descended(
            self.job, self.shooting(twin, data, short), min(iterations, _SHORT_ITERATIONS)
        )
        other = self.trained(self.shooting(brief.twin, data, usual), iterations)
        return other if other.error < direct.error else direct

    def linear(self) -> list[_Scored]:
        """Linear models of rising order, each of which clearly beats the one before."""
        self.job.progress.stage("finding the best linear model")
        subspace, found = Subspace(self.measured(self.job.training)), list[_Scored]()
        outputs = np.concatenate(self.measured(self.job.data).states)
        for latent in range(min(_MOST_LATENT + 1, (subspace.lags - 1) * self.spec.states)):
            twins = (subspace.twin(self.spec, latent, late) for late in sorted({0, subspace.delay}))
            fits = [self.fitted(with_stops(t, outputs), _LINEAR_ITERATIONS) for t in twins]
            best = fits[-1].or_else(fits[0])
            if not found or best.beats(found[-1]):
                found.append(self.kept(best))
            if found[-1].finished or latent >= found[-1].twin.spec.latent + _ORDERS_AHEAD:
                break
        return found

    def low_order_error(self) -> float:
        """That of runs from their first row, by a linear model with up to one hidden entry."""
        subspace, errors = Subspace(self.measured(self.job.training)), []
        for latent in range(2):
            shooting = self.shooting(
                subspace.twin(self.spec, latent, 0), self.job.gapped[1], _STATE_WINDOWS[2]
            )
            if not self.levels:
                rows = [x[0, : self.spec.states] for x in self.job.gapped[1].whole.states]
                firsts = (shooting.windows.states[:, :1] == rows).all(axis=2).any(axis=1)
                shooting = pinned(shooting, firsts)
            shooting = descended(self.job, shooting, 2 * _LINEAR_ITERATIONS)
            counted = shooting.windows.valid[:, REST * bool(self.levels) :]
            errors.append(np.square(shooting.errors[:, -counted.shape[1] :][counted]).mean() ** 0.5)
        return float(min(errors))

    def nonlinear(self, linear: list[_Scored]) -> _Scored:
        """The best of them with a network. A high order may only have stood in for that."""
        job, best = self.job, None
        job.progress.status.networks += 1
        job.progress.stage("training the network")
        for start in linear:
            found = self.fitted(with_more_units(start.rescaled, job.rng), self.iterations)
            if (best := found.or_else(best)).finished:
                break
        assert best is not None
        chosen = next(each for each in linear if each.twin.spec == best.twin.spec).rescaled
        for _ in range(_RESTARTS * (self.scarce and not best.finished)):
            found = self.fitted(with_more_units(chosen, job.rng), self.iterations)
            best = found if found.error < best.error else best
        return best

    @property
    def iterations(self) -> int:
        return 10 * self.job.epochs if self.job.epochs else _NETWORK_ITERATIONS

    def drafted(self, best: _Scored) -> Draft:
        return Draft(self.published(best.twin), finish=partial(self.finished, best))

    def with_network(self, linear: list[_Scored]) -> Draft:
        current = self.nonlinear(linear)
        if self.scarce and current.error > _SCARCE_GAINS[0] * linear[-1].error:
            return self.drafted(linear[-1])
        grow = None if current.finished else partial(self.grown, current, linear[-1])
        return replace(self.drafted(current.or_else(linear[-1])), grow=grow)

    def grown(self, current: _Scored, linear: _Scored) -> Draft:
        """Add hidden entries, units and past actions by turns, for as long as one of them gains."""
        moves, failures = deque([with_more_state, with_more_units, with_past_actions]), 0
        while failures < len(moves) and not current.finished:
            self.kept(current.or_else(linear))
            twin, failures = moves[0](current.twin, self.job.rng), failures + 1
            moves.rotate(-1)
            fits = twin.body.units <= STATE_UNITS[1] and twin.spec.latent <= _MOST_LATENT
            if fits and twin.equation != current.twin.equation:
                self.job.progress.stage(f"training {twin.contents}")
                added = twin.spec.latent - current.twin.spec.latent
                starts = np.pad(current.shooting.starts, ((0, 0), (0, added)))
                larger = replace(current.shooting, twin=twin, starts=starts, damping=CAUTIOUS)
                found = self.trained(larger, self.iterations)
                if (
                    found.error
                    < (_SCARCE_GAINS[1] if self.scarce else _GROWTH_GAIN) * current.error
                ):
                    current, failures = found, 0
        return self.drafted(current.or_else(linear))

    def finished(self, best: _Scored) -> Twin[Recurrence]:
        """Train on the longest windows, in which slow drift shows, and then on all the data."""
        job = self.job
        job.progress.stage("training on long windows")
        longer = self.shooting(best.twin, job.gapped[1], _STATE_WINDOWS[2])
        found = self.trained(longer, _LINEAR_ITERATIONS)
        best = self.kept(found) if found.error < _LONG_ALLOWANCE * best.error else best
        job.progress.stage("refining on all the data")
        length = best.shooting.windows.length
        whole = self.shooting(best.twin, job.gapped[0], length, _FINAL_STEPS)
        found = self.scored(descended(job, whole, _FINAL_ITERATIONS[self.scarce]))
        kept = found if found.error < _LONG_ALLOWANCE * best.error else best
        return self.published(kept.twin)

    def kept(self, best: _Scored) -> _Scored:
        """Make this what an interrupted fit returns."""
        self.job.progress.best = self.published(best.twin)
        return best

    def inner(self, twin: Twin[Recurrence]) -> Twin[Recurrence]:
        """Undo `published`, with limits that suit this data."""
        n, past, latent = self.spec.states, twin.spec.space.past, len(twin.body["guess.bias"])
        spec = replace(self.spec, states=n + past + latent, latent=latent, past=past)
        data = self.measured(self.job.data)
        return with_stops(spanning(data, spec, twin.body), np.concatenate(data.states))

    def published(self, twin: Twin[Recurrence]) -> Twin[Recurrence]:
        """The twin of the data's whole bare state, from which it guesses its hidden entries."""
        job, inner, length = self.job, twin.spec, _STATE_WINDOWS[1]
        windows = Windows.of(job.training, length).at_most(_SEARCH_STEPS)
        shooting = NetworkShooting.of(
            twin, replace(windows, states=windows.states[..., : inner.bare]), np.ones(inner.bare)
        )
        states = shooting.runner.states(shooting.starts, windows.held)[windows.valid]
        bare, hidden = windows.states[windows.valid], np.nan_to_num(states[:, inner.space.latents])
        deviation = np.maximum(spread(hidden - fitted_by(bare, hidden)), _LEAST_DEVIATION)
        spec = replace(
            job.spec,
            states=job.spec.bare + inner.past + inner.latent,
            signals=0,
            latent=inner.latent,
            past=0 if job.spec.coordinates else inner.past,
        )
        noise: Array | None = twin.card.noise
        if self.derived and noise is not None:
            noise = np.append(noise, noise / spec.dt)
        guess = regression(bare, hidden)
        if self.levels and inner.latent:  # A bare state at its level is one at rest.
            runs = self.shooting(twin, job.gapped[1], REST)
            run = runs.runner.states(runs.starts, runs.windows.held)[at_rest(runs.windows).argmax()]
            still = run[REST, inner.space.latents]
            guess[:, :-1], guess[:, -1] = np.linalg.lstsq(bare, hidden - still)[0].T, still
        card = replace(twin.card, noise=noise, state_range=np.stack([bare.min(0), bare.max(0)]))
        if twin.body.units:  # A network's units grow without bound, also where no data holds them.
            twin = confined(twin, np.hstack([bare[:, : inner.bare], hidden]))
        body = replace(twin.body, derived=self.derived).guessing(
            guess[:, :-1], guess[:, -1], deviation
        )
        twin = replace(twin, spec=spec, body=body, card=card)
        return self.levels.added(twin) if self.levels else twin

"""The stages of fitting a Lagrangian twin.

1. Guess terms from the equation of motion, between contacts, for each family of mechanism.
2. Calibrate them, and add or drop terms, on ever longer windows.
3. If there are contacts, guess their gaps and repeat stage 2 on all steps.
4. Train dissipation and then a network on what is left. Keep each if it helps in validation.
"""

from dataclasses import dataclass, replace

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.data.windows import Windows, split
from neuroenvs.training import forces, gaps, guess
from neuroenvs.training.calibration import PRECISION, Calibration
from neuroenvs.training.dictionary import contact_terms, dictionary
from neuroenvs.training.families import families
from neuroenvs.training.job import Job
from neuroenvs.twins.card import Card
from neuroenvs.twins.lagrangian import LagrangianTwin
from neuroenvs.twins.terms import Term

_SHORTEST, _LONGEST = 8, 2048  # Steps in a window.
_SEARCH_WORK = 4_000_000  # Steps times candidates in one search for terms.
_FEWEST_STEPS = 320
_TRACKING = 0.06  # Windows grow while the error is within this share of the motion.
# To be kept, a flow or a network must cut the error to these shares. On real logs, smaller gains
# come from the quirks of single runs, and cost far more on other kinds of motion.
_FIRST_GAIN, _UNSEEN_GAIN, _LATER_GAIN = 0.7, 0.5, 0.97
_ROUNDS = {"flow": 6, "network": 3}
_GOOD_ENOUGH = 2e-4
_UNEXPECTED = 1.25  # By how much a guess must beat one of the kind that is expected.


@dataclass
class MechanicalFit:
    """The state of one fit. `length` is that of the longest windows that the twin has tracked."""

    job: Job
    length: int = _SHORTEST

    def __post_init__(self) -> None:
        self.prices = dictionary(self.job.spec, self.job.training)
        derived = self.job.data.source.get("derived_velocities", False)
        self.measured: Array = np.repeat([1.0, 1e-4 if derived else 1.0], self.job.spec.coordinates)

    def on_training_data(self) -> LagrangianTwin:
        """Run all stages."""
        job = self.job
        free = gaps.between_contacts(job.training) if job.spec.signals else job.training
        twin = guess.normalised(self._grown(self._guessed(free), free, _SHORTEST).twin)
        if job.spec.signals:
            twin = gaps.with_gaps(twin, job.data)
            self.prices = self.prices | contact_terms(job.spec)
            twin = self._grown(twin, job.training, _SHORTEST).twin
        twin = self._with_forces(self._with_forces(twin, "flow"), "network")
        # Over a few steps, what the twin cannot explain is the sensors' noise.
        windows = Windows.of(job.training, _SHORTEST).at_most(self._affordable(20_000, 2))
        brief = Calibration.of(twin, windows, self.measured)
        return twin if brief.exact else replace(twin, card=Card(tables={"noise": brief.deviation}))

    def on_all_data(self, twin: LagrangianTwin) -> LagrangianTwin:
        """Calibrate once more, with the validation data too: a few coefficients need no check."""
        if twin.network or twin.flow or self.length < _SHORTEST or twin.tolerance == PRECISION:
            return twin
        self.job.progress.stage("calibrating on all the data")
        windows = Windows.of(self.job.data, self.length)
        twin = self._refined(Calibration.of(twin, windows, self.measured)).twin
        needed = [k for k, c in enumerate(twin.coefficients) if c]
        return guess.with_terms(twin, [twin.terms[k] for k in needed], twin.coefficients[needed])

    def _guessed(self, data: Trajectories) -> LagrangianTwin:
        """The best guess over the families of mechanism, whose prices then hold for the fit."""
        self.job.progress.stage("guessing terms")
        n, prices = self.job.spec.coordinates, self.prices
        span = guess.smoothing_span(data, n)
        # A long chain is chaotic within a few steps, so single ones lead better if noise allows.
        # It can also whip so fast that its motion passes for noise, until a guess explains it all.
        if n > 4:
            single = self._best_guess(data, prices, span=1, length=1)
            if span == 1 or single.exact:
                return single.twin
        return self._best_guess(data, prices, span, _SHORTEST).twin

    def _best_guess(
        self, data: Trajectories, prices: dict[Term, float], span: int, length: int
    ) -> Calibration:
        """From accelerations averaged over `span` steps, calibrated on windows of `length`."""
        windows, found = Windows.of(data, length).at_most(self._affordable(10_000, 2)), []
        for family in families(self.job.spec, prices):
            self.prices = family.prices
            twin = guess.first_guess(self.job.spec, data, family, span)
            self.job.progress.best = self.job.progress.best or twin
            calibration = self._refined(Calibration.of(twin, windows, self.measured))
            if family.core:
                calibration = self._searched(calibration)
            # Positions that collide more often belong to separate bodies than to one chain.
            expected = bool(family.core) != bool(self.job.spec.signals)
            found.append(
                (calibration.error * (1 if expected else _UNEXPECTED), calibration, family)
            )
            if calibration.exact:
                break
        _, best, family = min(found, key=lambda entry: entry[0])
        self.job.progress.best, self.prices = best.twin, family.prices
        return best

    def _affordable(self, steps: int, coordinates: int) -> int:
        """What this many steps of so many coordinates cost, in steps of this mechanism."""
        share = min(1.0, (coordinates / self.job.spec.coordinates) ** 2)
        return max(_FEWEST_STEPS, round(share * steps))

    def _grown(self, twin: LagrangianTwin, data: Trajectories, length: int) -> Calibration:
        best, longest = None, min(max(map(len, data.actions)), _LONGEST)
        while True:
            self.job.progress.stage(f"fitting {min(length, longest)}-step predictions")
            windows = Windows.of(data, length)
            if twin.tolerance == PRECISION and not self.job.spec.signals:  # No noise to average.
                windows = windows.at_most(self._affordable(10_000, 2))
            current = self._refined(Calibration.of(twin, windows, self.measured))
            if best and not self._tracks(current, best):
                return best
            best = self._searched(current)
            twin, self.length, length = best.twin, best.windows.length, 4 * length
            self.job.progress.best = twin
            if best.exact or self.length >= longest:
                return best

    def _tracks(self, longer: Calibration, shorter: Calibration) -> bool:
        """Whether the longer windows' errors are still small, or still no more than noise."""
        growth = np.average(np.log(longer.deviation / shorter.deviation), weights=self.measured)
        return bool(longer.error < _TRACKING or growth < np.log(1.5))

    def _refined(self, calibration: Calibration, iterations: int = 25) -> Calibration:
        for _ in range(iterations):
            before, calibration = calibration, calibration.stepped()
            gain = 1 - calibration.losses(before.deviation).sum() / (
                before.losses(before.deviation).sum() + 1e-100
            )
            tolerance = float(
                np.clip(10 ** np.floor(np.log10(calibration.error)) / 10, PRECISION, 1e-3)
            )
            calibration = replace(calibration, twin=replace(calibration.twin, tolerance=tolerance))
            self.job.progress.advance(calibration.error)
            if gain < (0.2 if calibration.exact else 0.003):
                break
        return calibration

    def _searched(self, best: Calibration) -> Calibration:
        """Change terms for as long as the change survives calibration."""
        caution, seen = 1.0, {frozenset[Term](best.twin.terms)}
        for _ in range(10):
            # When nothing is left to explain, terms can only be dropped.
            offered = {
                t: p for t, p in self.prices.items() if not best.exact or t in best.twin.terms
            }
            rows = best.windows.spread(self._affordable(_SEARCH_WORK // len(self.prices), 3))
            sample = replace(best, windows=best.windows[rows], starts=best.starts[rows])
            twin = sample.proposal(offered, caution)
            if twin is None or frozenset(twin.terms) in seen:
                break
            seen.add(frozenset(twin.terms))
            trial = self._refined(replace(best, twin=twin))
            added = len(twin.terms) - len(best.twin.terms)
            if trial.error < best.error * (1 - 0.002 * added / twin.spec.coordinates + 1e-9):
                best = trial
                self.job.progress.best = best.twin
            elif caution > 1:
                break
            else:
                caution = 5.0
        return best

    def _with_forces(self, twin: LagrangianTwin, part: str) -> LagrangianTwin:
        """Train the "flow" or the "network" in rounds, while the validation error falls."""
        job, error = self.job, self._error(twin, self.job.validation)
        for count in range(_ROUNDS[part]):
            if error < _GOOD_ENOUGH:
                break
            trial = self._trained(job, twin, part)
            trial_error = self._error(trial, job.validation)
            if trial_error > error * (_LATER_GAIN if count else _FIRST_GAIN):
                break
            if not count and not self._carries_over(twin, part):
                break
            twin = job.progress.best = trial
            error = trial_error
        return twin

    def _carries_over(self, twin: LagrangianTwin, part: str) -> bool:
        """Whether the part also helps on a run that it saw nothing of.

        Stretches of one run share its sensor offsets and its kind of motion, which a network can
        learn at the cost of every other run.
        """
        data = self.job.data
        runs = sorted(((e, 0, len(u)) for e, u in enumerate(data.actions)), key=lambda r: -r[2])
        if len(runs) < 2 or runs[1][2] <= max(map(len, self.job.validation.actions)):
            return True  # There is one run, or validation already holds whole ones.
        unseen, others = data.stretches(runs[1:2]), data.stretches(runs[:1] + runs[2:])
        training, validation = split(others, 0.15, seed=0)
        trial = self._trained(
            replace(self.job, training=training, validation=validation), twin, part
        )
        return self._error(trial, unseen) < _UNSEEN_GAIN * self._error(twin, unseen)

    def _trained(self, job: Job, twin: LagrangianTwin, part: str) -> LagrangianTwin:
        trial = forces.trained(job, twin, self.measured, part)
        job.progress.stage("calibrating the terms")
        return self._refined(self._calibration(trial, job.training), iterations=1).twin

    def _error(self, twin: LagrangianTwin, data: Trajectories) -> float:
        return self._calibration(twin, data).error

    def _calibration(self, twin: LagrangianTwin, data: Trajectories) -> Calibration:
        windows = Windows.of(data, min(self.length, 128)).at_most(20_000)
        return Calibration.of(twin, windows, self.measured)

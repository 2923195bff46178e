"""The stages that fit a neural twin: collocation, shooting, growth, and longer windows."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from neuroenvs.data.trajectories import Trajectories
from neuroenvs.data.windows import Windows
from neuroenvs.identification.estimator import WINDOW_GROWTH
from neuroenvs.identification.job import Draft, Job, NoFitError
from neuroenvs.identification.neural.geodesic import Collocation, NeuralShooting
from neuroenvs.identification.neural.jacobians import accelerations
from neuroenvs.identification.neural.weights import (
    GROWTH,
    NEURAL_FAINT,
    fainter,
    grown,
    smallest,
    untrained,
)
from neuroenvs.identification.refinement import (
    COARSEST_TOLERANCE,
    SHORTEST_WINDOW,
    affordable,
    precise,
    refine,
    tracks,
    with_noise,
)
from neuroenvs.identification.terms.regression import smoothing_span
from neuroenvs.models.bodies.lagrangian_network import LagrangianNetwork
from neuroenvs.twins.twin import Twin

_MOST_WEIGHTS = 5000  # The normal equations hold their square.
_STEPS = (6000, 3)  # That are trained on, with so many coordinates.
_WINDOW = 16  # Steps, for noisy data,
_LONGEST_WINDOW = 64  # and in the end.
_PATIENCE = (6, 0.93)  # Iterations, and their factor on the error.
_GAIN = 0.85  # The factor on the held-out error, for a larger network to be kept.
_ENOUGH = 3e-5  # An error that needs no more training.
_WORK = 2e13  # Products in all the normal equations: some minutes on one core.


def fit_neural(job: Job) -> Draft:
    """No form of it sees the validation data."""
    if (weights := smallest(job.spec).size) > _MOST_WEIGHTS:
        raise NoFitError(
            f"model 'neural' would need {weights} weights for {job.spec.coordinates} coordinates, "
            f"and trains at most {_MOST_WEIGHTS}: use model='tree' or 'mlp'"
        )
    if job.optimizer not in (None, "gauss-newton"):
        raise ValueError(f"model 'neural' is trained by 'gauss-newton', not {job.optimizer!r}")
    job.progress.status.networks += 1
    span, longest = (
        smoothing_span(job.training, job.spec.space),
        max(map(len, job.training.actions)),
    )
    noisy = span > 1 or job.data.origin.derived_velocities
    length = _WINDOW if noisy and longest >= SHORTEST_WINDOW else 1

    trainer = _Trainer(job, 10 * job.epochs if job.epochs else np.inf)
    if job.start:
        twin = trainer.train(job.start, trainer.sides(lambda data: Windows.of(data, length))).twin
    else:
        twin = trainer.grow(trainer.first_guess(span), length)
    if longest >= SHORTEST_WINDOW:
        twin = with_noise(job, trainer.shoot, trainer.lengthen(twin, length))
    twin = precise(job, replace(twin, tolerance=COARSEST_TOLERANCE))
    return Draft(twin)


def _averaged(data: Trajectories, span: int) -> Windows:
    """Single steps with the mean state, change and action of `span` steps, and so less noise."""
    long = Windows.of(data, span, stride=max(1, span // 4), whole=True)
    long = long if len(long) else Windows.of(data, 1)
    states = np.stack([long.states[:, :-1].mean(axis=1), long.states[:, 1:].mean(axis=1)], axis=1)
    return replace(long.first(1), states=states, actions=long.actions.mean(axis=1, keepdims=True))


@dataclass
class _Trainer:
    """What is left of the `iterations` and of the `work` bounds the time of a fit."""

    job: Job
    iterations: float
    work: float = _WORK

    @property
    def spent(self) -> bool:
        return self.iterations <= 0 or self.work <= 0

    def shoot(
        self,
        twin: Twin[LagrangianNetwork],
        windows: Windows,
        kind: type[NeuralShooting] = NeuralShooting,
    ) -> NeuralShooting:
        measured = self.job.spec.space.join(0.0, 1.0) if windows.length == 1 else self.job.measured
        return kind.of(twin, windows, measured)

    def sides(self, cut: Callable[[Trajectories], Windows]) -> list[Windows]:
        """The training and the validation windows."""
        steps = affordable(self.job, *_STEPS)
        return [cut(data).at_most(steps) for data in (self.job.training, self.job.validation)]

    def first_guess(self, span: int) -> Twin[LagrangianNetwork]:
        job, sides = self.job, self.sides(lambda data: _averaged(data, span))
        network = untrained(job.spec, sides[0], job.rng)
        twin = Twin(job.spec, network, tolerance=COARSEST_TOLERANCE)
        job.progress.stage("regressing the accelerations")
        return self.descend([self.shoot(twin, side, Collocation) for side in sides]).twin

    def grow(self, twin: Twin[LagrangianNetwork], length: int) -> Twin[LagrangianNetwork]:
        """Train the twin, then larger ones for as long as any predicts held-out data better."""
        sides = self.sides(lambda data: Windows.of(data, length))
        best, failures, turn = self.train(twin, sides), 0, 0
        while failures < len(GROWTH) and best.error > _ENOUGH and not self.spent:
            small = best.twin.body
            network = GROWTH[turn % len(GROWTH)](small)
            failures, turn = failures + 1, turn + 1
            if network != small and network.size <= _MOST_WEIGHTS:
                larger = self.enlarged(best, network)
                trial = self.train(larger, sides, _GAIN * best.error)
                if trial.error < _GAIN * best.error:
                    best, failures = trial, 0
        return best.twin

    def enlarged(self, best: NeuralShooting, network: LagrangianNetwork) -> Twin[LagrangianNetwork]:
        """The twin with a larger network. New drag changes v̇ by a part of its error."""
        twin, small = best.twin, best.twin.body
        larger = replace(twin, body=grown(small, network, self.job.rng))
        if network.drags == small.drags:
            return larger
        before, after = (accelerations(each, best.probes) for each in (twin, larger))
        share = float(np.linalg.norm(after - before) / np.linalg.norm(before))
        factor = min(1.0, NEURAL_FAINT * best.error / share)
        weights = fainter(larger.body, small.drags, factor)
        return replace(larger, body=weights)

    def lengthen(self, twin: Twin[LagrangianNetwork], length: int) -> Twin[LagrangianNetwork]:
        """Train on longer windows, while the twin follows them: they average out more noise."""
        shorter = self.shoot(twin, self.sides(lambda data: Windows.of(data, length))[1])
        while shorter.error > _ENOUGH and length < _LONGEST_WINDOW:
            length = max(WINDOW_GROWTH * length, _WINDOW)
            sides = self.sides(lambda data: Windows.of(data, length))  # noqa: B023
            longer = self.shoot(shorter.twin, sides[1])
            if sides[0].length <= shorter.windows.length or not tracks(longer, shorter):
                break
            shorter = self.train(shorter.twin, sides)
        return shorter.twin

    def train(
        self, twin: Twin[LagrangianNetwork], sides: list[Windows], goal: float = np.inf
    ) -> NeuralShooting:
        self.job.progress.stage(f"training {twin.body.size} weights")
        return self.descend([self.shoot(twin, side) for side in sides], goal)

    def descend(self, sides: list[NeuralShooting], goal: float = np.inf) -> NeuralShooting:
        """Iterate while the held-out error falls, and give the held-out windows at its least.

        A twin counts as the best so far only with an error below the `goal`.
        """
        training, held_out = sides
        best, errors, (patience, gain) = held_out, [held_out.error], _PATIENCE
        weights = training.twin.body.size
        while best.error > _ENOUGH and not self.spent:
            before, training = training, refine(self.job, training, iterations=1)
            self.iterations -= 1
            self.work -= training.windows.states[:, 1:].size * weights * (weights + 2000)
            if training.twin.body is before.twin.body:
                break
            held_out = replace(held_out, twin=training.twin).restarted()
            best = min(best, held_out, key=lambda each: each.error)
            if best.error < goal:
                self.job.progress.best = best.twin
            errors.append(best.error)
            if len(errors) > patience and errors[-1] > gain * errors[-1 - patience]:
                break
        return best

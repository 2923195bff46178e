"""The search for a tree's geometry: random starts, then changes of one joint at a time."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from neuroenvs.arrays import overdispersion
from neuroenvs.identification.job import NoFitError
from neuroenvs.identification.trees.projection import Guess, Rows
from neuroenvs.identification.trees.samples import LINK_LENGTH, Samples
from neuroenvs.identification.trees.shafts import more_shafts, shafts_of, with_shafts
from neuroenvs.models.bodies.tree import Tree

_SEARCH_ROWS = 48  # For each joint, in the search for the geometry.
_RANDOM_STARTS = 4
SEARCH_ITERATIONS = 40  # Of a search for the geometry.
_SEARCH_SWEEPS = 4  # Over all changes of one joint.
_SEARCH_GAIN = 0.03  # Of one joint's residual, which a change must remove.
_LEAST_EVIDENCE = 5.0  # And what any change must gain.
_MOST_CHOICES = 100  # Of joints for the motors.


class Search:
    """Keeps the `best` guess. The `angles` only say which joints to try as hinges first."""

    def __init__(
        self,
        samples: Samples,
        angles: tuple[int, ...],
        rng: np.random.Generator,
        report: Callable[[float], None],
    ) -> None:
        self.n, self.rng, self.report = samples.motion.shape[1], rng, report
        self.angles = angles or range(self.n)  # Data from arrays often names none.
        self.all, self.samples = samples, samples.thinned(_SEARCH_ROWS * max(self.n, 4))
        self.rows = functools.cache(functools.partial(Rows, self.samples))
        self.best: Guess | None = None
        self.count = float(len(self.samples))

    def guess(self, tree: Tree) -> Guess:
        """The tree as it is."""
        rows = self.rows(tree.motors, shafts_of(tree))
        return Guess(tree, rows, np.ones(self.n), self.count)

    def started(self, motors: tuple[int, ...]) -> Guess:
        """The best chain from some random starts."""
        slides = [i not in self.angles for i in range(self.n)]
        chain = self._with_motors(Tree.of(range(-1, self.n - 1), slides, motors), motors)
        chain = with_shafts(chain, shafts_of(self.best.tree)) if self.best else chain
        for _ in range(_RANDOM_STARTS):
            self.attempt(self._drawn(chain, range(self.n)))
        if self.best is None:
            raise NoFitError(
                "the motion is too slight to find a rigid tree's axes: record larger motions of "
                "every joint, or give robot= (--robot)"
            )
        self.best = self._tempered(self.best)
        return self.best

    def coupled(self, guess: Guess, geometry: bool = True) -> Guess:
        """The guess with any transmission that its residuals show."""
        if (shafts := more_shafts(guess, self.all)) == shafts_of(guess.tree):
            return guess
        tree = with_shafts(guess.tree, shafts)
        return self._tempered(self.guess(tree).polished(SEARCH_ITERATIONS, geometry=geometry))

    def _tempered(self, guess: Guess) -> Guess:
        """Errors that change slowly, as those of a real arm do, count as fewer samples."""
        self.count = len(self.samples) / overdispersion(guess.residuals * guess.weights[:, None])
        return replace(guess, count=self.count)

    def run(self, motors: tuple[int, ...], movable: bool, hopeless: float = np.inf) -> Guess:
        """The best tree that can be found, unless every joint's error in a chain is `hopeless`.

        If they are `movable`, the motors may be on other joints.
        """
        self.best = self.coupled(self.started(motors))
        if self.best.errors.min() > hopeless and not movable:
            return self.best
        for sweep in range(_SEARCH_SWEEPS):
            before = self.best
            for joint in range(self.n):
                for change in self._changes(joint, movable):
                    self.attempt(change)
            self.best = self.coupled(self.best)
            slight = before.loss - self.best.loss < 5 * _SEARCH_GAIN
            if self.best is before or (sweep and slight):
                break
        return self.best.polished(SEARCH_ITERATIONS)

    def placed(self, robot: Tree, motors: tuple[int, ...]) -> Guess:
        """A known geometry with its gains fitted. If it has no motors, they go where they fit."""
        driven = itertools.combinations(range(self.n), sum(motor >= 0 for motor in motors))
        choices = [self._in_order(set(joints), motors) for joints in driven][:_MOST_CHOICES]
        choices = [robot.motors] if max(robot.motors) >= 0 else choices
        guesses = (self.guess(self._with_motors(robot, choice)) for choice in choices)
        polished = (guess.polished(SEARCH_ITERATIONS, geometry=False) for guess in guesses)
        best = self.coupled(self._tempered(min(polished, key=lambda guess: guess.loss)), False)
        return best.polished(SEARCH_ITERATIONS, geometry=False)

    def _in_order(self, joints: set[int], actions: Iterable[int]) -> tuple[int, ...]:
        remaining = iter(sorted(motor for motor in actions if motor >= 0))
        return tuple(next(remaining) if i in joints else -1 for i in range(self.n))

    def attempt(self, tree: Tree) -> None:
        """Polish a tree, and keep it if it is clearly the best so far."""
        margin = max(_SEARCH_GAIN, _LEAST_EVIDENCE / self.count)
        beat = self.best.loss - margin if self.best else np.inf
        try:
            found = self.guess(tree).polished(SEARCH_ITERATIONS, beat)
        except np.linalg.LinAlgError:
            return
        self.best = found if found.loss < beat else self.best
        self.report(float(np.exp(np.log((self.best or found).errors).mean())))

    def _drawn(self, tree: Tree, joints: range | list[int]) -> Tree:
        """The tree with random axes and offsets for some joints."""
        axes, offsets = tree["axes"].copy(), tree["offsets"].copy()
        for i in joints:
            axes[i] = (axis := self.rng.normal(size=3)) / np.linalg.norm(axis)
            offsets[i] = self.rng.normal(0, LINK_LENGTH / 2, 3) * (tree.parents[i] >= 0)
        return tree.changed(axes=axes, offsets=offsets)

    def _with_motors(self, tree: Tree, motors: tuple[int, ...]) -> Tree:
        """With these motors at gain 1, and the inertia of each other joint guessed from them."""
        forces, driven = self.samples.actions[:, 0].std(axis=0), np.greater_equal(motors, 0)
        usual = np.min(
            forces[np.array(motors)[driven]] / self.samples.sizes[2, driven], initial=np.inf
        )
        idle = LINK_LENGTH**2 * (usual if driven.any() else 1.0)
        return replace(tree, motors=motors).changed(gains=np.where(driven, 1.0, idle))

    def _changes(self, joint: int, movable: bool) -> Iterator[Tree]:
        """Variants of whichever tree is the best by then."""

        def tree() -> Tree:
            assert self.best
            return self.best.tree

        def changed(name: str, value: object) -> Tree:
            entries = list(getattr(tree(), name))
            entries[joint] = value
            return replace(tree(), **{name: tuple(entries)})  # type: ignore[arg-type]

        def flipped(name: str) -> Tree:
            values = tree()[name].copy()
            values[joint] *= -1
            return tree().changed(**{name: values})

        for parent in range(joint - 1, -2, -1):
            if parent != tree().parents[joint]:
                yield changed("parents", parent)
        turns = np.ptp(self.samples.motion[:, joint, 0]) > 2 * np.pi
        if tree().slides[joint] or not turns:
            yield changed("slides", not tree().slides[joint])
            yield self._drawn(changed("slides", not tree().slides[joint]), range(joint, self.n))
        yield flipped("axes")
        yield self._drawn(tree(), range(joint, self.n))
        if joint and tree().motors[joint] >= 0:
            yield flipped("gains")
        for other in range(self.n) if movable else ():
            if tree().motors[joint] >= 0 > tree().motors[other]:
                driven = {i for i, motor in enumerate(tree().motors) if motor >= 0} ^ {joint, other}
                motors = self._in_order(driven, tree().motors)
                yield self._drawn(self._with_motors(tree(), motors), range(self.n))

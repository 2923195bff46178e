"""The unknowns of a rigid tree, under its prior."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from neuroenvs.arrays import Array, Integers, thinned
from neuroenvs.identification.estimator import MultipleShooting
from neuroenvs.identification.jacobians import ChainedRunner
from neuroenvs.identification.refinement import GOOD_ENOUGH
from neuroenvs.identification.solver import Quadratic
from neuroenvs.identification.trees.prior import Prior
from neuroenvs.identification.trees.regression import WHITE, Regression
from neuroenvs.identification.trees.samples import DRY_WIDTH, floored
from neuroenvs.models.bodies.tree import Tree
from neuroenvs.models.mechanism import mass_matrices
from neuroenvs.twins.twin import Twin

_STIFFEST = 6.0  # The fastest decay that dry friction may cause, in a step.
_GAIN = 10.0  # In the log likelihood, of an iteration.
_FORCE_GROWTH = 1.15  # The factor by which shooting may worsen the forces.
_ANCHORED_SHARE = 0.1  # The weight of the windows beside an anchor.
_LEAST_DAMPING = 1e-9  # Many combinations of inertias have no effect at all.


@dataclass(frozen=True)
class TreeShooting(MultipleShooting[Twin[Tree]]):
    """The unknowns are the `prior`'s free values.

    Where a tree misses part of the forces, long predictions gain from a heavier and more sluggish
    one than the truth. An `anchor` then holds the tree to the forces, and counts for more.
    """

    prior: Prior
    anchor: Regression | None = None

    @cached_property
    def runner(self) -> ChainedRunner:
        return ChainedRunner(self.twin, tree_places(self.twin)[self.prior.free])

    def shifted(self, change: Array) -> Twin[Tree]:
        twin = replace(self.twin, body=self.prior.moved(self.twin.tree, change))
        if not np.isfinite(self.prior.loss(twin.tree)):
            return self.twin
        return softened(twin, self.starts, self.windows.actions[:, 0])

    @cached_property
    def _weight(self) -> float:
        """The `independence` of an error, but no more than leaves an anchor the larger say."""
        if self.anchor is None:
            return self.independence
        count = _ANCHORED_SHARE * self.anchor.independence * self.anchor.residuals.size
        return min(self.independence, count / (self.mask * self.measured).sum())

    @cached_property
    def _forces(self) -> Regression | None:
        return self.anchor and replace(self.anchor, tree=self.twin.tree, prior=self.prior)

    @cached_property
    def _own(self) -> tuple[Quadratic, Array]:
        (hessian, gradient), shifts = self.linearised(self.runner, len(self.runner.places))
        return Quadratic(self._weight * hessian, self._weight * gradient), shifts

    @cached_property
    def system(self) -> tuple[Quadratic, Array]:
        return self.problem.plus(self.prior.expansion(self.twin.tree)), self._own[1]

    @property
    def problem(self) -> Quadratic:
        """The data's part of the loss, linearised."""
        return self._own[0].plus(self._forces.problem) if self._forces else self._own[0]

    def strays_from(self, start: Regression) -> bool:
        """Whether it has traded the forces for errors that are still more than noise."""
        growth = np.log(replace(start, tree=self.twin.tree).deviation / start.deviation).mean()
        unexplained = self.error > GOOD_ENOUGH and self._weight < WHITE
        return bool(unexplained and np.exp(growth) > _FORCE_GROWTH)

    def settled(self, before: MultipleShooting[Twin[Tree]]) -> bool:
        gain = before.losses(before.deviation).sum() - self.losses(before.deviation).sum()
        return bool(self._weight / 2 * gain < _GAIN) or self.exact

    def descent(self, damping: float) -> Array:
        return self.prior.step(self.twin.tree, self.system[0], max(damping, _LEAST_DAMPING))

    def loss(self, other: Self) -> float:
        own = self._weight * super().loss(other)
        if other._forces and self._forces:
            return own + 2 * other._forces.loss(self._forces)
        return own + 2 * self.prior.loss(other.twin.tree)


def tree_places(twin: Twin[Tree]) -> Integers:
    """Where the tree's own `vector` is in the twin's."""
    return np.concatenate([twin.places[name].ravel() for name in twin.body.values])


def least_inertias(twin: Twin[Tree], states: Array, poses: int) -> Array:
    """Find the least inertia of each joint over so many of the states, with the others free."""
    masses = mass_matrices(twin, thinned(states, poses))
    assert masses is not None
    return 1 / np.linalg.inv(masses).diagonal(0, 1, 2).max(axis=0)


def softened(twin: Twin[Tree], states: Array, actions: Array) -> Twin[Tree]:
    """The twin with no friction so sharp, for its inertia, that a step would need many substeps."""
    tree, inertia = twin.tree, least_inertias(twin, states, poses=8)
    time = twin.dt / _STIFFEST
    motors = np.abs(tree["gains"]) * np.append(np.abs(actions).mean(axis=0), 0)[list(tree.motors)]
    dry, speeds = tree["dry"] + tree["load"] * motors, states[:, twin.spec.space.velocities]
    np.add.at(dry, [i for i, _ in tree.couplings], tree["shaft_dry"])
    widest = np.maximum(tree["widths"], 2 * DRY_WIDTH * floored(speeds.std(axis=0)))
    added = np.maximum(np.maximum(tree["viscous"], dry / widest) * time - inertia, 0)
    least = dry * time / (inertia + added)
    changes = {"rotor": tree["rotor"] + added, "widths": np.maximum(tree["widths"], least)}
    return replace(twin, body=tree.changed(**changes))

"""Multiple shooting for a rigid tree, under its prior."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from neuroenvs.arrays import Array, overdispersion, thinned
from neuroenvs.mechanics.mechanism import mass_matrices
from neuroenvs.training.runner import KernelRunner
from neuroenvs.training.settings import SETTINGS
from neuroenvs.training.shooting import MultipleShooting
from neuroenvs.training.trees.prior import Prior, Quadratic
from neuroenvs.training.trees.regression import Regression
from neuroenvs.training.trees.samples import floored
from neuroenvs.twins.tree import TreeTwin


@dataclass(frozen=True)
class TreeShooting(MultipleShooting[TreeTwin]):
    """The unknowns are the `prior`'s free values. Only the biases move with a network.

    Where a tree misses part of the forces, long predictions gain from a heavier and more sluggish
    one than the truth. An `anchor` then holds the tree to the forces, and counts for more.
    """

    prior: Prior
    anchor: Regression | None = None

    @cached_property
    def runner(self) -> KernelRunner:
        return KernelRunner(self.twin, TreeTwin.FIRST + self.prior.places["bias"])

    def shifted(self, change: Array) -> TreeTwin:
        return replace(self.twin, tree=self.twin.tree.changed(bias=self.twin.tree["bias"] + change))

    @cached_property
    def _worth(self) -> float:
        """What one error counts for, given how alike those of a window are."""
        worth = 1 / overdispersion((self.errors * self.weights).swapaxes(1, 2))
        if self.anchor is None:
            return worth
        count = SETTINGS.anchored_share * self.anchor.worth * self.anchor.residuals.size
        return min(worth, count / (self.mask * self.measured).sum())

    @cached_property
    def _forces(self) -> Regression | None:
        return self.anchor and replace(self.anchor, tree=self.twin.tree, prior=self.prior)

    @cached_property
    def _system(self) -> tuple[Quadratic, Array]:
        places = np.flatnonzero(self.prior.free)
        folds, shifts = self.reduced(KernelRunner(self.twin, TreeTwin.FIRST + places), len(places))
        total = self._worth * folds.sum(axis=0)
        return Quadratic(total[:-1, :-1], total[-1, :-1]), shifts

    @property
    def problem(self) -> Quadratic:
        """The data's part of the loss, linearised."""
        return self._system[0].plus(self._forces.problem) if self._forces else self._system[0]

    def strays_from(self, start: Regression) -> bool:
        """Whether it has traded the forces for errors that are still more than noise."""
        growth = np.log(replace(start, tree=self.twin.tree).deviation / start.deviation).mean()
        unexplained = self.error > SETTINGS.good_enough and self._worth < SETTINGS.white
        return bool(unexplained and np.exp(growth) > SETTINGS.force_growth)

    def settled(self, before: MultipleShooting[TreeTwin]) -> bool:
        gain = before.losses(before.deviation).sum() - self.losses(before.deviation).sum()
        return bool(self._worth / 2 * gain < SETTINGS.tree_gain) or self.exact

    def stepped(self) -> Self:
        tree, prior = self.twin.tree, self.prior
        problem = self.problem.plus(prior.expansion(tree))

        def loss(shooting: TreeShooting) -> float:
            own = self._worth / 2 * shooting.losses(self.deviation).sum()
            if shooting._forces and self._forces:
                return float(own + shooting._forces.loss(self._forces))
            return float(own + prior.loss(shooting.twin.tree))

        for damping in SETTINGS.tree_dampings:
            change = prior.step(tree, problem, damping)
            twin = replace(self.twin, tree=prior.moved(tree, change))
            twin = softened(twin, self.starts, self.windows.actions[:, 0])
            moved = self.moved(twin, self._system[1] @ np.append(change, 1 / (1 + damping)))
            if loss(moved) < loss(self):
                return moved
        return self


def softened(twin: TreeTwin, states: Array, actions: Array) -> TreeTwin:
    """The twin with no friction so sharp, for its inertia, that a step would need many substeps."""
    tree, masses = twin.tree, mass_matrices(twin, thinned(states, 8))
    assert masses is not None
    inertia = 1 / np.diagonal(np.linalg.inv(masses), axis1=1, axis2=2).max(axis=0)
    time = twin.dt / SETTINGS.stiffest
    motors = np.abs(tree["gains"]) * np.append(np.abs(actions).mean(axis=0), 0)[list(tree.motors)]
    dry, speeds = tree["dry"] + tree["load"] * motors, states[:, twin.spec.space.velocities]
    widest = np.maximum(tree["widths"], 2 * SETTINGS.dry_width * floored(speeds.std(axis=0)))
    added = np.maximum(np.maximum(tree["viscous"], dry / widest) * time - inertia, 0)
    least = dry * time / (inertia + added)
    changes = {"rotor": tree["rotor"] + added, "widths": np.maximum(tree["widths"], least)}
    return replace(twin, tree=tree.changed(**changes))

"""Fitting all of a tree's values under its prior, by regression on the filtered torques."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from neuroenvs.arrays import Array, overdispersion
from neuroenvs.identification.estimator import OUTLIER
from neuroenvs.identification.solver import Damping, Quadratic
from neuroenvs.identification.trees.prior import OPTIONAL, Prior
from neuroenvs.identification.trees.projection import Guess
from neuroenvs.identification.trees.samples import Samples
from neuroenvs.identification.trees.start import first_tree
from neuroenvs.identification.trees.torques import Torques
from neuroenvs.models.bodies.tree import Tree

_ALIKE_GAINS = 0.15  # The share by which gains may differ and yet be equal,
_ODD_GAINS = 1.4  # and the factor by which unequal ones must beat them on a real arm.
WHITE = 0.6  # The independence of errors, at least, if they are only noise.
_ITERATIONS, _DAMPING = 60, Damping.geometric(1e-10, 1e-6, 100.0, 10.0)
_LINEAR, _LINEAR_ITERATIONS = ("inertias", "rotor", "viscous", "dry", "bias", "stiffness"), 4
_PRUNED = tuple(name for name in OPTIONAL if name != "viscous")  # Only shooting sees a weak damper.


@dataclass(frozen=True, eq=False)
class Regression:
    """The residuals of a tree's equations, in units of the actions or else of acceleration.

    Each counts as `independence` independent ones.
    """

    tree: Tree
    prior: Prior
    samples: Samples
    independence: float = 1.0

    def _residuals(self, values: dict[str, Array]) -> Array:
        """(K, n, B) for K variants."""
        samples, motors = self.samples, np.array(self.tree.motors)
        forces, inertias = Torques(self.tree, samples.motion)(values)
        p, (q, v, a) = {k: x[..., None] for k, x in values.items()}, samples.motion.T
        held = np.pad(samples.actions, ((0, 0), (0, 0), (0, 1)))[
            :, : len(self.tree["lags"]), motors
        ]
        motor = p["gains"] * np.tensordot(values["lags"], held.transpose(1, 2, 0), 1)
        needed = forces.swapaxes(1, 2) + p["rotor"] * a + p["viscous"] * v + p["stiffness"] * q
        needed += p["dry"] * samples.signs.T - p["bias"]
        # With the measured force as the load, friction could explain that force by itself.
        needed += p["load"] * np.abs(needed) * samples.signs.T - motor
        for k, (i, j) in enumerate(self.tree.couplings):
            ratio = p["ratios"][:, k]
            speed, change = v[i] + ratio * v[j], a[i] + ratio * a[j]
            shaft = p["shaft_rotor"][:, k] * change + p["shaft_viscous"][:, k] * speed
            shaft += p["shaft_dry"][:, k] * samples.sign_of(speed, i)
            needed[:, i] += shaft
            needed[:, j] += ratio * shaft - p["shares"][:, k] * motor[:, i]
        return needed / np.where(motors[:, None] >= 0, p["gains"], inertias[..., None] + p["rotor"])

    @cached_property
    def residuals(self) -> Array:
        """(n, B)."""
        return self._residuals({name: value[None] for name, value in self.tree.values.items()})[0]

    @cached_property
    def deviation(self) -> Array:
        """Each joint's typical residual, (n, 1)."""
        return 1.25 * np.abs(self.residuals).mean(axis=1, keepdims=True) + 1e-12

    def loss(self, like: "Regression") -> float:
        """Minus the log posterior, with Cauchy residuals of the sizes that another has."""
        terms = np.log1p(np.square(self.residuals / (OUTLIER * like.deviation)))
        return float(OUTLIER**2 / 2 * self.independence * terms.sum() + self.prior.loss(self.tree))

    @cached_property
    def problem(self) -> Quadratic:
        """The data's part of the loss, linearised."""
        variants, nudges = self.prior.variants(self.tree)
        outliers = 1 + np.square(self.residuals / (OUTLIER * self.deviation))
        rows = self._residuals(variants) * (np.sqrt(self.independence / outliers) / self.deviation)
        rows = rows.reshape(len(rows), -1)
        return Quadratic.of((rows[:-1] - rows[-1]) / nudges[:, None], rows[-1])

    @property
    def evidence(self) -> float:
        """The log posterior, with the residuals' sizes as unknowns too."""
        spread = self.independence * len(self.samples) * np.log(self.deviation).sum()
        return -float(spread + self.loss(self))

    def shortfall(self, guess: Guess) -> float:
        """The most by which a motor's error exceeds that of a guess, whose inertias are any."""
        ratios = self.residuals.std(axis=1) / guess.rows.sizes / guess.errors
        return float(ratios.max(initial=0, where=np.greater_equal(self.tree.motors, 0)))

    @property
    def error(self) -> float:
        """The geometric mean of the joints' `deviation`."""
        return float(np.exp(np.log(self.deviation).mean()))

    @property
    def miss(self) -> float:
        """The norm of the residuals of the joints that have motors, in units of the actions."""
        return float(np.linalg.norm(self.residuals[np.greater_equal(self.tree.motors, 0)]))

    def in_its_geometry(self) -> "Regression":
        """With the best values of those in which the forces are linear.

        A first tree lacks the springs and biases that its guess was allowed, and can be far off.
        Steps that also moved the axes would then fail.
        """
        linear = replace(self, prior=self.prior.only(*_LINEAR))
        return replace(self, tree=linear.solved(float, _LINEAR_ITERATIONS).tree)

    def solved(
        self, report: Callable[[float], object], iterations: int = _ITERATIONS
    ) -> "Regression":
        """After Levenberg-Marquardt steps."""
        best, damping = self, _DAMPING
        for _ in range(iterations):
            if not (found := damping.search(best._attempt)):
                break
            gain, (best, damping) = best.loss(best) - found[0].loss(best), found
            report(best.error)
            if gain < 0.3 and damping.value < 5e-5:
                break
        return best

    @cached_property
    def _system(self) -> Quadratic:
        return self.problem.plus(self.prior.expansion(self.tree))

    def _attempt(self, damping: float) -> "Regression | None":
        change = self.prior.step(self.tree, self._system, damping)
        trial = replace(self, tree=self.prior.moved(self.tree, change))
        return trial if trial.loss(self) < self.loss(self) else None


def regressed(
    guess: Guess, samples: Samples, robot: Tree | None, report: Callable[[float], None]
) -> Regression:
    """The best tree, without what the data does not need. The widths of dry friction stay.

    The gain of a light link is poorly known, so if most gains are alike, equal ones are tried too.
    """
    guesses, even, driven = [guess], guess.evened(), np.greater_equal(guess.tree.motors, 0)
    alike = np.abs(guess.tree["gains"] / even.tree["gains"] - 1)[driven] < _ALIKE_GAINS
    if alike.sum() > max(1, len(alike) / 3):
        guesses.append(even.reweighted())
    found = []
    for i, (tree, prior) in enumerate(first_tree(each, samples, robot) for each in guesses):
        fixed = [prior.places[name] for name in ("widths", "gains")[: 1 + i]]
        prior = prior.without(np.isin(np.arange(len(prior.free)), fixed))
        found.append(Regression(tree, prior, samples).in_its_geometry().solved(report))
    independence = 1 / overdispersion(found[0].residuals / found[0].deviation)
    for i, each in enumerate(found):
        tree, sparse = each.prior.pruned(each.tree, each.problem, _PRUNED)
        found[i] = Regression(tree, sparse, samples, independence).solved(report)
    best = max(found, key=lambda each: each.evidence)
    # Where errors are no noise, an odd gain lets a light link stand in for them.
    if independence < WHITE / 2 and found[-1].miss < _ODD_GAINS * found[0].miss:
        best = found[-1]
    free, tree = best.prior.free.copy(), best.tree
    free[best.prior.places["widths"]] = (tree["dry"] > 0) | (tree["load"] > 0)
    return replace(best, prior=replace(best.prior, free=free))

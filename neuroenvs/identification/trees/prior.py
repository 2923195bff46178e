"""What is believed about a tree before the data, and the step that weighs the two.

Inertias have the entropic prior of Lee, Wensing and Park, in Geometric Robot Dynamic
Identification. It is also a barrier, so that every link is a body that could be built.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from neuroenvs.arrays import Array, Flags, Integers
from neuroenvs.identification.solver import Quadratic
from neuroenvs.identification.trees.samples import LINK_LENGTH
from neuroenvs.models.bodies.tree import SHAFT_LOSSES, Tree
from neuroenvs.models.inertia import GRAVITY, pseudo_inertia

_INERTIA_WEIGHTS = (0.3, 4.0)  # Of the prior, without and with a file.
_POSITIVE_WEIGHT = 0.05  # Of the barrier that keeps friction and rotor inertia positive.
_SNAP = 0.003  # The width of the peak in the prior at right angles and equal gains.
_SIGNIFICANT = 3.0  # Standard deviations that a spring, a bias or a friction must have.
_WEAKEST_SPRING = 0.02  # Of the usual size. A false one would make each turn of a hinge differ.
_AXIS_ERROR = 0.03  # In rad, of a file's axes and of how its base is mounted.
POSITIVE = ("rotor", "viscous", "dry", "load", "widths", *SHAFT_LOSSES)
OPTIONAL = ("stiffness", "bias", "load", "dry", "viscous", "shares", "shaft_dry")
"""These are zero unless the data needs them."""
_BASIS = pseudo_inertia(np.eye(10))
_NUDGE, _TIGHT, _PEAK = 1e-7, 1e-4, 2.0
_BARRIERS, _NEWTON_STEPS, _HALVINGS = (1e4, 1e3, 100, 10, 1), 15, 40
_MOST_LOAD = 0.15  # Past this the density falls steeply. At 1 a joint would lock itself.
_RIDGE, _SETTLED = 1e-3, 0.003


@dataclass(frozen=True, eq=False)
class Prior:
    """The density of a tree's values.

    Attributes:
        usual: A tree whose inertias and `POSITIVE` values are the expected ones, and whose
            springs and biases are the sizes that those may have.
        free: Which entries of `vector` are unknown.
        surveyed: Whether the geometry and the inertias of `usual` come from a robot file.
        sprung: Whether springs are as likely as none. Otherwise they have to be very plain.
    """

    usual: Tree
    free: Flags
    surveyed: bool
    sprung: bool = False

    @property
    def weight(self) -> float:
        """That of the prior on each inertia, which is one over its relative error squared."""
        return _INERTIA_WEIGHTS[self.surveyed]

    @cached_property
    def places(self) -> dict[str, Integers]:
        """Where each value is in `vector`."""
        return self.usual.unpacked(np.arange(len(self.free)))

    def without(self, fixed: Flags) -> Self:
        """With fewer unknowns."""
        return replace(self, free=self.free & ~fixed)

    def only(self, *names: str) -> Self:
        """With no unknowns but those among these values."""
        places = np.concatenate([self.places[name].ravel() for name in names])
        return self.without(~np.isin(np.arange(len(self.free)), places))

    def with_springs(self) -> Self:
        """With a spring and a constant force as unknowns of every joint."""
        free = self.free.copy()
        free[self.places["stiffness"]] = free[self.places["bias"]] = True
        return replace(self, free=free, sprung=True)

    def about(self, tree: Tree) -> Self:
        """For a tree whose delay has changed or that has lost forces, which then stay so."""
        free, usual = self.free.copy(), self.usual
        if not np.array_equal(tree["lags"] != 0, usual["lags"] != 0):
            free = np.pad(np.delete(free, self.places["lags"]), (0, len(tree["lags"])))
            usual = usual.changed(lags=tree["lags"])
        for name in (*POSITIVE, "gains"):
            free[self.places[name]] &= tree[name] != 0
        return replace(self, usual=usual, free=free)

    def moved(self, tree: Tree, change: Array) -> Tree:
        """The tree with its free values changed. A step along a tangent would lengthen an axis."""
        values = tree.vector
        values[self.free] += change
        return tree.changed(**tree.unpacked(values)).with_unit_axes()

    def variants(self, tree: Tree) -> tuple[dict[str, Array], Array]:
        """The values with each free one nudged in turn and then with none, and the nudges."""
        values, sizes = tree.vector, self.sizes[self.free]
        rows = np.tile(values, (len(sizes) + 1, 1))
        rows[range(len(sizes)), np.flatnonzero(self.free)] += _NUDGE * sizes
        return tree.unpacked(rows), _NUDGE * sizes

    @cached_property
    def sizes(self) -> Array:
        """How large each value may be."""
        masses = self.usual["inertias"][:, :1] * LINK_LENGTH ** np.r_[0, [1] * 3, [2] * 6]
        plain = "axes", "offsets", "gravity", "lags", "ratios", "shares"
        ones = {name: np.ones_like(self.usual[name]) for name in plain}
        return np.abs(self.usual.changed(inertias=masses, **ones).vector)

    def loss(self, tree: Tree) -> float:
        """Minus the log density."""
        plain, peaked = self._residuals({name: v[None] for name, v in tree.values.items()})
        soft = np.square(plain).sum() + _PEAK * np.log1p(np.square(peaked)).sum()
        return float(soft / 2 + self._barrier(tree.vector))

    def expansion(self, tree: Tree) -> Quadratic:
        """That of all but the barrier, with each peak as the Gaussian that it is like here."""
        variants, nudges = self.variants(tree)
        plain, peaked = self._residuals(variants)
        rows = np.hstack([plain, peaked * np.sqrt(_PEAK / (1 + peaked[-1] ** 2))])
        return Quadratic.of((rows[:-1] - rows[-1]) / nudges[:, None], rows[-1])

    def _residuals(self, values: dict[str, Array]) -> tuple[Array, Array]:
        """For K variants, those with a Gaussian density, and those with a peak and long tails."""
        tree, axes, length = self.usual, values["axes"], LINK_LENGTH
        norms = np.linalg.norm(axes, axis=2, keepdims=True)
        plain = [(norms - 1) / _TIGHT, values["offsets"] / (2 * length)]
        plain += [(values["lags"].sum(axis=1) - 1) / _TIGHT, (values["lags"] - tree["lags"]) * 3]
        plain += [values[name] / tree[name] for name in ("stiffness", "bias")]
        plain += [values[name] - tree[name] for name in ("ratios", "shares")]
        tilt = (values["gravity"] - tree["gravity"]) / GRAVITY
        plain += [tilt, np.square(values["load"] / _MOST_LOAD)]
        gains = np.log(np.abs(values["gains"]) + (values["gains"] == 0))

        # Builders make axes parallel or square to each other and to gravity, and let them meet.
        axes, parents = axes / norms, np.array(tree.parents)
        before = np.concatenate([axes, 0 * axes[:, :1] + [0, 0, 1]], axis=1)[:, parents]
        across, along = np.cross(before, axes), (before * axes).sum(axis=2, keepdims=True)
        hinges = ~np.array(tree.slides) & ~np.array(tree.slides)[parents] & (parents >= 0)
        square = np.abs(along[-1]) < np.sqrt(0.5)
        angles = np.where(square, along * [1, 0, 0], across)
        gaps = (values["offsets"] * across).sum(axis=2) * hinges * square[:, 0] / length
        peaked = [np.linalg.norm(angles + 1e-5, axis=2), gaps, gains]
        if self.surveyed:
            moves = np.concatenate([axes - tree["axes"], tilt[:, None]], axis=1)
            plain, peaked = [*plain, moves / _AXIS_ERROR], [moves, gains]
        peaked += [] if self.sprung else [values["stiffness"] / tree["stiffness"]]
        return _rows(plain), _rows(peaked) / _SNAP

    @cached_property
    def _positive(self) -> tuple[Integers, Array, Array]:
        """The places of the free `POSITIVE` values, their usual sizes and their weights."""
        places = np.concatenate([self.places[name] for name in POSITIVE])
        places = places[self.free[places]]
        weights = np.where(np.isin(places, self.places["widths"]), 0.5, _POSITIVE_WEIGHT)
        return places, self.usual.vector[places], weights

    @cached_property
    def _targets(self) -> Array:
        return np.asarray(np.linalg.inv(pseudo_inertia(self.usual["inertias"])), float)

    def _barrier(self, values: Array) -> float:
        places, usual, weights = self._positive
        pseudo, ratios = pseudo_inertia(values[self.places["inertias"]]), values[places] / usual
        if not np.isfinite(values).all() or (ratios <= 0).any():
            return np.inf
        if (spectra := np.linalg.eigvalsh(pseudo)).min() <= 0:
            return np.inf
        links = (self._targets * pseudo).sum() - np.log(spectra).sum()
        return float(self.weight * links + weights @ (ratios - np.log(ratios)))

    def barrier_expansion(self, values: Array) -> Quadratic:
        """That of the barrier in the free values, about a tree's `vector`."""
        hessian, gradient = np.zeros((len(values), len(values))), np.zeros(len(values))
        links, (places, usual, weights) = self.places["inertias"], self._positive
        inverse = np.linalg.inv(pseudo_inertia(values[links]))
        turned = inverse[:, None] @ _BASIS
        gradient[links] = self.weight * np.einsum("nab,kab->nk", self._targets - inverse, _BASIS)
        hessian[links[..., None], links[:, None]] = self.weight * np.einsum(
            "nkab,nlba->nkl", turned, turned
        )
        gradient[places] = weights * (1 / usual - 1 / values[places])
        hessian[places, places] = weights / values[places] ** 2
        return Quadratic(hessian[self.free][:, self.free], gradient[self.free])

    def step(self, tree: Tree, problem: Quadratic, damping: float) -> Array:
        """The change that minimises a quadratic and the barrier, by an interior-point method."""
        start, change = tree.vector, np.zeros(len(problem.gradient))
        ridge = damping * np.diag(problem.hessian) + _RIDGE / self.sizes[self.free] ** 2
        hessian = problem.hessian + np.diag(ridge)

        def values(change: Array) -> Array:
            moved = start.copy()
            moved[self.free] += change
            return moved

        def loss(change: Array, weight: float) -> float:
            own = change @ (hessian @ change / 2 + problem.gradient)
            return float(own + weight * self._barrier(values(change)))

        for weight in _BARRIERS:
            for _ in range(_NEWTON_STEPS):
                barrier = self.barrier_expansion(values(change))
                gradient = hessian @ change + problem.gradient + weight * barrier.gradient
                newton = -_solved(hessian + weight * barrier.hessian, gradient)
                before = loss(change, weight)
                trials = (change + newton / 2**k for k in range(_HALVINGS))
                change = next((trial for trial in trials if loss(trial, weight) <= before), change)
                if before - loss(change, weight) < _SETTLED * weight:
                    break
        return change

    def covariance(self, tree: Tree, problem: Quadratic) -> Array:
        """Of the free values, by Laplace's approximation."""
        hessian = problem.hessian + self.barrier_expansion(tree.vector).hessian
        return _solved(hessian + np.diag(self.sizes[self.free] ** -2.0), np.eye(len(hessian)))

    def pruned(
        self, tree: Tree, problem: Quadratic, names: tuple[str, ...] = OPTIONAL
    ) -> tuple[Tree, Self]:
        """Without those of these values that the data's `problem` cannot tell from zero."""
        places, values = np.flatnonzero(self.free), tree.vector
        optional = np.isin(places, np.concatenate([self.places[name] for name in names]))
        hessian = problem.plus(self.expansion(tree)).hessian + np.diag(self.sizes[places] ** -2.0)
        covariance, left = _solved(hessian, np.eye(len(places))), values[places]
        fixed = np.zeros(len(values), bool)
        least = _WEAKEST_SPRING * self.sizes[places] * np.isin(places, self.places["stiffness"])
        while optional.any():
            scores = np.abs(left) / np.sqrt(np.abs(np.diag(covariance)) + 1e-300)
            scores[np.abs(left) < least] = 0.0
            k = int(np.where(optional, scores, np.inf).argmin())
            if scores[k] > _SIGNIFICANT:
                break
            shares = covariance[k] / covariance[k, k]
            left, covariance = left - shares * left[k], covariance - np.outer(shares, covariance[k])
            optional[k], fixed[places[k]] = False, True
        values[fixed] = 0.0
        smooth = ~(self.free & ~fixed)[[self.places["dry"], self.places["load"]]].any(axis=0)
        fixed[self.places["widths"][smooth]] = True
        return tree.changed(**tree.unpacked(values)), self.without(fixed)


def _solved(matrix: Array, side: Array) -> Array:
    """The solution of a positive definite system whose unknowns differ widely in size."""
    scales = np.diag(matrix) ** -0.5
    scaled = scales[:, None] * matrix * scales + 1e-13 * np.eye(len(matrix))
    return (np.linalg.solve(scaled, (side.T * scales).T).T * scales).T


def _rows(parts: list[Array]) -> Array:
    return np.hstack([part.reshape(len(part), -1) for part in parts])

"""Fitting the axes of a tree by variable projection (Golub and Pereyra).

Torque is linear in the inertias and in each joint's own friction, rotor inertia, spring and bias.
Those are eliminated, and Levenberg-Marquardt runs on the axes, the offsets and the motors' gains.

Symbols: B samples, n joints.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
import scipy.linalg

from neuroenvs.arrays import Array
from neuroenvs.identification.solver import Damping
from neuroenvs.identification.trees.samples import LINK_LENGTH, Samples, floored
from neuroenvs.identification.trees.torques import Torques
from neuroenvs.models.bodies.tree import Tree

_ODDITY = 12.0  # What a branch costs, in the log of the prior.
_NUDGE, _RIDGE, _FLOOR = 1e-6, 1e-9, 1e-8
_DAMPING = Damping.geometric(1e-7, 0.1, 3e3, 7.0)
_OFFSET_DEVIATION = 2.0  # Of the weak prior, in lengths of a link.
_GAIN_PULL = 0.7  # One over the prior's deviation of a log gain.


class Shaft(NamedTuple):
    """A guess at a coupling of a `Tree`."""

    motor: int
    joint: int
    ratio: float
    share: float = 0.0

    def columns(self, samples: Samples, motors: tuple[int, ...], row: int) -> list[Array]:
        """What it may add to a joint's equation: the other's motion, friction and the action."""
        if row not in (i := self.motor, j := self.joint):
            return []
        _, v, a = samples.motion.T
        own = [v[i + j - row], a[i + j - row], samples.sign_of(v[i] + self.ratio * v[j], i)]
        return own + [samples.actions[:, 0, motors[i]]] * (row == j and motors[i] >= 0)


class Rows:
    """Each joint's equation, with what the joint could explain by itself projected out.

    The target is its action, or for a joint with no motor, its acceleration. The action's rate is
    projected out too, which allows for a delay. So is whatever any `Shaft` could explain.
    """

    def __init__(
        self, samples: Samples, motors: tuple[int, ...], shafts: tuple[Shaft, ...] = ()
    ) -> None:
        self.samples, self.motors, bases, targets = samples, motors, [], []
        for j, motor in enumerate(motors):
            q, v, a = samples.motion[:, j].T
            own = [np.ones(len(q)), q, v, samples.signs[:, j]]
            if motor >= 0:
                own += [a, samples.actions[:, 0, motor] - samples.actions[:, 1, motor]]
            own += [column for shaft in shafts for column in shaft.columns(samples, motors, j)]
            own += [0 * q] * (6 + 4 * len(shafts) - len(own))
            columns = np.column_stack(own)
            basis, strengths, _ = np.linalg.svd(
                columns / (np.linalg.norm(columns, axis=0) + 1e-100), False
            )
            bases.append(basis * (strengths > 1e-8))
            targets.append(samples.actions[:, 0, motor] if motor >= 0 else -a)
        self.bases, self.sizes = np.array(bases), floored(np.std(targets, axis=1))
        self.target = self.projected(np.transpose(targets)[None])[:, :, 0]

    def projected(self, forces: Array, inertias: Array | None = None) -> Array:
        """Forces (K, B, n) as the columns (n, B, K) of the equations, in shares of the targets."""
        if inertias is not None and min(self.motors) < 0:
            forces = forces - inertias[:, None] * self.samples.motion[..., 2]
        columns = np.ascontiguousarray(forces.transpose(2, 1, 0))
        columns -= self.bases @ (self.bases.swapaxes(1, 2) @ columns)
        columns /= self.sizes[:, None, None]
        return columns


@dataclass(frozen=True, eq=False)
class Guess:
    """A geometry, with the inertias that suit it best under some weights on the joints.

    For a joint with no motor, the tree's gain stands for its whole inertia. The samples are worth
    `count` independent ones.
    """

    tree: Tree
    rows: Rows
    weights: Array
    count: float

    @cached_property
    def torques(self) -> Torques:
        return Torques(self.tree, self.rows.samples.motion)

    @cached_property
    def regressor(self) -> Array:
        """(n, B, 10 n), before the weights."""
        columns = self.rows.projected(*self.torques.regressor(self.tree))
        return np.divide(columns, self.tree["gains"][:, None, None], out=columns)

    @cached_property
    def _grams(self) -> tuple[Array, Array]:
        turned = self.regressor.swapaxes(1, 2)
        return turned @ self.regressor, (turned @ self.rows.target[..., None])[..., 0]

    @cached_property
    def system(self) -> tuple[Array, Array]:
        """The normal equations of the inertias."""
        gram, side = (np.tensordot(self.weights**2, part, 1) for part in self._grams)
        diagonal = np.diag(gram)
        return gram + np.diag(_RIDGE * diagonal + 1e-14 * diagonal.max() + 1e-200), side

    @cached_property
    def _factors(self) -> tuple[Array, bool]:
        return scipy.linalg.cho_factor(self.system[0], check_finite=False)

    @cached_property
    def inertias(self) -> Array:
        """(10 n,)."""
        return scipy.linalg.cho_solve(self._factors, self.system[1], check_finite=False)

    @cached_property
    def residuals(self) -> Array:
        """(n, B)."""
        return self.regressor @ self.inertias - self.rows.target

    @cached_property
    def errors(self) -> Array:
        """Each joint's RMS residual, as a share of its target."""
        return np.sqrt(np.square(self.residuals).mean(axis=1) + _FLOOR)

    @property
    def loss(self) -> float:
        """Minus the log likelihood of a sample, with the prior's share."""
        return float(
            np.log(self.errors).sum()
            + (self._pulls @ self._pulls / 2 + self._oddities) / self.count
        )

    @cached_property
    def _pulls(self) -> Array:
        gains, driven = np.log(np.abs(self.tree["gains"])), np.greater_equal(self.tree.motors, 0)
        gains = (gains - gains @ driven / max(1, driven.sum())) * driven
        offsets = self.tree["offsets"].ravel() / LINK_LENGTH
        gains = gains * _GAIN_PULL
        return np.concatenate([np.zeros(offsets.size), offsets / _OFFSET_DEVIATION, gains])

    @property
    def _oddities(self) -> float:
        """What the prior charges for branches, and for motors that push backwards."""
        branches = np.not_equal(self.tree.parents, range(-1, len(self.tree) - 1)).sum()
        return float(_ODDITY * (branches + 2 * (self.tree["gains"] < 0).sum()))

    def evened(self) -> Self:
        """With every motor at the gain of the one that works hardest."""
        gains, driven = self.tree["gains"], np.greater_equal(self.tree.motors, 0)
        gains = np.where(driven, gains[(driven * self.rows.sizes).argmax()], gains)
        return replace(self, tree=self.tree.changed(gains=gains))

    def reweighted(self) -> Self:
        """With each joint weighted by its residual, as the loss asks."""
        other = replace(self, weights=1 / self.errors)
        vars(other).update({k: vars(self)[k] for k in ("torques", "regressor", "_grams")})
        return other

    def polished(self, iterations: int, beat: float = np.inf, geometry: bool = True) -> Self:
        """After Levenberg-Marquardt steps. It gives up early if it will not `beat` a loss."""
        best, damping, slow = self.reweighted(), _DAMPING, 0
        for left in reversed(range(iterations)):
            if not (found := damping.search(partial(best._attempt, *best._linearised(geometry)))):
                break
            gain, (best, damping) = best.loss - found[0].loss, found
            slow = slow + 1 if gain < 0.003 or best.loss - 2 * left * gain > beat else 0
            if slow > 2:
                break
        return best

    def _attempt(self, gram: Array, gradient: Array, damping: float) -> Self | None:
        scales = np.diag(np.diag(gram) + 1e-4 * np.diag(gram).mean())
        trial = self._moved(-np.linalg.solve(gram + damping * scales, gradient)).reweighted()
        return trial if trial.loss < self.loss else None

    def _linearised(self, geometry: bool) -> tuple[Array, Array]:
        """Kaufman's approximation, in the axes, the offsets and the logarithms of the gains."""
        tree, n = self.tree, len(self.tree)
        jacobian = np.zeros((*self.residuals.shape, 7 * n))
        if geometry:
            nudges = _NUDGE * np.eye(6 * n + 1, 6 * n).reshape(-1, 2, n, 3)
            values = {
                "axes": tree["axes"] + nudges[:, 0],
                "offsets": tree["offsets"] + nudges[:, 1],
            }
            values["inertias"] = np.tile(self.inertias.reshape(n, 10), (len(nudges), 1, 1))
            values["gravity"] = np.tile(tree["gravity"], (len(nudges), 1))
            found = self.rows.projected(*(part[:-1] - part[-1] for part in self.torques(values)))
            jacobian[..., : 6 * n] = found / (_NUDGE * tree["gains"][:, None, None])
        jacobian[range(n), :, range(6 * n, 7 * n)] = -(self.residuals + self.rows.target)
        jacobian *= self.weights[:, None, None]
        mixed = np.tensordot(self.weights, self.regressor.swapaxes(1, 2) @ jacobian, 1)
        flat = jacobian.reshape(-1, 7 * n)
        gram = flat.T @ flat - mixed.T @ scipy.linalg.cho_solve(
            self._factors, mixed, check_finite=False
        )
        driven = np.greater_equal(tree.motors, 0)
        on_offsets = [geometry / LINK_LENGTH / _OFFSET_DEVIATION] * 3 * n
        pulls = np.r_[[0] * 3 * n, on_offsets, driven * _GAIN_PULL]
        gradient = flat.T @ (self.weights[:, None] * self.residuals).ravel()
        share = len(self.rows.samples) / self.count
        return gram + share * np.diag(pulls**2), gradient + share * pulls * self._pulls

    def _moved(self, step: Array) -> Self:
        tree, n = self.tree, len(self.tree)
        axes, offsets = np.array([tree["axes"], tree["offsets"]]) + step[: 6 * n].reshape(2, n, 3)
        gains = tree["gains"] * np.exp(np.clip(step[6 * n :], -1, 1))
        return replace(
            self, tree=tree.changed(axes=axes, offsets=offsets, gains=gains).with_unit_axes()
        )

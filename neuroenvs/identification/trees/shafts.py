"""Finding a transmission: motors whose shafts turn with a neighbouring joint too."""

from itertools import permutations

import numpy as np

from neuroenvs.arrays import Array, overdispersion
from neuroenvs.identification.trees.projection import Guess, Rows, Shaft
from neuroenvs.identification.trees.samples import Samples
from neuroenvs.models.bodies.tree import Tree

_RATIOS = [sign * size for size in (1.0, 0.7, 1.4, 0.5, 2.0, 0.3) for sign in (1, -1)]
_APART = 2  # Joints, at most.
_MOST = 3
_EXPLAINED = 0.03  # Of a joint's action. A smaller residual needs no shaft.
_GAINS = 0.5, 0.75
"""The factor on the product of two joints' residuals, for a shaft to be kept, and for a
differential's second one, most of whose effect the first has taken up."""
_LEAST_SHARE = 0.15
_SIGN_PENALTY = 1.05  # On those residuals, for a ratio whose sign other hints contradict.
_CHANCE = 6.0  # The degrees of freedom that the best of many shafts takes from a short log.


def with_shafts(tree: Tree, shafts: tuple[Shaft, ...]) -> Tree:
    """The tree with these as its couplings."""
    coupled = tree.coupled({(each.motor, each.joint): each.ratio for each in shafts})
    return coupled.changed(shares=[each.share for each in shafts])


def shafts_of(tree: Tree) -> tuple[Shaft, ...]:
    """Undo `with_shafts`."""
    own = zip(tree.couplings, tree["ratios"].tolist(), tree["shares"].tolist(), strict=True)
    return tuple(Shaft(*pair, ratio, share) for pair, ratio, share in own)


def more_shafts(guess: Guess, samples: Samples) -> tuple[Shaft, ...]:
    """Those of a guess, and then any that each halve the residuals, by forward selection.

    Each joint may have inertias of its own here, so that a geometry which is off hides nothing.
    """
    tree, found = guess.tree, shafts_of(guess.tree)
    driven = np.flatnonzero(np.greater_equal(tree.motors, 0)).tolist()
    pairs = [(i, j) for i, j in permutations(driven, 2) if abs(i - j) <= _APART]
    while len(found) < _MOST and guess.errors.max() > _EXPLAINED:
        residuals = _Residuals(Guess(tree, Rows(samples, tree.motors, found), guess.weights, 1.0))
        taken = {each[:2] for each in found}
        tried = [residuals.best(*pair) for pair in pairs if pair not in taken]
        tried = [(f, s) for f, s in tried if f < _GAINS[(s.joint, s.motor) in taken]]
        if not tried:
            break
        found += (min(tried)[1],)
    return found


class _Residuals:
    """What each joint's own least squares leaves."""

    def __init__(self, guess: Guess) -> None:
        self.guess, self.bases = guess, []
        for own, columns in zip(guess.rows.bases, guess.regressor, strict=True):
            both = np.hstack([own, columns / (np.linalg.norm(columns, axis=0).max() + 1e-100)])
            basis, strengths, _ = np.linalg.svd(both, False)
            self.bases.append(basis[:, strengths > 1e-7])

    def best(self, i: int, j: int) -> tuple[float, Shaft]:
        """The best shaft of motor i with joint j, after its factor on their residuals."""
        gains, tried = self.guess.tree["gains"], []
        for ratio in _RATIOS:
            (first, _), (second, weights) = (self._fit(Shaft(i, j, ratio), row) for row in (i, j))
            share = -weights[-1] * gains[j] / gains[i]
            hint = share if abs(share) > _LEAST_SHARE else weights[0] * gains[j]
            factor = first * second * (_SIGN_PENALTY if hint * ratio < 0 else 1.0)
            tried.append((factor, Shaft(i, j, ratio, float(share))))
        return min(tried, key=lambda each: round(each[0], 3))

    def _fit(self, shaft: Shaft, row: int) -> tuple[float, Array]:
        rows, basis = self.guess.rows, self.bases[row]
        both = np.column_stack(
            [*shaft.columns(rows.samples, rows.motors, row), rows.target[row] * rows.sizes[row]]
        )
        sizes = both.std(axis=0) + 1e-100
        both = (both - basis @ (basis.T @ both)) / sizes
        weights = np.linalg.lstsq(both[:, :-1], both[:, -1], 1e-6)[0]
        floor = _EXPLAINED / 3 * rows.sizes[row] / sizes[-1]
        left = both[:, -1] - both[:, :-1] @ weights
        factor = np.hypot(left.std(), floor) / np.hypot(both[:, -1].std(), floor)
        spare = max(len(left) / overdispersion(left) - basis.shape[1], 1)
        return float(factor * np.exp(_CHANCE / spare)), weights * sizes[-1] / sizes[:-1]

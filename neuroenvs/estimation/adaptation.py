"""The parameters of a twin that may change once it is in use, as one vector."""

from typing import Any

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.models.parameters import Variation, whitened

_LEAST = 0.02  # No mass or friction falls below this share of what was fitted.
_PROJECTIONS, _HALVINGS = 8, 6


class Adaptable:
    """Those of a model's parameters that have a `Variation`.

    Attributes:
        places: Where they are in the model's `vector`.
        first: Their fitted values.
        prior: The covariance of a change.
    """

    def __init__(self, model: Any, variations: dict[str, Variation]) -> None:
        self.model, blocks = model, []
        for name, places in model.places.items() if variations else ():
            if name in variations:
                spread, positive = variations[name]
                spread = np.diag(spread**2) if spread.ndim == 1 else spread
                slot, free = places.ravel(), spread.diagonal() > 0
                blocks.append((slot, free, spread[free][:, free], positive))
        self.places = np.array([i for slot, free, *_ in blocks for i in slot[free]], int)
        self.first, self.prior = model.vector[self.places], np.zeros((len(self.places),) * 2)
        self._cones = []
        for slot, free, spread, positive in blocks:
            own = np.searchsorted(self.places, slot[free])
            self.prior[np.ix_(own, own)] = spread
            for stack in filter(len, positive):
                self._cones.append((own, whitened(stack, model.vector[slot])[..., free]))

    def step(self, vector: Array, shift: Array, covariance: Array, ours: Any) -> Array:
        """The likeliest shift that leaves a real system, from a vector that is one.

        The shift and its covariance may have other entries too. `ours` picks those of the vector.
        """
        for _ in range(_PROJECTIONS):
            rows, lacks = self._violations(vector + shift[ours])
            if not len(rows):
                return shift
            moves = covariance[:, ours] @ rows.T
            shift = shift + moves @ np.linalg.lstsq(rows @ moves[ours], lacks, rcond=1e-12)[0]
        shorter = (shift / 2**k for k in range(_HALVINGS))
        return next(
            (s for s in shorter if not len(self._violations(vector + s[ours])[0])), 0 * shift
        )

    def running(self, vector: Array) -> Any:
        """The model with this vector, quickly, and only to simulate with."""
        return self.model.running_on(self.places, vector) if vector.size else self.model

    def twin(self, vector: Array) -> Any:
        """The model with this vector, whole."""
        return self.model.with_vector(self.places, vector) if vector.size else self.model

    def _violations(self, vector: Array) -> tuple[Array, Array]:
        """The gradients of the eigenvalues that are too small, and what they lack with a margin."""
        rows, lacks = [np.zeros((0, len(vector)))], [np.zeros(0)]
        for own, stack in self._cones:
            changes, axes = np.linalg.eigh(stack @ (vector - self.first)[own])
            which, order = np.nonzero(1 + changes < _LEAST)
            if len(which) > len(own) // 2:  # Poses that are alike would repeat one limit.
                which, order = (k[[changes[which, order].argmin()]] for k in (which, order))
            if len(which):
                rows.append(np.zeros((len(which), len(vector))))
                along = axes[which, :, order]
                rows[-1][:, own] = np.einsum("va,vabs,vb->vs", along, stack[which], along)
                lacks.append(3 * _LEAST - 1 - changes[which, order])
        return np.vstack(rows), np.concatenate(lacks)

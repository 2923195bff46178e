"""The parameters of a twin that may change once it is in use, as one vector."""

from typing import Any, NamedTuple

import numpy as np

from neuroenvs.arrays import Array

WIDE, NARROW = 0.5, 0.1
"""The relative changes to expect in a value that a payload or wear alters, and in any other."""

MOST_WEIGHTS = 128
"""A larger layer of a network stays as it is."""

RIDGE = 1e-9
"""Of a matrix's size. It lets a point mass count as positive definite."""

_LEAST = 0.02  # No mass or friction falls below this share of what was fitted.
_PROJECTIONS, _HALVINGS = 8, 6


class Leeway(NamedTuple):
    """How one array of a twin's values, with S entries, may change.

    Attributes:
        doubt: The deviation (S,) of each entry's change, or their covariance (S, S).
        positive: Stacks (·, k, k, S) of matrices that are linear in the entries, such as inertias,
            and must stay positive definite.
    """

    doubt: Array
    positive: tuple[Array, ...] = ()


def entries(chosen: Any) -> Array:
    """The flagged entries, as a stack for `Leeway.positive`."""
    return np.eye(len(chosen))[np.asarray(chosen, bool), None, None]


class Adaptable:
    """Those of a model's parameters that have a `Leeway`.

    Attributes:
        places: Where they are in the model's `vector`.
        first: Their fitted values.
        prior: The covariance of a change.
    """

    def __init__(self, model: Any, leeway: dict[str, Leeway]) -> None:
        self.model, blocks = model, []
        for name, places in model.places.items() if leeway else ():
            if name in leeway:
                doubt, positive = leeway[name]
                doubt = np.diag(doubt**2) if doubt.ndim == 1 else doubt
                slot, free = places.ravel(), doubt.diagonal() > 0
                blocks.append((slot, free, doubt[free][:, free], positive))
        self.places = np.array([i for slot, free, *_ in blocks for i in slot[free]], int)
        self.first, self.prior = model.vector[self.places], np.zeros((len(self.places),) * 2)
        self._cones = []
        for slot, free, doubt, positive in blocks:
            own = np.searchsorted(self.places, slot[free])
            self.prior[np.ix_(own, own)] = doubt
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
        """The slopes of the eigenvalues that are too small, and what they lack with a margin."""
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


def whitened(stack: Array, values: Array) -> Array:
    """The matrices in axes where these values make each the identity."""
    spectra, axes = np.linalg.eigh(stack @ values)
    whitening = axes / np.sqrt(np.abs(spectra) + RIDGE * spectra.max() + 1e-300)[:, None]
    return np.asarray(np.einsum("nai,nabs,nbj->nijs", whitening, stack, whitening))

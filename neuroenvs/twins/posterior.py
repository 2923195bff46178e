"""The posterior of a twin's parameters."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from neuroenvs import arrays
from neuroenvs.arrays import Array
from neuroenvs.models.parameters import Parameter

_BARELY_NARROWED = 0.8  # Of the prior's deviation. Data that leaves more has not fixed a value.
_NARROWEST = 1e-12  # Of the same.


class Posterior(NamedTuple):
    """A normal distribution of the named parameters about their fitted values.

    Its covariance is `root @ root.T`, by Laplace's approximation.
    """

    names: tuple[str, ...]
    root: Array

    @classmethod
    def restored(cls, names: Any, root: Array) -> "Posterior":
        """Make a posterior from the entries of a file, and check them."""
        if arrays.finite("posterior", root).shape != (len(names), len(names)):
            raise ValueError(f"its posterior is not that of {len(names)} parameters")
        return cls(tuple(map(str, names)), root)

    def root_of(self, names: Sequence[str]) -> Array:
        """The rows for these parameters. Those that it takes as given are zero."""
        rows = dict(zip(self.names, self.root, strict=True))
        return np.reshape([rows.get(name, 0 * self.root[0]) for name in names], (len(names), -1))

    def covariance(self, names: Sequence[str]) -> Array:
        """The covariance of these parameters."""
        return (root := self.root_of(names)) @ root.T

    def directions(self, prior: Array) -> tuple[Array, Array]:
        """Changes (K, K) that are independent under it and under the prior, one in each column.

        Each is one deviation of the prior. Also what the data has added to the precision of each.
        """
        root = square_root(prior)
        sizes = np.linalg.norm(root, axis=1, keepdims=True)
        axes, kept, _ = np.linalg.svd(np.linalg.lstsq(root / sizes, self.root / sizes)[0])
        return root @ axes, np.maximum(kept.clip(_NARROWEST) ** -2 - 1, 0)

    def tempered(self, prior: Array, factor: float) -> "Posterior":
        """The posterior for errors that are larger by a factor. It is no wider than the prior."""
        directions, precisions = self.directions(prior)
        return self._replace(root=directions / np.sqrt(1 + precisions / factor**2))

    @property
    def deviations(self) -> dict[str, float]:
        """The standard deviation of each parameter."""
        return dict(zip(self.names, np.linalg.norm(self.root, axis=1).tolist(), strict=True))

    def unfixed(self, declared: Sequence[Parameter]) -> list[str]:
        """The parameters that have kept their prior."""
        found = self.deviations
        return [p.name for p in declared if found.get(p.name, 0) > _BARELY_NARROWED * p.deviation]


def square_root(covariance: Array) -> Array:
    """A matrix R with R Rᵀ equal to a covariance, whose entries may differ widely in size."""
    sizes = np.sqrt(np.diag(covariance))
    safe = np.where(sizes > 0, sizes, 1.0)
    spectrum, axes = np.linalg.eigh(covariance / np.outer(safe, safe))
    return np.asarray(sizes[:, None] * axes * np.sqrt(spectrum.clip(0)))

"""A twin's named parameters, and their posterior."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from neuroenvs import arrays
from neuroenvs.arrays import Array

_BARELY_NARROWED = 0.8  # Of the prior's deviation. Data that leaves more has not fixed a value.


class Parameter(NamedTuple):
    """One number of a twin.

    Attributes:
        name: Its kind, and where it acts in brackets, such as "viscous[elbow]".
        place: Its index in the twin's `vector`.
        deviation: That of its prior, or 0 if the posterior takes it as given.
    """

    name: str
    place: int
    deviation: float
    low: float = -np.inf
    high: float = np.inf


class Posterior(NamedTuple):
    """A normal distribution of the named parameters about their fitted values.

    Its covariance is `root @ root.T`, by Laplace's approximation.
    """

    names: tuple[str, ...]
    root: Array

    @classmethod
    def restored(cls, names: Any, root: Array) -> "Posterior":
        """From the entries of a file."""
        if arrays.finite("posterior", root).shape != (len(names), len(names)):
            raise ValueError(f"its posterior is not that of {len(names)} parameters")
        return cls(tuple(map(str, names)), root)

    def root_of(self, names: Sequence[str]) -> Array:
        """The rows for these parameters. Those that it takes as given are zero."""
        rows = dict(zip(self.names, self.root, strict=True))
        return np.reshape([rows.get(name, 0 * self.root[0]) for name in names], (len(names), -1))

    @property
    def deviations(self) -> dict[str, float]:
        """The standard deviation of each."""
        return dict(zip(self.names, np.linalg.norm(self.root, axis=1).tolist(), strict=True))

    def unfixed(self, declared: Sequence[Parameter]) -> list[str]:
        """The parameters that have kept their prior."""
        found = self.deviations
        return [p.name for p in declared if found.get(p.name, 0) > _BARELY_NARROWED * p.deviation]


def labelled(
    kind: str, places: Any, labels: Any, deviations: Any, low: float = -np.inf
) -> Iterator[Parameter]:
    """Parameters of one kind. One with an empty label is named by its kind alone."""
    own = zip(np.ravel(places), labels, np.resize(deviations, np.size(places)), strict=True)
    for place, label, deviation in own:
        name = f"{kind}[{label}]" if label else kind
        yield Parameter(name, int(place), abs(float(deviation)), low)


def link_parameters(places: Any, links: Sequence[str], deviations: Array) -> Iterator[Parameter]:
    """The ten of each rigid link, from arrays (links, 10). Inertias are about the link's origin."""
    for own, link, sizes in zip(places, links, deviations, strict=True):
        yield from labelled("mass", own[:1], [link], sizes[:1], 0.0)
        yield from labelled("moment", own[1:4], [f"{link},{k}" for k in "xyz"], sizes[1:4])
        axes = [f"{link},{k}" for k in ("xx", "yy", "zz", "xy", "xz", "yz")]
        yield from labelled("inertia", own[4:], axes, sizes[4:])


def square_root(covariance: Array) -> Array:
    """A matrix R with R Rᵀ equal to a covariance, whose entries may differ widely in size."""
    sizes = np.sqrt(np.diag(covariance))
    safe = np.where(sizes > 0, sizes, 1.0)
    spectrum, axes = np.linalg.eigh(covariance / np.outer(safe, safe))
    return np.asarray(sizes[:, None] * axes * np.sqrt(spectrum.clip(0)))

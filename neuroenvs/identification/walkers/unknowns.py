"""The unknowns of a walker, and how the estimator weighs the steps of one."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from statistics import NormalDist
from typing import Any, Self

import numpy as np

from neuroenvs.arrays import Array, Flags
from neuroenvs.identification.solver import Damping, inverse
from neuroenvs.identification.unknowns import Normal, ParameterShooting, positive_definite
from neuroenvs.models.bodies.walker import Walker
from neuroenvs.models.parameters import Parameter
from neuroenvs.symbolic.equation import vector_of
from neuroenvs.twins.twin import Twin

_DAMPING = Damping((1e-7, 1e-5, 1e-3, 1e-2, 1e-1, 1.0, 10.0), 0, 7)
_STRETCHES = (2.0, 4.0, 8.0, 16.0)  # Of a step that gains. Reweighting makes steps too short.
FINEST = 0.003  # Of an entry's motion. The substeps of a simulator differ by that much.
_BEST = 0.15  # The share of the rows that sets the deviation.
_TAIL = 4.0  # A row whose mean squared error is past this many deviations² counts less and less.


def normal_prior(twin: Twin[Walker], priors: Mapping[str, tuple[Any, Any]]) -> Normal:
    """From a mean and a deviation for some of its `values`. A deviation of 0 leaves one fixed.

    A stack of matrices in place of the deviations holds the covariance of each row.
    """
    size = len(twin.vector)
    mean, covariance = twin.vector.copy(), np.zeros((size, size))
    for name, (centre, spread) in priors.items():
        places = twin.places[name]
        mean[places] = centre
        if np.ndim(spread) > places.ndim:
            covariance[places[..., None], places[:, None]] = spread
        else:
            covariance[places, places] = np.square(spread)
    own = np.flatnonzero(covariance.diagonal())
    return Normal(own, mean[own], inverse(covariance[np.ix_(own, own)]))


@dataclass(frozen=True)
class WalkerShooting(ParameterShooting):
    """The unknowns are the values that have a `prior`.

    A contact that is missed spoils a whole row, so rows are the outliers, and not single entries.
    The entries of the windows that are not `seen`, such as clipped ones, do not count, and at a
    start they are unknowns.
    """

    seen: Flags | None = None
    finest: float = FINEST
    damping: Damping = field(default=_DAMPING, kw_only=True)

    @cached_property
    def unknowns(self) -> tuple[Parameter, ...]:
        assert self.prior
        declared = {parameter.place: parameter for parameter in self.twin.candidates}
        found = []
        for place in self.prior.places.tolist():
            own = declared.get(place, Parameter("", place, 0.0))
            # A bound, since a large change of one logarithm would shorten the whole step.
            low = self.twin.vector[place] / np.e if own.logarithmic else own.low
            found.append(own._replace(deviation=0.0, low=low, logarithmic=False))
        return tuple(found)

    @cached_property
    def motion(self) -> Array:
        """An entry that was not recorded is 0 throughout, and is taken to move by 1."""
        return np.where(self.measured > 0, super().motion, 1.0)

    @cached_property
    def mask(self) -> Array:
        mask = np.repeat(self.windows.valid[..., None], len(self.measured), axis=2).astype(float)
        mask[:, 0] *= self.windows.length > 1
        return mask if self.seen is None else mask * self.seen

    @cached_property
    def free(self) -> Flags:
        return super().free if self.seen is None else ~self.seen[:, 0] & (self.measured > 0)

    @cached_property
    def deviation(self) -> Array:
        """That of the best rows, so that those in flight keep their say while most are wrong."""
        errors = np.where(self.mask > 0, np.abs(self.errors), np.nan)
        errors[0, 0, ~self.mask.any(axis=(0, 1))] = 0.0
        sizes = np.nanquantile(errors, _BEST, axis=(0, 1)) / NormalDist().inv_cdf((1 + _BEST) / 2)
        return np.maximum(sizes, self.finest * self.motion)

    def row_errors(self, scales: Array) -> Array:
        """The mean square (W, L + 1) of each row's errors, in these units."""
        squares = self.mask * self.measured * np.square(self.errors / scales)
        return np.asarray(squares.sum(axis=2) / self.measured.sum())

    @cached_property
    def weights(self) -> Array:
        outlier = 1 + self.row_errors(self.deviation)[..., None] / _TAIL
        return np.sqrt(self.mask * self.measured / outlier) / self.deviation

    def losses(self, deviation: Array) -> Array:
        terms = np.log1p(self.row_errors(deviation) / _TAIL)
        return np.asarray(_TAIL * self.measured.sum() * terms.sum(axis=1))

    def _admits(self, twin: Twin) -> bool:
        return positive_definite(twin.body["inertias"][:, :1, None])

    def stepped(self) -> Self:
        """A Jacobian costs hundreds of simulations, so the best of all the dampings is taken."""

        def after(change: Array) -> Any:
            return self.moved(self.shifted(change), self.system[1] @ np.append(change, 1))

        changes = [self.descent(damping) for damping in self.damping.levels]
        tried = [after(change) for change in changes]
        best = changes[int(np.argmin([self.loss(each) for each in tried]))]
        tried += [after(stretch * best) for stretch in _STRETCHES]
        return min([self, *tried], key=self.loss)

    def descended(self, iterations: int, report: Callable[[float], object]) -> Self:
        """After so many iterations, or fewer if they gain little. Each reports its error."""
        shooting = self
        for _ in range(iterations):
            before, shooting = shooting, shooting.stepped()
            report(shooting.error)
            if shooting.settled(before):
                break
        return shooting

    def best_of(self, walkers: Iterable[Walker]) -> Self:
        """With whichever of these fits best, or unchanged if none is better."""
        return min(chain([self], map(self.with_walker, walkers)), key=self.misfit)

    def misfit(self, other: Self) -> float:
        """The `loss` without the prior, which would hold a search to where it began."""
        return float(other.losses(self.deviation).sum())

    def with_walker(self, walker: Walker) -> Self:
        """With other values. It keeps its kernels and its starts."""
        vector = vector_of(self.twin.values | dict(walker.values))
        return self._at(self.twin.with_vector(slice(None), vector), self.starts)

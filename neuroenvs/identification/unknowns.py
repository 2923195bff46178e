"""The unknowns of any mechanism: the parameters that its parts declare."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple, Self

import casadi
import numpy as np

from neuroenvs.arrays import Array, Integers, spread, thinned
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.data.windows import Windows
from neuroenvs.identification.estimator import LOST, MultipleShooting
from neuroenvs.identification.jacobians import KernelRunner, runner_for
from neuroenvs.identification.job import Job
from neuroenvs.identification.refinement import SHORTEST_WINDOW, affordable, refine, tracks
from neuroenvs.identification.selection import (
    FOLDS,
    GAUGE_WEIGHT,
    LOSS_FLOOR,
    TERM_SHARE,
    Folds,
    physical_selection,
)
from neuroenvs.identification.solver import (
    GAUSS_NEWTON,
    LOG_STEP,
    Damping,
    Quadratic,
    inverse,
    marquardt,
)
from neuroenvs.models.mechanism import Linkage, Mechanism, mass_matrices
from neuroenvs.models.parameters import Parameter
from neuroenvs.spaces import Spec
from neuroenvs.symbolic.code import Code
from neuroenvs.symbolic.equation import Layout, unpack
from neuroenvs.twins.twin import Twin

_DAMPING = GAUSS_NEWTON._replace(relief=2)
_START_SHARES = (1.0, 1.0, 0.3, 1.0)  # Of the steps in a search for starts.
_FASTEST_MODE = 12.0  # In rad a step. Anything faster is too stiff, and cannot be seen.
_PROBES = 32  # States at which that and the mass matrix are checked.
_RESTART_GAIN = 0.99  # The factor on the error, for other starts to be worth refining from.
_STEPS = 6000  # That are refined on.
_FIELDS = {"place": int, "deviation": float, "low": float, "high": float}
_FIELDS |= dict.fromkeys(("logarithmic", "optional", "gauge"), bool)


class Normal(NamedTuple):
    """A normal prior on the values at some places in a twin's `vector`, which are in order."""

    places: Integers
    mean: Array
    precision: Array

    def cost(self, twin: Twin) -> float:
        """Twice its negative logarithm."""
        apart = twin.vector[self.places] - self.mean
        return float(apart @ self.precision @ apart)


@dataclass(frozen=True)
class ParameterShooting(MultipleShooting[Twin]):
    """The unknowns are the twin's parameters, and any other values that have a `prior`.

    An optional one that is 0 stays so, unless the shooting is `open`. `weight` is what the loss of
    these windows counts for beside the prior.
    """

    open: bool = False
    prior: Normal | None = None
    weight: float = 1.0
    damping: Damping = field(default=_DAMPING, kw_only=True)

    @cached_property
    def unknowns(self) -> tuple[Parameter, ...]:
        """In the order of the twin's `vector`."""
        own = {
            p.place: p
            for p in self.twin.candidates
            if (self.open or self.twin.vector[p.place] if p.optional else p.deviation)
        }
        others = (
            {place: Parameter("", place, 0.0) for place in self.prior.places} if self.prior else {}
        )
        return tuple(parameter for _, parameter in sorted((others | own).items()))

    @cached_property
    def _table(self) -> Any:
        """The unknowns' fields, each as an array."""
        rows = [attrgetter(*_FIELDS)(parameter) for parameter in self.unknowns]
        table: Any = np.array(rows, [*_FIELDS.items()]).view(np.recarray)
        table.high = np.minimum(table.high, [parameter.ceiling for parameter in self.unknowns])
        return table

    @cached_property
    def _values(self) -> Array:
        return self.twin.vector[self._table.place]

    @cached_property
    def runner(self) -> KernelRunner:
        return runner_for(self.twin, self._table.place)

    def weighed(self, steps: int) -> Self:
        """With the weight of so many steps, whose errors are as alike as these."""
        return replace(self, weight=self.independence * steps / self.windows.valid[:, 1:].sum())

    def loss(self, other: Self) -> float:
        return self.weight * super().loss(other) + (
            self.prior.cost(other.twin) if self.prior else 0
        )

    def shifted(self, change: Array) -> Twin:
        table, values = self._table, self._values
        factors = np.exp(change.clip(-LOG_STEP, LOG_STEP))
        moved = np.where(table.logarithmic, values * factors, values + change)
        twin = self.twin.with_vector(table.place, moved.clip(table.low, table.high))
        if (body := twin.body.feasible()) is not twin.body:
            twin = replace(twin, body=body)
        return twin if self._admits(twin) else self.twin

    @cached_property
    def system(self) -> tuple[Quadratic, Array]:
        problem, shifts = self._normal_equations(1)
        return problem.quadratic, shifts

    def descent(self, damping: float) -> Array:
        table, logarithmic = self._table, self._table.logarithmic
        lowest, highest = np.where(logarithmic, [[-np.inf], [np.inf]], [table.low, table.high])
        lowest, highest = lowest - self._values, highest - self._values
        if not isinstance(self.twin.body, Linkage):  # Nothing else keeps its values plausible.
            longest = np.where((table.deviation > 0) & ~logarithmic, table.deviation / 2, np.inf)
            lowest, highest = np.maximum(lowest, -longest), np.minimum(highest, longest)
        change = marquardt(self.system[0], damping, lowest, highest)
        return change / np.abs(change[logarithmic] / LOG_STEP).max(initial=1)

    def proposal(self, penalties: Mapping[int, float]) -> Twin:
        """The twin with the values that the linearised problem asks for, and the others at 0.

        The `penalties` are by place.
        """
        every = replace(self, open=True)
        problem, table = every._normal_equations(FOLDS)[0], every._table
        count = (self.mask * self.measured).sum()
        chosen, found = physical_selection(
            problem,
            np.flatnonzero((every._values != 0) | ~table.optional).tolist(),
            set(np.flatnonzero(~table.optional).tolist()),
            np.array([penalties.get(place, 1.0) for place in table.place]),
            max(TERM_SHARE / self.twin.spec.coordinates, 2 * np.log(count) / count),
            LOSS_FLOOR * problem.folds[:, -1, -1].sum(),
            table.optional & (table.low == 0),
        )
        change = -problem.current
        change[chosen] += found
        return every.shifted(change)

    def without_least_significant(self, deviations: float) -> Twin | None:
        """The twin with its least sure optional value at 0, if that is within so many deviations.

        The others make up for it, as far as the linearised problem tells.
        """
        covariance = inverse(self.system[0].hessian) / self.independence
        scores = np.abs(self._values) / np.sqrt(covariance.diagonal().clip(1e-300))
        scores[~self._table.optional] = np.inf
        if not (scores < deviations).any():
            return None
        k = int(scores.argmin())
        moved = self.shifted(-self._values[k] * covariance[k] / covariance[k, k])
        return moved.with_vector(self._table.place[k], 0.0)

    def searched(self) -> Self:
        """With each window's start found again from several latent ones, if that does better.

        Behind backlash, a wrong latent start makes no difference nearby, and so stays wrong.
        """
        count, latent = len(self.windows), self.twin.spec.latent
        if all(element.linear for element in self.twin.elements):
            return self
        guesses = np.vstack([np.zeros(latent), np.eye(latent), -np.eye(latent)])
        rows = np.tile(np.arange(count), len(guesses))
        windows, starts, length = self.windows[rows], self.starts[rows], SHORTEST_WINDOW
        starts[:, -latent:] = guesses.repeat(count, axis=0)
        while length < 2 * windows.length:
            part = replace(self, windows=windows.first(length), starts=starts)
            for share in _START_SHARES:
                part = part.restarted(share)
            starts, length = part.starts, 2 * length
        losses = np.append(self.losses(self.deviation), part.losses(self.deviation))
        best = count * losses.reshape(-1, count).argmin(axis=0) + np.arange(count)
        return replace(self, starts=np.vstack([self.starts, starts])[best])

    def rescaled(self) -> Self:
        """The same motion, with the elements' latent entries of mean 0 and spread 1."""
        spec, starts, elements = self.twin.spec, self.starts.copy(), []
        theirs = slice(spec.bare + self.twin.body.latent(spec), None)
        latents = self._states[:, theirs]
        means, sizes, first = latents.mean(axis=0), spread(latents), 0
        starts[:, theirs] = (starts[:, theirs] - means) / sizes
        for element in self.twin.elements:
            known, centres, spreads = element.unpacked(element[element.name])
            own = slice(first, first := first + len(centres))
            elements.append(
                element.given(spreads * sizes[own], centres + spreads * means[own], **vars(known))
            )
        twin = self.twin.with_attached([*elements, *self.twin.networks])
        return replace(self, twin=twin, starts=starts)

    @cached_property
    def _states(self) -> Array:
        """The rows of [q, v, latent entries] along those predictions that stayed near the data."""
        states = KernelRunner(self.twin).states(self.starts, self.windows.held)
        near = (np.abs(self.errors) < LOST * self.motion).all(axis=(1, 2))
        rows: Array = states[near][..., self.twin.spec.space.unknown]
        return np.concatenate(rows) if near.any() else self.starts

    @cached_property
    def _poses(self) -> Array:
        return any_poses(self.twin.spec, self.windows.states[:, 0], _PROBES)

    @cached_property
    def _fastest(self) -> float:
        return max(_FASTEST_MODE, self._stiffness(self.twin))

    def _stiffness(self, twin: Twin) -> float:
        """The usual speed of its fastest mode, in rad a step."""
        graph = _rate_jacobian(twin.equation, twin.layout, len(twin.vector))
        probes = thinned(self._states, _PROBES)
        found = graph(probes.T, twin.vector).full().T.reshape(*probes.shape, -1)
        if not np.isfinite(found).all():
            return np.nan
        return float(np.abs(np.linalg.eigvals(found)).max(axis=1).mean() * twin.dt)

    def _admits(self, twin: Twin) -> bool:
        """Whether its mass is positive, and it is not too stiff to integrate."""
        masses = mass_matrices(twin, self._poses)
        if (twin.elements or masses is None) and not self._stiffness(twin) <= self._fastest:
            return False
        return masses is None or positive_definite(masses)

    def _normal_equations(self, parts: int) -> tuple[Folds, Array]:
        """The linearised loss in the unknowns, and what gives the shifts of the starts."""
        table, values = self._table, self._values
        folds, shifts = self.reduced(self.runner, len(values), parts)
        folds, prior = self.weight * folds, np.zeros(folds.shape[1:])
        if self.prior:
            own = np.searchsorted(table.place, self.prior.places)
            prior[np.ix_(own, own)] = self.prior.precision
            prior[own, -1] = prior[-1, own] = self.prior.precision @ (values[own] - self.prior.mean)
        else:
            # What the data cannot see stays where it is, and so does the scale of the forces.
            own = np.flatnonzero(~table.optional)
            prior[np.ix_(own, own)] = inverse(self.twin.prior(tuple(self.unknowns[k] for k in own)))
        pull = GAUGE_WEIGHT * max(folds[:, -1, -1].sum(), self.weight * self.mask.sum())
        prior[:-1, :-1] += np.diag(pull * table.gauge / (values**2 + 1e-200))
        units = np.append(np.where(table.logarithmic, values, 1.0), 1.0)
        square, current = np.outer(units, units), np.where(table.logarithmic, 0.0, values)
        return Folds(folds * square, prior * square, current), shifts * units


def lengthened(
    job: Job,
    twin: Twin,
    data: Trajectories,
    lengths: tuple[int, ...],
    prior: Normal | None = None,
    thorough: bool = False,
) -> ParameterShooting:
    """Refine on ever longer windows, for as long as the twin tracks them.

    Unless it is `thorough`, it takes only as many steps as are `affordable`.
    """
    best, steps = None, _STEPS if thorough else affordable(job, _STEPS)
    for length in lengths:
        windows = Windows.of(data, length).at_most(steps)
        current = ParameterShooting.of(twin, windows, job.measured, prior=prior).searched()
        current = refine(job, current.weighed(data.steps) if prior else current)
        if (again := current.searched()).error < _RESTART_GAIN * current.error:
            current = refine(job, again)
        if best and not tracks(current, best):
            break
        best, twin = current, current.twin
        if best.exact or windows.length < length:
            break
    assert best is not None
    return best


def any_poses(spec: Spec, states: Array, count: int) -> Array:
    """So many of the states, in half of which the angles are anything else."""
    probes = states[np.linspace(0, len(states) - 1, count).astype(int)]
    turned, angles = probes[count // 2 :], list(spec.angles)
    turned[:, angles] = np.random.default_rng(0).uniform(-np.pi, np.pi, (len(turned), len(angles)))
    return probes


def positive_definite(masses: Any) -> bool:
    """Whether all these matrices are."""
    return bool(np.isfinite(masses).all() and np.linalg.eigvalsh(masses).min() > 0)


@functools.lru_cache(32)
def _rate_jacobian(mechanism: Mechanism, layout: Layout, size: int) -> casadi.Function:
    """(y, parameters) → the Jacobian of the rate of y = [q, v, latent entries], with no action."""
    spec, code = mechanism.spec, Code()
    y, numbers = casadi.SX.sym("y", len(spec.space.unknown)), casadi.SX.sym("p", size)
    p = unpack(code.array(size, value=numbers), layout)
    rate = mechanism.rate(code, y, code.array(spec.held, value=0), p, 0)
    return casadi.Function("jacobian", [y, numbers], [casadi.jacobian(rate, y)])

"""The unknowns of a sum of terms with hidden elements: their constants, and which to keep."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import casadi
import numpy as np

from neuroenvs.arrays import Array, Flags, spread, thinned
from neuroenvs.identification.estimator import MultipleShooting
from neuroenvs.identification.jacobians import KernelRunner
from neuroenvs.identification.selection import Folds, select
from neuroenvs.identification.settings import SETTINGS
from neuroenvs.identification.solver import Quadratic, marquardt
from neuroenvs.identification.terms.candidates import Penalties
from neuroenvs.identification.terms.constraints import gauge, has_positive_mass
from neuroenvs.mechanics.hidden import GIVEN, NONNEGATIVE, POSITIVE, Element
from neuroenvs.mechanics.mechanism import Mechanism
from neuroenvs.symbolic.code import Code
from neuroenvs.symbolic.equation import Layout, unpack
from neuroenvs.twins.lagrangian import LagrangianTwin

_FIRST = 2  # Of a twin's `vector` that is learned, after dt and the tolerance.
_SCALE, _INERTIA = "scale", "inertia"  # Beside the signs, what a learned number may be.
_ANGLES_ONLY = ("sine", "cosine")


def with_hidden(twin: LagrangianTwin, hidden: Mapping[Element, Array]) -> LagrangianTwin:
    """The twin with other hidden elements, and with their entries in its state."""
    spec, latent = twin.spec, sum(len(element.states) for element in hidden)
    spec = replace(spec, states=spec.states - spec.latent + latent, latent=latent)
    return replace(twin, spec=spec, hidden=hidden)


def _roles(twin: LagrangianTwin) -> Array:
    """For each learned number, its sign, or whether it sets a scale and so is not fitted."""
    inertias = gauge(twin)
    roles = [_INERTIA if t in inertias else NONNEGATIVE * t.one_sided for t in twin.terms]
    for element in twin.hidden:
        turns = element.joint in twin.spec.angles
        for name, quantity in element.constants.items():
            idle = quantity.sign == GIVEN or (name in _ANGLES_ONLY and not turns)
            roles.append(_SCALE if idle else quantity.sign)
        roles += [_SCALE] * 2 * len(element.states)
    return np.array(roles)


def _with_numbers(twin: LagrangianTwin, numbers: Array) -> LagrangianTwin:
    sizes = [len(twin.terms), *map(len, twin.hidden.values())]
    coefficients, *values = np.split(numbers, np.cumsum(sizes)[:-1])
    hidden = dict(zip(twin.hidden, values, strict=True))
    return replace(twin, coefficients=coefficients, hidden=hidden)


@functools.lru_cache(32)
def _rate_slopes(mechanism: Mechanism, layout: Layout, size: int) -> casadi.Function:
    """(y, parameters) → the Jacobian of the rate of y = [q, v, latent entries], with no action."""
    spec, code = mechanism.spec, Code()
    y, numbers = casadi.SX.sym("y", len(spec.space.unknown)), casadi.SX.sym("p", size)
    p = unpack(code.array(size, value=numbers), layout)
    rate = mechanism.rate(code, y, code.array(spec.held, value=0), p, 0)
    return casadi.Function("slopes", [y, numbers], [casadi.jacobian(rate, y)])


@dataclass(frozen=True)
class HiddenShooting(MultipleShooting[LagrangianTwin]):
    """The unknowns are the terms' coefficients and the elements' constants.

    Those that are 0 stay so, unless the shooting is `open`. Positive ones move by their logarithms.
    """

    open: bool = False

    @cached_property
    def runner(self) -> KernelRunner:
        return KernelRunner(self.twin, _FIRST + np.flatnonzero(self._free))

    def shifted(self, change: Array) -> LagrangianTwin:
        numbers, roles = self._numbers.copy(), self._roles[self._free]
        moved = np.where(
            roles == POSITIVE,
            numbers[self._free] * np.exp(change.clip(-SETTINGS.log_step, SETTINGS.log_step)),
            numbers[self._free] + change,
        )
        numbers[self._free] = np.where(roles == NONNEGATIVE, moved.clip(0), moved)
        twin = _with_numbers(self.twin, numbers)
        return twin if self._admits(twin) else self.twin

    @cached_property
    def system(self) -> tuple[Quadratic, Array]:
        problem, shifts = self._normal_equations(1)
        return problem.quadratic, shifts

    def descent(self, damping: float) -> Array:
        numbers, roles = self._numbers[self._free], self._roles[self._free]
        lowest = np.where(roles == NONNEGATIVE, -numbers, -np.inf)
        change = marquardt(self.system[0], damping, lowest)
        return change / np.abs(change[roles == POSITIVE] / SETTINGS.log_step).max(initial=1)

    def proposal(self, penalties: Penalties) -> LagrangianTwin:
        """The twin with the numbers that the linearised problem asks for, and the others at 0."""
        every = replace(self, open=True)
        problem, roles = every._normal_equations(SETTINGS.folds)[0], self._roles[every._free]
        penalty = np.ones(len(self._roles))
        penalty[: len(self.twin.terms)] = [penalties.get(term, 1.0) for term in self.twin.terms]
        penalty, count = penalty[every._free], (self.mask * self.measured).sum()
        share = max(SETTINGS.term_share / self.twin.spec.coordinates, 2 * np.log(count) / count)
        floor = SETTINGS.loss_floor * problem.folds[:, -1, -1].sum()
        fixed = set(np.flatnonzero(np.isin(roles, (POSITIVE, _INERTIA))).tolist())
        current = np.flatnonzero(self._numbers[every._free]).tolist()
        for _ in range(SETTINGS.tries):
            chosen, found = select(problem, current, fixed, penalty, share, floor)
            runaway = np.array(chosen)[(found < 0) & (roles[chosen] == NONNEGATIVE)]
            if not runaway.size:
                break
            penalty[runaway] = np.inf
        change = -problem.current
        change[chosen] += found
        return every.shifted(change)

    def searched(self) -> Self:
        """With each window's start found again from several latent ones, if that does better.

        Behind backlash, a wrong latent start makes no difference nearby, and so stays wrong.
        """
        count, latent = len(self.windows), self.twin.spec.latent
        guesses = np.vstack([np.zeros(latent), np.eye(latent), -np.eye(latent)])
        rows = np.tile(np.arange(count), len(guesses))
        windows, starts, length = self.windows[rows], self.starts[rows], SETTINGS.shortest_window
        starts[:, -latent:] = guesses.repeat(count, axis=0)
        while length < 2 * windows.length:
            part = replace(self, windows=windows.first(length), starts=starts)
            for share in SETTINGS.start_shares:
                part = part.restarted(share)
            starts, length = part.starts, 2 * length
        losses = np.append(self.losses(self.deviation), part.losses(self.deviation))
        best = count * losses.reshape(-1, count).argmin(axis=0) + np.arange(count)
        return replace(self, starts=np.vstack([self.starts, starts])[best])

    def rescaled(self) -> Self:
        """The same motion, with latent entries of mean 0 and spread 1."""
        spec, starts, hidden = self.twin.spec, self.starts.copy(), {}
        latents = self._states[:, spec.bare :]
        means, sizes, first = latents.mean(axis=0), spread(latents), 0
        starts[:, spec.bare :] = (starts[:, spec.bare :] - means) / sizes
        for element, values in self.twin.hidden.items():
            _, centres, spreads = element.unpacked(values)
            own = slice(first, first := first + len(centres))
            scales = centres + spreads * means[own], spreads * sizes[own]
            hidden[element] = np.concatenate([values[: len(element.constants)], *scales])
        return replace(self, twin=replace(self.twin, hidden=hidden), starts=starts)

    @cached_property
    def _numbers(self) -> Array:
        return self.twin.vector[_FIRST:]

    @cached_property
    def _roles(self) -> Array:
        return _roles(self.twin)

    @cached_property
    def _free(self) -> Flags:
        free: Flags = (self._roles != _SCALE) & (self.open | (self._numbers != 0))
        return free

    @cached_property
    def _states(self) -> Array:
        """The rows of [q, v, latent entries] along those predictions that stayed near the data."""
        states = self.runner.states(self.starts, self.windows.held)
        near = (np.abs(self.errors) < SETTINGS.lost * self.motion).all(axis=(1, 2))
        rows: Array = states[near][..., self.twin.spec.space.unknown]
        return np.concatenate(rows) if near.any() else self.starts

    def _admits(self, twin: LagrangianTwin) -> bool:
        """Whether its mass is positive, and it is not too stiff to integrate at most states."""
        slopes = _rate_slopes(twin.equation, twin.layout, len(twin.vector))
        probes = thinned(self._states, SETTINGS.stiffness_probes)
        found = slopes(probes.T, twin.vector).full().T.reshape(*probes.shape, -1)
        return bool(
            np.isfinite(found).all()
            and np.abs(np.linalg.eigvals(found)).max(axis=1).mean() * twin.dt
            < SETTINGS.fastest_mode
            and has_positive_mass(with_hidden(twin, {}), self.windows.states[:, 0])
        )

    def _normal_equations(self, parts: int) -> tuple[Folds, Array]:
        """The linearised loss in the free numbers, and what gives the shifts of the starts."""
        numbers, roles = self._numbers[self._free], self._roles[self._free]
        folds, shifts = self.reduced(self.runner, len(numbers), parts)
        units = np.append(np.where(roles == POSITIVE, numbers, 1.0), 1.0)

        # A weak pull holds the scale of the forces, and a weaker one what the data cannot see.
        pull = SETTINGS.gauge_weight * max(folds[:, -1, -1].sum(), self.mask.sum())
        anchors = pull * (roles == _INERTIA) / (numbers**2 + 1e-200) + (roles == POSITIVE)
        current = np.where(roles == POSITIVE, 0.0, numbers)
        problem = Folds(folds * np.outer(units, units), np.diag([*anchors, 0.0]), current)
        return problem, shifts * units

"""Following a running system: an extended Kalman filter on a twin's state and its parameters.

Beside the state it estimates the *extras*: the adaptable parameters, any delay, and a steady
disturbance that adds to the actions. Their covariance is zero until an alarm opens it. After that
only the filters that distrust the twin let them move, so a twin that is right stays as it is.
"""

from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from neuroenvs import arrays
from neuroenvs.arrays import Array, thinned
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.data.windows import MEMORY, Windows
from neuroenvs.dynamics import Dynamics
from neuroenvs.estimation.adaptation import Adaptable
from neuroenvs.estimation.bank import LOOSEST, MONITOR, SETTINGS, Bank
from neuroenvs.estimation.history import ENOUGH_ROWS, filtered
from neuroenvs.estimation.kalman import RATIOS, Noises
from neuroenvs.quaternions import far_from_unit
from neuroenvs.spaces import QUATERNION
from neuroenvs.twins.card import Card

if TYPE_CHECKING:
    from neuroenvs.twins.twin import Twin

_CHECKED_STEPS = 1500  # Of a twin's own data, on which its usual error is measured.
_MOST_DELAY = 100


class Tracker:
    """A recursive estimator of a running system's state. Get one from `Twin.tracker`.

    It needs no tuning. Eight extended Kalman filters that differ in how far they trust the twin run
    side by side, and the size of the noise is learned on the way. Up to two wild readings in a row
    are rejected as spikes. Its work and its memory are the same at every step.

    If it adapts, the parameters learn after a mismatch, and only while the system moves or just
    after the alarm. Masses and inertias stay those of real bodies, and geometry does not adapt. One
    motion seldom tells every parameter apart, so an adapted twin is best near the motion it saw.

    Attributes:
        mismatch: Whether, in the last half second, the readings erred by more than the twin did on
            its own data.
        model: The twin as it is now, only to simulate with. Use `twin` for anything else.
    """

    def __init__(self, model: Any, adapt: bool = False, delay: int = 0) -> None:
        spec, card = model.spec, getattr(model, "card", None) or Card()
        self.model, self.mismatch, self._adapts = model, False, bool(adapt)
        self._adaptable = Adaptable(
            model, model.variations() if adapt and hasattr(model, "card") else {}
        )
        self._seen = _measured(model)
        self._action_columns = np.delete(np.arange(spec.states + spec.actions), spec.space.unknown)
        self._noises = Noises.of(model, card.noise, spec.forces)
        self._known_noise = float(card.noise is not None and not spec.lands)
        self._usual_error = usual_error(model, card, self._seen)

        given = arrays.count("delay", delay, 0, _MOST_DELAY)
        unsure = SETTINGS.delay * (not given and not spec.space.past and not card.original)
        reach = np.ones((1, spec.actions)) if model.action_range is None else model.action_range
        self._reach = np.abs(reach).max(axis=0)
        self._count = p = len(self._adaptable.first)
        self._extras = np.r_[self._adaptable.first, given, np.zeros(spec.actions)]
        pushes = SETTINGS.disturbance * self._reach * (not card.original)
        self._prior = np.diag(np.r_[np.zeros(p), unsure, pushes] ** 2)
        self._prior[:p, :p] = self._adaptable.prior
        self._walk = self._prior + np.diag(np.r_[np.zeros(p + 1), pushes * SETTINGS.restless] ** 2)
        if p and card.posterior:  # What the fit left open is the first to give way.
            names = {parameter.place: parameter.name for parameter in model.declared}
            own = [names.get(place, "") for place in self._adaptable.places]
            self._prior[:p, :p] += card.posterior.covariance(own)
        self._prior = self._prior if adapt else self._prior[:0, :0]
        self._delays = given, given + SETTINGS.longest_delay * bool(unsure and adapt)
        self._given = np.zeros(
            (self._delays[1] + spec.held // max(1, spec.actions) + 2, spec.actions)
        )
        self._hold = max(round(SETTINGS.hold / spec.dt), SETTINGS.fewest_held)
        self._x, self._touched = model.completed(_resting(model, card)), False
        self._bank: Bank | None = None
        self._since_alarm, self._changed = np.inf, False
        self.reset()

    @property
    def twin(self) -> "Twin":
        """The twin with the adapted parameters. After a mismatch its verdict is "unchecked"."""
        twin = self._adaptable.twin(self._extras[: self._count])
        if self._changed and hasattr(twin, "card"):
            return replace(twin, card=replace(twin.card.unchecked(), sample=None))
        return twin

    @property
    def disturbance(self) -> Array:
        """The steady input (m,) that adds to the actions, in their units. `twin` leaves it out."""
        return self._extras[self._count + 1 :].copy()

    @property
    def delay(self) -> float:
        """The steps for which an action waits, beyond any that the twin has learned."""
        return float(self._extras[self._count])

    @property
    def rejected(self) -> bool:
        """Whether the last reading was taken for a spike."""
        return bool(self._bank and self._bank.rejected)

    def reset(self) -> None:
        """Forget the state, as after a jump, and keep what has been adapted."""
        self._bank, self._given[:] = None, 0.0

    def update(self, measured_row: ArrayLike, last_action: ArrayLike | None = None) -> Array:
        """Take a reading, and return the full state (n,) now.

        Args:
            measured_row: A bare state, or only its positions. An entry that is NaN is missing.
            last_action: The physical action that was sent since the reading before. Only the first
                reading may come without it.
        """
        spec = self.model.spec
        row = reading("measured_row", measured_row, self.model)[: spec.bare]
        if last_action is not None or (self._bank and spec.actions):
            if last_action is None:
                raise ValueError("last_action must be given with every reading but the first")
            action = arrays.vector("last_action", np.ravel(last_action), spec.actions)
            self._given[1:] = self._given[:-1] if self._bank else action
            self._given[0] = action
        else:
            self._given[:] = self.model.idle(np.where(np.isfinite(row), row, self._x[: spec.bare]))
        with np.errstate(all="ignore"):
            if not (self._bank and self._advance(self._bank, row)):
                self._begin(row)
        self._since_alarm += 1
        self.mismatch = bool(self._since_alarm <= self._hold)
        return spec.space.with_past(self._x[spec.space.unknown], self._held(self.delay).ravel())

    def ahead(self, state: Array) -> Array:
        """Return where a full state will be once the `delay` has passed and a new action acts.

        Its past actions then include the disturbance.
        """
        spec, waiting = self.model.spec, round(self.delay)
        pushed = self._given + self.disturbance
        x = spec.space.with_past(state[spec.space.unknown], pushed[waiting:].ravel())
        if waiting:
            return self.model.outputs(x[None], pushed[None, waiting - 1 :: -1].copy())[
                0, -1, : len(x)
            ]
        return x

    def _held(self, delay: float) -> Array:
        """The actions that have acted, the latest first."""
        rows, part = self._given[int(delay) :], delay % 1
        return np.asarray((1 - part) * rows[:-1] + part * rows[1:])

    def _begin(self, row: Array) -> None:
        """Start from a reading. What it lacks keeps its last value, or is at rest."""
        spec, space, known = self.model.spec, self.model.spec.space, np.isfinite(row)
        if self._bank:
            self._since_alarm = 0
        x = np.zeros(spec.states)
        places = space.positions if spec.coordinates else space.bare
        x[places] = self._x[places]
        x[space.bare] = np.where(known, row, x[space.bare])
        self._moved = np.zeros(1)
        self._x, first = space.beside(x, x), self._noises.first.copy()
        sizes = np.ones(spec.bare) if self.model.scales is None else self.model.scales
        floor = SETTINGS.finest * (sizes[0] / self._noises.sensor[0])
        unread = np.flatnonzero(~known[places][spec.free_base :])
        first[unread] /= SETTINGS.finest
        first[len(self._noises.sensor) :] /= floor**0.5 if not self._known_noise else 1
        first = np.pad(first, (0, len(self._prior)))
        roughness = SETTINGS.roughness[self._seen < len(self._noises.sensor)]
        self._bank = Bank(first, self._noises.sensor, roughness, floor**2)

    def _advance(self, bank: Bank, row: Array) -> bool:
        """One step of the filters, unless they have lost the system."""
        spec, space, model = self.model.spec, self.model.spec.space, self.model
        held, n = self._held(self.delay) + self.disturbance, len(self._noises.first)
        x, u = space.with_past(self._x[space.unknown], held[1:].ravel())[None], held[:1]
        out = model.outputs(x, u[None])[0, 0]
        after, touched = out[: spec.states], bool(spec.contacts(out).any())
        change = space.difference(after[space.unknown], x[0, space.unknown])
        if not np.isfinite(after).all():
            return False
        self._moved = (1 - 1 / self._hold) * self._moved + change[: self._seen]
        moves = np.abs(self._moved) / self._noises.sensor[: self._seen]
        learns = self._since_alarm < SETTINGS.learning * self._hold or not bank.readings
        learns = bool(learns or moves.max() > SETTINGS.still * bank.scale**0.5)
        jacobian, pushes = self._jacobians(x, u, after, learns)
        process = self._process(bank, np.abs(change), np.abs(pushes), np.abs(held[0]), learns)
        if touched or self._touched:
            process += SETTINGS.impact**2 * self._noises.process
        if not bank.advance(jacobian, process):
            return False

        innovation = space.difference(row, after[space.bare], spec.angles)[: self._seen]
        parameters = slice(n, n + (self._count + 1) * (not learns))
        shift = bank.correct(innovation, self._known_noise, parameters)
        if bank.rejected > SETTINGS.wild or not np.isfinite(shift).all():
            return False
        if self._adapts:
            self._adapt(bank, shift, n)
        after[space.unknown] = space.retract(after[space.unknown], shift[:n])
        self._x, self._touched = after, touched
        if bank.alarmed:
            opens = self._since_alarm >= self._hold or not self._adapts
            bank.reopen(np.pad(self._prior * opens, (n, 0)))
            self._since_alarm = 0 if opens else self._since_alarm
            self._changed = self._adapts
        return True

    def _jacobians(self, x: Array, u: Array, after: Array, learns: bool) -> tuple[Array, Array]:
        """The Jacobians of the unknown entries by [themselves, extras], and by a steady action."""
        model: Any = self.model
        spec, space, places = model.spec, model.spec.space, self._adaptable.places
        jacobian = model.differentiate(x, u, rough=True)[0, space.unknown]
        by_actions = jacobian[:, self._action_columns]
        pushes = by_actions.reshape(len(jacobian), -1, spec.actions or 1).sum(axis=1)
        columns = [jacobian[:, space.unknown], pushes := pushes[:, : spec.actions]]
        if self._adapts:
            by_parameters = np.zeros((len(jacobian), len(places)))
            if learns and len(places):
                found = model.sensitivities(x, u[None], spec.states + spec.actions + places)
                by_parameters = found[0, 0, space.unknown]
            later, earlier = self._given[int(min(self.delay, self._delays[1] - 0.5)) :][:2]
            columns += [by_parameters, learns * pushes @ (earlier - later)[:, None], pushes]
        own = np.concatenate(columns, axis=1)
        if spec.free_base:
            (own,) = space.in_tangents(own[None], x[:, space.unknown], after[None, space.unknown])
        own, n = own if np.isfinite(own).all() else np.nan_to_num(own), len(own)
        others = own[:, :n], own[:, n + spec.actions :]
        return np.concatenate(others, axis=1), own[:, n : n + spec.actions]

    def _process(self, bank: Bank, change: Array, pushes: Array, u: Array, learns: bool) -> Array:
        """Each filter's covariance of a step's error. The extras' random walk is added at once."""
        shape, n = self._noises.process, len(change)
        allowed = SETTINGS.least_ratio**2 + SETTINGS.margin**2 * self._usual_error / bank.scale
        ratios = np.concatenate([RATIOS**2, [[[allowed]]]])
        process = ratios * shape
        driven = np.arange(self.model.spec.coordinates, n)
        forces = SETTINGS.force_error * (change + pushes @ u)[driven]
        process[MONITOR, driven, driven] += forces**2 / bank.scale
        if self._adapts and bank.readings > SETTINGS.settling:
            usual = ((change + pushes @ self._reach) ** 2 / shape.diagonal())[driven].sum() / len(
                driven
            )
            shares = (ratios / (usual + bank.scale * ratios) / SETTINGS.walk)[:LOOSEST]
            p = (self._count + 1) * (not learns)
            bank.covariances[:LOOSEST, n + p :, n + p :] += shares * self._walk[p:, p:]
        return process

    def _adapt(self, bank: Bank, shift: Array, n: int) -> None:
        """Take the extras' part of a shift, which is changed in place to one that is possible."""
        p, covariance = self._count, bank.covariances[bank.best]
        if moves := shift[n : n + p].any():
            shift[:] = self._adaptable.step(self._extras[:p], shift, covariance, slice(n, n + p))
        self._extras = self._extras + shift[n:]
        self._extras[p] = min(max(self._extras[p], self._delays[0]), self._delays[1])
        self.model = self._adaptable.running(self._extras[:p]) if moves else self.model
        bank.offsets[LOOSEST:, n:] = 0.0


def reading(name: str, value: ArrayLike, model: Dynamics) -> Array:
    """A user's positions or state as a bare or a full state, with NaN for whatever is missing."""
    spec, row = model.spec, np.atleast_1d(arrays.floats(name, value))
    sizes = sorted({spec.space.positions.stop or spec.bare, spec.bare, spec.states})
    if row.ndim != 1 or len(row) not in sizes:
        wanted = " or ".join(f"({size},)" for size in sizes)
        raise ValueError(f"{name} must have shape {wanted}, got {row.shape}")
    row[np.isinf(row)] = np.nan
    x = np.concatenate([row, [np.nan] * (spec.bare - len(row))]) if len(row) < spec.bare else row
    if spec.free_base and (np.isnan(x[QUATERNION]).any() or far_from_unit(x[QUATERNION])):
        x[QUATERNION] = np.nan
        return x
    return spec.space.checked(name, x)


def _measured(model: Dynamics) -> int:
    """How many entries of a state its filters read. Velocities count only where they add to it."""
    spec, card = model.spec, getattr(model, "card", None) or Card()
    speeds = spec.pairs or (card.noise is not None and not card.origin.derived_velocities)
    return spec.coordinates if spec.coordinates and not speeds else spec.bare - spec.free_base


def _resting(model: Dynamics, card: Card) -> Array:
    """A bare state to assume until there is a reading."""
    x = card.starts[0].copy() if card.starts.size else np.zeros(model.spec.bare)
    if model.spec.free_base and not card.starts.size:
        x[QUATERNION.start] = 1.0
    return x


def process_noise(model: Dynamics, card: Card, data: Trajectories | None) -> float | None:
    """The factor on `Noises.process` that covers most of a twin's errors on its own data."""
    if not data or card.noise is None or model.spec.lands:
        return None
    lengths = [len(u) - ENOUGH_ROWS + 1 for u in data.actions]
    starts = [(e, t) for e, end in enumerate(lengths) for t in range(MEMORY, end, ENOUGH_ROWS)]
    if not starts:
        return None
    episodes, firsts = thinned(np.array(starts), _CHECKED_STEPS // ENOUGH_ROWS).T
    runs, seen = Windows.at(data, episodes, firsts, ENOUGH_ROWS), _measured(model)
    found = filtered(
        model, runs.states[..., : seen + model.spec.free_base], runs.actions, card.noise, runs.past
    )
    return float(np.quantile(np.nan_to_num(found.process), 0.9))


@lru_cache(4)
def usual_error(model: Any, card: Card, seen: int) -> float:
    """The `process_noise` of the twin's fit, or else what its `uncertainty` suggests."""
    if measured := card.errors.get("process") or process_noise(model, card, card.sample):
        return measured
    if card.error_quantiles is None or not card.starts.size:
        return 0.0
    bound = np.median(model.uncertainty(card.starts, card.action_range.mean(axis=0)))
    return float(bound**2 / np.trace(Noises.of(model, card.noise, seen).process))

"""Twins to try: first guesses at hidden elements, spread over time scales, and other delays."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import compress, product

import numpy as np

from neuroenvs.arrays import Array, spread
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.data.windows import MEMORY
from neuroenvs.identification.hidden.unknowns import with_hidden
from neuroenvs.identification.settings import SETTINGS
from neuroenvs.identification.terms.candidates import axis
from neuroenvs.mechanics.hidden import CurvedLag, Dahl, Elastic, Element, Lag, SaturatedLag
from neuroenvs.mechanics.terms import FRICTION, INPUT, Term
from neuroenvs.twins.lagrangian import LagrangianTwin

Sum = dict[Term, float]


def first_guesses(twin: LagrangianTwin, data: Trajectories) -> Iterator[LagrangianTwin]:
    """The twin with one more element, for each kind, place and time scale.

    A fit that hidden state has misled has delays and dry friction in its place, which go out.
    """
    spec, (states, actions, _) = twin.spec, data.transitions()
    terms = dict(zip(twin.terms, twin.coefficients.tolist(), strict=True))
    speeds = spread(states[:, spec.space.velocities])
    taken = {(type(element), element.joint) for element in twin.hidden}
    lagging = {element.entry % spec.actions for element in twin.hidden if isinstance(element, Lag)}

    def guess(changed: Sum, added: Mapping[Element, Array]) -> LagrangianTwin:
        other = replace(twin, terms=tuple(changed), coefficients=np.array([*changed.values()]))
        return with_hidden(other, {**twin.hidden, **added})

    for j in sorted(set(range(spec.actions)) - lagging):
        used = [t.i for t, c in terms.items() if c and t.kind == INPUT and t.i % spec.actions == j]
        for entry, steps in product(sorted({j, min(used)}) if used else (), SETTINGS.lag_starts):
            lag, size = Lag(entry=entry), spread(actions)[j]
            values = lag.values(size, time_constant=steps * spec.dt)
            yield guess(gathered := _gathered(terms, entry, spec.actions), {lag: values})
            low, high = np.quantile(actions[:, j], [SETTINGS.limit_start, 1 - SETTINGS.limit_start])
            limits = {"low": low, "high": high, "rounding": SETTINGS.rounding_start * size}
            values = SaturatedLag().values(size, time_constant=steps * spec.dt, **limits)
            yield guess(gathered, {SaturatedLag(entry=entry): values})
            law = {"bend": 0.3, "reverse": 0.5, "size": np.sqrt(np.square(actions[:, j]).mean())}
            values = CurvedLag().values(
                size, actions[:, j].mean(), time_constant=steps * spec.dt, **law
            )
            yield guess(gathered, {CurvedLag(entry=entry): values})

    for joint, speed in enumerate(speeds):
        own = axis(spec.coordinates, joint)
        mass = next(c for term, c in terms.items() if term.is_inertia and term.i == joint)
        if (Dahl, joint) not in taken:
            dry = [t for t in terms if t[:3] == (FRICTION, "dry", own)]
            usual = mass * speed**2 / spread(states)[joint]
            level = max(sum(terms[t] for t in dry), SETTINGS.friction_start * usual)
            for steps in SETTINGS.slip_starts:
                values = Dahl().values(1.0, level=level, slip=steps * speed * spec.dt)
                yield guess(terms | dict.fromkeys(dry, 0.0), {Dahl(joint): values})
        if (Elastic, joint) not in taken:
            prompt = terms
            for j in sorted(set(range(spec.actions)) - lagging):
                prompt = _gathered(prompt, j, spec.actions)
            for changed, added in _elastic(prompt, joint, own, mass, speed, spec.dt):
                yield guess(changed, added)


def delayed(twin: LagrangianTwin, action: int, steps: int) -> LagrangianTwin | None:
    """The twin in which an action acts so many steps later, if it can."""
    m = twin.spec.actions

    def later(entry: int) -> int:
        return entry + steps * m * (entry % m == action)

    terms = tuple(t._replace(i=later(t.i)) if t.kind == INPUT else t for t in twin.terms)
    hidden = {
        replace(element, entry=later(element.entry)) if element.reads(values) else element: values
        for element, values in twin.hidden.items()
    }
    other = replace(twin, terms=terms, hidden=hidden)
    return trimmed(other) if all(0 <= i < (MEMORY + 1) * m for i in _entries(other)) else None


def trimmed(twin: LagrangianTwin) -> LagrangianTwin:
    """The twin without the terms that are 0, and with just the past actions that it needs."""
    spec, used = twin.spec, twin.coefficients != 0
    twin = replace(
        twin,
        terms=tuple(compress(twin.terms, used)),
        coefficients=twin.coefficients[used],
        hidden={e if e.reads(own) else replace(e, entry=0): own for e, own in twin.hidden.items()},
    )
    past = max(_entries(twin)) // max(1, spec.actions) * spec.actions
    return replace(twin, spec=replace(spec, states=spec.bare + past + spec.latent))


def _entries(twin: LagrangianTwin) -> list[int]:
    return [t.i for t in twin.terms if t.kind == INPUT] + [e.entry for e in twin.hidden]


def _gathered(terms: Sum, entry: int, actions: int) -> Sum:
    """The terms with the whole effect of one action at the delay of this entry."""
    gathered = dict(terms)
    for term in terms:
        if term.kind == INPUT and term.i != entry and (term.i - entry) % actions == 0:
            moved = term._replace(i=entry)
            gathered[moved] = gathered.pop(term) + gathered.get(moved, 0.0)
    return gathered


def _elastic(
    terms: Sum, joint: int, own: tuple[int, ...], mass: float, speed: float, dt: float
) -> Iterator[tuple[Sum, dict[Element, Array]]]:
    """Another such inertia as the joint's, as a load and as the motor."""
    inputs = [term for term in terms if (term.kind, term.direction) == (INPUT, own)]
    motor = max(inputs, key=lambda term: (abs(terms[term]), term.i == joint), default=None)
    element = Elastic(joint, motor.i if motor else 0)
    springs = [(turn, 0.0) for turn in SETTINGS.elastic_starts]
    springs += [(SETTINGS.elastic_starts[-1], steps * speed * dt) for steps in SETTINGS.play_starts]
    for (turn, play), driven in product(springs, (False, True)[: 1 + bool(motor)]):
        rate = turn / dt
        values = element.values(
            [play + speed / rate, speed],
            inertia=mass,
            stiffness=mass * rate**2 / 2,
            damping=SETTINGS.elastic_damping * mass * rate,
            play=play,
            gain=2 * terms[motor] if motor and driven else 0.0,
        )
        yield terms | ({motor: 0.0} if motor and driven else {}), {element: values}

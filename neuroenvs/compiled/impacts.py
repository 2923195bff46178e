"""Event-driven steps of a mechanism whose gaps G q + g₀ may not become negative.

A substep ends where a gap closes. Touching pairs then bounce one by one, by Newton's law of
restitution, and pairs that stay pressed together are held by contact forces. The time of an
impact is a number like any other, so tangents include its shift.
"""

from typing import Any, NamedTuple

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.compiled.buffers import copy, indices, scratch, tail
from neuroenvs.compiled.constraints import along, project, push, respond
from neuroenvs.compiled.dual import plain
from neuroenvs.compiled.jit import Buffer, Number, kernel
from neuroenvs.compiled.linalg import factor, solve
from neuroenvs.compiled.ode import MOST_SUBSTEPS, STAGES, attempt, free_rate, next_substep

_TOUCH = 1e-10  # Gaps, speeds and pushes below this count as zero.
_SHORTEST_FLIGHT = 1 / 16  # Of a step. A bounce that would last less ends in rest instead.
_MOST_SWEEPS = 64  # Of pairwise impacts at one instant. Whatever still approaches then merges.


class Colliding(NamedTuple):
    """A mechanism with contact pairs. A subclass makes it a model, whose `advance` calls `collide`.

    Its signals are 1 for each pair that carried a force.
    """

    mechanism: Any
    normals: Array  # G
    offsets: Array  # g₀
    restitution: Array
    states: int

    def branches(self) -> None:
        """Marks a kernel that steps one state at a time."""


class _Pressed(NamedTuple):
    """A mechanism whose `closed` pairs cannot accelerate into each other."""

    coordinates: int
    tolerance: float
    mechanism: Any
    normals: Array
    closed: Buffer
    touched: Buffer

    def rate(self, x: Buffer, u: Buffer, rate: Buffer) -> None:
        pairs, n = self.normals.shape
        closed = 0
        for pair in range(pairs):
            closed += self.closed[pair]
        if not closed:
            free_rate(self.mechanism, x, u, rate)
            return
        responses, values, pushes = scratch(x, pairs * n), scratch(x, pairs), scratch(x, pairs)
        _free_motion(self.mechanism, self.normals, x, u, tail(rate, n), responses)
        for pair in range(pairs):
            values[pair] = along(self.normals[pair], tail(rate, n))
        project(self.normals, responses, values, self.closed, tail(rate, n), pushes)
        _note(pushes, self.touched, pairs)
        copy(tail(x, n), rate, n)


@kernel
def _free_motion(
    mechanism: Any, normals: Array, x: Buffer, u: Buffer, acceleration: Buffer, responses: Buffer
) -> None:
    n = mechanism.coordinates
    mass = scratch(x, n * n)
    mechanism.equation(x, u, mass, acceleration)
    factor(mass, n)
    solve(mass, acceleration, n)
    respond(normals, mass, responses)


@kernel
def _note(pushes: Buffer, touched: Buffer, pairs: int) -> None:
    for pair in range(pairs):
        if plain(pushes[pair]) > 100 * _TOUCH:
            touched[pair] = 1.0


@kernel
def _gap(model: Colliding, pair: int, x: Buffer) -> Number:
    return along(model.normals[pair], x) + model.offsets[pair]


@kernel
def _touching(model: Colliding, x: Buffer, flags: Buffer) -> bool:
    found = False
    for pair in range(len(model.offsets)):
        flags[pair] = plain(_gap(model, pair, x)) <= _TOUCH
        found = found or flags[pair] != 0
    return found


@kernel
def _resolve(model: Colliding, x: Buffer, u: Buffer, closed: Buffer, touched: Buffer) -> None:
    """Undo overlaps, apply the impacts of this instant, and mark the pairs that stay closed."""
    if not _touching(model, x, closed):
        return
    pairs, n = model.normals.shape
    v, acceleration, responses = tail(x, n), scratch(x, n), scratch(x, pairs * n)
    values, pushes, every = scratch(x, pairs), scratch(x, pairs), indices(x, pairs)
    _free_motion(model.mechanism, model.normals, x, u, acceleration, responses)

    for pair in range(pairs):
        values[pair], every[pair] = _gap(model, pair, x), 1
    project(model.normals, responses, values, every, x, pushes)
    _touching(model, x, closed)

    _bounce(model, v, acceleration, responses, closed, touched)
    for pair in range(pairs):
        values[pair] = along(model.normals[pair], v)
    project(model.normals, responses, values, closed, v, pushes)
    for pair in range(pairs):
        closed[pair] = closed[pair] != 0 and plain(along(model.normals[pair], v)) <= _TOUCH


@kernel
def _bounce(
    model: Colliding,
    v: Buffer,
    acceleration: Buffer,
    responses: Buffer,
    touching: Buffer,
    touched: Buffer,
) -> None:
    pairs, n = model.normals.shape
    for _ in range(_MOST_SWEEPS):
        settled = True
        for pair in range(pairs):
            normal = model.normals[pair]
            speed = along(normal, v)
            if touching[pair] and plain(speed) < -_TOUCH:
                restitution, pressing = model.restitution[pair], -plain(along(normal, acceleration))
                if (
                    -2 * restitution * plain(speed)
                    < pressing * _SHORTEST_FLIGHT * model.mechanism.dt
                ):
                    restitution = 0.0
                impulse = -(1.0 + restitution) * speed / along(normal, tail(responses, pair * n))
                push(responses, pair, impulse, v, n)
                touched[pair], settled = 1.0, False
        if settled:
            return


@kernel
def _crossing(start: float, start_slope: float, end: float, end_slope: float) -> float:
    """Where in (0, 1) the cubic with these end conditions first falls below zero, or else 2."""
    start = max(start, 0.0)
    square = 3 * (end - start) - 2 * start_slope - end_slope
    cube = 2 * (start - end) + start_slope + end_slope
    low, high = 0.0, 1.0
    if end > -_TOUCH:  # It may still dip below zero in between, at its local minimum.
        high = -start_slope / (square + np.sqrt(square * square - 3 * cube * start_slope))
        if (
            not 0.0 < high < 1.0
            or start + high * (start_slope + high * (square + high * cube)) > -_TOUCH
        ):
            return 2.0
    for _ in range(40):
        middle = 0.5 * (low + high)
        if start + middle * (start_slope + middle * (square + middle * cube)) < 0.0:
            high = middle
        else:
            low = middle
    return high


@kernel
def _first_impact(model: Colliding, x: Buffer, trial: Buffer, h: float) -> tuple[int, float]:
    """The pair that closes first between x and `trial`, or −1, and when, as a fraction of h."""
    pairs, n = model.normals.shape
    first, soonest = -1, 2.0
    for pair in range(pairs):
        fraction = _crossing(
            plain(_gap(model, pair, x)),
            h * plain(along(model.normals[pair], tail(x, n))),
            plain(_gap(model, pair, trial)),
            h * plain(along(model.normals[pair], tail(trial, n))),
        )
        if fraction < soonest:
            first, soonest = pair, fraction
    return first, soonest


@kernel
def _land(model: Colliding, pair: int, x: Buffer, rate: Buffer, reach: float) -> Number:
    """Slide x along its rate onto a pair's surface by one Newton step. Returns the time taken."""
    gap, speed = _gap(model, pair, x), along(model.normals[pair], rate)
    if abs(plain(gap)) >= -plain(speed) * reach:  # A graze, whose time is not differentiable.
        return 0.0 * gap
    shift = -gap / speed
    for i in range(2 * model.mechanism.coordinates):
        x[i] += shift * rate[i]
    return shift


@kernel
def collide(model: Colliding, x: Buffer, u: Buffer) -> None:
    """Advance [q, v] by one step in place, and write the contact flags after the state."""
    (pairs, n), mechanism = model.normals.shape, model.mechanism
    touched, closed = tail(x, model.states), indices(x, pairs)
    rates, trial = scratch(x, STAGES * 2 * n), scratch(x, 2 * n)
    pressed = _Pressed(n, mechanism.tolerance, mechanism, model.normals, closed, touched)
    for pair in range(pairs):
        touched[pair] = 0.0
    left, wanted, impacts_left = mechanism.dt + 0.0 * x[0], mechanism.dt, 64 * pairs
    for _ in range(MOST_SUBSTEPS):
        _resolve(model, x, u, closed, touched)
        if plain(left) <= 0.0:
            return
        if not wanted > 1e-9 * mechanism.dt:
            break
        pressed.rate(x, u, rates)
        h = left / np.ceil(plain(left) / wanted)
        error = attempt(pressed, x, u, h, rates, trial)
        wanted = next_substep(plain(h), error) if error < np.inf else 0.1 * plain(h)
        if not error <= 1.0:
            continue
        wanted = max(wanted, mechanism.dt * _SHORTEST_FLIGHT) if plain(h) == plain(left) else wanted
        pair, fraction = _first_impact(model, x, trial, plain(h))
        if pair >= 0 and impacts_left > 0:  # Past the cap, `_resolve` undoes the overlap instead.
            impacts_left -= 1
            h = fraction * plain(h) + 0.0 * h
            attempt(pressed, x, u, h, rates, trial)
            h += _land(model, pair, trial, tail(rates, (STAGES - 1) * 2 * n), 0.01 * plain(h))
        copy(trial, x, 2 * n)
        left -= h
    x[0] = np.nan

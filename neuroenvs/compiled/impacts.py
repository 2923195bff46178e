"""Event-driven steps of a mechanism whose gaps G q + g₀ may not become negative.

A substep ends where a gap closes. Touching pairs then bounce one by one, by Newton's law of
restitution, and pairs that stay pressed together are held by contact forces. The time of an
impact is a number like any other, so tangents include its shift. All lanes hold the same state.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import casadi
import numpy as np

from neuroenvs.compiled.linalg import box_minimum, dot, solution
from neuroenvs.compiled.ode import MOST_SUBSTEPS, STAGES, Stepper
from neuroenvs.spaces import StateSpace
from neuroenvs.symbolic.code import Generator
from neuroenvs.symbolic.graph import Number, both, column, where
from neuroenvs.symbolic.variables import Size, Variable

_NEGLIGIBLE = {"float64": (1e-10, 1e-8, 1e-13), "float32": (1e-6, 1e-4, 3e-7)}
"""A gap or a speed that counts as zero; a force that raises no contact flag; and a violation of a
constraint, which is also the ridge for pairs that share a normal."""
_SHORTEST_FLIGHT = 1 / 16  # Of a step. A bounce that would last less ends in rest instead.
_MOST_SWEEPS = 64  # Of pairwise impacts at one instant. Whatever still approaches then merges.
_MOST_IMPACTS = 64  # For each pair in one step. Later overlaps are undone by projection.
_BISECTIONS = 40
_GRAZE = 0.01  # Of a substep. An impact whose time is less sure than this gets no tangent.


class Contacts(NamedTuple):
    """G (pairs, coordinates), g₀ and the restitution of each pair."""

    normals: Number
    offsets: Number
    restitution: Number


class Balance(NamedTuple):
    """M and f in M v̇ = f, and the rates of any latent entries as an affine function of v̇."""

    mass: Any
    force: Number
    rates: Callable[[Number], Number]


class Collisions:
    """One step of x = [q, v, latent entries] under `equation`, which gives M as its factors.

    `flags` marks the pairs that touched.
    """

    def __init__(
        self,
        code: Generator,
        space: StateSpace,
        equation: Callable[[Number], Balance],
        contacts: Contacts,
        x: Variable,
        flags: Variable,
    ) -> None:
        self.code, self.space, self.equation, self.x, self.flags = code, space, equation, x, flags
        self.touch, self.least_force, self.slack = _NEGLIGIBLE[code.dtype]
        self.pairs, n = contacts.normals.shape
        self.normals = code.array(self.pairs, n, value=contacts.normals)
        self.offsets = code.array(self.pairs, value=contacts.offsets)
        self.restitution = code.array(self.pairs, value=contacts.restitution)
        self.responses = code.array(self.pairs, n)  # M⁻¹ Gᵀ: how a unit push on a pair moves q.
        self.closed = code.array(self.pairs, plain=True)

    def advance(self, dt: Number, tolerance: Number) -> None:
        """Take the step in place."""
        code, stepper = self.code, Stepper(self.code, self._rate, self.x, dt, tolerance)
        h, accepted, pair = code.array(), code.array(plain=True), code.array(plain=True)
        allowed = code.array(value=_MOST_IMPACTS * self.pairs, plain=True)
        self.flags.value = 0
        with code.loop(MOST_SUBSTEPS):
            self._resolve(dt)
            code.repeat_while(stepper.unfinished())
            h.value, pair.value, stepper.known.value = stepper.substep(), -1, 0
            # Later attempts end at the impact that the first one found. Each gives its time one
            # more Newton step, which makes one more order of its derivatives exact.
            with code.loop(1 + max(1, code.order)):
                error = code.largest(stepper.attempt(h.value))
                with code.when(pair.value >= 0):
                    h.value += self._land(code.index(pair.value), stepper, h.value)
                with code.when(pair.value < 0):
                    stepper.adapt(h.value, error)
                    accepted.value = error <= 1
                    code.repeat_while(accepted.value)
                    shortest = where(h.value == stepper.left.value, _SHORTEST_FLIGHT * dt, 0)
                    stepper.wanted.value = casadi.fmax(stepper.wanted.value, shortest)
                    code.repeat_while(allowed.value > 0)
                    fraction = self._first_impact(stepper.trial, h.value, pair)
                    code.repeat_while(pair.value >= 0)
                    h.value, allowed.value = code.plain(fraction * h.value), allowed.value - 1
            with code.when(accepted.value):
                self.x.value = stepper.trial.value
                stepper.left.value -= h.value
        stepper.finish()

    def _along(self, pair: Size, vector: Variable) -> Number:
        return dot(self.code, self.normals.view(pair), vector)

    def _gap(self, pair: Size, x: Variable) -> Number:
        return self._along(pair, x.view(self.space.positions)) + self.offsets[pair]

    def _speed(self, pair: Size, x: Variable) -> Number:
        return self._along(pair, x.view(self.space.velocities))

    def _respond(self, mass: Variable) -> None:
        for pair in self.code.range(self.pairs):
            self.responses[pair] = solution(mass, self.normals[pair])

    def _project(self, vector: Variable, offsets: Number, allowed: Number) -> Variable:
        """Move a position, velocity or acceleration as little as the mass matrix allows, until
        G vector + offsets is negative for no allowed pair. Returns the multipliers."""
        code, pairs = self.code, self.pairs
        values, schur = code.array(pairs, value=offsets), code.array(pairs, pairs)
        box = code.array(2, pairs, value=0, plain=True)
        box[1] = where(allowed, np.inf, 0)
        for i in code.range(pairs):
            values[i] += self._along(i, vector)
            for j in code.range(pairs):
                schur[i, j] = self._along(i, self.responses.view(j))
            schur[i, i] *= 1 + self.slack
        pushes = box_minimum(code, schur, values, box, self.slack).point
        for i in code.range(pairs):
            vector.value += pushes[i] * self.responses[i]
        return pushes

    def _rate(self, x: Number) -> Number:
        code, (mass, force, rates) = self.code, self.equation(x)
        acceleration = code.array(force.numel(), value=solution(mass, force))
        with code.when(casadi.sum1(self.closed.value)):
            self._respond(mass)
            pushes = self._project(acceleration, 0, self.closed.value)
            self.flags.value = where(pushes.value > self.least_force, 1, self.flags.value)
        return column(x[self.space.velocities], acceleration.value, rates(acceleration.value))

    def _note_touching(self) -> None:
        for pair in self.code.range(self.pairs):
            self.closed[pair] = self._gap(pair, self.x) <= self.touch

    def _resolve(self, dt: Number) -> None:
        """Undo overlaps, apply the impacts of this instant, and mark the pairs that stay closed."""
        code, x, closed = self.code, self.x, self.closed
        self._note_touching()
        with code.when(casadi.sum1(closed.value)):
            (mass, force, rates), before = self.equation(x.value), x[self.space.velocities]
            acceleration = code.array(force.numel(), value=solution(mass, force), plain=True)
            self._respond(mass)
            self._project(x.view(self.space.positions), self.offsets.value, 1)
            self._note_touching()
            self._bounce(acceleration, dt)
            self._project(x.view(self.space.velocities), 0, closed.value)
            if self.space.latent:  # Such as a speed that is measured from the joint's.
                jump = x[self.space.velocities] - before
                x[self.space.bare.stop :] += rates(jump) - rates(0 * jump)
            for pair in code.range(self.pairs):
                closed[pair] = both(closed[pair], self._speed(pair, x) <= self.touch)

    def _bounce(self, acceleration: Variable, dt: Number) -> None:
        code, bounced = self.code, self.code.array(plain=True)
        with code.loop(_MOST_SWEEPS):
            bounced.value = 0
            for pair in code.range(self.pairs, rolled=True):
                speed, restitution = self._speed(pair, self.x), self.restitution[pair]
                with code.when(both(self.closed[pair], speed < -self.touch)):
                    pressing = -self._along(pair, acceleration)
                    rests = -2 * restitution * speed < pressing * _SHORTEST_FLIGHT * dt
                    change = -(1 + where(rests, 0, restitution)) * speed
                    impulse = change / self._along(pair, self.responses.view(pair))
                    self.x[self.space.velocities] += impulse * self.responses[pair]
                    self.flags[pair], bounced.value = 1, 1
            code.repeat_while(bounced.value)

    def _first_impact(self, trial: Variable, h: Number, first: Variable) -> Number:
        """The fraction of h at which a gap closes, going by Hermite's cubic. Sets its pair."""
        code, soonest = self.code, self.code.array(value=2, plain=True)
        for pair in code.range(self.pairs, rolled=True):
            start, end = casadi.fmax(self._gap(pair, self.x), 0), self._gap(pair, trial)
            start_slope, end_slope = (h * self._speed(pair, x) for x in (self.x, trial))
            square = 3 * (end - start) - 2 * start_slope - end_slope
            cube = 2 * (start - end) + start_slope + end_slope
            cubic = column(cube, square, start_slope, start)
            dip = -start_slope / (square + casadi.sqrt(square**2 - 3 * cube * start_slope))
            dips = both(dip > 0, dip < 1, casadi.polyval(cubic, dip) <= -self.touch)
            with code.when((end <= -self.touch) + dips):
                ends = code.array(2, value=column(0, where(end > -self.touch, dip, 1)), plain=True)
                with code.loop(_BISECTIONS):
                    middle = 0.5 * (ends[0] + ends[1])
                    below = casadi.polyval(cubic, middle) < 0
                    ends.value = where(below, column(ends[0], middle), column(middle, ends[1]))
                first.value = where(ends[1] < soonest.value, code.number(pair), first.value)
                soonest.value = casadi.fmin(ends[1], soonest.value)
        return soonest.value

    def _land(self, pair: Size, stepper: Stepper, h: Number) -> Number:
        """Slide the trial state onto a pair's surface by a Newton step. Returns the time taken."""
        rate = stepper.rates.view(STAGES - 1)
        gap = self._gap(pair, stepper.trial)
        speed = self._along(pair, rate.view(self.space.positions))
        shift = where(casadi.fabs(gap) < -speed * _GRAZE * h, -gap / speed, 0)
        stepper.trial.value += shift * rate.value
        return shift

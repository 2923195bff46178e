"""A ball on a vertical line: ÿ = −g + F/m above the floor, and v⁺ = −e v⁻ on it.

Flight is a parabola and the bounces are a geometric series, so a step is exact and costs the same
however many bounces it holds.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import casadi
import numpy as np

from neuroenvs import arrays
from neuroenvs.arrays import Array
from neuroenvs.dynamics import SymbolicDynamics
from neuroenvs.models.model import Model
from neuroenvs.models.parameters import Parameter
from neuroenvs.models.part import Body, Part
from neuroenvs.spaces import Spec
from neuroenvs.symbolic.code import Algebra, Code
from neuroenvs.symbolic.equation import Equation, Parameters, constants
from neuroenvs.symbolic.graph import Number, both, column, where
from neuroenvs.symbolic.variables import Variable

_LEAST_LOSS = 1e-12  # Of speed in a bounce, so that even an elastic ball can rest.


class Bounces(Equation):
    """The ball's step. Its signal is 1 if the ball touched the floor."""

    def advance(self, code: Code, x: Variable, u: Variable, p: Parameters) -> None:
        dt = p["dt"].value
        e = p["restitution"].value
        pull = p["gravity"].value - u[0] / p["mass"].value
        y, v = where(x[0] < 0, 0, x[0]), x[1]
        square = v * v + 2 * pull * y
        speed = where(square > 0, casadi.sqrt(square), 0)
        # Of the two forms of the root, the one that does not cancel.
        fall = where(v < 0, 2 * y / (speed - v), (speed + v) / pull)
        lands = both(square >= 0, (pull > 0) + (v < 0), fall <= dt)
        last = code.array(3, value=where(lands, column(0, e * speed, dt - fall), column(y, v, dt)))
        again = both(lands, pull > 0, 2 * last[1] <= pull * last[2])
        with code.when(again):
            last[1:] = where(again, _last_takeoff(last[1], last[2], pull, e), last[1:])
        y, v, time = last[0], last[1], last[2]
        height = y + time * (v - 0.5 * pull * time)
        x.value = column(where(height < 0, 0, height), v - pull * time, lands)

    def unrolled(
        self, algebra: Algebra, values: Mapping[str, Array], substeps: int
    ) -> Callable[[Parameters, Any, Any], Any]:
        code, inputs = Code(), casadi.SX.sym("input", 3)
        x = code.array(3, value=inputs)
        self.advance(code, x, code.array(1, value=inputs[2]), constants(code, values))
        step = casadi.Function("step", [inputs], [x.value])
        return lambda p, x, u: algebra.call(step, algebra.join(x, u))


def _last_takeoff(speed: Number, time: Number, pull: Number, e: Number) -> Number:
    """For a ball that leaves the floor and returns within `time`: its last take-off speed, and the
    time left then. Both are zero if all its bounces fit, so that it rests."""
    flight = 2 * speed / pull
    ratio, elastic = time / flight, e == 1
    bounces = casadi.floor(where(elastic, ratio, casadi.log1p(-(1 - e) * ratio) / casadi.log(e)))
    shrink = casadi.expm1(bounces * casadi.log(e))
    flights = where(elastic, bounces, -shrink / (1 - e))
    rests = flight <= casadi.fmax(1 - e, _LEAST_LOSS) * time
    return where(rests, 0, column(speed * (1 + shrink), time - flight * flights))


class Ball(Body):
    """Its values are the "restitution", the "gravity" and the "mass"."""

    def equation(self, spec: Spec, attached: tuple[Part, ...] = ()) -> Bounces:
        return Bounces(spec)

    def parameters(self, model: SymbolicDynamics) -> Iterator[Parameter]:
        for name, unit in {"restitution": "", "gravity": "m/s^2", "mass": "kg"}.items():
            yield Parameter(name, int(model.places[name]), 0.0, 0.0, np.inf if unit else 1.0, unit)


@dataclass(frozen=True)
class BouncingBall(Model[Ball]):
    """The true ball, with state [height, velocity] and a vertical force as its action."""

    restitution: float
    gravity: float
    mass: float
    period: float

    @classmethod
    def build(
        cls, restitution: float = 0.7, gravity: float = 9.81, mass: float = 1.0, dt: float = 0.02
    ) -> Self:
        """A ball with checked parameters."""
        return cls(
            arrays.between("restitution", restitution, 0.0, 1.0),
            arrays.between("gravity", gravity, 0.0),
            arrays.positive("mass", mass),
            arrays.positive("dt", dt),
        )

    @cached_property
    def spec(self) -> Spec:  # type: ignore[override]
        return Spec(2, 1, self.period, coordinates=1, signals=1)

    @cached_property
    def body(self) -> Ball:  # type: ignore[override]
        return Ball().changed(restitution=self.restitution, gravity=self.gravity, mass=self.mass)

    def energy(self, x: Array) -> Array:
        """The energy in joules of states (..., 2)."""
        return self.mass * (self.gravity * x[..., 0] + 0.5 * x[..., 1] ** 2)

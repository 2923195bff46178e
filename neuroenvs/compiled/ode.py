"""Integration over one step, by the Dormand-Prince 5(4) pair with adaptive substeps."""

from collections.abc import Callable
from typing import Any

import casadi
import numpy as np

from neuroenvs.symbolic.code import Generator
from neuroenvs.symbolic.graph import Number, both, clip, where
from neuroenvs.symbolic.variables import Variable

TABLEAU = np.array(
    [
        [0, 0, 0, 0, 0, 0],
        [1 / 5, 0, 0, 0, 0, 0],
        [3 / 40, 9 / 40, 0, 0, 0, 0],
        [44 / 45, -56 / 15, 32 / 9, 0, 0, 0],
        [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729, 0, 0],
        [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656, 0],
        [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84],
    ]
)
ERROR_WEIGHTS = np.array(
    [71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40]
)
STAGES = len(TABLEAU)

MOST_SUBSTEPS = 20_000
"""A step that needs more gives NaN, which callers report as divergence."""

_SHORTEST_SUBSTEP = 1e-9  # Of the step. One that needs less gives NaN too.
_SLOWEST_RATE = 1e-6  # Errors are relative to the state's rate of change, but to no less than this.
_FINEST_IN_FLOAT32 = 1e-6  # Tolerance.
_TANGENT_TOLERANCE = 1e-4  # At an equilibrium only the tangent shows an error.
_FINEST_FOR_TANGENTS = 1 / 256  # Of the step. At a kink, no substep would be short enough.
_SAFETY, _LEAST_FACTOR, _MOST_FACTOR = 0.9, 0.1, 4.0  # From one substep's length to the next.


class Stepper:
    """The state of an integration of ẋ = rate(x).

    Attributes:
        trial: The state at the end of the last attempt.
        rates: The rate at each of its stages. The last is that at `trial`.
        left: The time that is left in the step.
        wanted: The length of substep that should just meet the tolerance.
        known: 1 if the first of the rates is that at the current state, else 0.
    """

    def __init__(
        self,
        code: Generator,
        rate: Callable[[Number], Number],
        x: Variable,
        dt: Number,
        tolerance: Number,
    ) -> None:
        self.code, self.rate, self.x, self.dt, self.tolerance = code, rate, x, dt, tolerance
        if code.dtype == "float32":
            self.tolerance = casadi.fmax(tolerance, _FINEST_IN_FLOAT32)
        self.trial, self.rates = code.array(*x.shape), code.array(STAGES, *x.shape)
        self.left, self.wanted = code.array(value=dt), code.array(value=dt, plain=True)
        self.known = code.array(value=0, plain=True)

    def unfinished(self) -> Number:
        """Whether time is left that the integration can still cover."""
        return both(self.left.value > 0, self.wanted.value > _SHORTEST_SUBSTEP * self.dt)

    def substep(self) -> Number:
        """The next length to try. It divides the time that is left, so it is locally constant."""
        return self.left.value / casadi.ceil(self.left.value / self.wanted.value)

    def attempt(self, h: Number) -> Number:
        """Take a substep h into `trial`, and return its squared error over the tolerance."""
        code, rates, tableau = self.code, self.rates, self.code.constant(TABLEAU)
        for stage in code.range(code.index(self.known.value), STAGES):
            slope = code.array(*self.x.shape, value=0)
            for earlier in code.range(stage):
                slope.value += tableau[stage, earlier] * rates[earlier]
            self.trial.value = self.x.value + h * slope.value
            rates[stage] = self.rate(self.trial.value)
        self.known.value = 1

        def error(slopes: Number, tolerance: Number) -> Number:
            scale = (casadi.sumsqr(slopes[0, :]) + _SLOWEST_RATE**2) * tolerance**2
            if code.dtype == "float32":  # No substep does better than the state's own rounding.
                scale += (
                    casadi.sumsqr(self.x.value) * (np.finfo(code.dtype).eps.item() / self.dt) ** 2
                )
            return casadi.sumsqr(slopes.T @ ERROR_WEIGHTS) / scale

        own = error(rates.value, self.tolerance)
        if not code.controls_tangents:
            return code.plain(own)
        loose = error(rates.tangent().value, casadi.fmax(self.tolerance, _TANGENT_TOLERANCE))
        return code.plain(where(both(loose > own, h > _FINEST_FOR_TANGENTS * self.dt), loose, own))

    def adapt(self, h: Number, error: Number) -> None:
        """Choose the next substep, given the squared error of one of length h."""
        factor = _SAFETY / casadi.sqrt(casadi.sqrt(casadi.sqrt(error)))
        factor = where(error < np.inf, clip(factor, _LEAST_FACTOR, _MOST_FACTOR), _LEAST_FACTOR)
        self.wanted.value = h * factor

    def finish(self) -> None:
        """Mark the lanes that did not reach the end of the step."""
        self.x.value *= where(self.left.value > 0, np.nan, 1)


def integrate(stepper: Stepper) -> None:
    """Advance the state by one step. Each lane takes its own substeps."""
    code, x, rates, left = stepper.code, stepper.x, stepper.rates, stepper.left
    with code.loop(MOST_SUBSTEPS):
        h = code.array(value=stepper.substep()).value
        error = stepper.attempt(h)
        accepted = both(error <= 1, stepper.unfinished())
        x.value = where(accepted, stepper.trial.value, x.value)
        rates[0] = where(accepted, rates[STAGES - 1], rates[0])
        left.value = where(accepted, left.value - h, left.value)
        stepper.adapt(h, error)
        code.repeat_while(stepper.unfinished())
    stepper.finish()


def equal_substeps(rate: Callable[[Any], Any], x: Any, dt: float, substeps: int) -> Any:
    """The same formula with no control of the error, which is smooth, for any kind of number."""
    for _ in range(substeps):
        start, rates = x, []
        for weights in (TABLEAU[1:] * dt / substeps).tolist():
            rates.append(rate(x))
            x = sum((w * slope for w, slope in zip(weights, rates, strict=False) if w), start)
    return x

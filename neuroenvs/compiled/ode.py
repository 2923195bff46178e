"""Integration of M(q) v̇ = f(q, v, u) over one step, by the Dormand-Prince 5(4) pair.

A *mechanism* is a model with `coordinates`, `dt`, `tolerance`, and a method
`equation(x, u, mass, force)` that fills the lower triangle of M, and f.
"""

from typing import Any

import numpy as np

from neuroenvs.compiled.buffers import copy, scratch, tail
from neuroenvs.compiled.dual import plain, tangent
from neuroenvs.compiled.functions import clip
from neuroenvs.compiled.jit import Buffer, Number, kernel
from neuroenvs.compiled.lanes import any_lane, where
from neuroenvs.compiled.linalg import factor, solve

TABLEAU = np.array(
    [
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
STAGES = 7

SLOWEST_RATE = 1e-6
"""Errors are relative to the state's rate of change, but to no less than this."""

MOST_SUBSTEPS = 20_000
"""A step that needs more gives NaN, which callers report as divergence."""

# At an equilibrium the state shows no error whatever the substep, while its tangent does.
_TANGENT_TOLERANCE = 1e-4


@kernel
def free_rate(model: Any, x: Buffer, u: Buffer, rate: Buffer) -> None:
    """Fill `rate` with [v, M⁻¹ f]."""
    n = model.coordinates
    mass = scratch(x, n * n)
    model.equation(x, u, mass, tail(rate, n))
    factor(mass, n)
    solve(mass, tail(rate, n), n)
    copy(tail(x, n), rate, n)


@kernel
def attempt(model: Any, x: Buffer, u: Buffer, h: Number, rates: Buffer, trial: Buffer) -> Number:
    """Take a substep h from x into `trial`, and return its squared error over the tolerance.

    `rates` has room for `STAGES` rates. The first must be that at x; the last will be that at
    `trial`.
    """
    size = 2 * model.coordinates
    for stage in range(STAGES - 1):
        for i in range(size):
            slope = TABLEAU[stage, 0] * rates[i]
            for earlier in range(1, stage + 1):
                slope += TABLEAU[stage, earlier] * rates[earlier * size + i]
            trial[i] = x[i] + h * slope
        model.rate(trial, u, tail(rates, (stage + 1) * size))

    error, scale = 0.0, SLOWEST_RATE**2
    tangent_error, tangent_scale = 0.0, SLOWEST_RATE**2
    for i in range(size):
        gap = ERROR_WEIGHTS[0] * rates[i]
        for stage in range(2, STAGES):
            gap += ERROR_WEIGHTS[stage] * rates[stage * size + i]
        error += plain(gap) * plain(gap)
        scale += plain(rates[i]) * plain(rates[i])
        tangent_error += tangent(gap) * tangent(gap)
        tangent_scale += tangent(rates[i]) * tangent(rates[i])
    error /= scale * model.tolerance**2
    tangent_error /= tangent_scale * max(model.tolerance, _TANGENT_TOLERANCE) ** 2
    return where(tangent_error > error, tangent_error, error)


@kernel
def next_substep(h: Number, squared_error: Number) -> Number:
    """The substep that should just meet the tolerance, given the error of one of length h."""
    return h * clip(0.9 / np.sqrt(np.sqrt(np.sqrt(squared_error))), 0.1, 4.0)


@kernel
def integrate(model: Any, x: Buffer, u: Buffer) -> None:
    """Advance [q, v] by `model.dt` in place. Each lane takes its own substeps.

    A substep always divides the time that is left. So it is locally constant in the state, and
    tangents are the exact derivatives of what is computed.
    """
    size = 2 * model.coordinates
    rates, trial = scratch(x, STAGES * size), scratch(x, size)
    model.rate(x, u, rates)
    left, wanted = model.dt, model.dt
    for _ in range(MOST_SUBSTEPS):
        h = left / -np.floor(-left / wanted)
        error = attempt(model, x, u, h, rates, trial)
        accepted = (error <= 1.0) & (left > 0.0)
        for i in range(size):
            x[i] = where(accepted, trial[i], x[i])
            rates[i] = where(accepted, rates[(STAGES - 1) * size + i], rates[i])
        left = where(accepted, left - h, left)
        wanted = where(error < np.inf, next_substep(h, error), 0.1 * h)
        if not any_lane((left > 0.0) & (wanted > 1e-9 * model.dt)):
            break
    for i in range(size):
        x[i] = where(left > 0.0, np.nan, x[i])

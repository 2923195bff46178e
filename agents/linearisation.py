"""Quick Jacobians along a rollout, from one derivative of the rate in the middle of each step.

With Z = dt ∂ẏ/∂[y, actions] there, and z its square part, a step's Jacobian less the identity is
E = Z + z Z / 2 + z z Z / 6 + … That exponential is found by scaling and squaring, so it holds for
stiff systems too. Going through the integrator would differentiate the rate seven times or more.
"""

import casadi
import numpy as np

from neuroenvs.dynamics import Dynamics
from neuroenvs.models.mechanism import Mechanism
from neuroenvs.symbolic.equation import Layout, unpack
from neuroenvs.symbolic.graph import Number, column, where
from neuroenvs.symbolic.program import Program
from neuroenvs.symbolic.variables import Variable

_LARGEST = 0.35  # Eigenvalue, at which three terms of the series err by 0.2%.
_MOST_HALVINGS = 24


def flows(model: Dynamics) -> bool:
    """Whether it is a smooth differential equation, as `linearise` needs."""
    return isinstance(getattr(model, "equation", None), Mechanism) and not model.spec.signals


def linearise(code: Program, mechanism: Mechanism, layout: Layout) -> None:
    """(parameters, states before (B, n), after (B, n), actions (B, m), out (B, n, n + m)).

    The code must be of order 1. A lane is a step.
    """
    spec, space = mechanism.spec, mechanism.spec.space
    n, m, size = spec.states, spec.actions, len(space.unknown)
    p = unpack(code.argument("P"), layout)
    arguments = [code.argument("B", width) for width in (n, n, m)]
    out, own = code.argument("B", n, n + m), [code.array(a.shape[1], plain=True) for a in arguments]
    inputs = [*space.unknown, *range(n, n + m), *range(n)[space.past_actions]]
    jacobian, whole = code.array(size, len(inputs), plain=True), code.array(n, n + m, plain=True)
    for batch in code.batches(out.shape[0]):
        for row in batch:
            for local, argument in zip(own, arguments, strict=True):
                local.value = argument[row]
        before, after, u = (each.value for each in own)
        middle = (before + after) / 2
        if spec.coordinates and not spec.free_base:  # On a cubic.
            middle[space.positions] += p["dt"].value / 8 * (before - after)[space.velocities]
        point = column(middle[space.unknown], u, before[space.past_actions, :])
        point = code.array(len(inputs), value=point, plain=True)
        point.seed = 0
        for k in code.range(len(inputs), rolled=True):
            code.directions[0] = code.number(k)
            given = code.array(len(inputs), value=point.value)
            y, held = given[:size], given.part(size, (spec.held,))
            extra = mechanism.network_force(code, y[space.bare], held, p)
            rate = code.array(size, value=mechanism.rate(code, y, held, p, extra))
            jacobian[:, k] = p["dt"].value * rate.tangent().value
        _exponentiate(code, jacobian)
        found = casadi.SX(np.eye(n, n + m))
        found[space.past_actions, :] = np.eye(n + m)[inputs[size:][: space.past]]
        found[space.unknown, inputs] += jacobian.value
        whole.value = found
        for row in batch:
            for i in code.range(n):
                out[row, i] = whole[i]


def _exponentiate(code: Program, jacobian: Variable) -> None:
    """Overwrite Z with E. Each lane halves and squares as often as it needs."""
    size, width = jacobian.shape
    product, series = (code.array(size, width, plain=True) for _ in range(2))

    def multiply(right: Variable, keep: Number, share: Number) -> None:
        """series ← keep · jacobian + share · (the square part of jacobian) right."""
        for i in code.range(size):
            sums = code.array(width, value=0, plain=True)
            for k in code.range(size):
                sums.value += jacobian[i, k] * right[k]
            product[i] = sums.value
        for i in code.range(size):
            series[i] = keep * jacobian[i] + share * product[i]

    # This bounds the trace of z², which is the sum of the squared eigenvalues in any units.
    square = code.array(value=0, plain=True)
    for i in code.range(size):
        square.value += casadi.dot(casadi.fabs(jacobian[i, :size]), casadi.fabs(jacobian[:, i]))
    scale = code.array(value=1, plain=True)
    with code.loop(_MOST_HALVINGS):
        code.repeat_while(large := square.value * scale.value**2 > 2 * _LARGEST**2)
        scale.value *= where(large, 0.5, 1)
    for i in code.range(size):
        series[i] = jacobian[i] = scale.value * jacobian[i]
    for term in code.range(2, rolled=True):
        multiply(series, 1, 1 / (3 - code.number(term)))
    with code.loop(_MOST_HALVINGS + 1):
        for i in code.range(size):
            jacobian[i] = series[i]
        code.repeat_while(halved := scale.value < 1)
        multiply(jacobian, 1 + halved, halved)
        scale.value *= 1 + halved

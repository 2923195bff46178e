"""Inverse dynamics of any mechanism, by Gauss-Newton iterations with backtracking on the action.

The first iteration is the answer if the force is linear in the action, and a second refines it.
"""

from dataclasses import replace

import casadi
import numpy as np

from neuroenvs.compiled.linalg import dot, factor, solve
from neuroenvs.models.mechanism import Mechanism
from neuroenvs.symbolic.code import Generator
from neuroenvs.symbolic.equation import Layout, Parameters, unpack
from neuroenvs.symbolic.graph import Number, column, where
from neuroenvs.symbolic.llvm import LLVM
from neuroenvs.symbolic.variables import Variable

_MOST_ITERATIONS = 100
_DAMPING = 1e-12  # Of the diagonal of JᵀJ, so redundant actions share the work in any units.
_ROUNDING = 1e-13  # The relative change of a residual that means nothing.


def steady_action(
    code: Generator, mechanism: Mechanism, x: Variable, wanted: Variable, p: Parameters
) -> Number:
    """The action, also held in the past, whose v̇ at x = [q, v] is nearest to the wanted one.

    The code must be of order 1. Contacts exert no force, hidden state has settled to the wanted
    motion, and an action with no effect is zero.
    """
    spec, m = mechanism.spec, mechanism.spec.actions
    u, step, trial, newton = (code.array(m, value=0, plain=True) for _ in range(4))
    least, gain, size = (code.array(value=start, plain=True) for start in (np.inf, 0, 0))
    residual, jacobian = code.array(spec.coordinates), code.array(m, spec.coordinates, plain=True)
    normal = code.array(m, m, plain=True)
    with code.loop(_MOST_ITERATIONS):
        trial.value = u.value + step.value
        for j in code.range(m, rolled=True):
            code.directions[0] = code.number(j)
            steady = column(*[replace(trial, seed=0).value] * (spec.held // m))
            state, held = x.value, code.array(spec.held, value=steady)
            extra = mechanism.network_force(code, state, held, p)
            found = mechanism.settled(code, state, wanted.value, held, p, extra)
            residual.value = wanted.value - found
            jacobian[j] = -residual.tangent().value
        for i in code.range(m):
            for j in code.range(i + 1):
                normal[i, j] = dot(code, jacobian.view(i), jacobian.view(j))
            normal[i, i] = where(normal[i, i] > 0, (1 + _DAMPING) * normal[i, i], 1)
            newton[i] = dot(code, jacobian.view(i), residual)
        descent, cost = newton.value, code.plain(casadi.sumsqr(residual.value))
        factor(normal)
        solve(normal, newton)
        better = cost <= (1 + _ROUNDING) * least.value
        u.value, least.value = where(better, trial.value, u.value), where(better, cost, least.value)
        step.value = where(better, newton.value, step.value / 2)
        gain.value = where(better, casadi.dot(descent, newton.value), gain.value / 4)
        size.value = casadi.fmax(size.value, least.value + casadi.sumsqr(wanted.value))
        code.repeat_while(gain.value > _ROUNDING**2 * size.value)
    return u.value * where(least.value < np.inf, 1, np.nan)


def steady_actions(code: LLVM, mechanism: Mechanism, layout: Layout) -> None:
    """(parameters, bare states (B, 2n), accelerations (B, n), out (B, m))."""
    spec, p = mechanism.spec, unpack(code.argument("P"), layout)
    *given, out = (code.argument("B", size) for size in (spec.bare, spec.coordinates, spec.actions))
    code.map(lambda x, wanted: [steady_action(code, mechanism, x, wanted, p)], given, [out])

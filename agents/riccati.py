"""The backward pass of iLQR. z = [x, u], V is the cost-to-go, and Q its quadratic model in z.

Under a rate limit, V also depends on p, the action before, since an action that is at that limit
moves with p.
"""

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.compiled.linalg import box_minimum, dot, solve
from neuroenvs.symbolic.graph import where
from neuroenvs.symbolic.kernel import kernel
from neuroenvs.symbolic.program import Program
from neuroenvs.tasks.objective import Expansion


def backward_pass(
    jacobians: Array, expansion: Expansion, boxes: Array, damping: Array, *slews: Array
) -> tuple[Array, Array, float]:
    """The changes of action (T, m) in boxes (2, T, m), the gains (T, m, n), and the fall due.

    With the boxes of a rate limit as `slews`, which the others lie in, the gains have m more
    columns, for p.
    """
    (steps, outputs, inputs), m = jacobians.shape, len(damping)
    changes, promised = np.empty((steps, m)), np.empty(1)
    gains = np.empty((steps, m, inputs if slews else inputs - m))
    given = map(np.ascontiguousarray, (jacobians, *expansion, boxes))
    run = kernel(recursion, inputs - m, m, outputs, bool(slews))
    run(*given, damping, changes, gains, promised, *slews)
    return changes, gains, promised.item()


def recursion(code: Program, n: int, m: int, outputs: int, slewed: bool) -> None:
    """The program behind `backward_pass`."""
    jacobians = code.argument("T", outputs, n + m)
    by_output, by_output_twice = code.argument("T", outputs), code.argument("T", outputs)
    by_action, by_action_twice = code.argument("T", m), code.argument("T", m)
    boxes, damping, changes = code.argument(2, "T", m), code.argument(m), code.argument("T", m)
    gains, promised = code.argument("T", m, n + slewed * m), code.argument(1)
    promised[0] = 0
    if slewed:
        slews, tied = code.argument(2, "T", m), code.array(m)
        v_p = code.array(m, value=0)
        v_px = code.array(m, n, value=0)
        v_pp = code.array(m, m, value=0)
    v_x, v_xx = code.array(outputs, value=0), code.array(outputs, outputs)  # Signals add nothing.
    q_z = code.array(n + m)
    q_zz = code.array(n + m, n + m)
    half = code.array(outputs)
    column = code.array(m)
    q_u, q_uu = q_z.view(slice(n, None)), q_zz.view(slice(n, None), slice(n, None))
    for i in code.range(outputs):
        v_xx[i] = 0

    for back in code.range(steps := jacobians.shape[0]):
        t = steps - 1 - back
        by_input = jacobians.view(t).T
        for a in code.range(n + m):
            for i in code.range(outputs):
                own = by_output_twice[t, i] * by_input[a, i]
                half[i] = own + dot(code, v_xx.view(i), by_input.view(a), n)
            later = dot(code, v_x, by_input.view(a), n)
            q_z[a] = later + dot(code, by_output.view(t), by_input.view(a))
            for b in code.range(a + 1):
                q_zz[a, b] = q_zz[b, a] = dot(code, half, by_input.view(b))
        for j in code.range(m):
            q_u[j] += by_action[t, j]
            q_uu[j, j] += by_action_twice[t, j] + damping[j]
            if slewed:
                q_u[j] += v_p[j]
                q_uu[j] += v_pp[j]
                for a in code.range(n + m):
                    cross = dot(code, v_px.view(j), by_input.view(a), n)
                    q_zz[n + j, a] += cross
                    q_zz[a, n + j] += cross

        change, free, factors = box_minimum(code, q_uu, q_u, boxes.view(slice(None), t))
        for j in code.range(m):
            changes[t, j] = change[j]
            promised[0] -= change[j] * (q_u[j] + 0.5 * dot(code, q_uu.view(j), change))
        for i in code.range(n):
            q_xu = q_zz.view(i, slice(n, None))
            column.value = where(free.value, -q_xu.value, 0)
            solve(factors, column)
            gains[t, :, i] = column.value
            v_x[i] = q_z[i] + dot(code, q_xu, change)
            for k in code.range(i + 1):
                v_xx[i, k] = v_xx[k, i] = q_zz[i, k] + dot(
                    code, q_zz.view(k, slice(n, None)), column
                )
        for j in code.range(m if slewed else 0):
            tied[j] = (1 - free[j]) * (
                (change[j] == slews[0, t, j]) + (change[j] == slews[1, t, j])
            )
        for j in code.range(m if slewed else 0):
            column.value = where(free.value, -tied[j] * q_uu[j], 0)
            solve(factors, column)
            column[j] += tied[j]
            gains[t, :, n + j] = column.value
            v_p[j] = tied[j] * (q_u[j] + dot(code, q_uu.view(j), change))
            for k in code.range(n):
                v_px[j, k] = dot(code, q_zz.view(k, slice(n, None)), column)
            for k in code.range(m):
                v_pp[j, k] = tied[k] * dot(code, q_uu.view(k), column)

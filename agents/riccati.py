"""The backward pass of iLQR, compiled. z = [x, u], and V is the cost-to-go."""

import functools

import numpy as np

from neuroenvs.arrays import Array, Flags
from neuroenvs.compiled.jit import entry, kernel
from neuroenvs.compiled.linalg import factor, solve


@kernel
def _product(a: Array, b: Array, out: Array) -> None:
    """out = aᵀ b. At these sizes a call to BLAS costs more than the loops."""
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            total = 0.0
            for k in range(len(a)):
                total += a[k, i] * b[k, j]
            out[i, j] = total


@kernel
def _factor_free(hessian: Array, free: Flags, factors: Array) -> None:
    """Factor the Hessian with the identity in place of the rows and columns that are not free."""
    m = len(free)
    for i in range(m):
        for j in range(i + 1):
            factors[i * m + j] = hessian[i, j] if free[i] and free[j] else 1.0 * (i == j)
    factor(factors, m)


@kernel
def _box_minimum(
    hessian: Array,
    slope: Array,
    box: Array,
    change: Array,
    free: Flags,
    factors: Array,
    step: Array,
) -> None:
    """Minimise ½ δᵀ H δ + slope·δ in a box (2, m) around 0, by an active-set method.

    Leaves δ in `change`, and `free` and `factors` as they are at the minimum.
    """
    m = len(free)
    for i in range(m):
        free[i] = box[0, i] < 0.0 < box[1, i]
    for _ in range(4 * m):
        _factor_free(hessian, free, factors)
        for i in range(m):
            step[i] = -_slope_at(hessian, slope, change, i) if free[i] else 0.0
        solve(factors, step, m)
        part, blocked = 1.0, -1
        for i in range(m):
            room = box[1 if step[i] > 0.0 else 0, i] - change[i]
            if abs(room) < part * abs(step[i]):
                part, blocked = abs(room / step[i]), i
        for i in range(m):
            change[i] += part * step[i]
        if blocked >= 0:
            change[blocked], free[blocked] = box[1 if step[blocked] > 0.0 else 0, blocked], False
            continue
        for i in range(m):
            bound = box[1 if _slope_at(hessian, slope, change, i) < 0.0 else 0, i]
            if not free[i] and change[i] != bound:
                blocked = i
        if blocked < 0:
            return
        free[blocked] = True
    _factor_free(hessian, free, factors)


@kernel
def _slope_at(hessian: Array, slope: Array, change: Array, i: int) -> float:
    total: float = slope[i]
    for j in range(len(change)):
        total += hessian[i, j] * change[j]
    return total


@functools.partial(entry, allocates=True)
def backward_pass(
    jacobians: Array,
    by_output: Array,
    by_output_twice: Array,
    by_action: Array,
    by_action_twice: Array,
    boxes: Array,
    damping: Array,
    changes: Array,
    gains: Array,
) -> float:
    """Fill `changes` (T, m) in boxes (2, T, m), and `gains` (T, m, n). Returns the gain due."""
    (steps, m, n), outputs = gains.shape, jacobians.shape[1]
    # Quadratic forms act on [·, 1], so that their last column is the gradient.
    value, q = np.zeros((outputs + 1, outputs + 1)), np.zeros((n + m + 1, n + m + 1))
    model, half = np.zeros((outputs + 1, n + m + 1)), np.zeros((outputs + 1, n + m + 1))
    policy, other_half = np.zeros((n + m + 1, n + 1)), np.zeros((n + m + 1, n + 1))
    folded, free, factors, column = (
        np.zeros((n + 1, n + 1)),
        np.zeros(m, np.bool_),
        np.zeros(m * m),
        np.zeros(m),
    )
    model[-1, -1] = policy[-1, -1] = 1.0
    for i in range(n):
        policy[i, i] = 1.0

    for t in range(steps - 1, -1, -1):
        for i in range(outputs):
            value[i, i] += by_output_twice[t, i]
            value[i, -1] += by_output[t, i]
            value[-1, i] += by_output[t, i]
            for j in range(n + m):
                model[i, j] = jacobians[t, i, j]
        _product(value, model, half)
        _product(model, half, q)
        for j in range(m):
            q[n + j, n + j] += by_action_twice[t, j] + damping[j]
            q[n + j, -1] += by_action[t, j]
            q[-1, n + j] += by_action[t, j]

        _box_minimum(q[n:-1, n:-1], q[-1, n:-1], boxes[:, t], changes[t], free, factors, column)
        for i in range(n):
            for j in range(m):
                column[j] = -q[n + j, i] if free[j] else 0.0
            solve(factors, column, m)
            for j in range(m):
                gains[t, j, i] = policy[n + j, i] = column[j]
        for j in range(m):
            policy[n + j, -1] = changes[t, j]

        _product(q, policy, other_half)
        _product(policy, other_half, folded)
        value[:] = 0.0
        for i in range(n + 1):
            for j in range(n + 1):
                value[i if i < n else -1, j if j < n else -1] = 0.5 * (folded[i, j] + folded[j, i])
    promised: float = -0.5 * value[-1, -1]
    return promised

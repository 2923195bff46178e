"""Symmetric positive definite systems, of which only the lower triangle is read."""

from typing import NamedTuple

import casadi

from neuroenvs.symbolic.code import Code, Generator
from neuroenvs.symbolic.graph import Number, both, where
from neuroenvs.symbolic.variables import Size, Variable


def dot(code: Code, a: Variable, b: Variable, count: Size = None) -> Number:
    """The scalar product, of the first `count` entries if that is given."""
    return code.sum(a.shape[0] if count is None else count, lambda k: a[k] * b[k])


def factor(a: Variable, unrolled: bool = False) -> None:
    """Overwrite `a` with L and 1/D, where a = L D Lᵀ and L has a unit diagonal.

    With the columns `unrolled`, it runs faster and compiles more slowly.
    """
    code, n = a.code, a.shape[0]
    scaled = code.array(n)  # A row of L. Until its turn comes, a row holds L D.
    for j in range(n) if unrolled else code.range(n):
        for k in code.range(j):
            scaled[k] = a[j, k] * a[k, k]
        for i in code.range(j, n):
            a[i, j] -= dot(code, a.view(i), scaled, j)
        a[j, j] = 1 / a[j, j]
        for k in code.range(j):
            a[j, k] = scaled[k]


def solve(factors: Variable, b: Variable) -> None:
    """Overwrite `b` with the solution, given the result of `factor`."""
    code, n = factors.code, b.shape[0]
    for i in code.range(n):
        b[i] -= dot(code, factors.view(i), b, i)
    for i in code.range(n):
        b[i] *= factors[i, i]
    for back in code.range(n):
        known = b[n - 1 - back]
        for i in code.range(n - 1 - back):
            b[i] -= factors[n - 1 - back, i] * known


def factorised(code: Code, matrix: Number | Variable) -> Variable:
    """The factors of a matrix. They take its place, if it is an array of a large size."""
    code, n = code.sized(matrix.shape[0]), matrix.shape[0]
    if not isinstance(matrix, Variable) or matrix.code is not code:
        lower, matrix = matrix, code.array(n, n)
        for i in range(n):
            matrix[i, : i + 1] = lower[i, : i + 1]
    factor(matrix, unrolled=True)
    return matrix


def solution(factors: Variable, side: Number) -> Number:
    """The solution for one right-hand side."""
    solve(factors, b := factors.code.array(factors.shape[0], value=side))
    return b.value


class BoxMinimum(NamedTuple):
    """The minimiser, which of its entries are off their bounds, and their Hessian's factors."""

    point: Variable
    free: Variable
    factors: Variable


def box_minimum(
    code: Generator, hessian: Variable, slope: Variable, box: Variable, slack: float = 0.0
) -> BoxMinimum:
    """Minimise ½ xᵀ H x + slope·x in a box (2, m) around 0, by an active-set method.

    A bound is left only for a slope steeper than `slack`. All lanes must hold the same problem.
    """
    m = slope.shape[0]
    point, step, factors = code.array(m), code.array(m), code.array(m, m)
    free, worst, changed = code.array(m, plain=True), code.array(plain=True), code.array(plain=True)

    def gradient(i: Size) -> Number:
        return slope[i] + dot(code, hessian.view(i), point)

    for i in code.range(m):
        point[i] = 0
        free[i] = both((box[0, i] < 0) + (slope[i] < -slack), (box[1, i] > 0) + (slope[i] > slack))
    with code.loop(4 * m + 1):
        for i in code.range(m):
            for j in code.range(i):
                factors[i, j] = where(both(free[i], free[j]), hessian[i, j], 0)
            factors[i, i] = where(free[i], hessian[i, i], 1)
            step[i] = where(free[i], -gradient(i), 0)
        factor(factors)
        solve(factors, step)
        worst.value, changed.value = 1, -1
        for i in code.range(m):  # Go as far as the nearest bound allows.
            room = casadi.fabs((where(step[i] > 0, box[1, i], box[0, i]) - point[i]) / step[i])
            changed.value = where(room < worst.value, code.number(i), changed.value)
            worst.value = where(room < worst.value, room, worst.value)
        for i in code.range(m):
            bound = where(step[i] > 0, box[1, i], box[0, i])
            stops = changed.value == code.number(i)
            point[i] = where(stops, bound, point[i] + worst.value * step[i])
        with code.when(changed.value < 0):  # Release the bound that holds the minimum back most.
            worst.value = slack
            for i in code.range(m):
                pull = where(free[i], 0, gradient(i))
                wanted = where(pull < 0, box[1, i], box[0, i])
                leaves = both(casadi.fabs(pull) > worst.value, point[i] != wanted)
                changed.value = where(leaves, code.number(i), changed.value)
                worst.value = where(leaves, casadi.fabs(pull), worst.value)
        code.repeat_while(changed.value >= 0)
        place = code.index(changed.value)
        free[place] = 1 - free[place]
    return BoxMinimum(point, free, factors)

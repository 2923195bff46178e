"""Gradient shooting: L-BFGS-B on the actions, with the gradient from an adjoint pass.

With yₜ the outputs of step t, and λ the derivative of the later cost by the state,

    μ = ∂c/∂yₜ + [λ, 0]        ∂c/∂uₜ += μ ∂yₜ/∂uₜ        λ = μ ∂yₜ/∂xₜ

Under a rate limit the unknowns are the changes of action, so that the limit is a box.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.optimize

from neuroenvs.agents.problem import (
    NOT_FINITE,
    OUT_OF_ITERATIONS,
    OUT_OF_TIME,
    SETTLED,
    Budget,
    Problem,
    Solution,
    Start,
)
from neuroenvs.arrays import Array
from neuroenvs.compiled.linalg import dot
from neuroenvs.symbolic.kernel import kernel
from neuroenvs.symbolic.llvm import LLVM


def _adjoint(code: LLVM, n: int, m: int, outputs: int) -> None:
    jacobians, by_output = code.argument("T", outputs, n + m), code.argument("T", outputs)
    by_action = code.argument("T", m)
    later = code.array(outputs, value=0)
    total = code.array(outputs)
    for back in code.range(steps := jacobians.shape[0]):
        by_input = jacobians.view(t := steps - 1 - back).T
        total.value = later.value + by_output[t]
        for i in code.range(n):
            later[i] = dot(code, total, by_input.view(i))
        for j in code.range(m):
            by_action[t, j] += dot(code, total, by_input.view(n + j))


def gradient(problem: Problem, solution: Solution, jacobians: Array) -> Array:
    """The derivative (T, m) of the cost by the actions, given each step's Jacobian."""
    expansion = problem.objective.expand(solution.outputs, solution.actions)
    spec, arguments = problem.model.spec, (jacobians, expansion.by_output, expansion.by_action)
    kernel(_adjoint, spec.states, spec.actions, spec.outputs)(*map(np.ascontiguousarray, arguments))
    return expansion.by_action


def shooting(problem: Problem, start: Start, budget: Budget, rng: np.random.Generator) -> Solution:
    """Descend to a local minimum."""
    best = problem.solution(start)
    if not np.isfinite(best.cost):
        return replace(best, stopped=NOT_FINITE)
    first, previous, stopped = best.cost, best.cost, SETTLED
    slew, unknowns, box = problem.slew, best.actions, problem.bounds
    if slew:
        unknowns = slew.changes(unknowns)
        box = np.outer([-1, 1], slew.rate)[:, None] * (box[1] > box[0])

    def evaluate(scaled: Array) -> tuple[float, Array]:
        nonlocal best
        wanted = scaled.reshape(best.actions.shape) * problem.reach
        solution = problem.solution(wanted := slew.last + wanted.cumsum(0) if slew else wanted)
        best = solution if solution.cost < best.cost else best
        if budget.late():
            raise TimeoutError
        jacobians = problem.jacobians(problem.states(solution), solution.actions)
        slope = gradient(problem, solution, jacobians) * problem.reach
        if not np.isfinite(solution.cost + slope.sum()):  # Make the line search step back.
            return first + 10 * abs(first) + 1, np.zeros_like(scaled)
        if not slew:
            return solution.cost, slope.ravel()
        # A sum that passes the bounds has no effect there, so a penalty brings it back.
        past = (wanted - wanted.clip(*problem.bounds)) / problem.reach
        weight = abs(first) / len(slope)
        slope = np.where(past, 2 * weight * past, slope)[::-1].cumsum(0)[::-1]
        return solution.cost + weight * np.square(past).sum(), slope.ravel()

    def check(intermediate_result: Any) -> None:
        nonlocal previous
        gain, previous = previous - intermediate_result.fun, intermediate_result.fun
        if budget.negligible(gain, previous):
            raise StopIteration

    low, high = (box / problem.reach).reshape(2, -1)
    options: Any = {
        "maxiter": budget.iterations,
        "maxfun": 3 * budget.iterations,
        "ftol": 0,
        "gtol": 1e-10,
    }
    try:
        result = scipy.optimize.minimize(
            evaluate,
            (unknowns / problem.reach).ravel(),
            jac=True,
            method="L-BFGS-B",
            bounds=scipy.optimize.Bounds(low, high),
            callback=check,
            options=options,
        )
        stopped = OUT_OF_ITERATIONS if result.get("status") == 1 else SETTLED
    except TimeoutError:
        stopped = OUT_OF_TIME
    return replace(best, stopped=stopped)

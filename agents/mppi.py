"""Model-predictive path integral control: a cost-weighted mean of noisy rollouts.

    u ← Σ wᵢ uᵢ / Σ wᵢ        wᵢ = exp(−(cᵢ − min c) / temperature)

The temperature follows the spread of the best costs, so it needs no tuning to their scale.
"""

from dataclasses import replace

import numpy as np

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
from neuroenvs.compiled.devices import CPU

SAMPLES = 128
_ELITE = 8
_ON_A_GPU = 8  # Times as many samples.


def mppi(problem: Problem, start: Start, budget: Budget, rng: np.random.Generator) -> Solution:
    """Improve on a start without derivatives. Rollouts that are not finite get no weight."""
    best, size, stopped = problem.solution(start), 1.0, OUT_OF_ITERATIONS
    mean, count = best.actions, SAMPLES * (_ON_A_GPU if problem.device.remote else 1)
    sizes = np.geomspace(0.05, 1.0, count)[:, None, None]  # Fine and bold samples side by side.
    for _ in range(budget.iterations):
        period = rng.uniform(2, max(3, len(mean) / 4))
        samples = problem.clip(mean + size * sizes * problem.smooth_noise(rng, count, period))
        samples[0] = mean
        outputs, costs = problem.evaluate(samples, problem.device)
        order = np.argsort(costs)[: np.isfinite(costs).sum()]
        improved = len(order) and costs[order[0]] < best.cost
        if improved:
            best = Solution(samples[order[0]], outputs[order[0]], float(costs[order[0]]))
        if len(order):
            excess = costs[order] - costs[order[0]]
            weights = np.exp(-excess / (excess[:_ELITE].max() / 2 + 1e-300))
            mean = problem.clip(np.tensordot(weights / weights.sum(), samples[order], 1))
        size = min(1.0, 1.05 * size) if improved else 0.7 * size
        if size < 1e-4 or budget.late():
            stopped = OUT_OF_TIME if budget.late() else SETTLED
            break
    best = problem.solution(best.actions) if problem.device != CPU else best
    best = min(best, problem.solution(mean), key=lambda solution: solution.cost)
    return replace(best, stopped=stopped if np.isfinite(best.cost) else NOT_FINITE)

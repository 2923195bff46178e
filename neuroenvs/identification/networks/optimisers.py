"""Optimisers for the mean square of a torch residual, behind one interface."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from neuroenvs.arrays import Array

_ALL = slice(None)
ITERATIONS = 10  # Of a full-batch method, in one epoch.


@dataclass(frozen=True)
class Descent:
    """A least-squares problem. `residuals` takes row indices, and `report` follows each epoch."""

    parameters: list[nn.Parameter]
    residuals: Callable[[Any], Tensor]
    rows: int
    epochs: int
    report: Callable[[], None]
    rng: np.random.Generator
    batch: int = 128
    rate: float = 1e-2

    def loss(self, rows: Any = _ALL) -> Tensor:
        """The mean squared residual of some rows."""
        return self.residuals(rows).square().mean()

    def tensor(self, array: Array) -> Tensor:
        """An array with the parameters' dtype and device."""
        return self.parameters[0].new_tensor(array)


def minibatches(problem: Descent, optimiser: torch.optim.Optimizer) -> None:
    """Run the epochs, with a rate that rises briefly and then falls along a cosine."""
    batches = math.ceil(problem.rows / problem.batch)
    peak = optimiser.param_groups[0]["lr"]
    for epoch in range(problem.epochs):
        for index, rows in enumerate(
            np.array_split(problem.rng.permutation(problem.rows), batches)
        ):
            done = (epoch + (index + 1) / batches) / problem.epochs
            optimiser.param_groups[0]["lr"] = peak * min(
                50 * done, (1 + math.cos(math.pi * done)) / 2
            )
            optimiser.zero_grad()
            problem.loss(torch.from_numpy(rows)).backward()
            nn.utils.clip_grad_norm_(problem.parameters, 1.0, foreach=True)
            optimiser.step()
        problem.report()


def adam(problem: Descent) -> None:
    """Adam."""
    minibatches(
        problem, torch.optim.Adam(problem.parameters, problem.rate, (0.9, 0.99), fused=True)
    )


def lbfgs(problem: Descent) -> None:
    """L-BFGS on all rows at once."""
    optimiser = torch.optim.LBFGS(
        problem.parameters,
        max_iter=ITERATIONS,
        history_size=30,
        line_search_fn="strong_wolfe",
        tolerance_grad=0.0,
        tolerance_change=0.0,
    )

    def evaluate() -> Tensor:
        optimiser.zero_grad()
        loss = problem.loss()
        loss.backward()
        return loss

    for _ in range(problem.epochs):
        optimiser.step(evaluate)
        problem.report()

"""Optimisers for the mean square of a torch residual, behind one interface."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.optimize
import scipy.sparse.linalg
import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from neuroenvs.arrays import Array

_ALL = slice(None)
_ITERATIONS = 10  # Of a full-batch method, in one epoch.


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


def _array(tensors: Iterable[Tensor]) -> Array:
    return torch.cat([t.detach().reshape(-1) for t in tensors]).cpu().double().numpy()


def _minibatches(problem: Descent, optimiser: torch.optim.Optimizer) -> None:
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
    """Adam, with a rate that falls along a cosine."""
    _minibatches(
        problem, torch.optim.Adam(problem.parameters, problem.rate, (0.9, 0.99), fused=True)
    )


def sgd(problem: Descent) -> None:
    """Stochastic gradient descent with momentum, on the same schedule."""
    _minibatches(problem, torch.optim.SGD(problem.parameters, 30 * problem.rate, momentum=0.9))


def lbfgs(problem: Descent) -> None:
    """L-BFGS on all rows at once."""
    optimiser = torch.optim.LBFGS(
        problem.parameters,
        max_iter=_ITERATIONS,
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


def conjugate_gradients(problem: Descent) -> None:
    """SciPy's nonlinear conjugate gradients (Polak-Ribière) on all rows at once."""

    def evaluate(point: Array) -> tuple[float, Array]:
        vector_to_parameters(problem.tensor(point), problem.parameters)
        loss = problem.loss()
        return loss.item(), _array(torch.autograd.grad(loss, problem.parameters))

    iterations = iter(range(1, 1 + _ITERATIONS * problem.epochs))

    def report(intermediate_result: Any) -> None:
        if next(iterations) % _ITERATIONS == 0:
            problem.report()

    options: Any = {"maxiter": _ITERATIONS * problem.epochs, "gtol": 0.0}
    start: Any = _array(problem.parameters)
    scipy.optimize.minimize(
        evaluate, start, jac=True, method="CG", callback=report, options=options
    )
    problem.report()


def gauss_newton(problem: Descent) -> None:
    """Damped Gauss-Newton, solved by linear conjugate gradients from Jacobian products alone."""
    damping = 1e-2
    for _ in range(problem.epochs):
        start, before = parameters_to_vector(problem.parameters).detach(), problem.loss().item()
        vector_to_parameters(
            start + problem.tensor(_newton_step(problem, damping)), problem.parameters
        )
        if problem.loss().item() < before:
            damping /= 3
        else:
            vector_to_parameters(start, problem.parameters)
            damping *= 5
        problem.report()


def _newton_step(problem: Descent, damping: float) -> Array:
    residuals = problem.residuals(_ALL)
    # Jᵀw is linear in w, so differentiating it by w gives J v.
    probe = torch.zeros_like(residuals, requires_grad=True)
    pulled = torch.autograd.grad(residuals, problem.parameters, probe, create_graph=True)
    flat = torch.cat([part.reshape(-1) for part in pulled])

    def pull(weights: Tensor) -> Array:
        parts = torch.autograd.grad(residuals, problem.parameters, weights, retain_graph=True)
        return _array(parts) / residuals.numel()

    def product(vector: Array) -> Array:
        (pushed,) = torch.autograd.grad(flat, probe, problem.tensor(vector), retain_graph=True)
        return pull(pushed) + damping * vector

    matrix = scipy.sparse.linalg.LinearOperator((len(flat), len(flat)), matvec=product, dtype=float)
    step: Array = scipy.sparse.linalg.cg(
        matrix, -pull(residuals.detach()), maxiter=2 * _ITERATIONS
    )[0]
    return step


OPTIMISERS = {
    "adam": adam,
    "lbfgs": lbfgs,
    "sgd": sgd,
    "cg": conjugate_gradients,
    "gauss-newton": gauss_newton,
}

"""The other optimisers that Hoshyari and Liu compare."""

from collections.abc import Iterable
from typing import Any

import scipy.optimize
import scipy.sparse.linalg
import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from neuroenvs.arrays import Array
from neuroenvs.identification.networks.optimisers import ITERATIONS, Descent, minibatches


def _array(tensors: Iterable[Tensor]) -> Array:
    return torch.cat([t.detach().reshape(-1) for t in tensors]).cpu().double().numpy()


def sgd(problem: Descent) -> None:
    """Stochastic gradient descent with momentum."""
    minibatches(problem, torch.optim.SGD(problem.parameters, 30 * problem.rate, momentum=0.9))


def conjugate_gradients(problem: Descent) -> None:
    """SciPy's nonlinear conjugate gradients (Polak-Ribière) on all rows at once."""

    def evaluate(point: Array) -> tuple[float, Array]:
        vector_to_parameters(problem.tensor(point), problem.parameters)
        loss = problem.loss()
        return loss.item(), _array(torch.autograd.grad(loss, problem.parameters))

    iterations = iter(range(1, 1 + ITERATIONS * problem.epochs))

    def report(intermediate_result: Any) -> None:
        if next(iterations) % ITERATIONS == 0:
            problem.report()

    options: Any = {"maxiter": ITERATIONS * problem.epochs, "gtol": 0.0}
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
    residuals = problem.residuals(slice(None))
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
    step: Array = scipy.sparse.linalg.cg(matrix, -pull(residuals.detach()), maxiter=2 * ITERATIONS)[
        0
    ]
    return step

"""The pendulum as other tools would step it and plan for it."""

import contextlib
import math
from collections.abc import Callable

import casadi
import numpy as np
import torch
from scipy.integrate import solve_ivp

from neuroenvs.arrays import Array
from neuroenvs.physics.pendulum import Pendulum
from tests.plants import runge_kutta_step


def scipy_step(pendulum: Pendulum, x: Array, u: Array) -> Array:
    """One step by RK45 at its default tolerances, for link coupling."""
    chain, n = pendulum.values, len(u)

    def rate(_: float, x: Array) -> Array:
        between, v = x[:n, None] - x[:n], x[n:]
        force = u - chain["damping"] * v - chain["weight"] * np.sin(x[:n])
        force -= chain["inertia"] * np.sin(between) @ (v * v)
        return np.concatenate([v, np.linalg.solve(chain["inertia"] * np.cos(between), force)])

    return solve_ivp(rate, (0, pendulum.dt), x, first_step=pendulum.dt).y[:, -1]


def usual_mlp(states: int, actions: int) -> Callable[[torch.Tensor], torch.Tensor]:
    """Four layers of 200 units in float32. Its weights do not matter to its speed."""
    layers = [torch.nn.Linear(states + actions, 200), torch.nn.ReLU(inplace=True)]
    for _ in range(3):
        layers += [torch.nn.Linear(200, 200), torch.nn.ReLU(inplace=True)]
    return torch.inference_mode()(
        torch.nn.Sequential(*layers, torch.nn.Linear(200, states)).forward
    )


def casadi_planner(
    pendulum: Pendulum, target: Array, solver: str, substeps: int, tolerance: float, jit: bool
) -> Callable[[], Array]:
    """The paper's task on the true equations, ready to solve.

    `solver` is "fatrop" or "ipopt" for multiple shooting with an exact Hessian, or "ipopt-single"
    for single shooting with a limited-memory one. With `jit`, a C compiler builds the functions.
    """
    chain, n, steps = pendulum.values, len(pendulum.mass), 150
    x, u = casadi.SX.sym("x", 2 * n), casadi.SX.sym("u", n)
    between, v = casadi.repmat(x[:n], 1, n) - casadi.repmat(x[:n].T, n, 1), x[n:]
    force = u - chain["damping"] * v - chain["weight"] * casadi.sin(x[:n])
    levers = casadi.tril(chain["inertia"] * casadi.sin(between))
    force -= (levers - levers.T) @ (v * v)
    mass = casadi.tril2symm(casadi.tril(chain["inertia"] * casadi.cos(between)))
    rate = casadi.Function("rate", [x, u], [casadi.vertcat(v, casadi.solve(mass, force))])
    after = runge_kutta_step(rate, x, u, pendulum.dt, substeps)
    native = {"jit": jit, "compiler": "shell", "jit_options": {"flags": ["-O2", "-march=native"]}}
    step = casadi.Function("step", [x, u], [after], {"cse": True})

    single, options = solver == "ipopt-single", {"print_level": 0, "tol": tolerance}
    width = n if single else 3 * n
    unknowns = casadi.MX.sym("z", width * steps + 2 * n * (not single))
    stages = unknowns[: width * steps].reshape((width, steps))  # Each is [x, u], as fatrop needs.
    actions, end, gaps = stages[-n:, :], unknowns[-2 * n :], casadi.MX()
    if single:
        end = step.fold(steps)(np.zeros(2 * n), actions)
        options["hessian_approximation"] = "limited-memory"
    else:
        states = stages[:-n, :]
        gaps = casadi.horzcat(states[:, 1:], end) - step.map(steps)(states, actions)
        gaps = casadi.vertcat(gaps[:, 0], states[:, 0], casadi.vec(gaps[:, 1:]))
    settings = native | {"print_time": False}
    if solver == "fatrop":
        structure = {"structure_detection": "auto", "equality": [True] * gaps.numel()}
        settings |= structure | {"fatrop": options | {"mu_init": 1e-5}}
    else:
        settings["ipopt"] = options | {"sb": "yes"} | ({} if single else {"mu_init": 1e-5})
    cost = 1e-7 * casadi.sumsqr(actions) + casadi.sumsqr(end - target)
    problem = {"x": unknowns, "f": cost, "g": gaps}
    solve = casadi.nlpsol("plan", solver.removesuffix("-single"), problem, settings)
    limits = np.resize(np.append(np.full(width - n, np.inf), np.full(n, 10.0)), unknowns.numel())

    def planned() -> Array:
        found = solve(x0=0, lbx=-limits, ubx=limits, lbg=0, ubg=0)["x"].full()
        return found[: width * steps].reshape(steps, width)[:, -n:].clip(-10, 10)

    return planned


def autograd_plan(module: Callable[..., torch.Tensor], target: Array) -> Array:
    """The paper's task by torch's L-BFGS, stopped as soon as the model's miss is under 0.04."""
    free, goal = torch.zeros(150, 3, dtype=torch.float64, requires_grad=True), torch.tensor(target)
    optimiser = torch.optim.LBFGS([free], max_iter=300, line_search_fn="strong_wolfe")

    def evaluate() -> torch.Tensor:
        optimiser.zero_grad()
        x, actions = torch.zeros_like(goal), 10 * free.sin()  # L-BFGS itself has no bounds.
        for u in actions:
            x = module(x, u)
        if math.dist(x.tolist(), target) < 0.04:
            raise StopIteration
        loss = 1e-7 * actions.square().sum() + (x - goal).square().sum()
        loss.backward()
        return loss

    with contextlib.suppress(StopIteration):
        optimiser.step(evaluate)
    return 10 * free.detach().sin().numpy()

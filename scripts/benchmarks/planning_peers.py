"""Other planners: CasADi's solvers, torch's L-BFGS and pytorch-mppi."""

import contextlib
import math
import shutil
from collections.abc import Callable
from typing import Any

import casadi
import numpy as np
import torch

from benchmarks.measures import timed
from harness.trial import Absent
from neuroenvs.arrays import Array
from neuroenvs.physics.pendulum import Pendulum
from neuroenvs.symbolic.code import Code
from neuroenvs.symbolic.equation import constants
from tests.plants import runge_kutta_step


def casadi_planner(
    pendulum: Pendulum, target: Array, solver: str, substeps: int, tolerance: float, jit: bool
) -> Callable[[], Array]:
    """The paper's task on the true equations, ready to solve.

    `solver` is "fatrop" or "ipopt", for multiple shooting with an exact Hessian. With `jit`, a C
    compiler builds the functions.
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
    step = casadi.Function("step", [x, u], [after], {"cse": True})

    options, width = {"print_level": 0, "tol": tolerance, "mu_init": 1e-5}, 3 * n
    unknowns = casadi.MX.sym("z", width * steps + 2 * n)
    stages = unknowns[: width * steps].reshape((width, steps))  # Each is [x, u], as fatrop needs.
    states, actions, end = stages[:-n, :], stages[-n:, :], unknowns[-2 * n :]
    gaps = casadi.horzcat(states[:, 1:], end) - step.map(steps)(states, actions)
    gaps = casadi.vertcat(gaps[:, 0], states[:, 0], casadi.vec(gaps[:, 1:]))
    settings = _native(jit)
    settings |= _fatrop(options, gaps) if solver == "fatrop" else {"ipopt": options | {"sb": "yes"}}
    cost = 1e-7 * casadi.sumsqr(actions) + casadi.sumsqr(end - target)
    problem = {"x": unknowns, "f": cost, "g": gaps}
    solve = casadi.nlpsol("plan", solver, problem, settings)
    limits = np.resize(np.append(np.full(width - n, np.inf), np.full(n, 10.0)), unknowns.numel())

    def planned() -> Array:
        found = solve(x0=0, lbx=-limits, ubx=limits, lbg=0, ubg=0)["x"].full()
        return found[: width * steps].reshape(steps, width)[:, -n:].clip(-10, 10)

    return planned


class FatropAgent:
    """`MPCAgent`'s problem, by multiple shooting in CasADi with fatrop, compiled to C.

    A stage's state ends with the last action, and its input is the change of that. Our tracker
    gives it the state, and `seconds` counts only the solver.
    """

    def __init__(
        self, env: Any, rate: Array, steps: int, order: int, tolerance: float, jit: bool
    ) -> None:
        self._twin, task = env.unwrapped.dynamics, env.unwrapped.task
        n, m, usual = self._twin.spec.states, len(rate), task.objective(task.targets[0], steps)
        z, change, goal = (casadi.SX.sym("s", size) for size in (n + m, m, n))
        u = z[n:] + change
        after = casadi.vertcat(_cheap_step(self._twin, z[:n], u, order), u)
        step = casadi.Function("step", [z, change], [after], {"cse": True})
        errors = casadi.vertcat(z[:n] - goal, z[n:]) ** 2
        squares = casadi.Function("squares", [z, goal], [errors]).map(steps)
        unknowns, given = (
            casadi.MX.sym("z", (n + 2 * m) * steps + n + m),
            casadi.MX.sym("p", 2 * n + m),
        )
        stages = unknowns[: -n - m].reshape((n + 2 * m, steps))
        later = casadi.horzcat(stages[:-m, 1:], unknowns[-n - m :])
        gaps = later - step.map(steps)(stages[:-m, :], stages[-m:, :])
        gaps = casadi.vertcat(gaps[:, 0], stages[:-m, 0] - given[n:], casadi.vec(gaps[:, 1:]))
        weights = np.hstack([usual.weights, np.tile(usual.effort, (steps, 1))])
        problem = {
            "x": unknowns,
            "p": given,
            "g": gaps,
            "f": casadi.dot(casadi.DM(weights.T), squares(later, given[:n])),
        }
        options = {
            "print_level": 0,
            "tol": tolerance,
            "mu_init": tolerance,
        }
        self._solve = casadi.nlpsol("mpc", "fatrop", problem, _fatrop(options, gaps) | _native(jit))
        self._limits = np.resize(np.r_[np.full(n, np.inf), task.max_action, rate], unknowns.numel())
        self._sizes, self.seconds = (n, m), list[float]()

    def reset(self) -> None:
        self.tracker, self._guess = self._twin.tracker(delay=1), 0 * self._limits.clip(max=1)
        self._last = np.zeros(self._sizes[1])

    def control(self, reading: Array, target: Array) -> Array:
        (n, m), x = self._sizes, self.tracker.ahead(self.tracker.update(reading, self._last))
        given = {"x0": self._guess, "p": np.r_[target, x, self._last], "lbg": 0, "ubg": 0}
        found, seconds = timed(self._solve, lbx=-self._limits, ubx=self._limits, **given)
        z, width = found["x"].full()[:, 0].clip(-self._limits, self._limits), n + 2 * m
        self.seconds.append(seconds)
        self._guess, self._last = (
            np.r_[z[width:], np.zeros(m), z[-n - m :]],
            self._last + z[n + m : width],
        )
        return self._last


def _cheap_step(model: Any, x: casadi.SX, u: casadi.SX, stages: int) -> casadi.SX:
    """A step under a constant acceleration: that at its start, or with two stages at its middle."""
    code, n, dt, middle = Code(), model.spec.coordinates, model.dt, x
    held, p = code.array(n, value=u), constants(code, model.values)
    for _ in range(stages):
        a = model.equation.rate(code, middle, held, p, casadi.SX(n, 1))[n:]
        middle = x + dt / 2 * casadi.vertcat(x[n:], a)
    return x + dt * casadi.vertcat(x[n:] + dt / 2 * a, a)


def _native(jit: bool) -> dict[str, Any]:
    if jit and not shutil.which("gcc"):
        raise Absent("there is no gcc to compile CasADi's solvers with")
    flags = {"flags": ["-O2", "-march=native"]}
    return {"jit": jit, "compiler": "shell", "jit_options": flags, "print_time": False}


def _fatrop(options: dict[str, Any], gaps: casadi.MX) -> dict[str, Any]:
    return {"structure_detection": "auto", "equality": [True] * gaps.numel(), "fatrop": options}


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


class MppiAgent:
    """pytorch-mppi with the env's cost, through the twin's compiled kernel, its fastest form."""

    def __init__(self, env: Any, temperature: float, noise: float) -> None:
        from pytorch_mppi import MPPI

        model, self.task, self.limit = env.dynamics, env.task, torch.tensor(env.max_action)
        self.reset = lambda: self.mppi.U.zero_()

        def step(x: torch.Tensor, u: torch.Tensor) -> torch.Tensor:
            return torch.from_numpy(
                model.outputs(x.numpy(), (u * self.limit).numpy()[:, None])[:, 0]
            )

        def cost(x: torch.Tensor, u: torch.Tensor) -> torch.Tensor:
            error = x - self.target
            return (2 - 2 * error[:, :3].cos() + 0.01 * error[:, 3:] ** 2 + 1e-3 * u * u).sum(1)

        one = torch.ones_like(self.limit)
        self.mppi = MPPI(
            step,
            cost,
            6,
            noise**2 * one.diag(),
            1000,
            20,
            lambda_=temperature,
            u_min=-one,
            u_max=one,
        )

    def act(self, observation: Array) -> Array:
        state, self.target = map(torch.tensor, self.task.decode(observation.astype(float)))
        return self.mppi.command(state).numpy()

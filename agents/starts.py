"""Sequences of actions for a planner to start from."""

from dataclasses import replace
from typing import Any

import numpy as np

from neuroenvs.agents.balance import holding
from neuroenvs.agents.ilqr import follow
from neuroenvs.agents.problem import Problem
from neuroenvs.arrays import Array
from neuroenvs.dynamics import Dynamics
from neuroenvs.models.bodies.tree import Tree
from neuroenvs.twins.twin import Twin

_CANDIDATES = 32
_MOVING = 0.8  # Of a plan's steps. In the rest, a servo catches up with its target.
_BANDWIDTH = 0.15  # Of the computed-torque controller, in radians a step.


def usual_actions(
    model: Dynamics, start: Array, goal: Array | None, reference: Any, steps: int
) -> Array:
    """The idle actions (T, m) along a reference, or else on a smooth way to the goal."""
    if reference is not None:
        return model.idle(np.asarray(reference, float)[1:])
    assert goal is not None
    time = np.minimum(np.linspace(0, 1 / _MOVING, steps + 1)[1:, None], 1)
    first, last = model.idle(start), model.idle(goal)
    return first + (last - first) * time**2 * (3 - 2 * time)


def first_start(problem: Problem, goal: Array | None) -> Array:
    """No action, or for a fully driven tree, computed torque along a cubic path to the goal.

    With no action an upright arm falls, and a planner seldom finds its way back from that. So what
    flies starts by hovering.
    """
    model, spec, actions = problem.model, problem.model.spec, np.zeros(problem.bounds.shape[1:])
    if spec.free_base and not spec.lands:
        level = spec.space.join(problem.start[spec.space.positions])
        return actions + holding(model, level, problem.bounds[:, -1], 1.0)[0]
    if (
        goal is None
        or not isinstance(model, Twin)
        or not isinstance(model.body, Tree)
        or min(model.tree.motors) < 0
    ):
        return actions
    from scipy.interpolate import CubicHermiteSpline  # Slow to import.

    x, space, rate = problem.start, spec.space, _BANDWIDTH / spec.dt
    ends = np.array([x[space.bare], goal])
    times = [0, len(actions) * spec.dt]
    path = CubicHermiteSpline(times, ends[:, space.positions], ends[:, space.velocities])
    for t in range(len(actions)):
        q, v, a = (path(t * spec.dt, order) for order in range(3))
        wanted = a + rate**2 * (q - x[space.positions]) + 2 * rate * (v - x[space.velocities])
        actions[t] = np.clip(model.inverse(x, wanted), *problem.bounds[:, t])
        x = model.outputs(x[None], actions[None, t : t + 1])[0, 0]
        if not np.isfinite(x).all():
            break
    return actions


def random_start(problem: Problem, rng: np.random.Generator) -> Array:
    """The best of some smooth random sequences (T, m). Half the time, a mechanism's also pump.

    Noise alone seldom keeps time with a swing or a bounce for long enough to gather energy.
    """
    steps, coordinates = problem.bounds.shape[1], problem.model.spec.coordinates
    noise = problem.smooth_noise(rng, _CANDIDATES, rng.uniform(2, max(3, steps / 6)))
    candidates = problem.clip(problem.bounds.mean(axis=0) + rng.uniform(0.3, 2.0) * noise)
    if not coordinates or problem.model.spec.free_base or rng.random() < 0.5:
        return candidates[problem.evaluate(candidates)[1].argmin()]
    at_rest = np.tile(problem.start, (steps + 1, 1))
    at_rest[1:, problem.model.spec.space.velocities] = 0.0
    gains = _pumping_gains(problem, rng)
    pumped = follow(replace(problem, slew=None), at_rest, gains, candidates).actions
    return problem.clip(np.nan_to_num(pumped))


def _pumping_gains(problem: Problem, rng: np.random.Generator) -> Array:
    """Gains (T, m, n) that push along the velocity, at a random strength, for a random time."""
    spec, steps = problem.model.spec, problem.bounds.shape[1]
    speeds = spec.space.velocities
    jacobian = problem.model.differentiate(problem.start[None], problem.bounds.mean(axis=0)[:1])[0]
    # A delayed actuator acts through the past actions in the state, so those count too.
    effect = np.delete(jacobian[speeds], spec.space.unknown, axis=1)
    effect = effect.reshape(spec.coordinates, -1, spec.actions).sum(axis=1)
    undo = np.linalg.pinv(np.nan_to_num(effect, posinf=0, neginf=0))
    growth, end = 10 ** rng.uniform(0, 1.5) / steps, int(rng.uniform(0.3, 1) * steps)
    gains = np.zeros((steps, spec.actions, spec.states))
    gains[:end, :, speeds] = growth * undo
    return gains

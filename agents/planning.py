"""`plan`: one sequence of actions from a start to a target."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neuroenvs import arrays
from neuroenvs.agents.constraints import within
from neuroenvs.agents.ilqr import feedback
from neuroenvs.agents.linearisation import flows
from neuroenvs.agents.problem import NOT_FINITE, SETTLED, Budget, Problem, Slew, Solution
from neuroenvs.agents.search import PLANNERS, sampling_device, search, usual_restarts
from neuroenvs.agents.starts import first_start, usual_actions
from neuroenvs.arrays import Array
from neuroenvs.dynamics import Dynamics, checked_model
from neuroenvs.limits import Limits
from neuroenvs.tasks.cost import Cost, checked, with_servos
from neuroenvs.tasks.objective import Limited, Objective, centred
from neuroenvs.tasks.target import SUCCESS_DISTANCE

_EFFORT, _OWN_EFFORT = 1e-7, 1e-5  # In physical units, and in those of a twin's own data.
_LEAST_MOVE = 0.02  # Of the data's range. The tolerance shrinks with a move, down to this one.
_SETTLED = {"auto": 1e-2, "ilqr": 1e-4, "shooting": 1e-5, "mppi": 1e-5}
"""The share of the cost at which each stops. For iLQR it is what is left to gain, and for the
others only the last gain."""
_OUTSIDE_WEIGHT = 1000.0  # The cost of a state that is outside the domain by its whole range.


@dataclass(frozen=True)
class Plan:
    """The best plan that `plan` found, in physical units.

    Attributes:
        actions: The actions (T, m), which are finite and inside the limits.
        states: The states (T + 1, n) from the start on, as the model predicts them.
        cost: The value of the objective.
        converged: Whether the last state is within the tolerance of the target, or without a
            target whether the cost stopped falling, and whether all hard limits hold.
        message: Why the planner stopped, what to try if it did not converge, and whether the plan
            leaves a twin's training data.
        gains: The feedback gains (T, m, n) if iLQR found the plan, and otherwise None. At step t,
            apply `actions[t] + gains[t] @ (x - states[t])`.
        excess: How far the states pass hard limits. Run no plan that has any.
    """

    actions: Array
    states: Array
    cost: float
    converged: bool
    message: str
    gains: Array | None = None
    excess: float = 0.0


def plan(
    model: Dynamics,
    start: ArrayLike,
    target: ArrayLike | None,
    steps: int = 150,
    max_action: ArrayLike | None = None,
    *,
    effort: ArrayLike | None = None,
    method: str = "auto",
    seed: int = 0,
    min_action: ArrayLike | None = None,
    cost: Cost | None = None,
    tolerance: float | None = None,
    restarts: int | None = None,
    iterations: int = 300,
    cautious: bool = False,
    max_rate: ArrayLike | None = None,
    last_action: ArrayLike | None = None,
    device: Any = "cpu",
) -> Plan:
    """Find actions that minimise effort · ‖U‖² + ‖x_T − target‖², or a `Cost`.

    Angles are taken as they are given. For a twin of your own data the defaults do not depend on
    units: each entry counts in halves of its range in that data, and each action in its largest
    size. An `effort`, a `tolerance` or a `Cost` that you give is in physical units. A servo's
    effort is its target's distance from the reference, or from a smooth path to the goal.

    Args:
        model: A twin, a true system or any other `Dynamics`.
        start: A full or a bare state. From a bare one, a twin with past actions begins idle.
        target: The bare state to end in, or None if the cost has a reference.
        steps: The number of actions, T.
        max_action: The highest action, as a number or one for each. For a twin the default is the
            range of its data, and any other model needs it. A robot file's efforts always hold.
        effort: The weight on squared actions, as a number or one for each. The default is 1e-7, or
            1e-5 in the units of a twin of your own data.
        method: "shooting" is L-BFGS-B with adjoint gradients, and suits stable targets and
            contacts. "ilqr" suits unstable targets and dry friction, and gives `gains`. "mppi"
            averages 128 perturbed rollouts, and suits rough costs. "auto" tries iLQR on a
            differential equation with no contacts, and shoots if that misses or does not apply.
        seed: The seed for restarts and sampling.
        min_action: The lowest action. The default is −max_action, with exceptions for a twin. An
            action that had one sign in its data keeps that sign. One that went less than half as
            far down as up goes no lower than it did. A servo's target keeps to the data's range.
        cost: Weights, a reference, waypoints and limits on the state.
        tolerance: The distance from the target that counts as reaching it. The default is 0.05, or
            5% of the move for a twin of your own data.
        restarts: How many random starts may follow if the first one misses. The default is 12, or
            60 with impacts.
        iterations: The most iterations from each start.
        cautious: Whether to add a steep cost on states outside the twin's training data.
        max_rate: The most that an action may change in a step, as a number or one for each, with
            inf for no limit.
        last_action: What the first change is measured from. The default is the latest past action
            in `start`, or else zero, or for a servo its place. If it lies outside the range of a
            twin's data, the actions come up to the range at `max_rate`.
        device: Where "mppi" runs its rollouts. On "cuda" it takes 1,024 of them, in float32.

    Returns:
        The best plan. A target that is out of reach gives one with `converged=False`.

    Raises:
        ValueError: If the start, the target or the best plan passes a robot file's stops, or if
            the limits would make a servo jump.
    """
    spec, steps = checked_model(model).spec, arrays.count("steps", steps)
    scales = model.scales
    own_units = scales is not None and effort is None and (cost is None or _only_limits(cost))
    cost = checked(Cost() if cost is None else cost, spec)
    model.warn_if_unusable()
    if not spec.actions:
        raise ValueError("this model has no actions, so there is nothing to plan")
    device = sampling_device(device, arrays.choice("method", method, ("auto", *PLANNERS)))
    space = spec.space

    def state(name: str, value: ArrayLike) -> Array:
        return space.checked(name, arrays.vector(name, value, spec.states, spec.bare))

    def off(x: Array, origin: Array) -> Array:
        return space.offsets(x[: spec.bare], origin)

    first, goal = state("start", start), None if target is None else state("target", target)
    held = np.append(first[space.past_actions], model.idle(first))[: spec.actions]
    last = held if last_action is None else np.atleast_1d(last_action)
    last = arrays.vector("last_action", last, spec.actions)
    limits = Limits.of(model, min_action, max_action, max_rate, cost.limits(spec.bare), last)
    stops = replace(limits, states=model.stops)
    hard = limits if cost.hard else stops
    first, goal = limits.inside(first), None if goal is None else limits.inside(goal[: spec.bare])
    for name, x in {"start": first, "target": goal}.items():
        if x is not None and (passed := stops.outside(x)):
            raise ValueError(f"{name} has {passed}, which the robot file gives")
    units, tolerance = _nearness(scales, None if goal is None else off(first, goal), tolerance)
    bounds = limits.bounds(steps, last)
    if effort is None:
        effort = with_servos(np.full(spec.actions, _EFFORT), model, cost.on_the_way(spec.bare))
    if own_units and scales is not None and model.action_range is not None:
        reach = np.abs(model.action_range).max(axis=0)
        cost = replace(cost, final_weights=scales**-2.0)
        effort = _OWN_EFFORT / np.where(reach > 0, reach, 1.0) ** 2
    iterations = arrays.count("iterations", iterations)
    effort = arrays.nonnegative("effort", effort, spec.actions)
    objective = cost.objective(goal, spec.bare, (), effort, steps, free_base=spec.free_base)
    usual = usual_actions(model, first, goal, cost.reference, steps)
    objective = centred(objective, usual)
    slew = None if limits.rate is None else Slew(limits.rate, last)
    if len(first) < spec.states and spec.space.past:
        # `rollout` takes a bare start's past actions to equal the first, so it begins idle too.
        bounds[:, 0] = np.clip(last, *bounds[:, 0])
    problem = Problem(
        model,
        spec.complete(first, bounds[0, 0]),
        within_domain(objective, model) if cautious else objective,
        bounds,
        slew,
        device=device,
        quick=method == "auto",
    )
    counted = cost.on_target(spec.bare) > 0
    goal = goal if counted.any() else None  # With no final weights, there is no end to arrive at.

    def miss(solution: Solution) -> float:
        if goal is None:
            return 0.0
        return float(np.linalg.norm((off(solution.outputs[-1], goal) / units)[counted]))

    restarts = (
        usual_restarts(problem) if restarts is None else arrays.count("restarts", restarts, 0)
    )
    rng = np.random.default_rng(arrays.count("seed", seed, 0))

    def good(solution: Solution) -> bool:
        """A plan that only just arrives leaves no room for the model's own error."""
        return miss(solution) <= tolerance / 5 and not solution.excess

    def searched(name: str, restarts: int, settled: float) -> Solution:
        budget = Budget(iterations, relative=settled)
        return search(
            within(PLANNERS[name], hard.states), problem, guess, budget, rng, restarts, good
        )

    with np.errstate(all="ignore"):
        guess = usual if usual.any() else first_start(problem, goal)
        tried = [searched("ilqr", 0, _SETTLED["auto"])] if method == "auto" and flows(model) else []
        if not (tried and good(tried[0]) and tried[0].stopped == SETTLED):
            name = "shooting" if method == "auto" else method
            tried.append(searched(name, restarts, _SETTLED[name]))
        best = min(tried, key=lambda each: (not good(each), each.excess, each.cost))
        gains = feedback(problem, best) if slew and best.gains is not None else best.gains
    converged = (np.isfinite(best.cost) and not best.excess) and (
        best.stopped == SETTLED if goal is None else miss(best) <= tolerance
    )
    states = np.nan_to_num(problem.states(best), nan=np.inf, posinf=np.inf, neginf=np.inf)
    distance = None if goal is None else np.linalg.norm(off(states[-1], goal)[counted])
    message = _message(best, bounds, bool(converged), distance, method)
    if passed := stops.outside(states):
        raise ValueError(f"the best plan has {passed}, which the robot file gives: {message}")
    if goal is not None and (goal != goal.clip(*hard.states))[counted].any():
        message += "; the target itself is outside the hard limits, lower and upper"
    if waypoints := cost.stops(spec.bare):
        worst = max(np.linalg.norm(off(states[t], stop)) for t, stop in waypoints.items())
        message += f"; waypoints are missed by up to {worst:.2g}"
    if model.outside(best.outputs[:, : spec.states]).any():
        message += "; it leaves the twin's training data"
        message += "" if cautious else ", so consider cautious=True (--cautious)"
    return Plan(best.actions, states, best.cost, bool(converged), message, gains, best.excess)


def _only_limits(cost: Any) -> bool:
    """Whether a cost has hard limits and no weights, so that the usual units still suit it."""
    plain = isinstance(cost, Cost) and cost.hard and not (cost.replaces_usual or cost.waypoints)
    return bool(plain and np.all(np.equal(cost.final_weights, 1.0)))


def _nearness(
    scales: Array | None, way: Array | None, tolerance: float | None
) -> tuple[Array | float, float]:
    """What each entry of a miss is divided by, and the size that it may then have."""
    if tolerance is not None or scales is None or way is None:
        given = SUCCESS_DISTANCE if tolerance is None else tolerance
        return 1.0, arrays.positive("tolerance", given)
    move = float(np.linalg.norm(way / scales)) or 1.0
    return scales, SUCCESS_DISTANCE * float(np.clip(move, _LEAST_MOVE, 1.0))


def within_domain(objective: Objective, model: Dynamics) -> Objective:
    """The objective with a steep cost on states outside a twin's training data."""
    if not np.isfinite(model.domain).any():
        return objective
    low, high = model.domain
    return Limited(objective, model.domain, _OUTSIDE_WEIGHT / np.maximum(high - low, 1e-6) ** 2)


def _message(best: Solution, bounds: Array, converged: bool, miss: Any, method: str) -> str:
    if not np.isfinite(best.cost):
        return f"{NOT_FINITE}; try a gentler start, a smaller max_action or fewer steps"
    if best.excess:
        return (
            f"it cannot keep the hard limits on the state, and passes them by {best.excess:.2g}; "
            "try more steps, wider limits, or a start further inside them"
        )
    text = best.stopped
    if miss is not None:
        text = f"{'reached' if converged else 'missed'} the target, {miss:.2g} from it: {text}"
    if converged:
        return text
    if np.isclose(best.actions, bounds, atol=0).any(axis=0).mean() > 0.5:
        return f"{text}; most actions are at their limits, so try more steps or wider limits"
    other = "shooting" if method == "ilqr" else "ilqr"
    more = (
        "more restarts, more steps, less effort" if best.stopped == SETTLED else "more iterations"
    )
    return f"{text}; try {more}, or method={other!r}"

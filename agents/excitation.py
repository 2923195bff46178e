"""`excite`: the next experiment to record.

With a twin, the experiment grows by stretches. For each, iLQR follows several random multisines
inside the limits, and the one is kept that most lowers the variance of the twin's predictions,
given the prior on its parameters and the data that it has had. That is greedy I-optimal design.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neuroenvs import arrays
from neuroenvs.agents.balance import equilibrium
from neuroenvs.agents.constraints import within
from neuroenvs.agents.ilqr import feedback, follow, ilqr
from neuroenvs.agents.information import WINDOW, Information
from neuroenvs.agents.multisine import ROOM, SLOPES, Region, multisine
from neuroenvs.agents.problem import Budget, Problem, Slew, Solution
from neuroenvs.arrays import Array
from neuroenvs.limits import Limits, action_box, checked_rate
from neuroenvs.spaces import QUATERNION
from neuroenvs.tasks.objective import Tracking
from neuroenvs.twins.twin import Twin

MOST_STEPS = 100_000

_STRETCH = 2 * WINDOW
_PLANNED = _STRETCH + 30  # Steps, so that a stretch does not end in a corner.
_OVERDRIVE = 2.5  # On a multisine, which is then clipped, so that it dwells at the limits.
_BUDGET = Budget(20, relative=1e-3)
_EFFORT, _SPEED_WEIGHT = 1e-3, 0.01  # Each at its limit, beside 1 on a position at its.


class Experiment(NamedTuple):
    """The result of `excite`.

    Attributes:
        actions: The actions (T, m) to play.
        states: The bare states (T + 1, ·) to keep near by feedback. They have no columns if neither
            a twin nor limits on the positions were given.
        dt: Seconds in one step.
    """

    actions: Array
    states: Array
    dt: float


def excite(
    twin: Twin | None = None,
    seconds: float = 60.0,
    *,
    max_action: ArrayLike | None = None,
    min_action: ArrayLike | None = None,
    lower: ArrayLike | None = None,
    upper: ArrayLike | None = None,
    max_speed: ArrayLike | None = None,
    max_rate: ArrayLike | None = None,
    last_action: ArrayLike | None = None,
    start: ArrayLike | None = None,
    dt: float | None = None,
    seed: int = 0,
) -> Experiment:
    """Design the next experiment to record, inside limits that are a number or one for each entry.

    With a twin, it is the motion that most lowers the variance of the twin's predictions, given
    the data that it has had. It aims at 90% of the limits, and from 200 steps on it ends at the
    start. The limits hold for the twin, so keep the machine near the states with feedback, and log
    the actions that were really applied.

    With no twin, the actions are a multisine and **nothing limits the motion**. With `lower`,
    `upper` and `max_speed`, the states are another multisine, for your own controller to follow.

    Args:
        twin: What is known so far. The limits default to the ranges of its data, and never pass its
            robot file's. An unusable twin gets only a warning, since new data is its cure.
        seconds: The length of the experiment, which is at most 100,000 steps.
        max_action: The highest action. It is needed if there is no twin.
        min_action: The lowest action, with the same default as in `plan`.
        lower: The lowest positions, or states if the twin is no mechanism.
        upper: The highest positions or states.
        max_speed: The largest size of a velocity.
        max_rate: The most that an action may change in a step. The default is no limit.
        last_action: What the first change is measured from. The default is zero, or for a twin's
            servos their place at the start. With no twin, give a servo's present target here.
        start: The positions at which it begins, at rest. The default is where the twin's data
            began, or else the middle of the limits.
        dt: Seconds in a step. It is needed if there is no twin.
        seed: The seed for the sines' frequencies and phases.
    """
    rng = np.random.default_rng(arrays.count("seed", seed, 0))
    seconds = arrays.positive("seconds", seconds)
    if twin is not None and not isinstance(twin, Twin):
        raise TypeError(f"twin must be a twin, as from `neuroenvs.load`, got {twin!r}")
    if twin is None and (dt is None or max_action is None):
        raise ValueError("dt and max_action must be given, since there is no twin")
    if twin is not None and not (twin.spec.actions and dt in (None, twin.dt)):
        raise ValueError(f"the twin must have actions, and dt must be its own, {twin.dt:g}")
    dt = twin.dt if twin else arrays.positive("dt", dt)
    steps = arrays.count("seconds over dt", round(seconds / dt), 2, MOST_STEPS)
    m = twin.spec.actions if twin else max(_size(min_action), _size(max_action))
    last = np.zeros(m) if last_action is None else np.atleast_1d(last_action)
    last = arrays.vector("last_action", last, m)
    if twin:
        twin.warn_if_unusable()
        region = Region.of(twin, m, lower, upper, max_speed, start)
        last = twin.idle(region.rest) if last_action is None else last
        limits = Limits.of(twin, min_action, max_action, max_rate, last_action=last)
        slew = None if limits.rate is None else Slew(limits.rate, last)
        return _Designer(twin, region, limits.actions, slew).experiment(steps, last, rng)
    bounds = action_box(m, min_action, max_action)
    rate = checked_rate(max_rate, bounds, last, strict=min_action is not None)
    states = np.zeros((steps + 1, 0))
    if any(given is not None for given in (lower, upper, max_speed, start)):
        positions = Region.of(None, m, lower, upper, max_speed, start).path(rng, steps + 1, dt)
        states = np.hstack([positions, np.gradient(positions, dt, axis=0)])
    swing = np.ptp(bounds, axis=0) / 2 * multisine(rng, steps, m)
    actions = (bounds.mean(axis=0) + swing).clip(*bounds)
    return Experiment(actions if rate is None else Slew(rate, last).clip(actions), states, dt)


def _size(limit: ArrayLike | None) -> int:
    return 0 if limit is None else np.size(limit)


@dataclass(frozen=True)
class _Designer:
    twin: Twin
    region: Region
    bounds: Array
    slew: Slew | None

    @cached_property
    def weights(self) -> Array:
        """On the distance from a goal. A quaternion is left to itself."""
        sizes = np.ptp(self.limits(1.0), axis=0) / 2
        speeds = np.arange(len(sizes)) >= len(self.region.start)
        return np.where(sizes > 0, sizes, np.inf) ** -2.0 * np.where(speeds, _SPEED_WEIGHT, 1.0)

    def limits(self, share: float) -> Array:
        limits = self.region.limits(share)
        if self.twin.spec.free_base:
            limits[:, QUATERNION] = [[-np.inf], [np.inf]]
        return limits

    def first_state(self) -> Array:
        """At rest, with any latent entries settled."""
        spec, x = self.twin.spec, self.twin.completed(self.region.rest).copy()
        if spec.latent:
            settled = equilibrium(self.twin, self.region.rest, self.bounds, np.ones(spec.bare))[0]
            x[spec.space.latents] = settled[spec.space.latents]
        return x

    def experiment(self, steps: int, last: Array, rng: np.random.Generator) -> Experiment:
        spec, information = self.twin.spec, Information(self.twin)
        states, actions = self.first_state()[None], last[None]
        while left := steps + 1 - len(states):
            track = partial(self.followed, states[-1], actions[-1], rng)
            slopes = SLOPES if left > _STRETCH or steps < 2 * _STRETCH else SLOPES[:0]
            found = [s for s in (track(self.goals(rng, x)) for x in slopes) if not s.excess]
            found = found or [track(np.tile(self.region.rest, (_PLANNED, 1)), stops=True)]
            if found[0].excess:
                raise ValueError(
                    "the twin cannot be kept between lower and upper and under max_speed: raise "
                    "max_action or max_rate, widen the limits, or choose another start"
                )
            runs = [np.vstack([states[-1], s.outputs[:, : spec.states]]) for s in found]
            offers = [
                information.offer(
                    x[:_STRETCH:WINDOW], s.actions[:_STRETCH].reshape(-1, WINDOW, spec.actions)
                )
                for x, s in zip(runs, found, strict=True)
            ]
            best, count = information.take(offers), left % _STRETCH or _STRETCH
            states = np.vstack([states, runs[best][1 : 1 + count]])
            actions = np.vstack([actions, found[best].actions[:count]])
        return Experiment(actions[1:], states[:, : spec.bare], spec.dt)

    def goals(self, rng: np.random.Generator, slope: float) -> Array:
        goals, k = np.tile(self.region.rest, (_PLANNED, 1)), len(self.region.start)
        path = self.region.wandering(rng, _PLANNED, slope, _OVERDRIVE)
        goals[:, :k] = np.where(self.weights[:k] > 0, path, self.region.rest[:k])
        return goals

    @np.errstate(all="ignore")
    def followed(
        self, x: Array, last: Array, rng: np.random.Generator, goals: Array, stops: bool = False
    ) -> Solution:
        """The plan that tracks some goals, with its excess over the whole limits."""
        spec, effort = self.twin.spec, _EFFORT / (np.abs(self.bounds).max(axis=0) ** 2 + 1e-12)
        weights = np.tile(self.weights, (_PLANNED, 1))
        if stops:  # Under a rate limit, a plan that hurries to its rest chatters about it.
            weights[:, spec.space.velocities] /= _SPEED_WEIGHT
            effort = effort / _SPEED_WEIGHT
        objective = Tracking(goals, weights, (), effort, spec.free_base)
        slew = self.slew and self.slew._replace(last=last)
        allowed = Limits(self.twin, self.bounds, self.limits(1.0), self.slew and self.slew.rate)
        problem = Problem(self.twin, x, objective, allowed.bounds(_PLANNED, last), slew)
        found = within(ilqr, self.limits(ROOM))(problem, _steadied(problem), _BUDGET, rng)
        bare = found.outputs[:, : spec.bare]
        excess = np.nan_to_num(np.abs(bare - bare.clip(*allowed.states)), nan=np.inf)
        return replace(found, excess=float(excess.max()))


def _steadied(problem: Problem) -> Array:
    """Actions under LQR about the start, since idle ones may let the system fall far."""
    steps = problem.bounds.shape[1]
    last = problem.slew.last if problem.slew else problem.model.idle(problem.start)
    outputs = np.zeros((steps, problem.model.spec.outputs))
    outputs[:, : len(problem.start)] = problem.start
    still = Solution(np.tile(last, (steps, 1)), outputs, 0.0)
    gains = feedback(replace(problem, stride=steps), still)
    return follow(
        replace(problem, slew=None), problem.states(still), gains, still.actions[None]
    ).actions

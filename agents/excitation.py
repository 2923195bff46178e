"""`excite`: the next experiment to record.

With a twin, the experiment grows by stretches. For each, iLQR follows several random multisines
inside the limits, and the one is kept that most lowers the variance of the twin's predictions,
given the prior on its parameters and the data that it has had. That is greedy I-optimal design.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neuroenvs import arrays
from neuroenvs.agents.constraints import within
from neuroenvs.agents.ilqr import feedback, follow, ilqr
from neuroenvs.agents.planning import action_bounds, checked_rate
from neuroenvs.agents.problem import Budget, Problem, Slew, Solution
from neuroenvs.arrays import Array
from neuroenvs.spaces import QUATERNION
from neuroenvs.tasks.objective import Tracking
from neuroenvs.twins.adaptation import Adaptable
from neuroenvs.twins.twin import Twin

MOST_STEPS = 100_000

_TONES = 24
_BAND = (0.002, 0.2)  # Of the multisine, in cycles a step.
_SLOPES = (0.3, 1.5)  # The least and the largest power of frequency by which its tones fall.
_ROOM = 0.9  # The share of the limits on the state that a design uses, as the twin may be wrong.
_STRETCH, _BEYOND = 100, 30  # Steps, and those planned after them so as not to end in a corner.
_CANDIDATES = 6
_BUDGET = Budget(6, relative=1e-2)
_EFFORT = 1e-3  # On an action at its limit, beside 1 on a position at its.
_PROBES = 40  # Steps of a stretch at which its information is measured.
_NOISE = 1e-3  # Of an entry's size, for a twin of exact data.


class Experiment(NamedTuple):
    """Actions (T, m) to play, and the bare states (T + 1, ·) for a servo to follow, if any."""

    actions: Array
    states: Array
    dt: float


def excite(
    twin: Twin | None = None,
    seconds: float = 60.0,
    *,
    max_action: ArrayLike | None = None,
    lower: ArrayLike | None = None,
    upper: ArrayLike | None = None,
    max_speed: ArrayLike | None = None,
    max_rate: ArrayLike | None = None,
    start: ArrayLike | None = None,
    dt: float | None = None,
    seed: int = 0,
) -> Experiment:
    """Design an experiment inside limits, each of which is a number or one for each entry.

    With no twin the actions are a multisine, and so are the states if `lower` and `upper` are
    given. Only a servo can then keep the rig inside those. With a twin the actions give the states.

    Args:
        twin: What is known so far. The limits default to the ranges of its data.
        seconds: The length of the experiment.
        max_action: The largest size of an action.
        lower: The lowest positions, or states if the twin is no mechanism.
        upper: The highest.
        max_speed: The largest size of a velocity.
        max_rate: The most that an action may change in a step, from zero at the start.
        start: The positions at which it begins, at rest. The default is where the twin's data
            began, or else the middle of the limits.
        dt: Seconds in a step, if there is no twin.
        seed: For the phases of the sines.
    """
    rng, seconds = (
        np.random.default_rng(arrays.count("seed", seed, 0)),
        arrays.positive("seconds", seconds),
    )
    if twin is not None and not isinstance(twin, Twin):
        raise TypeError(f"twin must be a twin, as from `neuroenvs.load`, got {twin!r}")
    if twin is None and (dt is None or max_action is None):
        raise ValueError("dt and max_action must be given, since there is no twin")
    if twin is not None and not (twin.spec.actions and dt in (None, twin.dt)):
        raise ValueError(f"the twin must have actions, and dt must be its own, {twin.dt:g}")
    dt = twin.dt if twin else arrays.positive("dt", dt)
    steps = arrays.count("seconds over dt", round(seconds / dt), 2, MOST_STEPS)
    m = twin.spec.actions if twin else arrays.floats("max_action", max_action).size
    bounds = (
        action_bounds(twin, None, max_action)
        if twin
        else np.outer([-1, 1], arrays.nonnegative("max_action", max_action, m))
    )
    slew = None if max_rate is None else Slew(checked_rate(max_rate, m), np.zeros(m))
    if twin is None and lower is None and upper is None:
        states = np.zeros((steps + 1, 0))
    else:
        region = _Region.of(twin, lower, upper, max_speed, start)
        if twin:
            return _designed(twin, region, bounds, slew, steps, rng)
        positions = region.path(rng, steps + 1, dt)
        states = np.hstack([positions, np.gradient(positions, dt, axis=0)])
    actions = bounds[1] * _multisine(rng, steps, m)
    return Experiment(slew.clip(actions) if slew else actions, states, dt)


def _multisine(rng: np.random.Generator, steps: int, count: int, slope: float = 0.5) -> Array:
    """Signals (steps, count) that reach ±1, with sizes that fall as this power of frequency."""
    edges = np.geomspace(*_BAND, _TONES + 1)[:, None]
    rates = rng.uniform(edges[:-1], edges[1:], (_TONES, count))
    phases, times = rng.random((_TONES, count)), np.arange(steps)[:, None]
    signals = sum(
        f**-slope * np.sin(2 * np.pi * (f * times + p)) for f, p in zip(rates, phases, strict=True)
    )
    return np.asarray(signals / np.abs(signals).max(axis=0))


@dataclass(frozen=True)
class _Region:
    """The limits (2, k) of the positions, those (·,) of the speeds, and the first positions."""

    positions: Array
    speeds: Array
    start: Array

    @classmethod
    def of(cls, twin: Twin | None, lower: Any, upper: Any, speed: Any, start: Any) -> "_Region":
        if twin:
            space, seen = twin.spec.space, twin.card.state_range
            k, n = space.positions.stop or twin.spec.bare, space.coordinates
            lower, upper = (seen[i, :k] if v is None else v for i, v in enumerate((lower, upper)))
            speed = np.abs(seen[:, space.velocities]).max(axis=0) if speed is None else speed
        elif lower is None or upper is None or speed is None:
            raise ValueError("lower, upper and max_speed must be given together, with no twin")
        else:
            k = n = max(map(np.size, (lower, upper, speed)))
        named = {"lower": lower, "upper": upper}
        box = np.stack(
            [
                arrays.vector(name, np.resize(v, k) if np.size(v) == 1 else v, k)
                for name, v in named.items()
            ]
        )
        if (box[0] > box[1]).any():
            raise ValueError(f"lower must not exceed upper, got {box[0]} and {box[1]}")
        usual = twin.card.starts[0, :k] if twin else box.mean(axis=0)
        usual = np.where((box[0] <= usual) & (usual <= box[1]), usual, box.mean(axis=0))
        first = (
            usual if start is None else arrays.vector("start", np.atleast_1d(start), k, k + n)[:k]
        )
        if ((first < box[0]) | (first > box[1])).any():
            raise ValueError(f"start must lie between lower and upper, got {first}")
        return cls(box, arrays.nonnegative("max_speed", speed, n), first)

    def path(self, rng: np.random.Generator, rows: int, dt: float) -> Array:
        """A multisine of positions, which leaves the start from rest and returns to it."""
        ends = np.minimum(np.arange(rows), np.arange(rows)[::-1]) / min(rows / 2, _STRETCH)
        fade = np.sin(np.pi / 2 * np.minimum(ends, 1))[:, None] ** 2
        for slope in np.linspace(
            *_SLOPES, _CANDIDATES
        ):  # The quickest that fits, or a smaller one.
            moves = fade * (self.wandering(rng, rows, slope) - self.start)
            room = _ROOM * self.speeds * dt / (np.abs(np.diff(moves, axis=0)).max(axis=0) + 1e-12)
            if room.min() > 1:
                break
        return np.asarray(self.start + moves * np.minimum(1, room))

    def wandering(self, rng: np.random.Generator, rows: int, slope: float) -> Array:
        """A multisine that spans most of the positions."""
        swing = _multisine(rng, rows, len(self.start), slope) * np.ptp(self.positions, axis=0) / 2
        return np.asarray(self.positions.mean(axis=0) + _ROOM * swing)

    def limits(self, share: float) -> Array:
        """Those (2, ·) of a bare state, narrowed to a share but never past the start."""
        middle = self.positions.mean(axis=0)
        low, high = middle + share * (self.positions - middle)
        box = np.stack([np.minimum(low, self.start), np.maximum(high, self.start)])
        return np.hstack([box, np.outer([-share, share], self.speeds)])


class _Knowledge:
    """The information on a twin's parameters, in units of their prior."""

    def __init__(self, twin: Any) -> None:
        self._twin, self._adaptable = twin, Adaptable(twin, twin.leeway())
        spectrum, axes = np.linalg.eigh(self._adaptable.prior)
        self._root, card = axes * np.sqrt(np.abs(spectrum)), twin.card
        self._noise = _NOISE * np.ptp(card.state_range, axis=0) + 1e-12
        if card.noise is not None and not twin.spec.free_base:
            self._noise = card.noise
        self.held, self.wanted = np.eye(len(axes)), np.zeros_like(axes)
        if card.sample:
            x, u = (arrays.thinned(rows, 25 * _PROBES) for rows in card.sample.transitions()[:2])
            self.held += card.steps * self.of(twin.spec.complete(x, u), u)

    def of(self, states: Array, actions: Array) -> Array:
        """That in one of these steps, on average."""
        spec, places = self._twin.spec, self._adaptable.places
        if not len(places):
            return np.zeros((0, 0))
        slopes = self._twin.sensitivities(
            states, actions[:, None], spec.states + spec.actions + places
        )
        rows = np.concatenate(slopes[:, 0, : spec.bare] / self._noise[:, None]) @ self._root
        return np.nan_to_num(rows.T @ rows) / len(states)

    def best(self, offers: list[Array]) -> int:
        """Take in the offer that leaves the least variance, over all motion offered so far."""
        self.wanted += sum(offers)
        left = [np.trace(np.linalg.solve(self.held + offer, self.wanted)) for offer in offers]
        self.held += offers[choice := int(np.argmin(left))]
        return choice


def _designed(
    twin: Twin,
    region: _Region,
    bounds: Array,
    slew: Slew | None,
    steps: int,
    rng: np.random.Generator,
) -> Experiment:
    spec, k, knowledge = twin.spec, len(region.start), _Knowledge(twin)
    inner, outer, rest = region.limits(_ROOM), region.limits(1.0), np.zeros(spec.bare)
    rest[:k], sizes = region.start, np.ptp(outer, axis=0) / 2
    weights = np.where(sizes > 0, sizes, np.inf) ** -2.0 * np.where(
        np.arange(spec.bare) < k, 1, 0.1
    )
    if spec.free_base:
        inner[:, QUATERNION] = outer[:, QUATERNION] = [[-np.inf], [np.inf]]
        weights[QUATERNION] = 0.0
    planner, effort = within(ilqr, inner), _EFFORT / (np.abs(bounds).max(axis=0) ** 2 + 1e-12)
    states, actions, length = (
        [spec.complete(rest)[None]],
        [np.zeros((1, spec.actions))],
        _STRETCH + _BEYOND,
    )

    def following(goals: Array) -> Solution:
        objective = Tracking(goals, np.tile(weights, (length, 1)), (), effort, spec.free_base)
        limit = slew and slew._replace(last=actions[-1][-1])
        problem = Problem(twin, states[-1][-1], objective, bounds[:, None].repeat(length, 1), limit)
        found = planner(problem, _steadied(problem), _BUDGET, rng)
        bare = found.outputs[:, : spec.bare]
        return replace(
            found, excess=float(np.nan_to_num(np.abs(bare - bare.clip(*outer)), nan=np.inf).max())
        )

    for left in range(steps, 0, -_STRETCH):
        goals = np.tile(rest, (_CANDIDATES * (left > _STRETCH or left == steps), length, 1))
        for rows, slope in zip(goals, np.linspace(*_SLOPES, len(goals)), strict=True):
            rows[:, :k] = np.where(weights[:k] > 0, region.wandering(rng, length, slope), rest[:k])
        with np.errstate(all="ignore"):
            offers = [found for found in map(following, goals) if not found.excess]
            offers = offers or [following(np.tile(rest, (length, 1)))]
        if offers[0].excess:
            raise ValueError(
                "the twin cannot be kept between lower and upper and under max_speed with such "
                "actions: raise max_action or max_rate, widen the limits, or choose another start"
            )
        probes = np.linspace(0, _STRETCH - 2, _PROBES).astype(int)
        gains = [
            _STRETCH * knowledge.of(s.outputs[probes, : spec.states], s.actions[probes + 1])
            for s in offers
        ]
        chosen = offers[knowledge.best(gains)]
        states.append(chosen.outputs[: min(left, _STRETCH), : spec.states])
        actions.append(chosen.actions[: min(left, _STRETCH)])
    return Experiment(np.concatenate(actions[1:]), np.concatenate(states)[:, : spec.bare], twin.dt)


def _steadied(problem: Problem) -> Array:
    """Actions under LQR about the start, since idle ones may let the system fall far."""
    steps, m = problem.bounds.shape[1:]
    last = problem.slew.last if problem.slew else np.zeros(m)
    outputs = np.zeros((steps, problem.model.spec.outputs))
    outputs[:, : len(problem.start)] = problem.start
    still = Solution(np.tile(last, (steps, 1)), outputs, 0.0)
    gains = feedback(replace(problem, stride=steps), still)
    return follow(
        replace(problem, slew=None), problem.states(still), gains, still.actions[None]
    ).actions

"""A clone whose dynamics are those of a walker that was found in the original's steps."""

from collections.abc import Callable
from typing import Self

import numpy as np
from torch import Tensor

from neuroenvs.arrays import Array, spread
from neuroenvs.cloning import geometry
from neuroenvs.cloning.networks import recent_rows
from neuroenvs.cloning.rewards import sparse_fit
from neuroenvs.cloning.settings import SETTINGS
from neuroenvs.cloning.world import World
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.identification.job import NoFitError
from neuroenvs.identification.walkers.observations import clipping, paired
from neuroenvs.identification.walkers.planar import Identification
from neuroenvs.identification.walkers.search import flights
from neuroenvs.identification.walkers.steps import Steps
from neuroenvs.models.bodies.ensemble import REWARDS
from neuroenvs.models.bodies.observed import Arrangement, Observed, reward_terms
from neuroenvs.models.bodies.walker import FAR, Walker
from neuroenvs.spaces import REWARD
from neuroenvs.symbolic.tensors import to_array
from neuroenvs.trust.limits import LIMITS
from neuroenvs.twins.card import Original
from neuroenvs.twins.twin import Twin

Report = Callable[[float], object]


class Physics(World):
    """A walker as the model of an original. It reports the error of each iteration of a fit."""

    lasts = True

    def __init__(
        self,
        walker: Twin[Walker],
        arrangement: Arrangement,
        original: Original,
        device: str,
        report: Report,
    ) -> None:
        self._walker, self._arrangement, self._report = walker, arrangement, report
        self._limits, self.device, self._fitted = original.observations.limits, device, 0
        self._polished = False

    @classmethod
    def of(cls, clone: Twin[Observed], device: str, report: Report) -> Self:
        """The physics that an earlier clone holds."""
        assert clone.card.original
        walker = clone.body.physics
        twin = Twin(walker.spec(clone.dt, clone.spec.actions), walker)
        return cls(twin, clone.body.arrangement, clone.card.original, device, report)

    @classmethod
    @np.errstate(all="ignore")
    def found(
        cls,
        data: Trajectories,
        original: Original,
        rng: np.random.Generator,
        device: str,
        report: Report,
    ) -> Self:
        """The walker that explains the steps, or a NoFitError that says why there is none."""
        pairs = original.observations.plain and original.actions.plain and paired(data)
        if not pairs:
            raise NoFitError(
                "the observation is not the positions and velocities of a planar walker"
            )
        if not (flown := flights(data, pairs, rng)):
            raise NoFitError("no planar tree of links explains a free flight in its steps")
        walker, flight = (fit := Identification(rng, report)).in_flight(flown, data)
        walker = fit.on_ground(walker, Steps.of(data, flight.arrangement))
        world = cls(walker, flight.arrangement, original, device, report)
        world.take(data)
        world._fitted = data.steps
        if objection := world._objection():
            raise NoFitError(objection)
        return world

    def take(self, data: Trajectories) -> None:
        self._data, self._steps = data, Steps.of(data, self._arrangement)
        self._refresh()

    @np.errstate(all="ignore")
    def train(self, rates: Array, rng: np.random.Generator) -> None:
        """A fit is due once the data has grown, or sooner if it misses the new steps badly."""
        misses, count, last = self._misses, len(self._misses), rates[-1] < 1 and not self._polished
        new = misses[self._fitted :]
        worse = new.sum() > SETTINGS.surprise * np.median(misses) * len(new)
        if worse or last or count > SETTINGS.growth * self._fitted:
            # A stop or a sphere that few steps show would be lost if none of those were drawn.
            rows = (
                np.argsort(-misses)[: SETTINGS.worst_rows],
                self._steps.extremes(self._walker.body),
            )
            steps = self._steps[
                np.union1d(np.hstack(rows), recent_rows(count, SETTINGS.fitted_rows, rng))
            ]
            fit = Identification(rng, self._report)
            walker = fit.further(self._walker, steps) if count > self._fitted else self._walker
            self._walker = fit.polished(walker, steps) if last else walker
            self._fitted, self._polished = count, self._polished or last
            self._refresh()

    def step(self, x: Tensor, u: Tensor, draws: Tensor | None = None) -> Tensor:
        return self.tensor(self._outputs(to_array(x).T, to_array(u).T))

    def body(self, unseen: Trajectories) -> Observed:
        x, u, after = unseen.transitions()
        out, scales = self._outputs(x, u), self._clone.body["scales"]
        errors = np.c_[
            out[:, : x.shape[1]] - after, out[:, REWARD] - np.concatenate(unseen.rewards or [])
        ]
        sizes = SETTINGS.deviation * np.median(np.abs(errors), axis=0)
        return self._clone.body.changed(noise=np.append(sizes, 0) / scales)

    def _outputs(self, states: Array, actions: Array) -> Array:
        outputs = self._clone.outputs(self._clone.completed(states), actions[:, None])[:, 0]
        return np.nan_to_num(outputs, nan=FAR, posinf=FAR, neginf=FAR)

    @np.errstate(all="ignore")
    def _refresh(self) -> None:
        """Make the clone of the walker as it is now, with the data's reward and endings."""
        data, entries, walker = self._data, self._arrangement.entries, self._walker.body
        (before, actions, after), states = data.transitions(), np.concatenate(data.states)
        rewards, ended = np.concatenate(data.rewards or []), np.concatenate(data.terminations or [])
        bounds, n = clipping(data, [*entries[len(entries) // 2 :]]), before.shape[1]
        self._misses, speeds = self._steps.checked(self._walker)
        terms = reward_terms(lambda *parts: np.vstack(parts), speeds, after.T, actions.T, np.abs).T
        weights = sparse_fit(terms[~ended], rewards[~ended])
        # Physics holds outside the data. But a stop may lie there, or an ending.
        margins = np.full((2, n), FAR)
        margins[:, [*entries[3 : len(entries) // 2]]] = SETTINGS.unseen_stops
        if ended.any():
            margins[:, [*entries[1:3]]] = SETTINGS.unseen_endings
            margins[1, entries[1]] = SETTINGS.unseen_ceiling
        tables = geometry.extent(states, margins) | {"walls": geometry.walls(after, ended)[0]}
        tables |= dict(zip(("low", "high"), bounds.clip(*self._limits), strict=True))
        tables |= {
            "scales": spread(np.c_[after - before, rewards, rewards]),
            "noise": np.zeros(n + REWARDS),
            "reward": weights,
            "bonus": np.median((rewards - terms @ weights)[ended], keepdims=True)
            if ended.any()
            else np.zeros(1),
            "error": np.median(self._misses, keepdims=True),
        }
        clipped = tuple(np.flatnonzero(np.isfinite(bounds[0])).tolist())
        body = Observed(
            walker.structure, self._arrangement, clipped, values={**walker.values, **tables}
        )
        self.spec = body.spec(data.dt, actions.shape[1])
        self._clone = Twin(self.spec, body)

    def _objection(self) -> str:
        data, usual = self._data, float(np.median(self._misses))
        rewards, ended = np.concatenate(data.rewards or []), np.concatenate(data.terminations or [])
        out = self._outputs(*data.transitions()[:2])
        missed = np.abs(out[:, REWARD] - rewards)[~ended].mean()
        if not usual < SETTINGS.explained:
            return f"the best walker that was found misses {usual:.0%} of a usual step"
        if not missed <= LIMITS.good_reward * rewards.std() + 1e-9:
            return "the reward is no sum of a walker's plain terms (reward= gives another)"
        unexplained = np.sum(ended != geometry.walls(data.transitions()[2], ended)[1])
        if unexplained > ended.sum() / 2 + LIMITS.wrong_endings[0]:
            return "no bounds on a walker's state explain the endings (terminated= gives others)"
        return ""

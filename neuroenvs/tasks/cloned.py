"""The task of a clone that knows what it does not know, and what a planner maximises in it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neuroenvs.arrays import Array, Flags, thinned
from neuroenvs.models.bodies.ensemble import Cloned
from neuroenvs.spaces import BONUS, DOUBT, EXCESS, REWARD, TERMINATION
from neuroenvs.tasks.learned import LearnedTask
from neuroenvs.tasks.objective import Expansion
from neuroenvs.tasks.task import Outcome
from neuroenvs.tasks.texts import Texts
from neuroenvs.twins.twin import Twin

_REASONS = np.array(
    ["", "the ensemble's members disagree", "the state left the data"], object
).view(Texts)
_VALUED = 2000  # Of the data's states.


def _lost(outputs: Array) -> Flags:
    return np.asarray(np.maximum(outputs[:, DOUBT], outputs[:, EXCESS]) > 1)


class ClonedTask(LearnedTask):
    """It truncates an episode where the clone is lost, at a forfeit.

    That is the worst return less the best value, since learners add a value back at a truncation.
    """

    def __init__(self, twin: Twin[Cloned]) -> None:
        super().__init__(twin.card, twin.spec.latent)
        assert twin.policy
        assert twin.data
        self._n = twin.spec.bare
        self._staying = np.concatenate(twin.data.rewards or []).mean() / (1 - twin.policy.discount)
        values = twin.policy.evaluate(thinned(np.concatenate(twin.data.states), _VALUED))[1]
        self._forfeit = twin.policy.worst - values.max(initial=0)

    def truncated(self, outputs: Array, diverged: Flags) -> Flags:
        return diverged | _lost(outputs) | self._past_extent(outputs)

    def _past_extent(self, outputs: Array) -> Flags:
        """Where the original itself truncates. That costs no forfeit."""
        if (extent := self._original.extent) is None:
            return np.zeros(len(outputs), bool)
        states = outputs[:, : self._n]
        return np.asarray(((states < extent[0]) | (states > extent[1])).any(axis=1))

    def _judge(self, outputs: Array, actions: Array, targets: Array, outcome: Outcome) -> None:
        """Where it is lost, an ending counts only if it is worse than going on."""
        outcome.observations[:] = outputs[:, : self._n].reshape(outcome.observations.shape)
        lost = _lost(outputs) & ~self._past_extent(outputs)
        false_win = lost & (outputs[:, BONUS] > self._staying)
        outcome.terminated[:] = (outputs[:, TERMINATION] > 0) & ~false_win
        outcome.rewards[:] = outputs[:, REWARD] + outputs[:, BONUS] * outcome.terminated
        outcome.rewards[lost & ~outcome.terminated] = self._forfeit

    def info(self, outputs: Array, outcome: Outcome) -> dict[str, NDArray[Any]]:
        causes = np.where(outputs[:, EXCESS] > 1, 2, outputs[:, DOUBT] > 1)
        return {"reason": _REASONS[causes * ~self._past_extent(outputs)]}


@dataclass(frozen=True)
class GuidedReturn:
    """Minus the return of a guided rollout with the value at its end, plus effort · nudges²."""

    effort: float

    def costs(self, outputs: Array, actions: Array) -> Array:
        values, rewards, going = np.moveaxis(outputs[..., -3:], -1, 0)
        reached = going.cumprod(axis=1)
        earned = rewards[:, 0] + (reached * np.c_[rewards[:, 1:], values[:, -1]]).sum(axis=1)
        costs = self.effort * np.square(actions).sum(axis=(1, 2)) - earned
        return np.where(np.isfinite(costs), costs, np.inf)

    def expand(self, outputs: Array, actions: Array) -> Expansion:
        (values, rewards, going), slopes = outputs[:, -3:].T, np.zeros_like(outputs)
        reached, later = np.append(1.0, going.cumprod()), values[-1]
        slopes[-1, -3], slopes[:, -2] = -reached[-1], -reached[:-1]
        for t in reversed(range(len(outputs))):
            slopes[t, -1], later = -reached[t] * later, rewards[t] + going[t] * later
        by_action = np.full_like(actions, 2 * self.effort)
        return Expansion(slopes, np.zeros_like(outputs), by_action * actions, by_action)

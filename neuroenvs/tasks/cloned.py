"""The task of a clone that truncates where it cannot be trusted, and its planner's objective."""

from dataclasses import dataclass
from typing import Any

import casadi
import numpy as np

from neuroenvs.arrays import Array, thinned, unbounded
from neuroenvs.models.bodies.ensemble import Cloned
from neuroenvs.spaces import BONUS, DISAGREEMENT, EXCESS, REWARD, TERMINATION
from neuroenvs.symbolic.equation import Parameters
from neuroenvs.symbolic.graph import Number, both, where
from neuroenvs.tasks.learned import LearnedTask
from neuroenvs.tasks.objective import Expansion
from neuroenvs.tasks.task import Judge, Outcome
from neuroenvs.tasks.texts import Texts
from neuroenvs.twins.twin import Twin

_REASONS = np.array(
    ["", "the ensemble's members disagree", "the state left the data"], object
).view(Texts)
_VALUED = 2000  # Of the data's states.


@dataclass(frozen=True)
class _Guarded(Judge):
    numbers, texts = ("reason",), {"reason": _REASONS}

    def __call__(self, p: Parameters, outputs: Number, action: Number, target: Number) -> Outcome:
        """Where it is lost, an ending counts only if it is worse than going on.

        Past the extent, the original itself truncates, and that costs no forfeit.
        """
        x, bonus = outputs[: self.size], outputs[BONUS]
        past = casadi.sum1((x < p["extent"][0]) + (x > p["extent"][1])) > 0
        reason = where(past, 0, where(outputs[EXCESS] > 1, 2, outputs[DISAGREEMENT] > 1))
        ends = where(both(reason, bonus > p["staying"].value), 0, outputs[TERMINATION] > 0)
        going = where(reason, p["forfeit"].value, outputs[REWARD])
        return Outcome(
            x, where(ends, outputs[REWARD] + bonus, going), ends, past + reason, (reason,)
        )


class ClonedTask(LearnedTask):
    """It truncates an episode where the clone is lost, at a forfeit.

    That is the worst return less the best value, since learners add a value back at a truncation.
    """

    def __init__(self, twin: Twin[Cloned]) -> None:
        super().__init__(twin.card, twin.spec)
        assert twin.policy
        assert twin.data
        self._staying = np.concatenate(twin.data.rewards or []).mean() / (1 - twin.policy.discount)
        values = twin.policy.evaluate(thinned(np.concatenate(twin.data.states), _VALUED))[1]
        self._forfeit = twin.policy.worst - values.max(initial=0)

    @property
    def judge(self) -> Judge:
        return _Guarded(self.spec, self.spec.bare)

    @property
    def values(self) -> dict[str, Any]:
        extent = self._original.extent
        extent = unbounded(self.spec.bare) if extent is None else extent
        return {"extent": extent, "staying": self._staying, "forfeit": self._forfeit}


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
        (values, rewards, going), gradient = outputs[:, -3:].T, np.zeros_like(outputs)
        reached, later = np.append(1.0, going.cumprod()), values[-1]
        gradient[-1, -3], gradient[:, -2] = -reached[-1], -reached[:-1]
        for t in reversed(range(len(outputs))):
            gradient[t, -1], later = -reached[t] * later, rewards[t] + going[t] * later
        by_action = np.full_like(actions, 2 * self.effort)
        return Expansion(gradient, np.zeros_like(outputs), by_action * actions, by_action)

"""The task of a clone, whose state is the observation. As it stands, it is that of format 1,
which has no policy and no doubts."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray
from scipy.special import expit

from neuroenvs.arrays import Array
from neuroenvs.data.coding import Coding
from neuroenvs.spaces import REWARD, TERMINATION
from neuroenvs.tasks.objective import Expansion
from neuroenvs.tasks.task import Judge, Outcome, Task, check_options, rows_option
from neuroenvs.twins.card import Card

_LARGEST = 1e6  # State, in units of the largest in the data.
_DISCOUNT = 0.997  # On a prize, at each step. Without it, a receding plan would put off winning.


@dataclass(frozen=True)
class LearnedReturn:
    """Minus the expected rewards and prize, plus weights · (x − centre)² at every step."""

    centre: Array
    weights: Array
    reach: Array  # Of the actions.
    prize: float

    def costs(self, outputs: Array, actions: Array) -> Array:
        earned = (self._survival(outputs) * (outputs[..., REWARD] + self._winnings(outputs))).sum(
            axis=1
        )
        costs = (np.square(outputs[..., :REWARD] - self.centre) @ self.weights).sum(axis=1) - earned
        return np.where(np.isfinite(costs), costs, np.inf)

    def expand(self, outputs: Array, actions: Array) -> Expansion:
        survival, winnings = self._survival(outputs), self._winnings(outputs)
        earned, ending = survival * (outputs[:, REWARD] + winnings), expit(outputs[:, TERMINATION])
        at_stake = earned[::-1].cumsum()[::-1] - earned
        pull = 2 * self.weights * (outputs[:, :REWARD] - self.centre)
        by_logit = at_stake * ending - survival * winnings * (1 - ending)
        slopes = np.column_stack([pull, -survival, by_logit])
        curvatures = np.tile(np.append(2 * self.weights, [0.0, 0.0]), (len(outputs), 1))
        # The reward's curvature is unknown. This lets its spread move an action across its range.
        stiffness = (np.ptp(outputs[:, REWARD]) + 1e-3) / self.reach**2
        return Expansion(
            slopes, curvatures, np.zeros_like(actions), stiffness * np.ones_like(actions)
        )

    def _winnings(self, outputs: Array) -> Array:
        """The prize that each step is expected to win, if it is taken."""
        return (
            self.prize
            * _DISCOUNT ** np.arange(outputs.shape[-2])
            * expit(outputs[..., TERMINATION])
        )

    @staticmethod
    def _survival(outputs: Array) -> Array:
        """The probability that each step is taken at all."""
        survival = np.ones(outputs.shape[:-1])
        survival[..., 1:] = expit(-outputs[..., :-1, TERMINATION]).cumprod(axis=-1)
        return survival


class LearnedTask(Task):
    """Built from a clone's card. Its spaces are the boxes of its `codings`."""

    draws = 1

    def __init__(self, card: Card) -> None:
        assert card.original
        self._original, self._starts, self.prize = card.original, card.starts, card.original.prize
        self.max_action = np.ones(card.action_range.shape[1])
        self.max_state = _LARGEST * (1 + np.abs(card.state_range).max(axis=0))

    def codings(self) -> tuple[Coding, Coding]:
        return copy.deepcopy((self._original.observations, self._original.actions))

    def spaces(self) -> tuple[Box, Box]:
        observations, actions = self.codings()
        return observations.box, actions.box

    def begin(self, draws: Array, options: dict[str, Any]) -> tuple[Array, Array]:
        check_options(options, "state")
        starts, (low, high) = self._starts, self._original.observations.limits
        if options.get("state") is None:
            states = starts[(draws[:, 0] * len(starts)).astype(int)]
        elif not (
            (low <= (states := rows_option(options, "state", len(draws), len(low))))
            & (states <= high)
        ).all():
            raise ValueError(f"state must lie in the observation space, from {low} to {high}")
        return states, np.zeros((len(draws), 0))

    def judge(self, rows: int) -> Judge:
        return self._judge

    def _judge(self, outputs: Array, actions: Array, targets: Array, outcome: Outcome) -> None:
        outcome.observations[:] = outputs[:, :REWARD].reshape(outcome.observations.shape)
        outcome.terminated[:] = outputs[:, TERMINATION] > 0
        outcome.rewards[:] = outputs[:, REWARD] + self.prize * outcome.terminated

    def info(self, outputs: Array, outcome: Outcome) -> dict[str, NDArray[Any]]:
        return {}

    def decode(self, observation: Array) -> tuple[Array, Array]:
        return observation, np.zeros(0)

    def aim(self, target: Any) -> Array:
        if target is not None:
            raise ValueError("a clone keeps its original's task, so it takes no target")
        return np.zeros(0)

    def objective(self, target: Array, steps: int) -> LearnedReturn:
        assert self._original.safe_state is not None, "only format 1 is planned without a policy"
        reach = np.diff(self._original.actions.limits, axis=0)[0] / 2 + 1e-12
        centre, weights = self._original.safe_state
        return LearnedReturn(centre, weights, reach, self.prize)

"""The task of a clone, whose state is the observation and whose signals are its reward and end."""

import copy
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from neuroenvs.arrays import Array
from neuroenvs.data.coding import Coding
from neuroenvs.spaces import REWARD, TERMINATION
from neuroenvs.tasks.task import Judge, Outcome, Task, check_options, rows_option
from neuroenvs.twins.card import Card

_LARGEST = 1e6  # State, in units of the largest in the data.


class LearnedTask(Task):
    """Built from a clone's card. Its spaces are the boxes of its `codings`."""

    draws = 1

    def __init__(self, card: Card, latent: int = 0) -> None:
        assert card.original
        self._original, self._starts, self.prize = card.original, card.starts, card.original.prize
        self.max_action = np.ones(card.action_range.shape[1])
        self.max_state = _LARGEST * (1 + np.pad(np.abs(card.state_range).max(axis=0), (0, latent)))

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
        return np.pad(states, ((0, 0), (0, len(self.max_state) - len(low)))), np.zeros(
            (len(draws), 0)
        )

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

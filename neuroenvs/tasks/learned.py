"""The task of a clone, whose state is the observation and whose signals are its reward and end."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from neuroenvs.arrays import Array
from neuroenvs.data.coding import Coding
from neuroenvs.spaces import REWARD, TERMINATION, Spec
from neuroenvs.symbolic.equation import Parameters
from neuroenvs.symbolic.graph import Number
from neuroenvs.tasks.task import Judge, Outcome, Task, check_options, rows_option
from neuroenvs.twins.card import Card

_LARGEST = 1e6  # State, in units of the largest in the data.


@dataclass(frozen=True)
class _Signals(Judge):
    def __call__(self, p: Parameters, outputs: Number, action: Number, target: Number) -> Outcome:
        ends = outputs[TERMINATION] > 0
        return Outcome(outputs[: self.size], outputs[REWARD] + p["prize"].value * ends, ends)


class LearnedTask(Task):
    """Built from a clone's card. Its spaces are the boxes of its `codings`."""

    draws = 1

    def __init__(self, card: Card, spec: Spec) -> None:
        assert card.original
        self.spec, latent = spec, spec.latent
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
        else:
            states = rows_option(options, "state", len(draws), len(low))
            if ((states < low) | (states > high)).any():
                raise ValueError(f"state must lie in the observation space, from {low} to {high}")
        return self.spec.complete(states), np.zeros((len(draws), 0))

    @property
    def judge(self) -> Judge:
        return _Signals(self.spec, self.spec.bare)

    @property
    def values(self) -> dict[str, Any]:
        return {"prize": self.prize}

    def decode(self, observation: Array) -> tuple[Array, Array]:
        return observation, np.zeros(0)

    def aim(self, target: Any) -> Array:
        if target is not None:
            raise ValueError("a clone keeps its original's task, so it takes no target")
        return np.zeros(0)

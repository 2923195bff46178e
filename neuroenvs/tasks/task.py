"""What environments and agents need to know about a task. Methods work on B rows at once."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from neuroenvs import arrays
from neuroenvs.arrays import Array, Flags
from neuroenvs.data.coding import Coding


class Outcome(NamedTuple):
    """The arrays that a `Judge` fills."""

    observations: NDArray[Any]
    rewards: Array
    distances: Array
    terminated: Flags


Judge: TypeAlias = Callable[[Array, Array, Array, Outcome], None]
"""Fills the outcome of steps, given their outputs (B, n + k), physical actions and targets."""


class Task(ABC):
    """Starts, observations and rewards for states of size n, and targets of any size.

    Attributes:
        max_action: (m,), the physical value of action 1.
        max_state: (n,). A state past it has diverged.
        draws: How many uniform random numbers a reset takes.
    """

    max_action: Array
    max_state: Array
    draws: int

    @abstractmethod
    def spaces(self) -> tuple[Box, Box]:
        """A new observation space and a new action space."""

    @abstractmethod
    def begin(self, draws: Array, options: dict[str, Any]) -> tuple[Array, Array]:
        """Start states and targets, from uniform `draws` (B, draws) and the options of `reset`."""

    @abstractmethod
    def judge(self, rows: int) -> Judge:
        """The task's observations and rewards, in a form that suits about this many rows."""

    @abstractmethod
    def info(self, outputs: Array, outcome: Outcome) -> dict[str, NDArray[Any]]:
        """The task's entries of `info`, as new arrays."""

    @abstractmethod
    def decode(self, observation: Array) -> tuple[Array, Array]:
        """The state and the target in an observation."""

    @abstractmethod
    def aim(self, target: Any) -> Array:
        """A user's target, checked, or for None the task's own."""

    def codings(self) -> tuple[Coding, Coding]:
        """How the env's own observations and actions stand for members of the `spaces`."""
        observations, actions = self.spaces()
        return Coding(observations, "observation"), Coding(actions, "action")

    def truncated(self, outputs: Array, diverged: Flags) -> Flags:
        """Whether the steps with these outputs cut their episodes short."""
        return diverged

    def unwrap(self, state: Array, near: Array) -> Array:
        """The same state, with angles that repeat moved by whole turns to be close to `near`."""
        return state

    def limits(self) -> Array:
        """What an env clips its actions to, (2, m)."""
        space = self.spaces()[1]
        return np.stack([space.low.ravel(), space.high.ravel()])

    def bounds(self) -> Array:
        """The lowest and the highest physical actions (2, m) that an agent may give."""
        return self.limits() * self.max_action


def rows_option(options: dict[str, Any], name: str, rows: int, *sizes: int) -> Array:
    """An option of `reset` that is one vector, or one for each row."""
    value = arrays.finite(name, options[name])
    if value.ndim == 2 and len(value) == rows and value.shape[1] in sizes:
        return value
    return np.tile(arrays.vector(name, value, *sizes), (rows, 1))


def check_options(options: dict[str, Any], *known: str) -> None:
    """Refuse options of `reset` that the task does not have."""
    for name in options:
        arrays.choice("each key of options", name, known)

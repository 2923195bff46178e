"""What environments and agents need to know about a task. Methods work on B rows at once."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from neuroenvs import arrays
from neuroenvs.arrays import Array
from neuroenvs.data.coding import Coding
from neuroenvs.spaces import Spec
from neuroenvs.symbolic.equation import Parameters
from neuroenvs.symbolic.graph import Number


class Outcome(NamedTuple):
    """What a `Judge` makes of a step. The `numbers` and the `flags` are entries of `info`."""

    observation: Number
    reward: Number
    terminated: Number = 0
    truncated: Number = 0
    numbers: tuple[Number, ...] = ()
    flags: tuple[Number, ...] = ()


@dataclass(frozen=True)
class Judge(ABC):
    """The equation of a task's observations, rewards and endings. Equal ones share their kernels.

    Attributes:
        size: That of an observation.
        numbers: With `flags`, the names of those of an `Outcome`.
        texts: For some of the numbers, the texts that they count through.
    """

    spec: Spec
    size: int
    numbers: ClassVar[tuple[str, ...]] = ()
    flags: ClassVar[tuple[str, ...]] = ()
    texts: ClassVar[Mapping[str, NDArray[Any]]] = {}

    @abstractmethod
    def __call__(self, p: Parameters, outputs: Number, action: Number, target: Number) -> Outcome:
        """From the task's `values`, a step's outputs, its physical action, and the target."""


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

    @property
    @abstractmethod
    def judge(self) -> Judge:
        """The form of its observations, rewards and endings."""

    @property
    @abstractmethod
    def values(self) -> dict[str, Any]:
        """The numbers in those, by name."""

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

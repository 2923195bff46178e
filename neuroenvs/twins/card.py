"""What a twin knows about itself: where it came from, where it was trained, and how well it did."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Required, Self, TypedDict

import numpy as np
from gymnasium.spaces import Box

from neuroenvs import arrays
from neuroenvs.arrays import Array
from neuroenvs.data.origin import Origin
from neuroenvs.storage import Tensors

_JSON = ("model", "seed", "steps", "errors", "source", "trust", "verdict", "reasons")
_TABLES = ("state_range", "action_range", "starts", "noise")
_TABLES += ("error_quantiles", "error_weights", "landmarks")  # type: ignore[assignment]
_SPACES = ("observation_space", "action_space")


class Errors(TypedDict, total=False):
    """The strict error on held-out data, and whether the fit was cut short."""

    strict: Required[float]
    interrupted: bool
    diverged: bool


@dataclass(frozen=True, eq=False)
class Original:
    """What a clone keeps of the env that it stands in for.

    Attributes:
        prize: What a step that terminates earns on top of the twin's reward.
        safe_state: (2, n), a state that the planner leans towards, and the weights of that pull.
    """

    id: str | None
    episode_steps: int | None
    prize: float
    observation_space: Box
    action_space: Box
    safe_state: Array


def box_limits(space: Box) -> Array:
    """The rows of a space's lows and highs."""
    return np.stack([space.low.ravel(), space.high.ravel()]).astype(float)


@dataclass(frozen=True, eq=False)
class Card:
    """A twin's record.

    Attributes:
        model: The name that `fit` knows the model by.
        seed: The seed of the fit.
        steps: The number of transitions in the data.
        source: The data's `source`, which `origin` reads.
        trust: The summary of the last trust report that was stored.
        verdict: With `reasons`, what the checks at the end of the fit found.
        state_range: The lows and highs of the bare states in the data.
        action_range: The same for the actions.
        starts: Some bare states with which episodes began.
        noise: The size of the sensors' noise on a bare state, or None for exact data.
        error_quantiles: With `error_weights` and `landmarks`, the model of `twins.uncertainty`.
        original: Only for a clone.
    """

    model: str = ""
    seed: int = 0
    steps: int = 0
    errors: Errors = field(default_factory=lambda: Errors(strict=np.inf))
    source: dict[str, Any] = field(default_factory=dict)
    trust: dict[str, Any] = field(default_factory=dict)
    verdict: str = "unchecked"
    reasons: Sequence[str] = (
        "It was never checked. Run `neuroenvs evaluate` on data that it never saw.",
    )
    state_range: Array = field(default_factory=lambda: np.zeros((2, 0)))
    action_range: Array = field(default_factory=lambda: np.zeros((2, 0)))
    starts: Array = field(default_factory=lambda: np.zeros((0, 0)))
    noise: Array | None = None
    error_quantiles: Array | None = None
    error_weights: Array | None = None
    landmarks: Array | None = None
    original: Original | None = None

    @cached_property
    def origin(self) -> Origin:
        """Where the data came from."""
        return Origin.of(self.source)

    @property
    def tables(self) -> dict[str, Array]:
        """The card's arrays, by the names that they have in a file."""
        tables = {name: table for name in _TABLES if (table := getattr(self, name)) is not None}
        if self.original:
            tables |= {name: box_limits(getattr(self.original, name)) for name in _SPACES}
            tables["safe_state"] = self.original.safe_state
        return tables

    def parts(self) -> tuple[dict[str, Any], Tensors]:
        """The JSON values, and the tensors."""
        header = {name: getattr(self, name) for name in _JSON}
        if original := self.original:
            spaces = {name: getattr(original, name) for name in _SPACES}
            header["original"] = {
                **{name: getattr(original, name) for name in ("id", "episode_steps", "prize")},
                **{k: {"shape": box.shape, "dtype": box.dtype.name} for k, box in spaces.items()},
            }
        return header, {f"card.{name}": table for name, table in self.tables.items()}

    @classmethod
    def from_parts(cls, header: dict[str, Any], tensors: Tensors) -> Self:
        """Undo `parts`."""
        names = [name.removeprefix("card.") for name in tensors if name.startswith("card.")]
        tables: dict[str, Any] = {
            name: arrays.floats(name, tensors[f"card.{name}"]) for name in names
        }
        if facts := header.get("original"):
            boxes = {name: _box(tables.pop(name), **facts[name]) for name in _SPACES}
            tables["original"] = Original(**facts | boxes, safe_state=tables.pop("safe_state"))
        return cls(**{name: header[name] for name in _JSON}, **tables)


def _box(limits: Array, shape: list[int], dtype: str) -> Box:
    low, high = limits.reshape(2, *shape).astype(dtype)
    return Box(low, high, dtype=np.dtype(dtype).type)

"""What a twin knows about itself: where it came from, where it was trained, and how well it did."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Required, Self, TypedDict

import numpy as np

from neuroenvs import arrays
from neuroenvs.arrays import Array
from neuroenvs.data.coding import Coding
from neuroenvs.data.origin import Origin
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.mechanics.network import prefixed, scoped
from neuroenvs.storage import Tensors

_JSON = ("model", "seed", "steps", "errors", "source", "trust", "verdict", "reasons")
_TABLES = ("state_range", "action_range", "starts", "noise")
_TABLES += ("error_quantiles", "error_weights", "landmarks")  # type: ignore[assignment]
_FACTS = ("id", "episode_steps", "prize")


class Errors(TypedDict, total=False):
    """The strict error on held-out data, and whether the fit was cut short."""

    strict: Required[float]
    interrupted: bool
    diverged: bool


@dataclass(frozen=True, eq=False)
class Original:
    """What a clone keeps of the env that it stands in for.

    Attributes:
        prize: In format 1, what a step that terminates earns on top of the twin's reward.
        safe_state: In format 1, a state that the planner leans towards, and that pull's weights.
    """

    id: str | None
    episode_steps: int | None
    observations: Coding
    actions: Coding
    prize: float = 0.0
    safe_state: Array | None = None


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
        sample: Some stretches of the data, so that later work need not forget it.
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
    sample: Trajectories | None = None

    @cached_property
    def origin(self) -> Origin:
        """Where the data came from."""
        return Origin.of(self.source)

    @property
    def tables(self) -> dict[str, Array]:
        """The card's arrays, by the names that they have in a file."""
        tables = {name: table for name in _TABLES if (table := getattr(self, name)) is not None}
        if self.original:
            codings = self.original.observations, self.original.actions
            tables |= {f"{coding.name}_space": coding.limits for coding in codings}
            if self.original.safe_state is not None:
                tables["safe_state"] = self.original.safe_state
        return tables

    def parts(self) -> tuple[dict[str, Any], Tensors]:
        """The JSON values, and the tensors."""
        header = {name: getattr(self, name) for name in _JSON}
        if original := self.original:
            codings = original.observations, original.actions
            header["original"] = {name: getattr(original, name) for name in _FACTS}
            header["original"] |= {f"{coding.name}_space": coding.record() for coding in codings}
        header["sample"], steps = self.sample.parts() if self.sample else (None, {})
        return header, prefixed(self.tables, "card") | prefixed(steps, "sample")

    @classmethod
    def from_parts(cls, header: dict[str, Any], tensors: Tensors) -> Self:
        """Undo `parts`."""
        tables: dict[str, Any] = {
            k: arrays.floats(k, v) for k, v in scoped(tensors, "card").items()
        }
        if facts := header.get("sample"):
            tables["sample"] = Trajectories.from_parts(facts, scoped(tensors, "sample"))
        if facts := header.get("original"):
            observations, actions = (
                Coding.restore(facts[f"{name}_space"], tables.pop(f"{name}_space"), name)
                for name in ("observation", "action")
            )
            own = {name: facts[name] for name in _FACTS} | {
                "safe_state": tables.pop("safe_state", None)
            }
            tables["original"] = Original(**own, observations=observations, actions=actions)
        return cls(**{name: header[name] for name in _JSON}, **tables)

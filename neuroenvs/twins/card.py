"""What a twin knows about itself: where it came from, where it was trained, and how well it did."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Required, Self, TypedDict

import numpy as np

from neuroenvs import arrays
from neuroenvs.arrays import Array
from neuroenvs.data.coding import Coding
from neuroenvs.data.origin import Origin
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.models.perceptron import prefixed, scoped
from neuroenvs.spaces import Spec
from neuroenvs.storage import Tensors
from neuroenvs.twins.posterior import Posterior

_JSON = ("model", "seed", "steps", "errors", "source", "trust", "verdict", "reasons")
_TABLES = ("state_range", "action_range", "stops", "action_limits", "starts", "noise")
_TABLES += ("error_quantiles", "error_weights", "landmarks", "probes", "resolution", "idle")  # type: ignore[assignment]
_FACTS = ("id", "episode_steps", "prize", "render_fps", "fingerprint")
_ARRAYS = ("extent",)


class Errors(TypedDict, total=False):
    """The strict error on held-out data, and whether the fit was cut short.

    `horizon` has the "steps" that the verdict looks ahead, the "error" there as a share of the
    motion, and that of a "linear" ARX model. `process` is the tracker's process noise. `widening`
    tempers the posterior for `randomize`. `returns` are those of a clone's policy, as promised by
    the clone and on the original, and `challenge` has those of a new policy that was trained in it.
    """

    strict: Required[float]
    horizon: dict[str, float]
    process: float
    widening: float
    interrupted: bool
    timed_out: bool
    diverged: bool
    returns: dict[str, float]
    challenge: dict[str, float]


@dataclass(frozen=True, eq=False)
class Original:
    """What a clone keeps of the env that it stands in for.

    Attributes:
        prize: In format 1, what a step that terminates earns on top of the twin's reward.
        render_fps: The frame rate in its metadata.
        fingerprint: A digest of its class, keywords and wrappers, if it was stepped.
        extent: The lowest and the highest states (2, n), past which it truncates an episode.
    """

    id: str | None
    episode_steps: int | None
    observations: Coding
    actions: Coding
    prize: float = 0.0
    render_fps: float | None = None
    fingerprint: str | None = None
    extent: Array | None = None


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
        stops: The lowest and the highest bare states that a robot file allows.
        action_limits: The same for the actions, from that file's efforts.
        idle: If any actions are targets, the matrix that gives [bare state, 1] those that hold it.
        starts: Some bare states with which episodes began.
        noise: The size of the sensors' noise on a bare state, or None for exact data.
        resolution: For each entry of a bare state, the step between its readings or 0, and one
            reading that lies on that grid.
        error_quantiles: With `error_weights` and `landmarks`, the model of `twins.uncertainty`.
        original: Only for a clone.
        probes: A few dozen bare states with their actions, spread over the data.
        posterior: Of the twin's parameters.
        draws: Changes of the `vector` that the data would allow as well, for the verdict of a fit.
            They cover more than the posterior does, such as a tree's geometry, and are not saved.
        sample: Stretches of the data, which only a file of format 2 holds.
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
    stops: Array | None = None
    action_limits: Array | None = None
    idle: Array | None = None
    starts: Array = field(default_factory=lambda: np.zeros((0, 0)))
    noise: Array | None = None
    resolution: Array | None = None
    error_quantiles: Array | None = None
    error_weights: Array | None = None
    landmarks: Array | None = None
    probes: Array | None = None
    posterior: Posterior | None = None
    draws: Array | None = None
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
            tables |= {k: v for k in _ARRAYS if (v := getattr(self.original, k)) is not None}
        return tables

    def unchecked(self) -> Self:
        """The card of a twin that has changed since its verdict."""
        return replace(self, verdict=Card.verdict, reasons=Card.reasons)

    def checked(self, spec: Spec) -> Self:
        """The card, if its tables suit a twin of this spec."""
        n, m = spec.bare, spec.actions
        ranges = {"state_range": n, "action_range": m}
        limits = {"stops": n, "action_limits": m, "extent": n}
        shapes: dict[str, tuple[int, ...]] = {
            name: (2, size) for name, size in (ranges | limits).items()
        }
        shapes |= {"starts": (len(self.starts), n), "noise": (n,), "resolution": (2, n)}
        shapes["idle"] = n + 1, m
        shapes["probes"] = len(self.tables.get("probes", ())), n + m
        for name, table in self.tables.items():
            if table.size and table.shape != shapes.get(name, table.shape):
                raise ValueError(f"{name} must have shape {shapes[name]}, got {table.shape}")
            if np.isnan(table).any():
                raise ValueError(f"{name} must hold numbers, got NaN")
            if name in (*ranges, "starts", "noise", "probes", "resolution", "idle"):
                arrays.finite(name, table)
            if name in ranges | limits and (table[0] > table[1]).any():
                raise ValueError(f"the lows of {name} exceed its highs")
        return self

    def packed(self) -> tuple[dict[str, Any], Tensors]:
        """The JSON values, and the tensors."""
        header = {name: getattr(self, name) for name in _JSON}
        if original := self.original:
            codings = original.observations, original.actions
            header["original"] = {name: getattr(original, name) for name in _FACTS}
            header["original"] |= {f"{coding.name}_space": coding.record() for coding in codings}
        header["sample"], steps = self.sample.packed() if self.sample else (None, {})
        tables = self.tables
        if self.posterior:
            header["parameters"], tables["posterior"] = self.posterior
        return header, prefixed(tables, "card") | prefixed(steps, "sample")

    @classmethod
    def unpacked(cls, header: dict[str, Any], tensors: Tensors) -> Self:
        """Undo `packed`."""
        tables: dict[str, Any] = {
            k: arrays.floats(k, v) for k, v in scoped(tensors, "card").items()
        }
        if "posterior" in tables:
            tables["posterior"] = Posterior.restored(header["parameters"], tables["posterior"])
        if facts := header.get("sample"):
            tables["sample"] = Trajectories.unpacked(facts, scoped(tensors, "sample"))
        if facts := header.get("original"):
            observations, actions = (
                Coding.restore(facts[f"{name}_space"], tables.pop(f"{name}_space"), name)
                for name in ("observation", "action")
            )
            own = {name: facts[name] for name in _FACTS if name in facts}
            own |= {name: tables.pop(name, None) for name in _ARRAYS}
            tables["original"] = Original(**own, observations=observations, actions=actions)
        return cls(**{name: header[name] for name in _JSON}, **tables)

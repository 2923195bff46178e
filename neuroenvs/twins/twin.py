"""What every twin has beyond `Dynamics`."""

from abc import abstractmethod
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from neuroenvs import arrays, storage
from neuroenvs.arrays import Array, Flags
from neuroenvs.dynamics import Dynamics, Spec
from neuroenvs.twins.card import Card
from neuroenvs.twins.estimation import filtered
from neuroenvs.twins.uncertainty import bound

_HISTORY = 200  # Steps. Older ones would make no difference to an estimate.
_NOISE = 0.02  # Of an action's largest size.


@dataclass(frozen=True, eq=False, repr=False)
class Twin(Dynamics):
    """Dynamics learned from data. Get one from `fit`, `clone` or `load`."""

    family: ClassVar[str]
    spec: Spec
    card: Card = field(default_factory=Card, kw_only=True)

    @property
    def periodic(self) -> tuple[int, ...]:
        """The angles for which a whole turn makes no difference to the motion."""
        return ()

    @cached_property
    def familiar_states(self) -> Array:
        """The lows and highs (2, n) of the training states, widened by a twentieth.

        Periodic angles and past actions have no limits.
        """
        limits = np.outer([-np.inf, np.inf], np.ones(self.spec.states))
        if (seen := self.card.tables.get("state_range")) is not None:
            limits[:, : self.spec.bare] = seen + np.outer([-0.05, 0.05], seen[1] - seen[0] + 1e-6)
            limits[:, list(self.periodic)] = [[-np.inf], [np.inf]]
        return limits

    def unfamiliar(self, states: Array) -> Flags:
        """Whether each of the states (B, n) is outside `familiar_states`."""
        low, high = self.familiar_states
        return np.asarray(((states < low) | (states > high)).any(axis=1))

    @property
    def directions(self) -> Array:
        """Rows (2, m) of −1 and of 1, with a 0 for each way that an action went only by noise."""
        signs = np.outer([-1.0, 1.0], np.ones(self.spec.actions))
        seen = self.card.tables.get("action_range", signs)
        return np.where(seen * signs >= _NOISE * np.abs(seen).max(axis=0), signs, 0.0)

    @property
    def state_names(self) -> list[str]:
        """Names for the entries of a bare state: a log's own, or else q1, …, v1, … or x1, …"""
        n = self.spec.coordinates
        usual = [
            f"{letter}{i + 1}"
            for letter in ("qv" if n else "x")
            for i in range(n or self.spec.states)
        ]
        return list(self.card.source.get("states", usual))

    @property
    def action_names(self) -> list[str]:
        """Names for the actions: a log's own, or else u1, …"""
        return list(
            self.card.source.get("actions", [f"u{j + 1}" for j in range(self.spec.actions)])
        )

    def estimate(self, measured: ArrayLike, actions: ArrayLike | None = None) -> Array:
        """The state (n,) at the last of k + 1 measured rows, given the k actions (k, m) between.

        A row holds positions, or positions and velocities. One will do, and 50 are plenty.
        """
        spec, rows = self.spec, arrays.finite("measured", measured)
        rows = rows[:, None] if rows.ndim == 1 and spec.coordinates == 1 else rows
        if (
            rows.ndim != 2
            or not len(rows)
            or rows.shape[1] not in (spec.coordinates or spec.bare, spec.bare)
        ):
            raise ValueError(
                f"measured must have shape (k + 1, {spec.coordinates or spec.bare}) "
                f"or (k + 1, {spec.bare}), got {rows.shape}"
            )
        shape = len(rows) - 1, spec.actions
        held = arrays.finite("actions", [] if actions is None else actions)
        if held.shape != shape and not (
            held.ndim == 1 and spec.actions <= 1 and held.size == np.prod(shape)
        ):
            raise ValueError(
                f"actions must have shape {shape}, one fewer than measured, got {held.shape}"
            )
        if not spec.coordinates:
            return np.array(rows[-1])
        angles = [i for i in spec.angles if i < rows.shape[1]]
        rows[::-1, angles] = np.unwrap(rows[::-1, angles], axis=0)
        last: Array = filtered(self, rows[-_HISTORY - 1 :], held.reshape(shape)[-_HISTORY:])[-1]
        return last

    def uncertainty(self, x: ArrayLike, u: ArrayLike, level: float = 0.9) -> Array:
        """The `level` quantile of the norm of the error of `step(x, u)`, for each row."""
        if not 0 < arrays.between("level", level) < 1:
            raise ValueError(f"level must be between 0 and 1, got {level}")
        states, actions, shape = self._rows("x", x, "u", u, axes=1)
        return bound(self, states, actions, level).reshape(shape)

    def save(self, path: storage.PathLike) -> None:
        """Write one safetensors file. If that fails, a file already at `path` stays whole."""
        (architecture, weights), (card, tables) = self.parts(), self.card.parts()
        header = {"family": self.family, "spec": asdict(self.spec), "architecture": architecture}
        storage.write(path, "twin", header | {"card": card}, weights | tables)

    @abstractmethod
    def parts(self) -> tuple[dict[str, Any], storage.Tensors]:
        """The architecture as JSON values, and the weights."""

    @classmethod
    @abstractmethod
    def from_parts(cls, spec: Spec, architecture: dict[str, Any], tensors: storage.Tensors) -> Self:
        """Undo `parts`, checking every size."""

    def __repr__(self) -> str:
        return f"Twin({self.card.model or self.family!r}, {self.spec})"

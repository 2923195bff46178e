"""What a twin knows about itself: where it came from, where it was trained, and how well it did."""

from dataclasses import dataclass, field, fields
from typing import Any, Self

from neuroenvs import arrays
from neuroenvs.arrays import Array
from neuroenvs.storage import Tensors


@dataclass(frozen=True, eq=False)
class Card:
    """A twin's record. Everything but `tables` is JSON.

    Attributes:
        model: The name that `fit` knows the model by.
        seed: The seed of the fit.
        steps: The number of transitions in the data.
        errors: Errors on held-out data.
        source: Where the data came from: a system's keywords, a log's columns, or a cloned env.
        trust: The summary of the last trust report that was stored.
        tables: Arrays, such as "state_range" and "action_range", each a row of lows and of highs.
    """

    model: str = ""
    seed: int = 0
    steps: int = 0
    errors: dict[str, Any] = field(default_factory=dict)
    source: dict[str, Any] = field(default_factory=dict)
    trust: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, Array] = field(default_factory=dict)

    def parts(self) -> tuple[dict[str, Any], Tensors]:
        """The JSON values, and the tensors."""
        header = {f.name: getattr(self, f.name) for f in fields(self) if f.name != "tables"}
        return header, {f"card.{name}": table for name, table in self.tables.items()}

    @classmethod
    def from_parts(cls, header: dict[str, Any], tensors: Tensors) -> Self:
        """Undo `parts`."""
        names = [name for name in tensors if name.startswith("card.")]
        tables = {name.removeprefix("card."): arrays.floats(name, tensors[name]) for name in names}
        return cls(**header, tables=tables)

"""Where data came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self


@dataclass(frozen=True)
class Origin:
    """What the package knows how to read in the JSON `source` of a data set or a twin.

    Attributes:
        system: The built-in system that gave the data.
        physics: Its parameters, as keywords of `gym.make`.
        log: The arguments with which `read_log` read the data. Older files lack "outputs".
        states: The names of the entries of a bare state.
        actions: The names of the actions.
        derived_velocities: Whether a state is positions, then velocities worked out from them,
            and nothing else.
        report: What the reader understood and dropped.
    """

    system: str | None = None
    physics: dict[str, Any] = field(default_factory=dict)
    log: dict[str, Any] | None = None
    states: list[str] | None = None
    actions: list[str] | None = None
    derived_velocities: bool = False
    report: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, source: Mapping[str, Any]) -> Self:
        """The known entries of a source."""
        return cls(**{f.name: source[f.name] for f in fields(cls) if f.name in source})

    @property
    def outputs(self) -> list[str | int]:
        """The columns of a log that were read as plain measurements. They end a bare state."""
        return (self.log or {}).get("outputs", [])

    def source(self) -> dict[str, Any]:
        """The entries that say something, as JSON values."""
        return {
            name: value for name, value in vars(self).items() if value != getattr(Origin(), name)
        }

    def clash(self, other: Self, reordered_only: bool = False) -> str:
        """How the named columns of two origins differ, if they do. Case and spacing may."""
        half = self.derived_velocities or other.derived_velocities
        pairs = [(self.states, other.states, 2 if half else 1), (self.actions, other.actions, 1)]
        for own, others, parts in pairs:
            if own and others:
                a, b = (
                    [
                        "".join(filter(str.isalnum, name.casefold()))
                        for name in names[: len(names) // parts]
                    ]
                    for names in (own, others)
                )
                if a != b and not (reordered_only and sorted(a) != sorted(b)):
                    return f"{own} and {others}"
        return ""

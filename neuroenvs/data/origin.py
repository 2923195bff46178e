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
        log: The arguments with which `read_log` read the data.
        states: The names of the entries of a bare state.
        actions: The names of the actions.
        derived_velocities: Whether the velocities were worked out from the positions.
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

    def source(self) -> dict[str, Any]:
        """The entries that say something, as JSON values."""
        return {
            name: value for name, value in vars(self).items() if value != getattr(Origin(), name)
        }

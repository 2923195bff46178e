"""Where data came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

from neuroenvs.data.units import Stated, agree


@dataclass(frozen=True)
class Origin:
    """What the package knows how to read in the JSON `source` of a data set or a twin.

    Attributes:
        system: The built-in system that gave the data.
        physics: Its parameters, as keywords of `gym.make`.
        log: The arguments with which `read_log` read the data. Older files lack "outputs".
        states: The names of the entries of a bare state.
        actions: The names of the actions.
        units: Those of the `states`, and then of the `actions`.
        assumed_angles: The entries that are taken for angles only because they have no unit.
        derived_velocities: Whether a state is positions, then velocities worked out from them,
            and nothing else.
        planar_base: Whether a state is x, y, a heading, and their rates.
        report: What the reader understood and dropped.
    """

    system: str | None = None
    physics: dict[str, Any] = field(default_factory=dict)
    log: dict[str, Any] | None = None
    states: list[str] | None = None
    actions: list[str] | None = None
    units: list[Stated] = field(default_factory=list)
    assumed_angles: list[int] = field(default_factory=list)
    derived_velocities: bool = False
    planar_base: bool = False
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

    def joined(self, other: Self) -> Self:
        """This origin, with what another one of the same columns knows of their units."""
        pairs = zip(self.units or other.units, other.units or self.units, strict=True)
        known = [own if own[0] else theirs for own, theirs in pairs]
        assumed = [i for i in self.assumed_angles if i in other.assumed_angles]
        planar = self.planar_base or other.planar_base
        return replace(self, units=known, assumed_angles=assumed, planar_base=planar)

    def clash(self, other: Self, reordered_only: bool = False) -> str:
        """How the columns of two origins differ, if they do. Case and spacing in a name may."""
        half = self.derived_velocities or other.derived_velocities
        pairs = [(self.states, other.states, 2 if half else 1), (self.actions, other.actions, 1)]
        for own, others, parts in pairs:
            if own and others:
                a, b = (
                    [_plain(n) for n in names[: len(names) // parts]] for names in (own, others)
                )
                if a != b and not (reordered_only and sorted(a) != sorted(b)):
                    return f"other columns, or the same in other orders: {own} and {others}"
        names = [*(self.states or []), *(self.actions or [])]
        for name, mine, theirs in zip(names, self.units, other.units, strict=False):
            if not agree(mine, theirs):
                units = " and in ".join(unit or "no unit" for unit, _ in (mine, theirs))
                return f"{name} in {units}: convert one, or equate them with units= (--unit)"
        return ""


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))

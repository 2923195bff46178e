"""Episodes of states and actions at a fixed time step."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from neuroenvs import arrays, storage
from neuroenvs.arrays import Array, Flags
from neuroenvs.data import poses
from neuroenvs.data.origin import Origin
from neuroenvs.files import PathLike

_PER_STEP = ("actions", "contacts", "rewards", "terminations")


@dataclass(frozen=True, eq=False, repr=False)
class Trajectories:
    """A data set. Make one with `from_arrays`, `read_log`, `sample`, `collect` or `load`.

    Attributes:
        states: A (T + 1, n) array for each episode.
        actions: A (T, m) array for each episode. Action t is held from state t to state t + 1.
        dt: Seconds in one step.
        angles: The indices of the state entries that are angles.
        contacts: A (T, pairs) array for each episode, set where a pair touched during the step.
        rewards: A (T,) array for each episode.
        terminations: A (T,) array for each episode, set where the step ended the task.
        source: JSON values that say where the data came from. A twin keeps them.
        free_base: Whether a state begins with a place and a quaternion, as `StateSpace` says.
    """

    states: list[Array]
    actions: list[Array]
    dt: float
    angles: tuple[int, ...] = ()
    contacts: list[Flags] | None = None
    rewards: list[Array] | None = None
    terminations: list[Flags] | None = None
    source: dict[str, Any] = field(default_factory=dict)
    free_base: bool = False

    @classmethod
    def from_arrays(
        cls,
        states: Any,
        actions: Any = None,
        dt: float | None = None,
        angles: Sequence[int] | None = None,
        contacts: Any = None,
        *,
        rewards: Any = None,
        terminations: Any = None,
        free_base: bool = False,
        planar_base: bool = False,
        quaternion: str | None = None,
    ) -> Self:
        """Check and copy a list of episodes, a stacked array of them, or a single episode.

        `actions=None` means that the system has none. Pandas objects bring their columns' names.

        With `free_base`, a row is [x, y, z, a quaternion, joints…], alone or followed by [v in the
        world's axes, ω in the body's, joint rates…]. The joints are angles unless `angles` says
        otherwise. `quaternion` is "wxyz" or "xyzw": by default as the names say, or else "wxyz".
        With `planar_base`, a row is [x, y, heading], alone or followed by their rates.
        """
        if dt is None:
            raise ValueError("dt, the seconds in one step, must be given")
        origin = Origin(states=_names("states", states), actions=_names("actions", actions))
        if hasattr(states, "to_frame"):
            states = states.to_frame()
        single = hasattr(states, "columns") or (len(states) > 0 and np.ndim(states[0]) == 1)
        episodes = [
            arrays.finite(f"states[{e}]", x) for e, x in enumerate([states] if single else states)
        ]
        _check_states(episodes)
        steps, dt = [len(x) - 1 for x in episodes], arrays.positive("dt", dt)
        first, last = 0, episodes[0].shape[1] - 1
        if planar_base:
            poses.check_planar(3, free_base)
            (episodes, derived), angles = poses.planar_states(episodes, dt), [2]
            names = None if derived else origin.states
            origin = replace(origin, states=names, derived_velocities=derived, planar_base=True)
        if free_base:
            episodes, names, derived = poses.free_states(episodes, origin.states, quaternion, dt)
            origin = replace(origin, states=names, derived_velocities=derived)
            first, last = poses.POSE, episodes[0].shape[1] // 2
            angles = range(first, last + 1) if angles is None else angles
        elif quaternion is not None:
            raise ValueError("quaternion is only for free_base=True")

        def per_step(name: str, value: Any) -> Any:
            return None if value is None else _per_step(name, [value] if single else value, steps)

        indices = {
            arrays.count("each of angles", i, first, last)
            for i in (() if angles is None else angles)
        }
        return cls(
            episodes,
            per_step("actions", actions) or [np.zeros((count, 0)) for count in steps],
            dt,
            tuple(sorted(indices)),
            per_step("contacts", contacts),
            per_step("rewards", rewards),
            per_step("terminations", terminations),
            origin.source(),
            bool(free_base),
        )

    @property
    def steps(self) -> int:
        """The number of transitions."""
        return sum(map(len, self.actions))

    @property
    def report(self) -> str:
        """What `read_log` understood and what it dropped, a line for each finding."""
        return "\n".join(self.origin.report)

    @property
    def origin(self) -> Origin:
        """Where the data came from."""
        return Origin.of(self.source)

    def with_origin(self, **changes: Any) -> Self:
        """The same data, with some other fields in its `origin`."""
        rest = {name: value for name, value in self.source.items() if name not in vars(Origin())}
        return replace(self, source=rest | replace(self.origin, **changes).source())

    def transitions(self) -> tuple[Array, Array, Array]:
        """Every step's state, action and next state, as rows."""
        before, after = [x[:-1] for x in self.states], [x[1:] for x in self.states]
        return np.concatenate(before), np.concatenate(self.actions), np.concatenate(after)

    def stretches(self, spans: Iterable[tuple[int, int, int]]) -> Self:
        """A data set with one episode for each (episode, first step, step after the last)."""
        spans = list(spans)
        parts: dict[str, Any] = {
            name: [values[e][a:b] for e, a, b in spans] for name, values in self._fields()
        }
        return replace(self, states=[self.states[e][a : b + 1] for e, a, b in spans], **parts)

    def __add__(self, other: Self) -> Self:
        """The episodes of both data sets."""
        if self._layout() != other._layout():
            raise ValueError(
                f"cannot join unlike data sets: {self._layout()} and {other._layout()}"
            )
        if clash := self.origin.clash(other.origin):
            raise ValueError(f"cannot join data sets that have {clash}")
        parts = {name: values + getattr(other, name) for name, values in self._fields()}
        joined = replace(self, states=self.states + other.states, **parts)
        return joined.with_origin(**vars(self.origin.joined(other.origin)))

    def __repr__(self) -> str:
        return f"Trajectories({len(self.states)} episodes, {self.steps} steps, {self._layout()})"

    def save(self, path: PathLike) -> None:
        """Write a safetensors file that `Trajectories.load` reads."""
        storage.write(path, "data set", *self.packed())

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a file that `save` wrote."""
        with storage.reading(path, "data set") as (header, tensors):
            return cls.unpacked(header, tensors)

    def packed(self) -> tuple[dict[str, Any], storage.Tensors]:
        """The JSON values, and the tensors."""
        tensors = {name: np.concatenate(values) for name, values in self._fields()}
        tensors["states"] = np.concatenate(self.states)
        tensors["steps"] = np.array([len(u) for u in self.actions])
        return {
            name: getattr(self, name) for name in ("dt", "angles", "source", "free_base")
        }, tensors

    @classmethod
    def unpacked(cls, header: dict[str, Any], tensors: storage.Tensors) -> Self:
        """Undo `packed`."""
        steps = tensors["steps"]
        states = np.split(tensors["states"], np.cumsum(steps + 1)[:-1])
        ends = np.cumsum(steps)[:-1]
        parts: Any = {k: np.split(tensors[k], ends) for k in _PER_STEP if k in tensors}
        data = cls.from_arrays(states, dt=header["dt"], angles=header["angles"], **parts)
        return replace(data, source=header["source"], free_base=bool(header.get("free_base")))

    def _fields(self) -> list[tuple[str, Any]]:
        return [
            (name, getattr(self, name)) for name in _PER_STEP if getattr(self, name) is not None
        ]

    def _layout(self) -> str:
        shapes = [f"{name} {values[0].shape[1:]}" for name, values in self._fields()]
        return ", ".join(
            [
                f"states {self.states[0].shape[1:]}",
                *shapes,
                f"dt {self.dt:g}",
                f"angles {self.angles}",
                *["a free base"] * self.free_base,
            ]
        )


def _names(name: str, episodes: Any) -> list[str] | None:
    """The names of the columns of pandas objects, which must be the same in every episode."""
    found = [
        list(e.columns) if hasattr(e, "columns") else [e.name]
        for e in (episodes if isinstance(episodes, list | tuple) else [episodes])
        if hasattr(e, "iloc")
    ]
    if other := next((names for names in found if names != found[0]), None):
        raise ValueError(f"the episodes of {name} have other columns: {found[0]} and {other}")
    return found[0] if found and all(isinstance(label, str) for label in found[0]) else None


def _check_states(episodes: list[Array]) -> None:
    if not episodes:
        raise ValueError("states must hold at least one episode")
    for e, x in enumerate(episodes):
        if x.ndim != 2 or len(x) < 2 or not x.size or x.shape[1] != episodes[0].shape[1]:
            raise ValueError(
                f"states[{e}] must have shape (T + 1, n), with T at least 1 and the same n in "
                f"every episode, got {x.shape}"
            )


def _per_step(name: str, values: Any, steps: list[int]) -> list[Any]:
    if len(values) != len(steps):
        raise ValueError(f"{name} has {len(values)} episodes, but states has {len(steps)}")
    episodes = [arrays.finite(f"{name}[{e}]", value) for e, value in enumerate(values)]
    columns = name in ("actions", "contacts")
    if columns:
        episodes = [value[:, None] if value.ndim == 1 else value for value in episodes]
    for e, (value, count) in enumerate(zip(episodes, steps, strict=True)):
        wanted = (count, *episodes[0].shape[1:2]) if columns else (count,)
        if value.shape != wanted:
            raise ValueError(
                f"{name}[{e}] must have shape {wanted}, a row for each step between the "
                f"{count + 1} states, got {value.shape}"
            )
    return [value != 0 for value in episodes] if name in ("contacts", "terminations") else episodes

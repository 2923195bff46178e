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
    """A data set of episodes at a fixed time step.

    Make one with `from_arrays`, `load`, `read_log`, `sample` or `collect`, since the constructor
    checks nothing. `a + b` has the episodes of both, which must agree in their columns, units,
    angles and `dt`.

    Attributes:
        states: A (T + 1, n) array for each episode of T steps.
        actions: A (T, m) array for each episode. Action t is held from state t to state t + 1.
        dt: The seconds in one step.
        angles: The indices of the state entries that are angles.
        contacts: A (T, pairs) array for each episode, set where a pair of bodies touched during
            the step, or None.
        rewards: A (T,) array for each episode, or None.
        terminations: A (T,) array for each episode, set where the step ended the task, or None.
        source: JSON values that say where the data came from. A twin keeps them.
        free_base: Whether a state begins with x, y, z and a quaternion [w, x, y, z].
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
        """Check and copy arrays that are already on a regular grid, in SI units and radians.

        Args:
            states: One episode (T + 1, n), a list of them, or a stack (episodes, T + 1, n). A
                mechanism's state is its positions, then its velocities. Pandas objects bring their
                columns' names.
            actions: For each episode, (T, m) or (T,). None means that the system has none.
            dt: The seconds in one step. It is required.
            angles: The indices of the state entries that are angles. The default is none of them,
                or with `free_base` all the joints. With `planar_base` it is always the heading.
            contacts: For each episode, (T, pairs) or (T,), not zero where a pair of bodies touched.
            rewards: For each episode, (T,). `clone` needs them.
            terminations: For each episode, (T,), not zero where the step ended the task.
            free_base: Whether a row is [x, y, z, a quaternion, joints…], followed by [v in the
                world's axes, ω in the body's, joint rates…]. Rows of under 13 entries are taken
                for positions alone, and their velocities are derived.
            planar_base: Whether a row is [x, y, heading], alone or followed by their rates.
            quaternion: The order of a free base's quaternion, `"wxyz"` or `"xyzw"`. The default
                goes by the columns' names, and is `"wxyz"` for arrays that have none.

        Raises:
            ValueError: If a value is not finite, or the shapes do not agree.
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
        """The number of transitions in all the episodes."""
        return sum(map(len, self.actions))

    @property
    def report(self) -> str:
        """What `read_log` understood and what it dropped, a line for each finding."""
        return "\n".join(self.origin.report)

    @property
    def origin(self) -> Origin:
        """The names and units of the columns, and the log or the system that they came from."""
        return Origin.of(self.source)

    def with_origin(self, **changes: Any) -> Self:
        """Return the same data with other values in its `origin`.

        Args:
            **changes: The new values by field, such as `states=["q", "v"]` for the names.
        """
        rest = {name: value for name, value in self.source.items() if name not in vars(Origin())}
        return replace(self, source=rest | replace(self.origin, **changes).source())

    def transitions(self) -> tuple[Array, Array, Array]:
        """Pool the steps of all the episodes.

        Returns:
            The states (steps, n), the actions (steps, m) and the next states (steps, n).
        """
        before, after = [x[:-1] for x in self.states], [x[1:] for x in self.states]
        return np.concatenate(before), np.concatenate(self.actions), np.concatenate(after)

    def stretches(self, spans: Iterable[tuple[int, int, int]]) -> Self:
        """Cut out parts of the episodes, for example to hold some out of a fit.

        Args:
            spans: For each part, its episode, its first step, and the step after its last.

        Returns:
            A data set with an episode for each span.
        """
        spans = list(spans)
        parts: dict[str, Any] = {
            name: [values[e][a:b] for e, a, b in spans] for name, values in self._fields()
        }
        return replace(self, states=[self.states[e][a : b + 1] for e, a, b in spans], **parts)

    def __add__(self, other: Self) -> Self:
        """Join the episodes of two data sets that agree in columns, units, angles and `dt`."""
        if self._layout() != other._layout():
            raise ValueError(
                f"cannot join unlike data sets: {self._layout()} and {other._layout()}; read both "
                "with the same columns, angles and dt"
            )
        if clash := self.origin.clash(other.origin):
            raise ValueError(f"cannot join data sets that have {clash}")
        parts = {name: values + getattr(other, name) for name, values in self._fields()}
        joined = replace(self, states=self.states + other.states, **parts)
        return joined.with_origin(**vars(self.origin.joined(other.origin)))

    def __repr__(self) -> str:
        return f"Trajectories({len(self.states)} episodes, {self.steps} steps, {self._layout()})"

    def save(self, path: PathLike) -> None:
        """Write the data set as one safetensors file, which `Trajectories.load` reads.

        Args:
            path: The file. It may replace an older data set, and no other kind of file.
        """
        storage.write(path, "data set", *self.packed())

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a data set that `save` wrote, in this release or an earlier one.

        Args:
            path: The file.

        Raises:
            ValueError: If the file is damaged, is no data set, or is of a newer format.
        """
        with storage.reading(path, "data set") as (header, tensors):
            return cls.unpacked(header, tensors)

    def packed(self) -> tuple[dict[str, Any], storage.Tensors]:
        """Return the JSON header and the tensors by which a file stores the data set."""
        tensors = {name: np.concatenate(values) for name, values in self._fields()}
        tensors["states"] = np.concatenate(self.states)
        tensors["steps"] = np.array([len(u) for u in self.actions])
        return {
            name: getattr(self, name) for name in ("dt", "angles", "source", "free_base")
        }, tensors

    @classmethod
    def unpacked(cls, header: dict[str, Any], tensors: storage.Tensors) -> Self:
        """Rebuild a data set from what `packed` returned.

        Args:
            header: The JSON values.
            tensors: The arrays by name.
        """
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

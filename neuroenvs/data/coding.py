"""The members of a Gymnasium space as rows of floats, in which a choice is one-hot."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, islice, pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple

from neuroenvs import arrays
from neuroenvs.arrays import Array
from neuroenvs.models.projection import Projection

LARGEST = 512


class Leaf(NamedTuple):
    """A space that holds no others, and the keys that lead to it."""

    keys: tuple[Any, ...]
    space: Any

    @property
    def options(self) -> list[int]:
        """The number of options in each of its choices."""
        if isinstance(self.space, MultiDiscrete):
            return self.space.nvec.ravel().tolist()
        return [int(self.space.n)] if self.chooses else []

    @property
    def chooses(self) -> bool:
        return isinstance(self.space, Discrete | MultiDiscrete)

    @property
    def size(self) -> int:
        return sum(self.options) or math.prod(self.space.shape)

    def limits(self) -> Array:
        if isinstance(self.space, Box):
            return np.stack([self.space.low.ravel(), self.space.high.ravel()]).astype(float)
        return np.outer([0.0, 1.0], np.ones(self.size))

    @property
    def starts(self) -> list[int]:
        """The first option of each of its choices."""
        return np.ravel(self.space.start).tolist()

    def member(self, name: str, value: Any) -> tuple[str, Any]:
        """Its own part of a value, and the name of that."""
        for key in self.keys:
            try:
                value, name = value[key], f"{name}[{key!r}]"
            except (LookupError, TypeError):
                raise ValueError(f"{name} must have an entry {key!r}, got {value!r:.80}") from None
        return name, value

    def encode(self, name: str, value: Any, batch: tuple[int, ...]) -> Array:
        name, value = self.member(name, value)
        if (found := arrays.floats(name, value)).shape != (shape := batch + self.space.shape):
            raise ValueError(f"{name} must have shape {shape}, got {found.shape}")
        if not self.chooses:
            return found.reshape(*batch, self.size)
        picks = np.moveaxis((found - self.space.start).reshape(*batch, -1, 1), -2, 0)
        hot = np.concatenate([p == range(n) for p, n in zip(picks, self.options, strict=True)], -1)
        if hot.sum() != found.size:
            raise ValueError(f"{name} must be in {self.space}, got {value!r:.80}")
        return np.asarray(hot, float)

    def decode(self, rows: Array) -> Any:
        space, shape = self.space, rows.shape[:-1] + self.space.shape
        if self.chooses:
            parts = np.split(rows, np.cumsum(self.options)[:-1], axis=-1)
            rows = np.stack([part.argmax(axis=-1) for part in parts], -1) + np.ravel(space.start)
        elif space.dtype.kind != "f":
            rows = np.floor(rows + 0.5)
        found = rows.reshape(shape).astype(space.dtype)
        return found[()] if isinstance(space, Discrete) else found


def _children(space: Any) -> list[tuple[Any, Any]] | None:
    if isinstance(space, Dict | Tuple):
        return [*space.spaces.items()] if isinstance(space, Dict) else [*enumerate(space.spaces)]
    return None


def _leaves(space: Any, keys: tuple[Any, ...] = ()) -> Iterator[Leaf]:
    if (children := _children(space)) is None:
        yield Leaf(keys, space)
    for key, child in children or ():
        yield from _leaves(child, (*keys, key))


@dataclass(frozen=True)
class Coding:
    """Converts a member of a space, or a vector env's batch of them, to rows and back."""

    space: Space[Any]
    name: str

    @classmethod
    def checked(cls, space: Space[Any], name: str) -> Self:
        """The coding of an "observation" or an "action" space that a twin can stand in for."""
        if reason := (coding := cls(space, name))._objection():
            raise ValueError(f"the {name} space {space!r:.80} is not supported: {reason}")
        return coding

    def _objection(self) -> str | None:
        for _, space in self._leaves:
            if not isinstance(space, Box | Discrete | MultiDiscrete | MultiBinary):
                kinds = "Box, Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of those"
                return f"a {type(space).__name__} has no fixed size, and it must be a {kinds}"
            if len(space.shape or ()) > 2:
                return "images cannot be learned, so it must be a Box of one or two axes"
        if not 0 < (size := sum(leaf.size for leaf in self._leaves)) <= LARGEST:
            return f"it has {size} entries, and images or the like of over {LARGEST} are too large"
        unbounded = self.name == "action" and not np.isfinite(self.limits).all()
        return "its bounds must be finite" if unbounded else None

    @cached_property
    def plain(self) -> bool:
        """Whether it is a Box of floats, whose members need no coding."""
        space = self.space
        return isinstance(space, Box) and space.low.dtype.kind == "f" and bool(space.shape)

    @cached_property
    def limits(self) -> Array:
        """The lowest and the highest row."""
        return np.hstack([leaf.limits() for leaf in self._leaves])

    @cached_property
    def box(self) -> Box:
        """The space of the rows, or the space itself if it is `plain`."""
        own: Any = self.space
        return own if self.plain else Box(self.limits[0], self.limits[1], dtype=np.float64)

    @cached_property
    def projection(self) -> Projection:
        """Which entries of a row are choices, and which are whole numbers."""
        choices, whole = list[tuple[int, int]](), list[int]()
        for leaf, part in self.parts:
            choices += pairwise(accumulate(leaf.options, initial=part.start))
            if not leaf.chooses and leaf.space.dtype.kind != "f":
                whole += range(part.start, part.stop)
        return Projection(self.limits.shape[1], (), tuple(choices), tuple(whole))

    @property
    def names(self) -> list[str]:
        """The names of the entries of a row, such as "agent[1]"."""
        stems = (".".join(map(str, leaf.keys)) or self.name for leaf in self._leaves)
        pairs = zip(stems, self._leaves, strict=True)
        return [f"{stem}[{i}]" for stem, leaf in pairs for i in range(leaf.size)]

    def encode(self, value: Any, *batch: int) -> Any:
        """A member, or a `batch` of so many, in the `box`."""
        if self.plain:
            return value
        return np.concatenate([leaf.encode(self.name, value, batch) for leaf in self._leaves], -1)

    def decode(self, rows: Any) -> Any:
        """The members that are nearest to some of the `box`."""
        if self.plain:
            return rows
        return self.nested(leaf.decode(rows[..., part]) for leaf, part in self.parts)

    def nested(self, values: Iterator[Any]) -> Any:
        """A member, from the value of each leaf."""

        def nested(space: Any) -> Any:
            if (children := _children(space)) is None:
                return next(values)
            found = {key: nested(child) for key, child in children}
            return found if isinstance(space, Dict) else tuple(found.values())

        return nested(self.space)

    def rows(self, value: Any, missing: bool = False) -> tuple[Array, bool]:
        """A user's member or batch as rows (B, ·), and whether it was a single member.

        They must be finite, unless entries may be `missing`, which are then NaN.
        """
        first, inner = self._leaves[0], value
        try:
            for key in first.keys:
                inner = inner[key]
        except (LookupError, TypeError):
            inner = None  # Encoding it names the cause.
        batch = arrays.floats(self.name, inner).shape[:1] * (
            np.ndim(inner) > len(first.space.shape)
        )
        found = np.concatenate([leaf.encode(self.name, value, batch) for leaf in self._leaves], -1)
        found = np.where(np.isfinite(found), found, np.nan) if missing else found
        return np.atleast_2d(
            (arrays.floats if missing else arrays.finite)(self.name, found)
        ), not batch

    def members(self, rows: Array, single: bool) -> Any:
        """Undo `rows`, inside the space."""
        found = rows.clip(*self.limits).reshape(-1, *self.box.shape).astype(self.box.dtype)
        return self.decode(found[0] if single else found)

    def record(self) -> dict[str, Any]:
        """The space as JSON values, without its `limits`."""
        return _record(self.space)

    @classmethod
    def restore(cls, record: dict[str, Any], limits: Array, name: str) -> Self:
        """Undo `record`."""
        return cls.checked(_restore(record, iter(limits.reshape(2, -1).T)), name)

    def described(self) -> dict[str, Any]:
        """An entry for a data set's `source`, with the limits as text since JSON has no inf."""
        return {self.name: self.record() | {"limits": self.limits.astype(str).tolist()}}

    @classmethod
    def parse(cls, entry: dict[str, Any], name: str) -> Self:
        """Undo `described`."""
        return cls.restore(entry, np.array(entry["limits"], float), name)

    @cached_property
    def _leaves(self) -> list[Leaf]:
        return list(_leaves(self.space))

    @cached_property
    def parts(self) -> list[tuple[Leaf, slice]]:
        """Each leaf, and where it is in a row."""
        edges = pairwise(accumulate((leaf.size for leaf in self._leaves), initial=0))
        return [(leaf, slice(*edge)) for leaf, edge in zip(self._leaves, edges, strict=True)]


def _record(space: Any) -> dict[str, Any]:
    if (children := _children(space)) is not None:
        kind = "dict" if isinstance(space, Dict) else "tuple"
        return {kind: [[key, _record(child)] for key, child in children]}
    found = {"shape": space.shape, "dtype": space.dtype.name}
    if Leaf((), space).chooses:
        return found | {
            "options": Leaf((), space).options,
            "start": Leaf((), space).starts,
        }
    return found | ({"binary": np.ndim(space.n) + 1} if isinstance(space, MultiBinary) else {})


def _restore(record: dict[str, Any], limits: Iterator[Array]) -> Space[Any]:
    if "dict" in record:
        return Dict([(key, _restore(child, limits)) for key, child in record["dict"]])
    if "tuple" in record:
        return Tuple(_restore(child, limits) for _, child in record["tuple"])
    shape, dtype = tuple(record["shape"]), np.dtype(record["dtype"]).type
    size = arrays.count("size", sum(record.get("options", ())) or math.prod(shape), 0, LARGEST)
    box: Any = np.reshape([*islice(limits, size)], (size, 2)).T.reshape(
        2, *([-1] if "options" in record else shape)
    )
    if "options" in record:
        n, start = (np.reshape(record[name], shape)[()] for name in ("options", "start"))
        if shape:
            return MultiDiscrete(n, dtype, start=start)
        typed: Any = {} if dtype is np.int64 else {"dtype": dtype}  # New in Gymnasium 1.2.
        return Discrete(int(n), start=int(start), **typed)
    if "binary" in record:  # MultiBinary(3) is not equal to MultiBinary([3]).
        return MultiBinary(shape[0] if len(shape) == record["binary"] == 1 else shape)
    if np.dtype(dtype).kind in "iu":  # The largest whole number is no float.
        most = np.iinfo(dtype).max
        box = np.where(box < most, box.clip(max=2.0**62).astype(dtype), most)
    low, high = (np.array(side, dtype) for side in box)
    return Box(low, high, dtype=dtype)

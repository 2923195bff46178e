"""The recorded poses of a free or a planar base, as states."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from neuroenvs import arrays, quaternions
from neuroenvs.arrays import Array
from neuroenvs.spaces import BASE, ORIGIN, QUATERNION

ORDERS = ("wxyz", "xyzw")
POSE = QUATERNION.stop
_SURE = 0.3  # Of a recorded velocity's misfit, which another reading must beat to be believed.
_IN_OWN_AXES = (
    "{}: the velocities are in the body's own axes, and with {} they must be the rates of its "
    "place: leave them out to have them derived"
)


def places(names: Sequence[str] | None, order: str | None) -> list[int] | None:
    """Where w, x, y and z are among four columns, if their names or a given order tell."""
    if order is not None:
        return [arrays.choice("quaternion", order, ORDERS).index(letter) for letter in ORDERS[0]]
    words = [re.sub(r"[\W_]", "", name).casefold() for name in names or ()]
    for marks in zip(*words, strict=False), zip(*(word[::-1] for word in words), strict=False):
        for found in marks:
            for known in (ORDERS[0], "0123"):
                if sorted(found) == sorted(known):
                    return [found.index(mark) for mark in known]
    return None


def ordered(place: str, names: Sequence[str], order: str | None) -> list[int]:
    """As `places`, but names that do not tell the order are refused."""
    if (found := places(names, order)) is None:
        raise ValueError(
            f"{place}: the names {', '.join(names)} do not tell the order of the quaternion: give "
            "it with quaternion='wxyz' or 'xyzw' (--quaternion)"
        )
    return found


def continuous(rows: Array, place: str, lines: Any) -> Array:
    """Quaternions (T, 4) of unit length, each with the sign nearest the last. NaN rows stay."""
    if (bad := quaternions.far_from_unit(rows)).any():
        raise ValueError(
            f"{place} {lines[bad.argmax()]}: the quaternion has the length "
            f"{np.linalg.norm(rows[bad][0]):.3g}, and not 1: with free_base=True (--free-base) the "
            "positions must begin with x, y, z and the four entries of a quaternion"
        )
    rows, known = quaternions.unit(rows), ~np.isnan(rows).any(axis=1)
    own = rows[known]
    flips = np.append(own[:1, 0], (own[1:] * own[:-1]).sum(axis=1)) < 0
    rows[known] = np.where(np.cumsum(flips)[:, None] % 2, -own, own)
    return rows


def rates(positions: Array, dt: float) -> Array:
    """Those of rows (T, ·), as a log's velocities are derived."""
    from neuroenvs.data.logs.resampling import Signal  # Slow to import.

    grid = np.arange(len(positions), dtype=float) * dt
    return np.column_stack([Signal(grid, column, dt).rates(grid, column) for column in positions.T])


def velocities(poses: Array, rates: Array) -> Array:
    """The velocities (T, ·) of poses whose entries change at these rates."""
    parts = (quaternions.entries(rows[:, QUATERNION]) for rows in (poses, rates))
    spin = 2 * np.column_stack(quaternions.relative(*parts)[1:])
    return np.hstack([rates[:, ORIGIN], spin, rates[:, POSE:]])


def check_free_motion(place: str, episodes: Sequence[Array], dt: float) -> None:
    """Refuse recorded velocities that clearly suit other axes, or another order of quaternion."""
    before, after = _steps(episodes)
    first, option = before.shape[1] // 2 + 1, "free_base=True (--free-base)"
    v, spin = np.split((before + after)[:, first : first + BASE] / 2, 2, axis=1)
    turn, moved = quaternions.matrices(before[:, QUATERNION]), (after - before)[:, ORIGIN] / dt
    turns, *reordered = (
        quaternions.turn(*(np.roll(x[:, QUATERNION], shift, axis=1) for x in (before, after))) / dt
        for shift in (0, 1, -1)
    )
    if _suits(spin, np.einsum("tij,tj->ti", turn, turns), turns):
        raise ValueError(
            f"{place}: the angular velocities are in the world's axes, and with {option} they must "
            "be in the body's own: leave them out to have them derived"
        )
    if any(_suits(spin, other, turns) for other in reordered):
        raise ValueError(
            f"{place}: the angular velocities show that the quaternion is in the other order: say "
            "which with quaternion='wxyz' or 'xyzw' (--quaternion)"
        )
    if _suits(v, np.einsum("tji,tj->ti", turn, moved), moved):
        raise ValueError(_IN_OWN_AXES.format(place, option))


def check_planar(positions: int, others: bool) -> None:
    """Refuse what cannot be the pose of a planar base."""
    if positions != 3 or others:
        raise ValueError(
            "with planar_base=True (--planar-base), the positions are x, y and the heading, and "
            "there can be no outputs and no free base"
        )


def check_planar_motion(place: str, episodes: Sequence[Array], dt: float) -> None:
    """Refuse recorded velocities that are clearly in the vehicle's own axes."""
    before, after = _steps(episodes)
    v, moved = (before + after)[:, 3:5] @ [0.5, 0.5j], (after - before)[:, :2] @ [1, 1j] / dt
    if _suits(v, moved * np.exp(-1j * before[:, 2]), moved):
        raise ValueError(_IN_OWN_AXES.format(place, "planar_base=True (--planar-base)"))


def _steps(episodes: Sequence[Array]) -> tuple[Array, Array]:
    return np.concatenate([x[:-1] for x in episodes]), np.concatenate([x[1:] for x in episodes])


def _suits(recorded: Any, other: Any, usual: Any) -> bool:
    return bool(np.abs(recorded - other).sum() < _SURE * np.abs(recorded - usual).sum())


def planar_states(episodes: list[Array], dt: float) -> tuple[list[Array], bool]:
    """A user's arrays as states, and whether the velocities had to be derived."""
    derived = episodes[0].shape[1] != 6
    check_planar(episodes[0].shape[1] if derived else 3, False)
    episodes = [np.column_stack([x[:, :2], np.unwrap(x[:, 2]), x[:, 3:]]) for x in episodes]
    episodes = [np.hstack([x, rates(x, dt)]) for x in episodes] if derived else episodes
    check_planar_motion("states", episodes, dt)
    return episodes, derived


def free_states(
    episodes: list[Array], names: list[str] | None, order: str | None, dt: float
) -> tuple[list[Array], list[str] | None, bool]:
    """A user's arrays and their names as states, and whether the velocities had to be derived.

    Rows of under 13 entries are positions alone. Unnamed quaternions begin with w, as MuJoCo's do.
    """
    width = episodes[0].shape[1]
    derived = width < POSE + BASE
    if width < POSE or not (derived or width % 2):
        raise ValueError(
            f"with free_base=True a row of states is [x, y, z, a quaternion, joints…], alone or "
            f"followed by [v, ω, joint rates…], so it cannot have {width} entries"
        )
    found = ordered("states", names[QUATERNION], order) if names else places(None, order)
    columns = [*range(3), *(3 + k for k in found or range(4)), *range(POSE, width)]
    episodes = [x.take(columns, axis=1) for x in episodes]
    for e, x in enumerate(episodes):
        x[:, QUATERNION] = continuous(x[:, QUATERNION], f"states[{e}], row", range(len(x)))
        if derived:
            x[:, POSE:] = np.unwrap(x[:, POSE:], axis=0)
            episodes[e] = np.hstack([x, velocities(x, rates(x, dt))])
    check_free_motion("states", episodes, dt)
    return episodes, None if derived or not names else [names[k] for k in columns], derived

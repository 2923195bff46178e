"""`read_log`."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from neuroenvs import arrays
from neuroenvs.arrays import Array, Integers
from neuroenvs.data.logs import units
from neuroenvs.data.logs.resampling import Signal, grids, natural_dt, usual_step
from neuroenvs.data.logs.table import Column, Table
from neuroenvs.data.origin import Origin
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.storage import PathLike

Columns = Sequence[Column] | Column | None
_CLOCKS = ("t", "time", "timestamp", "datetime")
_MOST_STEPS = 20_000_000


@dataclass
class _Log:
    """One file's signals, in SI units and radians, by role."""

    signals: dict[str, list[Signal]]
    names: dict[str, list[str]]
    angles: list[int]
    notes: list[str]


def read_log(
    paths: PathLike | Sequence[PathLike],
    positions: Columns,
    velocities: Columns = None,
    actions: Columns = None,
    time: Column | None = "t",
    dt: float | None = None,
    angles: Sequence[int] | None = None,
    degrees: bool | None = None,
    *,
    contacts: Columns = None,
    time_unit: str | None = None,
) -> Trajectories:
    """Read recordings onto a regular grid. `data.report` says what was understood and dropped.

    A column is a name, in any case and with or without its unit, or a number from 0.

    Args:
        paths: Text tables, .npz, .mat, Parquet or xlsx files, of at most 256 MiB each.
        positions: The columns of the coordinates.
        velocities: A column for each position. Without them, velocities are derived.
        actions: The columns of the inputs. A row's value is held until the next row.
        time: The clock. The default also finds "time" and "timestamp". If there is none, rows are
            `dt` apart.
        dt: The step of the result. The default is the first file's usual step.
        angles: Which positions are angles, by their place in `positions`. The default is all whose
            unit is not a length.
        degrees: Whether angles are in degrees. The default goes by the header and the values.
        contacts: Columns that are not zero while a pair touches.
        time_unit: "s", "ms", "us", "ns" or "min". The default goes by the header and the steps.
    """
    files = [Path(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    given = {
        "positions": positions,
        "velocities": velocities,
        "actions": actions,
        "contacts": contacts,
    }
    roles = {role: _listed(columns) for role, columns in given.items()}
    n = len(roles["positions"])
    if not files or not n:
        raise ValueError("paths and positions must each name at least one")
    if len(roles["velocities"]) not in (0, n):
        raise ValueError(
            f"velocities must name one column per position ({n}), got {roles['velocities']}"
        )
    dt = None if dt is None else arrays.positive("dt", dt)
    angles = (
        None if angles is None else [arrays.count("each of angles", i, 0, n - 1) for i in angles]
    )
    time_unit = time_unit and arrays.choice("time_unit", time_unit, units.SECONDS)

    logs = [_read(path, roles, time, dt, angles, degrees, time_unit) for path in files]
    dt = dt or natural_dt(usual_step(logs[0].signals["positions"][0].times))
    episodes = [
        episode
        for path, log in zip(files, logs, strict=True)
        for episode in _episodes(path, log, dt)
    ]
    states, held, touched = zip(*episodes, strict=True)
    data = Trajectories.from_arrays(
        states, held, dt, logs[0].angles, touched if roles["contacts"] else None
    )
    names = logs[0].names
    settings = {"time": time, "angles": logs[0].angles, "degrees": degrees, "time_unit": time_unit}
    origin = Origin(
        log=roles | settings,
        states=names["positions"]
        + (names["velocities"] or [f"{name}_dot" for name in names["positions"]]),
        actions=names["actions"],
        derived_velocities=not roles["velocities"],
        report=[
            f"{path.name}: {note}"
            for path, log in zip(files, logs, strict=True)
            for note in log.notes
        ],
    )
    return replace(data, source=origin.source())


def _listed(columns: Columns) -> list[Column]:
    listed: Any = (
        [] if columns is None else [columns] if isinstance(columns, str | int) else columns
    )
    return [
        column if isinstance(column, str) else arrays.count("a column", column, 0)
        for column in listed
    ]


def _read(
    path: Path,
    roles: dict[str, list[Column]],
    time: Column | None,
    dt: float | None,
    angles: list[int] | None,
    degrees: bool | None,
    time_unit: str | None,
) -> _Log:
    table = Table.open(
        path, [column for columns in (*roles.values(), [time or "t"]) for column in columns]
    )
    indices = {
        role: [table.require(column) for column in columns] for role, columns in roles.items()
    }
    clock = (
        next((i for name in _CLOCKS if (i := table.find(name)) is not None), None)
        if time == "t"
        else None
    )
    if clock is None and time is not None and (time != "t" or dt is None):
        try:
            clock = table.require(time)
        except ValueError as error:
            raise ValueError(
                f"{error}: name the time column (--time), or give dt (--dt) if there is none"
            ) from None
    if clock is None and dt is None:
        raise ValueError("dt must be given when there is no time column")

    used = sorted({index for found in indices.values() for index in found} | ({clock} - {None}))  # type: ignore[type-var]
    notes: list[str] = []
    values, lines = table.values(used, clock, notes)  # type: ignore[arg-type]
    columns = dict(zip(used, values.T, strict=True))
    if clock is None:
        times = np.arange(len(values)) * (dt or 0.0)
        notes.append(f"no time column, so rows are {dt:g} s apart")
    else:
        times = _seconds(table, clock, columns[clock], lines, dt, time_unit, notes)
    timed = ~np.isnan(times)

    angles = _angles(table, indices["positions"], angles, notes)
    signals: dict[str, list[Signal]] = {role: [] for role in roles}
    turned: dict[int, bool] = {}
    places = [(role, k, index) for role in roles for k, index in enumerate(indices[role])]
    for role, k, index in places:
        column, place = columns[index][timed], f"{path}: {table.label(index)}"
        if (codes := units.overloads(column)).any():
            where = ", ".join(map(str, lines[timed][codes][:5])) + ", …" * bool(codes.sum() > 5)
            found = f"{column[codes][0]:g} in {table.label(index)} at line {where}"
            notes.append(f"left out {found}, as an instrument's code for overload")
            warnings.warn(f"{path.name}: {notes[-1]}", stacklevel=4)
            column[codes] = np.nan
        known = ~np.isnan(column)
        if len(np.unique(times[timed][known])) < 2:
            raise ValueError(
                f"{place} has too little data: {known.sum()} values, "
                "and at least 2 at different times are needed"
            )
        if not known.all():
            how = "bridged" if role in ("positions", "velocities") else "held the last value over"
            notes.append(f"{how} {np.sum(~known)} empty cells in {table.label(index)}")
        if role == "positions" and k in angles:
            turned[k] = (
                units.in_degrees(column, table.units[index], place) if degrees is None else degrees
            )
            radians = np.radians(column[known]) if turned[k] else column[known]
            column[known] = units.unwrapped(radians)
            unit = "degrees" if turned[k] else "radians"
            unwrapped = ", unwrapped" * (not np.allclose(column[known], radians))
            notes.append(f"{table.label(index)} is an angle in {unit}{unwrapped}")
        elif role == "velocities" and k in angles:
            column *= units.radians_per_second(table.units[index], turned[k], degrees)
        elif role in ("positions", "velocities"):
            unit = table.units[index] or table.units[indices["positions"][k]]
            column *= (size := units.metres(unit))
            notes.append(
                f"{table.label(index)} is no angle" + ", converted to metres" * (size != 1)
            )
        signals[role].append(Signal.of(times[timed], column))
    for k, index in enumerate(indices["velocities"]):
        pair = signals["positions"][k], signals["velocities"][k]
        signals["velocities"][k] = _consistent(table, index, *pair, notes)
    if not roles["actions"]:
        notes.append("no actions were named, so the motion is taken to be unforced")
    notes.append(f"used {timed.sum()} rows, from line {lines[timed][0]} to {lines[timed][-1]}")
    return _Log(
        signals,
        {role: [table.label(i) for i in found] for role, found in indices.items()},
        angles,
        notes,
    )


def _angles(
    table: Table, indices: list[int], given: list[int] | None, notes: list[str]
) -> list[int]:
    """Which of the positions in these columns are angles. A doubtful one gets a note."""
    lengths = [units.is_length(table.names[i], table.units[i]) for i in indices]
    angles = [k for k, length in enumerate(lengths) if not length] if given is None else given
    unsure = [k for k in angles if lengths[k] or (given is None and not table.units[indices[k]])]
    if unsure:
        names = ", ".join(table.label(indices[k]) for k in unsure)
        notes.append(
            f"taking {names} for angles, though the header gives no such unit: "
            "to change that, name the angles with angles= (--angles)"
        )
    return angles


def _consistent(
    table: Table, index: int, position: Signal, velocity: Signal, notes: list[str]
) -> Signal:
    """The velocity in column `index`, once it is known to be the position's rate."""
    ratio = units.speed_ratio(position, velocity)
    for factor, unit in ((1.0, ""), (180 / np.pi, "rad/s"), (np.pi / 180, "deg/s")):
        if 0.5 < ratio * factor < 2 and not (unit and table.units[index]):
            notes += [f"{table.label(index)} is in {unit}, going by its angle"] * bool(unit)
            return velocity._replace(values=factor * velocity.values)
    raise ValueError(
        f"{table.path}: {table.label(index)} is {ratio:.3g} times the rate of its position: check "
        "the units and the order of the columns, or leave out velocities to have them derived"
    )


def _seconds(
    table: Table,
    clock: int,
    stamps: Array,
    lines: Integers,
    dt: float | None,
    unit: str | None,
    notes: list[str],
) -> Array:
    """Seconds since the first row, with NaN for rows that have no stamp."""
    timed = ~np.isnan(stamps)
    steps = np.diff(stamps[timed])
    if not (steps != 0).any():
        raise ValueError(
            f"{table.path} has too little data: at least 2 rows at different times are needed"
        )
    if (steps < 0).any():
        raise ValueError(
            f"{table.path}, line {lines[timed][1:][steps < 0][0]}: "
            f"time runs backwards in {table.label(clock)}"
        )
    unit = unit or units.time_unit(
        stamps[timed], table.units[clock], dt, f"{table.path}: {table.label(clock)}"
    )
    notes.append(f"time is {table.label(clock)}, in {unit}")
    if not timed.all():
        notes.append(
            f"dropped {np.sum(~timed)} rows with no time, the first at line {lines[~timed][0]}"
        )
    if (steps == 0).any():
        notes.append(f"averaged {np.sum(steps == 0)} rows with the row whose time they repeat")
    seconds: Array = (stamps - stamps[timed][0]) * units.SECONDS[unit]
    return seconds


def _episodes(path: Path, log: _Log, dt: float) -> list[tuple[Array, Array, Array]]:
    positions, velocities, actions, contacts = log.signals.values()
    if (rows := len(positions[0].times) * usual_step(positions[0].times) / dt) > _MOST_STEPS:
        raise ValueError(
            f"dt={dt:g} would give {rows:.2g} steps from {path}, "
            f"over the size limit of {_MOST_STEPS}"
        )
    if not (found := grids(positions + velocities, dt)):
        raise ValueError(
            f"{path} has too little data: no stretch lasts the dt={dt:g} s that one step needs"
        )
    steps = sum(len(grid) - 1 for grid in found)
    log.notes.append(
        f"{steps} steps of {dt:g} s in {len(found)} episode(s)"
        + ", with derived velocities" * (not velocities)
    )

    def stacked(columns: list[Array], rows: int) -> Array:
        return np.reshape(columns, (len(columns), rows)).T

    return [
        (
            stacked(
                [s.at(grid) for s in positions + velocities]
                + [s.rates(grid) for s in positions if not velocities],
                len(grid),
            ),
            stacked([s.means(grid) for s in actions], len(grid) - 1),
            stacked([np.abs(s.means(grid)) > 1e-6 for s in contacts], len(grid) - 1),  # type: ignore[misc]
        )
        for grid in found
    ]

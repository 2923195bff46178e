"""`read_log`, which turns recordings into a data set."""

import os
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from neuroenvs import arrays, quaternions
from neuroenvs.arrays import Array
from neuroenvs.data import poses
from neuroenvs.data.logs import formats, selection
from neuroenvs.data.logs.channels import MOST_VALUES, Channel
from neuroenvs.data.logs.recording import Converter, Run
from neuroenvs.data.logs.resampling import grids, means, natural_dt, sampled
from neuroenvs.data.logs.selection import MEASURED, ROLES, File, Name, Recording, Slot, matches
from neuroenvs.data.logs.streams import Timing, streams
from neuroenvs.data.origin import Origin
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.data.units import parse
from neuroenvs.spaces import ORIGIN, QUATERNION, TWIST_NAMES

Columns: TypeAlias = Sequence[Name] | Name | None


def read_log(
    paths: formats.Source | Sequence[formats.Source],
    positions: Columns = None,
    velocities: Columns = None,
    actions: Columns = None,
    time: Columns = "auto",
    dt: float | None = None,
    angles: Sequence[Name] | None = None,
    degrees: bool | None = None,
    *,
    outputs: Columns = None,
    contacts: Columns = None,
    time_unit: str | None = None,
    units: Mapping[Name, str] | None = None,
    runs: Name | None = None,
    free_base: bool = False,
    planar_base: bool = False,
    quaternion: str | None = None,
    missing: Sequence[float] | float | None = None,
    decimal: str | None = None,
) -> Trajectories:
    """Read recordings as episodes on a regular grid, in SI units and radians.

    The reader converts what a file states. Where it would have to guess, it stops and names the
    argument that settles it. `data.report` says what was understood and what was dropped.

    A column is given in one of these ways, and has only one role:

    - its name, with or without its unit and its groups (`"q"`, `"log.q"`), and in another case if
      only one column then fits;
    - a pattern such as `"q*"`, which leaves out what a longer one names (`"qd*"`);
    - the name of a matrix, for all its columns, which are also `name_0`, `name_1`, …;
    - its number, from 0.

    In a ROS bag a column is `/joint_states.elbow.position`. A joint's name alone means its
    position, velocity or effort, to suit the argument, and a field alone means all its joints.

    An episode is a stretch of one run that all the chosen columns cover. It ends at a pause of more
    than 6.5 usual rows. Measurements are interpolated with cubic splines and not smoothed, empty
    cells are bridged, actions are averaged over each step, and wrapped angles are unwrapped.

    Args:
        paths: A file, a ROS 2 bag's folder, a `DataFrame` or a `Series`, or a list of them. A file
            may be delimited text (also as `.gz`, `.bz2`, `.xz`, `.zst` or `.zip`), `.xlsx`,
            Parquet, `.npz`, `.mat`, HDF5, `.bag`, `.db3` or `.mcap`. HDF5 and MATLAB's version 7.3
            need the extra `hdf5`, and bags need `ros`. Files that follow each other and hold
            different chosen columns are streams of one run. Otherwise each is a run or several.
        positions: The columns of a mechanism's coordinates, each of which gets a velocity. These
            or `outputs` are required.
        velocities: A column for each position. One with no unit has its position's, and one that
            is not its position's rate is refused. By default they are derived from the positions.
        actions: The columns of the inputs, which keep their units. A row's value is held until the
            next row. With none, the motion is taken to be unforced.
        time: The clock's column, or one for each stream, each to the left of its columns. It may
            hold numbers, dates, times of day or durations. `"auto"` looks for it by name, unit and
            type. With `None`, or if there is no clock, the rows are `dt` apart.
        dt: The seconds in a step of the result. The default is the first run's usual step.
        angles: Which columns are angles, by name or by their place in `positions` followed by
            `outputs`. The default is every position whose unit is not a length or pixels, and no
            output.
        degrees: Whether the angles that state no unit are in degrees. By default they are taken
            for radians, and refused if their values are unlike radians.
        outputs: The columns of plain measurements, such as temperatures, which get no velocity.
            They keep their units, except that lengths become metres and `angles` radians.
        contacts: Columns that are not zero while a pair of bodies touches. Without them, `fit`
            looks for impacts in the motion.
        time_unit: The unit of the clocks that state none, such as `"ms"`. By default such a clock
            counts seconds if its rows are under half a unit apart. It has another unit if its
            stamps are then dates of these decades, or its rows `dt` apart.
        units: Units by column, which overrule the file's and may have a factor:
            `{"x": "mm", "q*": "turn/4096"}`. A file may state a unit in a column's name, in a row
            beside the header, in a struct's field `units`, or as `unit` or `units` in a Parquet
            field's metadata or the attributes of an HDF5 data set or group.
        runs: The column that says which run a row is in, or a pattern for the groups that are
            runs, or `"none"` for no column. The default is a column called `run`, `trial`,
            `episode` or the like. A run also begins with a sheet, and where the clock restarts.
        free_base: Whether the positions begin with x, y, z and a quaternion of either sign, and any
            velocities with v in the world's axes and ω in the body's.
        planar_base: Whether the positions are x, y and the heading of a vehicle on the ground. Any
            velocities are their rates.
        quaternion: The order of a free base's quaternion, `"wxyz"` or `"xyzw"`. The default goes by
            the columns' names.
        missing: The numbers that stand for no reading, or `[]` if every value is real. By default
            −9999 does where it stands apart from its column, and other values that look like codes
            are refused. A value of 1e30 or more always does.
        decimal: The decimal mark, `"."` or `","`. The default is the one that the numbers show.

    Returns:
        A data set whose states are the positions, their velocities, then the outputs.

    Raises:
        ValueError: If a file is damaged, ambiguous or over a limit, or lacks a column.
        FileNotFoundError: If a path names no file or bag.
        ImportError: If a format needs an extra that is not installed.

    Note:
        Only the chosen columns are loaded, except that a text and a MATLAB struct before version
        7.3 are held whole while they are read. A file may expand to 100 million chosen values; an
        hour of a 7-joint arm at 1 kHz has 79 million. A text may unpack to 4 GiB and a workbook to
        256 MiB. A table may have 2,000 columns and 10 million chosen cells of text. Arrow reserves
        1 GiB of address space, so under `ulimit -v` set `ARROW_DEFAULT_MEMORY_POOL=system`.
        Nothing is unpickled.
    """
    single = isinstance(paths, str | os.PathLike | pd.DataFrame | pd.Series)
    sources: Any = [paths] if single else list(paths)  # type: ignore[arg-type]
    given = (positions, velocities, outputs, actions, contacts)
    roles = dict(zip(ROLES, map(_listed, given), strict=True))
    if not sources:
        raise ValueError("paths must name at least one log")
    if not any(roles[role] for role in MEASURED):
        raise ValueError("positions or outputs must name a column: coordinates, or measurements")
    if time_unit is not None and parse(str(time_unit)).kind != "time":
        raise ValueError(f"time_unit must be a unit of time, such as 'ms', got {time_unit!r}")
    units = {} if units is None else units
    if not isinstance(units, Mapping) or not all(isinstance(u, str) for u in units.values()):
        raise TypeError(f"units must map columns to units, as {{'q': 'mm'}}, got {units!r}")
    clocks = None if isinstance(time, str) and time == "auto" else _listed(time)
    dt = None if dt is None else arrays.positive("dt", dt)
    codes = None if missing is None else arrays.finite("missing", missing).ravel().tolist()
    decimal = decimal and arrays.choice("decimal", decimal, (".", ","))
    timing = Timing(clocks, time_unit, dt, runs, dict(units))

    others = [*(clocks or []), *_listed(runs)]
    wanted = [*(name for names in roles.values() for name in names), *(others or ["t"])]
    files = [File.of(*formats.channels(s, wanted, i, decimal), runs) for i, s in enumerate(sources)]
    roles = selection.expanded(files, roles, others)
    if free_base:
        roles = _with_w_first(files, roles, quaternion)
    elif quaternion is not None:
        raise ValueError("quaternion (--quaternion) is only for free_base=True (--free-base)")
    if planar_base:
        poses.check_planar(len(roles["positions"]), bool(roles["outputs"]))
        angles = [2] if angles is None else angles
    if len(roles["velocities"]) not in (0, n := len(roles["positions"]) - bool(free_base)):
        each = "position" + ", with three for the quaternion" * bool(free_base)
        raise ValueError(f"velocities must name {n}, one column per {each}: {roles['velocities']}")
    recordings = selection.recordings(files, roles)
    first = recordings[0].channels
    chosen = {role: [c for slot, c in first.items() if slot[0] == role] for role in roles}
    measured = {slot: c for slot, c in first.items() if slot[0] in MEASURED}
    converter = Converter(timing, _slots(angles, measured), degrees, codes, bool(free_base))
    data = _resampled(recordings, converter)
    _check_options(converter, chosen)
    if planar_base:
        poses.check_planar_motion(chosen["positions"][0].table.place, data.states, data.dt)

    names, folder = _names(chosen), _folder(sources)
    settings = {
        "time": "auto" if clocks is None else clocks or None,
        "time_unit": time_unit,
        "angles": [list(measured).index(slot) for slot in converter.angles],
        "degrees": degrees,
        "runs": runs,
        "units": {str(name): unit for name, unit in units.items()},
        "missing": codes,
        "decimal": decimal,
    }
    rates = [f"{name}_dot" for name in names["positions"]]
    if free_base:
        settings |= {"free_base": True, "quaternion": poses.ORDERS[0]}
        rates[: poses.POSE] = TWIST_NAMES
    settings |= {"planar_base": True} if planar_base else {}
    rates = names["velocities"] or rates
    stated = {role: [u for s, u in converter.stated.items() if s[0] == role] for role in ROLES}
    stated["velocities"] = stated["velocities"] or [("", False)] * len(rates)
    assumed = zip(data.angles, converter.angles, strict=True)
    origin = Origin(
        units=[unit for role in ROLES[:-1] for unit in stated[role]],
        assumed_angles=[i for i, slot in assumed if slot in converter.assumed],
        log=roles | settings,
        states=names["positions"] + rates + names["outputs"],
        actions=names["actions"],
        derived_velocities=not roles["velocities"] and not roles["outputs"],
        planar_base=bool(planar_base),
        report=[note.removeprefix(folder) for note in converter.notes],
    )
    return data.with_origin(**vars(origin))


def _with_w_first(
    files: list[File], roles: dict[str, list[Name]], order: str | None
) -> dict[str, list[Name]]:
    """The roles of a free base, with its quaternion's columns in MuJoCo's order."""
    given = roles["positions"]
    if len(given) < poses.POSE or roles["outputs"]:
        raise ValueError(
            "with free_base=True (--free-base), positions must name x, y, z, a quaternion and then "
            f"any joints, and there can be no outputs, got {given + roles['outputs']}"
        )
    channels = [*selection.recordings(files, {"positions": given[QUATERNION]})[0].channels.values()]
    header = f"{channels[0].table.place}, the header line"
    places = poses.ordered(header, [channel.label for channel in channels], order)
    ordered = [given[QUATERNION][k] for k in places]
    return roles | {"positions": [*given[ORIGIN], *ordered, *given[poses.POSE :]]}


def _folder(sources: list[Any]) -> str:
    """What all the paths begin with, which the report leaves out."""
    paths = [str(Path(source)) for source in sources if isinstance(source, str | os.PathLike)]
    start = os.path.commonprefix(paths)  # noqa: RUF071, as relative and absolute paths may mix.
    return start[: start.rfind(os.sep) + 1]


def _listed(columns: Any) -> list[Name]:
    single = isinstance(columns, str | int | np.integer)
    return [
        column if isinstance(column, str) else arrays.count("a column", column, 0)
        for column in ([] if columns is None else [columns] if single else columns)
    ]


def _slots(angles: Sequence[Name] | None, measured: dict[Slot, Channel]) -> list[Slot] | None:
    """The positions and outputs that `angles` names."""
    if angles is None:
        return None
    places, channels = [], list(measured.values())
    for name in _listed(angles):
        if str(name).isdigit() and not any(name == channel.leaf for channel in channels):
            places.append(arrays.count("each of angles", int(name), 0, len(channels) - 1))
        elif found := matches(channels, name):
            places += map(channels.index, found)
        else:
            labels = [channel.label for channel in channels]
            roles = " and ".join(dict.fromkeys(role for role, _ in measured))
            raise ValueError(f"angles (--angles) must be among the {roles} {labels}, got {name!r}")
    return [list(measured)[place] for place in places]


def _names(chosen: dict[str, list[Channel]]) -> dict[str, list[str]]:
    """Each column's own name, or its whole one where two are alike."""
    labels = [channel.label for channels in chosen.values() for channel in channels]
    return {
        role: [c.label if labels.count(c.label) == 1 else c.name or c.label for c in channels]
        for role, channels in chosen.items()
    }


def _check_options(converter: Converter, chosen: dict[str, list[Channel]]) -> None:
    timing, timed = converter.timing, any(": time is " in note for note in converter.notes)
    if converter.overruled and not converter.bare:
        raise ValueError(
            f"{converter.overruled} states another unit than degrees= (--degrees or --radians) "
            "does: to overrule a header, give units= (--unit)"
        )
    if converter.degrees is not None and not converter.angles:
        warnings.warn("degrees= (--degrees) does not apply: no position is an angle", stacklevel=3)
    if timing.unit and not timed:
        warnings.warn("time_unit= (--time-unit) does not apply: there is no clock", stacklevel=3)
    everything = [channel for channels in chosen.values() for channel in channels]
    for name, unit in (timing.units or {}).items():
        if not matches(everything, name) and not (timed and parse(unit).kind == "time"):
            raise ValueError(f"units= (--unit) names {name!r}, which is none of the chosen columns")


def _resampled(recordings: list[Recording], converter: Converter) -> Trajectories:
    """The episodes of all recordings, at `dt` or else at the first one's usual step."""
    dt, episodes, free_base = converter.timing.dt, [], converter.free_base
    totals: dict[str, tuple[Channel, Counter[str]]] = {}
    first = next(iter(recordings[0].channels))
    found = map(converter.runs, streams(recordings, converter.timing))
    for recording, runs in zip(recordings, found, strict=True):
        dt = dt or natural_dt(float(np.median([run[first].step for run in runs])))
        channel = recording.channels[first]
        own = [episode for run in runs for episode in _episodes(channel, run, dt, free_base)]
        if not own:
            apart = len({c.table for c in recording.channels.values()}) > 1
            raise ValueError(
                f"{channel.table.place} has too little data: no stretch that all the columns cover "
                f"lasts the dt={dt:g} s of one step" + "; do their clocks share an origin?" * apart
            )
        episodes += own
        steps = sum(len(states) - 1 for states, _, _ in own)
        _, total = totals.setdefault(channel.table.place, (channel, Counter()))
        total.update(steps=steps, episodes=len(own), runs=len(runs))

    roles = Counter(role for role, _ in recordings[0].channels)
    derived = bool(roles["positions"] and not roles["velocities"])
    for channel, total in totals.values():
        if "actions" not in roles:
            converter.note(channel, "no actions were named, so the motion is taken to be unforced")
        text = f"{total['steps']} steps of {dt:g} s in {total['episodes']} episode(s)"
        text += f" of {total['runs']} runs" if total["runs"] > 1 else ""
        converter.note(channel, text + ", with derived velocities" * derived)
    assert dt is not None
    states, held, touched = map(list, zip(*episodes, strict=True))
    contacts = [np.abs(flags) > 1e-6 for flags in touched] if "contacts" in roles else None
    angles = (k + 2 * roles["positions"] * (role == "outputs") for role, k in converter.angles)
    if free_base:
        poses.check_free_motion(channel.table.place, states, dt)
    return Trajectories(states, held, dt, tuple(angles), contacts, free_base=free_base)


def _episodes(
    channel: Channel, run: Run, dt: float, free_base: bool
) -> list[tuple[Array, Array, Array]]:
    """The states, the mean actions and the mean contact flags of each stretch of a run."""
    positions, velocities, outputs, actions, contacts = (
        [run[role, k] for k in range(sum(slot[0] == role for slot in run))] for role in ROLES
    )
    n, measured = len(positions), positions + velocities + outputs
    rows = len(measured[0].times) * measured[0].step / dt
    if rows * (2 * n + len(outputs) + len(actions)) > MOST_VALUES:
        raise ValueError(
            f"dt={dt:g} would give {rows:.2g} steps from {channel.table.place}, over the size "
            f"limit of {MOST_VALUES:,} values"
        )
    episodes = []
    for grid in grids(measured, actions, dt):
        states = sampled(positions + velocities, grid, spare=n - len(velocities) + len(outputs))
        states[:, 2 * n :] = sampled(outputs, grid)
        for k, position in enumerate([] if velocities else positions):
            states[:, n + k] = position.rates(grid, states[:, k])
        if free_base:  # Its velocities are one fewer than its positions.
            states[:, QUATERNION] = quaternions.unit(states[:, QUATERNION])
            rates = states[:, n:-1] if velocities else poses.velocities(states, states[:, n:])
            states = np.hstack([states[:, :n], rates])
        episodes.append((states, means(actions, grid), means(contacts, grid)))
    return episodes

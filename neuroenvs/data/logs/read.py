"""`read_log`."""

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
    """Read recordings onto a regular grid. `data.report` says what was understood and dropped.

    A column is a name, in any case and with or without its unit, a pattern such as "q*", the name
    of a matrix, or a number from 0. docs/logs.md has the formats, the rules and the limits.
    A state is the positions, their velocities, then the outputs.

    Args:
        paths: Files, ROS 2 bag folders or pandas objects.
        positions: The columns of a mechanism's coordinates.
        velocities: A column for each position. Without them, velocities are derived.
        actions: The columns of the inputs. A row's value is held until the next row.
        time: The clock, or one for each stream. By default it is looked for. With None, or if
            there is none, rows are `dt` apart.
        dt: The step of the result. The default is the first run's usual step.
        angles: Which columns are angles, by name or by their place in `positions` followed by
            `outputs`. The default is all positions whose unit is not a length.
        degrees: Whether the angles that state no unit are in degrees.
        outputs: The columns of plain measurements, such as temperatures, which get no velocity.
        contacts: Columns that are not zero while a pair touches.
        time_unit: The unit of the clocks that state none.
        units: Units for columns whose header has none or a wrong one: {"q*": "turn/4096"}.
        runs: The column that says which run a row is in, or a pattern for the groups that are
            runs. The default is a column called "run", "trial" or the like, unless this is "none".
        free_base: Whether the positions begin with x, y, z and a quaternion of either sign, and any
            velocities with v in the world's axes and ω in the body's.
        planar_base: Whether the positions are x, y and the heading of a vehicle on the ground. Any
            velocities are their rates.
        quaternion: Its order, "wxyz" or "xyzw". The default goes by the columns' names.
        missing: The numbers that stand for no reading. The default is −9999.
        decimal: The decimal mark, "." or ",", where the numbers do not show it.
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

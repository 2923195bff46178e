"""Data and twins from the files on a command line."""

import csv
import functools
import operator
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from neuroenvs.cli import options
from neuroenvs.envs.registration import system_of
from neuroenvs.files import stored_kind

if TYPE_CHECKING:
    from neuroenvs.data.trajectories import Trajectories


def _names(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> list[str] | None:
    """The names in every use of an option. One with a comma is in double quotes."""
    rows = csv.reader(texts, skipinitialspace=True)
    return [name.strip() for row in rows for name in row if name.strip()] if texts else None


def _units(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, str] | None:
    if wrong := [text for text in texts if "=" not in text]:
        raise click.BadParameter(f"expected COLUMN=UNIT, got {wrong[0]!r}")
    return dict(text.rsplit("=", 1) for text in texts) or None


def _columns(flag: str, text: str, metavar: str = "NAMES") -> Any:
    return click.option(flag, multiple=True, callback=_names, metavar=metavar, help=text)


LOG_OPTIONS = {
    "positions": _columns(
        "--positions",
        "A log's position columns: names, patterns or numbers from 0, as q1,q2 or 'q*'.",
    ),
    "velocities": _columns(
        "--velocities", "A velocity column for each position.  [default: derived]"
    ),
    "outputs": _columns(
        "--outputs",
        "The columns of plain measurements, such as temperatures, which get no velocity.",
    ),
    "actions": _columns("--actions", "The columns of the inputs, each held until the next row."),
    "contacts": _columns(
        "--contacts",
        "Columns that are not zero during a contact.  [default: impacts are looked for]",
    ),
    "time": _columns(
        "--time", "The clock's column, one for each stream, or none.  [default: looked for]"
    ),
    "time_unit": click.option(
        "--time-unit",
        help="The unit of a clock that states none, such as ms.  [default: from its stamps]",
    ),
    "dt": click.option("--dt", type=float, help="Seconds in a step.  [default: the log's]"),
    "runs": click.option(
        "--runs", help="The column that marks the runs, or none.  [default: run, trial, …]"
    ),
    "units": click.option(
        "--unit",
        "units",
        multiple=True,
        callback=_units,
        metavar="COLUMN=UNIT",
        help="A column's unit, such as x=mm or 'q*=turn/4096'. May be repeated.",
    ),
    "angles": _columns(
        "--angles",
        "Which columns are angles, or none.  [default: the positions that are no lengths]",
    ),
    "free_base": click.option(
        "--free-base",
        is_flag=True,
        default=None,
        help="The positions begin with x, y, z and a quaternion.",
    ),
    "planar_base": click.option(
        "--planar-base", is_flag=True, default=None, help="The positions are x, y and a heading."
    ),
    "quaternion": click.option(
        "--quaternion", help="The quaternion's order, wxyz or xyzw.  [default: from the header]"
    ),
    "degrees": click.option(
        "--degrees/--radians", default=None, help="The unit of angles that state none."
    ),
    "missing": _columns(
        "--missing", "The numbers that stand for no reading, or none.  [default: -9999]", "NUMBERS"
    ),
    "decimal": click.option("--decimal", help="The decimal mark.  [default: from the numbers]"),
}


def log_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options of `read_log`. The command gets those that were given as the dict `log`."""

    @functools.wraps(command)
    def gathered(**given: Any) -> None:
        log = {name: value for name in LOG_OPTIONS if (value := given.pop(name)) is not None}
        command(log=log, **given)

    return options.together(*LOG_OPTIONS.values())(gathered)


def measured_roles(log: dict[str, Any]) -> set[str]:
    """Which of positions and outputs these options name columns for."""
    from neuroenvs.data.logs.selection import MEASURED

    return {role for role in MEASURED if log.get(role)}


def read_files(files: Sequence[Path], log: dict[str, Any], twin: Any = None) -> "Trajectories":
    """Saved data sets, or logs, which are read as any twin's were and reported on stderr."""
    from neuroenvs.data.logs.read import read_log
    from neuroenvs.data.trajectories import Trajectories

    saved = [p for p in files if p.suffix == ".safetensors" or (p.is_file() and stored_kind(p))]
    if len(saved) == len(files):
        options.ignored(LOG_OPTIONS, "to a saved data set, which is used as it is")
        return functools.reduce(operator.add, map(Trajectories.load, files))
    if saved:
        raise ValueError(f"give either logs or saved data sets such as {saved[0]}, not both")
    defaults = (twin.card.origin.log or {}) | {"dt": twin.dt} if twin else {}
    renamed = measured_roles(log) >= measured_roles(defaults)
    stale = dict.fromkeys(("units", "quaternion") if renamed else ())
    settings: Any = defaults | stale | log
    if not measured_roles(settings):
        raise ValueError(
            "--positions is needed, to name the position columns of a log, or --outputs for plain "
            "measurements: `neuroenvs inspect` lists the columns"
        )
    if "angles" in log:
        settings["angles"] = [name for name in log["angles"] if name != "none"]
    if "missing" in log:
        settings["missing"] = [float(code) for code in log["missing"] if code != "none"]
    if settings.get("time") == ["none"]:
        settings["time"] = None
    data = read_log(files, **settings)
    if twin and "angles" not in log:  # The twin's own list of angles is no new evidence.
        data = data.with_origin(assumed_angles=twin.card.origin.assumed_angles)
    click.echo(data.report, err=True)
    return data


def open_twin(path: str, keywords: dict[str, Any]) -> Any:
    """The twin in a file, or the shipped one behind an id."""
    from neuroenvs.envs.assembly import assemble
    from neuroenvs.twins.file import load

    return assemble(system, True, keywords).dynamics if (system := system_of(path)) else load(path)


def described_twin(path: str, keywords: dict[str, Any]) -> Any:
    """As `open_twin`, for a command that uses keywords only to choose a shipped twin."""
    if not system_of(path):
        options.ignored(["keywords"], "to a twin's file")
    return open_twin(path, keywords)

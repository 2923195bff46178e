"""Data and twins from the files on a command line."""

import functools
import operator
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from neuroenvs.envs.registration import system_of

if TYPE_CHECKING:
    from neuroenvs.data.trajectories import Trajectories


def _names(_: click.Context, __: click.Parameter, text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",") if name.strip()]


_LOG_OPTIONS = {
    "positions": click.option(
        "--positions",
        callback=_names,
        help="A log's position columns, by name or by number from 0: q1,q2.",
    ),
    "velocities": click.option(
        "--velocities", callback=_names, help="Its velocity columns.  [default: derived]"
    ),
    "actions": click.option("--actions", callback=_names, help="Its action columns."),
    "contacts": click.option(
        "--contacts",
        callback=_names,
        help="Its contact columns.  [default: impacts are looked for]",
    ),
    "time": click.option(
        "--time", help="Its time column, or none.  [default: t, time or timestamp]"
    ),
    "time_unit": click.option(
        "--time-unit", help="s, ms, us, ns or min.  [default: from the header]"
    ),
    "dt": click.option("--dt", type=float, help="Seconds in a step.  [default: the log's]"),
    "angles": click.option(
        "--angles",
        callback=_names,
        help="Which positions are angles, or none.  [default: all but lengths]",
    ),
    "degrees": click.option(
        "--degrees/--radians", default=None, help="The unit of angles.  [default: from the header]"
    ),
}


def log_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options of `read_log`. The command gets those that were given as the dict `log`."""

    @functools.wraps(command)
    def gathered(**given: Any) -> None:
        log = {name: value for name in _LOG_OPTIONS if (value := given.pop(name)) is not None}
        command(log=log, **given)

    return functools.reduce(
        lambda function, option: option(function), reversed(_LOG_OPTIONS.values()), gathered
    )


def read_files(
    files: Sequence[Path], log: dict[str, Any], defaults: dict[str, Any] | None = None
) -> "Trajectories":
    """Saved data sets, or logs, whose report goes to standard error."""
    from neuroenvs.data.logs.read import read_log
    from neuroenvs.data.trajectories import Trajectories

    if all(path.suffix == ".safetensors" for path in files):
        return functools.reduce(operator.add, map(Trajectories.load, files))
    settings = (defaults or {}) | log
    if "positions" not in settings:
        raise ValueError("--positions is needed, to name the position columns of a log")
    if "angles" in log:
        settings["angles"] = [
            _place(name, settings["positions"]) for name in log["angles"] if name != "none"
        ]
    if settings.get("time") == "none":
        settings["time"] = None
    data = read_log(files, **settings)
    click.echo(data.report, err=True)
    return data


def _place(name: str, positions: list[str]) -> int:
    if name not in positions and not name.isdigit():
        raise ValueError(f"--angles must name some of the positions {positions}, got {name!r}")
    return positions.index(name) if name in positions else int(name)


def open_twin(path: str, keywords: dict[str, Any]) -> Any:
    """The twin in a file, or the shipped one behind an id."""
    from neuroenvs.envs.assembly import assemble
    from neuroenvs.twins.file import load

    return assemble(system, True, keywords).dynamics if (system := system_of(path)) else load(path)

"""`neuroenvs inspect`."""

import csv
import io
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from neuroenvs.cli import options
from neuroenvs.cli.sources import log_options, measured_roles, read_files
from neuroenvs.files import unused

if TYPE_CHECKING:
    from neuroenvs.data.trajectories import Trajectories


@click.command(cls=options.Command)
@click.argument("files", nargs=-1, required=True, type=options.LOG)
@click.option(
    "-o",
    "--plot",
    type=options.FILE,
    help="Write a picture of the chosen signals.  [default: with columns, inspect.png]",
)
@log_options
def inspect(files: tuple[Path, ...], plot: Path | None, log: dict[str, Any]) -> None:
    """List what logs hold, and show how they will be read.

    It prints each column or topic with its unit, rate and runs, and the fit command to go on with.
    Without --positions or --outputs, the columns are guessed from their names.
    """
    from neuroenvs.render.plots import check_picture_path, write_picture

    chosen = measured_roles(log)
    plot = plot or (unused(Path("inspect.png"), "new") if chosen else None)
    options.check_outputs({"--plot": (plot, "picture")}, files)
    check_picture_path(plot)
    guessed = _list(files, log)
    log = log if chosen else guessed | log
    try:
        data = read_files(files, log) if measured_roles(log) else None
    except ValueError as error:
        if chosen:
            raise
        click.echo(f"the columns that the names suggest cannot be read yet: {error}")
        data = None
    if plot and data:
        write_picture(plot, _figure(data))
        click.echo(f"wrote {plot}")
    elif plot:
        options.ignored(["plot"], "until columns are chosen that can be read")
    click.echo("go on with:" if chosen else "check these columns, then go on with:")
    click.echo(_command(files, log if chosen else {"positions": ["COLUMNS"]} | log))


def _list(files: tuple[Path, ...], log: dict[str, Any]) -> dict[str, Any]:
    """Print the columns of each file, and return a guess at those of each role."""
    from neuroenvs.cli import survey
    from neuroenvs.data.logs import formats
    from neuroenvs.data.logs.selection import File
    from neuroenvs.data.logs.streams import Timing

    time = [] if log.get("time") == ["none"] else log.get("time")
    timing = Timing(time, *map(log.get, ("time_unit", "dt", "runs", "units")))  # type: ignore[arg-type]
    measured = log.get("positions", []) + log.get("outputs", [])
    everything: dict[str, survey.Entry] = {}
    for path in files:
        file = File.of(*formats.channels(path, measured, 0, log.get("decimal")), timing.runs)
        entries = list(survey.entries(file, timing))
        rows = [("number", "column", "unit", "")]
        rows += [(str(c.number), c.title, c.unit, text) for c, text in entries]
        rows = [tuple(" ".join(cell.split()) for cell in row) for row in rows]  # type: ignore[misc]
        widths = [min(40, max(len(row[i]) for row in rows)) for i in range(3)]
        click.echo(file.place)
        for *cells, text in rows:
            click.echo(f"  {'  '.join(map(str.ljust, cells, widths))}  {text}".rstrip())
        everything |= {entry.channel.title: entry for entry in entries}
    return survey.likely_options(list(everything.values()))


def _figure(data: "Trajectories") -> Any:
    from neuroenvs.render.plots import episodes
    from neuroenvs.spaces import StateSpace

    names, log = data.origin.states or [], data.origin.log or {}
    n = (data.states[0].shape[1] - len(data.origin.outputs)) // 2
    states = [f"{name} (rad)" if i in data.angles else name for i, name in enumerate(names)]
    rates = "velocities" + ", derived" * (bool(log) and not log["velocities"])
    space = StateSpace(n, free_base=data.free_base)
    parts = {"positions": space.positions, rates: space.velocities}
    parts["outputs"] = slice(space.velocities.stop, None)
    panels: dict[str, Any] = {
        title: (states[part], [x[:, part] for x in data.states])
        for title, part in parts.items()
        if states[part]
    }
    if data.origin.actions:
        panels["actions"] = (data.origin.actions, data.actions)
    return episodes(panels, data.dt)


def _command(files: tuple[Path, ...], log: dict[str, Any]) -> str:
    words = ["neuroenvs", "fit", *map(str, files)]
    for name, value in log.items():
        if name == "degrees":
            words.append("--degrees" if value else "--radians")
        elif name.endswith("_base"):
            words.append(f"--{name.replace('_', '-')}")
        elif name == "units":
            words += [word for pair in value.items() for word in ("--unit", "=".join(pair))]
        else:
            csv.writer(text := io.StringIO(), lineterminator="").writerow(
                value if isinstance(value, list) else [value]
            )
            words += [f"--{name.replace('_', '-')}", text.getvalue()]
    return shlex.join([*words, "-o", "twin.safetensors"])

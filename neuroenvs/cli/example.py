"""`neuroenvs example`."""

from importlib.resources import files
from pathlib import Path

import click

from neuroenvs.cli import options


@click.command(cls=options.Command)
@click.argument("folder", default=".", type=click.Path(file_okay=False, path_type=Path))
def example(folder: Path) -> None:
    """Write three simulated logs of an arm, to try the commands on.

    They are run1.csv, run2.csv and run3.csv in FOLDER, which defaults to the current one.
    """
    source = files("neuroenvs.data.examples")
    logs = {folder / f"run{run}.csv": (source / f"run{run}.csv").read_bytes() for run in (1, 2, 3)}
    for path, content in logs.items():
        if path.exists() and path.read_bytes() != content:
            raise FileExistsError(f"{path} is already there: name another folder")
    folder.mkdir(parents=True, exist_ok=True)
    for path, content in logs.items():
        path.write_bytes(content)
    click.echo(f"wrote {', '.join(map(str, logs))} (simulated)")

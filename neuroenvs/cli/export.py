"""`neuroenvs export`."""

from pathlib import Path
from typing import Any

import click

from neuroenvs.cli import options
from neuroenvs.cli.sources import described_twin


@click.command(cls=options.Command)
@click.argument("path", metavar="TWIN")
@click.option(
    "-o", "--output", default="twin.c", type=options.FILE, help="A .c, .xml or .urdf file."
)
@options.keywords
def export(path: str, output: Path, keywords: dict[str, Any]) -> None:
    """Write a twin as C99, or as a robot for MuJoCo or ROS.

    TWIN is a file or a shipped twin's id. A .c file has no dependencies, and defines twin_step and
    twin_jacobians. A tree of rigid links can also be MJCF (.xml) or URDF (.urdf).
    """
    from neuroenvs import arrays, storage
    from neuroenvs.exports.c import c_source
    from neuroenvs.robots.write import robot_file

    suffix = arrays.choice("the output's suffix", output.suffix, [".c", ".xml", ".urdf"])
    options.check_outputs({"--output": output}, [path, keywords.get("twin")])
    twin = described_twin(path, keywords)
    text, notes = (c_source(twin), []) if suffix == ".c" else robot_file(twin, suffix)
    with storage.replacing(output) as temporary:
        temporary.write_text(text, encoding="utf-8")
    click.echo(f"wrote {output}" + ", which differs from the twin:" * bool(notes))
    for note in notes:
        click.echo(f"  {note}")

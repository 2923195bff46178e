"""`neuroenvs export`."""

from pathlib import Path
from typing import Any

import click

from neuroenvs.cli import options
from neuroenvs.cli.sources import described_twin


@click.command(cls=options.Command)
@click.argument("path", metavar="TWIN")
@click.option("-o", "--output", default="twin.c", type=options.FILE, help="The C file.")
@options.keywords
def export(path: str, output: Path, keywords: dict[str, Any]) -> None:
    """Write a twin as C99 with no dependencies.

    TWIN is a file or a shipped twin's id. The file defines twin_step and twin_jacobians.
    """
    from neuroenvs import arrays, storage
    from neuroenvs.exports.c import c_source

    arrays.choice("the output's suffix", output.suffix, [".c"])
    options.check_outputs({"--output": output}, [path, keywords.get("twin")])
    with storage.replacing(output) as temporary:
        temporary.write_text(c_source(described_twin(path, keywords)), encoding="ascii")
    click.echo(f"wrote {output}")

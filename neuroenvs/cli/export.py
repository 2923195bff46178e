"""`neuroenvs export`."""

from pathlib import Path
from typing import Any

import click

from neuroenvs.cli import options
from neuroenvs.cli.sources import open_twin


@click.command()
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
    if output.exists() and Path(path).exists() and output.samefile(path):
        raise ValueError(f"--output would overwrite the twin in {output}")
    with storage.replacing(output) as temporary:
        temporary.write_text(c_source(open_twin(path, keywords)), encoding="ascii")
    click.echo(f"wrote {output}")

"""`neuroenvs clone`."""

from pathlib import Path
from typing import Any

import click

from neuroenvs.cli import options
from neuroenvs.cli.fit import save


@click.command(cls=options.Command)
@click.argument("env_id")
@click.option(
    "-o", "--output", default="twin.safetensors", type=options.FILE, help="The twin's file."
)
@click.option("--steps", default=20_000, help="The budget of real steps.")
@click.option("--device", default="cpu", help="Where torch trains the network.")
@options.strict
@options.seed
def clone(env_id: str, output: Path, strict: bool, **settings: Any) -> None:
    """Learn a twin of a Gymnasium env, with its reward.

    The env's spaces must be Boxes. ENV_ID may be "module:Id-v0" for an env that a module on
    PYTHONPATH registers. If the env fails, the steps so far are saved beside the output.
    """
    from neuroenvs import storage
    from neuroenvs.cloning import loop
    from neuroenvs.data.collection import CollectionError

    storage.check_writable(output, "twin")
    try:
        save(loop.clone(env_id, **settings), output, strict)
    except CollectionError as error:
        if error.data is None:
            raise
        error.data.save(kept := storage.unused(output.with_suffix(".data.safetensors"), "more"))
        raise RuntimeError(f"{error}; the data so far is in {kept}") from error

"""`neuroenvs clone`."""

from pathlib import Path
from typing import Any

import click

from neuroenvs import extras
from neuroenvs.cli import options
from neuroenvs.cli.fit import save
from neuroenvs.files import unused


@click.command(cls=options.Command)
@click.argument("env_id")
@click.option(
    "-o", "--output", default="twin.safetensors", type=options.FILE, help="The twin's file."
)
@click.option("--steps", default=20_000, help="The budget of new real steps.")
@click.option("--start", type=options.FILE, help="An earlier clone, to go on from with its data.")
@click.option("--minari", is_flag=True, help="ENV_ID is the id of a local Minari data set.")
@click.option("--device", default="cpu", help="Where torch trains the networks.")
@options.strict
@options.seed
def clone(env_id: str, output: Path, minari: bool, strict: bool, **settings: Any) -> None:
    """Learn a twin of a Gymnasium env, with its reward and a policy.

    ENV_ID may be "module:Id-v0" for an env that a module on PYTHONPATH registers, or the file of a
    data set with rewards. The work so far is saved beside the output. After Ctrl-C or a crash, the
    same command goes on where it stopped.
    """
    with extras.needed_for("`neuroenvs clone`"):
        from neuroenvs.cloning import loop
    from neuroenvs.cloning.checkpoint import Checkpoint
    from neuroenvs.data.collection import CollectionError

    options.check_outputs({"--output": (output, "twin")}, [env_id])
    checkpoint, source = output.with_suffix(".unfinished.safetensors"), _source(env_id, minari)
    for path in filter(Path.exists, (checkpoint, Checkpoint(checkpoint).steps_path)):
        click.echo(f"going on from {path}; remove it to start anew")
    try:
        twin = loop.clone(source, checkpoint=checkpoint, **settings)
    except CollectionError as error:
        if error.data is None:
            raise
        error.data.save(kept := unused(output.with_suffix(".data.safetensors"), "more"))
        again = ", and the same command goes on where it stopped"
        raise RuntimeError(f"{error}; the data so far is in {kept}{again}") from error
    try:
        save(twin, output, strict)
    finally:
        if output.exists() and not twin.card.errors.get("interrupted"):
            checkpoint.unlink()


def _source(name: str, minari: bool) -> Any:
    from neuroenvs.data.trajectories import Trajectories

    if minari:
        return extras.require("minari", "--minari").load_dataset(name)
    return Trajectories.load(name) if name.endswith(".safetensors") else name

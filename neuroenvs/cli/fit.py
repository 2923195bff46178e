"""`neuroenvs fit`."""

from pathlib import Path
from typing import Any

import click

from neuroenvs.cli import options
from neuroenvs.cli.sources import log_options, read_files
from neuroenvs.files import unused


@click.command(cls=options.Command)
@click.argument("files", nargs=-1, type=options.LOG)
@click.option(
    "-o",
    "--output",
    default="twin.safetensors",
    type=options.FILE,
    help="The twin's file to write.",
)
@click.option(
    "--env",
    "env_id",
    help="Learn a built-in system, in place of FILES.  [default: TruePendulum-v0]",
)
@options.keywords
@click.option("--samples", default=5000, help="Steps to record from the built-in system.")
@click.option(
    "--model",
    default="auto",
    help="The kind of model, such as lagrangian, tree, servo, contact, state-space, linear, "
    "neural or mlp. With auto, those that suit the data are compared.",
)
@click.option("--robot", type=options.FILE, help="A URDF or MJCF file of the mechanism.")
@click.option(
    "--start", type=options.FILE, help="An older twin to refine. The logs are read as its own were."
)
@click.option(
    "--seconds",
    type=float,
    help="Stop after about this time, with the best twin so far.  [default: no limit]",
)
@click.option("--optimizer", help="A network's optimiser: adam, lbfgs, sgd, cg or gauss-newton.")
@click.option("--epochs", type=int, help="A network's passes over the data.")
@click.option("--device", default="cpu", help="Where torch trains networks.")
@options.strict
@options.seed
@log_options
def fit(
    files: tuple[Path, ...],
    output: Path,
    env_id: str | None,
    keywords: dict[str, Any],
    samples: int,
    strict: bool,
    start: Path | None,
    log: dict[str, Any],
    **settings: Any,
) -> None:
    """Learn a twin from logs or from a built-in system.

    FILES are logs, whose columns --positions or --outputs and --actions name, or saved data sets.
    With none, it records a built-in system. It prints the twin's verdict, and Ctrl-C keeps the best
    twin so far.
    """
    from neuroenvs.envs.registration import system_of
    from neuroenvs.envs.survey import survey
    from neuroenvs.twins.file import load

    options.check_outputs({"--output": (output, "twin")}, [*files, settings["robot"], start])
    if files and (env_id or keywords):
        raise ValueError("give either files or --env with --set, not both")
    if not files and set(log) - {"dt"}:
        raise ValueError("options that describe a log were given, but no file: name the logs too")
    older = load(start) if start else None
    if files:
        options.ignored(["samples"], "to files, all of whose steps are used")
        data = read_files(files, log, older)
    elif system := system_of(env_id or "TruePendulum-v0"):
        data = survey(system, keywords | log, samples, settings["seed"])
    else:
        raise ValueError(
            f"--env must be a built-in system, got {env_id!r}; for any other, use `neuroenvs clone`"
        )

    from neuroenvs.fitting import fit as fit_twin

    save(fit_twin(data, start=older, **settings), output, strict)


def save(twin: Any, output: Path, strict: bool) -> None:
    """Write a new twin. One that was interrupted does not take the place of an existing file."""
    from neuroenvs.trust.summary import headline, verdict_text

    interrupted = twin.card.errors.get("interrupted") and not twin.card.errors.get("timed_out")
    twin.save(output := unused(output, "interrupted") if interrupted else output)
    click.echo(f"wrote {output}: model {twin.card.model}, held-out error {headline(twin)}")
    click.echo(verdict_text(twin.verdict, twin.reasons))
    conclude(twin.verdict, strict and not interrupted)
    if interrupted:
        raise click.Abort


def conclude(verdict: str, strict: bool) -> None:
    """End a command with a warning that nobody can miss, if its twin is unusable."""
    if verdict == "unusable":
        text = (
            "WARNING: THIS TWIN IS UNUSABLE. Do not plan or train with it: see the reasons above."
        )
        click.secho(f"{'!' * len(text)}\n{text}\n{'!' * len(text)}", fg="red", bold=True, err=True)
        if strict:
            raise click.exceptions.Exit(4)

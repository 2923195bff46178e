"""`neuroenvs evaluate` and `neuroenvs info`."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from neuroenvs.cli import options
from neuroenvs.cli.fit import conclude
from neuroenvs.cli.sources import LOG_OPTIONS, described_twin, log_options, open_twin, read_files


@click.command(cls=options.Command)
@click.argument("path", metavar="TWIN")
@click.argument("files", nargs=-1, type=options.LOG)
@click.option(
    "--against",
    multiple=True,
    help="An env id or a file to compare with.  [default: where the twin came from]",
)
@options.keywords
@click.option("--horizon", default=100, help="The longest open-loop prediction, in steps.")
@click.option("--plot", type=options.FILE, help="Write a picture of the twin over the truth.")
@click.option("--report", type=options.FILE, help="Write a self-contained HTML page.")
@click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON.")
@click.option(
    "--store/--no-store",
    default=None,
    help="Keep the summary in the twin's file.  [default: with --against, --report or --json]",
)
@options.strict
@options.seed
@log_options
def evaluate(
    path: str,
    files: tuple[Path, ...],
    against: tuple[str, ...],
    keywords: dict[str, Any],
    plot: Path | None,
    report: Path | None,
    as_json: bool,
    store: bool | None,
    strict: bool,
    log: dict[str, Any],
    **settings: Any,
) -> None:
    """Say how far a twin can be trusted.

    TWIN is a file, or an id such as NeuroPendulum-v0 for a shipped one. It is compared with an env,
    or with FILES that it was not fitted to: logs or saved data sets. Logs are read as the twin's
    own were, unless options say otherwise.
    """
    from neuroenvs.envs.assembly import SHIPPED
    from neuroenvs.render.plots import check_picture_path, write_picture
    from neuroenvs.trust import evaluation, summary

    inputs = [path, *files, *against, keywords.get("twin")]
    options.check_outputs({"--plot": (plot, "picture"), "--report": (report, "report")}, inputs)
    check_picture_path(plot)
    twin = open_twin(path, keywords)
    named_files = [
        Path(name)
        for name in against
        if Path(name).exists() or Path(name).suffix.lstrip(".").isalpha()
    ]
    logs, ids = [*files, *named_files], [name for name in against if Path(name) not in named_files]
    if len(ids) + bool(logs) > 1:
        raise ValueError("give either files or one env id to compare the twin with")
    if logs and keywords and Path(path).is_file():
        raise ValueError("--set is for an env, and the twin is being compared with files")
    if not logs:
        options.ignored(LOG_OPTIONS, "without a log")
    source = read_files(logs, log, twin) if logs else next(iter(ids), None)
    assessment = evaluation.evaluate(
        twin,
        source,
        keywords={} if logs else keywords,
        name=", ".join(file.name for file in logs),
        **settings,
    )
    click.echo(
        json.dumps(assessment.summary, indent=2) if as_json else summary.as_text(assessment.summary)
    )

    if plot:
        write_picture(plot, assessment.plot())
    if report:
        assessment.save(report, Path(path).name)
    for output in filter(None, (plot, report)):
        click.echo(f"wrote {output}", err=True)
    own_file = Path(path).is_file() and Path(path).resolve().parent != SHIPPED.resolve()
    if store and not own_file:
        options.ignored(["store"], "to a shipped twin")
    if own_file and (bool(against or report or as_json) if store is None else store):
        try:
            replace(twin, card=replace(twin.card, trust=assessment.summary)).save(path)
        except OSError as error:
            click.echo(f"warning: the summary could not be stored in {path}: {error}", err=True)
    conclude(assessment.verdict, strict)


@click.command(cls=options.Command)
@click.argument("path", metavar="TWIN")
@options.keywords
def info(path: str, keywords: dict[str, Any]) -> None:
    """Describe a twin: its verdict, data, equations and trust summary.

    TWIN is a file or a shipped twin's id.
    """
    from neuroenvs.trust import summary

    twin = described_twin(path, keywords)
    click.echo(summary.verdict_text(twin.verdict, twin.reasons))
    for label, value in summary.description(twin):
        click.echo(f"{label:<16}{value}")
    click.echo(f"{'equations':<16}" + twin.equations().replace("\n", "\n" + " " * 16))
    click.echo(
        summary.as_text(twin.card.trust)
        if twin.card.trust
        else "no trust summary is stored: see `neuroenvs evaluate`"
    )

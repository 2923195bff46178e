"""`neuroenvs excite`."""

from pathlib import Path
from typing import Any

import click

from neuroenvs.cli import options
from neuroenvs.cli.sources import described_twin


@click.command(cls=options.Command)
@click.argument("path", metavar="[TWIN]", required=False)
@click.option("-o", "--output", default="excite.csv", type=options.FILE, help="The CSV to write.")
@click.option("--seconds", default=60.0, help="The length of the experiment in seconds.")
@click.option("--dt", type=float, help="Seconds in a step.  [default: the twin's]")
@options.action_limits
@click.option(
    "--last-action",
    callback=options.numbers,
    help="What --max-rate measures the first change from.  [default: 0, or a servo's place]",
)
@click.option(
    "--lower", callback=options.limits, help="The lowest positions.  [default: the logs']"
)
@click.option(
    "--upper", callback=options.limits, help="The highest positions.  [default: the logs']"
)
@click.option(
    "--max-speed", callback=options.limits, help="The largest speeds.  [default: the logs']"
)
@click.option(
    "--start", callback=options.numbers, help="The first positions.  [default: the first log's]"
)
@options.keywords
@options.seed
def excite(path: str | None, output: Path, keywords: dict[str, Any], **settings: Any) -> None:
    """Write the next experiment to record, with its states.

    With a TWIN, it is the motion inside the limits that best pins down what the twin is least sure
    of. With none it is a multisine, and needs --dt and --max-action.
    """
    from neuroenvs.agents import excitation
    from neuroenvs.cli.tables import write_plan

    options.check_outputs({"--output": (output, "plan")}, [path, keywords.get("twin")])
    if not path:
        options.ignored(["keywords"], "without a twin")
    twin = described_twin(path, keywords) if path else None
    actions, states, dt = excitation.excite(twin, **settings)
    counts = {"u": actions.shape[1], "q": states.shape[1] // 2, "v": states.shape[1] // 2}
    names = [f"{letter}{i + 1}" for letter, count in counts.items() for i in range(count)]
    write_plan(output, twin.action_names + twin.state_names if twin else names, dt, actions, states)
    click.echo(f"wrote {output}: {len(actions)} steps of {dt:g} s")
    if twin:
        click.echo("Play the actions, with feedback towards the states, which start at rest.")
    elif states.size:
        click.echo("Have your servo follow the states, and add a share of the actions to its own.")
    else:
        click.echo(
            "Nothing limits the motion: watch the rig, or give --lower, --upper, --max-speed."
        )
    click.echo("Log the actions that were really applied.")

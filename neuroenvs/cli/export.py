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
@click.option("--target", callback=options.numbers, help="Add a controller that holds this state.")
@click.option("--plan", type=options.FILE, help="Add one that follows a CSV from `neuroenvs plan`.")
@options.max_action
@options.max_rate
def export(path: str, output: Path, keywords: dict[str, Any], **control: Any) -> None:
    """Write a twin as C99, or as a robot for MuJoCo or ROS.

    TWIN is a file or a shipped twin's id. A .c file has no dependencies, and defines twin_step and
    twin_jacobians, and with --target or --plan also twin_control.
    A tree of rigid links can also be MJCF (.xml) or URDF (.urdf).
    """
    from neuroenvs import arrays, storage
    from neuroenvs.exports.c import c_source
    from neuroenvs.robots.write import robot_file

    suffix = arrays.choice("the output's suffix", output.suffix, [".c", ".xml", ".urdf"])
    options.check_outputs({"--output": output}, [path, keywords.get("twin"), control["plan"]])
    twin = described_twin(path, keywords)
    text, notes = (c_source(twin), []) if suffix == ".c" else robot_file(twin, suffix)
    if control["target"] is None and control["plan"] is None:
        options.ignored(control, "without --target or --plan")
    elif suffix == ".c":
        text += _controller(twin, **control)
    else:
        raise ValueError("--target and --plan add a controller in C, so they need a .c output")
    with storage.replacing(output) as temporary:
        temporary.write_text(text, encoding="utf-8")
    click.echo(f"wrote {output}" + ", which differs from the twin:" * bool(notes))
    for note in notes:
        click.echo(f"  {note}")


def _controller(twin: Any, target: Any, plan: Path | None, max_action: Any, max_rate: Any) -> str:
    """A plan ends at the target if there is one, and else at rest where it got to."""
    import numpy as np

    from neuroenvs import arrays
    from neuroenvs.agents.planning import action_bounds, checked_rate, with_idle
    from neuroenvs.agents.regulator import regulator
    from neuroenvs.cli.tables import read_plan
    from neuroenvs.exports.controller import controller_source

    spec = twin.spec
    if twin.card.original or spec.free_base or not spec.actions:
        raise ValueError(
            "a linear feedback law needs actions and a fixed base. A clone has twin_policy instead"
        )
    bounds = with_idle(action_bounds(twin, None, max_action))
    rate = None if max_rate is None else checked_rate(max_rate, spec.actions)
    states, actions = np.zeros((1, spec.bare)), np.zeros((0, spec.actions))
    if plan:
        states, actions = read_plan(plan, twin)
        states[-1, spec.space.velocities] = 0.0
        if max_action is None:
            both = np.vstack([bounds, actions])
            bounds = np.stack([both.min(axis=0), both.max(axis=0)])
    if target is not None:
        states[-1] = arrays.vector("--target", target, spec.bare)
    return controller_source(twin, regulator(twin, states, actions, bounds, rate)._asdict())

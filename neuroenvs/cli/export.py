"""`neuroenvs export`."""

from pathlib import Path
from typing import Any

import click

from neuroenvs.cli import options
from neuroenvs.cli.sources import described_twin

_KINDS = {".c": "C source", ".h": "C header", ".xml": "robot file", ".urdf": "robot file"}


@click.command(cls=options.Command)
@click.argument("path", metavar="TWIN")
@click.option(
    "-o",
    "--output",
    default="twin.c",
    type=options.FILE,
    help="The .c, .xml or .urdf file to write.",
)
@click.option("--prefix", default="twin", help="The prefix of the names in C.")
@options.keywords
@click.option("--target", callback=options.numbers, help="Add a controller that holds this state.")
@click.option(
    "--plan", type=options.FILE, help="Add a controller that follows a CSV from `neuroenvs plan`."
)
@click.option(
    "--horizon",
    type=click.IntRange(2, 200),
    help="Make the controller replan over this many steps, by iLQR.",
)
@options.action_limits
@options.state_limits
@options.force
def export(path: str, output: Path, prefix: str, keywords: dict[str, Any], **control: Any) -> None:
    """Write a twin as C, or as a robot for MuJoCo or ROS.

    TWIN is a file or a shipped twin's id. A .c file has no dependencies, and gets a header beside
    it. It defines twin_step and twin_jacobians, and with --target or --plan also twin_control.
    A tree of rigid links can also be MJCF (.xml) or URDF (.urdf).
    """
    from neuroenvs import arrays, files
    from neuroenvs.exports.c import c_files
    from neuroenvs.robots.write import robot_file

    suffix = arrays.choice("the output's suffix", output.suffix, [".c", ".xml", ".urdf"])
    paths = {"--output": output} | (
        {"its header": output.with_suffix(".h")} if suffix == ".c" else {}
    )
    options.check_outputs(
        {flag: (own, _KINDS[own.suffix]) for flag, own in paths.items()},
        [path, keywords.get("twin"), control["plan"]],
    )
    twin, notes = described_twin(path, keywords), list[str]()
    if not (controls := control["target"] is not None or control["plan"] is not None):
        options.ignored(control, "without --target or --plan")
    if suffix == ".c":
        written = c_files(twin, prefix, [_controller(twin, prefix, **control)] if controls else [])
        texts = [written.source, written.header]
    elif controls:
        raise ValueError("--target and --plan add a controller in C, so they need a .c output")
    else:
        options.ignored(["prefix"], "to a robot file")
        text, notes = robot_file(twin, suffix)
        texts = [text]
    for own, text in zip(paths.values(), texts, strict=True):
        with files.writing(own, _KINDS[own.suffix]) as temporary:
            temporary.write_text(text, encoding="utf-8")
    names = " and ".join(map(str, paths.values()))
    click.echo(f"wrote {names}" + ", which differs from the twin:" * bool(notes))
    for note in notes:
        click.echo(f"  {note}")


def _controller(
    twin: Any,
    prefix: str,
    target: Any,
    plan: Path | None,
    horizon: int | None,
    lower: Any,
    upper: Any,
    force: bool,
    **given: Any,
) -> Any:
    """A plan ends at the target if there is one, and else at rest where it got to."""
    import numpy as np

    from neuroenvs import arrays
    from neuroenvs.agents.embedded import iteration
    from neuroenvs.agents.regulator import regulator
    from neuroenvs.cli.tables import read_plan
    from neuroenvs.exports.controller import controller
    from neuroenvs.limits import Limits
    from neuroenvs.tasks.cost import Cost

    spec = twin.spec
    options.check_usable(twin, force)
    if twin.card.original or spec.free_base or not spec.actions:
        raise ValueError(
            "a controller needs actions and a fixed base. A clone has twin_policy instead"
        )
    limits = Limits.of(twin, states=Cost(lower=lower, upper=upper).limits(spec.bare), **given)
    states, actions = np.zeros((1, spec.bare)), np.zeros((0, spec.actions))
    if plan:
        states, actions = read_plan(plan, twin)
        states[-1, spec.space.velocities] = 0.0
        if passed := limits.outside_actions(actions, twin.idle(states[0])):
            raise ValueError(f"{plan} has {passed}: give the plan's --max-action and --min-action")
    if target is not None:
        states[-1] = limits.inside(arrays.vector("--target", target, spec.bare), twin.periodic)
    if passed := limits.outside(states):
        raise ValueError(f"{'the plan or its target' if plan else '--target'} has {passed}")
    law = regulator(limits, states, actions)._asdict()
    return controller(
        twin, limits, law, prefix, iteration(twin, limits, horizon, prefix) if horizon else None
    )

"""`neuroenvs plan`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from neuroenvs.cli import options


@click.command(cls=options.Command)
@click.argument("path", metavar="[TWIN]", required=False, type=options.FILE)
@click.option("--env", "env_id", help="A built-in id.  [default: NeuroPendulum-v0, or the twin's]")
@options.keywords
@click.option(
    "--target",
    callback=options.numbers,
    help="The state to reach: positions then velocities, such as 1,0,0,0, or a clone's "
    "observation.  [default: the env's]",
)
@click.option(
    "--start",
    callback=options.numbers,
    help="The state to begin in.  [default: the env's usual start, or the first log's]",
)
@click.option("--steps", default=150, help="The number of steps in the plan.")
@options.action_limits
@options.state_limits
@click.option(
    "--effort",
    type=float,
    help="The weight on squared actions.  [default: 1e-7, or to suit the logs]",
)
@click.option(
    "--method", help="The planner: shooting, ilqr or mppi.  [default: the better of the first two]"
)
@click.option("--cautious", is_flag=True, help="Keep the states inside the twin's training data.")
@click.option("-o", "--output", type=options.FILE, help="Write times, actions and states as CSV.")
@click.option("--video", type=options.FILE, help="Write a .gif or .mp4 of the plan.")
@options.force
@options.seed
def plan(
    path: Path | None,
    env_id: str | None,
    keywords: dict[str, Any],
    target: list[float] | None,
    start: list[float] | None,
    max_action: Any,
    min_action: Any,
    force: bool,
    lower: list[float] | None,
    upper: list[float] | None,
    method: str | None,
    output: Path | None,
    video: Path | None,
    **settings: Any,
) -> None:
    """Find actions that take a twin to a target.

    TWIN is a file. With none, it plans through the shipped twin of --env. The actions are replayed
    on the true system, if that is known. If the target is out of reach, the best plan is still
    written, and the exit status is 3. A plan that passes a hard limit has that status too, and is
    not written.
    """
    import numpy as np

    from neuroenvs import agents
    from neuroenvs.cli.tables import write_plan
    from neuroenvs.render.video import video_kind, write_video
    from neuroenvs.trust.pairs import Pair
    from neuroenvs.twins.file import load

    outputs = {"--output": (output, "plan"), "--video": (video, video_kind(video) if video else "")}
    options.check_outputs(outputs, [path, keywords.get("twin")])
    pair = Pair.find(load(path) if path else None, env_id, keywords)
    env: Any = pair.neural().unwrapped
    model, (low, high) = env.dynamics, env.task.bounds()
    options.check_usable(model, force)
    wanted = f"{model.spec.bare} numbers: {','.join(model.state_names)}"
    if target is None and (pair.system is None or not env.target.size):
        raise ValueError(f"--target is needed, as {wanted}")
    for name, state in (("--target", target), ("--start", start)):
        if state is not None and len(state) not in (model.spec.bare, model.spec.states):
            raise ValueError(f"{name} has {len(state)} numbers, and must be {wanted}")
    env.reset(seed=settings["seed"], options={"state": start})  # Refuses an impossible start.
    usual = env.task.starts[0].mean(axis=0) if env.target.size else env.state
    first, goal = start or usual, env.target if target is None else target
    limits: dict[str, Any] = {"max_action": max_action, "min_action": min_action}
    if max_action is None and pair.system is None:
        limits = {name: keywords.get(name) if own is None else own for name, own in limits.items()}
    elif max_action is None:
        limits = {"max_action": high, "min_action": low if min_action is None else min_action}
    if lower or upper:
        limits["cost"] = agents.Cost(lower=lower, upper=upper, hard=True)
    plans, refusals = {}, []
    for name in ("shooting", "ilqr") if method is None else (method,):
        try:
            plans[name] = agents.plan(model, first, goal, method=name, **limits, **settings)
        except ValueError as error:  # Only one of the methods may fail to keep a robot's stops.
            refusals.append(error)
    if not plans:
        raise refusals[0]
    method = min(plans, key=lambda k: (not plans[k].converged, plans[k].excess, plans[k].cost))
    result = plans[method]
    click.echo(f"start: {','.join(f'{x:.3g}' for x in first)}")
    click.echo(f"{method}: {result.message}")

    truth: Any = pair.best().unwrapped
    states = truth.dynamics.rollout(result.states[0, : truth.dynamics.spec.states], result.actions)
    if pair.system:
        miss = np.linalg.norm(
            model.spec.space.difference(states[-1], np.array(goal[: states.shape[1]]))
        )
        click.echo(f"replayed open loop on the true system, it ends {miss:.2g} from the target")
    if output and result.excess:
        click.echo(f"did not write {output}, since the plan passes the hard limits")
    elif output:
        write_plan(
            output, model.action_names + model.state_names, model.dt, result.actions, result.states
        )
        click.echo(f"wrote {output}")
    if video:
        write_video(video, _frames(truth, states, result, np.asarray(goal)), model.dt)
        click.echo(f"wrote {video}")
    if not result.converged:
        raise click.exceptions.Exit(3)


def _frames(env: Any, states: Any, result: Any, goal: Any) -> Iterator[Any]:
    import numpy as np

    from neuroenvs.render.picture import picture
    from neuroenvs.render.scene import Frame

    model, reach = env.dynamics, np.abs(result.actions).max(axis=0) + 1e-12
    bare = model.spec.bare
    touches = model.spec.contacts(model.outputs(states[:-1], result.actions[:, None])[:, 0])
    for t, action in enumerate(result.actions, start=1):
        history, ahead = states[max(0, t - 149) : t + 1, :bare], result.states[t : t + 40, :bare]
        yield picture(
            env.setup.scene,
            Frame(history, goal[:bare], action / reach, touches[:t], t * model.dt, "plan", ahead),
        )

"""`neuroenvs demo`."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from neuroenvs.cli import options


def has_display() -> bool:
    """Whether a window can be opened."""
    if os.environ.get("SDL_VIDEODRIVER") in ("dummy", "offscreen"):
        return False
    return sys.platform in ("darwin", "win32") or any(
        map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY"))
    )


@click.command(cls=options.Command)
@click.option("--env", "env_id", help="A built-in id.  [default: NeuroPendulum-v0, or the twin's]")
@click.option(
    "--twin",
    "path",
    type=options.FILE,
    help="Plan through this twin's file, or with `neural` through the shipped neural twin.",
)
@options.keywords
@click.option(
    "--arrive-at", type=int, help="A deadline in steps.  [default: 150 with bounces, else none]"
)
@click.option(
    "--video", type=options.FILE, help="Write a .gif or .mp4.  [default: a window, else demo.gif]"
)
@options.seed
def demo(
    env_id: str | None,
    path: Path | None,
    keywords: dict[str, Any],
    arrive_at: int | None,
    video: Path | None,
    seed: int,
) -> None:
    """Watch an agent steer a true system by planning in its twin."""
    from neuroenvs.agents import MPCAgent
    from neuroenvs.envs.assembly import NEURAL
    from neuroenvs.envs.registration import EPISODE_STEPS
    from neuroenvs.render.video import video_kind, write_video
    from neuroenvs.render.window import Window
    from neuroenvs.trust.pairs import Pair, episode
    from neuroenvs.twins.file import load

    if video := video or (None if has_display() else Path("demo.gif")):
        options.check_outputs({"--video": (video, video_kind(video))}, [path, keywords.get("twin")])
    if path == Path(NEURAL) and not path.exists():
        path, keywords = None, keywords | {"twin": NEURAL}
    pair = Pair.find(load(path) if path else None, env_id, keywords)
    neural: Any = pair.neural()
    model = neural.unwrapped.dynamics
    click.echo(f"planning through a twin made of {model.contents}")
    if arrive_at is None and pair.system and model.spec.signals and not model.spec.free_base:
        arrive_at = EPISODE_STEPS
    agent, steps = MPCAgent(neural, arrive_at=arrive_at, seed=seed), []
    env: Any = pair.best(arrive_at and max(arrive_at, EPISODE_STEPS), render_mode="rgb_array")

    env.unwrapped.show_shape(model)

    def frames() -> Iterator[Any]:
        for step in episode(agent, env, seed):
            steps.append(step)
            env.unwrapped.show_prediction(agent.prediction)
            yield env.render()

    if video:
        write_video(video, frames(), model.dt)
        click.echo(f"wrote {video}")
    else:
        window = Window()
        for frame in frames():
            window.show(frame, 1 / model.dt)
            if window.dismissed:
                break
        window.close()
    outcome = f"return {sum(step.reward for step in steps):.1f}"
    if "distance" in steps[-1].info:
        outcome += f", {steps[-1].info['distance']:.2g} from the target"
    click.echo(f"{env.spec.id} after {len(steps)} steps: {outcome}")

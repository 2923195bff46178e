"""`neuroenvs play`."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import click

from neuroenvs.cli import options
from neuroenvs.cli.demo import has_display
from neuroenvs.cli.sources import LOG_OPTIONS, log_options, read_files

_VIDEO_STEPS = 150


@click.command(cls=options.Command)
@click.argument("name", metavar="TWIN")
@click.argument("files", nargs=-1, type=options.LOG)
@options.keywords
@click.option("--agent", is_flag=True, help="Begin with the agent in control.")
@click.option(
    "--steps", type=click.IntRange(1), help="Stop after this many steps.  [default: 150 in a video]"
)
@click.option("--video", type=options.FILE, help="Write a .gif or .mp4, and open no window.")
@options.seed
@log_options
def play(
    name: str,
    files: tuple[Path, ...],
    keywords: dict[str, Any],
    agent: bool,
    steps: int | None,
    video: Path | None,
    seed: int,
    log: dict[str, Any],
) -> None:
    """Drive a twin in a window, by the keys or the agent.

    TWIN is a file or an id, and any true system is shown beside it. Left and right push, up and
    down choose the action, space hands over to the agent and back, R resets, and Esc leaves. With
    FILES, which are logs or data sets, the twin follows their actions beside the recording.
    """
    from neuroenvs.cli.players import Keyboard, driven, replayed
    from neuroenvs.render.video import video_kind, write_video
    from neuroenvs.render.window import Window
    from neuroenvs.trust.pairs import Pair
    from neuroenvs.twins.file import load

    if video:
        options.check_outputs({"--video": (video, video_kind(video))}, [name, *files])
    twin = load(name) if Path(name).exists() or Path(name).suffix else None
    pair = Pair.find(twin, None if twin else name, keywords)
    settings = {"render_mode": "rgb_array", "max_episode_steps": -1}
    envs = [] if name.startswith("True") and not twin else [pair.neural(**settings)]
    envs += [pair.best(-1, render_mode="rgb_array")] if pair.system and not (files and envs) else []
    model, keyboard, window = envs[0].unwrapped.dynamics, Keyboard(agent), Window()  # type: ignore[attr-defined]
    frames: Iterator[Any] = driven(envs, keyboard, seed)
    if files:
        options.ignored(["agent"], "to a recording, which has its own actions")
        frames = replayed(
            envs[0], read_files(files, log, model if hasattr(model, "card") else None)
        )
    else:
        options.ignored(LOG_OPTIONS, "without a log")
    if video:
        write_video(video, islice(frames, steps or _VIDEO_STEPS), model.dt)
        click.echo(f"wrote {video}")
        return
    if not (steps or has_display()):
        raise ValueError("there is no display to open a window on: pass --video")
    try:
        for frame in islice(frames, steps):
            window.show(frame, 1 / model.dt)
            if window.dismissed or not keyboard.poll(model.spec.actions):
                break
    finally:
        window.close()

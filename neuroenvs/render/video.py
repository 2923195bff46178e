"""Writing frames to a GIF or an MP4 file."""

import subprocess
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from pathlib import Path

import imageio_ffmpeg  # type: ignore[import-untyped]
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from neuroenvs import arrays, files

_TICK = 0.01  # Seconds. A GIF's frame times are whole numbers of these.
_FEWEST_TICKS = 2  # Viewers slow down a frame that is any shorter.


def video_kind(path: files.PathLike) -> str:
    """What `neuroenvs.files` calls a file with this suffix. An MP4 may be a camera's recording."""
    kinds = {".gif": "picture", ".mp4": "video"}
    return kinds[arrays.choice("the video's suffix", Path(path).suffix.lower(), kinds)]


def write_video(path: files.PathLike, frames: Iterable[NDArray[np.uint8]], dt: float) -> None:
    """Write frames that are `dt` apart, to play in real time. A failure leaves any old file."""
    path, dt = files.check_writable(path, video_kind(path)), arrays.positive("dt", dt)
    rest = (Image.fromarray(frame).convert("RGB") for frame in frames)
    if (first := next(rest, None)) is None:
        raise ValueError(f"cannot write {path}: there are no frames")
    with files.writing(path, video_kind(path)) as temporary:
        if path.suffix.lower() == ".mp4":
            _write_mp4(temporary, chain([first], rest), first.size, dt)
        else:
            _write_gif(temporary, chain([first], rest), dt)


def _write_mp4(path: Path, frames: Iterable[Image.Image], size: tuple[int, int], dt: float) -> None:
    """Run ffmpeg directly, since imageio's writer does not look at how it ended."""
    source = f"-f rawvideo -pix_fmt rgb24 -s {size[0]}x{size[1]} -r {1 / dt} -i -"
    encoding = "-vf pad=ceil(iw/2)*2:ceil(ih/2)*2 -vcodec libx264 -pix_fmt yuv420p -crf 25"
    options = f"-y -v error -xerror {source} {encoding}".split()
    with tempfile.TemporaryFile() as log:
        command = [imageio_ffmpeg.get_ffmpeg_exe(), *options, str(path)]
        ffmpeg = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=log)
        with suppress(BrokenPipeError), ffmpeg:
            assert ffmpeg.stdin
            for frame in frames:
                if frame.size != size:
                    raise ValueError(f"every frame must have the size {size}, got {frame.size}")
                ffmpeg.stdin.write(frame.tobytes())
        if status := ffmpeg.wait():
            log.seek(0)
            reason = log.read().decode(errors="replace").strip() or f"exit status {status}"
            raise OSError(f"ffmpeg could not finish the video in {path.parent}: {reason}")


def _write_gif(path: Path, frames: Iterable[Image.Image], dt: float) -> None:
    """Round each frame's start, not its length, so that the errors do not add up."""
    images: list[Image.Image] = []
    starts, end = list[int](), 0
    for index, frame in enumerate(frames):
        start, end = end, round((index + 1) * dt / _TICK)
        if not starts or start >= starts[-1] + _FEWEST_TICKS:
            images.append(frame.quantize(128))
            starts.append(start)
    ticks = np.diff([*starts, end])
    if len(ticks) > 1 and ticks[-1] < _FEWEST_TICKS:  # The last frame takes over the one before.
        ticks = np.append(ticks[:-2], ticks[-2:].sum())
        del images[-2]
    durations = (np.maximum(ticks, _FEWEST_TICKS) * round(1000 * _TICK)).tolist()
    images[0].save(path, save_all=True, append_images=images[1:], duration=durations, loop=0)

"""Writing frames to a GIF or an MP4 file."""

from collections.abc import Iterable
from itertools import islice
from math import ceil
from pathlib import Path
from typing import Any

import imageio.v2 as imageio
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from neuroenvs import arrays, storage


def check_video_path(path: storage.PathLike) -> Path:
    """Fail before the work if no video can be written there."""
    arrays.choice("the video's suffix", Path(path).suffix.lower(), (".gif", ".mp4"))
    return storage.check_writable(path)


def write_video(path: storage.PathLike, frames: Iterable[NDArray[np.uint8]], dt: float) -> None:
    """Write frames that are `dt` apart, to play in real time."""
    with storage.replacing(check_video_path(path)) as temporary:
        if temporary.suffix.lower() == ".mp4":
            writer: Any = imageio.get_writer(temporary, fps=1 / dt)
            with writer:
                for frame in frames:
                    writer.append_data(frame)
            return
        skip = ceil(0.02 / dt - 1e-9)  # Viewers slow down a GIF of more than 50 frames a second.
        first, *rest = (Image.fromarray(f).quantize(128) for f in islice(frames, 0, None, skip))
        first.save(temporary, save_all=True, append_images=rest, duration=1000 * dt * skip, loop=0)

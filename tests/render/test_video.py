import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image, ImageSequence

from neuroenvs.render.video import write_video


def noise(count, side=16):
    return np.random.default_rng(0).integers(0, 255, (count, side, side, 3), np.uint8)


@pytest.mark.parametrize("dt", [0.001, 0.007, 0.01, 1 / 60, 0.025, 1 / 30, 0.05, 0.333])
@pytest.mark.parametrize("count", [1, 30, 101])
def test_gif_lasts_as_long_as_the_motion(tmp_path, dt, count):
    write_video(tmp_path / "a.gif", iter(noise(count)), dt)
    with Image.open(tmp_path / "a.gif") as gif:
        times = [frame.info["duration"] for frame in ImageSequence.Iterator(gif)]
    assert sum(times) == pytest.approx(max(20, 1000 * dt * count), abs=5.01)
    assert min(times) >= 20


@pytest.mark.parametrize("dt", [0.001, 0.025, 2.0])
def test_mp4_holds_every_frame(tmp_path, dt):
    write_video(tmp_path / "a.mp4", noise(12, 15), dt)
    assert imageio_ffmpeg.count_frames_and_secs(str(tmp_path / "a.mp4"))[0] == 12


@pytest.mark.parametrize("name", ["a.gif", "a.mp4"])
@pytest.mark.parametrize("missing", [50, 5000])
def test_full_disk_raises_and_leaves_the_old_file(tmp_path, name, missing):
    resource, path = pytest.importorskip("resource"), tmp_path / name
    write_video(path, noise(8, 64), 0.05)
    old, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(old) - missing, limits[1]))
    try:
        with pytest.raises(OSError, match=r"too large|could not finish"):
            write_video(path, noise(8, 64), 0.05)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == old
    assert list(tmp_path.iterdir()) == [path]


def test_no_frames_are_refused(tmp_path):
    with pytest.raises(ValueError, match="no frames"):
        write_video(tmp_path / "a.mp4", [], 0.05)

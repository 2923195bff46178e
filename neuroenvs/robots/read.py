"""A URDF or MJCF file as a `Robot`."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from neuroenvs import extras
from neuroenvs.files import PathLike
from neuroenvs.robots.markup import root_of
from neuroenvs.robots.robot import Robot

MOST_BYTES = 10_000_000


def read_robot(path: PathLike, floating: bool = False) -> Robot:
    """The hinges and slides in a file of at most `MOST_BYTES`, with all other joints locked.

    A `floating` one is in the axes of its base, and has its collision shapes.
    A small flaw gives a warning, and a file that is no robot a ValueError of one line.
    """
    path = Path(path)
    if not path.is_file():
        raise FileNotFoundError(f"there is no robot file at {path}")
    with extras.needed_for(f"reading {path}"):
        from neuroenvs.robots import read_mjcf, read_urdf
    flaws, macro = list[str](), ""
    try:
        if path.stat().st_size > MOST_BYTES:
            raise ValueError(f"it is larger than the limit of {MOST_BYTES / 1e6:g} MB")
        if (root := root_of(path.read_bytes())).tag not in ("robot", "mujoco"):
            raise ValueError(f"its root is <{root.tag}>, not URDF's <robot> or MJCF's <mujoco>")
        if tag := next((e.tag for e in root.iter() if e.tag.startswith("xacro:")), None):
            flaws.append(macro := f"<{tag}> is not expanded: run xacro on the file first")
        with _warnings_into(flaws):
            urdf = root.tag == "robot"
            robot = (
                read_urdf.read(root, path, flaws, floating)
                if urdf
                else read_mjcf.read(path, flaws, floating)
            )
    except ValueError as error:
        raise ValueError(f"{path}: {macro or ' '.join(str(error).split())}") from None
    for flaw in dict.fromkeys(flaws):
        warnings.warn(f"{path}: {flaw}", stacklevel=2)
    return robot


@contextmanager
def _warnings_into(flaws: list[str]) -> Iterator[None]:
    """MuJoCo's own handler prints them, and leaves a log file behind."""
    import mujoco

    handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(flaws.append)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(handler)

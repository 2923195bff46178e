"""A URDF or MJCF file as a `Tree`."""

import re
import warnings
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from neuroenvs.mechanics.tree import Tree
from neuroenvs.storage import PathLike

MOST_BYTES = 10_000_000


def read_robot(path: PathLike) -> Tree:
    """The hinges and slides in a file of at most `MOST_BYTES`, with fixed joints merged.

    A small flaw gives a warning, and a file that is no such tree a ValueError of one line.
    """
    path = Path(path)
    if not path.is_file():
        raise FileNotFoundError(f"there is no robot file at {path}")
    try:
        from neuroenvs.robots import read_mjcf, read_urdf
    except ModuleNotFoundError as error:
        if error.name != "mujoco":
            raise
        raise ImportError(
            f"reading {path} needs an extra: pip install 'neuroenvs[robots]'"
        ) from None
    flaws: list[str] = []
    try:
        root = _root(path)
        tree = read_urdf.read(root, flaws) if root.tag == "robot" else read_mjcf.read(path, flaws)
    except ValueError as error:
        raise ValueError(f"{path}: {' '.join(str(error).split())}") from None
    for flaw in dict.fromkeys(flaws):
        warnings.warn(f"{path}: {flaw}", stacklevel=2)
    return tree


def _root(path: Path) -> Element:
    if path.stat().st_size > MOST_BYTES:
        raise ValueError(f"it is larger than the limit of {MOST_BYTES / 1e6:g} MB")
    # Robot files often use prefixes that they never declare, so these become part of the tag.
    text = re.sub(rb"(</?\w+):", rb"\1.", path.read_bytes())
    try:
        root = ElementTree.fromstring(re.sub(rb"\A\s+(?=<\?xml)", b"", text))
    except DefusedXmlException:
        raise ValueError("it declares an <!ENTITY>, which is never expanded") from None
    except (ParseError, LookupError) as error:
        raise ValueError(f"it is not well-formed XML: {error}") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
        if element.tag.startswith("xacro."):
            tag = element.tag.replace(".", ":", 1)
            raise ValueError(f"<{tag}> is not expanded: run xacro on the file first")
    if root.tag not in ("robot", "mujoco"):
        raise ValueError(f"its root is <{root.tag}>, not URDF's <robot> or MJCF's <mujoco>")
    return root

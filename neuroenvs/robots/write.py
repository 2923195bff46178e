"""A tree or a walker as an MJCF or URDF file, with a list of what the format cannot hold."""

from typing import Any
from xml.etree.ElementTree import Comment, indent, tostring

from neuroenvs.models.bodies.observed import Observed
from neuroenvs.models.bodies.tree import Tree
from neuroenvs.models.bodies.walker import Walker
from neuroenvs.robots.description import Description
from neuroenvs.robots.write_mjcf import mjcf
from neuroenvs.robots.write_urdf import urdf
from neuroenvs.robots.write_walker import walker_mjcf


def robot_file(twin: Any, suffix: str) -> tuple[str, list[str]]:
    """The text of an ".xml" or ".urdf" file, and how its robot differs from the twin."""
    if isinstance(twin.body, Walker | Observed):
        if suffix == ".urdf":
            raise ValueError("a URDF has no ground and no laws of contact: export a walker as .xml")
        root, notes = walker_mjcf(twin)
    elif isinstance(twin.body, Tree):
        robot = Description(twin)
        root, notes = urdf(robot) if suffix == ".urdf" else mjcf(robot), robot.notes
    else:
        raise ValueError(
            "only a tree of rigid links can be a robot file, and this twin has no joint axes or "
            'links: fit one with model="tree" (--model tree), or export this one as C'
        )
    if notes:
        text = "\n    ".join([" This file differs from its twin:", *notes])
        root.insert(0, Comment(text.replace("--", "- - ") + "\n  "))
    indent(root)
    return f'<?xml version="1.0"?>\n{tostring(root, encoding="unicode")}\n', notes

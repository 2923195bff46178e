"""A tree twin as an MJCF or URDF file, with a list of what the format cannot hold."""

from typing import Any
from xml.etree.ElementTree import Comment, indent, tostring

from neuroenvs.models.bodies.tree import Tree
from neuroenvs.robots.description import Description
from neuroenvs.robots.write_mjcf import mjcf
from neuroenvs.robots.write_urdf import urdf


def robot_file(twin: Any, suffix: str) -> tuple[str, list[str]]:
    """The text of an ".xml" or ".urdf" file, and how its robot differs from the twin."""
    if not isinstance(twin.body, Tree):
        raise ValueError(
            "only a tree of rigid links can be a robot file, and this twin has no joint axes or "
            'links: fit one with model="tree" (--model tree), or export this one as C'
        )
    robot = Description(twin)
    root = urdf(robot) if suffix == ".urdf" else mjcf(robot)
    if robot.notes:
        text = "\n    ".join([" This file differs from its twin:", *robot.notes])
        root.insert(0, Comment(text.replace("--", "- - ") + "\n  "))
    indent(root)
    return f'<?xml version="1.0"?>\n{tostring(root, encoding="unicode")}\n', robot.notes

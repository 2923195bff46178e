"""A tree twin as URDF."""

import math
from xml.etree.ElementTree import Element

import numpy as np

from neuroenvs.models.inertia import GRAVITY
from neuroenvs.robots.description import Description, unique
from neuroenvs.robots.elements import UNLIMITED, add


def urdf(robot: Description) -> Element:
    """The root element. What it cannot hold is added to the notes."""
    tree, root = robot.tree, Element("robot", name="twin")
    # Gravity in a URDF is along −z, so the base is turned until the twin's is too.
    (x, y, z), gravity = 0.0 - tree["gravity"], np.linalg.norm(tree["gravity"])
    upright = [np.arctan2(y, z), np.arctan2(-x, np.hypot(y, z)), 0]
    add(root, "link", name="world")
    add(root, "link", name="link0")
    mount = unique([*robot.names, "mount"])[-1]
    add(_joint(root, mount, "fixed", "world", "link0"), "origin", rpy=upright)
    for i, parent in enumerate(tree.parents):
        _add_link(add(root, "link", name=f"link{i + 1}"), robot, i)
        kind = "prismatic" if tree.slides[i] else "revolute" if robot.limited[i] else "continuous"
        joint = _joint(root, robot.names[i], kind, f"link{parent + 1}", f"link{i + 1}")
        add(joint, "origin", xyz=tree["offsets"][i])
        add(joint, "axis", xyz=robot.axes[i])
        add(joint, "dynamics", damping=tree["viscous"][i], friction=tree["dry"][i])
        ends = {"lower": robot.limits[0, i], "upper": robot.limits[1, i]}
        add(
            joint,
            "limit",
            **ends if kind != "continuous" else {},
            effort=robot.efforts[i],
            velocity=UNLIMITED,
        )
    robot.note("rotor inertia is left out", tree["rotor"])
    robot.note("springs are left out", tree["stiffness"])
    robot.note("a constant force is left out", tree["bias"])
    robot.note(
        "the transmission is left out", (tree.transmission() != np.eye(len(tree))).any(axis=1)
    )
    robot.note("servos are left out", np.isin(range(len(tree)), [*robot.servos]))
    plain = robot.tree.motors == tuple(range(robot.twin.spec.actions)) and (robot.gains == 1).all()
    if not (plain or robot.servos):
        actions = unique(robot.twin.action_names)
        pairs = zip(robot.names, robot.gains, robot.motors, strict=True)
        forces = [f"{name} = " + (f"{k:.10g} * {actions[j]}" if k else "0") for name, k, j in pairs]
        robot.notes.append(f"motors are left out, so apply these forces: {', '.join(forces)}")
    if not math.isclose(gravity, GRAVITY):
        robot.notes.append(f"the size of gravity is left out, so set it to {gravity:.10g}")
    return root


def _joint(root: Element, name: str, kind: str, parent: str, child: str) -> Element:
    joint = add(root, "joint", name=name, type=kind)
    add(joint, "parent", link=parent)
    add(joint, "child", link=child)
    return joint


def _add_link(link: Element, robot: Description, i: int) -> None:
    inertia, inertial = robot.inertias[i], add(link, "inertial")
    add(inertial, "origin", xyz=inertia.centre)
    add(inertial, "mass", value=inertia.mass)
    entries = zip(*np.triu_indices(3), strict=True)
    add(
        inertial,
        "inertia",
        **{f"i{'xyz'[a]}{'xyz'[b]}": inertia.rotational[a, b] for a, b in entries},
    )
    add(add(add(link, "visual"), "geometry"), "sphere", radius=robot.radius)
    for rod in robot.rods[i]:
        visual, (x, y, z) = add(link, "visual"), rod
        add(visual, "origin", xyz=rod / 2, rpy=[0, np.arctan2(np.hypot(x, y), z), np.arctan2(y, x)])
        add(add(visual, "geometry"), "cylinder", radius=robot.radius, length=np.linalg.norm(rod))

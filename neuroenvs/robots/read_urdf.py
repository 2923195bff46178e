"""A URDF, checked and cleaned of all that MuJoCo would refuse, then read through MuJoCo."""

import warnings
from dataclasses import replace
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from neuroenvs.arrays import Array
from neuroenvs.robots.elements import UNLIMITED, add
from neuroenvs.robots.inertia import Principal
from neuroenvs.robots.model import compiled, robot_of, set_inertia
from neuroenvs.robots.robot import Closure, Robot

MOST_LINKS = 500  # MuJoCo walks them by recursion.
_MOVING, _WELDED = ("revolute", "continuous", "prismatic"), ("floating", "planar", "spherical")
_UNIT = 1e-3  # How far from 1 the length of an axis may be, given the digits in a file.


def read(robot: Element, path: Path, flaws: list[str], floating: bool) -> Robot:
    """The robot, with its joints in the file's order as far as parents then come first."""
    links, joints = _named(robot, "link", flaws), _named(robot, "joint", flaws)
    if len(links) > MOST_LINKS:
        raise ValueError(f"it has {len(links)} <link> elements, and the limit is {MOST_LINKS}")
    # MuJoCo gives some names a meaning, and cannot take others.
    aliases = {name: f"link{i}" for i, name in enumerate(_connected(links, joints))}
    clean = Element("robot", name="robot")
    clean.extend(robot.findall("mujoco")[:1])  # Its own options.
    clean.extend(_link(links[name], alias, floating) for name, alias in aliases.items())
    clean.extend([_joint(joint, aliases) for joint in joints.values()])
    spec = mujoco.MjSpec.from_string(tostring(clean, encoding="unicode"))
    spec.modelfiledir = f"{path.parent}/"
    for name, alias in aliases.items():
        if inertia := _inertia(links[name]):
            set_inertia(spec.body(alias), inertia)
        elif spec.body(alias).joints:
            links[name].warn("has no <inertial>")
    found = robot_of(compiled(spec, flaws), flaws, floating)
    waiting, order = [found.names.index(name) for name in joints if name in found.names], [-1]
    while waiting:
        order.append(next(i for i in waiting if found.parents[i] in order))
        waiting.remove(order[-1])
    leaders = {name: joints[name].text("mimic", "joint") for name in found.names}
    return replace(
        found.selected(order[1:]),
        motors=tuple(range(len(found))),
        welded=tuple(
            name for name, j in joints.items() if j.element.get("type") in _WELDED[floating:]
        ),
        closures=tuple(
            Closure(f"the <mimic> of joint {name!r}", frozenset([name, leader]), follows=True)
            for name, leader in leaders.items()
            if leader
        ),
    )


class _Part:
    """A link or a joint, which names itself in what it says."""

    def __init__(self, element: Element, flaws: list[str]) -> None:
        self.element, self.flaws, self.name = element, flaws, element.get("name", "")

    def warn(self, text: str) -> None:
        self.flaws.append(f"{self.element.tag} {self.name!r} {text}")

    def error(self, text: str) -> ValueError:
        return ValueError(f"{self.element.tag} {self.name!r} {text}")

    def find(self, path: str) -> Element | None:
        found = self.element.findall(path)
        if len(found) > 1:
            self.warn(f"repeats <{found[0].tag}>: the first is used")
        return found[0] if found else None

    def text(self, path: str, key: str) -> str | None:
        return None if (element := self.find(path)) is None else element.get(key)

    def numbers(self, path: str, key: str, default: str = "0", largest: float = np.inf) -> Array:
        """The attribute's numbers, clipped to the `largest` size. They must then be finite."""
        text, size = self.text(path, key) or default, len(default.split())
        try:
            values = np.array(text.split(), float)
            if len(values) == size and np.isfinite(values.clip(-largest, largest)).all():
                return values.clip(-largest, largest)
        except ValueError:
            pass
        advice = ": run xacro on the file first" if "$" in text else ""
        wanted = "a number" if size == 1 else f"{size} numbers"
        tag = path.rpartition("/")[2]
        raise self.error(f"has <{tag} {key}={text!r:.60}>, which is not {wanted}{advice}")

    def origin(self, path: str) -> dict[str, Array]:
        pose = {key: self.numbers(path, key, "0 0 0") for key in ("xyz", "rpy")}
        if self.text(path, "quat_xyzw"):
            quaternion = self.numbers(path, "quat_xyzw", "0 0 0 1")
            if self.text(path, "rpy") or not quaternion.any():
                raise self.error("has an <origin> whose quat_xyzw is zero, or stands beside rpy")
            with warnings.catch_warnings(action="ignore"):  # In gimbal lock, any of the angles do.
                pose["rpy"] = Rotation.from_quat(quaternion).as_euler("xyz")
        return pose


def _named(robot: Element, tag: str, flaws: list[str]) -> dict[str, _Part]:
    parts: dict[str, _Part] = {}
    for number, element in enumerate(robot.findall(tag), 1):
        part = _Part(element, flaws)
        if not part.name:
            raise ValueError(f"<{tag}> number {number} has no name")
        if parts.setdefault(part.name, part) is not part:
            raise part.error("is defined twice")
    if not parts:
        raise ValueError(f"it has no <{tag}>")
    return parts


def _connected(links: dict[str, _Part], joints: dict[str, _Part]) -> list[str]:
    """The names of the links that the joints make into one tree."""
    mounts: dict[str, _Part] = {}
    children: dict[str, list[str]] = {}
    for joint in joints.values():
        parent, child = (joint.text(end, "link") or "" for end in ("parent", "child"))
        for end, name in (("parent", parent), ("child", child)):
            if name not in links:
                raise joint.error(f"has the <{end}> {name!r}, which is not a link")
        if (other := mounts.setdefault(child, joint)) is not joint:
            raise joint.error(f"closes a loop: link {child!r} is the child of {other.name!r} too")
        children.setdefault(parent, []).append(child)
    reached = [name for name in children if name not in mounts]
    if len(reached) > 1:
        raise links[reached[1]].error(f"is not joined to the base, link {reached[0]!r}")
    for name in reached:
        reached += children.get(name, [])
    for name in sorted(links.keys() - reached):
        if name in mounts:
            raise mounts[name].error("is on a closed loop, which is not joined to a base")
        links[name].warn("is on no joint, and is left out")
    return reached


def _link(link: _Part, alias: str, solid: bool) -> Element:
    """As in MuJoCo, a link with no <inertial> has the inertia of its collision shapes."""
    clean = Element("link", name=alias)
    if solid or not link.element.findall("inertial"):
        for shape in link.element.findall("collision"):
            SubElement(clean, "collision").extend(shape)
    return clean


def _joint(joint: _Part, aliases: dict[str, str]) -> Element:
    if (kind := joint.element.get("type", "")) not in (*_MOVING, *_WELDED, "fixed"):
        raise joint.error(f"has the unknown type {kind!r}")
    clean = Element("joint", name=joint.name, type=kind if kind in _MOVING else "fixed")
    for end in ("parent", "child"):
        SubElement(clean, end, link=aliases[joint.text(end, "link") or ""])
    add(clean, "origin", **joint.origin("origin"))
    if kind not in _MOVING:
        return clean
    axis = joint.numbers("axis", "xyz", "1 0 0")
    if not (length := np.linalg.norm(axis)):
        raise joint.error("has an <axis> of zero length")
    if abs(length - 1) > _UNIT:
        joint.warn(f"has an <axis> of length {length:.3g}, which is scaled to 1")
    add(clean, "axis", xyz=axis / length)
    losses = {key: joint.numbers("dynamics", key)[0] for key in ("damping", "friction")}
    if min(losses.values()) < 0:
        joint.warn("has negative <dynamics>, which are read as zero")
    add(clean, "dynamics", **{key: max(loss, 0) for key, loss in losses.items()})
    lower, upper, effort = (
        joint.numbers("limit", key, largest=UNLIMITED)[0] for key in ("lower", "upper", "effort")
    )
    limit = {"effort": effort} if effort > 0 else {}  # Many files say 0 for an unknown one.
    if kind != "continuous" and lower < upper:
        limit |= {"lower": lower, "upper": upper}
    elif kind != "continuous":
        joint.warn("has no <limit> with a range, so it is unlimited")
    add(clean, "limit", **limit)
    return clean


def _inertia(link: _Part) -> Principal | None:
    if link.find("inertial") is None:
        return None
    for tag in ("mass", "inertia"):
        if link.find(f"inertial/{tag}") is None:
            link.warn(f"has no <{tag}>, which is read as zero")
    keys = ["i" + "".join(sorted(row + column)) for row in "xyz" for column in "xyz"]
    own = np.reshape([link.numbers("inertial/inertia", key) for key in keys], (3, 3))
    origin, mass = link.origin("inertial/origin"), link.numbers("inertial/mass", "value")[0]
    turn = Rotation.from_euler("xyz", origin["rpy"]).as_matrix()
    inertia = Principal.of(mass, origin["xyz"], turn @ own @ turn.T)
    if not inertia.possible:
        link.warn("has an impossible inertia: the nearest one is used")
    return inertia

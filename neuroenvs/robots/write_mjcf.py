"""A tree twin as MJCF."""

import math
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.models.actuators.servo import Servo, SpeedServo
from neuroenvs.models.mechanism import mass_matrices
from neuroenvs.robots.description import Description, unique
from neuroenvs.robots.elements import UNLIMITED, add

_TIMESTEP = 0.002  # Seconds at most. It is MuJoCo's default.


def mjcf(robot: Description) -> Element:
    """The root element. What it cannot hold is added to the notes."""
    tree, root = robot.tree, Element("mujoco", model="twin")
    add(root, "compiler", angle="radian", inertiafromgeom="false")
    add(root, "option", gravity=tree["gravity"], **_integrator(robot))
    add(add(root, "default"), "geom", size=robot.radius, mass=0, contype=0, conaffinity=0)
    bodies = {-1: add(root, "worldbody")}
    for i, (parent, inertia) in enumerate(zip(tree.parents, robot.inertias, strict=True)):
        body = bodies[i] = add(bodies[parent], "body", name=f"link{i + 1}", pos=tree["offsets"][i])
        stiffness = tree["stiffness"][i]
        optional = {"armature": tree["rotor"][i], "damping": tree["viscous"][i]}
        optional |= {"frictionloss": tree["dry"][i], "stiffness": stiffness}
        optional["springref"] = stiffness and tree["bias"][i] / stiffness
        optional["range"] = robot.limits[:, i] * robot.limited[i]
        given = {key: value for key, value in optional.items() if np.any(value)}
        kind = "slide" if tree.slides[i] else "hinge"
        add(body, "joint", name=robot.names[i], type=kind, axis=robot.axes[i], **given)
        frame = {"pos": inertia.centre, "quat": inertia.axes.as_quat(scalar_first=True)}
        add(body, "inertial", **frame, mass=inertia.mass, diaginertia=inertia.moments)
        add(body, "geom", type="sphere")
        for rod in robot.rods[i]:
            add(body, "geom", type="capsule", fromto=[0, 0, 0, *rod])
    _add_actuators(root, robot)
    _add_shafts(root, robot)
    return root


def _integrator(robot: Description) -> dict[str, Any]:
    """A timestep that divides dt, with Runge-Kutta unless the damping is too stiff for it."""
    twin = robot.twin
    timestep = twin.dt / math.ceil(round(twin.dt / _TIMESTEP, 6))
    masses = mass_matrices(twin, np.zeros((1, twin.spec.bare)))
    assert masses is not None
    decay = np.abs(np.linalg.eigvals(np.linalg.pinv(masses[0]) * robot.tree["viscous"])).max()
    return {"timestep": timestep, "integrator": "RK4" if decay * timestep < 1 else "implicitfast"}


def _add_actuators(root: Element, robot: Description) -> None:
    """Add an actuator for each action. It also holds any constant force that no spring does."""
    bias = robot.tree["bias"] * (robot.tree["stiffness"] == 0)
    for j, name in enumerate(unique(robot.twin.action_names)):
        driven = np.flatnonzero((robot.motors == j) & (robot.gains != 0)).tolist()
        limits = robot.action_limits[:, j]
        motor: dict[str, Any] = {"name": name}
        motor |= {"ctrlrange": limits} if np.abs(limits).min() < UNLIMITED else {}
        gears = robot.gains[driven] @ robot.tree.transmission("shares")[driven]
        if driven and (servo := robot.servos.get(driven[0])):
            add(_section(root, "actuator"), "general", **motor, **_feedback(robot, servo))
            continue
        if np.count_nonzero(gears) > 1:
            _add_tendon(root, robot, gears, name=name)
            add(_section(root, "actuator"), "motor", **motor, tendon=name)
            continue
        i, gear = (driven[0], robot.gains[driven[0]]) if driven else (0, 0)
        motor |= {"joint": robot.names[i], "gear": gear}
        if gear and bias[i]:
            motor |= {"biastype": "affine", "biasprm": bias[i] / gear}
            bias[i] = 0
        add(_section(root, "actuator"), "general" if "biasprm" in motor else "motor", **motor)
    robot.note("a constant force is left out", bias)
    own = np.isin(range(len(bias)), [*robot.servos])
    robot.note("a servo's lag, rate limit and dead band are left out", own)


def _feedback(robot: Description, servo: Servo) -> dict[str, Any]:
    """The attributes of a <general> actuator that is this servo."""
    c, gain, most = servo.known, robot.gains[servo.joint], robot.efforts[servo.joint]
    feedback = (0, 1) if isinstance(servo, SpeedServo) else (1, c.damping)
    own = {"joint": robot.names[servo.joint], "forcerange": [-most, most], "biastype": "affine"}
    return own | {"gainprm": gain * c.scale, "biasprm": gain * np.r_[c.offset, -np.array(feedback)]}


def _add_shafts(root: Element, robot: Description) -> None:
    tree, unit = robot.tree, np.eye(len(robot.tree))
    names = {"armature": "shaft_rotor", "damping": "shaft_viscous", "frictionloss": "shaft_dry"}
    for k, (i, j) in enumerate(tree.couplings):
        losses = {key: tree[name][k] for key, name in names.items()}
        _add_tendon(root, robot, unit[i] + tree["ratios"][k] * unit[j], **losses)


def _add_tendon(root: Element, robot: Description, gears: Array, **attributes: Any) -> None:
    tendon = add(_section(root, "tendon"), "fixed", **attributes)
    for i in np.flatnonzero(gears):
        add(tendon, "joint", joint=robot.names[i], coef=gears[i])


def _section(root: Element, tag: str) -> Element:
    return add(root, tag) if (found := root.find(tag)) is None else found

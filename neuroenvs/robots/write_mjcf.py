"""A tree twin as MJCF."""

import math
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from neuroenvs.models.bodies.tree import Tree
from neuroenvs.models.mechanism import mass_matrices
from neuroenvs.robots.description import Description, unique
from neuroenvs.robots.elements import UNLIMITED, add
from neuroenvs.twins.twin import Twin

_TIMESTEP = 0.002  # Seconds at most. It is MuJoCo's default.


def mjcf(robot: Description) -> Element:
    """The root element. What it cannot hold is added to the notes."""
    tree, root = robot.tree, Element("mujoco", model="twin")
    add(root, "compiler", angle="radian", inertiafromgeom="false")
    add(root, "option", gravity=tree["gravity"], **_integrator(robot.twin))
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
    return root


def _integrator(twin: Twin[Tree]) -> dict[str, Any]:
    """A timestep that divides dt, with Runge-Kutta unless the damping is too stiff for it."""
    timestep = twin.dt / math.ceil(round(twin.dt / _TIMESTEP, 6))
    masses = mass_matrices(twin, np.zeros((1, twin.spec.bare)))
    assert masses is not None
    decay = np.abs(np.linalg.eigvals(np.linalg.pinv(masses[0]) * twin.tree["viscous"])).max()
    return {"timestep": timestep, "integrator": "RK4" if decay * timestep < 1 else "implicitfast"}


def _add_actuators(root: Element, robot: Description) -> None:
    """One for each action. It also holds a constant force that no spring does."""
    bias = robot.tree["bias"] * (robot.tree["stiffness"] == 0)
    for j, name in enumerate(unique(robot.twin.action_names)):
        driven = np.flatnonzero((robot.motors == j) & (robot.gains != 0)).tolist()
        limits = robot.action_limits[:, j]
        motor: dict[str, Any] = {"name": name}
        motor |= {"ctrlrange": limits} if np.abs(limits).min() < UNLIMITED else {}
        if len(driven) > 1:
            tendon = add(_section(root, "tendon"), "fixed", name=name)
            for i in driven:
                add(tendon, "joint", joint=robot.names[i], coef=robot.gains[i])
            add(_section(root, "actuator"), "motor", **motor, tendon=name)
            continue
        i, gear = (driven[0], robot.gains[driven[0]]) if driven else (0, 0)
        motor |= {"joint": robot.names[i], "gear": gear}
        if gear and bias[i]:
            motor |= {"biastype": "affine", "biasprm": bias[i] / gear}
            bias[i] = 0
        add(_section(root, "actuator"), "general" if "biasprm" in motor else "motor", **motor)
    robot.note("a constant force is left out", bias)


def _section(root: Element, tag: str) -> Element:
    return add(root, tag) if (found := root.find(tag)) is None else found

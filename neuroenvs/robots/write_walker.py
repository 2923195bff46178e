"""A walker as MJCF, with its base, its feet and the ground."""

from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.models.bodies.observed import Observed
from neuroenvs.models.bodies.walker import FAR, Walker
from neuroenvs.models.inertia import about_centre
from neuroenvs.robots.description import unique
from neuroenvs.robots.elements import add
from neuroenvs.robots.inertia import Principal
from neuroenvs.twins.twin import Twin

_THINNEST = 1e-4  # Of a radius, in metres.
_UPRIGHT = {"x": ("slide", (1, 0, 0)), "z": ("slide", (0, 0, 1)), "pitch": ("hinge", (0, 1, 0))}


def walker_mjcf(twin: Twin[Any]) -> tuple[Element, list[str]]:
    """The root element, and how it differs from the twin. Its joints have the states' signs."""
    walker, signs, notes = twin.body, None, []
    if isinstance(twin.body, Observed):
        walker, signs = twin.body.named(twin), twin.body.arrangement.signs
        notes.append("the reward and the endings are left out")
    n = len(walker.parents)
    signs, names = signs or (1,) * (3 + n), unique([*_UPRIGHT, *walker.joint_names])[3:]
    root = Element("mujoco", model="twin")
    add(root, "compiler", angle="radian", inertiafromgeom="false")
    integrator = (
        "RK4" if walker["order"] > 1 else "implicitfast" if walker["damping"].any() else "Euler"
    )
    step = twin.dt / walker["substeps"]
    add(root, "option", gravity=walker["gravity"], timestep=step, integrator=integrator)
    world = add(root, "worldbody")
    add(world, "geom", type="plane", size=[0, 0, 1], pos=[0, 0, walker["ground"]])
    bodies = {-1: add(world, "body", name="base")}
    for (name, (kind, axis)), sign in zip(_UPRIGHT.items(), signs, strict=False):
        if walker.upright:
            add(bodies[-1], "joint", name=name, type=kind, axis=np.multiply(sign, axis))
    if not walker.upright:
        add(bodies[-1], "freejoint")
    for i, parent in enumerate(walker.parents):
        bodies[i] = add(bodies[parent], "body", name=f"link{i + 1}", pos=walker["offsets"][i])
        add(bodies[i], "joint", name=names[i], **_joint(walker, i, signs[3 + i]))
    ratios = walker["compliance"] / walker.usual_compliance()
    for body, inertia, spheres, friction, ratio in zip(
        bodies.values(), walker["inertias"], walker.shape, walker["friction"], ratios, strict=True
    ):
        own = _principal(inertia, walker.upright)
        notes += ["an impossible inertia is replaced by the nearest real one"] * (not own.possible)
        frame = {"pos": own.centre, "quat": own.axes.as_quat(scalar_first=True)}
        add(body, "inertial", **frame, mass=own.mass, diaginertia=own.moments)
        reference, impedance = _law(walker["contact"], ratio)
        surface = {"friction": friction, "solref": reference, "solimp": impedance, "priority": 1}
        for *centre, radius in spheres:
            add(body, "geom", pos=centre, size=max(radius, _THINNEST), conaffinity=0, **surface)
    motors = add(root, "actuator")
    for j, name in enumerate(unique(twin.action_names)):
        i = walker.motors.index(j) if j in walker.motors else 0
        own_ = _motor(walker, i, signs[3 + i]) if j in walker.motors else {"gainprm": 0}
        ends = twin.action_limits[:, j]
        own_ |= {"ctrlrange": ends} if np.isfinite(ends).all() else {}
        add(motors, "general", name=name, joint=names[i], **own_)
    notes += ["the delay of the actions is left out"] * bool(walker["delay"])
    return root, [*dict.fromkeys(notes)]


def _principal(inertia: Array, upright: bool) -> Principal:
    mass, centre, rotational = about_centre(inertia)
    return Principal.of(mass, centre, rotational[1, 1] * np.eye(3) if upright else rotational)


def _law(law: Array, ratio: float = 1.0) -> tuple[Array, Array]:
    """MuJoCo's solref and solimp, for a compliance that is this many times the usual one."""
    stiffness, damping, *impedances, width = law
    first, last = (d / (d + ratio * (1 - d)) for d in impedances)
    return -np.array([stiffness * impedances[1] * last, damping * last]), np.array(
        [first, last, width]
    )


def _joint(walker: Walker, i: int, sign: int) -> dict[str, Any]:
    own = {"type": "slide" if walker.slides[i] else "hinge", "axis": sign * walker["axes"][i]}
    own |= {"armature": walker["rotor"][i], "damping": walker["viscous"][i]}
    own["frictionloss"] = walker["dry"][i]
    if walker.motors[i] < 0 and (stiffness := walker["stiffness"][i]):
        own |= {"stiffness": stiffness, "springref": sign * walker["bias"][i] / stiffness}
    if np.abs(stops := sign * np.array([walker["lower"][i], walker["upper"][i]])).min() < FAR:
        own |= dict(zip(("solreflimit", "solimplimit"), _law(walker["stop"]), strict=True))
        own["range"] = np.sort(stops)
    return own


def _motor(walker: Walker, i: int, sign: int) -> dict[str, Any]:
    bias = [sign * walker["bias"][i], -walker["stiffness"][i], -walker["damping"][i]]
    own = {"gainprm": sign * walker["gains"][i], "biastype": "affine", "biasprm": bias}
    return own | ({"forcerange": [-most, most]} if (most := walker["efforts"][i]) < FAR else {})

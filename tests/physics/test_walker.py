"""Walkers beside MuJoCo, which runs the files that they are read from and written to."""

import mujoco
import numpy as np
import pytest

from neuroenvs.identification.walkers.gauges import stretched, with_likely_masses
from neuroenvs.models.bodies.walker import Walker
from neuroenvs.models.inertia import body
from neuroenvs.robots.read import read_robot
from neuroenvs.robots.write import robot_file
from neuroenvs.twins.twin import Twin
from tests.quadrupeds import DT, Quadruped

URDF = """<robot name="r"><link name="base">{inertia}
  <collision><geometry><box size="0.4 0.2 0.1"/></geometry></collision></link>
  <link name="leg">{inertia}</link><link name="foot">
  <collision><geometry><sphere radius="0.03"/></geometry></collision></link>
  <joint name="hip" type="revolute"><parent link="base"/><child link="leg"/>
    <origin xyz="0.2 0 0"/><axis xyz="0 1 0"/><limit lower="-1" upper="2" effort="9"/></joint>
  <joint name="ankle" type="fixed"><parent link="leg"/><child link="foot"/>
    <origin xyz="0 0 -0.3"/></joint></robot>"""


def twin_of(walker, dt=DT, memory=0):
    walker = walker.changed(compliance=walker.usual_compliance()).with_usual_stops()
    return Twin(walker.spec(dt, max(walker.motors) + 1, memory), walker)


def hopper(seed):
    """A chain of three joints, whose last link is a foot."""
    rng = np.random.default_rng(seed)
    rods = rng.uniform([-0.1, 0, -0.3], [0.1, 0, -0.2], (4, 3))
    inertias = [
        body(m, rod / 2, m * 0.01 * np.eye(3)) for m, rod in zip([4, 2, 1, 1], rods, strict=True)
    ]
    own = {"rotor": 0.05, "viscous": 1, "stiffness": 20, "gains": 30, "lower": -0.6, "upper": 0.5}
    own |= {"friction": rng.uniform(0.5, 1.2), "onset": 0, "tolerance": 1e-4}
    walker = Walker.of(
        [-1, 0, 1], range(3), upright=True, inertias=inertias, offsets=rods[:3], **own
    )
    return walker.shaped([np.array([[*rod, 0.05], [*-rod / 3, 0.04]]) for rod in rods])


def misses(twin, model, start, actions):
    """The error of each step along MuJoCo's run, over the usual change, and the contact flags."""
    data, states = mujoco.MjData(model), [start]
    data.qpos[:], data.qvel[:] = np.split(start, [model.nq])
    for data.ctrl[:] in actions:
        mujoco.mj_step(model, data, round(twin.dt / model.opt.timestep))
        states.append(np.r_[data.qpos, data.qvel])
    out, changes = (
        twin.outputs(np.array(states[:-1]), actions[:, None])[:, 0],
        np.diff(states, axis=0),
    )
    errors = (out[:, : len(start)] - states[1:]) / changes.std(axis=0)
    return np.sqrt(np.square(errors).mean(axis=1)), twin.spec.contacts(out)


@pytest.mark.parametrize(("seed", "order"), [(0, 1), (1, 1), (2, 4), (3, 4)])
def test_an_upright_one_lands_and_meets_its_stops_as_its_export_does(seed, order):
    twin, actions = (
        twin_of(hopper(seed).changed(order=order)),
        np.random.default_rng(seed).uniform(-1, 1, (300, 3)),
    )
    model = mujoco.MjModel.from_xml_string(robot_file(twin, ".xml")[0])
    errors, touched = misses(twin, model, 1.2 * np.eye(12)[1], actions)
    assert touched.any(axis=1).mean() > 0.5
    assert np.quantile(errors, 0.9) < 0.01
    with pytest.raises(ValueError, match=r"export a walker as \.xml"):
        robot_file(twin, ".urdf")


def test_a_quadruped_steps_as_its_file_and_its_export_do(tmp_path):
    robot = Quadruped(0, joints=1)
    xml = robot.xml(true=True).replace('cone="elliptic"', "").replace(' frictionloss="0.2"', "")
    (path := tmp_path / "robot.xml").write_text(
        xml.replace('<geom type="plane"', '<geom friction="0" type="plane"')
    )
    walker = read_robot(path, floating=True).walker.changed(damping=0.8, substeps=10, onset=0)
    twin, (states, actions) = twin_of(walker), robot.run(3, robot.rng)
    for text in (path.read_text(), robot_file(twin, ".xml")[0]):
        errors, touched = misses(twin, mujoco.MjModel.from_xml_string(text), states[0], actions)
        assert touched[:, 1:].any(axis=0).all()
        assert np.quantile(errors, 0.9) < 0.03


def test_a_urdf_gives_its_base_its_limits_and_its_shapes(tmp_path):
    inertia = '<inertial><mass value="2"/><inertia ixx="1" iyy="1" izz="1"/></inertial>'
    (path := tmp_path / "robot.urdf").write_text(URDF.format(inertia=inertia))
    walker = read_robot(path, floating=True).walker
    assert walker["inertias"][0, 0] == pytest.approx(2, 1e-3)
    assert [walker[name][0] for name in ("lower", "upper", "efforts")] == [-1, 2, 9]
    np.testing.assert_allclose(np.abs(walker.shape[0]), [[0.2, 0.1, 0.05, 0]] * 8)
    np.testing.assert_allclose(walker.shape[1], [[0, 0, -0.3, 0.03]])


def test_other_masses_and_lengths_leave_its_flight_as_it_is():
    walker, rng = hopper(0).changed(ground=-100), np.random.default_rng(0)
    x, u = rng.uniform(-0.4, 0.4, (20, 12)), rng.uniform(-1, 1, (20, 3))
    for other in (with_likely_masses(walker), stretched(walker, 1.3)):
        assert np.abs(other["inertias"] - walker["inertias"]).max() > 0.05
        np.testing.assert_allclose(*(twin_of(w).step(x, u) for w in (other, walker)), atol=1e-4)

"""Tree twins as robot files, which MuJoCo and Pinocchio load and move in the same way."""

from xml.etree import ElementTree

import mujoco
import numpy as np
import pinocchio
import pytest

from neuroenvs.cli.main import main
from neuroenvs.models.inertia import body
from neuroenvs.robots.read import read_robot
from neuroenvs.robots.write import robot_file
from tests.cases import LOG_TWIN
from tests.robot_files.peers import (
    close,
    in_mujoco,
    in_pinocchio,
    ours,
    points,
    random_tree,
    twin_of,
)

NAMES = [f"q{i + 1}" for i in range(6)]
CHAIN = {"parents": range(-1, 5)}
RICH = {
    "motors": [3, 0, -1, 1, 2, -1],
    "gains": [2, -0.5, 1, 3, 0.1, 1],
    "rotor": 0.03,
    "stiffness": [0, 2, 1, 0, 0, 0],
    "bias": [0.4, -1, 2, 0, 0, 0],
}


def exported(tree, suffix, folder, actions=None):
    path = folder / f"robot{suffix}"
    path.write_text(robot_file(twin_of(tree, actions), suffix)[0], encoding="utf-8")
    return str(path)


@pytest.mark.parametrize("seed", range(4))
def test_mjcf_moves_as_the_twin(seed, tmp_path):
    tree = random_tree(seed, **RICH)
    path = exported(tree, ".xml", tmp_path)
    model, again = mujoco.MjModel.from_xml_path(path), read_robot(path)
    order = [NAMES.index(name) for name in again.names]
    assert not model.geom_contype.any()
    for q, v, u in points(6, 4):
        wanted = ours(tree, q, v, u)
        close(in_mujoco(model, NAMES, q, v, u), wanted)
        close(ours(again, q[order], v[order], u), wanted[order])


@pytest.mark.parametrize("shares", [[0, 0], [0.7, -1]])
def test_a_transmission_moves_as_mujocos_tendons_do(shares, tmp_path):
    own = {"ratios": [0.7, -1], "shaft_rotor": [0.2, 0.1], "shaft_viscous": [0.5, 0.9]}
    tree = random_tree(0, couplings=[(5, 4), (4, 5)], shares=shares, **own, **CHAIN)
    model = mujoco.MjModel.from_xml_path(exported(tree, ".xml", tmp_path))
    for point in points(6, 6):
        close(in_mujoco(model, NAMES, *point), ours(tree, *point))


@pytest.mark.parametrize("seed", range(4))
def test_urdf_moves_as_the_twin(seed, tmp_path):
    tree = random_tree(seed)
    path = exported(tree, ".urdf", tmp_path)
    model, again = pinocchio.buildModelFromUrdf(path), read_robot(path)
    for point in points(6, 6):
        wanted = ours(tree, *point)
        close(in_pinocchio(model, NAMES, *point), wanted)
        close(ours(again, *point), wanted)
        # MuJoCo finds the principal axes of a URDF's inertias only roughly.
        close(in_mujoco(mujoco.MjModel.from_xml_path(path), NAMES, *point), wanted, 1e-5)
    assert np.isinf(again.limits).all()


def test_pinocchio_loads_the_mjcf(tmp_path):
    tree = random_tree(0, rotor=0.03, gravity=[0, 0, -9.81], **CHAIN)
    model = pinocchio.buildModelFromMJCF(exported(tree, ".xml", tmp_path))
    for point in points(6, 6):
        close(in_pinocchio(model, NAMES, *point), ours(tree, *point))


def test_an_action_may_drive_no_joint_or_several(tmp_path):
    tree = random_tree(0, **RICH | {"motors": [0, 2, 2, -1, -1, -1], "lags": [0.5, 0.7]})
    model = mujoco.MjModel.from_xml_path(exported(tree, ".xml", tmp_path, 4))
    for point in points(6, 4):
        close(in_mujoco(model, NAMES, *point), ours(tree, *point))


@pytest.mark.parametrize(("viscous", "tolerance"), [(0.1, 1e-7), (1e3, 1e-2)])
def test_mujoco_steps_as_the_twin(viscous, tolerance, tmp_path):
    tree = random_tree(0, 2, viscous=viscous)
    model, twin = mujoco.MjModel.from_xml_path(exported(tree, ".xml", tmp_path)), twin_of(tree)
    data = mujoco.MjData(model)
    data.ctrl[:] = 1
    mujoco.mj_step(model, data, round(20 * twin.dt / model.opt.timestep))
    close(np.r_[data.qpos, data.qvel], twin.rollout(np.zeros(4), np.ones((20, 2)))[-1], tolerance)


@pytest.mark.parametrize("suffix", [".xml", ".urdf"])
def test_odd_names_and_inertias_load(suffix, tmp_path):
    names = ['a<"&>', "a--b---", "θ\x00", "same", "same", "mount"]
    inertias = random_tree(0)["inertias"]
    inertias[:3] = (
        np.zeros(10),
        body(2, [0, 0, 1], np.zeros((3, 3))),
        body(1, [0] * 3, np.diag([5, 1, 1])),
    )
    limits = np.outer([-1, 2], np.ones(6))
    tree = random_tree(0, names=names, inertias=inertias, dry=0.2, limits=limits, **CHAIN)
    path = exported(tree, suffix, tmp_path)
    model = mujoco.MjModel.from_xml_path(path)
    wanted = ('a<"&>', "a--b---", "θ_", "same", "same_", "mount")
    assert read_robot(path).names == tuple(model.joint(i).name for i in range(6)) == wanted
    close(model.jnt_range.T, limits)
    close(model.dof_frictionloss, tree["dry"])


@pytest.mark.parametrize(
    ("values", "words", "suffixes"),
    [
        ({"load": [0, 0.1, 0, 0, 0, 0]}, "load-dependent friction is left out: q2", ".xml .urdf"),
        ({"dry": 1}, "not smoothed", ".xml .urdf"),
        ({"lags": [0.5, 0.5]}, "delay", ".xml .urdf"),
        ({"parents": [-1, 0, 0, 1, 3, 4]}, "q1, q2, q4, q5, q6, q3", ".xml .urdf"),
        ({"bias": 1, "motors": [0, 1, 2, 3, 4, -1]}, "constant force is left out: q6", ".xml"),
        ({"bias": 1}, "constant force", ".urdf"),
        ({"rotor": 1}, "rotor inertia", ".urdf"),
        ({"stiffness": 1}, "springs", ".urdf"),
        ({"gains": 2.5}, "q1 = 2.5 * u1", ".urdf"),
        ({"gravity": [0, 3, 4]}, "set it to 5", ".urdf"),
        ({}, "", ""),
    ],
)
def test_notes_are_of_this_twin(values, words, suffixes):
    twin = twin_of(random_tree(0, **CHAIN | values))
    for suffix in (".xml", ".urdf"):
        text, notes = robot_file(twin, suffix)
        assert any(words in note for note in notes) == (suffix in suffixes)
        assert all(note in text for note in notes)


def test_command(tmp_path, capsys):
    saved, output = str(tmp_path / "arm.safetensors"), tmp_path / "arm.urdf"
    twin_of(random_tree(0, rotor=1)).save(saved)
    with pytest.raises(SystemExit):
        main(["export", LOG_TWIN, "-o", str(output)])
    assert "only a tree of rigid links" in capsys.readouterr().err
    assert not output.exists()
    main(["export", saved, "-o", str(output)])
    assert "rotor inertia is left out: q1, q2" in capsys.readouterr().out
    assert ElementTree.parse(output).getroot().tag == "robot"

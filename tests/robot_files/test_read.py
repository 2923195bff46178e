"""Robot files as trees, whose accelerations are those of MuJoCo and Pinocchio."""

import re
import warnings

import mujoco
import numpy as np
import pinocchio
import pytest

from neuroenvs.models.bodies.tree import MOST_JOINTS
from neuroenvs.models.inertia import pseudo_inertia
from neuroenvs.robots.columns import matched
from neuroenvs.robots.read import MOST_BYTES, read_robot
from tests.cases import RECORDINGS, python
from tests.robot_files.peers import close, in_mujoco, in_pinocchio, moments, ours, points

INERTIAL = '<inertial><mass value="1"/><inertia ixx="1" iyy="1" izz="1"/></inertial>'
LIMIT = '<limit lower="-1" upper="2" effort="1" velocity="1"/>'
SOLID = '<geom size="0.1" pos="0.3 0 0"/>'
TETRAHEDRON = "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"


@pytest.fixture
def file(tmp_path):
    def write(text, name="robot.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


def joint(name="elbow", kind="revolute", inside=LIMIT, parent="base", child="arm"):
    ends = f'<parent link="{parent}"/><child link="{child}"/>'
    return f'<joint name="{name}" type="{kind}">{ends}{inside}</joint>'


def urdf(joints=None, arm=INERTIAL, links=()):
    others = "".join(f'<link name="{name}">{INERTIAL}</link>' for name in links)
    return (
        f'<robot name="r" xmlns:xacro="http://ros.org/wiki/xacro"><link name="base"/>'
        f'<link name="arm">{arm}</link>{others}{joints or joint()}</robot>'
    )


def mjcf(arm=f'<joint name="elbow"/>{SOLID}', rest=""):
    return f'<mujoco><worldbody><body name="arm">{arm}</body></worldbody>{rest}</mujoco>'


def numbers(values):
    return " ".join(map(str, values))


def random_mjcf(rng):
    """Bodies with no joint, one or two, in turned frames, and motors in a random order."""
    names = []

    def vector(size, scale=1.0):
        return numbers(rng.normal(0, scale, size))

    def body(depth):
        text = f'<body pos="{vector(3, 0.3)}" quat="{vector(4)}">'
        for _ in range(rng.integers(depth == 0, 3)):
            names.append(f"j{len(names)}")
            text += (
                f'<joint name="{names[-1]}" type="{rng.choice(["hinge", "hinge", "slide"])}" '
                f'axis="{vector(3)}" pos="{vector(3, 0.2)}" ref="{vector(1)}" '
                f'springref="{vector(1)}" stiffness="{rng.random()}" '
                f'armature="{rng.random() / 9}"/>'
            )
        text += (
            f'<inertial pos="{vector(3, 0.2)}" euler="{vector(3, 90)}" '
            f'mass="{rng.uniform(0.5, 3)}" diaginertia="{numbers(moments(rng))}"/>'
        )
        return text + "".join(body(depth + 1) for _ in range(2 * (depth < 2))) + "</body>"

    bodies = body(0)
    motors = [f'<motor joint="{name}" gear="{vector(1)}"/>' for name in rng.permutation(names)[1:]]
    return (
        f'<mujoco><option gravity="{vector(3, 6)}"/><default><joint damping="0.3"/></default>'
        f"<worldbody>{bodies}</worldbody><actuator>{''.join(motors)}</actuator></mujoco>"
    )


def random_urdf(rng, n=9):
    """Fixed and moving joints in turned frames, listed in a random order."""

    def origin():
        xyz, rpy = numbers(rng.normal(0, 0.3, 3)), numbers(rng.normal(0, 2, 3))
        return f'<origin xyz="{xyz}" rpy="{rpy}"/>'

    parts = ['<link name="l0"/>']
    for i in range(1, n + 1):
        (xx, yy, zz), (xy, xz, yz) = moments(rng), rng.uniform(-0.003, 0.003, 3)
        inertia = f'<inertia ixx="{xx}" iyy="{yy}" izz="{zz}" ixy="{xy}" ixz="{xz}" iyz="{yz}"/>'
        mass, axis = f'<mass value="{rng.uniform(0.5, 3)}"/>', rng.normal(size=3)
        inside = f'{origin()}{LIMIT}<axis xyz="{numbers(axis / np.linalg.norm(axis))}"/>'
        kind = rng.choice(["fixed", "revolute", "continuous", "prismatic"])
        parent = f"l{rng.integers(max(0, i - 3), i)}"
        parts += [
            f'<link name="l{i}"><inertial>{origin()}{mass}{inertia}</inertial></link>',
            joint(f"j{i}", kind, inside + '<dynamics damping="0.2"/>', parent, f"l{i}"),
        ]
    return f'<robot name="r">{"".join(rng.permutation(parts))}</robot>'


@pytest.mark.parametrize("seed", range(8))
def test_mjcf_moves_as_in_mujoco(seed, file):
    text = random_mjcf(np.random.default_rng(seed))
    tree, model = read_robot(file(text)), mujoco.MjModel.from_xml_string(text)
    for point in points(model.nv, model.nu):
        close(ours(tree, *point), in_mujoco(model, tree.names, *point))


@pytest.mark.parametrize("seed", range(8))
def test_urdf_moves_as_in_pinocchio(seed, file):
    rng = np.random.default_rng(seed)
    text = random_urdf(rng)
    tree, model = read_robot(file(text)), pinocchio.buildModelFromXML(text)
    tree = tree.changed(gravity=rng.normal(0, 6, 3), rotor=np.full(len(tree), 0.05))
    model.gravity.linear, model.armature = tree["gravity"], tree["rotor"]
    for point in points(model.nv, model.nv):
        close(ours(tree, *point), in_pinocchio(model, tree.names, *point))


@pytest.mark.skipif(not RECORDINGS.is_dir(), reason="the recordings are absent")
@pytest.mark.parametrize(
    ("name", "flaw"),
    [
        ("kuka_lwr4", "'box_lwr_base_joint' repeats <origin>"),
        ("kuka_lwr4_identified", "'lwr_1_link' has an impossible inertia"),
    ],
)
def test_kuka(name, flaw, recwarn):
    path = RECORDINGS / "kuka-lwr4" / f"{name}.urdf"
    tree = read_robot(path)
    assert any(flaw in str(warning.message) for warning in recwarn)
    assert tree.names == tuple(f"lwr_{i}_joint" for i in range(7))
    assert np.linalg.eigvalsh(pseudo_inertia(tree["inertias"])).min() > -1e-12
    if "origin" in flaw:
        model = pinocchio.buildModelFromUrdf(str(path))
        close(tree.limits, [model.lowerPositionLimit, model.upperPositionLimit])
        close(tree["dry"], model.friction)
        for point in points(7, 7):
            smooth = tree.changed(dry=np.zeros(7))
            close(ours(smooth, *point), in_pinocchio(model, tree.names, *point))


def test_urdf_keeps_its_order_and_limits(file):
    joints = joint("a") + joint("b", "continuous", child="x") + joint("c", parent="arm", child="y")
    tree = read_robot(file(urdf(joints, links="xy")))
    assert (tree.names, tree.parents, tree.motors) == (tuple("abc"), (-1, -1, 0), (0, 1, 2))
    assert tree.limits.tolist() == [[-1, -np.inf, -1], [2, np.inf, 2]]


def test_namespaces_do_not_matter(file):
    text = urdf(joint() + "<gazebo><sensor:camera></sensor:camera></gazebo>")
    assert read_robot(file(text.replace("xmlns:xacro", "xmlns"))).names == ("elbow",)


def test_includes_and_meshes_are_found_beside_the_file(file):
    file(TETRAHEDRON, "meshes/arm.obj")
    arm = '<joint range="-90 90" frictionloss="2"/><geom type="mesh" mesh="arm"/>'
    file(mjcf(arm, '<asset><mesh file="arm.obj"/></asset>'), "arm.xml")
    top = '<mujoco><compiler meshdir="meshes"/><include file="arm.xml"/></mujoco>'
    tree = read_robot(file(top))
    close(tree["inertias"][0, 0], 1000 / 6, 1e-6)
    close(tree.limits[:, 0], [-np.pi / 2, np.pi / 2])
    assert (tree.names, tree.motors, tree["dry"][0]) == (("joint1",), (0,), 2)


def test_missing_assets_do_not_matter(file):
    assets = (
        '<asset><mesh file="gone.stl"/><texture name="t" type="2d" file="gone.png"/>'
        '<material name="m" texture="t"/></asset>'
    )
    inertial = '<inertial pos="0 0 0" mass="2" diaginertia="1 1 1"/>'
    mesh = '<visual><geometry><mesh filename="package://gone.stl"/></geometry></visual>'
    with warnings.catch_warnings(action="error"):
        arm = f'<joint/>{inertial}<geom type="mesh" mesh="gone" material="m"/>'
        assert read_robot(file(mjcf(arm, assets)))["inertias"][0, 0] == 2
        assert read_robot(file(urdf(arm=INERTIAL + mesh)))["inertias"][0, 0] == 1
    with warnings.catch_warnings(record=True, action="always") as caught:
        tree = read_robot(file(mjcf('<joint/><geom type="mesh" mesh="gone"/>', assets)))
    assert "body 'arm' gets no inertia from the mesh 'gone.stl'" in str(caught[0].message)
    assert not tree["inertias"].any()


FLAWS = {
    "joint 'elbow' repeats <origin>": urdf(joint(inside=LIMIT + "<origin/><origin/>")),
    "joint 'elbow' has no <limit>": urdf(joint(inside="")),
    "joint 'elbow' has an <axis> of length 2": urdf(joint(inside=LIMIT + '<axis xyz="0 2 0"/>')),
    "joint 'elbow' has negative": urdf(joint(inside=LIMIT + '<dynamics damping="-1"/>')),
    "link 'arm' has no <inertial>": urdf(arm=""),
    "link 'arm' has no <inertia>": urdf(arm='<inertial><mass value="1"/></inertial>'),
    "link 'arm' has an impossible": urdf(arm=INERTIAL.replace('ixx="1"', 'ixx="5"')),
    "link 'spare' is on no joint": urdf(links=["spare"]),
    "body 'arm' has an impossible": mjcf(
        '<joint/><inertial pos="0 0 0" mass="1" euler="0 30 0" diaginertia="5 1 1"/>'
    ),
    "body 'arm' has an impossible inertia": mjcf(
        '<joint/><inertial pos="0 0 0" mass="1" fullinertia="1 1 1 3 0 0"/>'
    ),
    "joint 'elbow' moves has no inertia": mjcf('<joint name="elbow"/>'),
    "actuator 'servo' is read without its feedback": mjcf(
        rest='<actuator><velocity name="servo" joint="elbow" kv="90"/></actuator>'
    ),
    "actuator 1 is left out": mjcf(
        rest="<actuator>" + '<motor joint="elbow"/>' * 2 + "</actuator>"
    ),
    "tendon 'belt' is left out": mjcf(
        rest='<tendon><fixed name="belt" damping="1">'
        '<joint joint="elbow" coef="1"/></fixed></tendon>'
    ),
    "fluid": mjcf(rest='<option density="1"/>'),
}


@pytest.mark.parametrize("words", FLAWS)
def test_a_small_flaw_is_named(words, file, recwarn):
    tree = read_robot(file(FLAWS[words]))
    assert any(words in str(warning.message) for warning in recwarn)
    assert np.linalg.eigvalsh(pseudo_inertia(tree["inertias"])).min() > -1e-12
    close([np.linalg.norm(tree["axes"]), *tree["gains"]], [1, 1])


BAD = {
    "not well-formed XML: it has no element": "",
    "not well-formed": urdf()[:-20],
    "root is <sdf>": "<sdf/>",
    "<!ENTITY>": '<!DOCTYPE robot [<!ENTITY a "elbow">]>' + urdf(joint("&a;")),
    "<xacro:include> is not expanded": urdf('<xacro:include filename="a.xacro"/>'),
    "not 3 numbers: run xacro": urdf(joint(inside='<origin xyz="${length} 0 0"/>')),
    "link 'arm' has <mass value='nan'>": urdf(arm=INERTIAL.replace('value="1"', 'value="nan"')),
    "joint 'elbow' has an <axis> of zero": urdf(joint(inside='<axis xyz="0 0 0"/>')),
    "joint 'elbow' has the <child> 'hand'": urdf(joint(child="hand")),
    "joint 'elbow' is defined twice": urdf(joint() * 2),
    "joint 'rod' closes a loop": urdf(joint() + joint("rod")),
    "joint 'elbow' is on a closed loop": urdf(joint() + joint("b", parent="arm", child="base")),
    "link 'x' is not joined": urdf(joint() + joint("b", parent="x", child="y"), links="xy"),
    "joint 'elbow' has the unknown type 'screw'": urdf(joint(kind="screw")),
    "quat_xyzw is zero": urdf(joint(inside='<origin quat_xyzw="0 0 0 0"/>')),
    "no <joint> that moves": urdf(joint(kind="fixed")),
    "no hinge or slide": mjcf(f'<joint name="hip" type="ball"/>{SOLID}'),
    "'jiont'": mjcf("<jiont/>"),
    "gone.xml": mjcf(rest='<include file="gone.xml"/>'),
    "joint 'elbow' has viscous": mjcf(f'<joint name="elbow" damping="nan"/>{SOLID}'),
    "the limit is 500": urdf(links=range(500)),
    "limit of 10 MB": urdf() + " " * MOST_BYTES,
}


@pytest.mark.parametrize("words", BAD)
def test_a_bad_file_gets_one_line(words, file, capfd):
    path = file(BAD[words])
    with pytest.raises(ValueError, match=re.escape(words)) as error:
        read_robot(path)
    assert str(error.value).startswith(f"{path}: ")
    assert "\n" not in str(error.value)
    assert capfd.readouterr() == ("", "")


def chain(count, first="", rest=""):
    """A trunk that carries a chain of hinges, of which the `first` ones may be left out."""
    links = "".join(
        f'<body name="b{i}" pos="0.1 0.2 0"><joint name="j{i}" axis="{i % 2} 1 0"/>{SOLID}'
        for i in range(count)
    )
    trunk = f'<body quat="1 2 3 4">{first}{SOLID}{links}{"</body>" * (count + 1)}'
    return f"<mujoco><worldbody>{trunk}</worldbody>{rest}</mujoco>"


def limb(path, *names):
    with warnings.catch_warnings(action="ignore"):
        return matched(read_robot(path), names, names, len(names), len(names))[0]


@pytest.mark.parametrize(
    ("count", "first", "rest"),
    [
        (MOST_JOINTS + 4, "", ""),
        (3, "<freejoint/>", ""),
        (3, '<joint type="ball"/>', ""),
        (4, "", '<equality><joint joint1="j3" joint2="j2"/></equality>'),
        (4, "", '<equality><connect body1="b3" body2="b1" anchor="0 0 0"/></equality>'),
        (
            2,
            "",
            '<option><flag equality="disable"/></option><equality><weld body1="b1"/></equality>',
        ),
    ],
)
def test_whatever_no_column_names_is_locked(count, first, rest, file):
    tree = limb(file(chain(count, first, rest)), "j0", "j1")
    rigid = re.sub(r'<joint name="j(?:[2-9]|1\d)"[^>]*>', "", chain(count))
    model = mujoco.MjModel.from_xml_string(rigid)
    model.opt.disableflags = mujoco.mjtDisableBit.mjDSBL_CONTACT
    for point in points(2, 2):
        close(ours(tree, *point), in_mujoco(model, tree.names, *point))


FINGERS = urdf(
    joint()
    + joint("left", parent="arm", child="x")
    + joint("right", inside=LIMIT + '<mimic joint="left"/>', parent="arm", child="y"),
    links="xy",
)


def test_a_finger_that_mimics_is_locked_unless_both_are_named(file):
    assert limb(file(FINGERS), "elbow").names == ("elbow",)
    assert limb(file(FINGERS), "elbow", "left").names == ("elbow", "left")
    with pytest.raises(ValueError, match="<mimic> of joint 'right' closes a loop"):
        limb(file(FINGERS), "left", "right")


@pytest.mark.parametrize(
    ("text", "names", "cause"),
    [
        (chain(2, '<joint name="hip" type="ball"/>'), ["hip", "j0"], "only hinges and slides"),
        (
            chain(2, rest='<equality><weld name="pin" body1="b1"/></equality>'),
            ["j0"],
            "'pin' closes",
        ),
        (chain(17), [f"j{i}" for i in range(17)], f"may have {MOST_JOINTS} joints"),
    ],
)
def test_what_a_tree_cannot_hold_is_refused_if_it_is_named(text, names, cause, file):
    with pytest.raises(ValueError, match=cause):
        limb(file(text), *names)


BOX = '<collision><origin xyz="0 0.3 0"/><geometry><box size="0.1 0.2 0.3"/></geometry></collision>'


@pytest.mark.parametrize(
    "text",
    [
        urdf(joint() + "<!-- ---- R&D <arm> ---- -->"),
        mjcf(rest="<!-- ---- R&D <arm> ---- -->"),
        urdf(joint(inside=LIMIT.replace("effort", 'drake:acceleration="3" effort'))),
        urdf(joint(inside='<limit lower="-inf" upper="inf" effort="inf" velocity="1"/>')),
        urdf(joint() + '<gazebo name="a & b"><script><uri>x</uri></script></gazebo>'),
        urdf(joint() + '<xacro:property name="unused" value="1"/>'),
        urdf(joint() + '<mujoco><option gravity="0 1 -2"/></mujoco>', arm=BOX),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_what_mujoco_reads_is_read_alike(text, file):
    text = text.replace('izz="1"', 'izz="1" ixy="0" ixz="0" iyz="0"')
    tree, model = read_robot(file(text)), mujoco.MjModel.from_xml_string(text)
    model.opt.disableflags = mujoco.mjtDisableBit.mjDSBL_CONSTRAINT
    for point in points(1, 1):
        close(ours(tree, *point), in_mujoco(model, tree.names, *point))


def test_a_urdfs_quaternion_turns_its_joint(file):
    turned = '<origin quat_xyzw="0.7071068 0 0 0.7071068"/><axis xyz="0 0 1"/>'
    close(read_robot(file(urdf(joint(inside=LIMIT + turned))))["axes"], [[0, -1, 0]], 1e-6)


def test_efforts_and_gears_follow_their_actuators(file):
    sites = '<site name="base"/><body><site name="tip"/><joint name="c"/>' + SOLID + "</body>"
    motors = (
        '<actuator><orientation site="tip" refsite="base" kp="1"/>'
        '<motor joint="j0" gear="-3" ctrlrange="-1 2"/>'
        '<position joint="j1" ctrlrange="-0.1 0.1" forcerange="-4 5"/></actuator>'
    )
    text = chain(2, rest=motors).replace("</worldbody>", f"{sites}</worldbody>")
    robot = limb(file(text), "j0", "j1")
    assert (robot["gains"].tolist(), robot.efforts.tolist()) == ([-3, 1], [[-6, -4], [3, 5]])
    assert (robot.servos.tolist(), robot.commands[:, 1].tolist()) == ([0, 1], [-0.1, 0.1])
    assert read_robot(file(urdf())).efforts.tolist() == [[-1], [1]]


def test_only_reading_needs_mujoco(file):
    code = """
import sys
sys.modules["mujoco"] = None
import neuroenvs.robots.columns, neuroenvs.robots.write
from neuroenvs.robots.read import read_robot
try:
    read_robot(sys.argv[1])
except ImportError as error:
    print(error)
"""
    assert "pip install '.[robots]'" in python(code, file(urdf()))

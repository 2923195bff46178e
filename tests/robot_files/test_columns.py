"""A robot's joints, matched to the data's columns."""

import numpy as np
import pytest

from neuroenvs.models.mechanism import mass_matrices
from neuroenvs.robots.columns import matched
from tests.robot_files.peers import close, random_robot, twin_of

NAMES = ("elbow", "elbow_2", "joint1", "joint10")
ARM = random_robot(0, 4, parents=[-1, 0, 1, 2], names=NAMES)
MIXED = ["q_joint10", "Elbow.position", "joint1 [rad]", "posElbow2"]


@pytest.mark.parametrize(
    ("positions", "actions", "m", "columns", "motors"),
    [
        (None, None, 4, [0, 1, 2, 3], (0, 1, 2, 3)),
        (list("abcd"), list("efgh"), 4, [0, 1, 2, 3], (0, 1, 2, 3)),
        (MIXED, None, 4, [1, 3, 2, 0], (1, 3, 2, 0)),
        (MIXED, ["tau_joint1", "tau_elbow"], 2, [1, 3, 2, 0], (1, -1, 0, -1)),
        (None, ["u1", "u2"], 2, [0, 1, 2, 3], (-1,) * 4),
        (None, None, 0, [0, 1, 2, 3], (-1,) * 4),
    ],
)
def test_by_name_or_by_order(positions, actions, m, columns, motors):
    tree, found = matched(ARM, positions, actions, 4, m)
    assert (found, tree.motors, tree.names) == (columns, motors, NAMES)
    close(tree["inertias"], ARM["inertias"])


def test_actuators_keep_their_order():
    tree = random_robot(0, 4, names=NAMES, motors=[2, -1, 0, 1])
    assert matched(tree, MIXED, None, 4, 3)[0].motors == tree.motors


def test_unnamed_joints_are_locked_at_zero():
    with pytest.warns(UserWarning, match="no column names elbow, joint1: locked"):
        tree, columns = matched(ARM, ["joint10", "elbow_2"], None, 2, 2)
    assert (columns, tree.parents, tree.motors) == ([1, 0], (-1, 0), (1, 0))
    x = np.array([[0, 0.7, 0, -0.4, 0, 0, 0, 0]])
    whole = mass_matrices(twin_of(ARM), x)
    close(mass_matrices(twin_of(tree), x[:, 1::2]), whole[:, 1::2, 1::2])
    close(tree.poses(x[0, 1:4:2])[1], ARM.poses(x[0, :4])[1][1::2])


@pytest.mark.parametrize(
    ("joints", "positions", "actions", "cause"),
    [
        (NAMES, ["joint10", "elbwo", "joint1", "elbow_2"], None, "'joint10' would be .* 'elbow'"),
        (("shoulder", "elbow"), ["q_el", "q_sh"], None, "by its name it is 'elbow'"),
        (("shoulder", "elbow"), ["q2", "q1"], None, "not in their numbers' order"),
        (("shoulder", "elbow"), ["q1", "q2"], ["tau_elbow", "tau"], "'tau_elbow' would be"),
        (("shoulder", "elbow"), ["q1", "q2"], ["tau2", "tau1"], "not in their numbers' order"),
        (("shoulder", "elbow"), ["shoulder"], ["elbow"], "drives 'elbow', which no position"),
    ],
)
def test_names_against_the_order_are_refused(joints, positions, actions, cause):
    robot = random_robot(0, len(joints), names=joints)
    with pytest.raises(ValueError, match=cause):
        matched(robot, positions, actions, len(positions), len(actions or positions))


def test_words_that_all_joints_share_may_be_left_out():
    robot = random_robot(0, 3, names=("FL_hip_joint", "FL_thigh_joint", "FL_calf_joint"))
    assert matched(robot, ["q_calf", "q_hip", "q_thigh"], None, 3, 3)[1] == [1, 2, 0]


def test_other_counts_list_the_joints():
    with pytest.raises(ValueError, match=r"3 positions.*4 joints.*elbow, elbow_2, joint1, joint10"):
        matched(ARM, list("abc"), None, 3, 3)

"""The poses of a free base, however they were written down."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.transform import Rotation

import neuroenvs
from neuroenvs import Trajectories
from neuroenvs.cli.main import main
from neuroenvs.physics.block import Block

POSE, TWIST = [*"xyz", "qw", "qx", "qy", "qz"], ["vx", "vy", "vz", "wx", "wy", "wz"]


@pytest.fixture(scope="module")
def flight():
    start = [0, 0, 9, 1, 0, 0, 0, 1, 2, 3, 4, -5, 6]
    return Block.build(dt=0.005).rollout(start, np.zeros((200, 3)))


@pytest.fixture
def table(flight):
    found = pd.DataFrame(flight, columns=POSE + TWIST).assign(t=0.005 * np.arange(len(flight)))
    found[POSE[3:]] *= np.random.default_rng(0).choice([-1, 1], (len(found), 1))
    return found


def read(table, path, positions=POSE, velocities=None, **keywords):
    table.to_csv(path := path / "toss.csv", index=False)
    return neuroenvs.read_log(path, positions, velocities, free_base=True, **keywords)


@pytest.mark.parametrize(
    ("names", "order"),
    [
        ("qw qx qy qz", None),
        ("q0 q1 q2 q3", None),
        ("Rot.W Rot.X Rot.Y Rot.Z", None),
        ("a b c d", "xyzw"),
    ],
)
@pytest.mark.parametrize("velocities", [TWIST, None])
def test_any_sign_and_order_give_the_same_states(table, flight, tmp_path, names, order, velocities):
    w, *others = names.split()
    table = table.rename(columns=dict(zip(POSE[3:], [w, *others], strict=True)))
    data = read(table, tmp_path, [*"xyz", *others, w], velocities, quaternion=order)
    np.testing.assert_allclose(
        data.states[0][3:-3], flight[3:-3], atol=1e-9 if velocities else 0.01
    )


def test_arrays_get_their_velocities_and_a_file_keeps_the_base(table, flight, tmp_path):
    rows = table[[*"xyz", "qx", "qy", "qz", "qw"]].to_numpy()
    data = Trajectories.from_arrays(rows, None, 0.005, free_base=True, quaternion="xyzw")
    np.testing.assert_allclose(data.states[0][3:-3], flight[3:-3], atol=0.01)
    data.save(tmp_path / "data.safetensors")
    assert Trajectories.load(tmp_path / "data.safetensors").free_base


def test_a_quaternion_far_from_unit_length_names_its_line(table, tmp_path):
    table.loc[40, POSE[3:]] *= 1.5
    with pytest.raises(ValueError, match=r"line 42.*length 1\.5.*--free-base"):
        read(table, tmp_path)
    with pytest.raises(ValueError, match=r"row 40.*length 1\.5"):
        Trajectories.from_arrays(table[POSE], None, 0.005, free_base=True)
    with pytest.raises(ValueError, match="x must have a unit quaternion"):
        Block.build().step(np.zeros(13), np.zeros(3))


def test_an_order_that_cannot_be_told_names_the_option(table, tmp_path):
    names = ["q1", "q2", "q3", "q4"]
    with pytest.raises(ValueError, match=r"header line.*--quaternion"):
        read(
            table.rename(columns=dict(zip(POSE[3:], names, strict=True))),
            tmp_path,
            [*"xyz", *names],
        )


def test_spins_in_the_worlds_axes_are_refused(table, flight, tmp_path):
    table[TWIST[3:]] = Rotation.from_quat(flight[:, 3:7], scalar_first=True).apply(flight[:, 10:])
    with pytest.raises(ValueError, match="world's axes"):
        read(table, tmp_path, POSE, TWIST)


def test_inspect_sees_the_free_base(table, tmp_path, capsys):
    table.to_csv(tmp_path / "toss.csv", index=False)
    main(["inspect", str(tmp_path / "toss.csv"), "-o", str(tmp_path / "toss.png")])
    wanted = f"--positions {','.join(POSE)} --velocities {','.join(TWIST)} --free-base -o"
    assert wanted in capsys.readouterr().out

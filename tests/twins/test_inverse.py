from dataclasses import replace

import mujoco
import numpy as np
import pytest

import neuroenvs
from neuroenvs.models.forces.network import ForceNetwork
from tests.cases import CLONE, FORMATS, LOG_TWIN, dynamics
from tests.robots import robot
from tests.trees import exact_twin

ARM = robot("arm", 1, 3, dry=False)


def accelerations(twin, x, u):
    """By extrapolation from two very short steps, which takes no code of the inverse."""
    n, h = twin.spec.coordinates, 1e-7
    one, two = (replace(twin, spec=replace(twin.spec, dt=dt)).step(x, u) for dt in (h, 2 * h))
    return ((4 * one - two)[..., n : 2 * n] - 3 * x[..., n:]) / (2 * h)


def changed(twin, **values):
    return replace(twin, body=twin.tree.changed(**values))


@pytest.mark.parametrize(("kind", "joints"), [("arm", 7), ("branched", 5)])
def test_tree_agrees_with_mujoco_in_any_units(kind, joints):
    made, rng = robot(kind, 1, joints, dry=False), np.random.default_rng(0)
    data, rows, torques = mujoco.MjData(made.model), rng.normal(0, 2, (11, 3, joints)), []
    for data.qpos[:], data.qvel[:], data.qacc[:] in rows:
        mujoco.mj_inverse(made.model, data)
        torques.append(data.qfrc_inverse.copy())
    for gains in (np.ones(joints), np.geomspace(1e-12, 1e12, joints)):
        twin = changed(exact_twin(made), gains=gains)
        found = twin.inverse(rows[:, :2].reshape(11, -1), rows[:, 2])
        np.testing.assert_allclose(found * gains, torques, rtol=0, atol=1e-9)


def test_pendulum_agrees_with_its_closed_form():
    twin, truth = dynamics("NeuroPendulum-v0"), dynamics("TruePendulum-v0")
    q, v, a = np.random.default_rng(0).normal(size=(3, 3))
    apart, inertia = q[:, None] - q, truth.values["inertia"]
    torque = inertia * np.cos(apart) @ a + inertia * np.sin(apart) @ v**2
    torque += truth.values["weight"] * np.sin(q) + v
    np.testing.assert_allclose(twin.inverse(np.r_[q, v], a), torque, atol=1e-3)


def test_ball_is_held_by_its_weight():
    assert dynamics("NeuroBouncingBall-v0").inverse([1, 0], [0]) == pytest.approx(9.81, abs=1e-3)


def test_underactuated_is_least_squares_and_an_idle_action_is_zero():
    twin = changed(exact_twin(ARM), gains=[2, 0, -3])
    x, wanted = np.random.default_rng(0).normal(size=6), np.array([1.0, -2, 3])
    free, *pushed = accelerations(twin, x, np.eye(4, 3, -1))
    best = np.linalg.lstsq((pushed - free)[::2].T, wanted - free)[0]
    np.testing.assert_allclose(twin.inverse(x, wanted), [best[0], 0, best[1]], rtol=1e-5)


def test_one_action_may_drive_two_joints_and_another_none():
    twin = exact_twin(ARM)
    twin = replace(twin, body=replace(twin.tree, motors=(0, 0, 2)))
    x, u = np.ones(6), np.array([2.0, 0, -1])
    np.testing.assert_allclose(twin.inverse(x, accelerations(twin, x, u)), u, atol=1e-5)


def rough():
    """A twin with a delay, load-dependent friction and a strong network."""
    twin, rng = exact_twin(ARM), np.random.default_rng(0)
    twin = changed(twin, lags=[0.3, 0.7], dry=[0.2] * 3, load=[0.4] * 3, widths=[0.05] * 3)
    network = ForceNetwork.untrained(rng.normal(size=(50, 12)), rng.normal(size=(50, 3)), [8], rng)
    network = network.changed(**{"network.weights1": rng.normal(0, 0.2, (3, 8))})
    return replace(twin, spec=replace(twin.spec, states=9), attached=(network,))


@pytest.mark.parametrize("source", [None, LOG_TWIN, FORMATS / "1" / "forces.safetensors"])
def test_it_undoes_delays_friction_and_networks(source):
    twin, rng = neuroenvs.load(source) if source else rough(), np.random.default_rng(0)
    x, u = rng.normal(size=(20, twin.spec.bare)), rng.normal(size=(20, twin.spec.actions))
    np.testing.assert_allclose(twin.inverse(x, accelerations(twin, x, u)), u, atol=1e-5)


def test_batches_broadcast_and_past_actions_are_unused():
    twin, rng = neuroenvs.load(LOG_TWIN), np.random.default_rng(0)
    x, wanted = rng.normal(size=(5, 1, twin.spec.states)), rng.normal(size=(3, 2))
    found = twin.inverse(x, wanted)
    assert (found.shape, twin.inverse(x[:0], wanted).shape) == ((5, 3, 2), (0, 3, 2))
    np.testing.assert_allclose(found[4, 1], twin.inverse(x[4, 0, :4], wanted[1]), atol=1e-10)


def test_bad_arguments_are_named():
    twin = neuroenvs.load(LOG_TWIN)
    for x, wanted, cause in [
        ([0] * 3, [0, 0], "x must have shape"),
        ([0] * 4, 0, "acceleration must have shape"),
        ([0] * 4, [0, np.nan], "acceleration must be finite"),
        (np.zeros((3, 4)), np.zeros((2, 2)), "batch shapes"),
    ]:
        with pytest.raises(ValueError, match=cause):
            twin.inverse(x, wanted)
    with pytest.warns(RuntimeWarning, match="overflowed"):
        assert np.isinf(twin.inverse([1, 1, 1e200, 0], [0, 0])).all()
    with pytest.raises(ValueError, match=r"no inverse.*no mechanism"):
        neuroenvs.load(CLONE).inverse([0] * 3, [0])

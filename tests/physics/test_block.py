"""Contact with friction, against closed forms and MuJoCo."""

import mujoco
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from neuroenvs.models.bodies.free_body import FreeBody
from neuroenvs.models.inertia import body
from neuroenvs.physics.block import Block
from neuroenvs.twins.twin import Twin
from tests.tosses import Solid, simulated, toss_errors

G = 9.81


def lying(block, *velocities):
    return np.r_[0, 0, block.resting_height, 1, 0, 0, 0, velocities, np.zeros(6 - len(velocities))]


def model_of(found, dt=0.02):
    return Twin(found.spec(dt), found)


def run(model, start, steps):
    return model.rollout(start, np.zeros((steps, model.spec.actions)))


def tossed(rng, count):
    turns = Rotation.random(count, rng).as_quat(scalar_first=True)
    speeds = rng.normal(0, [1, 1, 1, 8, 8, 8], (count, 6))
    return np.hstack([rng.uniform(0.15, 0.4, (count, 3)), turns, speeds])


def energy(block, x):
    """With that of the springs beneath the corners."""
    second = np.square(block.size) / 12
    spin = (second.sum() - second) * x[..., 10:] ** 2
    depths = np.minimum(block.body.placed(x)[0][..., 2], 0)
    springs = block.body["stiffness"] * np.square(depths).sum(-1)
    return G * x[..., 2] + (np.square(x[..., 7:10]).sum(-1) + spin.sum(-1) + springs) / 2


@given(st.floats(0.1, 0.7), st.floats(0.5, 2), st.floats(-np.pi, np.pi))
def test_a_slide_stops_where_coulomb_says(friction, speed, heading):
    block, way = Block.build(friction=friction), np.array([np.cos(heading), np.sin(heading)])
    end = run(block, lying(block, *speed * way), 150)[-1]
    distance = speed**2 / (2 * friction * G)
    np.testing.assert_allclose(end[:2], distance * way, atol=0.01 * distance)


@pytest.mark.parametrize("friction", [0.2, 0.6])
@pytest.mark.parametrize("share", [0.98, 1.02])
def test_it_slips_past_the_angle_of_friction_and_never_creeps_before(friction, share):
    block, slope = Block.build(friction=friction), np.arctan(share * friction)
    tilted = block.body.changed(gravity=G * np.array([np.sin(slope), 0, -np.cos(slope)]))
    x = run(model_of(tilted), lying(block), 500)[100:]
    wanted = G * max(np.sin(slope) - friction * np.cos(slope), 0)
    assert (x[-1, 7] - x[0, 7]) / 8 == pytest.approx(wanted, rel=0.01, abs=1e-7)
    assert share > 1 or np.ptp(x[:, :7], axis=0).max() < 1e-4


def test_a_ball_rolls_on_at_five_sevenths_of_its_speed():
    inertia = body(1.0, np.zeros(3), 0.4 * 0.1**2 * np.eye(3))
    ball = FreeBody.of((), 0, inertias=inertia, radii=0.1).shaped([np.zeros((1, 3))])
    end = run(model_of(ball), [0, 0, 0.1, 1, 0, 0, 0, 2, 0, 0, 0, 0, 0], 100)[-1]
    np.testing.assert_allclose([end[7], 0.1 * end[11]], 2 * 5 / 7, rtol=1e-4)


@pytest.mark.parametrize(("friction", "restitution"), [(0, 0.9), (0.3, 0), (1.2, 0.6)])
def test_energy_never_grows_and_the_quaternion_keeps_its_length(friction, restitution):
    block = Block.build(friction=friction, restitution=restitution)
    x = run(block, tossed(np.random.default_rng(0), 200), 200)
    found = energy(block, x)
    assert (np.diff(found) / found[:, :1]).max() < 1e-3
    np.testing.assert_allclose(np.linalg.norm(x[..., 3:7], axis=2), 1, atol=1e-12)


def test_tosses_end_at_rest():
    x = run(Block.build(), tossed(np.random.default_rng(1), 50), 600)[:, 400:]
    assert np.ptp(x[..., :7], axis=1).max() < 1e-6


@pytest.mark.parametrize("depth", [0.01, 0.1, 1.0])
def test_a_start_inside_the_ground_is_pushed_out_gently(depth):
    block = Block.build(restitution=0.8)
    x = run(block, lying(block) - depth * np.eye(13)[2], 500)
    assert x[:, 2].max() < block.resting_height + 0.003
    assert x[-1, 2] == pytest.approx(block.resting_height, abs=1e-5)


def test_tumbles_agree_with_mujoco():
    block = Block.build(dt=0.008)
    solid, rng = Solid(block.body.shape[0], block.friction, 0.01), np.random.default_rng(0)
    theirs = simulated(solid.model(), solid.starts(40, rng), 100, 8)
    right, wrong = (
        np.median([toss_errors(run(model, x[0], 100), x) for x in theirs], axis=0)
        for model in (block, Block.build(friction=0.45, dt=0.008))
    )
    assert (right < [0.06 * solid.size, 5]).all()
    assert (right < 0.7 * wrong).all()


def test_a_hinged_pair_flies_as_in_mujoco():
    inertia = '<inertial pos="{}" mass="{}" diaginertia=".01 .02 .025"/>'
    peer = mujoco.MjModel.from_xml_string(
        f"""<mujoco><option timestep=".001" integrator="RK4"/><worldbody>
        <body><freejoint/>{inertia.format(".02 0 .01", 1)}
        <body pos=".1 .05 0"><joint axis="0 1 0" damping=".01"/>{inertia.format(".1 0 0", 2)}
        </body></body></worldbody></mujoco>"""
    )
    own = np.diag([0.01, 0.02, 0.025])
    inertias = [body(1.0, np.array([0.02, 0, 0.01]), own), body(2.0, np.array([0.1, 0, 0]), own)]
    given = {"axes": [0, 1, 0], "offsets": [0.1, 0.05, 0], "viscous": [0, 0, 0.01], "substeps": 20}
    start = np.array([0, 0, 1, 0.5, 0.5, -0.5, 0.5, 0.3, 1, 0, 2, 3, -4, 2, 5])
    ours = run(model_of(FreeBody.of([False], 0, inertias=inertias, **given)), start, 30)
    np.testing.assert_allclose(ours, simulated(peer, start[None], 30, 20)[0], atol=2e-3)

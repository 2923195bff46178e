"""Free bodies and dropped balls, learned from their poses alone."""

import numpy as np
import pytest

import neuroenvs
from tests.cases import fit
from tests.tosses import Solid, ball_constants, drops


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tosses", "steps", "miss"),
    [(30, 40, 0.1), pytest.param(100, 60, 0.05, marks=pytest.mark.long)],
)
def test_shape_and_friction_of_a_solid_from_mujoco(tosses, steps, miss, tmp_path):
    rng = np.random.default_rng(0)
    solid = Solid.random(rng)
    fit(solid.tosses(tosses, rng, steps)).save(tmp_path / "twin.safetensors")
    twin = neuroenvs.load(tmp_path / "twin.safetensors")
    assert solid.shape_error(twin) < miss
    assert twin.body["friction"] == pytest.approx(solid.friction, rel=0.1)
    assert twin.body["ground"] == pytest.approx(solid.ground, abs=0.03 * solid.size)
    assert neuroenvs.evaluate(twin, solid.tosses(20, rng)).verdict == "good"
    slippery = Solid(2 * solid.vertices, 0.02, ground=solid.ground)
    assert neuroenvs.evaluate(twin, slippery.tosses(20, rng)).verdict != "good"


def test_a_time_limit_that_ends_before_any_twin_is_named():
    rng = np.random.default_rng(1)
    with pytest.raises(TimeoutError, match="raise seconds"):
        fit(Solid.random(rng).tosses(20, rng, 8), seconds=1e-6)


def test_flight_alone_leaves_the_shape_unknown():
    rng = np.random.default_rng(1)
    twin = fit(Solid.random(rng).tosses(20, rng, 8))
    assert twin.verdict == "doubtful"
    assert "shape is unknown" in " ".join(twin.reasons)
    assert twin.body["gravity"][2] == pytest.approx(-9.81, rel=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_camera_tracks_give_gravity_floor_and_restitution(seed):
    table, (gravity, floor, restitution) = drops(np.random.default_rng(seed))
    found = ball_constants(fit(neuroenvs.read_log(table, "z", angles=[])), floor - gravity / 10)
    np.testing.assert_allclose(found[::2], [gravity, restitution], rtol=0.03)
    assert found[1] == pytest.approx(floor, abs=0.002 * abs(gravity))

"""A legged robot from its logs, and a creature's tree from its flight."""

import gymnasium as gym
import numpy as np
import pytest

import neuroenvs
from neuroenvs.cloning.sources import Live
from neuroenvs.identification.walkers.observations import paired
from neuroenvs.identification.walkers.search import flights
from tests.cases import fit
from tests.creatures import creature, has_tree
from tests.quadrupeds import Quadruped


@pytest.mark.slow
def test_a_file_with_wrong_masses_and_no_shapes_gives_a_twin_that_walks_alike(tmp_path):
    robot, rng = Quadruped(0, joints=1), np.random.default_rng(0)
    (path := tmp_path / "robot.xml").write_text(robot.xml(shapes=False))
    fit(data := robot.log(12, rng), robot=path).save(tmp_path / "twin")
    twin = neuroenvs.load(tmp_path / "twin")
    assert np.median(robot.drift(twin, rng, 2)) < 0.02
    assert twin.parameters["delay"] == pytest.approx(0.002 * robot.delay, abs=0.005)
    np.testing.assert_allclose(twin.idle(data.states[0][9]), data.states[0][9, 7:11], atol=0.05)

    env = gym.make("NeuroTwin-v0", twin=twin, render_mode="rgb_array")
    env.reset(seed=0)
    assert np.ptp(env.render()[100:400]) > 100
    with pytest.raises(ValueError, match="give a legged robot's file"):
        fit(data)


@pytest.mark.parametrize("seed", [0, 3, 4])
def test_flight_gives_a_creatures_tree_and_gravity(seed):
    live = Live(env := creature(seed), env, None, seed, 100)
    live.run(300, None, 100, int)
    live.survey(1200, int)
    data = live.known().data
    found = flights(data, paired(data), np.random.default_rng(0))[0]
    assert has_tree(found.arrangement, found.parents, env)
    assert found.gravity == pytest.approx(9.81, rel=0.03)


@pytest.mark.parametrize("name", ["Reacher-v5", "Swimmer-v5", "CartPole-v1"])
def test_other_observations_are_no_walkers(name):
    assert paired(neuroenvs.collect(gym.make(name), 200)) is None

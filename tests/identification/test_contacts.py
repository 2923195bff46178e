from dataclasses import replace

import numpy as np
import pytest
import scipy.signal

from neuroenvs import Trajectories
from neuroenvs.baselines.stepwise import VARIANTS
from neuroenvs.data.sampling import record
from neuroenvs.identification.walls import with_found_contacts
from neuroenvs.physics.ball import BouncingBall
from neuroenvs.physics.cradle import Cradle
from neuroenvs.spaces import StateSpace
from tests.cases import fit, noisy
from tests.episodes import driven, height_error


@pytest.mark.parametrize("flags", [True, False])
def test_driven_ball_with_noise_is_learned_with_or_without_flags(flags):
    ball = BouncingBall.build(0.83, gravity=6.2)
    data = noisy(driven(ball, 10, 200, seed=0), 0.005)
    twin = fit(data if flags else replace(data, contacts=None), epochs=3)
    assert twin.card.model == "contact"
    assert height_error(twin, driven(ball, 20, 150, seed=1)) < 0.03


def test_one_noisy_trajectory_gives_the_bounces_from_another_height():
    ball, idle = BouncingBall.build(1.0), np.zeros((1, 500, 1))
    twin = fit(noisy(record(ball, np.array([[10.0, 0]]), idle), 0.2), epochs=3)
    assert height_error(twin, record(ball, np.array([[4.0, 0]]), idle)) < 0.15


def test_cradle_passes_the_swing_on():
    cradle, idle = Cradle.build(dt=0.01), np.zeros((1, 540, 1))
    twin = fit(noisy(record(cradle, np.array([[0, 0, 2.0, 0]]), idle), 0.02), epochs=3)
    ours, true = (model.rollout([0, 0, 1, 0], idle[0])[:, :2] for model in (twin, cradle))
    assert np.abs(ours - true).max() < 0.05


@pytest.mark.parametrize("model", VARIANTS)
def test_papers_models_learn_free_fall(model):
    ball = BouncingBall.build(1.0)
    twin = fit(record(ball, np.array([[10.0, 0]]), np.zeros((1, 300, 1))), model, epochs=10)
    x = ball.rollout([10, 0], np.zeros((40, 1)))[20:]
    assert np.median(np.abs(twin.step(x, [0]) - ball.step(x, [0]))[:, 1]) < 0.1  # Of 0.196.


@pytest.mark.parametrize("period", [7, 10, 13, 16, 20, 25, 40])
@pytest.mark.parametrize("noise", [0, 0.005])
def test_coarsely_sampled_swing_has_no_walls(period, noise):
    phase = 2 * np.pi * np.arange(400) / (period + 0.1)
    data = Trajectories.from_arrays(np.column_stack([np.cos(phase), -np.sin(phase)]), dt=1)
    assert with_found_contacts(noisy(data, noise), StateSpace(1)).contacts is None


def test_auto_goes_on_without_contacts_where_nothing_moves_freely():
    data = driven(BouncingBall.build(), 4, 10, seed=0)
    data = replace(data, contacts=[np.ones_like(flags) for flags in data.contacts])
    with pytest.warns(UserWarning, match="no contact model could be fitted: every step"):
        assert fit(data, epochs=1).card.model != "contact"
    with pytest.raises(ValueError, match="no free motion"):
        fit(data, "contact")


def test_a_heater_that_switches_on_is_no_wall():
    rng = np.random.default_rng(0)
    power = np.tile([0.0, 1.0], 20).repeat(rng.integers(20, 30, 40))
    heat = scipy.signal.lfilter([0, 0.02], [1, -0.98], power)
    states = np.column_stack([heat, np.gradient(heat)])
    switched, unexplained = (
        with_found_contacts(Trajectories.from_arrays(states, u, 1.0), StateSpace(1))
        for u in (power[:-1], None)
    )
    assert switched.contacts is None
    assert unexplained.contacts is not None

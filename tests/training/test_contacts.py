from dataclasses import replace

import numpy as np
import pytest

import neuroenvs
from neuroenvs.data.sampling import record
from neuroenvs.physics.ball import BouncingBall
from neuroenvs.physics.cradle import Cradle
from neuroenvs.twins.modules.stepwise import VARIANTS
from tests.cases import fit, noisy


def driven(ball, episodes, steps, seed):
    rng = np.random.default_rng(seed)
    starts = rng.uniform([0.3, -1], [2, 1], (episodes, 2))
    forces = rng.uniform(-0.5, 0.5, (episodes, steps // 10, 1)).repeat(10, axis=1) * ball.gravity
    return record(ball, starts, forces)


def height_error(twin, test):
    states = np.array(test.states)
    return np.sqrt(np.mean((twin.rollout(states[:, 0], test.actions) - states)[..., 0] ** 2))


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
    twin = fit(record(ball, np.array([[10.0, 0]]), np.zeros((1, 300, 1))), model, epochs=25)
    x = ball.rollout([10, 0], np.zeros((40, 1)))[20:]
    assert np.median(np.abs(twin.step(x, [0]) - ball.step(x, [0]))[:, 1]) < 0.1  # Of 0.196.

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import solve_ivp

from neuroenvs.physics.cradle import Cradle


def free_swing(angle, speed, time):
    """One pendulum on its own."""
    return solve_ivp(
        lambda _, x: [x[1], -9.81 * np.sin(x[0])], (0, time), [angle, speed], rtol=1e-12, atol=1e-13
    ).y[:, -1]


@pytest.mark.parametrize(("balls", "raised"), [(2, 1), (5, 1), (5, 2), (5, 3), (16, 7)])
def test_as_many_balls_leave_as_arrive(balls, raised):
    start = np.zeros((2, balls))
    start[0, :raised] = -0.5
    end = Cradle.build(balls).rollout(start.ravel(), np.zeros((45, 1)))[-1].reshape(2, balls)
    np.testing.assert_allclose(end[:, -raised:].T - free_swing(-0.5, 0, 0.9), 0, atol=1e-6)
    np.testing.assert_allclose(end[:, :-raised], 0, atol=1e-6)


@given(st.integers(2, 16), st.sampled_from([0.0, 0.3, 0.9, 0.999, 1.0]), st.integers(0, 10**6))
def test_balls_never_overlap_or_gain_energy(balls, e, seed):
    rng, cradle = np.random.default_rng(seed), Cradle.build(balls, e)
    start = np.append(np.sort(rng.uniform(-1, 1, balls)), rng.uniform(-2, 2, balls))
    states = cradle.rollout(start, np.zeros((100, 1)))
    energy = cradle.energy(states)
    assert np.diff(states[:, :balls]).min() >= 0
    assert np.diff(energy).max() < 1e-7 * energy[0]
    assert e < 1 or energy[-1] == pytest.approx(energy[0], rel=1e-6)


@pytest.mark.parametrize("e", [0.0, 0.6, 1.0])
def test_impact_and_its_jacobian_follow_the_closed_form(e):
    dt = 1e-5  # Too short for gravity to matter.
    cradle, x = Cradle.build(2, e, dt), np.array([-dt, 0, 2, 0])
    mixing = np.array([[1 - e, 1 + e], [1 + e, 1 - e]]) / 2
    expected = np.kron([[1, dt], [0, 1]], mixing)
    np.testing.assert_allclose(cradle.step(x, [0]), expected @ x, atol=1e-8)
    assert cradle.step(x, [0])[2:].sum() == pytest.approx(2, abs=1e-8)
    np.testing.assert_allclose(cradle.linearize(x, [0])[0], expected, atol=1e-3)


def test_balls_pressed_together_move_as_one():
    end = Cradle.build(4, 0.5).rollout(np.zeros(8), np.full((30, 1), 2.0))[-1].reshape(2, 4)
    one = solve_ivp(
        lambda _, x: [x[1], 0.5 - 9.81 * np.sin(x[0])], (0, 0.6), [0, 0], rtol=1e-10, atol=1e-12
    )
    np.testing.assert_allclose(end - one.y[:, -1:], 0, atol=1e-7)

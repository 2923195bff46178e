import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from neuroenvs.physics.ball import BouncingBall

G = 9.81


def closed_form(height, e, times):
    """The height at each time, and the time of the last bounce before it, bounce by bounce."""
    speed, rows = np.sqrt(2 * G * height), []
    start = -speed / G
    for t in times:
        while t > start + 2 * speed / G and speed > 1e-12:
            start, speed = start + 2 * speed / G, e * speed
        rows.append((max(0.0, (t - start) * (speed - G * (t - start) / 2)), start))
    return np.array(rows).T


@given(st.floats(0.01, 10), st.sampled_from([0.0, 0.1, 0.5, 0.7, 0.95, 1.0]))
def test_heights_follow_the_closed_form_all_the_way_to_rest(height, e):
    states = BouncingBall.build(e).rollout([height, 0], np.zeros((1000, 1)))
    np.testing.assert_allclose(
        states[:, 0], closed_form(height, e, 0.02 * np.arange(1001))[0], atol=1e-6
    )
    assert states[:, 0].min() >= 0
    assert e > 0.7 or not states[-1].any()


def test_bounce_times_are_exact():
    times = 0.02 * np.arange(101)
    y, v = BouncingBall.build().rollout([1, 0], np.zeros((100, 1))).T
    takeoffs = times - (np.sqrt(v**2 + 2 * G * y) - v) / G
    np.testing.assert_allclose(takeoffs, closed_form(1.0, 0.7, times)[1], rtol=0, atol=1e-9)


def test_elastic_ball_keeps_its_energy():
    ball = BouncingBall.build(1.0)
    np.testing.assert_allclose(
        ball.energy(ball.rollout([1, 0], np.zeros((5000, 1)))), G, rtol=1e-10
    )


def test_jacobian_includes_the_shift_of_the_impact():
    e, y, v, dt = 0.7, 0.03, -3.0, 0.02
    speed = np.sqrt(v * v + 2 * G * y)
    left, by_speed = dt - (v + speed) / G, np.array([G, v]) / speed
    by_left = -(by_speed + np.array([0, 1])) / G
    expected = [e * left * by_speed + (e * speed - G * left) * by_left, e * by_speed - G * by_left]
    np.testing.assert_allclose(
        BouncingBall.build(e).linearize([y, v], [0])[0], expected, atol=1e-10
    )
    weightless = BouncingBall.build(e, gravity=0).linearize([y, v], [0])[0]
    np.testing.assert_allclose(weightless, [[-e, -e * dt], [0, -e]], atol=1e-12)


@pytest.mark.parametrize("e", [-0.1, 1.1, float("nan")])
def test_restitution_outside_its_range_is_refused(e):
    with pytest.raises(ValueError, match="restitution"):
        BouncingBall.build(e)

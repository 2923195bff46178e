"""Default fits to generated logs with the traits of real machines."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
from scipy.signal import lfilter

import neuroenvs
from neuroenvs.agents import MPCAgent
from tests.cases import fit
from tests.exports.test_c import assert_agrees, compiled
from tests.plants import ode

GAIN, LAGS = 0.6, np.exp(-1 / np.array([40.0, 6.0]))


def heated(room, power):
    return room + lfilter([0, GAIN * np.prod(1 - LAGS)], np.poly(LAGS), power)


@pytest.fixture(scope="module")
def heater():
    """A twin of three runs that begin at their room's temperature, and never switch off."""
    rng, logs = np.random.default_rng(0), []
    for room in (18, 21, 25):
        power = rng.choice([0, 40, 70, 100], 30, p=[0.1, 0.3, 0.3, 0.3]).repeat(12)
        logs.append(pd.DataFrame({"T": heated(room, power) + rng.normal(0, 0.05, 360), "Q": power}))
    return fit(neuroenvs.read_log(logs, outputs="T", actions="Q", dt=1, time=None))


@pytest.mark.parametrize("room", [17.0, 23.0, 26.0])
def test_a_heater_starts_from_its_room_and_goes_back_to_it(heater, room):
    power = np.r_[np.full(150, 80.0), np.zeros(400)]
    run = heater.rollout([room], power[:-1, None])[:, 0]
    np.testing.assert_allclose(run, heated(room, power), atol=0.5)


def test_a_level_is_saved_exported_and_planned_with(heater, tmp_path):
    heater.save(tmp_path / "heater.safetensors")
    x, u = heater.rollout([20.0], np.full((30, 1), 50.0)), np.full((31, 1), 70.0)
    after = heater.step(x, u)
    np.testing.assert_array_equal(neuroenvs.load(tmp_path / "heater.safetensors").step(x, u), after)
    np.testing.assert_allclose(neuroenvs.as_casadi(heater)(x.T, u.T).full().T, after, atol=1e-8)
    np.testing.assert_allclose(neuroenvs.as_torch(heater)(*map(torch.tensor, (x, u))), after)
    assert_agrees(heater, compiled(heater, tmp_path), x, u)
    assert "its run's level" in heater.equations()
    drawn = heater.with_parameters({k: v[0] for k, v in heater.sample_parameters(1).items()})
    assert 0 < np.abs(drawn.step(x, u) - after)[:, 0].max() < 0.1

    agent, power = MPCAgent(gym.make("NeuroTwin-v0", twin=heater, target=[50.0])), [0.0]
    for _ in range(150):
        power.insert(-1, agent.control(heated(24.0, power)[-1:])[0])
    assert heated(24.0, power)[-1] == pytest.approx(50, abs=0.5)


def test_runs_that_start_apart_and_settle_alike_get_no_level():
    rng, logs = np.random.default_rng(0), []
    for start in (18, 21, 25):
        power = rng.uniform(0, 100, 25).repeat(12)
        settling = (start - 21) * LAGS[0] ** np.arange(300) + rng.normal(0, 0.05, 300)
        logs.append(pd.DataFrame({"T": heated(21, power) + settling, "Q": power}))
    twin = fit(neuroenvs.read_log(logs, outputs="T", actions="Q", dt=1, time=None))
    assert twin.rollout([25.0], np.zeros((600, 1)))[-1, 0] == pytest.approx(21, abs=0.3)


def test_a_propeller_arm_under_slow_feedback_gets_its_lag_and_its_quadratic_thrust():
    step = ode(
        lambda q, v, a, u: (v, 14 * a**2 - 12 * np.sin(q) - 1.2 * v, (u - a) / 0.15), 0.01, 1
    )
    rng, x, total, rows = np.random.default_rng(0), np.zeros((1, 3)), 0.0, []
    for goal in np.interp(np.arange(6000), np.arange(16) * 400, rng.uniform(0.1, 1.2, 16)):
        total += 0.006 * (miss := goal - (q := x[0, 0] + rng.normal(0, 0.003)))
        rows.append([q, max(0.0, total + 0.3 * miss - 0.15 * x[0, 1] + rng.normal(0, 0.03))])
        x = step(x, np.array([rows[-1][1:]]))
    log = pd.DataFrame(rows, columns=["q (rad)", "u"])
    twin = fit(neuroenvs.read_log(log, "q", actions="u", dt=0.01), "lagrangian")
    assert twin.parameters["time_constant[u]"] == pytest.approx(0.15, rel=0.1)
    for throttle in (0.45, 0.8):
        settled = twin.rollout([0.5, 0], np.full((1500, 1), throttle))[-1, 0]
        assert settled == pytest.approx(np.arcsin(14 * throttle**2 / 12), abs=0.02)

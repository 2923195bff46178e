"""State-space twins, against plants that share no code with the package."""

import warnings
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import scipy.signal
import torch

import neuroenvs
from neuroenvs.agents import MPCAgent, plan
from neuroenvs.identification.state_space import growth
from neuroenvs.identification.state_space.unknowns import NetworkShooting
from neuroenvs.identification.trial import whole
from neuroenvs.trust.evidence import Evidence
from neuroenvs.trust.plausibility import steady_state
from tests import hidden_plants
from tests.cases import fit
from tests.exports.test_c import assert_agrees, compiled


def linear_log(poles, delay=0, role="outputs", steps=1200, noise=0.003):
    """A log of a filter with these poles and a gain of 1, which rests at 20."""
    rng, denominator = np.random.default_rng(0), np.poly(poles)
    u = rng.uniform(-1, 1, steps // 10).repeat(10)
    y = scipy.signal.lfilter([0] * (delay + 1) + [denominator.sum()], denominator, u)
    columns = {"y": 20 + y + noise * y.std() * rng.normal(size=steps), "u": u}
    return neuroenvs.read_log(pd.DataFrame(columns), **{role: "y"}, actions="u", dt=0.1, angles=[])


@pytest.fixture(scope="module")
def tanks():
    return replace(hidden_plants.cascaded_tanks(np.random.default_rng(0)), steps=1100)


@pytest.fixture(scope="module")
def twin(tanks):
    return fit(tanks.data(np.random.default_rng(1)), "state-space", epochs=1)


def visited(twin, count=20):
    actions = np.random.default_rng(0).uniform(*twin.action_range, (count, 1))
    return twin.rollout(twin.card.state_range.mean(axis=0), actions)[:-1], actions


@pytest.mark.parametrize(
    ("poles", "delay"), [([0.95], 0), ([0.9], 4), ([0.9 + 0.3j, 0.9 - 0.3j, 0.8], 0)]
)
def test_finds_the_order_delay_and_poles_of_a_linear_system(poles, delay):
    twin = fit(linear_log(poles, delay))
    assert twin.card.model == "state-space"
    assert (twin.spec.latent, twin.spec.space.past) == (len(poles) - 1, delay)
    found = np.linalg.eigvals(twin.linearize([20.0], [0.0])[0])
    assert np.abs(found[:, None] - poles).min(axis=0).max() < 0.005
    assert ("First-order" in twin.reasons[-1]) == (len(poles) == 1)


def test_default_fit_leaves_the_mechanism_for_a_heater():
    twin = fit(linear_log([0.97], role="positions", steps=400), epochs=1)
    assert twin.card.model == "state-space"
    assert "for 'lagrangian'" in twin.reasons[-1]
    settled = twin.rollout([20.0, 0.0], np.full((300, 1), 0.5))[-1]
    np.testing.assert_allclose(settled, [20.5, 0], atol=0.005)


def test_runs_free_over_a_fresh_record(twin, tanks):
    assert twin.spec.latent
    assert twin.verdict == "good"
    assert hidden_plants.free_run_error(twin, tanks, np.random.default_rng(2)) < 0.05


def test_short_history_gives_a_state_and_a_warning(twin, tanks):
    _, (y,), (u,) = tanks.records(1, np.random.default_rng(2))
    with pytest.warns(UserWarning, match=r"needs \d+ rows"):
        state = twin.estimate(y[:1])
    assert state.shape == (twin.spec.states,)
    assert state[0] == y[0, 0]
    with warnings.catch_warnings(action="error"):
        twin.estimate(y[:50], u[:49])


def test_stays_finite_far_outside_its_data(twin):
    assert np.isfinite(twin.rollout(visited(twin)[0][0], np.full((2000, 1), 1e6))).all()


def test_file_and_exports_agree(twin, tmp_path):
    (x, u), bare = visited(twin), twin.spec.bare
    twin.save(tmp_path / "twin.safetensors")
    after = twin.step(x, u)
    np.testing.assert_array_equal(neuroenvs.load(tmp_path / "twin.safetensors").step(x, u), after)
    np.testing.assert_allclose(neuroenvs.as_casadi(twin)(x.T, u.T).full().T, after, atol=1e-8)
    step, tensors = neuroenvs.as_torch(twin), (torch.tensor(x[0]), torch.tensor(u[0]))
    slopes = torch.autograd.functional.jacobian(step, tensors)
    np.testing.assert_allclose(np.hstack(slopes), np.hstack(twin.linearize(x[0], u[0])), atol=1e-7)
    np.testing.assert_allclose(step(tensors[0][:bare], tensors[1]), twin.step(x[0, :bare], u[0]))
    assert_agrees(twin, compiled(twin, tmp_path), x, u)
    assert "poles" in twin.equations()


def test_agent_brings_the_true_plant_to_a_measured_target(twin, tanks):
    level = 1.1 * twin.card.state_range[:, 0].mean()
    target = np.pad([level], (0, twin.spec.bare - 1))
    agent = MPCAgent(gym.make("NeuroTwin-v0", twin=twin, target=target))
    x, rows, sent = np.zeros((1, tanks.size)), [[0.0]], []
    for _ in range(160):
        with warnings.catch_warnings(action="ignore"):
            sent.append(agent.control(twin.estimate(rows[-30:], np.reshape(sent[-29:], (-1, 1)))))
        x = tanks.step(x, sent[-1][None] / tanks.input_unit - tanks.input_zero)
        rows.append(tanks.output_unit * x[0, :1])
    assert rows[-1][0] == pytest.approx(level, rel=0.03)
    assert plan(twin, 0.7 * target, target, 80).converged


def test_env_steps_as_the_twin_does(twin):
    env = gym.make("NeuroTwin-v0", twin=twin)
    data = neuroenvs.collect(env, 100)
    expected = twin.rollout(data.states[0][0], data.actions[0])[:, : twin.spec.bare]
    np.testing.assert_allclose(data.states[0], expected, atol=1e-9)
    assert env.observation_space.contains(env.reset(seed=0)[0])


@pytest.fixture(scope="module")
def small():
    rng = np.random.default_rng(0)
    twin = growth.with_more_units(fit(linear_log([0.9, 0.8], steps=400)), rng)
    weights = {"network.weights1": rng.normal(0, 0.1, (twin.body.order, twin.body.units))}
    return replace(twin, body=twin.body.changed(**weights))


@pytest.mark.parametrize(
    "grow", [growth.with_more_units, growth.with_more_state, growth.with_past_actions]
)
def test_growth_changes_no_prediction(small, grow):
    twin = small
    (x, u), larger = visited(twin), grow(twin, np.random.default_rng(0))
    assert larger.equation != twin.equation
    np.testing.assert_allclose(larger.rollout(x[0, :1], u)[:, 0], twin.rollout(x[0, :1], u)[:, 0])


def test_interrupted_fit_returns_the_best_twin_so_far(tanks, monkeypatch):
    stepped = NetworkShooting.stepped

    def interrupt(self):
        if self.twin.spec.latent > 1:
            raise KeyboardInterrupt
        return stepped(self)

    monkeypatch.setattr(NetworkShooting, "stepped", interrupt)
    with pytest.warns(UserWarning, match="interrupted"):
        twin = fit(tanks.data(np.random.default_rng(1), "outputs"))
    assert hidden_plants.free_run_error(twin, tanks, np.random.default_rng(2)) < 0.3


def test_a_twin_that_settles_far_from_its_data_when_idle_is_doubted():
    twin = fit(data := linear_log([0.9], steps=400))
    name = "network.bias0[0]"
    sunk = twin.with_parameters({name: twin.parameters[name] - 10})
    found = [[*steady_state(Evidence(each, data, whole(data)))] for each in (twin, sunk)]
    assert [len(findings) for findings in found] == [0, 1]


def test_diverged_training_shows_in_the_verdict(monkeypatch):
    monkeypatch.setattr(
        torch.nn.utils, "clip_grad_norm_", lambda p, *_, **__: p[0].data.fill_(np.nan)
    )
    with warnings.catch_warnings(action="ignore"):
        twin = fit(linear_log([0.9]), "mlp", epochs=1)
    assert np.isfinite(twin.step([20.0], [0.0])).all()
    assert any("training diverged" in reason for reason in twin.reasons)


def test_single_steps_are_refused():
    data = linear_log([0.9])
    with pytest.raises(ValueError, match="episodes of at least"):
        fit(data.stretches([(0, t, t + 1) for t in range(300)]), "state-space")

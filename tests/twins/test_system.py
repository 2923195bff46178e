"""A user's own equations, against closed forms and simulations that share no code with them."""

import math
import pickle
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
from scipy.signal import lfilter

import neuroenvs
from neuroenvs import Parameter, System
from neuroenvs.agents import MPCAgent
from neuroenvs.symbolic.recording import Recording
from tests.cases import fit
from tests.exports.test_c import assert_agrees, compiled
from tests.plants import Plant, ode

TRUE = {"gain": 15.0, "weight": 30.0, "drag": 1.0, "lag": 0.2}
PLANT = Plant(
    ode(lambda q, v, a, u: (v, 15 * a - 30 * np.sin(q) - v, (u - a) / 0.2)), 3, 1, np.ones(1), (0,)
)


def motor(x, u, p):
    push = p.gain * x.a - p.weight * np.sin(x.q) - p.drag * x.v
    return {"q": x.v, "v": push, "a": (u.volts - x.a) / p.lag}


def swing(x, u, p):
    return {"q": x.v, "v": p.gain * u.volts - p.weight * np.sin(x.q) - p.drag * x.v}


def one(law, **keywords):
    return System(lambda x, u, p: {"y": law(x.y, u.a)}, ["y"], ["a"], dt=1e-6, **keywords)


@pytest.fixture(scope="module")
def twin():
    guesses = {"gain": 0.0, "weight": 90.0, "drag": Parameter(0.3, low=0), "lag": 0.6}
    system = System(motor, ["q", "v", "a"], ["volts"], dt=1.0, parameters=guesses)
    return fit(PLANT.data(np.random.default_rng(0)), system)


def test_values_are_found_from_far_off_with_a_hidden_state_and_honest_deviations(twin):
    deviations = twin.card.posterior.deviations
    assert twin.parameters == pytest.approx(TRUE, rel=0.01)
    assert all(abs(twin.parameters[k] - v) < 5 * deviations[k] < 0.05 * v for k, v in TRUE.items())
    assert (twin.verdict, twin.dt, twin.periodic) == ("good", 0.02, (0,))
    assert PLANT.error(twin, np.random.default_rng(1)) < 0.01


def test_it_is_saved_exported_and_refined_like_any_twin(twin, tmp_path):
    twin.save(tmp_path / "twin")
    again, rng = neuroenvs.load(tmp_path / "twin"), np.random.default_rng(0)
    x, u = rng.normal(size=(4, 3)), rng.normal(size=(4, 1))
    assert again.equations() == twin.equations()
    for step in (
        again.step,
        pickle.loads(pickle.dumps(twin)).step,
        lambda x, u: neuroenvs.as_casadi(twin)(x.T, u.T).full().T,
        lambda x, u: neuroenvs.as_torch(twin)(torch.tensor(x), torch.tensor(u)),
    ):
        np.testing.assert_allclose(step(x, u), twin.step(x, u), atol=1e-4)
    assert_agrees(twin, compiled(twin, tmp_path), x, u)
    refined = fit(PLANT.data(rng), start=again).card.posterior.deviations
    assert refined["weight"] < 0.9 * twin.card.posterior.deviations["weight"]


def test_the_agent_holds_the_true_plant_from_its_angle_alone(twin):
    agent = MPCAgent(gym.make("NeuroTwin-v0", twin=twin, target=[0.3, 0]), adapt=True)
    x = np.zeros((1, 3))
    for _ in range(200):
        x = PLANT.step(x, agent.control(x[0, :1])[None])
    assert x[0, 0] == pytest.approx(0.3, abs=0.005)


def test_as_a_truth_each_env_decays_at_its_own_drawn_rate():
    system = System(lambda x, u, p: {"y": -p.k * x.y}, ["y"], dt=0.1, parameters={"k": 2.0})
    envs = gym.make_vec("NeuroTwin-v0", 5, twin=system, randomize={"k": (0.5, 2)})
    envs.reset(seed=0, options={"state": [1.0]})
    envs.step(np.zeros((5, 0)))
    np.testing.assert_allclose(envs.state[:, 0], np.exp(-0.1 * envs.parameters["k"]), 1e-6)
    assert np.ptp(envs.parameters["k"]) > 0.5


def test_a_level_for_each_run_is_found_from_its_first_row():
    def heater(x, u, p):
        return {"t": (x.h - x.t) / p.fast, "h": (p.room + p.gain * u.w - x.h) / p.slow}

    def run(room, rng):
        power = rng.uniform(0, 100, 10).repeat(60) * (np.arange(600) > 5)
        step = ode(lambda t, h, w: ((h - t) / 15, (room + 0.6 * w - h) / 120), 1.0, 2)
        x = [np.full((1, 2), room)]
        for w in power[:-1]:
            x.append(step(x[-1], np.array([[w]])))
        return pd.DataFrame({"T1": np.ravel(x)[::2] + rng.normal(0, 0.03, 600), "Q1": power})

    rng, guesses = np.random.default_rng(0), {"gain": 2.0, "slow": 40.0, "fast": 5.0}
    data, test = (
        neuroenvs.read_log([run(r, rng) for r in rooms], outputs="T1", actions="Q1", dt=1)
        for rooms in ((18.0, 21.0, 25.0), (23.5,))
    )
    guesses["room"] = Parameter(7.0, per_run=True)
    twin = fit(data, System(heater, ["t", "h"], ["w"], dt=1, parameters=guesses))
    (y,), (u,) = test.states, test.actions
    assert np.abs(twin.rollout(y[0], u)[:, :1] - y).max() < 0.3
    later = twin.rollout(twin.estimate(y[200:301], u[200:300]), u[300:])[:, :1]
    assert np.abs(later - y[300:]).max() < 1


def test_offered_parts_supply_what_the_equations_lack():
    rate = lambda q, v, a, u: (v, 15 * a - 30 * np.sin(q) - v - 0.4 * v**3, (u - a) / 0.1)  # noqa: E731
    plant, rng = replace(PLANT, step=ode(rate)), np.random.default_rng(0)
    data, values = plant.data(rng), {"gain": 5, "weight": 20, "drag": 1}
    plain, grown = (
        fit(data, System(swing, ["q", "v"], ["volts"], dt=0.02, parameters=values, parts=parts))
        for parts in ([], ["lag", "network"])
    )
    assert [part.kind for part in grown.attached] == ["lag", "force-network"]
    assert plant.error(grown, rng) < 0.2 * plant.error(plain, rng)


def test_a_delay_is_found_in_a_system_with_no_velocities():
    u = np.random.default_rng(0).normal(size=200).repeat(3)
    y = lfilter([0, 0, 0, 2 * -np.expm1(-0.1)], [1, -np.exp(-0.1)], np.append(u, 0))
    rate = lambda x, u, p: {"y": (p.gain * u.a - x.y) / p.lag}  # noqa: E731
    values = {"gain": 1, "lag": 3, "idle": 7}
    system = System(rate, ["y"], ["a"], dt=1, parameters=values, parts=["delay"])
    twin = fit(neuroenvs.Trajectories.from_arrays(y[:, None], u, dt=1), system)
    assert twin.parameters == pytest.approx({"gain": 2, "lag": 10, "idle": 7}, rel=1e-3)
    assert "a[t-2]" in twin.equations()
    assert "does not fix idle" in " ".join(twin.reasons)


LAWS = [
    lambda y, a: np.where((y > a) & ~(a < 0), np.tanh(y), -abs(a)),
    lambda y, a: np.clip(y, -0.2, None) + np.clip(a, min=-0.1, max=0.3) + np.sign(y) * y**2,
    lambda y, a: np.arctan2(y, a) + np.hypot(y, 2) + np.exp(a) / np.sqrt(2 + y) + 2**y + y % 0.3,
    lambda y, a: np.sin(np.array([y, a])) @ np.array([[1, 2], [3, 4]]) @ np.array([a, 1.0]),
    lambda y, a: np.sum(np.array([1, 2]) * y) + np.maximum(a, [0, 0.5]).sum() + np.float64(2) * y,
    lambda y, a: 3,
]


@pytest.mark.parametrize("law", LAWS)
def test_a_traced_law_gives_what_numpy_does(law):
    system = one(law)
    for y, a in np.random.default_rng(0).uniform(-1, 1, (12, 2)):
        assert (system.step([y], [a])[0] - y) / 1e-6 == pytest.approx(law(y, a), abs=1e-3)


@pytest.mark.parametrize(
    ("law", "message"),
    [
        (lambda y, a: y if y > 0 else a, r"line \d+ \(.*y if y > 0.*np.where"),
        (lambda y, a: max(y, a), "np.maximum"),
        (lambda y, a: math.sin(y), r"math.sin\(y\).*np.sin"),
        (lambda y, a: np.cbrt(y), "cbrt cannot be traced"),
        (lambda y, a: np.interp(y, [0, 1], [0, 1]), r"np.interp.*[Ww]rite"),
        (lambda y, a: np.linalg.solve(np.array([[y]]), [a]), "np.linalg.solve.*Write it"),
        (lambda y, a: [y, a], "one number for 'y'"),
    ],
)
def test_what_cannot_be_traced_is_refused_with_its_line_and_a_cure(law, message):
    with pytest.raises(ValueError, match=message):
        one(law)


def test_wrong_names_and_unsuitable_data_are_refused():
    with pytest.raises(ValueError, match=r"line \d+.*'weight' is not among the parameters"):
        System(swing, ["q", "v"], ["volts"], dt=1, parameters={"gain": 1})
    with pytest.raises(ValueError, match=r"keys \['q', 'v', 'w'\], got \['q', 'v'\]"):
        System(swing, ["q", "v", "w"], ["volts"], dt=1, parameters=TRUE)
    with pytest.raises(ValueError, match="drag must"):
        System(swing, ["q", "v"], ["volts"], dt=1, parameters=TRUE | {"drag": Parameter(-1, low=0)})
    data = PLANT.data(np.random.default_rng(0))
    for states in (["v", "q", "a"], ["q", "a", "v"]):
        with pytest.raises(ValueError, match="outputs="):
            fit(data, System(motor, states, ["volts"], dt=1, parameters=TRUE))


@pytest.mark.parametrize(
    "nodes", [[("eval", (0,))], [("add", (0,))], [("sin", (3,))], [("os.system('x')", ())], []]
)
def test_a_damaged_graph_is_refused(nodes, tmp_path):
    twin = one(lambda y, a: np.sin(y)).twin
    damaged = replace(twin.body, graph=Recording(2, tuple(nodes), (2,)))
    replace(twin, body=damaged).save(tmp_path / "twin")
    with pytest.raises(ValueError, match="twin"):
        neuroenvs.load(tmp_path / "twin")

import numpy as np
import pytest
import torch

import neuroenvs
from neuroenvs import Trajectories
from neuroenvs.envs.survey import survey
from neuroenvs.identification.models import OPTIMISERS
from neuroenvs.identification.terms.regression import smoothing_span
from neuroenvs.physics.pendulum import Pendulum
from neuroenvs.spaces import StateSpace
from tests.cases import dynamics, fit
from tests.reference import MujocoChain

ONE_LINK = Pendulum.build(mass=[1.0])


@pytest.mark.parametrize(
    "truth",
    [
        Pendulum.build("nonuniform"),
        Pendulum.build(mass=[2, 0.5], length=[0.4, 1], coupling="joint"),
    ],
    ids=["nonuniform", "jointed"],
)
def test_default_learns_a_chain_from_few_samples(truth):
    twin = fit(neuroenvs.sample(truth, 1000, seed=1))
    assert neuroenvs.strict_error(twin, neuroenvs.sample(truth, seed=2)) < 8e-4


def test_long_chain_that_whips_like_noise_is_learned_without_smoothing():
    data, test = (survey("Pendulum", {"mass": [1] * 5, "dt": 0.1}, 1500, seed) for seed in (0, 1))
    assert smoothing_span(data, StateSpace(5)) > 1
    assert neuroenvs.strict_error(fit(data), test) < 1e-4


def test_default_learns_springs_drag_and_wind():
    chain = MujocoChain(Pendulum.build("nonuniform", mass=[1, 1.5]), stiffness=3, density=5, wind=3)
    twin, test = fit(chain.sample(2000, seed=1), epochs=20), chain.sample(500, seed=2)
    assert neuroenvs.strict_error(twin, test) < 0.01
    x, u, _ = test.transitions()
    assert "drag units" in twin.contents
    np.testing.assert_allclose(
        neuroenvs.as_torch(twin)(torch.tensor(x), torch.tensor(u)), twin.step(x, u), atol=1e-7
    )


@pytest.mark.parametrize("settings", [{}, {"epochs": 40}], ids=["small", "large"])
def test_force_network_learns_what_no_term_has(settings):
    rng = np.random.default_rng(0)
    x, u, _ = neuroenvs.sample(ONE_LINK, 3000, max_state=3).transitions()
    # A motor that saturates.
    data = Trajectories.from_arrays(
        np.stack([x, ONE_LINK.step(x, 5 * np.tanh(u / 3))], 1), u[:, None], 0.05, [0]
    )
    twin = fit(data, **settings)
    x, u = rng.uniform(-3, 3, (200, 2)), rng.uniform(-10, 10, (200, 1))
    assert "a force network" in twin.contents
    assert np.abs(twin.step(x, u) - ONE_LINK.step(x, 5 * np.tanh(u / 3))).mean() < 0.003
    np.testing.assert_allclose(
        neuroenvs.as_torch(twin)(torch.tensor(x), torch.tensor(u)), twin.step(x, u), atol=1e-7
    )


@pytest.mark.parametrize(
    ("model", "optimizer"), [("deep", None), ("mlp", None), *(("shallow", o) for o in OPTIMISERS)]
)
def test_networks_learn_and_their_kernel_matches_torch(model, optimizer):
    data, test = (neuroenvs.sample(ONE_LINK, 1000, max_state=3, seed=seed) for seed in (1, 2))
    twin = fit(data, model, optimizer=optimizer, epochs=25)
    assert neuroenvs.strict_error(twin, test) < 0.35
    x, u, _ = test.transitions()
    np.testing.assert_allclose(
        neuroenvs.as_torch(twin)(torch.tensor(x), torch.tensor(u)), twin.step(x, u), atol=1e-9
    )


def test_networks_bound_is_wider_where_its_data_is_sparse():
    def steps(seed, places):
        x = places + np.random.default_rng(seed).normal(0, 0.05, len(places))
        return Trajectories.from_arrays(np.stack([x, np.sin(3 * x)], axis=1)[..., None], dt=1)

    dense, sparse = np.resize([-2.0, 0.5, 1.5], 1800), np.linspace(-2, 2, 200)
    twin = fit(steps(0, np.random.default_rng(0).permutation([*dense, *sparse])), "mlp", epochs=30)
    bounds = []
    for places in (dense, sparse):
        x, u, after = steps(1, places).transitions()
        bounds.append(twin.uncertainty(x, u))
        assert np.mean(np.abs(twin.step(x, u) - after)[:, 0] <= bounds[-1]) > 0.75
    assert np.median(bounds[1]) > 2 * np.median(bounds[0])


def test_seed_decides_the_twin_and_global_state_is_left_alone():
    data, before = neuroenvs.sample(ONE_LINK, 200), torch.get_rng_state()
    a, b, c = (fit(data, "mlp", seed, epochs=2).step([1, 0], [0]) for seed in (0, 0, 1))
    assert (a == b).all()
    assert (a != c).all()
    assert torch.equal(before, torch.get_rng_state())


def test_states_that_are_not_mechanical_get_an_mlp():
    x = np.random.default_rng(0).normal(size=(300, 1, 4))
    twin = fit(Trajectories.from_arrays(np.hstack([x, 0.5 * x]), dt=1), epochs=60)
    assert twin.card.model == "mlp"
    np.testing.assert_allclose(twin.step([1, 0, -1, 0], []), [0.5, 0, -0.5, 0], atol=0.1)


@pytest.mark.parametrize("model", ["auto", "mlp"])
def test_ctrl_c_keeps_the_best_so_far(model):
    calls = []

    def interrupt(error):
        calls.append(error)
        if len(calls) == 2:
            raise KeyboardInterrupt

    data = neuroenvs.sample(ONE_LINK, 1000)
    with pytest.warns(UserWarning, match="interrupted"):
        twin = fit(data, model, callback=interrupt)
    assert twin.card.errors["interrupted"]
    assert neuroenvs.strict_error(twin, data) < 1


@pytest.mark.parametrize(
    ("samples", "keywords", "cause"),
    [
        (20, {}, "too little data: 20 steps.*at least 90"),
        (200, {"model": "transformer"}, "model"),
        (200, {"model": "contact"}, "no contact flag"),
        (200, {"model": "cd-lagrange"}, "no contact flag"),
        (200, {"optimizer": "newton"}, "optimizer"),
        (200, {"validation": 0}, "validation"),
        (200, {"device": "abacus"}, "device"),
        (200, {"restitution": 0.5}, "restitution"),
    ],
)
def test_bad_arguments_are_named(samples, keywords, cause):
    with pytest.raises(ValueError, match=cause):
        fit(neuroenvs.sample(dynamics("TruePendulum-v0"), samples), **keywords)

"""The neural twin of a mechanism: its equation, its growth, its fit and its file."""

import warnings
from dataclasses import replace
from functools import partial

import casadi
import gymnasium as gym
import numpy as np
import pytest
import torch

import neuroenvs
from neuroenvs.data.windows import Windows
from neuroenvs.identification.neural import weights as neural_weights
from neuroenvs.identification.neural.jacobians import NeuralRunner, accelerations
from neuroenvs.models.bodies.lagrangian_network import GATE, LEAST_MASS, LagrangianNetwork
from neuroenvs.models.mechanism import mass_matrices
from neuroenvs.spaces import Spec
from neuroenvs.symbolic.tensors import Tensors, as_column
from neuroenvs.twins.twin import Twin
from tests import plants
from tests.cases import dynamics, fit, random_chain

SPEC = Spec(4, 1, 0.02, coordinates=2, angles=(1,))
ROWS = np.random.default_rng(0).normal(size=(20, 5))
X, U = ROWS[:, :4], ROWS[:, 4:]


@pytest.fixture(scope="module")
def twin():
    """A slide and a hinge, with random weights in every part of the network."""
    rng = np.random.default_rng(1)
    data = neuroenvs.Trajectories.from_arrays(np.stack([X, 1.02 * X], 1), U[:, None], SPEC.dt)
    network = neural_weights.untrained(SPEC, Windows.of(data, 1), rng)
    for grow in neural_weights.GROWTH:
        network = neural_weights.grown(network, grow(network), rng)
    layers = network.layers()
    noise = {name: network.values[name] + rng.normal(0, 0.1, layers[name]) for name in layers}
    network = network.changed(**noise)
    return Twin(SPEC, network, tolerance=1e-8)


def changed(twin, **weights):
    named = {f"neural.{name}": value for name, value in weights.items()}
    return replace(twin, body=twin.body.changed(**named))


def without(twin, *names):
    return changed(twin, **{name: 0 * twin.values[f"neural.{name}"] for name in names})


def energies(twin, q, v):
    """T and V, written apart from the package's equation."""
    w = {name.removeprefix("neural."): torch.tensor(value) for name, value in twin.values.items()}
    scaled, speeds = (q - w["centre"]) * w["per_length"], v * w["per_speed"]
    f = torch.stack([torch.ones_like(q[0]), q[1].sin(), q[1].cos(), scaled[0]])
    signals = torch.cat([f, w["values"] @ f * GATE * torch.tanh(w["gates"] @ f / GATE)])
    momenta = speeds @ (w["factor"] @ signals).reshape(2, -1)
    springs = GATE**2 * ((w["springs"] @ scaled + w["rest"]) / GATE).cosh().log()
    kinetic = (momenta @ momenta + LEAST_MASS * speeds @ speeds) / 2
    return kinetic, w["potential"] @ signals + w["stiffness"] @ springs


def test_accelerations_obey_lagranges_equations(twin):
    free = without(twin, "viscous", "dry", "inputs", "levers")

    def lagrangian(x):
        kinetic, potential = energies(free, x[:2], x[2:])
        return kinetic - potential

    rows = zip(torch.tensor(X[:4]), accelerations(free, ROWS), mass_matrices(free, X), strict=False)
    for x, found, mass in rows:
        slope = torch.autograd.functional.jacobian(lagrangian, x)
        second = torch.autograd.functional.hessian(lagrangian, x)
        np.testing.assert_allclose(mass, second[2:, 2:], atol=1e-10)
        np.testing.assert_allclose(mass @ found, slope[:2] - second[2:, :2] @ x[2:], atol=1e-9)


def test_with_no_wind_and_no_action_the_energy_only_falls(twin):
    levers = twin.values["neural.levers"].copy()
    levers[-twin.body.drags :] = 0
    states = torch.tensor(changed(twin, levers=levers).rollout(X[0], np.zeros((40, 1))))
    assert (np.diff([sum(energies(twin, x[:2], x[2:])) for x in states]) < 0).all()


def test_growth_keeps_the_forces(twin):
    small = twin.body
    sizes = replace(small, hidden=small.hidden + 3, drags=9)
    large = neural_weights.grown(small, sizes, np.random.default_rng(2))
    large = replace(twin, body=neural_weights.fainter(large, small.drags, 0.0))
    np.testing.assert_allclose(accelerations(large, ROWS), accelerations(twin, ROWS), atol=1e-10)


def test_training_slopes_match_finite_differences(twin):
    runner, held = NeuralRunner(twin, parts=2), U[:, None].repeat(3, axis=1)
    change = np.random.default_rng(3).normal(size=twin.values["neural.values"].shape)
    ahead = NeuralRunner(changed(twin, values=twin.values["neural.values"] + 1e-6 * change))
    states = runner.states(X, held)
    for found, moved in [
        (
            runner.jacobian(X, held)[..., 4 : 4 + change.size] @ change.ravel(),
            ahead.states(X, held),
        ),
        (runner.by_start(X, held).sum(axis=-1), runner.states(X + 1e-6, held)),
    ]:
        true = (moved - states)[:, 1:] / 1e-6
        assert np.linalg.norm(found - true) < 0.01 * np.linalg.norm(true)


def test_exports_agree_with_the_kernel(twin):
    twin = replace(without(twin, "dry"), card=dynamics("NeuroCradle-v0").card)
    after = twin.step(X, U)
    np.testing.assert_allclose(casadi.DM(neuroenvs.as_casadi(twin)(X.T, U.T)).T, after, atol=1e-4)
    weights = {name: as_column(torch.tensor(value)) for name, value in twin.values.items()}
    step = twin.equation.unrolled(Tensors(), twin.values, 4)
    np.testing.assert_allclose(
        step(weights, torch.tensor(X.T), torch.tensor(U.T)).T, after, atol=1e-4
    )


def test_a_chain_is_fitted_saved_and_loaded(tmp_path):
    truth = random_chain(0, links=2)
    fitted = fit(neuroenvs.sample(truth, 1500, seed=1), "neural")
    assert neuroenvs.strict_error(fitted, neuroenvs.sample(truth, 1000, seed=2)) < 1e-3
    assert (fitted.verdict, fitted.periodic) == ("good", (0, 1))
    fitted.save(tmp_path / "twin.safetensors")
    loaded = neuroenvs.load(tmp_path / "twin.safetensors")
    np.testing.assert_array_equal(loaded.step(X, X[:, :2]), fitted.step(X, X[:, :2]))
    assert "gated units" in loaded.equations()


def test_a_noisy_log_of_positions_is_fitted():
    rng = np.random.default_rng(2)
    plant = replace(plants.oscillator(rng), noise=0.02, speeds=False)
    fitted = fit(plant.data(rng), "neural")
    assert plant.error(fitted, rng) < 0.05
    assert fitted.card.noise is not None


def test_an_interrupted_fit_gives_the_best_twin_so_far():
    errors = []

    def interrupt(error):
        errors.append(error)
        if len(errors) == 4:
            raise KeyboardInterrupt

    data = neuroenvs.sample(random_chain(0, links=2), 500)
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert isinstance(fit(data, "neural", callback=interrupt).body, LagrangianNetwork)
    assert any("interrupted" in str(warning.message) for warning in caught)


def test_what_it_cannot_fit_is_refused():
    with pytest.raises(ValueError, match="16 coordinates"):
        fit(neuroenvs.sample(random_chain(0, links=16), 600, max_state=0.5), "neural")
    with pytest.raises(ValueError, match="trained by 'gauss-newton'"):
        fit(neuroenvs.sample(random_chain(0, links=2), 200), "neural", optimizer="adam")


def test_the_shipped_one_is_chosen_by_name():
    make = partial(gym.make, twin="neural")
    assert isinstance(make("NeuroPendulum-v0").unwrapped.dynamics.body, LagrangianNetwork)
    envs = gym.make_vec("NeuroPendulum-v0", 2, twin="neural")
    assert isinstance(envs.dynamics.body, LagrangianNetwork)
    assert not isinstance(dynamics("NeuroPendulum-v0").body, LagrangianNetwork)
    with pytest.raises(ValueError, match="--model neural"):
        make("NeuroPendulum-v0", mass=[1, 2])
    with pytest.raises(ValueError, match="not shipped for NeuroCradle-v0"):
        make("NeuroCradle-v0")

"""The posterior of default fits, against plants whose values are known."""

from dataclasses import replace

import numpy as np
import pytest

import neuroenvs
from neuroenvs.identification.posterior import posterior
from neuroenvs.models.inertia import pseudo_inertia
from tests.cases import FORMATS, fit
from tests.plants import Plant, ode

TRUE = {"potential[cos(q0)]": -20.0, "viscous[q0]": 1.5, "gain[q0,u0]": 12.0}
PLANT = Plant(
    ode(lambda q, v, u: (v, 12 * u - 20 * np.sin(q) - 1.5 * v)), 2, 1, np.ones(1), (0,), noise=0.01
)


@pytest.fixture(scope="module")
def data():
    return PLANT.data(np.random.default_rng(0))


@pytest.fixture(scope="module")
def twin(data):
    return fit(data)


def test_the_deviations_are_those_of_repeated_experiments(twin):
    scores = []
    for seed in range(1, 9):
        again = fit(PLANT.data(np.random.default_rng(seed)), "lagrangian")
        draws = again.sample_parameters(400)
        scores += [(again.parameters[k] - v) / draws[k].std() for k, v in TRUE.items()]
    assert 0.6 < np.sqrt(np.mean(np.square(scores))) < 1.6


def test_draws_are_seeded_and_survive_a_file(twin, tmp_path):
    twin.save(tmp_path / "twin.safetensors")
    again = neuroenvs.load(tmp_path / "twin.safetensors")
    first, same, other = (t.sample_parameters(5, s) for t, s in ((twin, 0), (again, 0), (twin, 1)))
    np.testing.assert_equal(first, same)
    assert first.keys() == twin.parameters.keys()
    assert (first["viscous[q0]"] != other["viscous[q0]"]).all()
    assert f"viscous[q0] = {twin.parameters['viscous[q0]']:.4g} ± " in again.equations()


def test_a_file_holds_few_rows_of_the_log(twin, data, tmp_path):
    twin.save(tmp_path / "twin.safetensors")
    content = (tmp_path / "twin.safetensors").read_bytes()
    assert sum(q.tobytes() in content for q in np.concatenate(data.states)[:, 0]) < 50


def test_a_gain_that_the_data_never_uses_keeps_its_prior(twin, data):
    idle = replace(data, actions=[0 * u for u in data.actions])
    assert "gain[q0,u0]" in posterior(twin, idle).unfixed(twin.declared)
    assert not twin.card.posterior.unfixed(twin.declared)


def test_each_draw_of_a_tree_could_be_built_and_moves_as_the_twin_does():
    tree = neuroenvs.load(FORMATS / "2" / "tree.safetensors")
    tree = replace(tree, card=replace(tree.card, posterior=posterior(tree, tree.card.sample)))
    (x, u, _), draws = tree.card.sample.transitions(), tree.sample_parameters(10)
    for k in range(10):
        other = tree.with_parameters({name: values[k] for name, values in draws.items()})
        assert np.linalg.eigvalsh(pseudo_inertia(other.tree["inertias"])).min() > 0
        change = np.linalg.norm(tree.step(x, u) - tree.spec.complete(x, u))
        assert 0 < np.linalg.norm(other.step(x, u) - tree.step(x, u)) < 0.02 * change


def test_the_headline_is_the_error_at_the_horizon_beside_a_linear_models(twin):
    found = twin.card.errors["horizon"]
    assert found["steps"] == 25
    assert found["error"] < 0.02 < found["linear"]
    assert "linear ARX" in twin.reasons[0]


def test_a_fit_that_runs_out_of_time_says_so(data):
    with pytest.warns(UserWarning, match="ran out of its 0.001 s"):
        twin = fit(data, seconds=0.001)
    assert "ran out" in twin.reasons[-1]
    assert np.isfinite(twin.step([0.1, 0], [0.2])).all()
    with pytest.raises(ValueError, match="seconds"):
        fit(data, seconds=0)

"""Named parameters and their Jacobians, for every kind of stored twin."""

import numpy as np
import pytest

import neuroenvs
from neuroenvs.data.windows import Windows
from neuroenvs.identification.jacobians import KernelRunner, runner_for
from neuroenvs.symbolic import compiler
from tests.cases import FORMATS

KINDS = ["log", "forces", "contact", "tree", "neural", "hidden", "state-space", "free-body"]


@pytest.fixture(scope="module", params=KINDS)
def twin(request):
    return neuroenvs.load(FORMATS / "2" / f"{request.param}.safetensors")


def test_names_are_distinct_and_an_unknown_one_is_refused_with_them(twin):
    assert len(twin.parameters) == len(twin.declared) > 0
    with pytest.raises(ValueError, match="no parameter 'colour'") as refusal:
        twin.with_parameters({"colour": 1.0})
    assert all(name in str(refusal.value) for name in twin.parameters)


def test_other_values_change_the_step_with_no_compile_and_are_saved(twin, tmp_path, monkeypatch):
    x, u, _ = twin.card.sample.transitions()
    before, wanted = twin.step(x, u), {k: 0.9 * v for k, v in [*twin.parameters.items()][1::2]}
    monkeypatch.delattr(compiler, "target_machine")
    (other := twin.with_parameters(wanted)).save(tmp_path / "other.safetensors")
    again = neuroenvs.load(tmp_path / "other.safetensors")
    assert again.parameters == twin.parameters | wanted
    assert again.verdict == "unchecked"
    np.testing.assert_array_equal(again.step(x, u), other.step(x, u))
    assert np.abs(other.step(x, u) - before).max() > 1e-6


def test_the_estimators_jacobian_matches_finite_differences(twin):
    if twin.spec.pairs:
        pytest.skip("an impact's own derivatives have a test, as differences jump there")
    windows = Windows.of(twin.card.sample, 12).at_most(120)
    starts = np.pad(windows.states[:, 0], ((0, 0), (0, twin.spec.latent)))
    places = [p.place for p in twin.declared if twin.vector[p.place]][-6:]
    found = runner_for(twin, places).jacobian(starts, windows.held)[..., starts.shape[1] :]
    for k, place in enumerate(places):
        value, nudge = twin.vector[place], 1e-5 * twin.vector[place]
        up, down = (
            KernelRunner(twin.running_on(place, value + change)).predict(windows, starts)[:, 1:]
            for change in (nudge, -nudge)
        )
        expected = (up - down) / (2 * nudge)
        assert np.linalg.norm(found[..., k] - expected) <= 0.1 * np.linalg.norm(expected)


def test_a_twin_of_an_earlier_release_says_that_it_has_no_posterior(twin):
    with pytest.raises(ValueError, match="no posterior"):
        twin.sample_parameters(3)

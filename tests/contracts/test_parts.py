"""What every composition of parts promises: each element alone, and several on each body."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

import neuroenvs
from neuroenvs.agents import plan
from neuroenvs.data.windows import Windows
from neuroenvs.identification.unknowns import ParameterShooting
from neuroenvs.models.actuators.lag import Lag
from neuroenvs.models.actuators.servo import Servo, SpeedServo
from neuroenvs.models.element import Site, element_kinds
from neuroenvs.models.forces.dahl import Dahl
from neuroenvs.models.forces.elastic import Elastic
from neuroenvs.models.forces.stiction import Stiction
from neuroenvs.models.mechanism import mass_matrices
from tests.cases import FORMATS
from tests.exports.test_c import assert_agrees, compiled
from tests.mixed_plants import Mix

MIXES = {f"terms {kind.kind}": ("hidden", [kind]) for kind in element_kinds()} | {
    "tree": ("tree", [Lag, Dahl]),
    "servo": ("tree", [Servo, Stiction]),
    "speed servo": ("hidden", [SpeedServo]),
    "contact": ("contact", [Lag, Elastic]),
    "neural": ("neural", [Lag]),
    "networks": ("forces", [Lag]),
}


@pytest.fixture(scope="module", params=MIXES)
def composed(request):
    """A stored twin's body with some elements' first guesses, and exact windows of its motion."""
    name, kinds = MIXES[request.param]
    twin = neuroenvs.load(FORMATS / "2" / f"{name}.safetensors")
    x, u, _ = twin.card.sample.transitions()
    n, mass = twin.spec.coordinates, mass_matrices(twin, x[:1])[0, 0, 0]
    site = Site(twin.body.entries(twin.spec)[0], u[:, 0], twin.dt, 0, mass, *x.std(axis=0)[[0, n]])
    twin = twin.with_attached([*twin.networks, *([*kind.guesses(site)][-1] for kind in kinds)])
    twin, windows = replace(twin, tolerance=1e-7), Windows.of(twin.card.sample, 24).at_most(500)
    states = twin.rollout(windows.starts(twin.spec), windows.actions)[..., : twin.spec.bare]
    return twin, replace(windows, states=states)


def shooting(twin, windows):
    starts = np.pad(windows.states[:, 0], ((0, 0), (0, twin.spec.latent)))
    pinned = np.ones(len(windows), bool)
    return ParameterShooting(twin, windows, starts, np.ones(twin.spec.bare), pinned=pinned)


def own_parameters(twin):
    """Those of the elements, or for one with no constants those of the body."""
    places = np.concatenate([twin.places[element.name] for element in twin.elements])
    found = [p for p in twin.physical if p.place in places]
    return found or [p for p in twin.physical if p.optional]


def test_the_estimator_recovers_known_values(composed):
    twin, windows = composed
    true = {p.name: twin.parameters[p.name] for p in own_parameters(twin)}
    found = shooting(twin.with_parameters({k: 1.1 * v for k, v in true.items()}), windows)
    for _ in range(20):
        found = found.stepped()
    assert {k: found.twin.parameters[k] for k in true} == pytest.approx(true, rel=0.02)


def test_the_jacobian_matches_finite_differences(composed):
    twin, windows = composed
    problem = shooting(twin, windows.first(6))
    found = problem.runner.jacobian(problem.starts, problem.windows.held)
    places = [p.place for p in problem.unknowns]
    for place in (p.place for p in own_parameters(twin)):
        value, column = twin.vector[place], problem.starts.shape[1] + places.index(place)
        up, down = (
            shooting(twin.with_vector(place, value * factor), problem.windows).errors[:, 1:]
            for factor in (1.0001, 0.9999)
        )
        expected = (up - down) / (0.0002 * value)
        assert np.linalg.norm(found[..., column] - expected) <= 0.15 * np.linalg.norm(expected)


def test_it_is_saved_and_exported(composed, tmp_path):
    twin, windows = composed
    x, u = windows.starts(twin.spec), windows.actions[:, 0]
    twin.save(tmp_path / "twin")
    again = neuroenvs.load(tmp_path / "twin")
    assert (again.equations(), again.parameters) == (twin.equations(), twin.parameters)
    np.testing.assert_array_equal(again.step(x, u), twin.step(x, u))
    if not twin.spec.pairs:
        exported = neuroenvs.as_casadi(twin)(x.T, u.T).full().T
        np.testing.assert_allclose(exported, twin.step(x, u), 1e-4, 1e-4)
    elif shutil.which("cc"):
        assert_agrees(twin, compiled(twin, tmp_path), x[:4], u[:4])


def test_a_plan_reaches_a_state_that_can_be_reached(composed):
    twin, windows = composed
    start, actions = windows.states[0, 0], windows.actions[:12, 0] / 4
    target = twin.rollout(twin.spec.complete(start), actions)[-1, : twin.spec.bare]
    found = plan(twin, twin.spec.complete(start), target, 12)
    end = twin.rollout(twin.spec.complete(start), found.actions)[-1, : twin.spec.bare]
    assert np.linalg.norm(end - target) < 0.05 * np.linalg.norm(target - start)


@pytest.mark.parametrize(
    "names", [("saturated-lag", "dry", "backlash"), ("curved-lag", "dahl", "elastic", "wall")]
)
def test_a_composition_moves_as_an_independent_simulation_does(names):
    rng = np.random.default_rng(0)
    mix = replace(Mix.random(rng, names), gain=40.0)
    x, u = mix.plant.runs(2, 100, rng)
    twin = mix.twin(replace(mix.plant, steps=40).data(rng))
    found = twin.rollout(np.zeros(twin.spec.states), u)[..., 0]
    np.testing.assert_allclose(found, x[..., 0], atol=0.01 if "wall" in names else 1e-3)
    assert "wall" not in names or x[..., 0].min() < 0.98 * mix.parts["wall"][0]

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

import neuroenvs
from neuroenvs.identification.attachments import elements
from neuroenvs.identification.terms.units import Units
from neuroenvs.models.actuators.lag import SaturatedLag
from neuroenvs.models.bodies.term_sum import TermSum
from neuroenvs.models.bodies.terms import Term
from neuroenvs.models.forces.dahl import Dahl
from neuroenvs.models.forces.elastic import Elastic
from neuroenvs.spaces import Spec
from neuroenvs.twins.card import Card
from neuroenvs.twins.twin import Twin
from tests import plants
from tests.cases import fit
from tests.exports.test_c import assert_agrees, compiled
from tests.mixed_plants import Mix
from tests.plants import Plant, ode
from tests.robots import robot
from tests.trees import exact_twin

SHAPES = [("mass", "1", 0), ("potential", "z^2", 0), ("friction", "viscous", 0), ("input", "1", 1)]
CONSTANTS = {
    SaturatedLag(entry=1): {"time_constant": 0.1, "low": -0.8, "high": 0.9, "rounding": 0.2},
    Dahl(): {"level": 0.5, "slip": 0.1},
    Elastic(): {"inertia": 0.7, "stiffness": 40, "hardening": 90, "damping": 0.2, "play": 0.05}
    | {"gain": 3, "viscous": 0.4, "anchor": 2},
}


@pytest.fixture(scope="module")
def twin():
    """A sprung mass with a late action, and an element of each kind."""
    terms = tuple(Term(kind, shape, (int(kind != "mass"),), i) for kind, shape, i in SHAPES)
    ranges = {"state_range": np.outer([-1.0, 1], [1, 2]), "action_range": np.array([[-1.0], [1]])}
    plain = Twin(
        Spec(3, 1, 0.02, 1), TermSum.of(terms, [1, 5, 1, 8]), tolerance=1e-8, card=Card(**ranges)
    )
    return plain.with_attached(each.given(0.5, **own) for each, own in CONSTANTS.items())


@pytest.fixture
def rows(twin):
    rng = np.random.default_rng(0)
    return rng.uniform(-1, 1, (6, twin.spec.states)), rng.uniform(-1, 1, (6, 1))


def test_step_follows_the_printed_laws(twin, rows):
    def clip(x, low, high, width):
        return (low + high + np.hypot(x - low, width) - np.hypot(x - high, width)) / 2

    def rate(q, v, a, z, p, w, u, late):
        e = p - q - clip(p - q, -0.05, 0.05, 0.0025)
        s = 40 * e + 90 * e**3 + 0.2 * (w - v)
        lag, friction = (clip(late, -0.8, 0.9, 0.2) - a) / 0.1, (v - abs(v) * z) / 0.1
        load = (3 * u - s - 0.4 * w - 2 * p) / 0.7
        return v, 8 * a - 10 * q - v - 0.5 * z + s, lag, friction, w, load

    def physical(x):
        return np.hstack([x[:, :2], x[:, 3:5] / 2, x[:, :2] + x[:, 5:] / 2])

    x, u = rows
    after = twin.step(x, u)
    expected = ode(rate, substeps=200)(physical(x), np.hstack([u, x[:, 2:3]]))
    np.testing.assert_allclose(physical(after), expected, atol=1e-5)
    np.testing.assert_array_equal(after[:, 2:3], u)
    assert "a lag and a saturation in u1[t-1]" in twin.contents
    assert "stiffness = 40, hardening = 90" in twin.equations()


def test_exports_and_derivatives_agree(twin, rows, tmp_path):
    (x, u), after = rows, twin.step(*rows)
    np.testing.assert_allclose(neuroenvs.as_casadi(twin)(x.T, u.T).full().T, after, atol=1e-4)
    np.testing.assert_allclose(neuroenvs.as_torch(twin)(*map(torch.tensor, rows)), after, atol=1e-4)
    differences = neuroenvs.Dynamics.derivatives(twin, x, u, 1)
    np.testing.assert_allclose(np.dstack(twin.linearize(x, u)), differences, atol=2e-3)
    if shutil.which("cc"):
        assert_agrees(twin, compiled(twin, tmp_path), x, u)
        assert "TWIN_LATENT 4" in (tmp_path / "twin.c").read_text()


def test_inverse_holds_the_position_where_the_hidden_state_settles(twin):
    frictionless = twin.with_attached(each for each in twin.attached if each != Dahl())
    rest = frictionless.rollout([0.0, 0.0], np.full((3000, 1), 0.6))[-1]
    np.testing.assert_allclose(frictionless.inverse([rest[0], 0], [0]), 0.6, atol=2e-3)


def test_file_keeps_the_elements_and_refuses_wrong_ones(twin, rows, tmp_path):
    twin.save(path := tmp_path / "twin.safetensors")
    np.testing.assert_array_equal(neuroenvs.load(path).step(*rows), twin.step(*rows))
    for wrong, reason in [
        (twin.with_attached([Dahl(joint=1).given(1, level=1, slip=1)]), "joint"),
        (twin.with_attached([Dahl().given(1, level=-1, slip=1)]), "positive"),
        (replace(twin, attached=twin.attached[1:]), "states"),
    ]:
        wrong.save(path)
        with pytest.raises(ValueError, match=reason):
            neuroenvs.load(path)


def test_units_are_restored(twin, rows):
    (x, u), sizes = rows, np.array([7.0, 7, 0.3, 1, 1, 1, 1])
    restored = Units(sizes[:2], sizes[2:3]).restored(twin)
    np.testing.assert_allclose(restored.step(x * sizes, 0.3 * u) / sizes, twin.step(x, u), 0, 1e-5)


def test_a_tree_can_carry_an_element():
    tree, dahl = exact_twin(robot("arm", 0, 2)), Dahl(joint=1)
    held = tree.with_attached([dahl.given(1.0, level=2.0, slip=0.1)])
    x, change = [0.3, 0.2, 1.0, -1.0], [0.0, 0.0]
    extra = held.inverse(x, change) - tree.inverse(x, change)
    np.testing.assert_allclose(extra * tree.tree["gains"], [0, -2], atol=1e-8)


def lagging(q, v, a, u):
    return v, 15 * a - 30 * np.sin(q) - v, (u - a) / 0.3


def flexible(q, v, p, w, u):
    spring = 60 * (p - q) + 900 * (p - q) ** 3
    return v, 8 * u + spring - v, w, -spring / 1.5 - 0.3 * w - 9 * np.sin(p)


@pytest.mark.parametrize(
    ("rate", "size", "constants"),
    [(lagging, 3, {"time_constant": 0.3}), (flexible, 4, {"inertia": 1.5, "hardening": 900})],
)
def test_fit_finds_the_element_and_its_constants(rate, size, constants):
    plant, rng = Plant(ode(rate), size, 1, np.ones(1), (0,)), np.random.default_rng(0)
    twin = fit(plant.data(rng), "lagrangian")
    (element,) = twin.elements
    found = vars(element.known)
    assert {name: found[name] for name in constants} == pytest.approx(constants, rel=0.05)
    assert not twin.networks
    assert plant.error(twin, rng) < 0.02


def test_no_element_is_tried_where_the_terms_explain_the_data(monkeypatch):
    monkeypatch.delattr(elements, "first_guesses")
    rng = np.random.default_rng(0)
    assert not fit(plants.oscillator(rng).data(rng)).spec.latent


def test_the_state_behind_backlash_is_estimated_from_a_history_in_motion():
    mix = Mix.random(rng := np.random.default_rng(4), ("backlash", "dry"))
    assert mix.plant.error(mix.twin(mix.plant.data(rng)), rng) < 0.05


@pytest.mark.long
def test_a_mix_of_parts_is_found_with_its_delay():
    rng = np.random.default_rng(2)
    mix = Mix.random(rng, ("saturated-lag", "dahl", "hardening"))
    twin, truth = fit(data := mix.plant.data(rng)), mix.twin(data)
    assert twin.parameters == pytest.approx(truth.parameters, rel=0.2)
    assert mix.plant.error(twin, rng) < 0.02


@pytest.mark.long
def test_a_lag_and_a_load_are_found_together():
    mix = Mix.random(rng := np.random.default_rng(428))
    twin = fit(mix.plant.data(rng), "lagrangian")
    assert {each.kind for each in twin.elements} == {"lag", "elastic", "dahl"}
    (x,), (u,) = mix.plant.runs(1, 1000, rng)
    run = twin.rollout(twin.estimate(x[:51, :1], u[:50]), u[50:])
    assert np.std(run[:, 0] - x[50:, 0]) < 0.02 * x[:, 0].std()


@pytest.mark.long
def test_a_wall_keeps_its_loss_beside_a_lag_and_friction_with_memory():
    mix = Mix.random(rng := np.random.default_rng(433))
    assert [*mix.parts] == ["lag", "dahl", "wall"]
    twin = fit(mix.plant.data(rng))
    assert 1 - twin.parameters["inelasticity[1]"] == pytest.approx(mix.parts["wall"][1], abs=0.02)


def test_the_zero_of_a_sensor_is_found_in_each_run():
    rng, zeros = np.random.default_rng(0), [-0.1, 0.02, 0.08]
    plant = Plant(ode(lambda q, v, u: (v, 15 * u - 30 * np.sin(q) - v)), 2, 1, np.ones(1), (0,))
    x, u = plant.runs(4, 600, rng)
    x = x + np.outer([*zeros, -0.06], [1, 0])[:, None] + rng.normal(0, 1e-3, x.shape)
    twin = fit(neuroenvs.Trajectories.from_arrays([*x[:3]], [*u[:3]], plant.dt, [0]))
    assert twin.contents.endswith("a zero of q1 for each run")
    run = twin.rollout(twin.estimate(x[3, :51], u[3, :50]), u[3, 50:])
    assert np.abs(run[:, 0] - x[3, 50:, 0]).mean() < 0.01

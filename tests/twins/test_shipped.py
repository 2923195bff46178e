import numpy as np
import pytest

import neuroenvs
from neuroenvs.envs.assembly import SHIPPED, of_truth
from neuroenvs.envs.survey import survey
from tests.cases import PRESETS, dynamics

CONTACT_SYSTEMS = [("BouncingBall", {}), ("Cradle", {"balls": 2}), ("Cradle", {"balls": 5})]
SYSTEMS = [("Pendulum", {"preset": preset}) for preset in PRESETS] + CONTACT_SYSTEMS
SYSTEMS += [("Arm", {}), ("Block", {})]
SYSTEMS += [("Pendulum", {"preset": preset, "twin": "neural"}) for preset in PRESETS]


def pair(system, keywords):
    return dynamics(f"Neuro{system}-v0", **keywords), dynamics(
        f"True{system}-v0", **of_truth(keywords)
    )


def test_each_is_under_a_megabyte():
    sizes = [path.stat().st_size for path in SHIPPED.glob("*.safetensors")]
    assert len(sizes) == len(SYSTEMS)
    assert max(sizes) < 1e6


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("name", [None, "neural"])
def test_pendulum_error_on_the_standard_test_set(name, preset):
    twin, truth = pair("Pendulum", {"preset": preset, "twin": name})
    assert neuroenvs.strict_error(twin, neuroenvs.sample(truth, seed=77)) < 8e-4


@pytest.mark.parametrize(("system", "keywords"), CONTACT_SYSTEMS)
def test_jacobians_across_an_isolated_impact(system, keywords):
    twin, truth = pair(system, keywords)
    data = survey(system, keywords, seed=77)
    (x, u, _), flags = data.transitions(), np.concatenate(data.contacts)
    n = truth.spec.coordinates
    gaps, rates = (part if n == 1 else np.diff(part) for part in (x[:, :n], x[:, n:]))
    isolated = (
        (flags.sum(axis=1) == 1) & (gaps.min(axis=1) > 1e-3) & ((rates * flags).sum(1) < -0.5)
    )
    ours, true = (np.concatenate(m.linearize(x[isolated], u[isolated]), 2) for m in (twin, truth))
    assert isolated.sum() > 30
    assert (
        np.linalg.norm(ours - true, axis=(1, 2)) / np.linalg.norm(true, axis=(1, 2))
    ).max() < 0.02


@pytest.mark.parametrize(("system", "keywords"), CONTACT_SYSTEMS)
def test_no_sinking_and_no_energy_from_nowhere(system, keywords):
    twin, truth = pair(system, keywords)
    starts = [x[0] for x in survey(system, keywords, 2000, seed=77).states]
    states = twin.rollout(starts, np.zeros((150, 1)))
    positions, energy = states[..., : truth.spec.coordinates], truth.energy(states)
    assert (positions if system == "BouncingBall" else np.diff(positions)).min() > -1e-6
    assert (energy / energy[:, :1]).max() < 1.001


@pytest.mark.parametrize(("system", "keywords"), SYSTEMS)
def test_stated_bound_covers_its_share_of_unseen_errors(system, keywords):
    twin = pair(system, keywords)[0]
    x, u, after = survey(system, of_truth(keywords), 20_000, seed=77).transitions()
    errors = np.linalg.norm(twin.step(x, u) - after, axis=1)
    assert 0.85 <= np.mean(errors <= twin.uncertainty(x, u)) <= 0.95
    assert (twin.uncertainty(x, u, 0.5) <= twin.uncertainty(x, u, 0.99)).all()


def test_each_was_judged_good():
    assert {neuroenvs.load(path).verdict for path in SHIPPED.glob("*.safetensors")} == {"good"}

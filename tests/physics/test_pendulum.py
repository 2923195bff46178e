from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import neuroenvs
from neuroenvs.physics.pendulum import Pendulum
from tests.cases import PRESETS
from tests.reference import MujocoChain

X, U = [2, -1, 0.5, 1, -2, 3], [5, -3, 1]


def error_against_mujoco(pendulum, samples=200, substeps=100):
    return neuroenvs.strict_error(pendulum, MujocoChain(pendulum, substeps).sample(samples, seed=0))


@pytest.mark.parametrize("coupling", ["link", "joint"])
@pytest.mark.parametrize("preset", PRESETS)
def test_presets_match_mujoco(preset, coupling):
    assert error_against_mujoco(Pendulum.build(preset, coupling=coupling)) < 1e-5


@given(st.integers(1, 6), st.integers(0, 10**6), st.sampled_from(["link", "joint"]))
def test_arbitrary_links_match_mujoco(links, seed, coupling):
    mass, length, share, spin, damping = np.random.default_rng(seed).uniform(0.1, 1, (5, links))
    pendulum = Pendulum.build(
        mass=3 * mass,
        length=2 * length,
        com=2 * length * share,
        inertia=0.1 * spin,
        damping=damping,
        coupling=coupling,
    )
    assert error_against_mujoco(pendulum, 8, 400) < 1e-5


@pytest.mark.parametrize("keywords", [{"mass": [0.1] * 3, "length": 0.2}, {"mass": [1.0] * 32}])
def test_stiff_and_long_chains_match_mujoco(keywords):
    assert error_against_mujoco(Pendulum.build(**keywords), 4, 1000) < 1e-5


def test_undamped_chain_keeps_its_energy():
    pendulum = Pendulum.build("nonuniform", damping=0)
    energy = pendulum.energy(pendulum.rollout(X, np.zeros((200, 3))))
    assert np.abs(energy / energy[0] - 1).max() < 1e-5


def test_one_substep_is_of_fifth_order():
    pendulum, errors = Pendulum.build("nonuniform"), []
    x, u = np.array([X], float), np.array([U], float)
    for dt in (0.02, 0.01, 0.005):
        brief = replace(pendulum, period=dt)
        brief.values["tolerance"] = 1e9
        errors.append(np.linalg.norm(brief.step(x, u) - MujocoChain(brief, 200).step(x, u)))
    np.testing.assert_allclose(-np.diff(np.log2(errors)), 6, atol=0.5)  # Local error: order + 1.


@pytest.mark.parametrize("coupling", ["link", "joint"])
def test_holding_torque_holds_the_chain_horizontal(coupling):
    pendulum, level = Pendulum.build("nonuniform", coupling=coupling), np.repeat([np.pi / 2, 0], 3)
    np.testing.assert_allclose(pendulum.step(level, pendulum.holding_torque), level, atol=1e-12)


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"mass": [1, -1, 1]}, "mass"),
        ({"length": 0}, "length"),
        ({"mass": [1, 1], "length": [1, 1, 1]}, "mass has 2, length has 3"),
        ({"mass": [1] * 33}, "number of links"),
        ({"com": 0}, "inertia"),
        ({"coupling": "gear"}, "coupling"),
        ({"preset": "simple"}, "preset"),
        ({"dt": float("nan")}, "dt"),
    ],
)
def test_bad_parameters_are_named(keywords, cause):
    with pytest.raises(ValueError, match=cause):
        Pendulum.build(**keywords)

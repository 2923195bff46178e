import numpy as np
import pytest

import neuroenvs
from tests.cases import FORMATS, dynamics
from tests.rigs import Rig

LIMITS = {"lower": [-0.5, 0, -1], "upper": [1, 0.6, 1], "max_speed": 2, "max_action": [30, 20, 10]}


@pytest.mark.parametrize("known", [False, True])
def test_experiment_uses_its_limits_and_keeps_them(known):
    twin = dynamics("NeuroPendulum-v0") if known else None
    actions, states, dt = neuroenvs.excite(
        twin, 20, dt=0.05, max_rate=8, start=[0, 0.3, 0], **LIMITS
    )
    assert (len(actions), len(states), dt) == (400, 401, 0.05)
    assert (np.abs(actions) <= LIMITS["max_action"]).all()
    assert np.abs(np.diff(actions, axis=0, prepend=0)).max() <= 8
    assert (states[:, :3] == states[:, :3].clip(LIMITS["lower"], LIMITS["upper"])).all()
    assert 1 < np.abs(states[:, 3:]).max() <= 2
    np.testing.assert_allclose(states[0, :3], [0, 0.3, 0])
    if known:
        replayed = Rig("Pendulum").truth().rollout(states[0], actions[:60])
        np.testing.assert_allclose(replayed, states[:61], atol=1e-2)


def test_designed_motion_pins_the_parameters_down_better_than_random_actions():
    twin, rng = dynamics("NeuroPendulum-v0"), np.random.default_rng(0)
    designed = neuroenvs.excite(twin, 15, max_action=5, start=[0, 0, 0]).actions
    doubts = []
    for actions in (designed, rng.uniform(-5, 5, designed.shape)):
        states = twin.rollout(np.zeros(6), actions)
        others = (twin.with_parameters({k: 1.001 * v}) for k, v in twin.parameters.items())
        slopes = np.array(
            [(other.step(states[:-1], actions) - states[1:]).ravel() for other in others]
        )
        doubts.append(np.median(np.linalg.svdvals(slopes) ** -1))
    assert doubts[0] < doubts[1] / 2


@pytest.mark.parametrize("kind", ["state-space", "hidden", "deep", "tree"])
def test_other_kinds_stay_in_the_range_of_their_data(kind):
    twin = neuroenvs.load(FORMATS / "2" / f"{kind}.safetensors")
    states, (low, high) = (
        neuroenvs.excite(twin, 150 * twin.dt).states[:, 0],
        twin.card.state_range[:, 0],
    )
    assert low <= states.min() < states.max() - 0.05 * (high - low) < high


@pytest.mark.parametrize("seed", [0, 8])
def test_any_length_ends_at_rest_and_the_first_action_is_near_zero(seed):
    twin = dynamics("NeuroPendulum-v0")
    ending = neuroenvs.excite(twin, 10.05, start=[0, 0.3, 0], seed=seed, **LIMITS)
    np.testing.assert_allclose(ending.states[-1, :3], [0, 0.3, 0], atol=0.005)
    assert np.abs(ending.states[-1, 3:]).max() < 0.02 * LIMITS["max_speed"]
    tanks = neuroenvs.load(FORMATS / "2" / "state-space.safetensors")
    assert neuroenvs.excite(tanks, 300, max_rate=5).actions[0] <= 5 < tanks.action_range[0]


def test_limits_that_the_motors_cannot_hold_are_refused():
    with pytest.raises(ValueError, match="cannot be kept between lower and upper"):
        neuroenvs.excite(dynamics("NeuroPendulum-v0"), 1, lower=1, upper=1.2, max_action=0.1)

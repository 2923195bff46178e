"""`dtype="float32"` against float64."""

import numpy as np
import pytest
import torch

from tests.cases import CASES, actions_for

PENDULUM = CASES["TruePendulum"]


def test_a_step_is_within_1e_4(case):
    envs = case.make_vec(37, dtype="float32")
    assert envs.reset(seed=0)[0] in envs.observation_space
    for actions in actions_for(envs.action_space, 12):
        x, (observations, rewards, terminated, truncated, _) = envs.state, envs.step(actions)
        wanted = envs.dynamics.step(x, actions * envs.max_action)
        np.testing.assert_allclose(envs.state, wanted, atol=1e-4)
        if (terminated | truncated).any():
            break
    assert observations in envs.observation_space
    assert rewards.dtype == np.float32


def test_options_and_resets_are_those_of_float64():
    keywords = {"observe": "positions", "history": 3, "delay": (0, 2), "noise": 0.01}
    keywords |= {"randomize": {"mass": (0.5, 2)}, "max_episode_steps": 3, "target": "random"}
    single, double = (PENDULUM.make_vec(19, dtype=d, **keywords) for d in (np.float32, "float64"))
    single.reset(seed=0), double.reset(seed=0)
    for actions in actions_for(single.action_space, 9):
        given = torch.tensor(actions, dtype=torch.float64, requires_grad=True)
        for pair in zip(single.step(given)[:4], double.step(actions)[:4], strict=True):
            np.testing.assert_allclose(*pair, atol=1e-4)


def test_a_rollout_is_in_float32_too():
    model, actions = PENDULUM.make().unwrapped.dynamics, np.ones((5, 20, 3))
    found = model.rollout(np.zeros(6), actions, dtype="float32")
    assert found.dtype == np.float32
    assert 0 < np.abs(found - model.rollout(np.zeros(6), actions)).max() < 1e-4


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"mass": [1e-5, 1e-5, 1], "damping": 0}, "too stiff .* Use dtype='float64'"),
        ({"mass": [1], "randomize": {"mass": (1e-5, 1.1e-5)}}, "too stiff"),
        ({"dtype": "float16"}, "dtype must be"),
        ({"device": "tpu"}, "device.* must be"),
        ({"max_episode_steps": 2**25}, "in float32, max_episode_steps"),
    ],
)
def test_what_float32_cannot_do_is_refused(keywords, message):
    with pytest.raises(ValueError, match=message):
        PENDULUM.make_vec(2, **{"dtype": "float32"} | keywords)

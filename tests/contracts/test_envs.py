"""What every id promises."""

import copy
import pickle
import random
import warnings

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env, data_equivalence

from tests.cases import CASES, actions_for

pytestmark = pytest.mark.gymnasium


def run(env, actions):
    return [env.step(action) for action in actions]


def test_gymnasium_checker_has_no_warning(case):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        if case is CASES["clone"]:  # It keeps its original's bounds.
            warnings.filterwarnings("ignore", message=".*normalized.*")
        check_env(case.make().unwrapped)


@pytest.mark.parametrize("bound", ["low", "high"])
def test_full_action_stays_inside_the_space_for_a_whole_episode(case, bound):
    env = case.make()
    env.reset(seed=0)
    steps = run(env, [getattr(env.action_space, bound)] * env.spec.max_episode_steps)
    assert all(step[0] in env.observation_space and np.isfinite(step[1]) for step in steps)
    assert [step[3] for step in steps] == [False] * (len(steps) - 1) + [True]


def test_spec_survives_json(case):
    env = case.make()
    again = gym.make(EnvSpec.from_json(env.spec.to_json()))
    assert data_equivalence(env.reset(seed=1), again.reset(seed=1), exact=True)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_copy_after_rendering_carries_on_alike(case, duplicate):
    env = case.make(render_mode="rgb_array", max_episode_steps=8)
    actions = actions_for(env.action_space, 8)
    env.reset(seed=0)
    run(env, actions[:4])
    env.render()
    other = duplicate(env)
    assert data_equivalence(run(env, actions[4:]), run(other, actions[4:]), exact=True)
    np.testing.assert_array_equal(env.render(), other.render())
    assert data_equivalence(env.reset(), other.reset(), exact=True)


def test_one_seed_decides_later_episodes_and_nothing_global(case):
    def globals_():
        legacy = np.random.get_state()  # noqa: NPY002
        return (
            random.getstate(),
            legacy[1].tolist(),
            legacy[2],
            torch.get_rng_state().tolist(),
            torch.get_num_threads(),
        )

    def episodes():
        env = case.make()
        return [
            (env.reset(seed=seed), run(env, actions_for(env.action_space, 3)))
            for seed in (5, None, None, None)
        ]

    before, first = globals_(), episodes()
    assert data_equivalence(first, episodes(), exact=True)
    assert not all(data_equivalence(first[0], later) for later in first[1:])
    assert globals_() == before


def test_results_share_no_memory(case):
    env = case.make()
    first = env.reset(seed=0)
    results = [first, *run(env, actions_for(env.action_space, 2))]
    found = [
        v
        for r in results
        for v in (r[0], *r[-1].values(), env.unwrapped.state)
        if isinstance(v, np.ndarray)
    ]
    assert not any(np.shares_memory(a, b) for i, a in enumerate(found) for b in found[:i])
    assert len({id(result[-1]) for result in results}) == 3


def test_bad_input_changes_nothing(case):
    env, other = case.make().unwrapped, case.make().unwrapped
    env.reset(seed=0), other.reset(seed=0)
    high = env.action_space.high
    for action in (high * np.nan, high * np.inf, np.append(high, 0), "up", None):
        with pytest.raises(ValueError, match="action"):
            env.step(action)
    for options, cause in (
        ({"state": env.state * np.nan}, "state"),
        ({"state": [0]}, "state"),
        ({"start": 0}, "start"),
    ):
        with pytest.raises(ValueError, match=cause):
            env.reset(seed=9, options=options)
    assert data_equivalence(env.step((50 * high).tolist()), other.step(high), exact=True)
    assert data_equivalence(env.reset(), other.reset(), exact=True)


def test_unknown_keyword_is_named(case):
    with pytest.raises(TypeError, match="unexpected keyword argument 'torque'"):
        case.make(torque=3)


def test_picture_follows_the_state_and_outlives_other_envs(case):
    env, other = case.make(render_mode="rgb_array"), case.make(render_mode="human")
    env.reset(seed=0), other.reset(seed=0)
    first = env.render()
    other.close()
    run(env, [env.action_space.high] * 10)
    assert (first.shape, first.dtype) == ((480, 640, 3), np.uint8)
    assert (env.render()[50:] != first[50:]).any()


def test_dynamics_cannot_be_assigned_to_no_effect(case):
    env = case.make().unwrapped
    with pytest.raises(AttributeError):
        env.dynamics = env.dynamics


def test_an_env_that_is_unpickled_from_read_only_memory_steps(case):
    env, buffers = case.make(), []
    env.reset(seed=0)
    sent = pickle.dumps(env, 5, buffer_callback=buffers.append)
    other = pickle.loads(sent, buffers=[bytes(buffer) for buffer in buffers])
    action = env.action_space.sample()
    np.testing.assert_array_equal(other.step(action)[0], env.step(action)[0])

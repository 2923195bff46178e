"""The native vector env, against Gymnasium's own."""

import copy
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

from neuroenvs.envs.vector import DynamicsVectorEnv
from tests.cases import actions_for

pytestmark = pytest.mark.gymnasium


def assert_same(ours, theirs):
    """Arrays, or nested infos in the rows that their masks name."""
    if not isinstance(ours, dict):
        np.testing.assert_array_equal(np.stack(list(ours)), np.stack(list(theirs)))
        return
    assert ours.keys() == theirs.keys()
    for key, value in theirs.items():
        rows = theirs.get(f"_{key}", slice(None))
        assert_same(
            *((ours[key], value) if isinstance(value, dict) else (ours[key][rows], value[rows]))
        )


@pytest.mark.parametrize("mode", AutoresetMode)
def test_matches_sync_vector_env_when_episodes_end_at_different_times(case, mode):
    native = case.make_vec(3, max_episode_steps=5, autoreset_mode=mode)
    sync = case.make_vec(3, "sync", max_episode_steps=5, vector_kwargs={"autoreset_mode": mode})
    assert isinstance(native, DynamicsVectorEnv)
    assert native.autoreset_mode == native.metadata["autoreset_mode"] == mode

    def both(call):
        ours, theirs = call(native), call(sync)
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
        return ours

    both(lambda env: env.reset(seed=3))
    for t, actions in enumerate(actions_for(native.action_space, 16)):
        ended = both(lambda env, actions=actions: env.step(actions))[3]
        if t in (1, 2) or (mode == AutoresetMode.DISABLED and ended.any()):
            mask = ended if ended.any() else np.arange(3) == t
            both(lambda env, mask=mask: env.reset(options={"reset_mask": mask}))


def test_reset_restarts_the_step_count(case):
    env = case.make_vec(2, max_episode_steps=4)
    actions = actions_for(env.action_space, 4)
    env.reset(seed=0)
    env.step(actions[0])
    env.reset()
    assert [env.step(action)[3].all() for action in actions] == [False, False, False, True]


def test_one_bad_action_is_named_and_no_env_advances(case):
    env = case.make_vec(5)
    env.reset(seed=0)
    before, actions = env.state, env.action_space.sample()
    actions[3, 0] = np.nan
    with pytest.raises(ValueError, match="at index 3"):
        env.step(actions)
    np.testing.assert_array_equal(env.state, before)


def test_threads_and_copies_give_the_same_steps(case):
    one, two = case.make_vec(601), case.make_vec(601, threads=2)
    one.reset(seed=0), two.reset(seed=0)
    for actions in actions_for(one.action_space, 3):
        kept = one.step(actions)
        for pair in zip(kept, two.step(actions), strict=True):
            assert_same(*pair)
        two = copy.deepcopy(two)
    later = one.step(actions)
    assert not any(np.shares_memory(a, b) for a, b in zip(kept[:4], later[:4], strict=True))
    assert not any(np.shares_memory(kept[4][key], later[4][key]) for key in kept[4])


def test_renders_each_env_as_the_single_one_would(case):
    vector, single = case.make_vec(2, render_mode="rgb_array"), case.make(render_mode="rgb_array")
    vector.reset(seed=0), single.reset(seed=1)
    actions = vector.action_space.sample()
    vector.step(actions), single.step(actions[1])
    np.testing.assert_array_equal(vector.render()[1], single.render())


def test_no_time_limit_given_means_the_usual_one(case):
    native = case.make_vec(2, max_episode_steps=None, disable_env_checker=True)
    assert native.max_episode_steps == case.make(max_episode_steps=None).spec.max_episode_steps
    assert case.make_vec(2, max_episode_steps=-1).max_episode_steps is None


def test_limit_of_a_changed_spec_truncates():
    spec = replace(gym.spec("TrueBouncingBall-v0"), max_episode_steps=3)
    env = gym.make_vec(spec, 2, max_episode_steps=None)
    env.reset(seed=0)
    assert [env.step(np.zeros((2, 1)))[3].all() for _ in range(3)] == [False, False, True]


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_diverged_is_always_there_as_in_sync_vector_env(mode):
    wild = {"id": "TruePendulum-v0", "num_envs": 2, "mass": [1], "max_torque": 1e12}
    native = gym.make_vec(**wild, autoreset_mode=mode)
    sync = gym.make_vec(**wild, vectorization_mode="sync", vector_kwargs={"autoreset_mode": mode})
    assert native.reset(seed=0)[1]["diverged"].tolist() == [False, False]
    sync.reset(seed=0)
    for _ in range(3):
        *_, truncated, info = native.step(np.float32([[0], [1]]))
        assert_same(info, sync.step(np.float32([[0], [1]]))[4])
        assert info.get("final_info", info)["diverged"].tolist() == truncated.tolist()
    assert truncated.tolist() == [False, True]

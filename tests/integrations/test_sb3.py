import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from stable_baselines3.common.env_checker import check_env
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecMonitor

from neuroenvs.agents import MPCAgent
from neuroenvs.integrations.sb3 import NativeVecEnv
from tests.cases import actions_for


def test_checker(case):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", message=".*symmetric and normalized.*")  # A clone's.
        check_env(case.make())


def assert_steps_alike(ours, theirs, steps):
    ours.seed(3), theirs.seed(3)
    np.testing.assert_array_equal(ours.reset(), theirs.reset())
    for actions in actions_for(gym.vector.utils.batch_space(ours.action_space, 2), steps):
        (*results, infos), (*expected, their_infos) = ours.step(actions), theirs.step(actions)
        for pair in zip(results, expected, strict=True):
            np.testing.assert_allclose(*pair, rtol=1e-6)
        for info in their_infos:
            info.pop("episode", None)
        assert data_equivalence(list(infos), list(their_infos))
    assert infos[0]["TimeLimit.truncated"]
    assert "terminal_observation" in infos[0]


def test_adapter_matches_dummy_vec_env(case):
    ours = NativeVecEnv(case.id, 2, max_episode_steps=3, **case.keywords)
    assert_steps_alike(ours, DummyVecEnv([lambda: case.make(max_episode_steps=3)] * 2), 6)


def test_adapter_matches_subprocesses():
    theirs = make_vec_env("neuroenvs:NeuroPendulum-v0", 2, vec_env_cls=SubprocVecEnv)
    assert_steps_alike(NativeVecEnv("NeuroPendulum-v0", 2), theirs, 150)
    theirs.close()


def test_evaluate_policy_runs_the_agent_with_a_plan_for_each_env():
    agent = MPCAgent(gym.make("NeuroPendulum-v0"))
    env = VecMonitor(NativeVecEnv("TruePendulum-v0", 2, max_episode_steps=60))
    returns, _ = evaluate_policy(agent, env, 4, return_episode_rewards=True)
    assert returns == pytest.approx([np.mean(returns)] * 4, rel=0.3)
    assert min(returns) > -30  # Hanging still scores about −190.

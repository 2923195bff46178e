import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from stable_baselines3 import SAC, HerReplayBuffer
from stable_baselines3.common.env_checker import check_env
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecMonitor

from neuroenvs.agents import MPCAgent
from neuroenvs.integrations.sb3 import NativeVecEnv
from tests.cases import CASES, actions_for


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


def test_attributes_and_methods_match_dummy_vec_env():
    keywords = {"target": "random", "render_mode": "rgb_array"}
    ours = NativeVecEnv("TruePendulum-v0", 3, **keywords)
    theirs = DummyVecEnv([lambda: gym.make("TruePendulum-v0", **keywords)] * 3)
    for env in (ours, theirs):
        env.seed(1), env.reset()
    for call in (
        lambda env: env.get_attr("target"),
        lambda env: env.get_attr("state", [2, 0]),
        lambda env: env.get_attr("max_action", -1),
        lambda env: [own.bit_generator.seed_seq.entropy for own in env.get_attr("np_random")],
        lambda env: [env.has_attr(name) for name in ("target", "dynamics", "nothing")],
        lambda env: env.env_method("reset", seed=5, indices=1),
        lambda env: env.env_method("get_wrapper_attr", "state"),
        lambda env: env.env_method("render", indices=[1]),
    ):
        assert data_equivalence(call(ours), call(theirs))


def test_target_that_is_set_holds_across_resets():
    env, target = NativeVecEnv("TrueBouncingBall-v0", 2, max_episode_steps=2), [0.7, 0]
    env.reset()
    env.set_attr("target", target, indices=1)
    for _ in range(5):
        observations = env.step(np.zeros((2, 1)))[0]
        np.testing.assert_allclose(observations[:, 2], [1.5, 0.7])
    env.env_method("set_wrapper_attr", "target", target)
    np.testing.assert_allclose(env.reset()[:, 2], 0.7)
    np.testing.assert_array_equal(env.get_attr("target"), [target] * 2)


def test_no_set_attr_is_ignored():
    env = NativeVecEnv("TrueBouncingBall-v0", 2)
    env.reset()
    for name in ("gravity", "dt", "dynamics", "max_action", "state", "action_space"):
        with pytest.raises(AttributeError, match=f"{name} is fixed"):
            env.set_attr(name, 1.0)
    with pytest.raises(ValueError, match="name them all"):
        env.set_attr("max_episode_steps", 1, indices=0)
    env.set_attr("max_episode_steps", 1)
    assert env.step(np.zeros((2, 1)))[2].all()
    with pytest.warns(UserWarning, match="does not use 'stage'"):
        env.set_attr("stage", 1)
    env.set_attr("stage", 2, indices=[1])
    assert env.get_attr("stage") == [1, 2]


@pytest.mark.parametrize("native", [False, True])
def test_hindsight_replay_relabels_steps_with_the_users_reward(native):
    def near(x, u, goal):
        return -(np.abs(x - goal).max(axis=1) > 0.05).astype(float)

    task = {"goal_conditioned": True, "reward": near, "max_episode_steps": 10}
    case = CASES["NeuroPendulum"]
    check_env(case.make(**task).unwrapped)
    env = NativeVecEnv(case.id, 2, **task) if native else case.make(**task)
    sac = SAC("MultiInputPolicy", env, buffer_size=200, replay_buffer_class=HerReplayBuffer, seed=0)
    batch = sac.learn(104).replay_buffer.sample(200)
    goals = (batch.next_observations[key].numpy() for key in ("achieved_goal", "desired_goal"))
    np.testing.assert_array_equal(batch.rewards[:, 0], near(next(goals), None, next(goals)))
    assert 0.1 < -batch.rewards.mean() < 0.95

"""The native vector env in rsl_rl and skrl. Each has to learn which push on a ball is rewarded."""

import gymnasium as gym
import numpy as np
import torch
from rsl_rl.runners import OnPolicyRunner
from skrl.envs.wrappers.torch import wrap_env
from skrl.utils.runner.torch import Runner

from neuroenvs.integrations.rsl_rl import RslRlVecEnv

ID = "NeuroBouncingBall-v0"


def push(x, u, target):
    return -np.square(u[:, 0] - 2.5)


TASK = {"reward": push, "randomize": True, "history": 2, "max_episode_steps": 10}


def pushes(policy, observations):
    with torch.no_grad():
        return gym.make(ID).unwrapped.max_action * policy(observations).numpy()


def test_rsl_rl_learns_with_a_privileged_critic():
    torch.manual_seed(0)
    env, network = RslRlVecEnv(ID, 64, **TASK), {"class_name": "MLPModel", "hidden_dims": [16]}
    settings = {
        "algorithm": {"class_name": "PPO", "gamma": 0.1},
        "actor": network | {"distribution_cfg": {"class_name": "GaussianDistribution"}},
        "critic": network,
        "obs_groups": {"actor": ["policy"], "critic": ["policy", "privileged"]},
        "num_steps_per_env": 16,
        "save_interval": 100,
    }
    runner = OnPolicyRunner(env, settings)
    runner.learn(15, init_at_random_ep_len=True)
    found = pushes(runner.get_inference_policy(), env.get_observations())
    assert np.abs(found - 2.5).mean() < 0.8


def test_skrl_learns(tmp_path):
    env = wrap_env(gym.make_vec(ID, 64, autoreset_mode="SameStep", **TASK), verbose=False)
    network = [{"name": "net", "input": "OBSERVATIONS", "layers": [16], "activations": "tanh"}]
    settings = {
        "seed": 0,
        "models": {
            "separate": True,
            "policy": {"class": "GaussianMixin", "network": network, "output": "ACTIONS"},
            "value": {"class": "DeterministicMixin", "network": network, "output": "ONE"},
        },
        "memory": {"class": "RandomMemory", "memory_size": -1},
        "agent": {
            "class": "PPO",
            "rollouts": 16,
            "learning_rate": 0.01,
            "discount_factor": 0.1,
            "experiment": {"directory": tmp_path, "write_interval": 0, "checkpoint_interval": 0},
        },
        "trainer": {"class": "SequentialTrainer", "timesteps": 240, "disable_progressbar": True},
    }
    runner = Runner(env, settings)
    runner.run()
    policy = runner.agent.policy
    found = pushes(lambda seen: policy.compute({"observations": seen})[0], env.reset()[0])
    assert np.abs(found - 2.5).mean() < 0.8

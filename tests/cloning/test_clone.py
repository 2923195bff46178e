import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete

import neuroenvs
from neuroenvs.agents import MPCAgent, plan
from neuroenvs.tasks.learned import LearnedReturn
from neuroenvs.trust.pairs import episode
from tests.cases import CLONE, python


class Runaway(gym.Env):
    """A point that drifts from the middle ever faster, and is lost past ±1. Not registered."""

    observation_space = Box(-2.0, 2.0, (1,))
    action_space = Box(np.float32([-1]), np.float32([3]))

    def __init__(self, fault=None):
        self.fault, self.steps = fault, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.time = self.np_random.uniform(0.2, 0.4, 1).astype(np.float32), 0
        return self.x, {}

    def step(self, action):
        self.steps, self.time = self.steps + 1, self.time + 1
        if self.fault and self.steps > 40:
            return self.fault()
        self.x = (1.1 * self.x + 0.1 * (action - 1)).astype(np.float32)
        return self.x, 1 - abs(float(self.x[0])), bool(abs(self.x[0]) > 1), self.time >= 25, {}


class Corridor(gym.Env):
    """Moving costs a little, and only the far end pays."""

    observation_space, action_space = Box(0.0, 2.0, (1,)), Box(-1.0, 1.0, (1,))

    def reset(self, *, seed=None, options=None):
        self.x = np.float32([0])
        return self.x, {}

    def step(self, action):
        self.x = np.clip(self.x + 0.1 * action, 0, 2).astype(np.float32)
        won = bool(self.x[0] > 1)
        return self.x, 50 * won - 0.1 * float(action[0]) ** 2, won, False, {}


@pytest.fixture(scope="module")
def cloned(tmp_path_factory):
    original, path = Runaway(), tmp_path_factory.mktemp("clone") / "twin.safetensors"
    neuroenvs.clone(original, steps=1500, progress=False).save(path)
    return original, path


def test_clone_keeps_spaces_limit_starts_and_ending_within_its_budget(cloned):
    original, path = cloned
    env = gym.make("NeuroTwin-v0", twin=path)
    assert original.steps <= 1500
    assert (env.observation_space, env.action_space) == (
        Runaway.observation_space,
        Runaway.action_space,
    )
    assert env.spec.max_episode_steps == 25
    assert all(0.2 <= env.reset(seed=seed)[0] <= 0.4 for seed in range(20))
    for start, action, end in ((0.3, 0.0, 0.23), (0.95, 3.0, 1.245)):
        env.reset(options={"state": [start]})
        observation, reward, terminated, _, _ = env.step([action])
        np.testing.assert_allclose([*observation, reward], [end, 1 - end], atol=0.05)
        assert terminated == (end > 1)
    steps = list(episode(MPCAgent(env), Runaway(), seed=0))
    assert sum(step.reward for step in steps) > 23  # Of at most 25.


def test_sparse_prize_is_kept_whole_and_won():
    original = gym.wrappers.TimeLimit(Corridor(), 100)
    env = gym.make("NeuroTwin-v0", twin=neuroenvs.clone(original, steps=500, progress=False))
    for where in (env, original):
        assert 48 < sum(step.reward for step in episode(MPCAgent(env), where, seed=0)) < 50.5


def test_one_step_env_that_scales_its_action_in_place_and_pays_an_array():
    class Throw(Corridor):
        def step(self, action):
            action *= 0.25
            return self.x + 1 + action, action.copy(), True, False, {}

    twin = neuroenvs.clone(gym.wrappers.TimeLimit(Throw(), 7), steps=300, progress=False)
    env = gym.make("NeuroTwin-v0", twin=twin)
    env.reset(seed=0)
    observation, reward, terminated, _, _ = env.step([0.8])
    np.testing.assert_allclose([*observation, reward], [1.2, 0.2], atol=0.03)
    assert terminated
    assert env.spec.max_episode_steps == 7


def test_slopes_of_the_learned_return_match_differences():
    outputs, actions = np.random.default_rng(0).normal(size=(6, 4)), np.zeros((6, 1))
    objective = LearnedReturn(np.ones(2), np.array([0.3, 0.1]), np.ones(1), prize=7.0)
    nudges = 1e-6 * np.eye(outputs.size).reshape(-1, *outputs.shape)
    up, down = (objective.costs(outputs + sign * nudges, actions) for sign in (1, -1))
    slopes = objective.expand(outputs, actions).by_output
    np.testing.assert_allclose(slopes.ravel(), (up - down) / 2e-6, atol=1e-6)


def test_stored_clone_serves_torch_and_plans_in_a_process_without_the_original():
    twin = neuroenvs.load(CLONE)
    assert plan(twin, [-1, 0, 0], [np.cos(2.5), np.sin(2.5), 0], 40).converged
    assert neuroenvs.as_torch(twin)(torch.zeros(5, 3) + 0.7, torch.zeros(5, 1)).shape == (5, 3)
    code = (
        "import sys, gymnasium as gym, neuroenvs; del gym.registry['Pendulum-v1'];"
        "env = gym.make('NeuroTwin-v0', twin=sys.argv[1]); env.reset(); env.step([1]);"
        "print([name for name in sys.modules if 'classic_control' in name])"
    )
    assert python(code, CLONE).strip() == "[]"


@pytest.mark.parametrize(
    "space", [Discrete(3), Dict(x=Box(0, 1)), Box(0, 255, (64, 64, 3), np.uint8)], ids=str
)
def test_unsupported_spaces_are_refused_at_once(space):
    env = Runaway()
    env.observation_space = space
    with pytest.raises(ValueError, match="must be a Box"):
        neuroenvs.clone(env)
    assert not env.steps


@pytest.mark.parametrize(
    ("fault", "cause"),
    [(lambda: 1 / 0, "ZeroDivisionError"), (lambda: ([np.nan], 0.0, False, False, {}), "NaN")],
)
def test_failing_original_keeps_the_data_so_far(fault, cause):
    with pytest.raises(neuroenvs.CollectionError, match=f"after 40 steps.*{cause}") as error:
        neuroenvs.clone(Runaway(fault), progress=False)
    assert error.value.data.steps == 40


@pytest.mark.filterwarnings("ignore:this twin is unusable")
def test_smallest_budget_gives_a_twin_that_is_not_called_good():
    assert neuroenvs.clone("Pendulum-v1", 200, progress=False).verdict in ("doubtful", "unusable")

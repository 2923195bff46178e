"""A clone's verdict counts its returns, its endings are the original's, and no step is lost."""

import warnings
from contextlib import suppress
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch

import neuroenvs
from neuroenvs.cloning.retasking import OwnTask
from neuroenvs.cloning.truncation import explained
from neuroenvs.trust.returns import exploitation
from tests.cases import python
from tests.cloning.envs import Gusts, Rail
from tests.cloning.test_clone import clone


@pytest.fixture(scope="module")
def twin():
    return clone(Rail(), 600)


def test_it_truncates_where_the_original_does_and_at_no_time(twin):
    env = gym.make("NeuroTwin-v0", twin=twin)
    assert (env.spec.max_episode_steps, env.metadata["render_fps"]) == (None, 50)
    env.reset(options={"state": [0.95]})
    _, reward, terminated, truncated, info = env.step([0.5])
    assert (terminated, truncated, info["reason"]) == (False, True, "")
    assert reward == pytest.approx(-(1.1**2), abs=0.3)


@pytest.mark.parametrize("limit", [None, 15])
def test_a_time_limit_is_told_from_leaving_a_box(limit):
    env = gym.wrappers.TimeLimit(Rail(), limit) if limit else Rail()
    data = neuroenvs.collect(env, 1000)
    steps, extent = explained(data, range(len(data.actions) - 1))
    assert steps == limit
    np.testing.assert_allclose(extent, [[-1], [1]], atol=0.05)


def test_its_vector_env_serves_torch(twin):
    envs = gym.wrappers.vector.NumpyToTorch(gym.make_vec("NeuroTwin-v0", 2, twin=twin))
    envs.reset(seed=0)
    observations, *_, info = envs.step(torch.zeros(2, 1))
    assert isinstance(observations, torch.Tensor)
    assert list(info["reason"]) == ["", ""]


def test_the_returns_in_the_verdict_are_those_of_the_finished_policy(twin):
    x, u, rewards = twin.data.states[-1], twin.data.actions[-1], twin.data.rewards[-1]
    np.testing.assert_allclose(u, twin.policy(x[:-1]), atol=1e-6)
    assert (twin.data.steps, len(u)) == (600, 60)
    assert twin.card.errors["returns"]["real"] == pytest.approx(rewards.sum())
    assert any("is promised a return" in reason for reason in twin.reasons)


def test_a_new_policy_is_tried_too_and_has_to_keep_its_gain(twin):
    tried = twin.card.errors["challenge"]
    assert any(f"is promised {tried['promised']:.4g}" in reason for reason in twin.reasons)
    for real, verdict in ((950, "good"), (700, "doubtful"), (1400, "doubtful")):
        (found,) = exploitation({"promised": 1000, "real": real, "random": -100, "chance": 10})
        assert found.verdict == verdict


def test_the_users_reward_and_endings_take_the_place_of_the_originals():
    task = OwnTask(lambda x, u, _: x[:, 0] - u[:, 0], lambda x: x[:, 0] > 0.6)
    live = neuroenvs.collect(task.wrapped(Rail()), 200)
    for data in (live, task.relabelled(neuroenvs.collect(Rail(), 200))):
        (_, u, x), ended = data.transitions(), np.concatenate(data.terminations)
        np.testing.assert_allclose(np.concatenate(data.rewards), (x - u)[:, 0], atol=1e-6)
        np.testing.assert_array_equal(ended, x[:, 0] > 0.6)
        assert ended.sum() == sum(own[-1] for own in data.terminations) > 0
    with pytest.raises(TypeError, match="reward must be a function"):
        clone(Rail(), reward=1)


def test_a_promise_of_twice_the_return_is_not_good():
    class Calm(Gusts):
        def __init__(self, cost=1):
            super().__init__(wind=0)
            self.cost = cost

        def step(self, action):
            x, reward, *rest = super().step(action)
            return x, reward * (self.cost if abs(x[0]) < 0.02 else 1), *rest

    twin = clone(neuroenvs.collect(Calm(), 2000))
    assert any("never run on the original" in reason for reason in twin.reasons)
    kept, broken = (neuroenvs.evaluate(twin, Calm(cost), horizon=5) for cost in (1, 2.5))
    assert (kept.verdict, broken.verdict) == ("good", "doubtful")
    assert "is promised a return" in broken.reasons[0]


def test_steps_before_the_first_clone_are_kept_and_used(tmp_path):
    path = tmp_path / "twin.safetensors"
    with pytest.raises(KeyboardInterrupt) as error:
        clone(Rail(stop=71), 300, checkpoint=path)
    assert error.value.data.steps == 70
    with pytest.raises(ValueError, match="steps of another env"):
        clone(Gusts(), 300, checkpoint=path)
    twin = clone(rail := Rail(), 300, checkpoint=path)
    assert (rail.steps, twin.data.steps) == (230, 300)
    np.testing.assert_array_equal(twin.data.states[0], error.value.data.states[0])
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("unspent", [0, 100])
def test_another_sources_checkpoint_is_neither_used_nor_replaced(twin, unspent, tmp_path):
    replace(twin, unspent=unspent).save(path := tmp_path / "twin.safetensors")
    before = path.read_bytes()
    for other in (Gusts(), "Pendulum-v1", neuroenvs.collect(Rail(), 300, seed=1)):
        with pytest.raises(ValueError, match="clone of another source"):
            clone(other, checkpoint=path)
    assert path.read_bytes() == before


def test_a_checkpoint_of_another_reward_is_refused(tmp_path):
    path, own = tmp_path / "twin.safetensors", {"reward": lambda x, u, _: x[:, 0] - u[:, 0]}
    others = {"reward": lambda x, u, _: x[:, 0]}, {"terminated": lambda x: x[:, 0] > 9}, {}
    for stop, message in ((71, "steps of another env or task"), (100, "rewards or endings")):
        with suppress(KeyboardInterrupt), warnings.catch_warnings(action="ignore"):
            clone(Rail(stop=stop), 300, checkpoint=path, **own)
        for other in others:
            with pytest.raises(ValueError, match=message):
                clone(Rail(), 300, checkpoint=path, **other)
    assert clone(rail := Rail(), 300, checkpoint=path, **own).data.steps == 300 > 2 * rail.steps


def test_workers_for_a_slow_env_do_not_run_the_script_again(tmp_path):
    (tmp_path / "user.py").write_text("""
import multiprocessing, time
import gymnasium as gym
from gymnasium.envs.classic_control import PendulumEnv
from neuroenvs.cloning.retasking import OwnTask
from neuroenvs.cloning.sources import opened
multiprocessing.set_start_method("spawn", force=True)
print("run", flush=True)
class Slow(PendulumEnv):
    def step(self, action):
        time.sleep(0.002)
        return super().step(action)
gym.register("Slow-v0", Slow)
with opened("Slow-v0", 0, OwnTask(None, None)) as (env, _, _):
    env.reset(seed=0)
""")
    code = "import runpy; runpy.run_path('user.py', run_name='__main__')"
    assert python(code, cwd=tmp_path).split() == ["run"]

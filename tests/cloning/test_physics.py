"""The clone of a generated creature, whose observation clips its velocities."""

import gymnasium as gym
import mujoco
import numpy as np
import pytest
import torch

import neuroenvs
from neuroenvs.cloning.learner import Experience, Learner
from neuroenvs.cloning.rewards import sparse_fit
from neuroenvs.robots.write import robot_file
from tests.cloning.test_clone import clone
from tests.creatures import creature, has_tree

SEED, KEYWORDS = 3, {"joints": 3, "clip": 6.0}


@pytest.mark.slow
def test_a_creature_is_cloned_by_its_physics(tmp_path):
    env, saved = creature(SEED, **KEYWORDS), tmp_path / "twin.safetensors"
    clone(neuroenvs.collect(gym.wrappers.TimeLimit(env, 25), 1000)).save(saved)
    twin = neuroenvs.load(saved)
    assert has_tree(twin.body.arrangement, twin.body.walker.parents, env)
    assert all(words in " ".join(twin.reasons) for words in ("physics clone", "clips a velocity"))
    assert "dx/dt" in twin.equations()

    # Its hidden state carries what the observation clips, so a run stays close to the original.
    runs = neuroenvs.collect(gym.wrappers.TimeLimit(env, 8), 160, seed=1)
    states, actions = np.array(runs.states), np.array(runs.actions)
    assert (np.abs(states) == 6).any(axis=2).mean() > 0.05
    out = twin.outputs(twin.completed(states[:, 0]), actions)
    assert np.median(np.abs(out[..., :11] - states[:, 1:])[:, -1] / states.std(axis=(0, 1))) < 0.05
    assert np.median(np.abs(out[..., -2] - runs.rewards)) < 0.05 * np.std(runs.rewards)

    envs = gym.make_vec(
        "NeuroTwin-v0", 2, twin=twin, randomize={"mass": (0.5, 2)}, render_mode="rgb_array"
    )
    envs.reset(seed=0, options={"state": states[0, 3]})
    first, second = envs.step(np.ones((2, 3)))[0]
    assert first in env.observation_space
    assert np.abs(first - second).max() > 0.01
    assert np.ptp(envs.render()[0][100:400]) > 100
    found = neuroenvs.as_torch(twin)(torch.tensor(states[:, 0]), torch.tensor(actions[:, 0]))
    np.testing.assert_allclose(found, out[:, 0, : twin.spec.states])

    # Early in a run its policies explore past the data, as online cloning has them do.
    learner = Learner(known := Experience.of(twin), twin, 0, "cpu", int)
    assert learner.challenger(known, 60, np.float64(0.5), int)(first) in env.action_space

    model = mujoco.MjModel.from_xml_string(robot_file(twin, ".xml")[0])
    data = mujoco.MjData(model)
    data.qpos[1:], data.qvel[:] = np.split(states[0, 0], [5])
    for data.ctrl[:] in actions[0]:
        mujoco.mj_step(model, data, round(twin.dt / model.opt.timestep))
    np.testing.assert_allclose(data.qpos[1:], states[0, -1, :5], atol=0.05)


@pytest.mark.parametrize("seed", range(5))
def test_a_reward_of_a_few_terms_is_found_among_many_despite_wrong_rows(seed):
    rng = np.random.default_rng(seed)
    terms, weights = rng.normal(size=(500, 40)) * rng.uniform(0.1, 10, 40), np.zeros(40)
    terms[:, 0], own = 1, [0, *rng.choice(range(1, 40), 4, replace=False)]
    weights[own] = rng.uniform(0.1, 1, 5) / np.abs(terms[:, own]).mean(axis=0)
    rewards = terms @ weights + (rng.random(500) < 0.02) * rng.normal(size=500)
    np.testing.assert_allclose(sparse_fit(terms, rewards), weights, rtol=0.01, atol=1e-3)

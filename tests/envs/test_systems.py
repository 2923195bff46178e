from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

import neuroenvs
from neuroenvs.agents import plan
from neuroenvs.envs.assembly import SHIPPED
from neuroenvs.envs.registration import SYSTEMS
from tests.cases import CLONE, LOG_TWIN, actions_for
from tests.robots import robot
from tests.trees import exact_twin


@pytest.mark.parametrize("system", SYSTEMS)
def test_a_pair_differs_only_in_its_dynamics(system):
    true, neural = (gym.make(f"{kind}{system}-v0", target="random") for kind in ("True", "Neuro"))
    assert (true.observation_space, true.action_space) == (
        neural.observation_space,
        neural.action_space,
    )
    np.testing.assert_array_equal(true.reset(seed=4)[0], neural.reset(seed=4)[0])
    touched = False
    for action in actions_for(true.action_space, 40):
        ours, theirs = neural.step(action), true.step(action)
        np.testing.assert_allclose(np.append(*ours[:2]), np.append(*theirs[:2]), atol=0.01)
        assert np.array_equal(ours[4].get("contact"), theirs[4].get("contact"))
        touched |= np.any(ours[4].get("contact"))
    assert touched == (system in ("BouncingBall", "Cradle", "Block"))


def test_target_comes_from_the_keyword_the_options_or_chance():
    goal = [1, 2, 3, 0, 0, 0]
    env = gym.make("TruePendulum-v0", target=goal).unwrapped
    info = env.reset(options={"state": [1 + 2 * np.pi, 2, 3, 0.03, 0, 0]})[1]
    assert (info["distance"], info["is_success"]) == (pytest.approx(0.03), True)
    assert not env.reset(options={"state": goal, "target": np.zeros(6)})[1]["is_success"]
    env.reset()
    assert env.target.tolist() == goal
    env = gym.make("TruePendulum-v0", target="random").unwrapped
    assert len({env.reset(seed=seed) and env.target[0] for seed in (0, None, None)}) == 3


def test_action_one_is_max_action_in_physical_units():
    env = gym.make("TruePendulum-v0", preset="nonuniform").unwrapped
    env.reset(seed=0)
    np.testing.assert_allclose(env.max_action, 1.2 * np.array([40, 41.25, 20]))
    expected = env.dynamics.step(env.state, env.max_action * [1, -0.5, 0])
    env.step([1, -0.5, 0])
    np.testing.assert_array_equal(env.state, expected)


def test_leaving_the_data_is_flagged_and_divergence_ends_the_episode():
    env = gym.make("NeuroTwin-v0", twin=LOG_TWIN, max_action=1e12)
    assert not env.reset(seed=0)[1]["out_of_distribution"]
    assert env.reset(options={"state": [0, 0, 60, 0]})[1]["out_of_distribution"]
    for _ in range(5):
        observation, reward, _, truncated, info = env.step([1, -1])
        assert observation in env.observation_space
        assert np.isfinite(reward)
        if truncated:
            break
    assert info["diverged"] is True


@pytest.mark.parametrize("picture", ["relative", "absolute", "traces"])
def test_own_twin_has_each_picture_and_limits_from_its_data(picture):
    env = gym.make("NeuroTwin-v0", twin=LOG_TWIN, picture=picture, render_mode="rgb_array")
    env.reset(options={"state": [1, 1, 0, 0]})
    assert env.render().std() > 5
    np.testing.assert_allclose(env.unwrapped.max_action, [3, 0.8], rtol=0.05)


def test_a_trees_starts_and_targets_keep_to_its_limits():
    twin = exact_twin(robot("arm", 1, 3))
    twin = replace(twin, body=replace(twin.tree, limits=np.outer([0.02, 0.1], np.ones(3))))
    env = gym.make("NeuroTwin-v0", twin=twin).unwrapped
    for seed in range(20):
        env.reset(seed=seed, options={"target": "random"} if seed else None)
        np.testing.assert_array_less(np.abs(np.r_[env.state[:3], env.target[:3]] - 0.06), 0.04001)


@pytest.mark.parametrize(
    ("env_id", "keywords", "cause"),
    [
        ("NeuroPendulum-v0", {"mass": [1, 2]}, "neuroenvs fit --env TruePendulum-v0 --set"),
        ("NeuroCradle-v0", {"balls": 3}, "--set balls=3"),
        ("NeuroCradle-v0", {"twin": str(SHIPPED / "bouncingball.safetensors")}, "another system"),
        (
            "NeuroBouncingBall-v0",
            {"twin": str(SHIPPED / "bouncingball.safetensors"), "dt": 1},
            "dt",
        ),
        ("NeuroTwin-v0", {}, "twin=path"),
        ("NeuroTwin-v0", {"twin": LOG_TWIN, "dt": 0.5}, "another dt"),
        ("NeuroTwin-v0", {"twin": CLONE, "target": [0, 0, 0]}, "no target"),
        ("TruePendulum-v0", {"target": [0, 0]}, "target"),
        ("TruePendulum-v0", {"max_torque": -1}, "max_torque"),
        ("NeuroTwin-v0", {"twin": LOG_TWIN, "picture": "skeleton"}, "rigid tree"),
        ("NeuroArm-v0", {"payload": 1}, "--set payload=1"),
        ("TrueArm-v0", {"payload": -1}, "payload"),
        ("TrueArm-v0", {"max_torque": [1, 2]}, "max_torque"),
        ("TrueCradle-v0", {"balls": 17}, "balls"),
    ],
)
def test_bad_keywords_are_named(env_id, keywords, cause):
    with pytest.raises(ValueError, match=cause):
        gym.make(env_id, **keywords)


@pytest.mark.parametrize("kind", ["True", "Neuro"])
@pytest.mark.parametrize(
    ("system", "state", "cause"),
    [("BouncingBall", [-0.1, 0], "below the floor"), ("Cradle", [0.2, 0, 0, 0], "overlapping")],
)
def test_impossible_start_is_refused(kind, system, state, cause):
    with pytest.raises(ValueError, match=cause):
        gym.make(f"{kind}{system}-v0").reset(options={"state": state})


def test_users_own_dynamics_needs_only_simulate():
    class Drift(neuroenvs.Dynamics):
        spec = neuroenvs.Spec(states=1, actions=1, dt=1.0)

        def simulate(self, starts, actions, out):
            out[:] = starts[:, None] + 2 * actions.cumsum(axis=1)

    np.testing.assert_allclose(np.ravel(Drift().linearize([3], [1])), [1, 2])
    assert plan(Drift(), [0], [1], 2, 1, cautious=True).converged


@pytest.mark.parametrize(("twin", "usual"), [(LOG_TWIN, 150), (CLONE, 200)])
@pytest.mark.parametrize("limit", [None, 20, 250])
def test_a_given_time_limit_replaces_the_twins_own(twin, usual, limit, monkeypatch):
    make = gym.make
    monkeypatch.setattr(gym, "make", lambda *given, **keywords: make(*given, **keywords))
    env = gym.make("NeuroTwin-v0", twin=twin, max_episode_steps=limit)
    for made in (env, gym.make(env.spec)):
        made.reset(seed=0)
        ends = [made.step(np.zeros(made.action_space.shape))[3] for _ in range(limit or usual)]
        assert ends.index(True) + 1 == made.spec.max_episode_steps == (limit or usual)


@pytest.mark.parametrize("mode", ["sync", "vector_entry_point"])
def test_one_twins_time_limit_does_not_pass_to_the_next(mode):
    assert gym.make("NeuroTwin-v0", twin=CLONE, max_episode_steps=-1).spec.max_episode_steps is None
    envs = gym.make_vec("NeuroTwin-v0", 1, mode, twin=LOG_TWIN)
    envs.reset(seed=0)
    assert [envs.step(np.zeros((1, 2)))[3][0] for _ in range(150)].index(True) == 149

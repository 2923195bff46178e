"""The keywords that every id takes: the user's task, a real machine's flaws, and pictures."""

import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence

import neuroenvs
from neuroenvs.agents import MPCAgent
from tests.cases import CASES, actions_for, fit, noisy

PENDULUM = CASES["TruePendulum"]


def height(x, u, target):
    return -np.cos(x[:, 0]) - np.square(u).sum(axis=1)


def swung(x):
    return np.abs(x[:, 0]) > 0.3


def tilted(rng, n):
    return np.column_stack([rng.uniform(0.1, 0.2, n), np.zeros((n, 5))])


KEYWORDS = {
    "task": {"reward": height, "terminated": swung, "starts": tilted},
    "goals": {"goal_conditioned": True},
    "positions": {"observe": "positions", "history": 3},
    "history": {"history": 2},
    "delay": {"delay": (0, 2)},
    "noise": {"noise": 0.01},
    "factors": {"randomize": {"mass": (0.8, 1.2), "damping": (0.5, 2)}},
    "picture": {"render_mode": "rgb_array", "width": 84, "height": 60, "overlay": False},
}
MACHINE = {"observe": "positions", "history": 3, "delay": (0, 2), "noise": 0.01}


def run(env, steps=8, seed=0):
    found = [env.reset(seed=seed)[0]]
    return found + [env.step(u)[:4] for u in actions_for(env.action_space, steps)]


@pytest.mark.gymnasium
@pytest.mark.filterwarnings("ignore:.*(infinity|normalized)")
@pytest.mark.parametrize("keywords", KEYWORDS.values(), ids=KEYWORDS)
def test_gymnasiums_checker_passes(keywords):
    check_env(PENDULUM.make(**keywords).unwrapped, skip_render_check="render_mode" not in keywords)


def test_every_id_takes_a_machines_flaws_and_steps_as_its_single_envs(case):
    keywords = {"delay": (0, 2)} if case is CASES["clone"] else MACHINE
    keywords = keywords | {"max_episode_steps": 3}
    native, sync = (run(case.make_vec(3, mode, **keywords)) for mode in (None, "sync"))
    for ours, theirs in zip(native[1:], sync[1:], strict=True):
        for a, b in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(a, b, atol=2e-4)


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith("Neuro")])
def test_drawn_twins_step_as_those_with_their_parameters(name):
    envs = CASES[name].make_vec(3, randomize=True)
    envs.reset(seed=0)
    x, values, twin = envs.state, envs.parameters, envs.dynamics
    envs.step(actions := actions_for(envs.action_space, 1)[0])
    assert any(np.ptp(each) for each in values.values())
    for i in range(3):
        own = twin.with_parameters({key: each[i] for key, each in values.items()})
        np.testing.assert_allclose(
            envs.state[i], own.step(x[i], actions[i] * envs.max_action), atol=1e-5
        )


def test_a_drawn_truth_is_the_one_with_those_keywords_and_is_drawn_again_at_each_reset():
    envs = PENDULUM.make_vec(4, randomize={"mass": (0.5, 2)}, max_episode_steps=1)
    envs.reset(seed=0)
    x, masses = envs.state, np.column_stack([v for k, v in envs.parameters.items() if "mass" in k])
    envs.step(np.ones((4, 3)))
    assert len(np.unique(masses)) == 12
    assert 0.5 <= masses.min() < masses.max() <= 2
    for start, mass, end in zip(x, masses, envs.state, strict=True):
        own = PENDULUM.make(mass=mass).unwrapped.dynamics
        np.testing.assert_allclose(end, own.step(start, envs.max_action), atol=1e-5)
    envs.step(np.ones((4, 3)))
    assert not np.isin(next(iter(envs.parameters.values())), masses).any()


def test_a_drawn_model_that_diverges_ends_its_own_episode_alone():
    envs = PENDULUM.make_vec(64, randomize={"damping": (1, 1e6)})
    envs.reset(seed=0)
    envs._simulation["own damping"][5] = np.nan
    _, rewards, _, truncated, info = envs.step(np.zeros((64, 3)))
    assert truncated[5]
    assert info["diverged"][5]
    assert np.isfinite(rewards).all()
    assert not truncated.all()


def test_the_users_functions_see_physical_states_after_the_step():
    envs = PENDULUM.make_vec(16, **KEYWORDS["task"])
    envs.reset(seed=0)
    assert (np.abs(envs.state[:, 0] - 0.15) <= 0.05).all()
    actions = np.linspace(-1, 1, 16)[:, None] * [1, 0, 0]
    for _ in range(10):
        _, rewards, terminated, _, _ = envs.step(actions)
        if terminated.any():
            break
    np.testing.assert_allclose(rewards, height(envs.state, actions * envs.max_action, None))
    np.testing.assert_allclose(rewards, envs.reward_of(envs.state, actions * envs.max_action))
    assert terminated.tolist() == swung(envs.state).tolist()
    assert 0 < terminated.sum() < 16


def test_a_delay_holds_each_envs_actions_for_its_own_whole_steps():
    envs = PENDULUM.make_vec(64, delay=(1, 3))
    envs.reset(seed=0, options={"state": np.zeros(6)})
    resting = sum(
        (envs.step(np.ones((64, 3))), ~envs.state.any(axis=1))[1].astype(int) for _ in range(5)
    )
    assert set(resting) == {1, 2, 3}


def test_a_history_is_what_the_public_function_makes_of_the_readings():
    env = PENDULUM.make(observe="positions", history=3).unwrapped
    env.reset(seed=0)
    readings, actions = [env.state[:3]], actions_for(env.action_space, 5)
    for count, action in enumerate(actions, 1):
        seen = env.step(action)[0]
        readings.append(env.state[:3])
        made = env.observation_of(readings, np.array(actions[:count]) * env.max_action)
        np.testing.assert_allclose(made, seen, atol=1e-6)
    np.testing.assert_allclose(seen[[0, 6, 12]], np.sin(readings[:-4:-1])[:, 0], atol=1e-6)


def test_noise_is_white_and_of_the_size_given_and_leaves_the_state_alone():
    envs = CASES["TrueArm"].make_vec(512, observe="positions", noise=0.02, gravity=0.0)
    envs.reset(seed=0, options={"state": np.zeros(12)})
    seen = 1.5 * np.array([envs.step(np.zeros((512, 6)))[0][:, :6] for _ in range(20)])
    assert not envs.state.any()
    assert seen.std() == pytest.approx(0.02, rel=0.02)
    for axis in range(3):
        assert abs(np.mean(seen * np.roll(seen, 1, axis))) < 0.02 * seen.var()


def test_the_noise_of_a_twin_is_that_of_its_log():
    env = PENDULUM.make(length=[1.0])
    twin = fit(noisy(neuroenvs.collect(env, 900, seed=0), [0.01, 0.05]), "lagrangian")
    envs = gym.make_vec("NeuroTwin-v0", 2048, twin=twin, noise=True)
    seen = envs.reset(seed=0, options={"state": np.zeros(2)})[0]
    states = np.array([envs.task.decode(row)[0] for row in seen.astype(float)])
    np.testing.assert_allclose(states.std(axis=0), [0.01, 0.05], rtol=0.25)


@pytest.mark.parametrize("size", [None, 3])
def test_a_restored_or_pickled_env_goes_on_the_same_way_through_resets(size):
    keywords = MACHINE | KEYWORDS["factors"] | KEYWORDS["task"]
    env = (PENDULUM.make_vec(size, **keywords) if size else PENDULUM.make(**keywords)).unwrapped
    run(env, 2)

    def onward(env):
        found = [env.step(u)[:4] for u in actions_for(env.action_space, 12)]
        return [*found, env.reset()[0], env.parameters]

    state, copy = env.get_state(), pickle.loads(pickle.dumps(env))
    first = onward(env)
    env.set_state(state)
    assert data_equivalence(first, onward(env), exact=True)
    assert data_equivalence(first, onward(copy), exact=True)
    with pytest.raises(ValueError, match="same keywords"):
        PENDULUM.make().unwrapped.set_state(state)


def test_the_goal_form_gives_the_reward_that_it_computes():
    env = PENDULUM.make(goal_conditioned=True).unwrapped
    steps = run(env)[1:]
    goals = [
        np.array([seen[key] for seen, *_ in steps]) for key in ("achieved_goal", "desired_goal")
    ]
    np.testing.assert_allclose(env.compute_reward(*goals, None), [step[1] for step in steps])
    np.testing.assert_array_equal([goals[0][-1], goals[1][-1]], [env.state, env.target])


def test_the_agent_reaches_a_target_from_positions_alone():
    keywords = {"observe": "positions", "history": 2}
    agent, env = MPCAgent(CASES["NeuroPendulum"].make(**keywords)), PENDULUM.make(**keywords)
    observation, info = env.reset(seed=0)
    for _ in range(80):
        observation, *_, info = env.step(agent.act(observation))
    assert info["is_success"]


def test_a_small_picture_has_its_size_and_shows_the_motion_alone(case):
    env = case.make(render_mode="rgb_array", width=96, height=84, overlay=False)
    env.reset(seed=0)
    first = env.render()
    for _ in range(10):
        env.step(np.ones(env.action_space.shape, np.float32))
    assert first.shape == (84, 96, 3)
    assert (first != env.render()).any()


def test_two_envs_share_the_window_side_by_side():
    import pygame

    envs = [CASES[name].make(render_mode="human", width=90, height=60) for name in CASES][:2]
    for env in envs:
        env.reset(seed=0)
    screen = pygame.surfarray.array3d(pygame.display.get_surface()).swapaxes(0, 1)
    np.testing.assert_array_equal(screen, np.hstack([env.unwrapped._picture(0) for env in envs]))
    for env in envs:
        env.close()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"reward": lambda x, u, goal: x}, r"reward function '<lambda>' must return shape \(2,\)"),
        ({"reward": lambda x, u, goal: np.full(2, np.nan)}, "reward function .* returned nan"),
        ({"terminated": lambda x: True}, "terminated function"),
        ({"starts": lambda rng, n: np.zeros(n)}, r"starts function .* \(2, 6\)"),
        ({"reward": 1.0}, "reward must be a function"),
        ({"randomize": True}, "a true system has none"),
        ({"randomize": {"weight": (1, 2)}}, "no parameter 'weight': the kinds are mass"),
        ({"randomize": {"mass": (-1, 2)}}, "bounds are 0"),
        ({"randomize": {"mass": (2, 1)}}, "least factor first"),
        ({"delay": (2, 1)}, "delay must be"),
        ({"delay": 0.5}, "delay must be"),
        ({"noise": [1, 2]}, "noise must"),
        ({"observe": "speeds"}, "observe must"),
        ({"width": 10**6}, "width must"),
        ({"real_time": True}, "needs plant"),
    ],
)
def test_bad_keywords_are_named(keywords, message):
    with pytest.raises((ValueError, TypeError), match=message):
        run(PENDULUM.make_vec(2, **keywords))


def test_a_reward_never_gets_an_action_that_was_not_given():
    envs = PENDULUM.make_vec(2, max_episode_steps=1, reward=lambda x, u, goal: 1 / u[:, 0])
    envs.reset(seed=0)
    found = [envs.step(np.ones((2, 3)))[1][0] for _ in range(3)]
    np.testing.assert_allclose(found, np.array([1, 0, 1]) / envs.max_action[0])

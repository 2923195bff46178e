"""The agent plans on the twin, and is scored on the true system."""

import gymnasium as gym
import numpy as np
import pytest

import neuroenvs
from neuroenvs.agents import Cost, MPCAgent, plan
from neuroenvs.agents.search import PLANNERS
from tests.cases import LOG_TWIN, PRESETS
from tests.episodes import UPRIGHT, distances
from tests.trees import arm_twin


@pytest.mark.parametrize("seed", range(3))
def test_random_target_is_reached_and_held(seed):
    assert distances("Pendulum", {"target": "random"}, seed)[-30:].max() < 0.05


@pytest.mark.parametrize("preset", PRESETS)
def test_papers_task_in_closed_loop(preset):
    assert distances("Pendulum", {"preset": preset, "max_torque": 10}, arrive_at=150)[-1] < 0.01


def test_swing_up_arrives_on_time_and_stays():
    run = distances("Pendulum", {"max_torque": 10, "target": UPRIGHT}, steps=250, arrive_at=150)
    assert run[149:].max() < 0.05


def test_underactuated_chain_is_held_for_long_after_its_swing_up():
    acrobot = {"mass": [1, 1], "coupling": "joint", "max_torque": [0, 20]}
    env = gym.make("TruePendulum-v0", **acrobot, target=[np.pi, np.pi, 0, 0]).unwrapped
    agent, observation, found = MPCAgent(env, arrive_at=150), env.reset(seed=0)[0], []
    for _ in range(300):
        observation, *_, info = env.step(agent.act(observation))
        found.append(info["distance"])
    assert max(found[149:]) < 0.05


@pytest.mark.parametrize("system", ["BouncingBall", "Cradle"])
def test_contact_tasks_through_impacts(system):
    assert distances(system, {}, arrive_at=150)[-1] < 0.05


@pytest.mark.parametrize("method", PLANNERS)
def test_each_method_copes_with_noise_and_a_push(method):
    run = distances("Pendulum", {}, steps=110, noise=0.005, push_at=50, method=method)
    assert run[50] > 1
    assert run[-20:].mean() < (0.5 if method == "mppi" else 0.1)


@pytest.mark.parametrize("method", ["auto", "shooting", "mppi"])
def test_arm_is_held_at_a_random_target_against_gravity(method):
    run = distances("Arm", {"target": "random"}, steps=70, twin=arm_twin(), method=method)
    assert run[-1] < (0.25 * run[0] if method == "mppi" else 0.005)


@pytest.mark.parametrize("method", PLANNERS)
def test_arm_follows_an_open_loop_plan(method):
    env = gym.make("TrueArm-v0").unwrapped
    start, target = np.zeros(12), env.task.target
    result = plan(arm_twin(), start, target, 40, env.max_action, method=method, restarts=0)
    assert np.linalg.norm(env.dynamics.rollout(start, result.actions)[-1] - target) < 0.05


def test_spent_budget_still_gives_an_action():
    env = gym.make("NeuroPendulum-v0")
    for method in PLANNERS:
        assert MPCAgent(env, method=method, budget=1e-9).act(env.reset()[0]) in env.action_space


def test_own_cost_follows_the_episodes_clock():
    env = gym.make("NeuroPendulum-v0")
    reference = env.unwrapped.dynamics.rollout(np.zeros(6), np.full((40, 3), 4.0))
    agent = MPCAgent(env, cost=Cost(reference=reference))
    observation = env.reset(options={"state": np.zeros(6)})[0]
    for _ in range(15):
        observation = env.step(agent.act(observation))[0]
    np.testing.assert_allclose(env.unwrapped.state, reference[15], atol=0.03)


def test_reset_makes_it_repeat_itself(case):
    env = case.make()
    agent, observation = MPCAgent(env, horizon=10), env.reset(seed=0)[0]
    first = [agent.act(observation) for _ in range(2)]
    agent.reset()
    np.testing.assert_array_equal([agent.act(observation) for _ in range(2)], first)


def test_control_is_act_in_physical_units(case):
    env = case.make().unwrapped
    observation = env.reset(seed=0)[0]
    scaled = MPCAgent(env, horizon=3).act(observation)
    physical = MPCAgent(env, horizon=3).control(env.state)
    np.testing.assert_allclose(physical / env.max_action, scaled, atol=0.01)


def test_control_follows_a_given_target_through_an_encoder_that_wraps():
    env, target = gym.make("NeuroPendulum-v0", target="random"), [-1, 0.5, 0, 0, 0, 0]
    truth, agent = gym.make("TruePendulum-v0").unwrapped.dynamics, MPCAgent(env)
    with pytest.raises(ValueError, match="give a target"):
        agent.control(x := np.zeros(6))
    for _ in range(80):
        x = truth.step(x, agent.control([*x[:3] % (2 * np.pi), *x[3:]], target))
    np.testing.assert_allclose(x, target, atol=0.01)


def test_control_remembers_its_past_actions_and_takes_a_small_move_of_the_target_at_once():
    twin = neuroenvs.load(LOG_TWIN)  # Its motors act late.
    agent, x = MPCAgent(gym.make("NeuroTwin-v0", twin=twin)), np.zeros(twin.spec.states)
    for angle in (0.5, 0.1):
        for step in range(150):
            x = twin.step(x, agent.control(x[:4], [angle, 0, 0, 0]))
            if not step:
                assert agent.prediction[-1, 0] == pytest.approx(angle, abs=0.1)
        np.testing.assert_allclose(x[:4], [angle, 0, 0, 0], atol=0.02)


def test_bad_arguments_are_named():
    env = gym.make("NeuroPendulum-v0")
    for name, value in {"horizon": 0, "method": "guess", "arrive_at": -1, "budget": 0}.items():
        with pytest.raises(ValueError, match=name):
            MPCAgent(env, **{name: value})
    with pytest.raises(ValueError, match="observation"):
        MPCAgent(env).act(np.zeros(3))
    with pytest.raises(ValueError, match="state must have shape"):
        MPCAgent(env).control([0.0] * 4)
    with pytest.raises(ValueError, match="max_rate must be positive"):
        MPCAgent(env, max_rate=0)
    with pytest.raises(ValueError, match="lower must not exceed upper"):
        MPCAgent(env, cost=Cost(lower=[1] * 6, upper=[0] * 6, hard=True))
    with pytest.raises(TypeError, match="clone"):
        MPCAgent(gym.make("Pendulum-v1"))


@pytest.mark.parametrize("arrive_at", [None, 40])
def test_limits_alone_add_to_the_usual_cost(arrive_at):
    cost = Cost(upper=[np.inf] * 3 + [50] * 3)
    assert distances("Pendulum", {}, steps=70, cost=cost, arrive_at=arrive_at)[39:].max() < 0.05

"""Limits on rate and state, and the agent on a rig. Every run is on the true system."""

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from neuroenvs.agents import Cost, MPCAgent, controller, plan
from neuroenvs.agents.search import PLANNERS
from tests.cases import CLONE, dynamics
from tests.rigs import TORQUES, Rig

TARGET = np.array([0.4, 0.3, -0.3, 0, 0, 0])
SLOW = Cost(lower=[-np.inf] * 3 + [-0.35] * 3, upper=[np.inf] * 3 + [0.35] * 3, hard=True)


def changes(actions, last=0):
    return np.abs(np.diff(actions, axis=0, prepend=np.broadcast_to(last, actions[:1].shape)))


@pytest.mark.parametrize("method", PLANNERS)
@pytest.mark.parametrize("last", [None, [3, -3, 0]])
def test_plan_keeps_the_rate_from_its_first_action_on(method, last):
    limits = {"max_rate": [1, 1, 0.5], "last_action": last, "restarts": 0}
    found = plan(dynamics("NeuroPendulum-v0"), np.zeros(6), TARGET, 60, 20, method=method, **limits)
    assert (changes(found.actions, last or 0) <= [1, 1, 0.5]).all()
    end = dynamics("TruePendulum-v0").rollout(np.zeros(6), found.actions)[-1]
    assert np.linalg.norm(end - TARGET) < (0.3 if method == "mppi" else 0.02)


@pytest.mark.parametrize("method", ["shooting", "ilqr"])
def test_hard_limits_hold_or_the_plan_says_so(method):
    twin = dynamics("NeuroPendulum-v0")
    found = plan(twin, np.zeros(6), TARGET, 40, 20, method=method, cost=SLOW, restarts=0)
    assert found.converged
    assert (
        np.abs(dynamics("TruePendulum-v0").rollout(np.zeros(6), found.actions)[:, 3:]).max() <= 0.35
    )
    falling = plan(
        twin, [1.5, 1.5, 1.5, 0, 0, 0], TARGET, 20, 1, method=method, cost=SLOW, restarts=0
    )
    assert not falling.converged
    assert "cannot keep the hard limits" in falling.message


def test_agent_keeps_hard_limits():
    agent, truth, states = (
        MPCAgent(Rig("Pendulum").env(), cost=SLOW),
        Rig("Pendulum").truth(),
        [np.zeros(6)],
    )
    for _ in range(60):
        states.append(truth.step(states[-1], agent.control(states[-1], TARGET)))
    assert np.abs(states)[:, 3:].max() <= 0.35
    np.testing.assert_allclose(states[-1], TARGET, atol=0.02)


@pytest.mark.parametrize(("system", "delay"), [("Pendulum", 1), ("Pendulum", 0), ("Arm", 1)])
def test_heavier_link_is_adapted_to_whether_or_not_the_delay_is_told(system, delay):
    rig, rng, rate = Rig(system), np.random.default_rng(0), 0.1 * np.array(TORQUES[system])
    target, second = rig.target(rng), round(1 / rig.truth().dt)
    agent = MPCAgent(rig.env(), adapt=True, max_rate=rate, delay=delay)
    run = rig.run(lambda y, _: agent.control(y, target), 7 * second, rng, 0.6, 2 * second)
    assert np.linalg.norm(run.states[-second:] - target, axis=1).max() < 0.01
    assert (changes(run.actions) <= rate).all()
    assert agent.tracker.delay == pytest.approx(1, abs=0.2)


def test_failed_solver_falls_back_on_the_last_plan(monkeypatch):
    def fails(*_):
        raise np.linalg.LinAlgError

    agent, truth, x = MPCAgent(Rig("Pendulum").env()), Rig("Pendulum").truth(), np.zeros(6)
    for t in range(40):
        x = truth.step(x, agent.control(x, TARGET)) + 0.3 * (t == 3) * np.eye(6)[3]
        monkeypatch.setitem(PLANNERS, "ilqr", fails)
    assert agent.status == controller.FELL_BACK
    np.testing.assert_allclose(x, TARGET, atol=0.05)


def test_spent_budget_falls_back_and_still_arrives():
    agent, truth = MPCAgent(Rig("Pendulum").env(), budget=1e-9), Rig("Pendulum").truth()
    x, seen = np.zeros(6), set()
    for _ in range(60):
        x = truth.step(x, agent.control(x, TARGET))
        seen.add(agent.status)
    assert controller.FELL_BACK in seen
    np.testing.assert_allclose(x, TARGET, atol=0.02)


@given(
    st.lists(st.lists(st.floats(), min_size=6, max_size=6), min_size=1, max_size=4), st.booleans()
)
def test_any_readings_give_actions_inside_the_limits(readings, adapt):
    agent = MPCAgent(gym.make("NeuroPendulum-v0", max_torque=5), horizon=4, adapt=adapt, max_rate=2)
    actions = np.array(
        [agent.control(row[: 3 + 3 * (t % 2)], TARGET) for t, row in enumerate(readings)]
    )
    assert np.abs(actions).max() <= 5
    assert changes(actions).max() <= 2


def test_rate_holds_in_an_envs_own_actions_and_on_a_clone():
    for env in (gym.make("NeuroPendulum-v0"), gym.make("NeuroTwin-v0", twin=CLONE)):
        agent, observation, actions = MPCAgent(env, max_rate=0.1), env.reset(seed=0)[0], []
        for _ in range(15):
            actions.append(agent.act(observation))
            observation = env.step(actions[-1])[0]
        steps = changes(np.array(actions, float)) * env.unwrapped.task.max_action
        assert 0.09 < steps.max() <= 0.1


def test_spike_in_a_whole_state_is_rejected():
    agent, rest = MPCAgent(Rig("Pendulum").env(), adapt=True), np.zeros(6)
    actions = [agent.control(rest + (t == 20) * np.eye(6)[0], rest) for t in range(22)]
    assert np.abs(actions).max() < 0.01

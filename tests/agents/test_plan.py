import re
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import neuroenvs
from neuroenvs.agents import Cost, MPCAgent, plan
from neuroenvs.agents.problem import Problem
from neuroenvs.agents.search import PLANNERS
from neuroenvs.agents.shooting import gradient
from neuroenvs.physics.pendulum import Pendulum
from tests.cases import CLONE, LOG_TWIN, PAPER_TARGET, PRESETS, dynamics

LINK = Pendulum.build(mass=[1.0])
GLIDER = Pendulum.build(mass=[1.0], damping=0, gravity=0)  # A double integrator.


def test_adjoint_gradient_matches_autograd():
    twin, rng = dynamics("NeuroPendulum-v0", preset="nonuniform"), np.random.default_rng(0)
    start, actions = rng.normal(size=6), rng.uniform(-10, 10, (20, 3))
    objective = Cost().objective(PAPER_TARGET, 6, (), np.full(3, 1e-3), 20)
    problem = Problem(twin, start, objective, np.multiply.outer([-10, 10], np.ones((20, 3))))
    module = neuroenvs.as_torch(twin)
    x = torch.tensor(start)
    us = torch.tensor(actions, requires_grad=True)
    for u in us:
        x = module(x, u)
    (1e-3 * us.square().sum() + (x - torch.tensor(PAPER_TARGET)).square().sum()).backward()
    solution = problem.solution(actions)
    exact = twin.differentiate(problem.states(solution)[:-1], actions)
    np.testing.assert_allclose(gradient(problem, solution, exact), us.grad, atol=1e-5)
    rough = gradient(
        problem, solution, problem.jacobians(problem.states(solution), solution.actions)
    )
    assert np.linalg.norm(rough - us.grad.numpy()) < 0.02 * us.grad.norm()


@pytest.mark.parametrize("method", ["shooting", "ilqr"])
@pytest.mark.parametrize("preset", PRESETS)
def test_papers_task_replayed_on_the_true_system(preset, method):
    twin, truth = (dynamics(f"{kind}Pendulum-v0", preset=preset) for kind in ("Neuro", "True"))
    result = plan(twin, np.zeros(6), PAPER_TARGET, steps=150, max_action=10, method=method)
    assert result.converged
    assert np.linalg.norm(truth.rollout(np.zeros(6), result.actions)[-1] - PAPER_TARGET) < 0.05


@pytest.mark.parametrize(("method", "slack"), [("shooting", 1e-3), ("ilqr", 1e-3), ("mppi", 0.1)])
def test_linear_quadratic_optimum_is_found(method, slack):
    steps, effort, dt, goal = 20, 1e-3, 0.05, np.array([1.0, 0])
    reach = np.stack([dt * dt * (steps - 0.5 - np.arange(steps)), np.full(steps, dt)])
    least = effort * goal @ np.linalg.solve(reach @ reach.T + effort * np.eye(2), goal)
    result = plan(GLIDER, [0, 0], goal, steps, 10, effort=effort, method=method, restarts=0)
    assert least * (1 - 1e-6) <= result.cost <= least * (1 + slack)


@pytest.mark.parametrize("method", ["shooting", "ilqr"])
def test_restarts_find_how_to_gain_height_by_bouncing(method):
    twin, truth = (dynamics(f"{kind}BouncingBall-v0") for kind in ("Neuro", "True"))
    result = plan(twin, [0.9, 0], [1.5, 0], 150, truth.gravity / 2, method=method)
    assert np.linalg.norm(truth.rollout([0.9, 0], result.actions)[-1] - [1.5, 0]) < 0.05


def test_ilqr_gains_correct_a_wrong_start():
    result = plan(LINK, [0, 0], [np.pi, 0], 60, 15, method="ilqr", effort=1e-5)
    x = start = np.array([0.2, 0])
    for u, gain, nominal in zip(result.actions, result.gains, result.states, strict=False):
        x = LINK.step(x, u + gain @ (x - nominal))
    assert abs(x[0] - np.pi) < 0.1 * abs(LINK.rollout(start, result.actions)[-1, 0] - np.pi)


@pytest.mark.parametrize("method", ["shooting", "ilqr"])
def test_reference_waypoints_and_soft_limits(method):
    def planned(target, **cost):
        return plan(LINK, [0, 0], target, 60, 30, method=method, cost=Cost(**cost)).states

    reference = LINK.rollout([0, 0], 8 * np.sin(np.arange(60) / 6)[:, None])
    np.testing.assert_allclose(planned(None, reference=reference), reference, atol=0.02)
    np.testing.assert_allclose(planned([0, 0], waypoints={30: [1, 0]})[30], [1, 0], atol=0.02)
    assert planned([2, 0], upper=[np.inf, 0.8])[:, 1].max() < 0.82 < planned([2, 0])[:, 1].max()


def test_cautious_plan_stays_inside_the_data():
    twin = neuroenvs.load(LOG_TWIN)
    limit = twin.domain[1, 2]
    bold, wary = (
        plan(twin, np.zeros(4), [0, 0, 3 * limit, 0], 40, 30, cautious=cautious, restarts=0)
        for cautious in (False, True)
    )
    assert "leaves the twin's training data" in bold.message
    assert wary.states[:, 2].max() < 0.85 * bold.states[:, 2].max()


@pytest.mark.parametrize("method", PLANNERS)
def test_unreachable_target_gives_the_best_bounded_plan_and_advice(method):
    result = plan(GLIDER, [0, 0], [50, 50], 10, 1, method=method, restarts=1)
    assert not result.converged
    assert re.match("missed the target.*wider limits", result.message)
    np.testing.assert_allclose(result.actions, 1, atol=0.05)


def test_motor_that_only_pushed_is_never_asked_to_pull():
    twin, target = neuroenvs.load(LOG_TWIN), [-1, -1, 0, 0]
    twin = replace(twin, card=replace(twin.card, action_range=np.array([[-0.001, -1.0], [3, 1]])))
    env = gym.make("NeuroTwin-v0", twin=twin, target=target).unwrapped
    actions = plan(twin, np.zeros(4), target, 30, 5, restarts=0).actions
    assert actions[:, 0].min() == MPCAgent(env).control(np.zeros(4))[0] == 0
    assert actions[:, 1].min() < -1
    env.reset(seed=0)
    start = env.state
    env.step([-1, -1])
    np.testing.assert_allclose(env.state, twin.step(start, [0, -1]))


def test_plan_for_a_clone_stays_in_its_action_space():
    actions = plan(neuroenvs.load(CLONE), [0, 1, 0], [1, 0, 0], 5, 100, restarts=0).actions
    assert np.abs(actions).max() == 2


@given(st.sampled_from(list(PLANNERS)), st.floats(-3, 9), st.integers(0, 100))
def test_actions_are_finite_and_in_limits_even_if_the_model_diverges(method, power, seed):
    limit, twin = np.array([10**power, 0]), neuroenvs.load(LOG_TWIN)
    start = np.random.default_rng(seed).normal(size=4)
    result = plan(twin, start, [3, 0, 0, 0], 5, limit, method=method, restarts=1, iterations=2)
    assert (np.abs(result.actions) <= limit).all()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"steps": 0}, "steps"),
        ({"target": [np.nan, 0]}, "target"),
        ({"start": [0]}, "start"),
        ({"max_action": [1, 2]}, "max_action"),
        ({"method": "guess"}, "method"),
        ({"cost": Cost(reference=np.zeros((4, 2)))}, "reference"),
        ({"cost": Cost(upper=[1])}, "upper"),
        ({"cost": Cost(waypoints={99: [0, 0]})}, "waypoint"),
    ],
)
def test_bad_arguments_are_named(change, cause):
    with pytest.raises(ValueError, match=cause):
        plan(LINK, **({"start": [0, 0], "target": [1, 0], "steps": 9, "max_action": 1} | change))


def test_states_of_a_cost_may_hold_past_actions_and_a_missed_waypoint_is_named():
    twin = neuroenvs.load(LOG_TWIN)
    reference = twin.rollout(np.zeros(4), np.full((10, 2), 0.5))
    cost = Cost(reference=reference, waypoints={5: reference[5] + 3})
    assert "waypoints are missed by up to" in plan(twin, reference[0], None, 10, cost=cost).message
    with pytest.raises(TypeError, match="cost must be"):
        plan(twin, reference[0], None, cost={"reference": reference})


def test_the_default_takes_ilqr_where_that_arrives_and_costs_no_more_than_shooting():
    task = dynamics("NeuroPendulum-v0", preset="nonuniform"), np.zeros(6), PAPER_TARGET, 150, 10
    found = plan(*task)
    assert found.gains is not None
    assert found.cost <= plan(*task, method="shooting").cost


@pytest.mark.parametrize("keywords", [{}, {"damping": 300}, {"mass": [1] * 5}], ids=str)
def test_quick_jacobians_are_near_the_exact_ones_also_when_stiff(keywords):
    model, rng = dynamics("TruePendulum-v0", **keywords), np.random.default_rng(0)
    actions = rng.normal(0, 3, (21, model.spec.actions))
    states = model.rollout(rng.normal(0, 0.3, model.spec.states), actions)[1:]
    found = Problem(model, states[0], None, None).jacobians(states, actions[1:], quick=True)
    exact = model.differentiate(states[:-1], actions[1:])
    assert 0 < np.abs(found - exact).max() < 0.1 * np.abs(exact - np.eye(*exact.shape[1:])).max()

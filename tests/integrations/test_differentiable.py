import numpy as np
import pytest
import torch

import neuroenvs
from tests.cases import CASES


def swing(x, u, target):
    return np.sin(x[:, 0]) * x[:, 1] - 1e-3 * u[:, 0] ** 2


VIEWS = [{}, {"observe": "positions", "history": 3, "delay": 1, "reward": swing}]


@pytest.mark.parametrize("keywords", VIEWS, ids=["plain", "machine"])
@pytest.mark.parametrize("name", ["NeuroPendulum", "TrueBouncingBall"])
def test_it_steps_as_the_env_does_with_the_gradients_of_finite_differences(name, keywords):
    env = CASES[name].make(**keywords)
    world, shape = neuroenvs.DifferentiableEnv(env), (4, 1, *env.action_space.shape)
    first, seen = world.reset(1, seed=0)
    actions = torch.tensor(np.random.default_rng(0).uniform(-0.9, 0.9, shape), requires_grad=True)

    def run(actions):
        state, rewards = first, []
        for action in actions:
            state, _, reward = world.step(state, action)
            rewards.append(reward)
        return state.observation[0], torch.cat(rewards)

    np.testing.assert_allclose(seen[0], env.reset(options={"state": first.x[0]})[0], atol=1e-6)
    steps = [env.step(action[0]) for action in actions.detach().numpy()]
    last, rewards = (each.detach() for each in run(actions))
    np.testing.assert_allclose(last, steps[-1][0], atol=1e-4)
    np.testing.assert_allclose(rewards, [step[1] for step in steps], atol=1e-4)
    assert torch.autograd.gradcheck(run, actions, atol=1e-3, eps=1e-5)

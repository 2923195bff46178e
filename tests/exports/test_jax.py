"""`as_jax` and `JaxEnv`, against the compiled kernels."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import neuroenvs
from tests.cases import CASES, FORMATS, Case, actions_for

BALL, ONE_LINK = CASES["TrueBouncingBall"], Case("TruePendulum-v0", {"mass": [1]})
CLONE = Case("NeuroTwin-v0", {"twin": str(FORMATS / "2" / "clone.safetensors")})


@pytest.fixture
def _double():
    with jax.enable_x64():
        yield


double = pytest.mark.usefixtures("_double")


def visited(case):
    envs = case.make_vec(16)
    envs.reset(seed=0)
    for actions in actions_for(envs.action_space, 24):
        envs.step(actions)
    return envs.dynamics, envs.state, envs._simulation.read("action")


@double
@pytest.mark.parametrize("name", ["NeuroCradle", "NeuroArm", "NeuroBlock"])
def test_steps_agree_under_jit_and_vmap(name):
    model, x, u = visited(CASES[name])
    found = jax.jit(jax.vmap(neuroenvs.as_jax(model)))(x, u)
    np.testing.assert_allclose(found, model.step(x, u), rtol=0, atol=1e-9)


@double
@pytest.mark.parametrize(
    "case", [CASES["log"], CASES["NeuroBouncingBall"], CLONE], ids=["log", "ball", "clone"]
)
def test_gradients_agree(case):
    model, x, u = visited(case)
    found = jax.vmap(jax.jacrev(neuroenvs.as_jax(model), (0, 1)))(x, u)
    for pair in zip(found, model.linearize(x, u), strict=True):
        np.testing.assert_allclose(*pair, atol=1e-8)


@double
def test_second_derivatives_agree():
    model, x, u = visited(ONE_LINK)
    found = jax.hessian(neuroenvs.as_jax(model))(x[0], u[0])
    np.testing.assert_allclose(found, model.derivatives(x[:1], u[:1], 2)[0, :, :2, :2], atol=1e-8)


@double
@pytest.mark.parametrize(
    ("case", "keywords"),
    [
        (ONE_LINK, {"observe": "positions", "history": 2, "delay": (0, 2), "noise": 0.01}),
        (BALL, {"randomize": {"mass": (0.5, 2)}, "reward": lambda x, u, goal: x[:, 0] * u[:, 0]}),
        (CLONE, {"noise": True}),
    ],
)
def test_an_episode_is_that_of_the_gymnasium_env(case, keywords):
    theirs = case.make(max_episode_steps=4, **keywords)
    ours, memory = neuroenvs.JaxEnv(theirs), theirs.unwrapped._simulation.memory
    theirs.reset(seed=0)
    state = ours.reset(jax.random.key(0)).replace(data=jnp.array(memory[:, 0]))
    for action in actions_for(theirs.action_space, 4):
        state = ours.step(state, theirs.unwrapped._actions.encode(action))
        observation, reward, *ends, _ = theirs.step(action)
        np.testing.assert_allclose([*state.obs, state.reward], [*observation, reward], atol=1e-6)
        assert state.done == any(ends)
    assert state.info["truncation"] == 1


def test_a_whole_training_loop_compiles_and_learns_through_the_dynamics():
    env = neuroenvs.JaxEnv(BALL.id, autoreset=True, max_episode_steps=8, target=[1, 0])

    def loss(push, key):
        def step(state, _):
            return (state := env.step(state, push)), (state.reward, state.done)

        rewards, done = jax.lax.scan(step, env.reset(key), length=16)[1]
        return -rewards.sum(), done

    def update(push, key):
        slopes, done = jax.vmap(jax.grad(loss, has_aux=True), (None, 0))(
            push, jax.random.split(key, 8)
        )
        return push - 0.5 * slopes.mean(0), done

    train = jax.jit(lambda keys: jax.lax.scan(update, jnp.zeros(1), keys))
    push, done = train(jax.random.split(jax.random.key(0), 30))
    assert push.dtype == np.float32
    assert push[0] > 0.9  # It can hold only half of its weight.
    assert np.flatnonzero(done[0, 0]).tolist() == [7, 15]


def test_a_gradient_at_the_target_is_finite():
    env = neuroenvs.JaxEnv(BALL.id, target=[0, 0], starts=lambda rng, n: np.zeros((n, 2)))
    state = env.reset(jax.random.key(0))
    assert jax.grad(lambda push: env.step(state, push).reward)(jnp.zeros(1)) == 0


def test_bad_input_is_named():
    env = neuroenvs.JaxEnv(BALL.id)
    state = env.step(first := env.reset(jax.random.key(0)), jnp.array([np.nan]))
    assert state.done == state.metrics["not_finite"] == 1
    np.testing.assert_array_equal(state.obs, first.obs)
    with pytest.raises(ValueError, match=r"use jax\.vmap"):
        env.step(first, jnp.zeros((2, 1)))
    with pytest.raises(ValueError, match="must have shapes"):
        neuroenvs.as_jax(BALL.make().unwrapped.dynamics)(np.zeros(3), np.zeros(1))
    with pytest.raises(ValueError, match="too stiff"):
        neuroenvs.JaxEnv("TruePendulum-v0", mass=[1e-5, 1e-5, 1], damping=0)

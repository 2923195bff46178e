"""`collect` through Gymnasium's wrappers and vector envs."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.vector import AutoresetMode

import neuroenvs
from neuroenvs.cloning.sources import Live
from tests.cases import dynamics

pytestmark = pytest.mark.gymnasium
ZERO, ONE = np.float32(0), np.float32(1)


class Skip(gym.Wrapper):
    def __init__(self, env, counts=(3,)):
        super().__init__(env)
        self.counts, self.rng = counts, np.random.default_rng(0)

    def step(self, action):
        total = 0.0
        for _ in range(self.rng.choice(self.counts)):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += reward
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info


WRAPPERS = {
    "rescaled": lambda env: wrappers.RescaleAction(env, ZERO, ONE),
    "clipped": wrappers.ClipAction,
    "sticky": lambda env: wrappers.StickyAction(env, 0.5),
    "normalised": wrappers.NormalizeObservation,
    "stacked": lambda env: wrappers.FrameStackObservation(env, 2),
    "delayed": lambda env: wrappers.DelayObservation(env, 2),
    "pooled": lambda env: wrappers.MaxAndSkipObservation(env, 4),
    "sticky inside a skip": lambda env: Skip(wrappers.StickyAction(env, 0.5), (2, 5)),
    "autoreset": wrappers.Autoreset,
}
VECTORS = [(kind, mode) for kind in ("sync", "async") for mode in AutoresetMode]


def vector(env_id, kind, mode, *wrap):
    return gym.make_vec(env_id, 2, kind, {"autoreset_mode": mode}, wrap, max_episode_steps=10)


def assert_true_steps(data, env_id, steps):
    truth, (x, u, after) = dynamics(env_id), data.transitions()
    outputs = truth.outputs(x, u[:, None])[:, 0]
    assert (data.steps, data.dt) == (steps, truth.dt)
    np.testing.assert_allclose(outputs[:, : truth.spec.states], after, atol=1e-9)
    if truth.spec.pairs:
        np.testing.assert_array_equal(np.concatenate(data.contacts), truth.spec.contacts(outputs))


@pytest.mark.parametrize("name", WRAPPERS)
@pytest.mark.parametrize("env_id", ["TruePendulum-v0", "TrueBouncingBall-v0"])
def test_wrapped_env_gives_true_steps(name, env_id):
    assert_true_steps(neuroenvs.collect(WRAPPERS[name](gym.make(env_id)), 199), env_id, 199)


@pytest.mark.parametrize(("kind", "mode"), VECTORS)
def test_vector_env_gives_whole_episodes_of_true_steps(kind, mode):
    env = vector("TrueCradle-v0", kind, mode, WRAPPERS["rescaled"], Skip)
    data = neuroenvs.collect(env, 60)
    env.close()
    assert_true_steps(data, "TrueCradle-v0", 60)
    assert [len(actions) for actions in data.actions] == [10] * 6


@pytest.mark.parametrize("mode", AutoresetMode)
def test_vector_wrappers_give_true_steps_and_their_own_rewards(mode):
    env = gym.make_vec("TruePendulum-v0", 3, autoreset_mode=mode, max_episode_steps=7)
    env = wrappers.vector.TransformReward(wrappers.vector.RescaleAction(env, ZERO, ONE), np.sign)
    data = neuroenvs.collect(wrappers.vector.DictInfoToList(env), 50)
    assert_true_steps(data, "TruePendulum-v0", 50)
    assert set(np.concatenate(data.rewards)) == {-1}


@pytest.mark.parametrize(("kind", "mode"), VECTORS)
@pytest.mark.parametrize("repeats", [1, 3])
def test_foreign_env_has_its_dt_and_only_steps_of_that_length(kind, mode, repeats):
    env = vector("Pendulum-v1", kind, mode, lambda env: Skip(env, [repeats]))
    data = neuroenvs.collect(wrappers.vector.DictInfoToList(env), 25)
    env.close()
    assert (data.steps, data.dt) == (25, pytest.approx(0.05 * repeats))
    x, u, after = data.transitions()
    angle, speed = np.arctan2(x[:, 1], x[:, 0]), x[:, 2]
    for _ in range(repeats):
        speed = np.clip(speed + 0.05 * (15 * np.sin(angle) + 3 * u[:, 0]), -8, 8)
        angle = angle + 0.05 * speed
    np.testing.assert_allclose(after[:, 2], speed, atol=1e-4)


def test_autoreset_mode_is_not_taken_from_another_env():
    env = vector("Pendulum-v1", "sync", AutoresetMode.NEXT_STEP)
    vector("Pendulum-v1", "sync", AutoresetMode.SAME_STEP)
    assert [len(actions) for actions in neuroenvs.collect(env, 40).actions] == [10] * 4


@pytest.mark.parametrize("env_id", ["Pendulum-v1", "TruePendulum-v0"])
def test_clone_sees_the_step_and_the_time_limit_of_a_skipping_wrapper(env_id):
    env = Skip(gym.make(env_id, max_episode_steps=20))
    live = Live(env, env, None, 0, 20)
    for steps in (2, 20):
        live.recorder.run(steps)
        data, original, _ = live.known()
        assert (data.dt, original.episode_steps) == (pytest.approx(0.15), 7)
    assert "step" not in vars(env.unwrapped)


def test_uneven_steps_get_a_warning_and_unlike_envs_are_refused():
    with pytest.warns(UserWarning, match="2 to 4 times"):
        neuroenvs.collect(Skip(gym.make("Pendulum-v1").unwrapped, (2, 4)), 20)
    envs = gym.vector.SyncVectorEnv(
        [lambda dt=dt: gym.make("TruePendulum-v0", dt=dt) for dt in (0.05, 0.02)]
    )
    with pytest.raises(ValueError, match="differ in dt"):
        neuroenvs.collect(envs, 20)


def test_env_that_always_diverges_fails():
    env = gym.make("TruePendulum-v0", mass=[1], max_torque=1e12)
    with pytest.raises(neuroenvs.CollectionError, match="diverged"):
        neuroenvs.collect(env, 5, lambda _: [1.0])

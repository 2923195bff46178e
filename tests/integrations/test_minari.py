import gymnasium as gym
import minari
import numpy as np
import pytest
from gymnasium import wrappers

import neuroenvs
from neuroenvs.integrations.minari import from_minari
from tests.cases import LOG_TWIN, actions_for, dynamics

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")


@pytest.fixture
def record(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))

    def record(env, actions=None, infos=True):
        env = minari.DataCollector(env, record_infos=infos)
        for seed in range(2):
            env.reset(seed=seed)
            for action in actions or actions_for(env.action_space, 150, seed):
                if any(env.step(action)[2:4]):
                    break
        return env.create_dataset("test/random-v0")

    return record


@pytest.mark.parametrize("env_id", ["TruePendulum-v0", "TrueBouncingBall-v0", "TrueCradle-v0"])
@pytest.mark.parametrize("wrap", [lambda env: env, gym.Wrapper, wrappers.ClipAction])
def test_data_set_comes_back_as_physical_transitions(record, env_id, wrap):
    data, truth = from_minari(record(wrap(gym.make(env_id)))), dynamics(env_id)
    x, u, after = data.transitions()
    outputs = truth.outputs(x, u[:, None])[:, 0]
    assert (data.steps, data.dt) == (300, truth.dt)
    np.testing.assert_allclose(outputs[:, : truth.spec.states], after, atol=1e-3)
    if truth.spec.signals:
        np.testing.assert_array_equal(np.concatenate(data.contacts), truth.spec.contacts(outputs))


def test_numpy_keywords_keep_the_spec_and_another_dt_gets_a_warning(record):
    dataset = record(gym.make("TruePendulum-v0", mass=np.ones(2), dt=np.float32(0.03125)))
    with pytest.warns(UserWarning, match="dt=0.1 is not used"):
        data = from_minari(dataset, dt=0.1)
    assert (data.dt, data.states[0].shape) == (0.03125, (151, 4))


def test_dropped_spec_gets_a_warning(record):
    dataset = record(gym.make("NeuroTwin-v0", twin=dynamics("NeuroTwin-v0", twin=LOG_TWIN)))
    with pytest.warns(UserWarning, match="does not name its env"):
        assert from_minari(dataset).dt == 1
    assert from_minari(dataset, dt=0.02).dt == 0.02


@pytest.mark.parametrize(
    ("wrap", "dt", "steps"),
    [
        (wrappers.NormalizeObservation, 0.05, 150),
        (wrappers.TimeAwareObservation, 0.05, 150),
        (lambda env: wrappers.RescaleAction(env, 0.0, 1.0), 0.05, 150),
        (lambda env: wrappers.StickyAction(env, 0.1), 0.05, 150),
        (lambda env: wrappers.MaxAndSkipObservation(env, 4), 0.2, 37),
    ],
)
def test_wrapper_that_changes_the_steps_gives_observations(record, wrap, dt, steps):
    dataset = record(wrap(gym.make("TruePendulum-v0")))
    with pytest.warns(UserWarning, match="changed the observations or actions"):
        data = from_minari(dataset)
    assert data.dt == pytest.approx(dt)
    np.testing.assert_array_equal(data.states[0], dataset[0].observations[: steps + 1])


@pytest.mark.parametrize("infos", [True, False])
def test_step_that_diverged_is_recorded_and_left_out(record, infos):
    env = gym.make("TruePendulum-v0", mass=[1], max_torque=1e12)
    dataset = record(env, list(np.float32([[0], [0], [1]])), infos)
    if infos:
        assert dataset[0].infos["diverged"].tolist() == [False, False, False, True]
    assert [len(actions) for actions in from_minari(dataset).actions] == [2, 2]


def test_a_data_set_with_discrete_actions_is_cloned_with_no_env(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = minari.DataCollector(gym.make("CartPole-v1"))
    env.action_space.seed(0)
    for seed in range(25):
        env.reset(seed=seed)
        while not any(env.step(env.action_space.sample())[2:4]):
            pass
    twin = neuroenvs.clone(env.create_dataset("pole-v0"), progress=False)
    clone = gym.make("NeuroTwin-v0", twin=twin)
    assert (clone.action_space, clone.spec.max_episode_steps) == (env.action_space, 500)
    assert [twin.policy([0, 0, lean, 5 * lean]) for lean in (-0.1, 0.1)] == [0, 1]

import gymnasium as gym
import minari
import numpy as np
import pytest

from neuroenvs.integrations.minari import from_minari
from tests.cases import actions_for


@pytest.mark.filterwarnings("ignore:`.*` is set to None")
@pytest.mark.parametrize("env_id", ["TruePendulum-v0", "TrueBouncingBall-v0"])
def test_data_set_comes_back_as_physical_transitions(env_id, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = minari.DataCollector(gym.make(env_id), record_infos=True)
    for seed in range(2):
        env.reset(seed=seed)
        for action in actions_for(env.action_space, 150, seed):
            env.step(action)
    data, truth = from_minari(env.create_dataset("test/random-v0")), env.unwrapped.dynamics
    x, u, after = data.transitions()
    outputs = truth.outputs(x, u[:, None])[:, 0]
    assert (data.steps, data.dt) == (300, truth.dt)
    np.testing.assert_allclose(outputs[:, : truth.spec.states], after, atol=1e-3)
    if truth.spec.signals:
        np.testing.assert_array_equal(np.concatenate(data.contacts), outputs[:, 2:] > 0.5)

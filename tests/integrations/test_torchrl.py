import numpy as np
import pytest
from torchrl.collectors import Collector
from torchrl.envs import GymEnv, GymWrapper
from torchrl.envs.utils import check_env_specs

from tests.cases import CASES


def test_specs(case):
    check_env_specs(GymEnv(case.id, **case.keywords))


@pytest.mark.parametrize("mode", [None, "SameStep"])
def test_collector_gets_true_transitions(mode):
    case = CASES["NeuroBouncingBall"]
    env = GymWrapper(case.make_vec(2, autoreset_mode=mode)) if mode else GymEnv(case.id)
    collector = Collector(env, None, frames_per_batch=400, total_frames=400)
    batch, reference = next(iter(collector)).reshape(-1), case.make().unwrapped
    collector.shutdown()
    before, after = (
        batch[key][:, :2].numpy() * [1, 3] for key in ("observation", ("next", "observation"))
    )
    expected = reference.dynamics.step(before, batch["action"].numpy() * reference.max_action)
    assert batch["next", "truncated"].sum() == 2
    np.testing.assert_allclose(after, expected, atol=1e-3)

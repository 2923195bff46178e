import gymnasium as gym
import numpy as np
import pytest

import neuroenvs
from tests.cases import CASES, FORMATS, Case

MODELS = CASES | {
    name: Case("NeuroTwin-v0", {"twin": str(FORMATS / "1" / f"{name}.safetensors")})
    for name in ("forces", "deep")
}
MODELS["cradle of five"] = Case("NeuroCradle-v0", {"balls": 5})


@pytest.fixture(params=MODELS.values(), ids=MODELS)
def point(request):
    """A model of each kind, with full states and actions from its episodes."""
    env = gym.make(request.param.id, **request.param.keywords)
    model, (x, u, _) = env.unwrapped.dynamics, neuroenvs.collect(env, 200).transitions()
    return model, model.spec.complete(x, np.roll(u, 1, axis=0)), u

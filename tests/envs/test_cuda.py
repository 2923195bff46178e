"""`device="cuda"` against the CPU: on a GPU if there is one, and else on a stand-in."""

import re
import shutil
import sys
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch

import neuroenvs
from neuroenvs.agents import plan
from neuroenvs.compiled.gpu import Gpu
from neuroenvs.data.coding import Coding
from neuroenvs.envs.tensors import decoded, encoded
from tests.cases import CASES, FORMATS, Case, actions_for, dynamics
from tests.emulation import Emulated, NoWaiting
from tests.physics.test_walker import hopper, twin_of

REAL = torch.cuda.is_available()
BALL, PENDULUM = CASES["TrueBouncingBall"], CASES["TruePendulum"]
MACHINE = {"observe": "positions", "history": 3, "delay": (0, 2), "noise": 0.01}


def of_two_members(path):
    """The CUDA compiler takes several seconds for each."""
    twin = neuroenvs.load(path)
    values = {k: v for k, v in twin.body.values.items() if not re.match(r"member[2-9]", k)}
    return replace(twin, body=replace(twin.body, count=2, values=values))


CLONE = of_two_members(FORMATS / "2" / "clone.safetensors")
KINDS = {
    "machine": Case("TruePendulum-v0", MACHINE | {"randomize": {"mass": (0.5, 2)}}),
    "goals": Case("TrueBouncingBall-v0", {"goal_conditioned": True}),
    "noisy clone": Case("NeuroTwin-v0", {"twin": CLONE, "noise": True}),
    **{name: CASES[name] for name in ("NeuroCradle", "NeuroArm", "NeuroBlock", "neural")},
}


@pytest.fixture
def _gpu(monkeypatch):
    if not REAL:
        if not shutil.which("cc"):
            pytest.skip("needs a GPU or a C compiler")
        monkeypatch.setattr(Gpu, "opened", lambda name, dtype: Emulated(dtype, "cpu"))


gpu = pytest.mark.usefixtures("_gpu")


def assert_close(ours, theirs, tolerance):
    if isinstance(theirs, dict):
        for key in theirs.keys() - {"reason"}:
            assert_close(ours[key], theirs[key], tolerance)
    else:
        np.testing.assert_allclose(ours.cpu().double(), theirs, tolerance, tolerance)


@gpu
@pytest.mark.parametrize("case", KINDS.values(), ids=KINDS)
def test_an_episode_is_that_of_the_cpu(case):
    ours, theirs = (case.make_vec(70, device=device) for device in ("cuda", "cpu"))
    assert_close(ours.reset(seed=0)[0], theirs.reset(seed=0)[0], 1e-5)
    for actions in actions_for(theirs.action_space, 4):
        for pair in zip(ours.step(torch.tensor(actions)), theirs.step(actions), strict=True):
            assert_close(*pair, 2e-4)
    assert_close({k: torch.tensor(v) for k, v in ours.parameters.items()}, theirs.parameters, 1e-6)


@gpu
def test_a_walker_steps_as_on_the_cpu_in_float64():
    twin, rng = twin_of(hopper(0)), np.random.default_rng(0)
    x, u = rng.normal([0, 0.9, *[0] * 10], 0.2, (20, 12)), rng.uniform(-1, 1, (20, 3))
    assert twin.spec.contacts(twin.outputs(x, u[:, None])).any()
    found = twin.step(x, u, device="cuda", dtype="float64")
    np.testing.assert_allclose(found, twin.step(x, u), atol=1e-9)


def height(x, u, target):
    return x[:, 0] / (u[:, 0] != 0)


def tossed(rng, n):
    return np.column_stack([rng.uniform(2, 3, n), np.zeros(n)])


TASK = {"reward": height, "terminated": lambda x: x[:, 1] < -0.5, "starts": tossed}


@gpu
@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_episodes_restart_from_the_pool_with_no_wait(mode):
    envs = BALL.make_vec(40, device="cuda", autoreset_mode=mode, **TASK)
    starts = [envs.reset(seed=0)[0][:, 0]]
    actions = torch.full_like(starts[0], 1e-3)[:, None]
    for _ in range(3):
        with NoWaiting():
            steps = [envs.step(actions) for _ in range(3 + (mode == "NextStep"))]
        assert [bool(step[2].all()) for step in steps[:3]] == [False, False, True]
        last = steps[2][4].get("final_obs", steps[2][0])
        torch.testing.assert_close(steps[2][1], last[:, 0])
        assert mode == "SameStep" or not steps[3][1].any()
        assert not steps[-1][0][:, 1].any()
        starts.append(steps[-1][0][:, 0])
    starts = torch.cat(starts)
    assert 2 <= starts.min() < starts.max() <= 3
    assert len(starts.unique()) > 150


@gpu
@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_an_action_or_a_reward_that_is_not_finite_truncates_its_env_alone(mode):
    envs = BALL.make_vec(4, device="cuda", autoreset_mode=mode, **TASK)
    before = envs.reset(seed=0)[0]
    after, rewards, _, truncated, info = envs.step([[1.0], [np.nan], [0.0], [1.0]])
    assert truncated.tolist() == info["not_finite"].tolist() == [False, True, True, False]
    assert rewards.isfinite().all()
    assert (info.get("final_obs", after) == before).all(1).tolist() == [False, True, False, False]
    assert not envs.step(torch.ones(4, 1, dtype=torch.int64))[4]["not_finite"].any()


@gpu
def test_choices_are_tensors_too():
    coding = Coding(gym.spaces.MultiDiscrete([2, 3], start=[1, 0]), "action")
    picks, device = np.array([[1, 2], [2, 0], [3, 0]]), Gpu.opened("cuda", "float32")
    rows = encoded(coding, picks, 3, device)
    assert_close(rows[:2], coding.encode(picks[:2], 2), 0)
    assert decoded(coding, rows[:2]).tolist() == picks[:2].tolist()
    assert rows[2].isnan().any()


@gpu
def test_rsl_rl_takes_the_tensors_as_they_are(monkeypatch):
    from neuroenvs.integrations.rsl_rl import RslRlVecEnv

    if not REAL:
        monkeypatch.setattr(RslRlVecEnv, "_tensor", lambda _, own: torch.as_tensor(own).float())
    task = {"randomize": {"mass": (0.5, 2)}, "max_episode_steps": 2}
    ours, theirs = (RslRlVecEnv(BALL.id, 5, device=device, **task) for device in ("cuda", "cpu"))
    for _ in range(2):
        found, wanted = (env.step(torch.ones(5, 1)) for env in (ours, theirs))
    assert found[3]["time_outs"].all()
    assert_close(found[3]["final_obs"], dict(wanted[3]["final_obs"]), 1e-5)


@gpu
def test_mppi_samples_there():
    model = dynamics("TruePendulum-v0", mass=[1])
    found = plan(
        model, [0, 0], [1, 0], 20, 10, method="mppi", device="cuda", iterations=8, restarts=0
    )
    assert np.abs(model.rollout([0, 0], found.actions)[-1] - [1, 0]).max() < 0.05
    with pytest.raises(ValueError, match="needs method='mppi'"):
        plan(model, [0, 0], [1, 0], 20, 10, device="cuda")


@gpu
def test_bad_input_is_named():
    envs = BALL.make_vec(2, device="cuda", **TASK | {"reward": lambda x, u, goal: np.zeros(2)})
    envs.reset(seed=0)
    for actions, message in [
        (torch.zeros(2), r"must have shape \(2, 1\)"),
        ("up", "must be a tensor of real numbers"),
        (torch.zeros(2, 1), "must return a tensor on"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            envs.step(actions)


@pytest.mark.skipif(not REAL, reason="needs a GPU")
def test_a_captured_graph_steps_as_the_env_does():
    envs = PENDULUM.make_vec(70, device="cuda", max_episode_steps=3, **MACHINE)
    envs.reset(seed=0)
    actions, state = torch.ones(70, 3, device="cuda"), envs.get_state()
    wanted = [envs.step(actions)[0] for _ in range(8)][-1]
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        found = envs.step(actions)[0]
    envs.set_state(state)
    for _ in range(8):
        graph.replay()
    torch.testing.assert_close(found, wanted)


@pytest.mark.skipif(REAL, reason="has a GPU")
def test_what_is_missing_is_named(monkeypatch):
    with pytest.raises(RuntimeError, match="needs an NVIDIA GPU"):
        BALL.make_vec(2, device="cuda")
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    with pytest.raises(ImportError, match=r"pip install '.\[cuda\]'"):
        BALL.make_vec(2, device="cuda")

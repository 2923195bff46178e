import copy
import shutil
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Sequence, Text
from gymnasium.utils.env_checker import check_env, data_equivalence

import neuroenvs
from neuroenvs.agents import MPCAgent, plan
from neuroenvs.cli.main import main
from neuroenvs.cloning.networks import Networks
from neuroenvs.cloning.settings import SETTINGS
from neuroenvs.cloning.sources import Live
from neuroenvs.identification.splits import lasting_split
from neuroenvs.integrations.sb3 import NativeVecEnv
from neuroenvs.tasks.cloned import GuidedReturn
from neuroenvs.trust.pairs import episode
from neuroenvs.twins.clones import guided
from tests.cases import CLONE, python
from tests.cloning.envs import Cliff, Corridor, Gusts, Runaway
from tests.exports.test_c import assert_agrees, compiled


def clone(env, steps=500, **keywords):
    return neuroenvs.clone(env, steps, progress=False, **keywords)


def earned(act, env, seed=0):
    observation, total, over = env.reset(seed=seed)[0], 0.0, False
    while not over:
        observation, reward, *ends, _ = env.step(act(observation))
        total, over = total + reward, any(ends)
    return total


def test_clone_keeps_spaces_limit_starts_and_ending_within_its_budget(tmp_path):
    clone(original := Runaway(), 1500).save(path := tmp_path / "twin.safetensors")
    env = gym.make("NeuroTwin-v0", twin=path)
    assert original.steps == 1500
    assert (env.observation_space, env.action_space) == (
        Runaway.observation_space,
        Runaway.action_space,
    )
    assert env.spec.max_episode_steps == 25
    assert all(0.2 <= env.reset(seed=seed)[0] <= 0.4 for seed in range(20))
    for start, action, end in ((0.3, 0.0, 0.23), (0.95, 3.0, 1.245)):
        env.reset(options={"state": [start]})
        observation, reward, terminated, _, _ = env.step([action])
        np.testing.assert_allclose([*observation, reward], [end, 1 - end], atol=0.05)
        assert terminated == (end > 1)
    steps = list(episode(MPCAgent(env), Runaway(), seed=0))
    assert sum(step.reward for step in steps) > 23  # Of at most 25.
    assert earned(neuroenvs.load(path).policy, Runaway()) > 23
    code = (
        "import sys, gymnasium as gym; from neuroenvs.agents import MPCAgent;"
        "env = gym.make('NeuroTwin-v0', twin=sys.argv[1]); MPCAgent(env).act(env.reset()[0]);"
        "print('torch' in sys.modules)"
    )
    assert python(code, path).strip() == "False"


def test_sparse_prize_is_kept_whole_and_won():
    original = gym.wrappers.TimeLimit(Corridor(), 100)
    env = gym.make("NeuroTwin-v0", twin=clone(original))
    for where in (env, original):
        assert 48 < sum(step.reward for step in episode(MPCAgent(env), where, seed=0)) < 50.5


def test_a_long_time_limit_that_the_env_does_not_state_is_found():
    class Long(Gusts):
        def step(self, action):
            return *super().step(action)[:3], self.time >= 520, {}

    live = Live(env := Long(), env, None, 0, 1000)
    assert not live.limit_known
    live.run(600, None, SETTINGS.longest_search, print)
    assert live.limit_known
    assert live.known().original.episode_steps == 520


def test_one_step_env_that_scales_its_action_in_place_and_pays_an_array():
    class Throw(Corridor):
        def step(self, action):
            action *= 0.25
            return self.x + 1 + action, action.copy(), True, False, {}

    twin = clone(gym.wrappers.TimeLimit(Throw(), 7), 300)
    env = gym.make("NeuroTwin-v0", twin=twin)
    env.reset(seed=0)
    observation, reward, terminated, _, _ = env.step([0.8])
    np.testing.assert_allclose([*observation, reward], [1.2, 0.2], atol=0.03)
    assert terminated
    assert env.spec.max_episode_steps == 7


def test_slopes_of_the_learned_return_match_differences():
    objective = GuidedReturn(1)
    outputs, actions = np.random.default_rng(0).normal(size=(6, 4)), np.zeros((6, 1))
    nudges = 1e-6 * np.eye(outputs.size).reshape(-1, *outputs.shape)
    up, down = (objective.costs(outputs + sign * nudges, actions[None]) for sign in (1, -1))
    slopes = objective.expand(outputs, actions).by_output
    np.testing.assert_allclose(slopes.ravel(), (up - down) / 2e-6, atol=1e-6)


def test_a_clone_with_no_policy_is_steered_upright_on_the_original():
    agent, env = MPCAgent(gym.make("NeuroTwin-v0", twin=CLONE)), gym.make("Pendulum-v1")
    observation = env.reset(seed=0)[0]
    for _ in range(120):
        observation = env.step(agent.act(observation))[0]
    assert observation[0] > 0.95


def test_stored_clone_serves_torch_and_plans_in_a_process_without_the_original():
    twin = neuroenvs.load(CLONE)
    assert plan(twin, [-1, 0, 0], [np.cos(2.5), np.sin(2.5), 0], 40).converged
    assert neuroenvs.as_torch(twin)(torch.zeros(5, 3) + 0.7, torch.zeros(5, 1)).shape == (5, 3)
    code = (
        "import sys, gymnasium as gym, neuroenvs; del gym.registry['Pendulum-v1'];"
        "env = gym.make('NeuroTwin-v0', twin=sys.argv[1]); env.reset(); env.step([1]);"
        "print([name for name in sys.modules if 'classic_control' in name])"
    )
    assert python(code, CLONE).strip() == "[]"


@pytest.mark.parametrize(
    ("space", "cause"),
    [
        (Text(5), "a Text"),
        (Sequence(Box(0, 1)), "a Sequence"),
        (Box(0, 255, (64, 64, 3), np.uint8), "images"),
    ],
)
def test_unsupported_spaces_are_refused_at_once(space, cause):
    env = Runaway()
    env.observation_space = space
    with pytest.raises(ValueError, match=cause):
        neuroenvs.clone(env)
    assert not env.steps


@pytest.mark.parametrize(
    ("fault", "cause"),
    [(lambda: 1 / 0, "ZeroDivisionError"), (lambda: ([np.nan], 0.0, False, False, {}), "NaN")],
)
def test_failing_original_keeps_the_data_so_far(fault, cause):
    with pytest.raises(neuroenvs.CollectionError, match=f"after 40 steps.*{cause}") as error:
        neuroenvs.clone(Runaway(fault), progress=False)
    assert error.value.data.steps == 40


@pytest.mark.filterwarnings("ignore:this twin is unusable")
def test_smallest_budget_gives_a_twin_that_is_not_called_good():
    assert clone("Pendulum-v1", 200).verdict in ("doubtful", "unusable")


def test_nested_and_discrete_spaces_with_a_win_beside_a_loss(tmp_path):
    original = gym.wrappers.TimeLimit(Cliff(), 20)
    clone(original, 600).save(path := tmp_path / "twin.safetensors")
    twin, env = neuroenvs.load(path), gym.make("NeuroTwin-v0", twin=path)
    assert (env.observation_space, env.action_space) == (
        Cliff.observation_space,
        Cliff.action_space,
    )
    check_env(env.unwrapped, skip_render_check=True)
    for cell, way in ((3, 2), (-3, 1)):
        env.reset(options={"state": [cell, 1, 0]})
        after, reward, terminated, *_ = env.step({"way": way, "rest": [0]})
        assert (after["cell"], after["last"], terminated) == (np.sign(cell) * 4, (way,), True)
        assert reward == pytest.approx(np.sign(cell) * 20, abs=4)
    with pytest.raises(ValueError, match=r"action\['way'\] must be in Discrete"):
        env.step({"way": 0, "rest": [0]})
    for act in (twin.policy, MPCAgent(env).act):
        assert min(earned(act, original, seed) for seed in range(5)) >= 15

    native, sync = (
        gym.make_vec("NeuroTwin-v0", 3, mode, twin=twin, noise=True) for mode in (None, "sync")
    )
    observations = native.reset(seed=0)[0]
    assert data_equivalence(observations, sync.reset(seed=0)[0])
    for _ in range(12):
        ours, theirs = (each.step(twin.policy(observations))[:4] for each in (native, sync))
        assert data_equivalence(ours, theirs)
        observations = ours[0]
    assert NativeVecEnv("NeuroTwin-v0", 2, twin=twin).reset()["cell"].shape == (2, 1)

    x, u, _ = (rows[:20] for rows in twin.data.transitions())
    found = neuroenvs.as_torch(twin)(torch.tensor(x), torch.tensor(u))
    np.testing.assert_allclose(found, twin.step(x, u), atol=1e-9)
    if shutil.which("cc"):
        assert_agrees(twin, library := compiled(twin, tmp_path), x, u)
        library.twin_policy(x[0].ctypes, u[0].ctypes)
        np.testing.assert_array_equal(u[0], twin.policy.evaluate(x[:1])[0][0])


def test_a_random_env_is_cloned_offline_with_its_noise_and_its_limits():
    data = neuroenvs.collect(Gusts(), 1000)
    twin = clone(data)
    assert np.mean([earned(twin.policy, Gusts(), seed) for seed in range(10)]) > -37
    assert not any("A good clone stays within" in reason for reason in twin.reasons)
    assert "differ by chance" in " ".join(twin.reasons)
    assert "Markov" not in " ".join(twin.reasons)
    for noise, spread in ((False, 0), (True, 0.1)):
        envs = gym.make_vec("NeuroTwin-v0", 500, twin=twin, noise=noise)
        envs.reset(seed=0, options={"state": [0.5]})
        assert envs.step(np.zeros((500, 1)))[0].std() == pytest.approx(spread, abs=0.02)

    env, far = gym.make("NeuroTwin-v0", twin=twin), 2 * twin.card.state_range[1]
    assert env.reset(options={"state": far})[1]["reason"] == ""
    _, forfeit, terminated, truncated, info = env.step([1])
    assert (terminated, truncated, info["reason"]) == (False, True, "the state left the data")
    values = twin.policy.value(np.concatenate(data.states))
    assert forfeit + values.max(initial=0) <= twin.policy.worst < values.min()
    value, reward, going = guided(twin).outputs(far[None], np.zeros((1, 1, 1)))[0, 0, -3:]
    assert reward + going * value == pytest.approx(twin.policy.worst, rel=0.05)

    x, u, _ = data.transitions()
    model = Networks(twin.body.members, twin.policy.observations, "cpu")
    model.take(lasting_split(data)[0])
    imagined = model.step(model.tensor(x), model.tensor(u)).T
    np.testing.assert_allclose(imagined, twin.outputs(x, u[:, None])[:, 0], 1e-3, 1e-3)


def test_held_out_steps_reach_nothing_that_is_trained():
    data = neuroenvs.collect(gym.wrappers.TimeLimit(Corridor(), 60), 300)
    other = copy.deepcopy(data)
    for e, a, b in np.vstack(lasting_split(data)[1:]):
        other.rewards[e][a:b], other.states[e][a + 1 : b] = 1000, 2
    twins = [clone(each) for each in (data, other)]
    twins = [replace(twin, body=twin.body.changed(noise=0)) for twin in twins]  # They size that.
    np.testing.assert_array_equal(*(guided(twin).vector for twin in twins))


def test_a_hidden_speed_is_named_in_the_verdict():
    twin = clone(neuroenvs.collect(Gusts(wind=0, inertia=0.9), 500))
    assert twin.verdict != "good"
    assert "not Markov" in " ".join(twin.reasons)


def test_the_command_goes_on_after_a_crash_and_after_ctrl_c(tmp_path, capsys):
    class Fragile(Runaway):
        total = 0

        def step(self, action):
            Fragile.total += 1
            if fault := {150: ZeroDivisionError, 250: KeyboardInterrupt}.get(Fragile.total):
                raise fault
            return super().step(action)

    gym.register("Fragile-v0", Fragile)
    command = [
        "clone",
        "Fragile-v0",
        "--steps",
        "400",
        "-o",
        str(path := tmp_path / "a.safetensors"),
    ]
    for _ in range(2):
        with pytest.raises(SystemExit):
            main(command)
    first = neuroenvs.load(path)
    with pytest.raises(ValueError, match="unfinished clone of Fragile-v0"):
        clone("Pendulum-v1", checkpoint=tmp_path / "a.unfinished.safetensors")
    main(command)
    twin = neuroenvs.load(path)
    assert Fragile.total == 402
    assert 240 > first.data.steps > 230
    assert "interrupted" in first.card.errors.keys() - twin.card.errors.keys()
    assert data_equivalence(twin.data.states[: len(first.data.states)], first.data.states)
    assert not list(tmp_path.glob("*unfinished*"))
    with pytest.raises(ValueError, match="start has another observation space"):
        clone(Corridor(), start=path)


def test_bad_data_and_starts_get_one_line():
    data = neuroenvs.collect(Gusts(), 300)
    with pytest.raises(ValueError, match="has no rewards"):
        clone(replace(data, rewards=None))
    with pytest.raises(ValueError, match="start must be a clone that holds its data"):
        clone(data, start=CLONE)

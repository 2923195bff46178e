import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium.vector import AutoresetMode

import neuroenvs
from neuroenvs import Trajectories
from neuroenvs.identification.splits import Gapped, lasting_split, split

STATES, ACTIONS = np.arange(24.0).reshape(2, 6, 2), np.ones((2, 5, 1))


def test_lists_stacks_and_single_episodes_agree():
    for states, actions in (
        (STATES, ACTIONS),
        (STATES.tolist(), list(ACTIONS)),
        (STATES[0], ACTIONS[0]),
    ):
        data = Trajectories.from_arrays(states, actions, dt=0.1)
        np.testing.assert_array_equal(data.states[0], STATES[0])
        assert not np.shares_memory(data.states[0], STATES)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"dt": None}, "dt"),
        ({"states": STATES * np.nan}, r"states\[0\] must be finite"),
        ({"actions": ACTIONS[:, :4]}, r"actions\[0\] must have shape \(5, 1\)"),
        ({"contacts": np.zeros((2, 6, 1))}, r"contacts\[0\] must have shape \(5, 1\)"),
        ({"angles": [2]}, "angles"),
    ],
)
def test_bad_arrays_are_named(change, cause):
    with pytest.raises(ValueError, match=cause):
        Trajectories.from_arrays(**({"states": STATES, "actions": ACTIONS, "dt": 0.1} | change))


def test_split_puts_each_step_in_one_part():
    data = Trajectories.from_arrays(
        [np.arange(1001.0)[:, None], np.arange(2000.0, 2038)[:, None]], dt=1
    )
    kept, spans, _ = split(data, 0.2, np.random.default_rng(0))
    training, validation = (part.transitions()[0].ravel() for part in (kept, data.stretches(spans)))
    assert sorted([*training, *validation]) == data.transitions()[0].ravel().tolist()
    assert 0.1 < len(validation) / data.steps < 0.3


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_collector_stores_no_jump_across_a_reset(case, mode):
    limit = {"max_episode_steps": 7}
    env = case.make_vec(3, autoreset_mode=mode, **limit) if mode else case.make(**limit)
    model, data = env.unwrapped.dynamics, neuroenvs.collect(env, 100)
    assert data.steps == 100
    for x, u in zip(data.states, data.actions, strict=True):
        again = model.rollout(model.spec.complete(x[0]), u)[:, : x.shape[1]]
        np.testing.assert_allclose(again, x, atol=1e-9)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_collector_keeps_the_last_step_of_a_foreign_episode(mode):
    env = gym.make_vec("Pendulum-v1", 2, "sync", {"autoreset_mode": mode}, max_episode_steps=5)
    data = neuroenvs.collect(env, 30)
    x, u, after = data.transitions()
    assert [len(actions) for actions in data.actions] == [5] * 6
    speeds = np.clip(x[:, 2] + 0.05 * (15 * x[:, 1] + 3 * u[:, 0]), -8, 8)
    np.testing.assert_allclose(after[:, 2], speeds, atol=1e-5)


def test_lasting_split_keeps_each_step_on_its_side_as_episodes_grow_and_are_added():
    def sides(lengths):
        states = [1000.0 * e + np.arange(steps + 1)[:, None] for e, steps in enumerate(lengths)]
        kept, *held = lasting_split(data := Trajectories.from_arrays(states, dt=1))
        return [set(part.transitions()[0].ravel()) for part in (kept, *map(data.stretches, held))]

    few, more = sides([7, 195]), sides([333] * 9)
    assert all(before < after for before, after in zip(few, more, strict=True))
    assert sum(map(len, more)) == len(set().union(*more)) == 333 * 9
    assert list(map(len, more[1:])) == pytest.approx([0.05 * 333 * 9] * 2, rel=0.3)


def test_pandas_objects_bring_their_names_and_unlike_ones_are_not_joined():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 3)), columns=["q", "v", "u"])
    data = Trajectories.from_arrays(frame[["q", "v"]], frame.u[:-1], 0.1)
    np.testing.assert_array_equal(data.states[0], frame[["q", "v"]])
    assert (data.origin.states, data.origin.actions) == (["q", "v"], ["u"])
    assert (data + data).steps == 98
    with pytest.raises(ValueError, match="other columns"):
        data + Trajectories.from_arrays(frame[["v", "q"]], frame.u[:-1], 0.1)
    with pytest.raises(ValueError, match="other columns"):
        Trajectories.from_arrays([frame[["q", "v"]], frame[["v", "q"]]], None, 0.1)


def test_windows_run_through_gaps_and_never_see_their_states():
    rows = np.arange(601.0)[:, None]
    data, rng = Trajectories.from_arrays([rows], [rows[:-1]], 1.0), np.random.default_rng(0)
    outer = split(data, 0.15, rng)
    inner = split(outer.kept, 0.15, rng)
    gapped, usable = Gapped(data, outer.places).within(inner), np.concatenate(inner.kept.states)
    for length in (16, 100, 1000):
        windows = gapped.windows(length)
        assert set(windows.states[windows.valid].ravel()) == set(usable.ravel())
        assert np.isin(windows.states, usable).all()
        assert windows.valid[:, 0].all()
    assert len(windows) == 1
    assert len(np.unique(windows.actions)) > len(usable)

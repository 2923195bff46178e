"""An env around a user's machine."""

import os
import signal
import time

import gymnasium as gym
import numpy as np
import pytest

import neuroenvs
from neuroenvs.envs import rig
from tests.cases import ROOT, actions_for, dynamics, fit, noisy, python

VIEW = {"observe": "positions", "history": 3}


class Machine:
    """A true pendulum that keeps its actions. One of three links gives only its wrapped angles."""

    def __init__(self, fault=None, **physics):
        self.model, self.fault, self.sent = dynamics("TruePendulum-v0", **physics), fault, []

    def reset(self):
        self.x = np.zeros(self.model.spec.states)
        return self.x[:3]

    def step(self, u):
        self.sent.append(u)
        self.x = self.model.step(self.x, u)
        if self.fault and len(self.sent) == 4:
            return self.fault()
        return np.angle(np.exp(1j * self.x[:3])) if len(self.x) > 2 else self.x


def started(machine, **keywords):
    env = gym.make("NeuroPendulum-v0", plant=machine, **VIEW, **keywords)
    env.reset()
    return env


def test_a_plant_is_seen_and_rewarded_as_its_simulation_is():
    simulated = gym.make("TruePendulum-v0", **VIEW)
    simulated.reset(options={"state": np.zeros(6)})
    with started(machine := Machine()) as real:
        for step in range(40):
            ours, theirs = (env.step([2.0, 1.0, 0.5]) for env in (real, simulated))
            np.testing.assert_allclose(ours[0], theirs[0], atol=1e-5)
            assert step < 5 or ours[1] == pytest.approx(theirs[1], rel=0.01)
    assert np.abs(machine.x[:3]).max() > np.pi
    np.testing.assert_allclose(machine.sent[0], real.unwrapped.max_action * [1, 1, 0.5])
    assert len(machine.sent) == 41
    assert not machine.sent[-1].any()


def test_its_recording_refines_the_twin():
    link = {"length": [1.0], "max_torque": 8.0}
    data = neuroenvs.collect(gym.make("TruePendulum-v0", **link), 150, seed=0)
    old = fit(noisy(data, 0.02), "lagrangian")
    machine = Machine(**link)
    with gym.make("NeuroTwin-v0", twin=old, plant=machine, max_episode_steps=-1) as env:
        for _ in range(3):
            env.reset()
            for action in np.repeat(actions_for(env.action_space, 60), 5, axis=0):
                env.step(action)
    recorded, test = env.unwrapped.recording(), neuroenvs.sample(machine.model, seed=1)
    assert [len(u) for u in recorded.actions] == [300] * 3
    before, after = (neuroenvs.strict_error(t, test) for t in (old, fit(recorded, start=old)))
    assert after < 0.7 * before


def interrupt():
    os.kill(os.getpid(), signal.SIGINT)
    time.sleep(5)


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        (lambda: [0.0, np.nan, 0.0], ValueError, "reading from the plant's step must be finite"),
        (lambda: [0.0, 0.0], ValueError, "reading from the plant's step"),
        (lambda: None, (TypeError, ValueError), "reading from the plant's step"),
        (lambda: 1 / 0, ZeroDivisionError, "division"),
        (interrupt, KeyboardInterrupt, None),
    ],
)
def test_a_fault_stops_the_machine_and_keeps_the_rows(fault, error, message):
    env = started(machine := Machine(fault))
    for _ in range(3):
        env.step(np.ones(3))
    with pytest.raises(error, match=message):
        env.step(np.ones(3))
    with pytest.raises(RuntimeError, match="call reset"):
        env.step(np.ones(3))
    env.close()
    assert [u.any() for u in machine.sent] == [True] * 4 + [False]
    assert env.unwrapped.recording().steps == 3


def test_an_action_that_is_not_finite_stops_the_machine():
    env = started(machine := Machine())
    with pytest.raises(ValueError, match="finite"):
        env.step([0, np.nan, 0])
    assert np.array_equal(machine.sent, np.zeros((1, 3)))


def test_ctrl_c_between_steps_stops_the_machine_and_leaves_the_handler_as_it_was():
    handler = signal.getsignal(signal.SIGINT)
    started(machine := Machine()).step(np.ones(3))
    with pytest.raises(KeyboardInterrupt):
        interrupt()
    assert [u.any() for u in machine.sent] == [True, False]
    assert signal.getsignal(signal.SIGINT) is handler


def test_a_program_that_ends_without_closing_stops_the_machine():
    code = """
from tests.envs.test_plant import Machine, started
class Loud(Machine):
    def step(self, u):
        print(u.any())
        return super().step(u)
started(Loud()).step([1, 1, 1])"""
    assert python(code, cwd=ROOT).split() == ["True", "False"]


def test_real_time_waits_for_each_step_and_counts_the_late_ones(monkeypatch):
    class Clock:
        now = 0.0

        def monotonic(self):
            return self.now

        def sleep(self, seconds):
            self.now += seconds

    monkeypatch.setattr(rig, "time", clock := Clock())
    sent, late = [], []
    with started(Machine(), real_time=True) as env:
        for thinking in (0, 0.01, 0.04, 0.2, 0.01):
            clock.sleep(thinking)
            late.append(env.step(np.zeros(3))[4]["late"])
            sent.append(clock.now)
    np.testing.assert_allclose(sent, [0, 0.05, 0.1, 0.3, 0.35])
    assert late == [False, False, False, True, False]
    assert env.unwrapped.late_steps == 1


def test_one_machine_is_one_env():
    with pytest.raises(ValueError, match="num_envs must be 1"):
        gym.make_vec("NeuroPendulum-v0", 2, plant=Machine())
    with pytest.raises(TypeError, match=r"reset\(\) and step"):
        gym.make("NeuroPendulum-v0", plant=object())

"""Fits to recordings: simulated ones with the faults of real ones, and real ones if present."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import neuroenvs
from neuroenvs.agents import MPCAgent
from neuroenvs.physics.pendulum import Pendulum
from tests.cases import LOGS, RECORDINGS, fit


class Rig:
    """One link with a weak motor that acts two steps late, dry friction and a noisy encoder."""

    def __init__(self):
        self.link = Pendulum.build(mass=[1], length=0.5, damping=0.05, dt=0.002)
        self.x, self.pending, self.rng = np.zeros(2), [0.0, 0.0], np.random.default_rng(1)
        self.angles, self.measured = [0.0], [0.0]

    def step(self, command):
        late, *self.pending = *self.pending, command
        for _ in range(10):
            self.x = self.link.step(self.x, [0.6 * late - 0.2 * np.tanh(30 * self.x[1])])
        self.angles.append(self.x[0])
        self.measured.append(round(self.x[0] + self.rng.normal(0, 0.001), 3))


def test_faulty_rig_with_spikes_and_a_constant_column_is_predicted_and_steered(tmp_path):
    rig, commands = Rig(), np.random.default_rng(0).uniform(-3, 3, 150).repeat(10)
    for command in commands[:-1]:
        rig.step(command)
    measured = np.array(rig.measured)
    measured[[200, 700]] += 0.5
    pd.DataFrame({"q": measured[:1200], "u": commands[:1200], "on": 1}).to_csv(tmp_path / "log.csv")

    twin = fit(
        neuroenvs.read_log(tmp_path / "log.csv", "q", actions=["u", "on"], dt=0.02), epochs=3
    )
    actions = np.column_stack([commands, np.ones(1500)])
    start = twin.estimate(measured[1150:1201], actions[1150:1200])
    run = twin.rollout(start, actions[1200:-1])[:, 0]
    assert np.std(run - rig.angles[1200:]) < 0.05 * np.std(rig.angles)

    agent, sent = MPCAgent(gym.make("NeuroTwin-v0", twin=twin, target=[0.25, 0])), [*actions[:-1]]
    for _ in range(150):
        sent.append(agent.control(twin.estimate(rig.measured[-21:], sent[-20:])))
        rig.step(sent[-1][0])
    np.testing.assert_allclose(rig.angles[-30:], 0.25, atol=0.03)


@pytest.mark.long
def test_example_logs_give_a_twin_that_holds_on_the_third():
    training, test = (
        neuroenvs.read_log(paths, ["q1", "q2"], actions=["tau1", "tau2"])
        for paths in (LOGS[:2], LOGS[2])
    )
    twin, (x,), (u,) = fit(training, epochs=3), test.states, test.actions
    run = twin.rollout(twin.estimate(x[:51, :2], u[:50]), u[50:250])
    assert np.abs(run[:, :2] - x[50:251, :2]).max() < 0.03


@pytest.mark.skipif(not RECORDINGS.is_dir(), reason="the recordings are not part of the project")
@pytest.mark.long
def test_free_swing_tracked_from_video():
    data = neuroenvs.read_log(RECORDINGS / "lab-logs" / "tracker-degrees.txt", "θ")
    x, cut = data.states[0], len(data.states[0]) * 6 // 10
    twin = fit(data.stretches([(0, 0, cut)]), epochs=3)
    run = twin.rollout(twin.estimate(x[cut - 50 : cut + 1, :1]), np.zeros((150, 0)))[:, 0]
    assert np.std(run - x[cut : cut + 151, 0]) < 0.15 * np.std(run)


def test_wrapped_angles_in_arrays_are_unwrapped():
    link, actions = Pendulum.build(mass=[1]), np.random.default_rng(0).uniform(5, 15, (200, 1))
    states = link.rollout([0, 5], actions)
    wrapped = np.column_stack([(states[:, 0] + np.pi) % (2 * np.pi) - np.pi, states[:, 1]])
    twin = fit(neuroenvs.Trajectories.from_arrays(wrapped, actions, link.dt, angles=[0]))
    np.testing.assert_allclose(twin.rollout(states[0], actions), states, atol=0.01)

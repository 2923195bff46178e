"""Each check on a model that is not a twin, and then the verdict wherever a user meets it."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

import neuroenvs
from neuroenvs.agents import MPCAgent, plan
from neuroenvs.identification.job import Draft
from neuroenvs.identification.models import MODELS
from neuroenvs.identification.trial import whole
from neuroenvs.spaces import Spec
from neuroenvs.trust import accuracy, identifiability, plausibility, sensors
from neuroenvs.trust.evidence import Evidence
from neuroenvs.trust.verdict import CHECKS, CHECKS_OF_A_FIT
from tests import plants
from tests.cases import LOG_TWIN, dynamics

DT = 0.02


def spring(stiffness=30.0, damping=1.0, gain=10.0):
    return plants.ode(lambda q, v, u: (v, gain * u - stiffness * q - damping * v))


SPRING = plants.Plant(spring(), 2, 1, np.ones(1), steps=400, noise=0.0, speeds=True)


class Model(neuroenvs.Dynamics):
    spec = Spec(states=2, actions=1, dt=DT, coordinates=1)

    def __init__(self, **physics):
        self.advance = spring(**physics)

    def simulate(self, starts, actions, out):
        for t in range(actions.shape[1]):
            out[:, t] = starts = self.advance(starts, actions[:, t])


def recording(plant=SPRING, states=lambda x: x, dither=1.0):
    x, u = plant.runs(2, plant.steps, np.random.default_rng(0), dither)
    return neuroenvs.Trajectories.from_arrays(states(x), plant.fault(u), DT)


def doubts(check, model, data):
    found = check(Evidence(model, data, whole(data), data))
    return [finding for finding in found if finding.verdict != "good"]


@pytest.mark.parametrize("check", CHECKS + CHECKS_OF_A_FIT)
def test_no_check_doubts_the_truth(check):
    assert not doubts(check, Model(), recording())


FEEDBACK = replace(SPRING, start=1.0, feedback=lambda x: 0.09 * x[:, 1:] - x[:, :1])
FAULTS = {
    "misses q1": (accuracy.prediction_error, {"stiffness": 20}, {}),
    "loses to a linear ARX": (accuracy.cheap_rivals, {"stiffness": 27}, {}),
    "Record at least": (accuracy.enough_data, {}, {"plant": replace(SPRING, steps=12)}),
    "follow the action": (identifiability.residuals_independent, {"gain": 7}, {}),
    "only follows the state": (identifiability.excitation, {}, {"plant": FEEDBACK, "dither": 0}),
    "too little excitation": (
        identifiability.excitation,
        {},
        {"plant": replace(SPRING, start=1.0), "dither": 0},
    ),
    "blows up": (plausibility.free_run, {"damping": -3}, {}),
    "gains energy": (plausibility.free_run, {"damping": -0.7}, {}),
    "sensor is dead": (sensors.dead_sensor, {}, {"states": np.zeros_like}),
    "looks like noise": (
        sensors.dead_sensor,
        {},
        {"states": lambda x: np.random.default_rng(0).normal(size=x.shape)},
    ),
    "saturated": (sensors.saturated_sensor, {}, {"states": lambda x: np.minimum(x, [0.3, 99])}),
}


@pytest.mark.parametrize("words", FAULTS)
def test_check_names_its_fault(words):
    check, physics, log = FAULTS[words]
    assert words in " ".join(text for _, text in doubts(check, Model(**physics), recording(**log)))


@pytest.fixture(scope="module")
def twin():
    return neuroenvs.fit(recording(), progress=False)


def test_negative_mass_is_unusable(twin):
    flipped = replace(twin, body=twin.body.changed(coefficients=-twin.body.coefficients))
    assert not doubts(plausibility.positive_mass, twin, recording())
    assert doubts(plausibility.positive_mass, flipped, recording())[0].verdict == "unusable"


def test_drift_between_runs_shows_in_the_folds(twin):
    drifted = recording() + recording(replace(SPRING, step=spring(stiffness=10)))
    assert not doubts(identifiability.folds_agree, twin, recording())
    assert "different coefficients" in doubts(identifiability.folds_agree, twin, drifted)[0].text


def test_large_coordinate_does_not_hide_a_small_one():
    class Pair(neuroenvs.Dynamics):
        spec = Spec(states=4, actions=1, dt=DT, coordinates=2)

        def simulate(self, starts, actions, out):
            Model(gain=1e4).simulate(starts[:, ::2], actions, out[..., ::2])
            Model(gain=-10).simulate(starts[:, 1::2], actions, out[..., 1::2])

    data = recording(states=lambda x: x.repeat(2, axis=2) * [1e3, 1, 1e3, 1])
    ((verdict, text),) = doubts(accuracy.prediction_error, Pair(), data)
    assert (verdict, "misses q2" in text) == ("unusable", True)


def test_verdict_is_saved_and_format_1_has_none(twin, tmp_path):
    twin.save(tmp_path / "twin.safetensors")
    again = neuroenvs.load(tmp_path / "twin.safetensors")
    assert (again.verdict, again.reasons) == ("good", twin.reasons)
    assert neuroenvs.load(LOG_TWIN).verdict == "unchecked"


def test_short_data_is_at_best_doubtful():
    twin = neuroenvs.fit(recording(replace(SPRING, steps=40)), progress=False)
    assert twin.verdict == "doubtful"
    assert "Record at least" in twin.reasons[0]


def test_wrong_column_is_unusable_and_warns():
    data = recording(replace(SPRING, fault=lambda u: u[::-1], step=spring(damping=10)))
    with pytest.warns(UserWarning, match="unusable"):
        assert neuroenvs.fit(data, "lagrangian", progress=False).verdict == "unusable"


def test_auto_keeps_the_next_model_when_the_first_fails(twin, monkeypatch):
    wrong = replace(twin, body=twin.body.changed(coefficients=np.ones(len(twin.body.terms))))
    monkeypatch.setattr(MODELS["lagrangian"].trainer.replace(":", "."), lambda job: Draft(wrong))
    assert neuroenvs.fit(recording(), epochs=1, progress=False).card.model == "state-space"


def test_each_use_of_an_unusable_twin_warns_once(twin, recwarn):
    def warned():
        return sum("unusable. It is." in str(warning.message) for warning in recwarn)

    bad = replace(twin, card=replace(twin.card, verdict="unusable", reasons=["It is."]))
    env = gym.make("NeuroTwin-v0", twin=bad, target=[0.1, 0])
    obs, _ = env.reset(seed=0)
    env.step(env.action_space.sample())
    assert warned() == 1
    agent = MPCAgent(env)
    agent.act(obs), agent.act(obs)
    assert warned() == 2
    plan(bad, [0, 0], [0.1, 0], 20)
    assert warned() == 3


@pytest.mark.parametrize(("length", "force"), [(1e3, 1), (1e-3, 1e3)])
def test_units_change_neither_the_twin_nor_its_verdict_nor_its_plan(length, force):
    step = plants.ode(lambda q, v, u: (v, 10 * u - 30 * q - 20 * q**3 - v - np.tanh(10 * v)))
    x, u = replace(SPRING, step=step).runs(2, 400, rng := np.random.default_rng(0))
    x += 0.002 * x.std(axis=(0, 1)) * rng.normal(size=x.shape)
    ours, theirs = (
        neuroenvs.fit(neuroenvs.Trajectories.from_arrays(a * x, b * u, DT), progress=False)
        for a, b in ((1, 1), (length, force))
    )
    assert ours.verdict == theirs.verdict == "good"
    runs = ours.rollout([0, 0], u[0, :50]), theirs.rollout([0, 0], force * u[0, :50]) / length
    np.testing.assert_allclose(*runs, atol=1e-4)
    first, second = plan(ours, [0, 0], [0.2, 0], 40), plan(theirs, [0, 0], [0.2 * length, 0], 40)
    assert first.converged
    assert second.converged
    np.testing.assert_allclose(first.actions, second.actions / force, atol=0.01)


@pytest.mark.parametrize(("steps", "verdict"), [(1, "good"), (5, "doubtful")])
def test_late_motor_has_a_small_stored_error_and_a_word_on_clocks(steps, verdict):
    plant = replace(SPRING, step=spring(damping=5), fault=lambda u: np.roll(u, -steps, 1))
    twin = neuroenvs.fit(recording(plant), progress=False)
    assert twin.card.errors["strict"] < 0.01
    assert twin.verdict == verdict
    assert (f"({steps * DT:g} s) late" in " ".join(twin.reasons)) == (steps > 1)


def test_evaluate_takes_data_an_id_or_an_env(twin):
    ball = dynamics("NeuroBouncingBall-v0")
    reports = [
        neuroenvs.evaluate(twin, recording(replace(SPRING, hold=7))),
        neuroenvs.evaluate(twin, recording(replace(SPRING, step=spring(gain=-10)))),
        neuroenvs.evaluate(ball, "TrueBouncingBall-v0"),
        neuroenvs.evaluate(ball, gym.make("TrueBouncingBall-v0")),
        neuroenvs.evaluate(ball, gym.make("TrueBouncingBall-v0", gravity=3)),
    ]
    assert [report.verdict == "good" for report in reports] == [True, False, True, True, False]
    assert reports[1].summary["holds_steps"] < 5 < reports[0].summary["holds_steps"]
    page = reports[1].html()
    assert page.index("unusable", page.index("<h1")) < page.index("<table")
    with pytest.raises(TypeError, match="against must be"):
        neuroenvs.evaluate(twin, 3)


def test_entry_that_moves_little_beside_its_range_is_judged_by_that_motion():
    u = SPRING.runs(20, 30, np.random.default_rng(0))[1]
    heat = np.linspace(20, 80, 20)[:, None] + 1e-3 * np.pad(u[..., 0], [(0, 0), (1, 0)]).cumsum(1)
    data = neuroenvs.Trajectories.from_arrays(heat[..., None], u, DT)

    class Cooler(neuroenvs.Dynamics):
        spec = Spec(states=1, actions=1, dt=DT)

        def simulate(self, starts, actions, out):
            out[:] = starts[:, None] - 1e-3 * actions.cumsum(axis=1)

    assert doubts(accuracy.prediction_error, Cooler(), data)[0].verdict == "unusable"


def test_wrapped_angles_are_judged_like_unwrapped_ones():
    data = neuroenvs.collect(gym.make("TruePendulum-v0"), 600, seed=3)
    wrapped = [np.hstack([(x[:, :3] + 1) % (2 * np.pi) - 1, x[:, 3:]]) for x in data.states]
    assert np.abs(np.diff(wrapped[0][:, :3], axis=0)).max() > 5
    report = neuroenvs.evaluate(dynamics("NeuroPendulum-v0"), replace(data, states=wrapped))
    assert report.verdict == "good"

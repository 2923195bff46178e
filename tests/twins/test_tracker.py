"""The tracker, on readings of true systems and of every kind of stored twin."""

import numpy as np
import pytest

import neuroenvs
from neuroenvs.models.inertia import pseudo_inertia
from tests.cases import FORMATS, dynamics
from tests.rigs import NOISE, Rig

STORED = [path for path in sorted(FORMATS.glob("2/*.safetensors")) if path.stem != "data"]


def followed(system, steps, adapt=False, spoil=lambda reading, t: reading, **change):
    """A tracker beside the rig's servo, the run, and the estimates."""
    rig, rng, states, last = Rig(system), np.random.default_rng(0), [], [None]
    tracker, servo = rig.env().unwrapped.dynamics.tracker(adapt, delay=1), rig.servo(rng)

    def act(reading, t):
        states.append(tracker.update(spoil(reading, t), last[0]))
        last[0] = servo(reading, t)
        return last[0]

    return tracker, rig.run(act, steps, rng, flag=lambda: tracker.mismatch, **change), states


def test_gaps_and_spikes_leave_it_better_than_the_sensor():
    def spoil(reading, t):
        return reading + np.array([np.nan if t % 7 == 3 else 0, 0.5 * (t % 40 == 39), 0])

    _, run, states = followed("Pendulum", 300, spoil=spoil)
    errors = np.sqrt(np.square(states - run.states)[30:].mean(axis=0))
    assert errors[:3].max() < 0.6 * NOISE
    assert errors[3:].max() < 0.3 * NOISE / 0.05
    assert not run.flags.any()


@pytest.mark.parametrize("adapt", [False, True])
def test_flag_rises_within_half_a_second_of_a_change(adapt):
    run = followed("Arm", 160, adapt, extra=0.3, change_at=100)[1]
    assert 100 <= run.flags.argmax() <= 125


def test_adapted_twin_is_nearer_the_truth_and_possible_and_saves(tmp_path):
    tracker, run, _ = followed("Arm", 300, True, extra=0.8)
    tracker.twin.save(tmp_path / "twin.safetensors")
    twins = neuroenvs.load(tmp_path / "twin.safetensors"), dynamics("NeuroArm-v0")
    x, u = run.states[-100:], run.actions[-100:]
    adapted, fixed = (
        np.linalg.norm(t.step(x, u) - Rig("Arm").truth(0.8).step(x, u)) for t in twins
    )
    assert adapted < 0.2 * fixed
    assert np.linalg.eigvalsh(pseudo_inertia(twins[0].tree["inertias"])).min() > 0
    assert twins[0].verdict == "unchecked"


def test_parameters_stay_while_the_system_stands_still():
    tracker, rng = dynamics("NeuroPendulum-v0").tracker(True), np.random.default_rng(0)
    found = []
    for t in range(900):  # The torques do not explain the pose, so it has to adapt first.
        tracker.update([0.3, 0, 0] + NOISE * rng.normal(size=3), [6, 0, 0])
        found += [tracker.model.vector] * (t % 450 == 449)
    np.testing.assert_array_equal(*found)
    assert not tracker.mismatch


@pytest.mark.parametrize("adapt", [False, True])
@pytest.mark.parametrize("path", STORED, ids=lambda path: path.stem)
def test_every_kind_follows_its_own_run_and_survives_nonsense(path, adapt):
    twin, rng = neuroenvs.load(path), np.random.default_rng(0)
    data, spec = twin.card.sample or twin.data, twin.spec
    rows, actions = max(zip(data.states, data.actions, strict=True), key=lambda run: len(run[1]))
    actions = np.resize(actions, (30, spec.actions))
    truth, seen = twin.rollout(rows[0], actions), spec.space.positions.stop or spec.bare
    tracker, size = twin.tracker(adapt), np.ptp(truth[:, :seen], axis=0).max()
    for t, x in enumerate(truth):
        reading = x[:seen] + (np.nan if t >= len(truth) - 3 else 0)
        found = tracker.update(reading, actions[max(0, t - 1)])
    missed, moved = (np.abs(other[:seen] - x[:seen]).max() for other in (found, truth[-4]))
    assert missed < min(0.02 * size, 0.5 * moved) + 1e-6  # Holding the last reading would not do.
    for _ in range(20 * (not spec.free_base)):
        wild = rng.choice([np.nan, np.inf, 1e200, 0, 5], seen)
        assert np.isfinite(tracker.update(wild, actions[0])).all()
    x, u = truth[:5], actions[:5]
    np.testing.assert_allclose(tracker.twin.step(x, u), tracker.model.step(x, u))


def test_bad_arguments_are_named():
    tracker = dynamics("NeuroPendulum-v0").tracker()
    with pytest.raises(ValueError, match="measured_row must have shape"):
        tracker.update(np.zeros(4))
    with pytest.raises(ValueError, match="last_action"):
        tracker.update(np.zeros(3), [1, 2])

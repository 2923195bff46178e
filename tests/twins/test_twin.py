from dataclasses import replace

import numpy as np
import pytest
import torch

import neuroenvs
from neuroenvs.twins.uncertainty import nearest
from tests.cases import LOG_TWIN, dynamics


@pytest.mark.parametrize("columns", [3, 6])
def test_estimate_beats_the_sensor(columns):
    twin, truth = dynamics("NeuroPendulum-v0"), dynamics("TruePendulum-v0")
    rng = np.random.default_rng(0)
    actions = rng.uniform(-10, 10, (50, 3))
    states = truth.rollout([1, 0, -1, 0, 0, 0], actions)
    estimate = twin.estimate(states[:, :columns] + rng.normal(0, 0.01, (51, columns)), actions)
    np.testing.assert_allclose(estimate[:3], states[-1, :3], atol=0.01)
    np.testing.assert_allclose(estimate[3:], states[-1, 3:], atol=0.05)  # Differences miss by 0.3.


def test_estimate_keeps_the_delayed_action():
    twin, actions = neuroenvs.load(LOG_TWIN), np.linspace([0, 0], [1, 0.5], 20)
    states = twin.rollout(np.zeros(4), actions)
    assert twin.spec.states > 4
    np.testing.assert_allclose(twin.estimate(states[:, :2], actions), states[-1], atol=1e-3)


def test_rows_at_rest_do_not_crash_a_process_that_flushes_denormal_numbers():
    rows = np.abs(np.random.default_rng(0).normal(size=(256, 3))) * (np.arange(256) > 200)[:, None]
    torch.set_flush_denormal(True)
    try:
        distances = nearest(rows, rows[-1:], [2])[0]
    finally:
        torch.set_flush_denormal(False)
    assert distances == pytest.approx(np.linalg.norm(rows[:-1] - rows[-1], axis=1).min())


def test_uncertainty_grows_outside_the_data_with_or_without_an_error_model():
    twin = dynamics("NeuroPendulum-v0")
    for model in (twin, replace(twin, card=replace(twin.card, error_weights=None))):
        near, far = model.uncertainty([[1] * 6, [1, 1, 1, 90, 90, 90]], [0, 0, 0])
        assert 0 < 10 * near < far


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda twin: twin.estimate(np.zeros((5, 3)), np.zeros((4, 2))), "measured"),
        (lambda twin: twin.estimate(np.zeros((5, 2)), np.zeros((5, 2))), "actions"),
        (lambda twin: twin.uncertainty(np.zeros(4), np.zeros(2), level=90), "level"),
    ],
)
def test_bad_arguments_are_named(call, cause):
    with pytest.raises(ValueError, match=cause):
        call(neuroenvs.load(LOG_TWIN))


def test_estimate_ignores_a_spike_in_the_newest_row():
    twin, actions = neuroenvs.load(LOG_TWIN), np.linspace([0, 0], [1, 0.5], 60)
    states = twin.rollout(np.zeros(4), actions)
    measured = states[:, :2] + np.random.default_rng(0).normal(0, 0.001, (61, 2))
    measured[-1] += 0.3
    np.testing.assert_allclose(twin.estimate(measured, actions), states[-1], atol=0.02)


def test_printed_equations_are_the_twins_own():
    """The text, run as Python, gives the acceleration of a very short step."""
    twin, x, u = neuroenvs.load(LOG_TWIN), [0.4, -0.9, 0, 0, 1.5, -0.5], [0.3, 0.2]
    names = dict(
        zip(["q1", "q2", "q1_dot", "q2_dot", "a", "b", "tau1", "tau2"], x + u, strict=True)
    )
    text = twin.equations().replace("tau1[t-1]", "a").replace("tau2[t-1]", "b").replace("^", "**")
    sides = [line.split(" = ") for line in text.splitlines()[1:]]
    found = {left: eval(right, vars(np) | names) for left, right in sides}
    mass = [[found[f"M[q{max(i, j)}, q{min(i, j)}]"] for j in (1, 2)] for i in (1, 2)]
    brief = replace(twin, spec=replace(twin.spec, dt=1e-6))
    np.testing.assert_allclose(
        np.linalg.solve(mass, [found["f[q1]"], found["f[q2]"]]), brief.step(x, u)[2:4] / 1e-6, 3e-3
    )
    assert "restitution 1 = 0.7" in dynamics("NeuroBouncingBall-v0").equations()

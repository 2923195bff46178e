from dataclasses import replace

import numpy as np
import pytest

import neuroenvs
from neuroenvs.envs.survey import survey
from neuroenvs.physics.ball import BouncingBall
from neuroenvs.physics.pendulum import Pendulum
from neuroenvs.trust import measures as trust
from tests.cases import dynamics


def assessed(**physics):
    twin, data = dynamics("NeuroBouncingBall-v0"), survey("BouncingBall", physics, 2000, 5, 100)
    summary = trust.against_data(twin, data, 100, "ball").summary
    return summary | trust.against_truth(twin, BouncingBall.build(**physics), data)


def test_every_measure_tells_a_right_twin_from_a_wrong_one():
    right, wrong = assessed(), assessed(restitution=0.4, gravity=8)
    assert right["holds_steps"] == 100 > 2 * wrong["holds_steps"]
    assert right["coverage"] > 0.8 > 0.1 > wrong["coverage"]
    for name in ("strict_error", "impact_error_steps", "energy_drift"):
        assert right[name] < 0.01 < wrong[name]


def test_jacobian_error_tells_a_right_twin_from_a_wrong_one():
    twin, data = dynamics("NeuroPendulum-v0"), survey("Pendulum", {}, 300, 5, 100)
    right, wrong = (
        trust.against_truth(twin, Pendulum.build(**physics), data)["jacobian_error"]
        for physics in ({}, {"mass": [1, 1, 3]})
    )
    assert right < 1e-3 < 0.05 < wrong


def test_no_change_scores_one_and_the_truth_zero():
    truth = dynamics("TruePendulum-v0")

    class Still(neuroenvs.Dynamics):
        spec = truth.spec

        def simulate(self, starts, actions, out):
            out[:] = starts[:, None]

    data = neuroenvs.sample(truth, 100)
    assert [neuroenvs.strict_error(model, data) for model in (Still(), truth)] == [
        pytest.approx(1),
        0,
    ]


def test_names_from_files_stay_text_in_the_page(tmp_path):
    twin, name = dynamics("NeuroBouncingBall-v0"), "<script>$\\nonsense{$</script>"
    twin = replace(twin, card=replace(twin.card, source={"states": [name, "v"], "log": {}}))
    assessment = trust.against_data(twin, survey("BouncingBall", {}, 200), 10, name)
    assessment.save(tmp_path / "report.html", name)
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page
    assert "http:" not in page
    assert page.count("&lt;script&gt;") >= 4
    assert np.isfinite(assessment.predicted).all()


def test_right_twin_holds_on_a_log_of_heights_alone(tmp_path):
    twin = dynamics("NeuroBouncingBall-v0")
    forces = np.random.default_rng(0).uniform(0, 2, (301, 1))
    heights = BouncingBall.build().rollout([6, 0], forces[:-1])[:, 0]
    np.savez(tmp_path / "log.npz", y=heights, u=forces)
    data = neuroenvs.read_log(tmp_path / "log.npz", "y", actions="u", dt=0.02, angles=[])
    assert trust.against_data(twin, data, 50, "ball").summary["holds_steps"] == 50

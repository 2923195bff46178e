"""`fit(start=…)`, scored on data that neither fit saw."""

from dataclasses import replace

import numpy as np
import pytest

import neuroenvs
from neuroenvs.identification.splits import split
from neuroenvs.physics.pendulum import Pendulum
from tests.cases import CLONE, FORMATS, LOG_TWIN, fit
from tests.robots import robot

LINK = Pendulum.build(mass=[1.0])


def swings(angle, seed, truth=LINK):
    """Motions about an angle, at which a steady torque holds the link."""
    rng = np.random.default_rng(seed)
    actions = 10 * np.sin(angle) + rng.uniform(-6, 6, (10, 20, 1)).repeat(3, axis=1)
    return neuroenvs.Trajectories.from_arrays(
        [*truth.rollout([angle, 0], actions)], [*actions], truth.dt, [0]
    )


@pytest.mark.parametrize("model", ["lagrangian", "mlp"])
def test_new_logs_are_learned_and_the_old_ones_kept(model, tmp_path):
    settings = {"epochs": 60} if model == "mlp" else {}
    fit(swings(0.8, 0), model, **settings).save(tmp_path / "old.safetensors")
    old, new = neuroenvs.load(tmp_path / "old.safetensors"), swings(-0.8, 1)
    refined = fit(new, start=old, **settings)
    for angle, anew in ((0.8, fit(new, model, **settings)), (-0.8, old)):
        errors = [neuroenvs.strict_error(twin, swings(angle, 2)) for twin in (refined, anew)]
        assert errors[0] < np.clip(errors[1], 1e-3, 0.2)
    assert refined.card.steps == 1200
    assert refined.card.state_range[0, 0] < -0.8 < 0.8 < refined.card.state_range[1, 0]


@pytest.mark.parametrize("kind", ["tree", "neural", "hidden", "state-space", "contact"])
def test_each_kind_keeps_its_form_and_its_accuracy(kind):
    old = neuroenvs.load(FORMATS / "2" / f"{kind}.safetensors")
    data, spans, _ = split(old.card.sample, 0.2, np.random.default_rng(0))
    unseen = old.card.sample.stretches(spans)
    old = replace(old, card=replace(old.card, sample=None))
    refined = fit(data, start=old, **({"epochs": 1} if old.has_network and kind != "tree" else {}))
    assert (refined.card.model, refined.spec) == (old.card.model, old.spec)
    errors = [neuroenvs.strict_error(twin, unseen) for twin in (refined, old)]
    assert errors[0] < 1.3 * errors[1] + 1e-4


def test_a_tree_whose_joints_hang_together_wrongly_is_mended():
    old = neuroenvs.load(FORMATS / "2" / "tree.safetensors")
    wrong = replace(old, body=replace(old.tree, parents=(-1, -1)))
    assert fit(old.card.sample, start=wrong).tree.parents == old.tree.parents == (-1, 0)


def test_a_tree_with_no_robot_file_has_its_axes_refined_too():
    truth = robot("leg", 0, 2, dry=False)
    old = fit(truth.log(5), "tree")
    bent = old.tree.changed(axes=old.tree["axes"] + [[0, 0, 0], [0.01, 0.01, 0.01]])
    bent = replace(old, body=bent.with_unit_axes())
    refined = fit(truth.log(10, seed=2), start=bent)
    assert np.linalg.norm(refined.tree["axes"] - bent.tree["axes"]) > 0.005
    assert truth.drift(refined) < 0.7 * truth.drift(bent)  # Its recalled runs are bent too.


def test_plain_arrays_keep_the_names_of_the_twins_columns():
    names = {"states": ["angle", "speed"], "actions": ["torque"], "log": {"positions": ["angle"]}}
    old = fit(swings(0.8, 0).with_origin(**names), "lagrangian")
    refined = fit(swings(-0.8, 1), start=old)
    assert (refined.state_names, refined.action_names) == (names["states"], names["actions"])
    assert refined.card.origin.log == names["log"]


def test_start_of_another_system_is_refused():
    data = swings(0, 0)
    for start, cause in ((neuroenvs.load(LOG_TWIN), "4 states"), (neuroenvs.load(CLONE), "clone")):
        with pytest.raises(ValueError, match=cause):
            fit(data, start=start)
    with pytest.raises(ValueError, match="read it with that dt"):
        fit(replace(data, dt=0.1), start=neuroenvs.load(FORMATS / "2" / "deep.safetensors"))

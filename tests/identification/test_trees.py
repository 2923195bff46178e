"""Trees that are identified from noisy closed-loop logs of MuJoCo, and judged on fresh runs."""

from dataclasses import replace

import mujoco
import numpy as np
import pytest

import neuroenvs
from neuroenvs.agents import plan
from neuroenvs.cli.main import main
from neuroenvs.identification.solver import Quadratic
from neuroenvs.identification.trees.geometry import Search
from neuroenvs.identification.trees.prior import Prior
from neuroenvs.identification.trees.regression import regressed
from neuroenvs.identification.trees.samples import Samples
from neuroenvs.identification.trees.square import square_chain
from neuroenvs.models.bodies.tree import Tree
from neuroenvs.models.inertia import pseudo_inertia
from tests.cases import fit
from tests.robots import robot
from tests.trees import exact_twin

pytestmark = pytest.mark.slow


def test_branches_and_gains_are_found_from_currents_alone(tmp_path):
    truth = robot("branched", 0, 4, currents=True, dry=False)
    twin = fit(truth.log(20, angles=()))
    assert (twin.card.model, twin.verdict) == ("tree", "good")
    assert twin.tree.parents == tuple(truth.model.body_parentid[1:] - 1)
    np.testing.assert_allclose(twin.tree["gains"], truth.gains / truth.gains[0], rtol=0.03)
    assert np.linalg.eigvalsh(pseudo_inertia(twin.tree["inertias"])).min() > 0
    assert max(truth.drift(twin), truth.drift(twin, motors=0.0)) < 0.01

    twin.save(tmp_path / "twin.safetensors")
    again = neuroenvs.load(tmp_path / "twin.safetensors")
    np.testing.assert_array_equal(again.vector, twin.vector)
    assert f"q{len(twin.tree)} turns about" in again.equations()


def test_springs_are_learned_and_only_where_they_are():
    truth = robot("leg", 0, 3, dry=False)
    truth.model.jnt_stiffness[:] = [0.5, 0.0, 0.1]
    twin = fit(truth.log(20), "tree")
    np.testing.assert_allclose(twin.tree["stiffness"], [0.5, 0.0, 0.1], rtol=0.05)


def test_a_negligible_spring_is_dropped_so_that_its_hinge_repeats():
    truth = robot("leg", 0, 2, dry=False)
    twin, sizes = exact_twin(truth), np.ones(2)
    usual = twin.tree.changed(stiffness=sizes, bias=sizes)
    prior = Prior(usual, np.ones(len(usual.vector), bool), False, sprung=True).only("stiffness")
    sure = Quadratic(1e12 * np.eye(2), np.zeros(2))
    tree = prior.pruned(twin.tree.changed(stiffness=[0.001, 0.1]), sure)[0]
    assert replace(twin, body=tree).repeating == (0,)


def test_square_axes_are_found_from_a_guess_with_others():
    axes = np.array([[0, 0, 1], [0, 1, 0], [0, -1, 0], [1, 0, 0]])
    truth = robot("leg", 0, 4, dry=False)
    truth.model.jnt_axis[:], truth.model.body_pos[2:] = axes, [0, 0, 0.3]
    samples = Samples.of(truth.log(10), derived=False)
    search = Search(samples, (), np.random.default_rng(0), float)
    guess = square_chain(search.guess(Tree.of(range(-1, 3), [False] * 4, range(4))), float)
    found = guess.tree["axes"]
    np.testing.assert_array_equal(found @ found.T, axes @ axes.T)  # The first may be turned.
    assert regressed(guess, samples, None, float).miss < 0.05 * np.linalg.norm(
        samples.actions[:, 0]
    )


def test_slides_and_joints_with_no_motor_are_found():
    truth = robot("crane", 0, 3, dry=False)
    twin = fit(truth.log(20, angles=range(3)), "tree")
    assert (twin.tree.slides, twin.tree.motors) == ((True, False, False), (0, -1, -1))
    assert twin.spec.angles == (1, 2)
    assert truth.drift(twin) < 0.01


def test_a_sensors_offset_and_a_delay_are_learned_beside_filtered_velocities():
    truth = robot("leg", 0, 3, dry=False)
    data, offset = truth.log(20), np.array([0.3, -0.1, 0.02])
    (x,), (u,) = data.states, data.actions
    x[1:, 3:] = (x[1:, 3:] + x[:-1, 3:]) / 2
    twin = fit(replace(data, states=[x[:-2]], actions=[u[2:] + offset]), "tree")
    np.testing.assert_allclose(-twin.tree["bias"] / twin.tree["gains"], offset, atol=0.01)
    assert twin.tree["lags"] @ np.arange(len(twin.tree["lags"])) == pytest.approx(2, abs=0.1)


def test_a_wrong_robot_file_is_corrected_from_the_command_line(tmp_path, monkeypatch):
    truth = robot("leg", 0, 3, dry=False)
    spec, (_, x, u) = mujoco.MjSpec.from_string(truth.xml), truth.run(20, 0)
    for body, factor in zip(spec.bodies[1:], (1.3, 0.7, 1.3), strict=True):
        body.mass, body.inertia = factor * body.mass, factor * body.inertia
    spec.compile()
    monkeypatch.chdir(tmp_path)
    (tmp_path / "leg.xml").write_text(spec.to_xml())
    rows = np.c_[0.01 * np.arange(len(u)), x[:-1, :3], u]
    np.savetxt("a.csv", rows, delimiter=",", header="t,q_j0,q_j1,q_j2,tau0,tau1,tau2")
    main(["fit", "a.csv", "--positions", "q*", "--actions", "tau*", "--robot", "leg.xml"])
    twin = neuroenvs.load("twin.safetensors")
    assert twin.tree.names == ("j0", "j1", "j2")
    np.testing.assert_allclose(twin.tree["offsets"], truth.model.body_pos[1:], atol=1e-5)
    assert truth.drift(twin) < 0.01
    with pytest.raises(ValueError, match="from base to tip: q_j0,q_j1,q_j2"):
        fit(neuroenvs.read_log("a.csv", ["q_j1", "q_j0", "q_j2"], actions="tau*"), robot="leg.xml")


def test_columns_from_tip_to_base_are_pointed_out():
    data = robot("leg", 0, 3, dry=False).log(10)
    back = replace(
        data, states=[data.states[0][:, [2, 1, 0, 5, 4, 3]]], actions=[data.actions[0][:, ::-1]]
    )

    def stop(_):
        if any("from base to tip" in str(warning.message) for warning in caught):
            raise KeyError

    with pytest.warns(UserWarning, match="from base to tip") as caught, pytest.raises(KeyError):
        fit(back, "tree", callback=stop)


def test_a_joint_that_never_moved_is_named():
    data = robot("leg", 0, 2, dry=False).log(10)
    x, u = np.insert(data.states[0], [2, 4], 0.0, axis=1), np.insert(data.actions[0], 2, 0.0, 1)
    twin = fit(neuroenvs.Trajectories.from_arrays(x, u, data.dt, range(3)), "tree")
    assert twin.verdict != "good"
    assert any(reason.startswith("q3 never changes") for reason in twin.reasons)


def test_what_no_tree_can_be_is_refused():
    x = np.random.default_rng(0).normal(size=(2000, 17)).cumsum(axis=0)
    data = neuroenvs.Trajectories.from_arrays(np.c_[x, np.gradient(x, axis=0)], None, 1.0)
    with pytest.raises(ValueError, match="may have 16 joints"):
        fit(data, "tree")
    with pytest.raises(ValueError, match="only for the model 'tree'"):
        fit(data, "mlp", robot="arm.urdf")


def test_a_plan_for_an_upright_arm_starts_from_computed_torque():
    truth = robot("arm", 0, 4, dry=False)
    goal = np.r_[np.full(4, 0.4), np.zeros(4)]
    found = plan(exact_twin(truth), np.zeros(8), goal, steps=100, iterations=1, restarts=0)
    np.testing.assert_allclose(truth.rollout(np.zeros(8), found.actions)[-1], goal, atol=0.1)

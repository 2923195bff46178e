"""Default twins of generated arms whose actions are targets, or whose wrist is coupled."""

import shutil
import subprocess
from dataclasses import replace

import gymnasium as gym
import mujoco
import numpy as np
import pandas as pd
import pytest

import neuroenvs
from neuroenvs.agents import MPCAgent, plan
from neuroenvs.cli.main import main
from neuroenvs.identification.models import examined
from neuroenvs.identification.servos.targets import targets
from neuroenvs.robots.read import read_robot
from neuroenvs.robots.write import robot_file
from tests.arms import ServoArm, WristArm
from tests.cases import fit
from tests.plants import closed_loop
from tests.robot_files.peers import close, in_mujoco, ours, points
from tests.robots import DT, KINDS, coupled_wrist, robot

OFFSET = 2.0  # Of the joint's zero, which takes an action of zero far outside the log.


class Shifted:
    """A rig that counts from another zero, and notes what it is sent."""

    def __init__(self, arm):
        self.arm, self.sent = arm, []

    def reset(self):
        return self.arm.reset() + OFFSET

    def step(self, u):
        self.sent.append(u)
        return self.arm.step(u - OFFSET) + OFFSET


@pytest.fixture(scope="module")
def servo():
    arm = ServoArm(rng := np.random.default_rng(0), 1)
    arm.slew, arm.delay = 2.0, 12
    data = arm.log(20, rng)
    states, actions = data.states[0] + [OFFSET, 0], data.actions[0] + OFFSET
    return arm, fit(replace(data, states=[states], actions=[actions]))


def test_a_servos_values_are_found(servo, tmp_path):
    arm, twin = servo
    assert (twin.card.model, twin.verdict) == ("servo", "good")
    assert twin.parameters["max_rate[q1]"] == pytest.approx(arm.slew, rel=0.05)
    q, u = arm.run(5, np.random.default_rng(1))
    run = twin.rollout([OFFSET, 0], u + OFFSET)[:, :1] - OFFSET
    assert np.sqrt(np.square(run - q).mean()) < 0.03 * q.std()

    twin.save(tmp_path / "twin")
    again = neuroenvs.load(tmp_path / "twin")
    assert (again.equations(), again.idle(np.array([2.5, 1]))) == (twin.equations(), [2.5])
    model = mujoco.MjModel.from_xml_string(robot_file(twin, ".xml")[0])
    data = mujoco.MjData(model)
    data.qpos[:], data.ctrl[:] = OFFSET, OFFSET + 0.3
    mujoco.mj_step(model, data, round(1 / model.opt.timestep))
    held = twin.rollout([OFFSET, 0], np.full((100, 1), OFFSET + 0.3))[-1, 0]
    assert data.qpos[0] == pytest.approx(held, abs=0.02)


def test_plans_envs_and_rigs_command_targets_and_never_jump(servo):
    (arm, twin), start, goal = servo, [OFFSET, 0], [OFFSET + 0.4, 0]
    found, rig = plan(twin, start, goal, 100), Shifted(arm)
    rig.reset()
    assert [rig.step(u) for u in found.actions][-1] == pytest.approx(goal[0], abs=0.02)
    assert np.abs(np.diff(found.actions[:, 0], prepend=OFFSET)).max() < 0.05

    envs = gym.make_vec("NeuroTwin-v0", 2, twin=twin, max_action=9.0, delay=4)
    envs.reset(options={"state": start})
    seen = [envs.step(np.ones((2, 1)))[0][0, 0] for _ in range(4)]
    assert np.ptp(seen) < 0.01  # The idle target holds it, until the first action comes through.

    with gym.make("NeuroTwin-v0", twin=twin, plant=(rig := Shifted(arm)), target=goal) as env:
        agent, observation = MPCAgent(env, max_rate=0.02), env.reset()[0]
        for _ in range(60):
            observation, *_ = env.step(agent.act(observation))
    assert np.abs(np.diff(np.ravel(rig.sent)[:-1], prepend=OFFSET)).max() < 0.021
    assert start[0] + 0.2 < rig.sent[-1] < goal[0]
    assert rig.sent[-1] == env.unwrapped.recording().states[0][-1, 0]  # `close` tells it to stay.


def test_the_agent_moves_a_target_smoothly_with_no_limit_on_its_rate(servo):
    (arm, twin), goal = servo, OFFSET + 0.3
    agent, rig = MPCAgent(gym.make("NeuroTwin-v0", twin=twin, target=[goal, 0])), Shifted(arm)
    reading = rig.reset()
    for _ in range(150):
        reading = rig.step(agent.control(reading))
    assert reading[0] == pytest.approx(goal, abs=0.02)
    assert np.abs(np.diff(np.ravel(rig.sent), prepend=OFFSET)).max() < 0.1
    assert OFFSET - 0.02 < np.min(rig.sent) < np.max(rig.sent) < goal + 0.1


def test_nothing_else_takes_zero_for_idle(servo, tmp_path):
    twin, start = servo[1], np.array([OFFSET, 0])
    first = neuroenvs.excite(twin, 0.6, max_rate=0.05, start=start).actions[0]
    assert first == pytest.approx(OFFSET, abs=0.051)
    tracker = twin.tracker(delay=3)
    assert tracker.ahead(tracker.update(start))[:2] == pytest.approx(start, abs=0.1)
    with pytest.raises(ValueError, match="would jump"):
        plan(twin, start, start, max_action=OFFSET - 0.3)

    env = gym.make("NeuroTwin-v0", twin=twin, plant=(rig := Shifted(servo[0])))
    env.reset()
    rig.reset = lambda: [np.nan]
    with pytest.raises(ValueError, match="reset"):
        env.reset()
    assert not rig.sent

    twin.save(path := tmp_path / "twin.safetensors")
    source = tmp_path / "twin.c"
    main(["export", str(path), "-o", str(source), "--target", "2.3,0", "--max-rate", "0.05"])
    if shutil.which("cc"):
        subprocess.run(["cc", "-DTWIN_MAIN", source, "-lm", "-o", tmp_path / "run"], check=True)
        found = subprocess.check_output(tmp_path / "run", input="nan\n2\n", text=True).split()
        assert found[0] == "nan"
        assert OFFSET < float(found[1]) <= OFFSET + 0.05


def test_a_robot_file_gives_a_servo_its_gain_and_its_range(tmp_path):
    arm = ServoArm(rng := np.random.default_rng(2), 1)
    position = f'<position joint="j0" kp="{arm.stiffness[0]}" ctrlrange="-0.5 0.6"/>'
    (path := tmp_path / "arm.xml").write_text(arm.arm.xml.replace('<motor joint="j0"/>', position))
    twin = fit(arm.log(10, rng), robot=path)
    assert twin.parameters["gain[q1]"] == pytest.approx(arm.stiffness[0], rel=0.3)
    assert twin.action_limits.ravel().tolist() == [-0.5, 0.6]
    assert arm.eight(twin) < 0.04


def test_targets_are_told_from_torques():
    def found(data, **keywords):
        return [each[:3] for each in targets(*examined(data), **keywords)]

    rng = np.random.default_rng(0)
    data = ServoArm(rng, 2).log(10, rng)
    swapped = replace(data, actions=[np.degrees(data.actions[0][:, ::-1])])
    assert found(data) == [(0, 0, 1), (1, 1, 1)]
    assert found(swapped) == [(0, 1, np.pi / 180), (1, 0, np.pi / 180)]
    pulses = replace(data, actions=[1500 + 600 * data.actions[0]])
    assert not found(pulses)
    scales = [each[2] for each in found(pulses.with_origin(actions=["goal1", "goal2"]))]
    assert scales == pytest.approx([1 / 600] * 2, rel=0.15)
    assert not found(data.with_origin(actions=["goal_current1", "torque_setpoint2"]))
    assert found(ServoArm(rng, 1, speeds=True).log(10, rng)) == [(0, 1, 1)]
    for kind in KINDS:
        assert not found(robot(kind, 0, 3).log(5))
    noise = neuroenvs.Trajectories.from_arrays(data.states[0], rng.normal(size=(999, 2)), DT)
    with pytest.raises(ValueError, match="no joint follows"):
        fit(noise, "servo")


@pytest.mark.parametrize("seed", [20, 24, 62, 73, 402])
def test_feedback_that_matches_a_joint_at_some_lag_is_no_target_unless_named(seed):
    rng = np.random.default_rng([seed, *b"closed_loop"])
    data = closed_loop(rng).data(rng)
    assert targets(*examined(data.with_origin(actions=["goal"])))
    assert not targets(*examined(data))


@pytest.mark.parametrize("seed", [403, 610, 625, 654])
def test_a_force_that_matches_a_velocity_a_quarter_of_a_period_later_is_no_target(seed):
    data = robot("rotary", seed, currents=True).log(30)
    assert targets(*examined(data.with_origin(actions=["goal"])))
    assert not targets(*examined(data))


@pytest.mark.parametrize("with_file", [pytest.param(False, marks=pytest.mark.long), True])
def test_slow_forces_that_look_like_targets_get_a_tree(with_file, tmp_path):
    leg, rng = robot("leg", 604, 2), np.random.default_rng(0)
    rates, phases = rng.uniform(0.3, 3, (5, 2)), rng.uniform(0, 7, (5, 2))
    forces = np.sin(rates * DT * np.arange(2000)[:, None, None] + phases).sum(axis=1) * [1, 0.2]
    states = leg.rollout(np.zeros(4), forces)
    leg.gains = forces.std(axis=0) / states[:, :2].std(axis=0)
    states += rng.normal(0, np.repeat([3e-4, 1e-2], 2), states.shape)
    data = neuroenvs.Trajectories.from_arrays(states, forces / leg.gains, DT, [0, 1])
    assert targets(*examined(data))
    (path := tmp_path / "leg.xml").write_text(leg.xml)
    twin = fit(data, robot=path if with_file else None)
    assert twin.card.model == "tree"
    assert leg.drift(twin) < 0.01


def test_a_servo_that_follows_one_triangle_wave_is_found_and_doubted():
    arm, u = ServoArm(np.random.default_rng(0), 1), 0.4 * np.arcsin(np.sin(3 * DT * np.arange(800)))
    table = pd.DataFrame({"q": [0.0, *(arm.step(each[None])[0] for each in u[:-1])], "u": u})
    twin = fit(data := neuroenvs.read_log(table, "q", actions="u", dt=DT), "servo")
    assert [each[:3] for each in targets(*examined(data))] == [(0, 0, 1)]
    assert twin.verdict == "doubtful"
    assert any("closed-loop" in reason for reason in twin.reasons)


@pytest.mark.parametrize("seed", range(4))
def test_a_transmission_is_read_from_tendons(seed, tmp_path):
    arm = coupled_wrist(seed, 3, on_motors=True)
    arm.model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_FRICTIONLOSS)
    (path := tmp_path / "arm.xml").write_text(arm.xml)
    tree = read_robot(path).tree
    assert tree["shaft_dry"].all()
    smooth = tree.changed(dry=np.zeros(3), shaft_dry=0 * tree["shaft_dry"])
    for point in points(3, 3):
        close(ours(smooth, *point), in_mujoco(arm.model, tree.names, *point), 1e-5)


@pytest.mark.slow
def test_a_coupled_wrist_is_found():
    arm = WristArm(rng := np.random.default_rng(0), 3)
    twin = fit(arm.log(20, rng), "tree")
    wanted = np.linalg.inv(arm.arm.unmixer)
    assert (wanted != np.eye(3)).any()
    np.testing.assert_allclose(twin.tree.transmission("shares"), wanted, atol=0.03)
    assert arm.arm.drift(twin) < 0.03


@pytest.mark.long
def test_a_short_log_suggests_no_transmission_by_chance():
    arm = robot("arm", 0, 4, currents=True)
    twin = fit(arm.log(4), "tree")
    assert not twin.tree.couplings
    assert arm.drift(twin) < 0.2

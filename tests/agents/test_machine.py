"""Nothing that goes to a machine passes its limits: in plans, the agent, experiments and C."""

import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import mujoco
import numpy as np
import pandas as pd
import pytest

import neuroenvs
from neuroenvs.agents import Cost, MPCAgent, plan
from neuroenvs.cli.main import main
from neuroenvs.models.bodies.tree import Tree
from neuroenvs.models.inertia import body
from neuroenvs.robots.read import read_robot
from neuroenvs.twins.card import Card
from neuroenvs.twins.twin import Twin
from tests.cases import dynamics, fit

DT, TURN = 0.02, 2 * np.pi


class Machine:
    """One hinge with a random range of actions, stops and effort, a start and a target."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.stops = rng.uniform(-3, 3) + np.array([-1, 1]) * rng.uniform(0.5, 2.9)
        seen, effort = np.array([-rng.uniform(2, 9), rng.uniform(2, 9)]), rng.uniform(3, 12)
        self.given = {"min_action": -rng.uniform(2, 20), "max_action": rng.uniform(2, 20)}
        self.given = self.given if seed % 2 else {}
        self.actions = np.array([*self.given.values()] or seen).clip(-effort, effort)
        self.rate = rng.choice([np.inf, 2.0])
        self.start, self.target = (np.array([q, 0]) for q in rng.uniform(*self.stops, 2))
        link = body(rng.uniform(0.1, 0.4), [0, 0, -0.3], 0.01 * np.eye(3))
        values = {"axes": [[0, 1, 0]], "inertias": [link], "viscous": 0.05}
        tree = Tree.of([-1], [False], [0], limits=self.stops[:, None], **values)
        card = Card(
            state_range=np.c_[self.stops + np.array([-1, 1]), [-5, 5]],
            action_range=seen[:, None],
            action_limits=np.array([[-effort], [effort]]),
            starts=self.start[None],
        )
        self.twin = Twin(neuroenvs.Spec(2, 1, DT, 1, (0,)), tree, tolerance=1e-6, card=card)

    def check(self, actions, positions, slack=0.0):
        assert self.actions[0] <= np.min(actions) <= np.max(actions) <= self.actions[1]
        assert np.abs(np.diff(np.ravel(actions), prepend=0)).max() <= self.rate
        assert self.stops[0] - slack <= np.min(positions)
        assert np.max(positions) <= self.stops[1] + slack

    def run(self, act):
        """From an encoder that wraps, starts late, and misses a reading in ten."""
        x, low, rows = self.start, self.rng.choice([0, -np.pi]), []
        for t in range(120):
            missing = t < 3 or (t > 3 and self.rng.random() < 0.1)
            (u,) = act(np.nan if missing else (x[0] - low) % TURN + low)
            if t < 3:
                assert u == 0
            else:
                x = self.twin.step(x, [u])
                rows.append([u, x[0]])
        self.check(*np.transpose(rows), slack=0.01)
        assert x == pytest.approx(self.target, abs=0.05)


@pytest.mark.parametrize("seed", range(12))
def test_plans_and_experiments_keep_the_limits(seed):
    rig = Machine(seed)
    limits, start = rig.given | {"max_rate": rig.rate}, rig.start + np.array([TURN, 0]) * (seed % 3)
    found = plan(rig.twin, start, rig.target, 60, method=("ilqr", "shooting")[seed % 2], **limits)
    assert found.converged
    rig.check(found.actions, found.states[:, 0])
    with pytest.raises(ValueError, match=r"target has q1 at .* the robot file gives"):
        plan(rig.twin, rig.start, [rig.stops[1] + 0.2, 0], **limits)
    actions, states, _ = neuroenvs.excite(rig.twin, 1, lower=-9, upper=9, **limits)
    rig.check(actions, states[:, 0])


@pytest.mark.parametrize("seed", range(12))
def test_the_agent_keeps_the_limits(seed):
    rig = Machine(seed)
    env = gym.make("NeuroTwin-v0", twin=rig.twin, target=rig.target, **rig.given)
    agent = MPCAgent(env, max_rate=rig.rate, adapt=seed % 3 == 0)
    rig.run(lambda reading: agent.control([reading]))


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.parametrize("seed", range(12))
def test_the_exported_controller_keeps_the_limits(seed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (rig := Machine(seed)).twin.save("twin.safetensors")
    limits = [
        f"--{k.replace('_', '-')}={v}" for k, v in (rig.given | {"max_rate": rig.rate}).items()
    ]
    with pytest.raises(SystemExit):
        main(["export", "twin.safetensors", f"--target={rig.stops[1] + 0.2},0", *limits])
    main(["export", "twin.safetensors", f"--target={rig.target[0]},0", *limits])
    subprocess.run(["cc", "-DTWIN_MAIN", "twin.c", "-lm"], check=True)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen("./a.out", **pipes) as program:

        def act(reading):
            print(reading, file=program.stdin, flush=True)
            return [float(program.stdout.readline())]

        rig.run(act)


@pytest.mark.parametrize(("lower", "upper"), [(-1, 1), (-1, np.inf), (-3, 3)])
def test_the_shorter_way_round_is_not_taken_through_a_limit(lower, upper):
    start, target = (-0.1, -0.5) if upper < 3 else (lower + 0.2, 2.8)
    env = gym.make("TruePendulum-v0", mass=[1], max_torque=30, target=[target, 0])
    agent = MPCAgent(env, cost=Cost(lower=[lower, -np.inf], upper=[upper, np.inf], hard=True))
    states = [np.array([start, 0])]
    for _ in range(100):
        reading = [states[-1][0] % TURN, states[-1][1]]
        states.append(env.unwrapped.dynamics.step(states[-1], agent.control(reading)))
    assert lower <= np.min(states, axis=0)[0] <= np.max(states, axis=0)[0] <= upper
    assert states[-1][0] == pytest.approx(target, abs=0.05)


def test_a_range_without_zero_is_kept_and_gives_no_blind_action():
    twin = (rig := Machine(0)).twin
    twin = replace(twin, card=replace(twin.card, action_range=np.array([[0.7], [1.3]])))
    env = gym.make("NeuroTwin-v0", twin=twin, target=rig.target)
    with pytest.raises(ValueError, match="no whole reading"):
        MPCAgent(env).control([np.nan])
    with pytest.raises(ValueError, match="max_rate does not allow a first action"):
        plan(twin, rig.start, rig.target, min_action=0.7, max_rate=0.3)
    gentle = MPCAgent(env, max_rate=0.3)
    for ramp in (
        [gentle.control(rig.start) for _ in range(9)],
        plan(twin, rig.start, rig.start, 9, max_rate=0.3, method="ilqr").actions,
    ):
        np.testing.assert_allclose(ramp[:2], [[0.3], [0.6]], rtol=1e-5)
        assert np.min(ramp[2:]) >= 0.7
    agent, (observation, _), actions = MPCAgent(env), env.reset(seed=0), []
    for _ in range(20):
        actions.append(agent.act(observation))
        observation = env.step(actions[-1])[0]
    physical = np.array(actions) * env.unwrapped.max_action
    assert 0.7 <= physical.min() <= physical.max() <= 1.3


def with_range(twin, low, high, **card):
    seen = np.array([[low], [high]], float)
    return replace(twin, card=replace(twin.card, action_range=seen, **card))


def test_the_agent_takes_over_a_running_machine():
    twin = with_range((rig := Machine(0)).twin, 0.7, 1.3)
    agent = MPCAgent(gym.make("NeuroTwin-v0", twin=twin, target=rig.target), max_rate=0.1)
    with pytest.raises(ValueError, match=r"no whole reading.*last_action"):
        agent.control([np.nan])
    agent.reset(last_action=1.0)
    assert agent.control([np.nan]) == 1
    assert agent.control(rig.start) == pytest.approx(1, abs=0.1)
    env = gym.make("NeuroTwin-v0", twin=twin, target=rig.target, min_action=0.7)
    assert 0.7 <= MPCAgent(env, max_rate=0.1).control(rig.start) <= 0.8


def test_max_action_alone_does_not_widen_the_short_side_of_the_data():
    twin = Machine(0).twin
    for low, given, wanted in [
        (-0.5, {}, -0.5),
        (-0.5, {"min_action": -2}, -2),
        (-1.8, {}, -2.5),
    ]:
        env = gym.make("NeuroTwin-v0", twin=with_range(twin, low, 3), max_action=2.5, **given)
        task = env.unwrapped.task
        assert task.bounds()[0] == task.limits()[0] * task.max_action == pytest.approx(wanted)


@pytest.fixture
def servo():
    """A hinge whose action counts as the target for its position, and a state far from zero."""
    twin = with_range(Machine(0).twin, -2, 2, idle=np.eye(3, 1))
    return twin, np.array([twin.stops[1, 0].clip(max=2) - 0.1, 0])


def test_a_history_begins_with_the_servos_place(servo):
    twin, start = servo
    env = gym.make("NeuroTwin-v0", twin=twin, history=2, starts=lambda _, n: np.tile(start, (n, 1)))
    seen = env.reset(seed=0)[0]
    np.testing.assert_allclose(seen[4:6] * env.unwrapped.max_action, start[0], rtol=1e-6)
    np.testing.assert_allclose(env.unwrapped.observation_of(start), seen)
    np.testing.assert_allclose(neuroenvs.DifferentiableEnv(env).reset(1)[1][0], seen)


def test_no_limits_make_a_servo_jump(servo):
    twin, start = servo
    limits = {"min_action": start[0] - 1, "max_action": start[0] - 0.5}
    env = gym.make("NeuroTwin-v0", twin=twin, **limits)
    for begin in (
        lambda: plan(twin, start, start, **limits),
        lambda: MPCAgent(env).control(start),
        lambda: neuroenvs.excite(twin, start=start, **limits),
    ):
        with pytest.raises(ValueError, match="would jump"):
            begin()
    assert MPCAgent(env, max_rate=0.01).control(start) == pytest.approx(start[0], abs=0.01)


def test_a_first_experiment_begins_at_the_last_action():
    limits = {"min_action": 1, "max_action": 3, "max_rate": 0.05, "dt": DT}
    with pytest.raises(ValueError, match="give the last_action"):
        neuroenvs.excite(**limits)
    actions = neuroenvs.excite(**limits, last_action=2.5).actions
    assert np.abs(np.diff(actions[:, 0], prepend=2.5)).max() <= 0.05


def test_a_rate_may_be_unlimited_for_some_actions():
    target, rate = [0.4, 0.3, -0.3, 0, 0, 0], [np.inf, 0.1, 0.1]
    found = plan(dynamics("NeuroPendulum-v0"), np.zeros(6), target, 30, 20, max_rate=rate)
    changes = np.abs(np.diff(found.actions, axis=0, prepend=0)).max(axis=0)
    assert changes[0] > 0.1 >= changes[1:].max()


def test_a_plan_that_passes_a_hard_limit_is_not_written(tmp_path):
    command = "plan --start 1.5,1.5,1.5,0,0,0 --max-action 1 --steps 20 --method ilqr -o"
    with pytest.raises(SystemExit, match="3"):
        main([*command.split(), str(tmp_path / "a.csv"), "--lower=1,1,1,-inf,-inf,-inf"])
    assert not list(tmp_path.iterdir())


URDF = """<robot name="r"><link name="base"/><link name="arm"><inertial><origin xyz="0 0 -0.2"/>
<mass value="1"/><inertia ixx="0.01" iyy="0.01" izz="0.001" ixy="0" ixz="0" iyz="0"/>
</inertial></link>
<joint name="j" type="revolute"><parent link="base"/><child link="arm"/><axis xyz="0 1 0"/>
<dynamics damping="0.1"/><limit lower="-1" upper="1" effort="0.9" velocity="9"/></joint></robot>"""


@pytest.mark.parametrize("unit", [1, 1000])
def test_a_robot_files_limits_outlast_a_save_and_a_refit(unit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("arm.urdf").write_text(URDF)
    model, rng, angles = mujoco.MjModel.from_xml_string(URDF), np.random.default_rng(0), []
    model.opt.integrator, rig = mujoco.mjtIntegrator.mjINT_RK4, mujoco.MjData(model)
    torques, rig.qpos[:] = rng.uniform(-0.6, 0.6, 120).repeat(5), -0.1
    for rig.qfrc_applied[:] in torques:
        angles.append(rig.qpos[0] % TURN)
        mujoco.mj_step(model, rig, 10)
    log = pd.DataFrame({"j": angles, "u": unit * torques})
    data = neuroenvs.read_log(log, "j", actions="u", dt=DT)
    fit(data, robot="arm.urdf").save("twin")
    twin = neuroenvs.load("twin")
    assert np.abs(twin.card.starts[:, 0]).max() < 1
    for name in ("out.urdf", "out.xml"):
        main(["export", "twin", "-o", name])
        assert read_robot(name).efforts[1] <= 0.91
    for own in (twin, fit(data, start=twin)):
        assert own.stops[:, 0].tolist() == [-1, 1]
        largest = np.abs(plan(own, [0, 0], [0.9, 0], 10, 50 * unit, restarts=0).actions).max()
        assert largest / unit == pytest.approx(0.9, rel=0.05)
        assert unit > 1 or largest <= 0.9


def logged(model, size, name, **options):
    actions = np.random.default_rng(0).uniform(-size, size, 60).repeat(15)
    states = model.rollout([0, 0], actions[:, None])[:-1, 0]
    return neuroenvs.read_log(
        pd.DataFrame({name: states, "u": actions}), name, actions="u", dt=model.dt, **options
    )


def test_whole_turns_are_equal_only_on_evidence():
    cart, swing = (
        dynamics("TruePendulum-v0", mass=[1], max_torque=9, gravity=g, dt=DT) for g in (0, 10)
    )
    assert logged(cart, 4, "x").angles == (0,)
    assert fit(logged(swing, 14, "q"), "lagrangian").periodic == (0,)
    assert fit(logged(cart, 4, "x (rad)"), "lagrangian").periodic == (0,)
    assert fit(logged(cart, 4, "x", angles=["x"]), "lagrangian").periodic == (0,)
    twin = fit(logged(cart, 4, "x"), "lagrangian")
    assert not twin.periodic + fit(logged(cart, 4, "x"), start=twin).periodic

    env = gym.make("NeuroTwin-v0", twin=twin, target=[4, 0], max_episode_steps=400)
    agent, (observation, _) = MPCAgent(env), env.reset(seed=0, options={"state": [-1, 0]})
    for _ in range(400):
        observation = env.step(agent.act(observation))[0]
    assert env.unwrapped.state[0] == pytest.approx(4, abs=0.1)
    limited = MPCAgent(env, cost=Cost(lower=[-1, -np.inf], upper=[1, np.inf], hard=True))
    with pytest.raises(ValueError, match=r"x reads 6\.2, outside its limits.*angles="):
        limited.control([6.2, 0])

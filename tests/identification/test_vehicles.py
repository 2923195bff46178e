"""Default twins of generated vehicles: symmetric, right on fresh runs, and good for control."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.transform import Rotation

import neuroenvs
from neuroenvs.cli.main import main
from neuroenvs.identification.attachments.forces import _widened
from neuroenvs.render.scene import BODY
from tests.cases import fit
from tests.vehicles import Car, Multirotor, eight_error

VEHICLES = {
    "car": Car.random,
    "differential-drive": lambda rng: Car.random(rng, wheels=True),
    "multirotor": lambda rng: Multirotor(rng, 4),
}


@pytest.fixture(scope="module", params=VEHICLES)
def fitted(request):
    vehicle = VEHICLES[request.param](rng := np.random.default_rng(1))
    twin = fit(vehicle.log(20, rng))
    assert twin.card.model == request.param
    return vehicle, twin


def moved(x, spec, angle=2.0, shift=(30.0, -70.0)):
    """States in a world that is turned about z, and shifted."""
    x, turn, first = x.copy(), Rotation.from_euler("z", angle), spec.space.velocities.start
    for plane in (slice(0, 2), slice(first, first + 2)):
        x[..., plane] = x[..., plane] @ turn.as_matrix()[:2, :2].T
    x[..., :2] += shift
    if spec.free_base:
        own = turn * Rotation.from_quat(x[..., 3:7], scalar_first=True)
        x[..., 3:7] = own.as_quat(scalar_first=True)
    else:
        x[..., 2] += angle
    return x


@pytest.mark.slow
def test_it_predicts_steers_and_is_a_twin_like_any_other(fitted, tmp_path):
    (vehicle, twin), rng = fitted, np.random.default_rng(2)
    assert vehicle.drift(twin, rng, 12) < 0.05
    assert eight_error(vehicle, twin, steps=100) < 0.05

    twin.save(tmp_path / "twin")
    again, data = neuroenvs.load(tmp_path / "twin"), vehicle.log(6, rng)
    assert again.equations() == twin.equations()
    assert neuroenvs.evaluate(again, data).verdict != "unusable"
    keywords = {"randomize": True, "noise": True, "observe": "positions", "history": 2}
    envs = gym.make_vec("NeuroTwin-v0", 2, twin=again, render_mode="rgb_array", **keywords)
    envs.reset(seed=0)
    assert not envs.step(envs.action_space.sample())[3].any()
    assert (np.abs(np.subtract(envs.render(), BODY)) < 5).all(axis=3).sum() > 100

    # A learned term must keep the symmetry too.
    job = type("Job", (), {"training": data, "rng": rng})
    network = _widened(job, twin)
    weights = {"network.weights1": rng.normal(size=network["network.weights1"].shape)}
    x, u = data.states[0][60], data.actions[0][60:80]
    runs = []
    for model in (twin, twin.with_attached([network.changed(**weights)])):
        runs.append(model.rollout(x, u))
        there = model.rollout(moved(x, twin.spec), u)
        np.testing.assert_allclose(
            moved(there, twin.spec, 0, 0), moved(runs[-1], twin.spec), 0, 1e-9
        )
    assert np.abs(np.subtract(*runs)).max() > 1e-3


@pytest.mark.long
def test_a_cars_velocities_are_found_in_any_order():
    car = Car.random(rng := np.random.default_rng(3))
    u, x = car.run(20, rng)[1], [car.start()]
    for action in u[:-1]:
        x.append(car.step(x[-1], action))
    table = pd.DataFrame(np.c_[np.array(x)[:, 3:6], u], columns=[*"fly", "a", "b"])
    twin = fit(neuroenvs.read_log(table, outputs=[*"lyf"], actions=["b", "a"], dt=car.dt), "car")
    assert twin.body.states[:3] == ("left", "yaw_rate", "forward")
    assert twin.parameters["arm[rear]"] == pytest.approx(car.rear_share * car.wheelbase, rel=0.1)


def test_velocities_in_other_axes_and_another_order_of_quaternion_are_named():
    drone = Multirotor(rng := np.random.default_rng(0), 4)
    x, u = drone.run(4, rng)
    x = moved(x, neuroenvs.Spec(13, 4, 0.02, 6, free_base=True))
    turn, own, reordered = Rotation.from_quat(x[:, 3:7], scalar_first=True), x.copy(), x.copy()
    x[:, 3:7] = own[:, 3:7] = neuroenvs.data.poses.continuous(x[:, 3:7], "", range(len(x)))
    own[:, 7:10], reordered[:, 3:7] = turn.inv().apply(x[:, 7:10]), np.roll(x[:, 3:7], -1, axis=1)
    drone.read(x, u)
    with pytest.raises(ValueError, match="in the body's own axes"):
        drone.read(own, u)
    with pytest.raises(ValueError, match="quaternion is in the other order"):
        drone.read(reordered, u)

    t = np.arange(200) / 20
    table = pd.DataFrame(
        {"t": t, "x": np.sin(t), "y": -np.cos(t), "yaw": t, "vx": 1, "vy": 0, "w": 1}
    )
    with pytest.raises(ValueError, match="in the body's own axes"):
        neuroenvs.read_log(table, ["x", "y", "yaw"], ["vx", "vy", "w"], planar_base=True)
    with pytest.raises(ValueError, match="x, y and the heading"):
        neuroenvs.read_log(table, ["x", "y"], planar_base=True)
    with pytest.raises(ValueError, match="'differential-drive', and not 'mlp'"):
        fit(neuroenvs.read_log(table, ["x", "y", "yaw"], planar_base=True), "mlp")


def test_inspect_proposes_a_planar_base(tmp_path, capsys):
    t = np.arange(200) / 20
    columns = {"t": t, "x": np.sin(t), "y": -np.cos(t), "yaw": t, "speed": 1.0, "steer": t / 9}
    pd.DataFrame(columns).to_csv(path := tmp_path / "car.csv", index=False)
    main(["inspect", str(path)])
    assert "--positions x,y,yaw --planar-base --actions steer" in capsys.readouterr().out


def test_arrays_of_poses_give_what_a_log_does():
    car = Car.random(rng := np.random.default_rng(0), wheels=True)
    poses, u = car.run(8, rng)
    poses[:, 2] = np.angle(np.exp(1j * (poses[:, 2] + 3)))
    log = car.read(poses, u)
    data = neuroenvs.Trajectories.from_arrays(poses[:-1], u[:-1], car.dt, planar_base=True)
    np.testing.assert_allclose(data.states[0], log.states[0], atol=1e-6)
    assert (data.angles, data.origin.planar_base) == ((2,), True)

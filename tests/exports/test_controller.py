"""The compiled example `main`, in closed loop with the true system."""

import shutil
import subprocess

import numpy as np
import pytest

from neuroenvs.agents.embedded import iteration
from neuroenvs.agents.ilqr import ilqr
from neuroenvs.agents.problem import Budget, Problem
from neuroenvs.cli.main import main
from neuroenvs.limits import Limits
from neuroenvs.tasks.objective import Tracking, centred
from tests.cases import dynamics
from tests.rigs import TORQUES, Rig

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")


def listed(values):
    return ",".join(map(str, values))


@pytest.mark.parametrize(
    ("system", "planned", "horizon"),
    [
        ("Pendulum", False, 0),
        ("Pendulum", True, 0),
        ("Arm", False, 0),
        ("Pendulum", False, 20),
        ("Pendulum", True, 20),
    ],
)
def test_reaches_its_target_despite_gaps_spikes_and_a_payload(
    system, planned, horizon, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    rig, rng, high = Rig(system, delay=0), np.random.default_rng(1), np.array(TORQUES[system])
    target, twin, second = rig.target(rng), f"Neuro{system}-v0", round(1 / rig.truth().dt)
    limits, goal = (
        ["--max-action", listed(high), "--max-rate", listed(0.1 * high)],
        ["--target", listed(target)],
    )
    if planned:
        main(
            [
                "plan",
                *goal,
                "--start",
                "0,0,0,0,0,0",
                "--steps",
                "60",
                "--effort",
                "1e-5",
                "-o",
                "plan.csv",
                *limits,
            ]
        )
    law = ["--horizon", str(horizon)] * bool(horizon)
    main(["export", twin, *limits, *law, *(["--plan", "plan.csv"] if planned else goal)])
    flags = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-DTWIN_MAIN"]
    subprocess.run(["cc", *flags, "twin.c", "-o", "control", "-lm"], check=True)
    assert "alloc(" not in (tmp_path / "twin.c").read_text()

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen("./control", **pipes) as program:

        def act(reading, t):
            print(
                *reading + (np.nan if t % 9 == 4 else t % 50 == 30), file=program.stdin, flush=True
            )
            return np.array(program.stdout.readline().split(), float)

        run = rig.run(act, 12 * second, rng, 0.3, 4 * second)
    assert np.linalg.norm(run.states[-second:] - target, axis=1).max() < 0.02
    assert (np.abs(run.actions) <= high).all()
    assert (np.abs(np.diff(run.actions, axis=0, prepend=0)) <= 0.1 * high).all()
    if planned:
        rows = np.loadtxt("plan.csv", delimiter=",", skiprows=1)
        followed = slice(60 - horizon // 4)  # One that looks ahead slows down for the rest.
        np.testing.assert_allclose(run.states[followed], rows[followed, 4:], atol=0.03)


def test_the_replanning_one_acts_as_the_agents_planner_does(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    twin, target, most = dynamics("NeuroPendulum-v0"), np.array([0.3, 0.2, 0.1, 0, 0, 0]), 30.0
    limits = ["--max-action", str(most), "--horizon", "15"]
    main(["export", "NeuroPendulum-v0", "--target", listed(target), *limits])
    subprocess.run(["cc", "-DTWIN_MAIN", "twin.c", "-o", "control", "-lm"], check=True)
    found = subprocess.run("./control", input="0.1 0 0", capture_output=True, text=True).stdout

    bounds = np.outer([-most, most], np.ones(3))
    weights = iteration(twin, Limits.of(twin, max_action=most), 15, "twin")[1]["weights"]
    objective = Tracking(np.tile(target, (15, 1)), weights, (0, 1, 2), np.full(3, most**-2))
    steady = np.tile(twin.inverse(target, np.zeros(3)), (15, 1))
    problem = Problem(
        twin, np.eye(6)[0] / 10, centred(objective, steady), bounds[:, None].repeat(15, 1)
    )
    wanted = ilqr(problem, steady, Budget(50, relative=1e-9), None).actions[0]
    np.testing.assert_allclose(np.array(found.split(), float), wanted, atol=1e-2)
    assert np.abs(wanted - steady[0]).max() > 1

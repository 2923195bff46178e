"""The compiled example `main`, in closed loop with the true system."""

import shutil
import subprocess

import numpy as np
import pytest

from neuroenvs.cli.main import main
from tests.rigs import TORQUES, Rig

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")


def listed(values):
    return ",".join(map(str, values))


@pytest.mark.parametrize(
    ("system", "planned"), [("Pendulum", False), ("Pendulum", True), ("Arm", False)]
)
def test_reaches_its_target_despite_gaps_spikes_and_a_payload(
    system, planned, tmp_path, monkeypatch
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
    main(["export", twin, *limits, *(["--plan", "plan.csv"] if planned else goal)])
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
        np.testing.assert_allclose(run.states[:60], rows[:, 4:], atol=0.03)

"""The commands' failures and side paths. tests/test_docs.py runs the documented ones."""

import json
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import imageio.v2 as imageio
import numpy as np
import pandas as pd
import pytest

import neuroenvs
from neuroenvs.cli import main
from neuroenvs.cli.tables import read_plan
from neuroenvs.envs.single import DynamicsEnv
from neuroenvs.identification.progress import Progress
from neuroenvs.render.scene import HEIGHT, WIDTH
from neuroenvs.render.window import Window
from tests.cases import LOG_TWIN, LOGS, python


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command beside a twin and its logs. Gives the status, the output and the errors."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(LOG_TWIN, "rig.safetensors")
    for path in LOGS:
        shutil.copy(path, path.name)

    def command(line):
        try:
            status = main.main(shlex.split(line)) or 0
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return command


def test_help_imports_no_torch():
    code = """
import sys
from neuroenvs.cli.main import main, neuroenvs
for name in neuroenvs.commands:
    main([name, "--help"])
print("torch" in sys.modules)
"""
    output = python(code)
    assert output.count("Usage:") == len(main.neuroenvs.commands)
    assert output.endswith("False\n")


def test_help_cuts_no_summary_short(run):
    assert "..." not in run("--help")[1].partition("Commands:")[2]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("demo --env Nothing-v0", "must be one of"),
        ("demo --video out.avi", "suffix"),
        ("demo --set mass=1,-2", "mass"),
        ("demo --set colour=red", "keyword argument 'colour'"),
        ("fit run1.csv", "--positions"),
        ("fit run1.csv --positions q1 -o run1.csv", "overwrite"),
        ("plan --env NeuroBouncingBall-v0 --start -1,0", "below the floor"),
        ("fit run1.csv --positions theta", "its columns are 't', 'q1'"),
        ("fit missing.csv --positions q1", "no log file"),
        ("fit -o nowhere/twin.safetensors", "does not exist"),
        ("evaluate run1.csv", "not a twin"),
        ("evaluate rig.safetensors", "no system to be compared with"),
        ("plan rig.safetensors", "--target is needed"),
        ("evaluate rig.safetensors run3.csv --plot check.txt", "plot's suffix"),
        ("plan rig.safetensors --target 1,0", "q1,q2,q1_dot,q2_dot"),
        ("plan rig.safetensors --target 1,x", "expected numbers"),
        ("clone none.safetensors", "no data set file"),
        ("clone Nothing-v0", "Nothing"),
        ("export rig.safetensors -o rig.py", "suffix"),
        ("export run1.csv", "not a twin"),
        ("export rig.safetensors --target 1,0", "--target"),
        ("export rig.safetensors --plan run1.csv", "a plan for this twin has"),
        ("export rig.safetensors --target 1,0,0,0 --max-action 0.001", "holds the twin"),
        ("plan rig.safetensors --target 1,0,0,0 --max-rate 0", "max_rate must be positive"),
        ("fit run1.csv --start rig.safetensors -o rig.safetensors", "overwrite"),
        ("excite", "dt and max_action"),
        ("excite rig.safetensors --lower 1 --upper -1", "lower must not exceed upper"),
        ("unknown", "No such command"),
    ],
)
def test_failure_is_one_line(run, line, cause):
    status, _, errors = run(line)
    assert status
    assert len(errors.splitlines()) == 1
    assert cause in errors


def test_planned_torques_reach_the_target(run):
    assert run("plan rig.safetensors --start 0,0,0,0 --target 1,0,0,0 -o torques.csv")[0] == 0
    torques = pd.read_csv("torques.csv")[["tau1", "tau2"]].to_numpy()
    end = neuroenvs.load(LOG_TWIN).rollout(np.zeros(4), torques)[-1, :4]
    np.testing.assert_allclose(end, [1, 0, 0, 0], atol=0.05)


def test_plan_keeps_its_limits(run):
    limits = "--max-rate 0.05 --upper 1.01,0.1,inf,inf"
    assert run(f"plan rig.safetensors --start 0,0,0,0 --target 1,0,0,0 {limits} -o u.csv")[0] == 0
    table = pd.read_csv("u.csv")
    assert np.abs(np.diff(table[["tau1", "tau2"]], axis=0, prepend=0)).max() <= 0.05
    assert (table[["q1", "q2"]].max() <= [1.01, 0.1]).all()


def test_a_plan_is_read_by_the_names_of_its_columns(run):
    run("plan rig.safetensors --start 0,0,0,0 --target 0.3,0,0,0 --steps 40 -o u.csv")
    table, twin = pd.read_csv("u.csv"), neuroenvs.load(LOG_TWIN)
    table.iloc[:, ::-1].assign(note="mine").to_csv("moved.csv", index=False)
    states, actions = read_plan(Path("moved.csv"), twin)
    np.testing.assert_allclose(np.c_[actions, states[:-1]], table.iloc[:, 1:])
    table.assign(q2=table.q2.where(table.index != 3)).to_csv("gap.csv", index=False)
    assert "no number for q2 on line 5" in run("export rig.safetensors --plan gap.csv")[2]


def test_older_twin_knows_how_to_read_the_log_that_refines_it(run):
    assert run("fit run3.csv --start rig.safetensors")[0] == 0
    twin = neuroenvs.load("twin.safetensors")
    assert twin.card.steps > neuroenvs.load(LOG_TWIN).card.steps
    assert twin.verdict == "good"


def test_unreachable_target_still_writes_the_plan_and_its_video(run):
    status, output, _ = run(
        "plan rig.safetensors --target 9,0,0,0 --steps 8 -o u.csv --video u.mp4"
    )
    assert (status, len(pd.read_csv("u.csv"))) == (3, 8)
    assert "try" in output
    with imageio.get_reader("u.mp4") as video:
        assert video.count_frames() == 8


def test_summary_is_stored_and_printed_by_info(run):
    assert "no trust summary" in run("info rig.safetensors")[1]
    summary = json.loads(run("evaluate rig.safetensors --against run3.csv --json")[1])
    assert neuroenvs.load("rig.safetensors").card.trust == summary
    assert "against run3.csv" in run("info rig.safetensors")[1]


def test_interrupted_fit_keeps_its_twin_beside_the_old_file(run, monkeypatch, tmp_path):
    def interrupt(self, error):
        raise KeyboardInterrupt

    monkeypatch.setattr(Progress, "advance", interrupt)
    before = (tmp_path / "rig.safetensors").read_bytes()
    assert run("fit run1.csv --positions q1,q2 --actions tau1,tau2 -o rig.safetensors")[0] == 130
    assert (tmp_path / "rig.safetensors").read_bytes() == before
    assert neuroenvs.load("rig.interrupted.safetensors").card.errors["interrupted"]


def test_command_in_the_error_trains_the_missing_twin(run):
    errors = run("plan --set mass=[1,2] --set coupling=joint")[2]
    assert run(errors.split("`")[1].removeprefix("neuroenvs") + " --samples 500")[0] == 0
    assert run("plan twin.safetensors")[0] == 0


@pytest.mark.parametrize(("flag", "status"), [("", 0), ("--strict", 4)])
def test_unusable_twin_is_saved_with_a_last_warning(run, flag, status):
    noise = np.random.default_rng(0).normal(size=(2, 200))
    np.savez("noise.npz", q=noise[0], u=noise[1])
    found, output, errors = run(
        f"fit noise.npz --positions q --actions u --dt 0.01 --model mlp --epochs 2 -o n.st {flag}"
    )
    assert found == status
    assert "UNUSABLE" in errors.splitlines()[-2]
    for text in (output, run("info n.st")[1]):
        assert "unusable" in text
        assert "looks like noise" in text


def test_name_that_looks_like_a_formula_stays_text_in_a_plan(run):
    twin = neuroenvs.load(LOG_TWIN)
    source = twin.card.source | {"actions": ["=1+1", "tau2"]}
    replace(twin, card=replace(twin.card, source=source)).save("named.safetensors")
    run("plan named.safetensors --target 0.1,0,0,0 --steps 10 -o u.csv")
    assert "'=1+1" in pd.read_csv("u.csv").columns


@pytest.mark.parametrize(
    "line", ["rig.safetensors run3.csv", "NeuroCradle-v0 --agent", "TrueBlock-v0"]
)
def test_play_shows_the_twin_beside_the_recording_or_the_truth(run, line):
    assert run(f"play {line} --steps 6 --video play.mp4")[0] == 0
    frames = imageio.mimread("play.mp4")
    assert [frame.shape for frame in frames] == [(HEIGHT, WIDTH * (2 - ("True" in line)), 3)] * 6


def test_play_follows_the_keys(run, monkeypatch):
    import pygame

    presses = iter([[pygame.K_DOWN, pygame.K_RIGHT], [], [pygame.K_ESCAPE]])
    show, step, actions = Window.show, DynamicsEnv.step, []

    def shown(*arguments):
        show(*arguments)
        for key in next(presses):
            pygame.event.post(pygame.event.Event(pygame.KEYDOWN, key=key))

    monkeypatch.setattr(Window, "show", shown)
    monkeypatch.setattr(DynamicsEnv, "step", lambda env, u: actions.append(u) or step(env, u))
    assert run("play rig.safetensors --steps 50")[0] == 0
    assert np.array_equal(actions, [[0, 1]] * 2)

"""No command loses a file or an option, and `inspect` leads to a command that works."""

import os
import shlex
import shutil
import stat
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import neuroenvs
from neuroenvs.cli.main import main
from tests.cases import LOG_TWIN

COLUMNS = "--positions q1,q2 --actions tau1,tau2"


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    main(["example", str(folder := tmp_path_factory.mktemp("rig"))])
    data = neuroenvs.read_log(folder / "run1.csv", "q*", actions="tau*").stretches([(0, 0, 400)])
    data.save(folder / "data.safetensors")
    neuroenvs.fit(data, "mlp", epochs=1, progress=False).save(folder / "rig.safetensors")
    return folder


@pytest.fixture
def run(originals, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(originals, tmp_path / "rig"))

    def run(line):
        try:
            main(shlex.split(line))
        except SystemExit:
            return "failed: " + "".join(capsys.readouterr())
        return "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"fit {COLUMNS} -o run1.csv run2.csv", "is not a twin"),
        (f"fit {COLUMNS} run1.csv -o data.safetensors", "holds a data set"),
        (f"fit {COLUMNS} run1.csv -o missing/twin.safetensors", "does not exist"),
        ("clone Pendulum-v1 -o run1.csv", "is not a twin"),
        ("plan rig.safetensors --target 0,0,0,0 -o link", "overwrite the input"),
        ("plan --set twin=rig.safetensors -o rig.safetensors", "overwrite the input"),
        ("plan -o rig.safetensors", "holds a twin"),
        ("plan -o a.gif --video ./a.gif", "would both write"),
        ("evaluate rig.safetensors run3.csv --report run3.csv", "overwrite the input"),
        ("evaluate rig.safetensors --against run3.csv --report run3.csv", "overwrite the input"),
        ("evaluate rig.safetensors run3.csv --report a.png --plot a.png", "would both write"),
        ("inspect run1.csv --plot run1.csv", "overwrite the input"),
        ("plan -o run1.csv", "is not a plan as neuroenvs wrote it"),
        ("excite --dt 0.01 --max-action 1 -o run1.csv", "is not a plan"),
        ("evaluate rig.safetensors run3.csv --report run1.csv", "is not a report"),
        ("plan --video camera.mp4", "is not a video"),
        ("export NeuroArm-v0 -o arm.urdf", "is not a robot file"),
        ("export NeuroArm-v0 -o main.c", "is not a C source"),
        ("export NeuroArm-v0 -o rig.c", "rig.h: it is there, and is not a C header"),
        ("fit run1.csv data.safetensors --positions q1", "not both"),
        ("evaluate rig.safetensors run3.csv --positions q2,q1", "other orders"),
    ],
)
def test_refusals_leave_every_file_as_it_was(run, line, cause):
    os.link("rig.safetensors", "link")
    for name in ("camera.mp4", "arm.urdf", "main.c", "rig.h"):
        Path(name).write_text("the user's own")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    said = run(line)
    assert said.startswith("failed")
    assert cause in said
    assert before == {path: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize(
    ("line", "warning"),
    [
        ("evaluate rig.safetensors data.safetensors --dt 0.02", "--dt does not apply"),
        ("info rig.safetensors --set mass=2", "--set does not apply"),
        ("export rig.safetensors -o a.c -o b.c", "--output is given 2 times"),
        ("fit data.safetensors --model mlp --epochs 1 --samples 9", "--samples does not apply"),
    ],
)
def test_an_option_that_does_not_apply_is_named(run, line, warning):
    assert f"warning: {warning}" in run(line)


def test_a_save_keeps_the_mode_and_spares_what_is_no_twin(run):
    twin, path = neuroenvs.load("rig.safetensors"), Path("rig.safetensors")
    path.chmod(0o600)
    path.write_bytes(path.read_bytes()[:-9])  # A damaged twin is still a twin.
    twin.save(path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    os.mkfifo("pipe")
    for name in ("pipe", "run1.csv"):
        with pytest.raises(OSError, match=f"cannot write {name}"):
            twin.save(name)


@pytest.mark.parametrize(
    "line", ["excite --dt 0.01 --max-action 1 -o a.csv", "export NeuroArm-v0 -o a.urdf"]
)
def test_an_output_is_replaced_until_the_user_has_changed_it(run, line):
    assert all(run(line).startswith("wrote") for _ in range(2))
    with Path(line.split()[-1]).open("a") as file:
        file.write("0.5,0.5\n")
    assert "as neuroenvs wrote it" in run(line)


def test_a_data_set_replaces_only_a_data_set(run):
    (data := neuroenvs.Trajectories.load("data.safetensors")).save("data.safetensors")
    for name in ("run1.csv", "rig.safetensors"):
        with pytest.raises(FileExistsError, match=f"cannot write {name}"):
            data.save(name)


def test_a_save_keeps_the_group(run):
    groups = {*os.getgroups(), *[4321] * (os.geteuid() == 0)} - {os.getegid()}
    if not groups:
        pytest.skip("needs a second group")
    os.chown(path := Path("rig.safetensors"), -1, group := groups.pop())
    neuroenvs.load(path).save(path)
    assert path.stat().st_gid == group


def test_a_folder_that_denies_access_is_tried_once(run, monkeypatch):
    twin, tries = neuroenvs.load("rig.safetensors"), []

    def denied(*arguments):
        tries.append(arguments)
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(os, "open", denied)
    with pytest.raises(PermissionError, match=r"cannot write new\.safetensors: Permission denied"):
        twin.save("new.safetensors")
    assert len(tries) == 1


def test_a_saved_twin_names_no_folder(run):
    Path("customer").mkdir()
    logs = f"{shutil.move('run1.csv', Path('customer').resolve())} run2.csv"
    assert "wrote" in run(f"fit {logs} {COLUMNS} --model linear --seconds 2")
    run("evaluate twin.safetensors customer/run1.csv --store --horizon 5")
    assert neuroenvs.load("twin.safetensors").card.trust
    assert b"customer" not in Path("twin.safetensors").read_bytes()


def test_an_unusable_twin_reaches_a_machine_only_by_force_or_to_be_cured(run):
    twin = neuroenvs.load(LOG_TWIN)
    replace(twin, card=replace(twin.card, verdict="unusable")).save("bad.safetensors")
    for command, output in (("plan --steps 5 --method ilqr", "a.csv"), ("export", "a.c")):
        line = f"{command} bad.safetensors --target 0,0,0,0 -o {output}"
        assert "--force" in run(line)
        assert not Path(output).exists()
        assert "unusable" in run(f"{line} --force")
        assert Path(output).exists()
    said = run("excite bad.safetensors --seconds 0.5")
    assert "unusable" in said
    assert "wrote excite.csv" in said


def test_inspect_finds_the_joints_among_all_that_a_controller_logs(run):
    t = 0.01 * np.arange(100)
    sizes = {
        "target_q": 3,
        "actual_q": 3,
        "actual_qd": 3,
        "actual_current": 3,
        "actual_TCP_pose": 6,
    }
    table = {f"{k}_{i}": np.sin(t + i + len(k)) for k, n in sizes.items() for i in range(n)}
    pd.DataFrame({"timestamp": t, **table, "actual_main_voltage": 48.0}).to_csv(
        "ur.csv", index=False
    )
    command = run("inspect ur.csv").split("neuroenvs fit")[-1]
    assert "--positions actual_q_0,actual_q_1,actual_q_2 " in command
    assert "--actions actual_current_0,actual_current_1,actual_current_2 " in command


def test_repeated_columns_add_up_and_are_plotted(run):
    said = run("inspect run1.csv --positions q1 --positions q2 --actions tau1 --actions tau2")
    assert said.count(f"neuroenvs fit run1.csv {COLUMNS} -o twin.safetensors") == 1
    assert Image.open("inspect.png").size[0] > 1000


def test_inspect_lists_a_file_and_its_command_runs(run):
    lines = Path("run1.csv").read_text().splitlines()[2:301]
    header = 't,"angle, left (rad)",angle right,torque 1 (Nm),torque 2 (Nm)'
    Path("my log.csv").write_text("\n".join([header, *lines, *lines]))
    said = run("inspect 'my log.csv'")
    assert "angle, left (rad)  rad   598 rows in 2 run(s), at 100 Hz by t" in said
    (command,) = (line for line in said.splitlines() if line.startswith("neuroenvs fit"))
    assert "wrote" in run(command.removeprefix("neuroenvs") + " --model mlp --epochs 1")
    assert neuroenvs.load("twin.safetensors").state_names[:2] == ["angle, left", "angle right"]


@pytest.mark.parametrize(
    ("columns", "names"),
    [("--outputs q1,q2", ["q1", "q2"]), ("--positions q1 --outputs q2", ["q1", "q1_dot", "q2"])],
)
def test_outputs_are_plotted_fitted_and_remembered(run, columns, names):
    Path("short.csv").write_text("\n".join(Path("run1.csv").read_text().splitlines()[:400]))
    command = f"fit short.csv {columns} --actions tau1,tau2"
    said = run(command.replace("fit", "inspect"))
    assert "wrote inspect.png" in said
    assert f"neuroenvs {command} -o twin.safetensors" in said
    assert "wrote" in run(f"{command} --model mlp --epochs 1")
    assert neuroenvs.load("twin.safetensors").state_names == names
    said = run("evaluate twin.safetensors short.csv --horizon 5")
    assert not said.startswith("failed")
    assert "q2 is a plain measurement" in said


def test_a_log_needs_positions_or_outputs(run):
    assert "or --outputs" in run("fit run1.csv --actions tau1")

"""No command loses a file or an option, and `inspect` leads to a command that works."""

import os
import shlex
import shutil
import stat
from pathlib import Path

import pytest
from PIL import Image

import neuroenvs
from neuroenvs.cli.main import main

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
        ("fit run1.csv data.safetensors --positions q1", "not both"),
        ("evaluate rig.safetensors run3.csv --positions q2,q1", "other orders"),
    ],
)
def test_refusals_leave_every_file_as_it_was(run, line, cause):
    os.link("rig.safetensors", "link")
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

import os
import shutil
import subprocess
import sys
import zipfile

from tests.cases import ROOT, python


def test_wheel_holds_every_file_and_works_outside_the_checkout(tmp_path):
    source, skipped = tmp_path / "source", shutil.ignore_patterns("__pycache__")
    for name in ("neuroenvs", "agents"):
        shutil.copytree(ROOT / name, source / name, symlinks=True, ignore=skipped)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    files = {
        os.path.relpath(f"{folder}/{name}", source)
        for folder, _, names in os.walk(source / "neuroenvs", followlinks=True)
        for name in names
    }
    build = [
        "-m",
        "pip",
        "wheel",
        "-q",
        "--no-deps",
        "--no-build-isolation",
        "-w",
        tmp_path,
        source,
    ]
    subprocess.run([sys.executable, *build], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == files
        wheel.extractall(tmp_path / "site")

    code = "from neuroenvs.cli.main import main; main(['info', 'NeuroCradle-v0'])\n"
    output = python(code + "import neuroenvs.agents as a; print(a.__file__)", cwd=tmp_path / "site")
    assert "TrueCradle-v0" in output
    assert str(tmp_path / "site") in output

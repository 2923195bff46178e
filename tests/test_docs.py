"""Runs the code blocks of each page and of each released one, in order, in an empty folder."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.cases import RECORDINGS, ROOT, python
from tests.pages import PAGES, RELEASED, blocks

TODAY = {block for page in PAGES for block in blocks(page)}
# A released page need not run again if the manual still has all of its code.
RUN = [page for page in PAGES if blocks(page)] + [p for p in RELEASED if {*blocks(p)} - TODAY]
# Pages that fit the same twin share a folder, and run that command once.
TOGETHER = [page for page in RUN if "neuroenvs fit run1.csv" in (ROOT / page).read_text()]
GROUPS = [TOGETHER, *([page] for page in RUN if page not in TOGETHER)]
VERSION_LINE = 'assert header["format_version"] == 2\n'  # The one released line that may fail.
TUTORIAL_ROWS = 2000  # Of each recording: 4 s, which makes the fit quicker.


def program(page, done):
    lines = ["import subprocess"]
    for language, code in blocks(page):
        assert language in ("python", "bash"), f"{page} has a block that cannot be run"
        if language == "bash":
            # `scripts/test` is what runs this test.
            commands = re.split(r"(?<!\\)\n", re.sub(r"(?m)^scripts/test.*", "", code))
            script = "\n".join(command for command in commands if command not in done)
            done.update(commands)
            lines.append(f"subprocess.run(['bash', '-ec', {script!r}], check=True)")
        elif "import ray" not in code:  # tests/integrations/test_rllib.py runs that one.
            lines.append(code.replace(VERSION_LINE, ""))
    return "\n".join(lines)


@pytest.mark.slow
@pytest.mark.parametrize("pages", GROUPS, ids=" ".join)
def test_code_blocks_run(pages, tmp_path):
    if pages[0] == "tests/released/docs/tutorial.md":
        if not RECORDINGS.is_dir():
            pytest.skip("the recordings are not part of the project")
        for log in (RECORDINGS / "double-pendulum-rig").glob("*.csv"):
            rows = log.read_text().splitlines(keepends=True)
            (tmp_path / log.name).write_text("".join(rows[: 1 + TUTORIAL_ROWS]))
    (tmp_path / "scripts").symlink_to(ROOT / "scripts")
    (tmp_path / ".venv").symlink_to(Path(sys.prefix))
    variables = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = set()
    for k, page in enumerate(pages):
        variables["MINARI_DATASETS_PATH"] = str(tmp_path / f"minari{k}")
        python(program(page, done), cwd=tmp_path, env=os.environ | variables)


def test_the_part_the_system_and_the_term_for_contributors_each_take_one_file(tmp_path):
    shutil.copytree(
        ROOT / "neuroenvs", tmp_path / "neuroenvs", ignore=shutil.ignore_patterns("__pycache__")
    )
    (_, part), (_, system), (_, term) = blocks("CONTRIBUTING.md")
    (tmp_path / "neuroenvs" / "models" / "forces" / "warming.py").write_text(part)
    (tmp_path / "neuroenvs" / "envs" / "systems" / "damped_spring.py").write_text(system)
    terms = tmp_path / "neuroenvs" / "models" / "bodies" / "terms.py"
    entry = term.partition("FRICTIONS = {")[2].rpartition("}")[0]
    terms.write_text(terms.read_text().replace("FRICTIONS = {", "FRICTIONS = {" + entry))
    code = """
from neuroenvs.cli.main import main
main(["fit", "--env", "TrueDampedSpring-v0", "--samples", "1000"])
main(["evaluate", "twin.safetensors"])
main(["info", "twin.safetensors"])

import numpy as np, neuroenvs
from tests.plants import Plant, ode
rate = lambda q, v, z, u: (v, 20 * (u - q) - (1 + 3 * np.exp(-z)) * v, 0.3 * v**2 - z / 1.5)
data = Plant(ode(rate), 3, 1, np.ones(1)).data(np.random.default_rng(0))
neuroenvs.fit(data, "lagrangian").save("warm.safetensors")
print(neuroenvs.load("warm.safetensors").equations())
"""
    (tmp_path / "tests").symlink_to(ROOT / "tests")
    printed = python(code, cwd=tmp_path)
    assert re.search(r"f\[q1\] = .*0\.5 \* q1\^2 \* v1", printed)
    assert re.search(r"cooling\[q0\] = 1\.[45]\d* ± \S+ s", printed)


# MkDocs checks those of the other pages.
@pytest.mark.parametrize("page", ["README.md", "CONTRIBUTING.md"])
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text()):
        path = (ROOT / page).parent / name if name else ROOT / page
        assert path.exists(), name
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]

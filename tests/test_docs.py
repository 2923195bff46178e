"""Runs each page's code blocks in order, in one process and an empty folder."""

import os
import re
import sys
from pathlib import Path

import pytest

from tests.cases import RECORDINGS, ROOT, python
from tests.pages import PAGES, blocks

# Pages that fit the same twin share a folder, and run that command once.
TOGETHER = ["README.md", "docs/own-system.md"]
GROUPS = [TOGETHER, *([page] for page in PAGES if blocks(page) and page not in TOGETHER)]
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
            lines.append(code)
    return "\n".join(lines)


@pytest.mark.slow
@pytest.mark.parametrize("pages", GROUPS, ids=" ".join)
def test_code_blocks_run(pages, tmp_path):
    if pages == ["docs/tutorial.md"]:
        if not RECORDINGS.is_dir():
            pytest.skip("the recordings are not part of the project")
        for log in (RECORDINGS / "double-pendulum-rig").glob("*.csv"):
            rows = log.read_text().splitlines(keepends=True)
            (tmp_path / log.name).write_text("".join(rows[: 1 + TUTORIAL_ROWS]))
    (tmp_path / "scripts").symlink_to(ROOT / "scripts")
    (tmp_path / ".venv").symlink_to(Path(sys.prefix))
    variables = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "MINARI_DATASETS_PATH": str(tmp_path),
    }
    done = set()
    for page in pages:
        python(program(page, done), cwd=tmp_path, env=os.environ | variables)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text()):
        path = (ROOT / page).parent / name if name else ROOT / page
        assert path.exists(), name
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]

"""Runs each page's code blocks in order, in one process and one empty folder."""

import os
import re
import sys
from pathlib import Path

import pytest

from tests.cases import RECORDINGS, ROOT, python
from tests.pages import PAGES, blocks


def program(page):
    lines = ["import subprocess"]
    for language, code in blocks(page):
        assert language in ("python", "bash"), f"{page} has a block that cannot be run"
        if language == "bash":
            # `scripts/test` is what runs this test.
            code = re.sub(r"^scripts/test.*", "", code, flags=re.MULTILINE)
            lines.append(f"subprocess.run(['bash', '-ec', {code!r}], check=True)")
        elif "import ray" not in code:  # tests/integrations/test_rllib.py runs that one.
            lines.append(code)
    return "\n".join(lines)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)])
def test_code_blocks_run(page, tmp_path):
    if page == "docs/tutorial.md":
        if not RECORDINGS.is_dir():
            pytest.skip("the recordings are not part of the project")
        for log in (RECORDINGS / "double-pendulum-rig").glob("*.csv"):
            (tmp_path / log.name).symlink_to(log)
    (tmp_path / "scripts").symlink_to(ROOT / "scripts")
    (tmp_path / ".venv").symlink_to(Path(sys.prefix))
    variables = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "MINARI_DATASETS_PATH": str(tmp_path),
    }
    python(program(page), cwd=tmp_path, env=os.environ | variables)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text()):
        path = (ROOT / page).parent / name if name else ROOT / page
        assert path.exists(), name
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]

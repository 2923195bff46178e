"""The pages of the manual, and the code blocks of those that were released."""

import re

from tests.cases import ROOT

PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]
RELEASED = sorted(path.relative_to(ROOT).as_posix() for path in ROOT.glob("tests/released/**/*.md"))


def blocks(page):
    """The language and the text of each code block."""
    return re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)

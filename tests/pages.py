"""The README and the pages under docs/."""

import re

from tests.cases import ROOT

PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]


def blocks(page):
    """The language and the text of each code block. Console ones need the reader's files."""
    found = re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)
    return [block for block in found if block[0] not in ("console", "pycon")]

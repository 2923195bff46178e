"""XML, read as leniently as MuJoCo and urdfdom read it."""

from html.parser import HTMLParser
from typing import Any
from xml.etree.ElementTree import Element, SubElement

from bs4 import UnicodeDammit


class _Builder(HTMLParser):
    """Unlike expat, it takes "--" in a comment, undeclared prefixes and a bare "&"."""

    def __init__(self) -> None:
        super().__init__()
        self.open = [Element("document")]

    def set_cdata_mode(self, *_: Any, **__: Any) -> None:
        """A <script> or a <title> is an element like any other."""

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.open.append(SubElement(self.open[-1], tag, {k: v or "" for k, v in attrs}))

    def handle_endtag(self, tag: str) -> None:
        if len(self.open) == 1 or self.open.pop().tag != tag:
            raise ValueError(
                f"it is not well-formed XML: line {self.getpos()[0]} has a stray </{tag}>"
            )

    def handle_decl(self, decl: str) -> None:
        if "<!ENTITY" in decl:
            raise ValueError("it declares an <!ENTITY>, which is never expanded")


def root_of(content: bytes) -> Element:
    """The first element, with its tags and its attributes' names in lower case, and no text."""
    builder = _Builder()
    builder.feed(
        UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    )
    document, *unclosed = builder.open
    if unclosed or not len(document):
        cause = f"<{unclosed[-1].tag}> is never closed" if unclosed else "it has no element"
        raise ValueError(f"it is not well-formed XML: {cause}")
    return document[0]

"""The benchmarks as catalogue.toml declares them. Reading it needs none of their peers."""

from itertools import product
from pathlib import Path
from typing import Any

import msgspec

ROOT = Path(__file__).resolve().parents[2]
Case = dict[str, Any]


class Headline(msgspec.Struct, forbid_unknown_fields=True):
    """A figure for the README: one column, over the rows that match `where`."""

    text: str
    column: str
    where: dict[str, Any] = {}


class Benchmark(msgspec.Struct, forbid_unknown_fields=True):
    """One table of the results page.

    Attributes:
        function: The module under benchmarks/ and the function in it, with a dot between them.
        title: The table's heading.
        method: What is measured, in Markdown.
        seeds: The first seed, and how many there are. Each runs every case.
        cases: The values of each argument, which are combined in every way.
        quick: The arguments of the quick run, where they differ from the first case's.
        stand_in: A stored twin under tests/formats/, which a quick run gets in place of a slow fit.
        by: The columns that tell the table's rows apart, if not the arguments.
        errors: The columns that are our error or time over a peer's.
        speeds: The columns that are a peer's time over ours.
        alone: Whether it is timed, so that nothing else may run beside it.
        headlines: Its figures in the README.
    """

    function: str
    title: str
    method: str
    seeds: tuple[int, int] = (0, 1)
    cases: dict[str, list[Any]] = {}
    quick: Case = {}
    stand_in: str | None = None
    by: list[str] | None = None
    errors: list[str] = []
    speeds: list[str] = []
    alone: bool = False
    headlines: list[Headline] = []

    @property
    def name(self) -> str:
        return self.function.partition(".")[2]

    def runs(self, quick: bool = False) -> list[tuple[int, Case]]:
        """Each seed with each case."""
        first, count = self.seeds
        cases = [dict(zip(self.cases, each, strict=True)) for each in product(*self.cases.values())]
        if quick:
            return [(first, cases[0] | self.quick)]
        return [*product(range(first, first + count), cases)]


class Chapter(msgspec.Struct, forbid_unknown_fields=True):
    title: str
    benchmarks: list[Benchmark]
    text: str = ""


class Catalogue(msgspec.Struct, forbid_unknown_fields=True):
    text: str
    chapters: list[Chapter]

    @property
    def benchmarks(self) -> dict[str, Benchmark]:
        return {each.name: each for chapter in self.chapters for each in chapter.benchmarks}


def read_catalogue(path: Path = ROOT / "scripts" / "benchmarks" / "catalogue.toml") -> Catalogue:
    return msgspec.toml.decode(path.read_bytes(), type=Catalogue)

"""Writes the results page and the README's headline figures from the stored records."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import median
from typing import Any

from harness.catalogue import Benchmark, Catalogue
from harness.records import Record, Row

TIE = 1.1
"""A ratio to a peer within this factor of one is a tie."""
STALE = "**Out of date:** the package's code has changed since these runs."
_HEADLINES = re.compile(r"(?s)(<!-- headlines -->\n).*?(<!-- /headlines -->)")


def results_page(catalogue: Catalogue, found: dict[str, list[Record]], code: str) -> str:
    """The whole page, from each benchmark's records and the digest of today's code."""
    records = [record for own in found.values() for record in own]
    versions = sorted({each for record in records for each in record.peers.items()})
    facts = {
        "machines": "; ".join(sorted({record.machine for record in records})) or "none yet",
        "peers": ", ".join(" ".join(each) for each in versions) or "none yet",
        "tie": f"{TIE - 1:.0%}",
    }
    parts = [
        "<!-- scripts/results.py writes this page from catalogue.toml and results.json. -->",
        "# Results",
        catalogue.text.format(**facts),
    ]
    for chapter in catalogue.chapters:
        parts += [f"## {chapter.title}", chapter.text]
        for each in chapter.benchmarks:
            parts += [f"### {each.title}", each.method, figures(each, found[each.name], code)]
    return "\n\n".join(part.strip() for part in parts if part) + "\n"


def figures(benchmark: Benchmark, records: list[Record], code: str) -> str:
    """A benchmark's table, and under it how to run it, and any reason not to take it as current."""
    (first, count), planned = benchmark.seeds, len(benchmark.runs())
    seeds = f"seed {first}" if count == 1 else f"seeds {first} to {first + count - 1}"
    notes = [f"`scripts/results.py {benchmark.name}`, {seeds}."]
    if not records:
        return f"{notes[0]} **Not measured.**"
    if len(records) < planned:
        notes.append(f"**Only {len(records)} of its {planned} runs are measured.**")
    if records[0].code != code:
        notes.append(STALE)
    rows, by = _rows(records), [*benchmark.cases] if benchmark.by is None else benchmark.by
    keys = dict.fromkeys(key for row in rows for key in row)
    columns = [key for key in keys if key not in (*by, *benchmark.cases)]
    groups: dict[tuple[Any, ...], list[Row]] = {}
    for row in rows:
        groups.setdefault(tuple(row[key] for key in by), []).append(row)
    body = (
        [*(_summary([each]) for each in labels), *(_cell(benchmark, own, k) for k in columns)]
        for labels, own in groups.items()
    )
    return f"{_table([*by, *columns], body)}\n\n{' '.join(notes)}"


def with_headlines(
    readme: str, catalogue: Catalogue, found: dict[str, list[Record]], code: str
) -> str:
    """The README, with the table between its two marks written anew."""
    lines = []
    for name, benchmark in catalogue.benchmarks.items():
        for headline in benchmark.headlines:
            rows = [row for row in _rows(found[name]) if headline.where.items() <= row.items()]
            if cell := _cell(benchmark, rows, headline.column):
                done, planned = len(found[name]), len(benchmark.runs())
                cell += f", from {done} of {planned} runs" * (done < planned)
                lines.append(
                    [headline.text, cell + " (out of date)" * (found[name][0].code != code)]
                )
    table = _table(["measure", "median (range)"], lines)
    return _HEADLINES.sub(lambda match: f"{match[1]}{table}\n{match[2]}", readme)


def _rows(records: list[Record]) -> list[Row]:
    return [record.case | row for record in records for row in record.rows]


def _cell(benchmark: Benchmark, rows: list[Row], column: str) -> str:
    """A column over some rows. A ratio to a peer says if it is a tie or a loss."""
    values = [row[column] for row in rows if row.get(column) is not None]
    text = _summary(values)
    if not values or column not in benchmark.errors + benchmark.speeds:
        return text
    worse = _middle(values) if column in benchmark.errors else 1 / _middle(values)
    return f"**{text}, a loss**" if worse > TIE else f"{text}, a tie" if worse > 1 / TIE else text


def _summary(values: Sequence[Any]) -> str:
    """Flags and words are counted, and numbers give their median and range."""
    if not values:
        return ""
    if isinstance(values[0], bool):
        return f"{sum(values)} of {len(values)}" if values[1:] else "yes" if values[0] else "no"
    if isinstance(values[0], str):
        counts = Counter(values).most_common()
        return ", ".join(f"{count} {word}" for word, count in counts) if values[1:] else values[0]
    ordered = sorted(_finite_or_worst(value) for value in values)
    low, middle, high = (_number(each) for each in (ordered[0], _middle(values), ordered[-1]))
    return middle if low == high else f"{middle} ({low} to {high})"


def _finite_or_worst(value: float) -> float:
    """NaN comes from a run that diverged, and must not drop out of a median or a range."""
    return math.inf if math.isnan(value) else value


def _middle(values: Iterable[float]) -> float:
    return median(map(_finite_or_worst, values))


def _number(value: float) -> str:
    if math.isinf(value):
        return "diverges"
    text = f"{round(value):,}" if abs(value) >= 100 else f"{value:.3g}"
    return re.sub(r"^-", "−", text)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))

"""The harness of the benchmarks. `scripts/test` also runs each of those quickly."""

import os
import subprocess
import sys

import pytest

from harness import page
from harness.catalogue import Benchmark, read_catalogue
from harness.records import Record, Records, code_digest
from harness.runner import Run, run_all
from harness.trial import Trial
from tests.cases import ROOT

RACE = Benchmark("speed.race", "Race", "", seeds=(5, 3), cases={"size": [1]}, errors=["over"])


def record(seed, over, code="new", **row):
    rows = [{"over": over} | row]
    return Record("race", seed, {"size": 1}, rows, 1.0, f"2026-01-0{seed}", "abc", code, "PC", {})


@pytest.mark.parametrize(
    ("overs", "cell"),
    [
        ([0.5, 0.7, 2], "| 0.7 (0.5 to 2) |"),
        ([1, 1, 1.05], "| 1 (1 to 1.05), a tie |"),
        ([0.5, float("nan"), 3], "| **3 (0.5 to diverges), a loss** |"),
    ],
)
def test_a_cell_has_the_median_and_the_range_and_names_ties_and_losses(overs, cell):
    records = [record(5 + k, over, good=k > 0) for k, over in enumerate(overs)]
    text = page.figures(RACE, records, "new")
    assert f"{cell} 2 of 3 |" in text
    assert "Only" not in text
    assert page.STALE not in text


def test_old_figures_are_marked_and_never_mixed_with_new_ones(tmp_path):
    records = Records(path := tmp_path / "results.json")
    assert "Not measured" in page.figures(RACE, records.of(RACE, "new"), "new")
    for seed in (5, 6, 7):
        records.add(record(seed, 0.1, "old"))
    assert page.STALE in page.figures(RACE, records.of(RACE, "new"), "new")
    records.add(record(5, 0.4))
    text = page.figures(RACE, Records(path).of(RACE, "new"), "new")
    assert "| 0.4 |" in text
    assert "Only 1 of its 3 runs" in text


def test_the_digest_follows_code_and_not_its_comments(tmp_path):
    (tmp_path / "neuroenvs").mkdir()

    def digest(text):
        (tmp_path / "neuroenvs" / "a.py").write_text(text)
        return code_digest(tmp_path)

    assert digest("x = 1") == digest('"""Words."""\nx = 1  # More.') != digest("x = 2")


def test_a_benchmark_without_its_recording_is_skipped(tmp_path):
    command = [
        sys.executable,
        ROOT / "scripts" / "results.py",
        "heater",
        "--quick",
        "--data",
        tmp_path,
    ]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "skipped, as there is no recording tclab/" in printed
    assert "Not measured" in printed


class Fatal:
    """An argument that ends the process which receives it."""

    def __reduce__(self):
        return os._exit, (1,)


def test_a_run_that_crashes_takes_no_other_with_it(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    videos = read_catalogue().benchmarks["videos"]
    trial = Trial(0, False, tmp_path, tmp_path, tmp_path)
    runs = [Run(videos, {"track": track}, trial) for track in (Fatal(), "short")]
    assert run_all(runs, Records(tmp_path / "results.json"), code_digest(), workers=1) == 1
    assert "videos(track='short', seed=0): skipped" in capsys.readouterr().out


def test_the_page_and_the_readme_have_the_stored_figures():
    catalogue, records = read_catalogue(), Records(ROOT / "docs" / "results.json")
    code = code_digest()
    found = {name: records.of(each, code) for name, each in catalogue.benchmarks.items()}
    written, readme = ((ROOT / name).read_text() for name in ("docs/results.md", "README.md"))

    def bare(text):
        """A change to the code puts figures out of date, which is no fault of that change."""
        return text.replace(f" {page.STALE}", "").replace(" (out of date)", "")

    assert bare(written) == bare(page.results_page(catalogue, found, code))
    assert bare(readme) == bare(page.with_headlines(readme, catalogue, found, code))

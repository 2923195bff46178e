"""Run the benchmarks, and write docs/results.md and the README's headline figures.

A run whose figures are stored for today's code is not repeated, so after Ctrl-C the same command
goes on where it stopped. All of them take about five hours on two cores.
"""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

from harness.catalogue import ROOT, Catalogue, read_catalogue
from harness.page import figures, results_page, with_headlines
from harness.records import Records, code_digest
from harness.runner import Run, run_all
from harness.trial import Trial

sys.path += [str(ROOT), str(ROOT / "examples")]  # Both hold generated machines.


def parse(catalogue: Catalogue) -> argparse.Namespace:
    names = ", ".join(catalogue.benchmarks)
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"The benchmarks are {names}.")
    parser.add_argument("names", nargs="*", metavar="benchmark", help="by default, all of them")
    parser.add_argument("--again", action="store_true", help="repeat the runs that are stored too")
    parser.add_argument(
        "--quick", action="store_true", help="only show that each one runs, and store nothing"
    )
    parser.add_argument("--seeds", type=int, help="run only so many of each one's first seeds")
    parser.add_argument("--page", action="store_true", help="run nothing, and write the page")
    parser.add_argument(
        "--data", type=Path, default=ROOT.parent / "shared" / "data", help="the recordings' folder"
    )
    parser.add_argument("--workers", type=int, default=min(os.cpu_count() or 1, 4))
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in catalogue.benchmarks]:
        parser.error(f"there is no benchmark {', '.join(unknown)}: choose from {names}")
    return options


def measure(catalogue: Catalogue, options: argparse.Namespace, docs: Path, scratch: Path) -> int:
    """Run what is asked for and missing, write the page, and return the number of failures."""
    records, code, waiting = Records(docs / "results.json"), code_digest(), []
    if options.again:
        shutil.rmtree(scratch / code, ignore_errors=True)
    for folder in (scratch / code, docs / "images"):
        folder.mkdir(parents=True, exist_ok=True)
    for name in [] if options.page else options.names or catalogue.benchmarks:
        benchmark = catalogue.benchmarks[name]
        stand_in = None
        if options.quick and benchmark.stand_in:
            stand_in = ROOT / "tests" / "formats" / f"{benchmark.stand_in}.safetensors"
        for seed, case in benchmark.runs(options.quick):
            if options.seeds and seed - benchmark.seeds[0] >= options.seeds:
                break
            stored = records.find(name, seed, case)
            if options.again or not stored or stored.code != code:
                places = options.data.resolve(), scratch / code, docs / "images", stand_in
                waiting.append(Run(benchmark, case, Trial(seed, options.quick, *places)))
    # Every table fills at one pace, so that a run which is cut short has some figures for each.
    waiting.sort(key=lambda run: (run.trial.seed - run.benchmark.seeds[0]) / run.benchmark.seeds[1])
    try:
        return run_all(waiting, records, code, options.workers)
    finally:
        found = {k: records.of(b, code, options.quick) for k, b in catalogue.benchmarks.items()}
        (docs / "results.md").write_text(results_page(catalogue, found, code))
        readme = with_headlines((ROOT / "README.md").read_text(), catalogue, found, code)
        (docs.parent / "README.md").write_text(readme)
        for name in options.names:
            print(f"\n{figures(catalogue.benchmarks[name], found[name], code)}")


def main() -> None:
    catalogue = read_catalogue()
    options = parse(catalogue)
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary) if options.quick else ROOT
        failures = measure(catalogue, options, root / "docs", root / "results")
    sys.exit(f"{failures} of the runs failed" if failures else 0)


if __name__ == "__main__":
    main()

"""Score free runs of twins with hidden state: on generated plants, on recordings, and beside peers.

--data is a folder with cascaded-tanks/, silverbox/, emps/ and unbalanced-disk/, whose sources
docs/results.md gives. `peers` needs SysIdentPy: `pip install --no-deps sysidentpy==0.9.0`.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from common import free_run_rmse, run_parts, saved, simulator, table, timed
from identification_peers import PEERS, tuned
from recordings import Halves, disk_folds, emps, silverbox, tanks

import neuroenvs
from neuroenvs import Trajectories, Twin
from tests.hidden_plants import FAMILIES, free_run_error

GOOD_ERROR = 0.05
UNITS = {"tanks": ("V", 1), "silverbox": ("mV", 1000), "emps": ("mm", 1000), "disk": ("rad", 1)}
"""The unit in which each recording's error is quoted, and how many of them make its output's."""
FIT_HEADER = ["model", "verdict", "fit, s"]


def fitted(data: Trajectories, model: str) -> tuple[Twin, list[Any]]:
    """A twin, and its cells under FIT_HEADER."""
    twin, seconds = timed(neuroenvs.fit, data, model, progress=False)
    return twin, [twin.card.model, twin.verdict, seconds]


def plant_row(seed: int, model: str, role: str) -> list[Any]:
    family, rng = list(FAMILIES)[seed % len(FAMILIES)], np.random.default_rng(seed)
    plant = FAMILIES[family](rng)
    twin, cells = fitted(plant.data(rng, role), model)
    return [seed, family, 100 * free_run_error(twin, plant, rng), *cells]


def generated(parsed: argparse.Namespace) -> None:
    errors = []

    def rows() -> Iterator[list[Any]]:
        for seed in range(parsed.first, parsed.first + parsed.count):
            name = f"hidden-{seed}-{parsed.model}-{parsed.role}"
            row = saved(parsed, name, plant_row, seed, parsed.model, parsed.role)
            errors.append(row[2])
            yield row

    table(["seed", "family", "free-run error, %", *FIT_HEADER], rows())
    good = sum(error <= 100 * GOOD_ERROR for error in errors)
    print(f"\n{good} of {len(errors)} are within {GOOD_ERROR:.0%}")


def records(parsed: argparse.Namespace) -> Iterator[tuple[str, Halves]]:
    """The recordings that --only names. A stretch of the disk is called by its first row."""
    if parsed.data is None:
        raise SystemExit("--data must name the folder of recordings")
    found = {read.__name__: read(parsed.data, parsed.role) for read in (tanks, silverbox, emps)}
    found |= {f"disk-{row}": fold for row, fold in disk_folds(parsed.data, parsed.role).items()}
    if unknown := set(parsed.only) - {*found, *UNITS}:
        raise SystemExit(f"--only must be among {[*found, 'disk']}, got {sorted(unknown)}")
    for name, halves in found.items():
        if {name, name.partition("-")[0]} & set(parsed.only):
            yield name, halves


def quoted(name: str, rmse: float, *cells: Any) -> list[Any]:
    """A recording's row, with the error in its usual unit."""
    unit, factor = UNITS[name.partition("-")[0]]
    return [name, factor * rmse, unit, *cells]


def twin_cells(halves: Halves, model: str) -> list[Any]:
    twin, cells = fitted(halves[0], model)
    try:
        return [free_run_rmse(simulator(twin), halves[1]), *cells]
    except ValueError:  # It diverged on the history.
        return [np.inf, *cells]


def recordings(parsed: argparse.Namespace) -> None:
    model, role = parsed.model, parsed.role
    rows = (
        quoted(name, *saved(parsed, f"{name}-{model}-{role}", twin_cells, halves, model))
        for name, halves in records(parsed)
    )
    table(["recording", "free-run RMSE", "unit", *FIT_HEADER], rows)


def peer_cells(halves: Halves, peer: str) -> list[Any]:
    (simulate, settings), seconds = timed(tuned, peer, halves[0])
    chosen = ", ".join(f"{name} {value}" for name, value in settings.items())
    return [free_run_rmse(simulate, halves[1]), peer, chosen, seconds]


def peers(parsed: argparse.Namespace) -> None:
    rows = (
        quoted(name, *saved(parsed, f"{name}-{peer}", peer_cells, halves, peer))
        for name, halves in records(parsed)
        for peer in PEERS
    )
    table(["recording", "free-run RMSE", "unit", "peer", "settings", "search and fit, s"], rows)


if __name__ == "__main__":
    run_parts(
        __doc__,
        generated,
        recordings,
        peers,
        data={"type": Path, "help": "the folder of recordings"},
        only={"nargs": "+", "default": list(UNITS), "help": "recordings, as emps or disk-5000"},
        first={"type": int, "default": 0, "help": "the first generated plant's seed"},
        count={"type": int, "default": 20, "help": "how many plants to generate"},
        model={"default": "auto"},
        role={"choices": ["positions", "outputs"], "default": "positions"},
    )

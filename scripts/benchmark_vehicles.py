"""Default twins of generated vehicles. Seeds under 100 guided the defaults."""

import argparse
from itertools import product

import numpy as np
from common import each, run_parts, spread, table, timed

import neuroenvs
from tests.vehicles import FAMILIES, eight_error

_CLOSE = 0.03  # Of the motion's spread.


def vehicle_errors(_: argparse.Namespace, family: str, seed: int) -> list[float]:
    vehicle = FAMILIES[family](rng := np.random.default_rng(seed))
    twin, seconds = timed(neuroenvs.fit, vehicle.log(60, rng), progress=False)
    return [100 * vehicle.drift(twin, rng), 100 * eight_error(vehicle, twin), seconds]


def generated(parsed: argparse.Namespace) -> None:
    cases = [*product(FAMILIES, range(parsed.first, parsed.first + parsed.seeds))]
    found = np.reshape(each(parsed, vehicle_errors, cases), (len(FAMILIES), parsed.seeds, -1))
    header = [
        "family",
        f"within {_CLOSE:.0%}",
        "free run of 1 s, %",
        "figure of eight, %",
        "fit, s",
    ]
    rows = (
        [name, f"{(own[:, 0] <= 100 * _CLOSE).sum()} of {len(own)}", *map(spread, own.T)]
        for name, own in zip(FAMILIES, found, strict=True)
    )
    table(header, rows)


if __name__ == "__main__":
    numbers = {"first": 100, "seeds": 20, "workers": 2}
    run_parts(__doc__, generated, **{k: {"type": int, "default": v} for k, v in numbers.items()})

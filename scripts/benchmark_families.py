"""Default twins of generated vehicles and arms. Seeds under 100 guided the defaults.

On the first few of each family, the agent also follows a figure of eight on the truth, through the
twin and through the true equations.
"""

import argparse
from itertools import product

import numpy as np
from common import each, run_parts, spread, table, timed

import neuroenvs
from tests import arms, vehicles

FAMILIES = vehicles.FAMILIES | arms.FAMILIES
_CLOSE = 0.03  # Of the motion's spread.
_DRIVEN = 4


def family_errors(parsed: argparse.Namespace, family: str, seed: int) -> dict[str, float]:
    machine = FAMILIES[family](rng := np.random.default_rng(seed))
    twin, seconds = timed(neuroenvs.fit, machine.log(60, rng), progress=False)
    found = {"drift": machine.drift(twin, rng), "good": twin.verdict == "good", "seconds": seconds}
    if seed < parsed.first + _DRIVEN:
        found |= {"eight": machine.eight(twin), "true": machine.eight(machine.truth(twin))}
    return found


def generated(parsed: argparse.Namespace) -> None:
    families = [name for name in FAMILIES if name.startswith(parsed.family)]
    cases = [(f, s) for s, f in product(range(parsed.first, parsed.first + parsed.seeds), families)]
    runs, rows = each(parsed, family_errors, cases), []
    for k, name in enumerate(families):
        own = runs[k :: len(families)]
        drifts, driven = np.array([run["drift"] for run in own]), own[:_DRIVEN]
        rows.append([name, f"{(drifts <= _CLOSE).sum()} of {len(own)}", spread(100 * drifts)])
        rows[-1] += [sum(run["good"] for run in own), spread([run["seconds"] for run in own])]
        rows[-1] += [spread([100 * run["eight"] for run in driven])]
        rows[-1] += [spread([run["eight"] / run["true"] for run in driven])]
    header = ["family", f"within {_CLOSE:.0%}", "free run of 1 s, %", "called good", "fit, s"]
    table([*header, "figure of eight, %", "over the true model's"], rows)


if __name__ == "__main__":
    numbers = {"first": 100, "seeds": 20, "workers": 2}
    settings = {name: {"type": int, "default": value} for name, value in numbers.items()}
    run_parts(__doc__, generated, family={"default": ""}, **settings)

"""Default twins of generated plants that mix parts, beside ARX and beside the true structure.

An error is that of a free run over a fresh record, over the spread of its position. ARX has the
orders that suit that record best. Seeds under 200 guided the defaults.
"""

import argparse
from typing import Any

import numpy as np
from common import each, run_parts, simulator, table, timed
from identification_peers import arx

import neuroenvs
from tests.mixed_plants import Mix
from tests.plants import HISTORY

ORDERS = (2, 4, 8, 16, 32)


def attempt(_: argparse.Namespace, seed: int) -> dict[str, Any]:
    rng = np.random.default_rng(seed)
    mix = Mix.random(rng)
    data, (states, actions) = mix.plant.data(rng), mix.plant.runs(1, 1500, rng)
    exact = states[0, :, :1]
    noisy = exact + mix.noise * exact.std() * rng.normal(size=exact.shape)

    def error(simulate: Any) -> float:
        with np.errstate(all="ignore"):
            predicted = simulate(noisy[:HISTORY, 0], actions[0])[: len(exact) - HISTORY - 1]
            share = np.sqrt(np.mean((predicted - exact[HISTORY:-1, 0]) ** 2)) / exact.std()
        return float(np.nan_to_num(share, nan=np.inf))

    twin, seconds = timed(neuroenvs.fit, data, progress=False)
    truth = mix.twin(data)
    y = np.concatenate([x[:-1, 0] for x in data.states])
    linear = [arx(y, np.concatenate(data.actions)[:, 0], k, k) for k in ORDERS]
    inside = None
    if twin.parameters.keys() == truth.parameters.keys():
        draws, free = twin.sample_parameters(2000), truth.card.posterior.names
        inside = {k: bool(0.05 < np.mean(draws[k] < truth.parameters[k]) < 0.95) for k in free}
    return {
        "plant": f"{seed}: {', '.join(mix.parts)}",
        "twin": twin.contents,
        "verdict": twin.verdict,
        "error": error(simulator(twin)),
        "true structure": error(simulator(neuroenvs.fit(data, start=truth, progress=False))),
        "ARX": min(error(lambda past, u, own=own: own(past, u[:, 0])) for own in linear),
        "seconds": seconds,
        "inside": inside,
    }


def mixed(parsed: argparse.Namespace) -> None:
    runs = each(parsed, attempt, [(parsed.first + k,) for k in range(parsed.plants)])
    columns = ["plant", "twin", "verdict", "error", "true structure", "ARX", "seconds"]
    table(columns, ([run[name] for name in columns] for run in runs))
    found = [run["inside"] for run in runs if run["inside"]]
    inside = [flag for flags in found for flag in flags.values()]
    summary = {
        "largest error over ARX's": max(run["error"] / run["ARX"] for run in runs),
        "within twice the true structure": sum(r["error"] < 2 * r["true structure"] for r in runs),
        "structure found": len(found),
        "true values in the 90% interval": f"{sum(inside)} of {len(inside)}",
    }
    table(list(summary), [list(summary.values())])


if __name__ == "__main__":
    numbers = {"first": 200, "plants": 40, "workers": 2}
    settings = {name: {"type": int, "default": value} for name, value in numbers.items()}
    run_parts(__doc__, mixed, **settings)

"""Free runs on public benchmarks and on generated plants, beside ARX and SysIdentPy."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks import recordings
from benchmarks.identification_peers import PEERS, arx, tuned
from benchmarks.measures import HISTORY, fitted, free_run_rmse, simulator
from harness.records import Row
from harness.trial import Trial
from tests import hidden_plants, plants
from tests.mixed_plants import Mix

PUBLISHED = {"tanks, V": 0.191, "Silverbox, mV": 0.29, "EMPS, mm": 2.64}
"""The best published errors that we found, in the unit after each name."""
ORDERS = (2, 4, 8, 16, 32)


def _beside_peers(trial: Trial, name: str, halves: recordings.Halves, unit: float = 1) -> Row:
    twin, costs = fitted(trial, halves[0], seed=trial.seed)
    ours = free_run_rmse(simulator(twin), halves[1])
    row = {"RMSE": unit * ours}
    for peer in [*PEERS][: trial.size(None, 1)]:
        if not (path := trial.scratch / f"{peer}-{name}.txt").exists():  # It has no seed.
            path.write_text(str(free_run_rmse(tuned(peer, halves[0]), halves[1])))
        row[f"over {peer}'s"] = ours / float(path.read_text())
    return row | costs


def public(trial: Trial, recording: str) -> Row:
    name, unit = recording.split(", ")
    halves = getattr(recordings, name.lower())(trial)
    row = _beside_peers(trial, name, halves, 1000 if unit.startswith("m") else 1)
    return {
        "RMSE": row["RMSE"],
        "over the best published": row["RMSE"] / PUBLISHED[recording],
    } | row


def disk(trial: Trial, row: int) -> Row:
    return _beside_peers(trial, f"disk-{row}", recordings.disk(trial, row))


def hidden_state(trial: Trial) -> Row:
    families, rng = [*hidden_plants.FAMILIES.values()], trial.rng()
    plant = families[trial.seed % len(families)](rng)
    twin, costs = fitted(trial, plant.data(rng))
    error = hidden_plants.free_run_error(twin, plant, rng)
    return {"within 5%": error <= 0.05, "error, %": 100 * error} | costs


def mixed_plants(trial: Trial) -> Iterator[Row]:
    mix = Mix.random(rng := trial.rng())
    data, (states, actions) = mix.plant.data(rng), mix.plant.runs(1, 1500, rng)
    exact = states[0, :, :1]
    noisy = exact + mix.noise * exact.std() * rng.normal(size=exact.shape)

    def error(simulate: Any) -> float:
        with np.errstate(all="ignore"):
            predicted = simulate(noisy[:HISTORY, 0], actions[0])[: len(exact) - HISTORY - 1]
            share = np.sqrt(np.mean((predicted - exact[HISTORY:-1, 0]) ** 2)) / exact.std()
        return float(np.nan_to_num(share, nan=np.inf))

    (twin, costs), truth = fitted(trial, data), mix.twin(data)
    y = np.concatenate([x[:-1, 0] for x in data.states])
    runs = np.repeat(range(len(data.actions)), [len(u) for u in data.actions])
    linear = [arx(y, np.concatenate(data.actions)[:, 0], k, k, runs) for k in ORDERS]
    ours, best = (error(simulator(each)) for each in (twin, trial.fit(data, start=truth)))
    theirs = min(error(lambda past, u, own=own: own(past, u[:, 0])) for own in linear)
    found = twin.parameters.keys() == truth.parameters.keys()
    yield {
        "error, %": 100 * ours,
        "over ARX's": ours / theirs,
        "within twice the true structure's": ours < 2 * best,
        "structure found": found,
    } | costs
    if found:
        draws = twin.sample_parameters(2000)
        for name in truth.card.posterior.names:
            below = np.mean(draws[name] < truth.parameters[name])
            yield {"true values in their 90% interval": 0.05 < below < 0.95}


def verdicts(trial: Trial, family: str) -> Row:
    rng = np.random.default_rng([trial.seed, *family.encode()])
    plant = plants.FAMILIES[family](rng)
    twin = trial.fit(plant.data(rng))
    error = plant.error(twin, rng)
    kind = "right" if error < 0.1 else "in between" if error <= 0.3 else "wrong"
    called = {verdict: twin.verdict == verdict for verdict in ("good", "doubtful", "unusable")}
    return {"twins": kind} | called | {"error, %": 100 * error}

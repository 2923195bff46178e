"""Verdicts beside true errors, on generated systems. Seeds under 300 guided the thresholds.

A twin is right if it misses fresh runs by under 10% of the motion, and wrong if by over 30%.
"""

import argparse
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from common import run_parts, saved, table, timed
from recordings import RECORDINGS
from retrain import TWINS
from threadpoolctl import threadpool_limits

import neuroenvs
from neuroenvs.trust import finish
from tests.cases import dynamics
from tests.plants import FAMILIES, error_share

VERDICTS = ("good", "doubtful", "unusable")


def judged(data: neuroenvs.Trajectories) -> tuple[neuroenvs.Twin, dict[str, Any]]:
    """A twin, with its verdict and the share of time that the checks added to its fit."""
    torch.set_num_threads(1), threadpool_limits(1), warnings.simplefilter("ignore")
    checks, judge = [], finish.with_verdict

    def timed_judge(*arguments: Any) -> Any:
        twin, seconds = timed(judge, *arguments)
        checks.append(seconds)
        return twin

    with mock.patch.object(finish, "with_verdict", timed_judge):
        twin, seconds = timed(neuroenvs.fit, data, progress=False)
    found = {"model": twin.card.model, "verdict": twin.verdict, "reasons": twin.reasons}
    return twin, found | {"added": checks[0] / (seconds - checks[0]), "seconds": seconds}


def attempt(parsed: argparse.Namespace, family: str, seed: int) -> dict[str, Any]:
    rng = np.random.default_rng([seed, *family.encode()])
    plant = FAMILIES[family](rng)
    twin, found = judged(plant.data(rng))
    twin.save(parsed.output / f"verdict-{family}-{seed}.safetensors")
    return found | {"family": family, "seed": seed, "error": plant.error(twin, rng)}


def one(parsed: argparse.Namespace, case: tuple[str, int]) -> dict[str, Any]:
    return saved(parsed, "verdict-{}-{}".format(*case), attempt, parsed, *case)


def generated(parsed: argparse.Namespace) -> None:
    families = parsed.families
    cases = [(f, s) for s in range(parsed.first, parsed.first + parsed.seeds) for f in families]
    with ProcessPoolExecutor(parsed.workers, get_context("spawn")) as pool:
        runs = list(pool.map(partial(one, parsed), cases))
    for run in runs:
        run["truth"] = (
            "right" if run["error"] < 0.1 else "between" if run["error"] <= 0.3 else "wrong"
        )

    def counts(chosen: list[dict[str, Any]]) -> list[str]:
        found = Counter((run["truth"], run["verdict"]) for run in chosen)
        return [
            " / ".join(str(found[truth, v]) for v in VERDICTS)
            for truth in ("right", "between", "wrong")
        ]

    rows = [[name, *counts([run for run in runs if run["family"] == name])] for name in families]
    table([" / ".join(VERDICTS), "right", "between", "wrong"], [*rows, ["all", *counts(runs)]])
    disputed = (
        r
        for r in runs
        if (r["truth"] == "right") != (r["verdict"] == "good") and r["truth"] != "between"
    )
    table(
        ["family", "seed", "error", "verdict", "reason"],
        (
            [r["family"], r["seed"], r["error"], r["verdict"], r["reasons"][0][:110]]
            for r in disputed
        ),
    )
    added = 100 * np.percentile([run["added"] for run in runs], [50, 90, 100])
    table(
        ["time that the checks add, %", "median", "90th percentile", "most"],
        [["", *added.tolist()]],
    )


def recording(parsed: argparse.Namespace, name: str) -> dict[str, Any]:
    fitted, test = RECORDINGS[name](parsed.data)
    (twin, found), n = judged(fitted), fitted.states[0].shape[1] // 2
    twin.save(parsed.output / f"verdict-{name}.safetensors")
    runs = [x[:, :n] if test.origin.derived_velocities else x for x in test.states]
    horizon = round(0.5 / test.dt) or 25  # The tanks' time constant is about 25 steps.
    return found | {"error": error_share(twin, runs, test.actions, n, horizon)}


def recorded(parsed: argparse.Namespace) -> None:
    """The real recordings in the folder --data, if one is given."""
    names = RECORDINGS if parsed.data else ()
    runs = ((name, saved(parsed, f"verdict-{name}", recording, parsed, name)) for name in names)
    keys = ["model", "error", "verdict", "seconds", "added"]
    table(
        ["recording", *keys, "first reason"],
        ([name, *map(run.get, keys), run["reasons"][0][:110]] for name, run in runs),
    )


def shipped(_: argparse.Namespace) -> None:
    twins = {
        name: dynamics(f"Neuro{system}-v0", **keywords)
        for name, (system, keywords) in TWINS.items()
    }
    rows = ([name, twin.verdict, neuroenvs.evaluate(twin).verdict] for name, twin in twins.items())
    table(["shipped twin", "stored", "on fresh episodes"], rows)


if __name__ == "__main__":
    numbers = {"first": 300, "seeds": 8, "workers": 2}
    settings = {name: {"type": int, "default": value} for name, value in numbers.items()}
    settings["families"] = {"nargs": "+", "choices": FAMILIES, "default": list(FAMILIES)}
    run_parts(__doc__, generated, recorded, shipped, data={"type": Path}, **settings)

"""`evaluate`: a twin against data, a built-in system, or any env."""

from dataclasses import replace
from typing import Any

import gymnasium as gym

from neuroenvs import arrays
from neuroenvs.data.collection import collect
from neuroenvs.data.sampling import sample
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.training.errors import strict_error
from neuroenvs.twins.twin import Twin
from neuroenvs.workflows import trust
from neuroenvs.workflows.builtin import survey, system_of
from neuroenvs.workflows.pairs import Pair
from neuroenvs.workflows.summary import plain_json

_STEPS = 5000
_UNSEEN = 1_000_003  # Added to the seed, so that the default one repeats no training data.


def evaluate(
    twin: Twin,
    against: Trajectories | str | None = None,
    keywords: dict[str, Any] | None = None,
    horizon: int = 100,
    seed: int = 0,
    name: str = "data",
) -> trust.Assessment:
    """Assess a twin against data, an env id with `keywords`, or by default where it came from."""
    horizon, keywords = arrays.count("horizon", horizon), keywords or {}
    original = twin.card.source.get("clone", {}).get("id")
    if isinstance(against, Trajectories):
        assessment = trust.against_data(twin, against, horizon, name)
    elif "clone" not in twin.card.source and (
        system_of(against) if against else "system" in twin.card.source
    ):
        assessment = _against_builtin(twin, against, keywords, horizon, seed + _UNSEEN)
    elif against or original in gym.registry:  # A file may name only an env that is there already.
        with gym.make(against or original, **keywords) as real:
            data = collect(real, _STEPS, seed=seed + _UNSEEN, physical=False)
            assessment = trust.against_data(
                twin, replace(data, dt=twin.dt), horizon, against or original
            )
            if "clone" in twin.card.source:
                assessment.summary.update(trust.return_gap(Pair(None, twin).neural(), real))
    else:
        raise ValueError(
            "this twin has no system to be compared with: give logs, a data set saved from "
            "`neuroenvs.collect(env)`, or --against with an env id"
        )
    return replace(assessment, summary=plain_json(assessment.summary))


def _against_builtin(
    twin: Twin, env_id: str | None, keywords: dict[str, Any], horizon: int, seed: int
) -> trust.Assessment:
    pair = Pair.find(twin, env_id, keywords)
    neural, real = pair.neural(), pair.best()
    truth = real.unwrapped.dynamics  # type: ignore[attr-defined]
    data = survey(pair.system or "", pair.keywords, max(_STEPS, 20 * horizon), seed, length=horizon)
    assessment = trust.against_data(twin, data, horizon, f"True{pair.system}-v0")
    if pair.system == "Pendulum":
        assessment.summary["standard_error"] = strict_error(twin, sample(truth, seed=seed))
    assessment.summary.update(
        trust.against_truth(twin, truth, data) | trust.return_gap(neural, real)
    )
    return assessment

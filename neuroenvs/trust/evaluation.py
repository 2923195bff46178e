"""`evaluate`: a twin against data, a built-in system, or any env."""

from dataclasses import replace
from typing import Any

import gymnasium as gym

from neuroenvs import arrays
from neuroenvs.data.collection import collect
from neuroenvs.data.sampling import sample
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.envs.registration import system_of
from neuroenvs.envs.survey import survey
from neuroenvs.training.errors import strict_error
from neuroenvs.trust import measures
from neuroenvs.trust.pairs import Pair
from neuroenvs.trust.summary import plain_json
from neuroenvs.twins.twin import Twin

_STEPS = 5000
_UNSEEN = 1_000_003  # Added to the seed, so that the default one repeats no training data.


def evaluate(
    twin: Twin,
    against: Trajectories | str | None = None,
    keywords: dict[str, Any] | None = None,
    horizon: int = 100,
    seed: int = 0,
    name: str = "data",
) -> measures.Assessment:
    """Assess a twin against data, an env id with `keywords`, or by default where it came from."""
    horizon, keywords = arrays.count("horizon", horizon), keywords or {}
    cloned = twin.card.original
    original = (cloned.id if cloned else None) or ""
    if isinstance(against, Trajectories):
        assessment = measures.against_data(twin, against, horizon, name)
    elif not cloned and (system_of(against) if against else twin.card.origin.system):
        assessment = _against_builtin(twin, against, keywords, horizon, seed + _UNSEEN)
    elif against or original in gym.registry:  # A file may name only an env that is there already.
        with gym.make(against or original, **keywords) as real:
            data = collect(real, _STEPS, seed=seed + _UNSEEN, physical=False)
            assessment = measures.against_data(
                twin, replace(data, dt=twin.dt), horizon, against or original
            )
            if cloned:
                assessment.summary.update(measures.return_gap(Pair(None, twin).neural(), real))
    else:
        raise ValueError(
            "this twin has no system to be compared with: give logs, a data set saved from "
            "`neuroenvs.collect(env)`, or --against with an env id"
        )
    return replace(assessment, summary=plain_json(assessment.summary))


def _against_builtin(
    twin: Twin, env_id: str | None, keywords: dict[str, Any], horizon: int, seed: int
) -> measures.Assessment:
    pair = Pair.find(twin, env_id, keywords)
    neural, real = pair.neural(), pair.best()
    truth = real.unwrapped.dynamics  # type: ignore[attr-defined]
    data = survey(pair.system or "", pair.keywords, max(_STEPS, 20 * horizon), seed, length=horizon)
    assessment = measures.against_data(twin, data, horizon, f"True{pair.system}-v0")
    if pair.system == "Pendulum":
        assessment.summary["standard_error"] = strict_error(twin, sample(truth, seed=seed))
    assessment.summary.update(
        measures.against_truth(twin, truth, data) | measures.return_gap(neural, real)
    )
    return assessment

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
from neuroenvs.identification.errors import strict_error
from neuroenvs.trust import measures, returns
from neuroenvs.trust.pairs import Pair
from neuroenvs.trust.report import Report
from neuroenvs.trust.summary import plain_json
from neuroenvs.trust.verdict import with_findings
from neuroenvs.twins.twin import Twin

_STEPS = 5000
_UNSEEN = 1_000_003  # Added to the seed, so that the default one repeats no training data.


def evaluate(
    twin: Twin,
    against: Trajectories | str | gym.Env[Any, Any] | None = None,
    *,
    horizon: int = 100,
    seed: int = 0,
    keywords: dict[str, Any] | None = None,
    name: str = "data",
) -> Report:
    """Judge a twin on evidence that it never saw, by the checks that `fit` gives its verdict with.

    Against an env, it first records some 5,000 steps. Against a built-in system or a clone's
    original, it also compares the return that `MPCAgent` gets in the twin with the real one.

    Args:
        twin: The twin, which is left as it is, with its own verdict.
        against: A data set, an env id or an env. The default is the built-in system or the env that
            the twin came from, so a twin of logs needs a data set.
        horizon: The longest open-loop prediction in the report's table and figures, in steps. The
            verdict has a horizon of its own, which follows from the data.
        seed: The seed of an env's episodes.
        keywords: The keywords of `gym.make`, for an env id.
        name: What the report calls a data set.

    Returns:
        A report with a `verdict`, its `reasons`, the measured errors and their figures.

    Raises:
        ValueError: If the evidence has other columns or another `dt` than the twin, or if there is
            nothing to compare the twin with.
    """
    if not isinstance(twin, Twin):
        raise TypeError(f"twin must come from fit, clone or load, got {twin!r}")
    horizon, seed = arrays.count("horizon", horizon), arrays.count("seed", seed, 0) + _UNSEEN
    cloned, keywords = twin.card.original, keywords or {}
    if keywords and not isinstance(against, str | None):
        raise ValueError("keywords go to gym.make, so they need an env id and not data or an env")
    if isinstance(against, Trajectories):
        if clash := twin.card.origin.clash(against.origin, reordered_only=True):
            raise ValueError(f"the twin and the data have {clash}")
        report = measures.against_data(twin, against, horizon, name)
    elif isinstance(against, gym.Env):
        report = _against_env(twin, against, horizon, seed)
    elif not isinstance(against, str | None):
        raise TypeError(f"against must be Trajectories, an env id or an env, got {against!r:.80}")
    elif not cloned and (system_of(against) if against else twin.card.origin.system):
        report = _against_builtin(twin, against, keywords, horizon, seed)
    elif against or (cloned and cloned.id in gym.registry):  # A file may import no module.
        with gym.make(against or (cloned and cloned.id), **keywords) as real:  # type: ignore[arg-type]
            report = _against_env(twin, real, horizon, seed)
    else:
        raise ValueError(
            "this twin has no system to be compared with: give logs, a data set saved from "
            "`neuroenvs.collect(env)`, or --against with an env id"
        )
    return replace(report, summary=plain_json(report.summary))


def _against_env(twin: Twin, real: gym.Env[Any, Any], horizon: int, seed: int) -> Report:
    data = collect(real, _STEPS, seed=seed, physical=not twin.card.original)
    if twin.card.original or not hasattr(real.unwrapped, "dynamics"):
        data = replace(data, dt=twin.dt)  # Such an env need not say how long its step is.
    name = real.spec.id if real.spec else type(real.unwrapped).__name__
    if twin.policy:
        tried = returns.policy_returns(
            twin, collect(real, _STEPS, twin.policy, seed, physical=False), twin.policy
        )
        twin = replace(twin, card=replace(twin.card, errors=twin.card.errors | {"returns": tried}))
    report = measures.against_data(twin, data, horizon, name)
    if twin.card.original:
        gap = measures.return_gap(Pair(None, twin).neural(), real)
        planned = {"promised": gap["expected_return"], "real": gap["real_return"]}
        findings = returns.return_gap(planned, "`MPCAgent`")
        report.summary.update(gap | with_findings(report.verdict, report.reasons, findings))
    return report


def _against_builtin(
    twin: Twin, env_id: str | None, keywords: dict[str, Any], horizon: int, seed: int
) -> Report:
    pair = Pair.find(twin, env_id, keywords)
    neural, real = pair.neural(), pair.best()
    truth = real.unwrapped.dynamics  # type: ignore[attr-defined]
    data = survey(pair.system or "", pair.keywords, max(_STEPS, 20 * horizon), seed, length=horizon)
    report = measures.against_data(twin, data, horizon, f"True{pair.system}-v0")
    if pair.system == "Pendulum":
        report.summary["standard_error"] = strict_error(twin, sample(truth, seed=seed))
    report.summary.update(
        measures.against_truth(twin, truth, data) | measures.return_gap(neural, real)
    )
    return report

"""Measuring how far a twin can be trusted, against data and against the system itself."""

from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from neuroenvs.agents import MPCAgent
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.dynamics import Dynamics
from neuroenvs.identification.errors import check_data, strict_error
from neuroenvs.identification.models import unwrapped
from neuroenvs.identification.trial import Trial, whole
from neuroenvs.trust import rivals
from neuroenvs.trust.evidence import Evidence
from neuroenvs.trust.limits import LIMITS
from neuroenvs.trust.pairs import episode
from neuroenvs.trust.report import Report
from neuroenvs.trust.verdict import coverage, judge
from neuroenvs.twins.twin import Twin

_UNFORCED_STEPS = 150
_WINDOWS, _SHOWN = 200, 6  # For the error against horizon, and the horizons in its table.
_NOISE_PEAK = 3.5  # In standard deviations, which a window's noise seldom passes.


@np.errstate(all="ignore")
def against_data(twin: Twin, data: Trajectories, horizon: int, name: str) -> Report:
    """The verdict and the prediction errors on data that the twin should not have seen."""
    check_data(twin, data)
    if data.contacts and twin.spec.signals not in (0, pairs := data.contacts[0].shape[1]):
        raise ValueError(f"the twin has {twin.spec.signals} contact pairs, and the data {pairs}")
    if twin.spec.free_base != data.free_base:
        raise ValueError("only one of the twin and the data has a free base (free_base=True)")
    if twin.spec.coordinates:
        data = unwrapped(replace(data, angles=twin.spec.angles), twin.spec.space)
    evidence = Evidence(twin, data, whole(data), noise=twin.card.noise)
    trial = Trial.of(twin, data, evidence.spans, horizon, evidence.noise, _WINDOWS)
    predictions = {
        "error": trial.predict(),
        "no_change": rivals.no_change(trial),
        "arx": rivals.linear_arx(trial, None),
    }
    curves = {
        key: np.sqrt(np.square(trial.bounded(rows - trial.recorded)).sum(axis=2).mean(axis=0))
        for key, rows in predictions.items()
    }
    shown = np.unique(np.geomspace(1, trial.horizon, _SHOWN).round().astype(int)).tolist()
    summary = dict(zip(("verdict", "reasons"), judge(twin, evidence), strict=True)) | {
        "against": name,
        "steps": data.steps,
        "strict_error": strict_error(twin, data),
        "horizon": [
            {"steps": k} | {key: curve[k - 1] for key, curve in curves.items()} for k in shown
        ],
    }
    summary |= _holds(trial, evidence) | coverage(twin, data)
    if twin.spec.pairs and data.contacts:
        summary |= _impact_timing(trial)
    typical = np.argsort((trial.recorded / trial.motion).std(axis=1).sum(axis=1))
    typical = typical[len(typical) // 2]
    start = trial.starts[typical, None, trial.measured]
    predicted = np.concatenate([start, predictions["error"][typical]])
    return Report(twin, summary, curves, trial.future.states[typical, :, trial.measured], predicted)


def _holds(trial: Trial, evidence: Evidence) -> dict[str, Any]:
    """For how long most predictions keep every deciding entry inside a band.

    The band follows the motion over the verdict's horizon, so a longer run does not widen it.
    """
    usual = evidence.unseen
    band = LIMITS.holds_within * usual.motion + _NOISE_PEAK * np.sqrt(usual.white)
    inside = np.logical_and.accumulate(
        (np.abs(trial.errors) <= band)[..., usual.primary].all(axis=2), axis=1
    )
    steps = int(np.sum(inside.mean(axis=0) >= LIMITS.holds_odds) * usual.primary.any())
    within = {evidence.states[i]: band[i] for i in np.flatnonzero(usual.primary)}
    return {"holds_steps": steps, "holds_seconds": steps * evidence.data.dt, "holds_within": within}


def _impact_timing(trial: Trial) -> dict[str, Any]:
    """For each recorded onset of contact, the steps to the nearest one in an open-loop rollout."""
    model, windows = trial.model, trial.future
    predicted = model.spec.contacts(model.outputs(trial.starts, windows.actions))
    onsets = [
        np.diff(flags.astype(int), axis=1, prepend=0) > 0 for flags in (windows.contacts, predicted)
    ]
    offsets = [
        np.abs(np.flatnonzero(onsets[1][row, :, pair]) - step).min(initial=windows.length)
        for row, step, pair in np.argwhere(onsets[0])
    ]
    return (
        {"impacts": len(offsets), "impact_error_steps": float(np.mean(offsets))} if offsets else {}
    )


def against_truth(twin: Twin, truth: Dynamics, data: Trajectories) -> dict[str, Any]:
    """What only a built-in system can tell: Jacobians, energy, and behaviour at rest."""
    n, (states, actions, _) = truth.spec.states, data.transitions()
    rows = np.linspace(0, len(states) - 1, min(500, len(states))).astype(int)
    (a, b), (true_a, true_b) = (m.linearize(states[rows], actions[rows]) for m in (twin, truth))
    size = true_a.shape[1]
    misses = np.linalg.norm(
        np.concatenate([a[:, :size, :size] - true_a, b[:, :size] - true_b], axis=2), axis=(1, 2)
    )
    sizes = np.linalg.norm(np.concatenate([true_a - np.eye(size), true_b], axis=2), axis=(1, 2))

    found = {"jacobian_error": float(np.median(misses / sizes))}
    if not (energy := getattr(truth, "energy", None)):
        return found
    idle = np.zeros((_UNFORCED_STEPS, truth.spec.actions))
    starts = np.array([x[0] for x in data.states[:20]])
    ours, true = (energy(model.rollout(starts, idle)[..., :n]) for model in (twin, truth))
    return found | {
        "energy_drift": float(np.median(np.abs(ours - true).max(axis=1) / true[:, 0])),
        "energy_gain": float((ours.max(axis=1) / ours[:, 0] - 1).max()),
        "drift_at_rest": float(
            np.linalg.norm(twin.rollout(np.zeros(n), idle)[:, :n], axis=1).max()
        ),
    }


def return_gap(neural: Any, real: gym.Env[Any, Any], episodes: int = 3) -> dict[str, Any]:
    """The mean return of `MPCAgent` in the twin's env, and in the real one from the same starts."""
    agent, returns = MPCAgent(neural), []
    for seed in range(1000, 1000 + episodes):
        first = real.reset(seed=seed)[0]
        original = neural.unwrapped.dynamics.card.original
        start = {"state": original.observations.rows(first)[0][0]} if original else None
        runs = episode(agent, neural, seed, start), episode(agent, real, seed)
        returns.append([sum(step.reward for step in run) for run in runs])
    expected, obtained = np.mean(returns, axis=0).tolist()
    return {"expected_return": expected, "real_return": obtained}

"""Measuring how far a twin can be trusted, against data and against the system itself."""

from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np

from neuroenvs.agents import MPCAgent
from neuroenvs.arrays import Array
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.data.windows import Windows
from neuroenvs.dynamics import Dynamics
from neuroenvs.training.errors import horizon_errors, predict, strict_error
from neuroenvs.trust.pairs import episode
from neuroenvs.twins.estimation import filtered
from neuroenvs.twins.twin import Twin

HOLDS_WITHIN = 0.1
"""A twin holds while its error is under this share of the largest error of predicting no change."""

_UNFORCED_STEPS = 150
_UNSETTLED = 5  # Rows at the start of an episode, where an estimate has too little history.


@dataclass(frozen=True)
class Assessment:
    """`summary` is JSON. The arrays are for plots.

    Attributes:
        errors: The RMS error after 1, 2, … steps.
        baseline: The same for predicting no change.
        recorded: One stretch of the data, (T + 1, n).
        predicted: The twin's open-loop prediction of it.
    """

    summary: dict[str, Any]
    errors: Array
    baseline: Array
    recorded: Array
    predicted: Array


def against_data(twin: Twin, data: Trajectories, horizon: int, name: str) -> Assessment:
    """Prediction errors on data that the twin should not have seen."""
    found = data.states[0].shape[1], data.actions[0].shape[1], data.dt
    wanted = twin.spec.bare, twin.spec.actions, twin.dt
    if not np.allclose(found, wanted, 1e-6, 0):
        raise ValueError(f"the twin has (states, actions, dt) = {wanted}, but the data has {found}")
    if data.contacts and twin.spec.signals not in (0, pairs := data.contacts[0].shape[1]):
        raise ValueError(f"the twin has {twin.spec.signals} contact pairs, and the data {pairs}")
    derived = bool(data.origin.derived_velocities and twin.spec.coordinates)
    runs = _estimated(twin, data) if derived else data
    scored = twin.spec.space.positions if derived else slice(None)
    errors, baseline = horizon_errors(twin, runs, horizon, scored)
    holds = int(np.argmax(np.append(errors > HOLDS_WITHIN * baseline.max(), True)))
    shown = np.unique(np.geomspace(1, len(errors), 6).round().astype(int)).tolist()
    summary = {
        "against": name,
        "steps": data.steps,
        "strict_error": strict_error(twin, data),
        "horizon": [
            {"steps": k, "error": errors[k - 1], "no_change": baseline[k - 1]} for k in shown
        ],
        "holds_steps": holds,
        "holds_seconds": holds * twin.dt,
    }
    summary |= _coverage(twin, Windows.of(data, 1).at_most(20_000))
    windows = Windows.of(runs, len(errors), whole=True)
    if twin.spec.signals and data.contacts:
        summary |= _impact_timing(twin, windows)
    typical = np.argsort(windows.states.std(axis=1).sum(axis=1))[len(windows) // 2]
    example = windows[[typical]]
    recorded, predicted = example.states[0], predict(twin, example)[0]
    return Assessment(summary, errors, baseline, recorded[:, scored], predicted[:, scored])


def _estimated(twin: Twin, data: Trajectories) -> Trajectories:
    """The data with the twin's own estimate of each velocity, from the positions up to then.

    Derived velocities are smoothed across impacts, so no rollout from them could be right.
    """
    space, states = twin.spec.space, [x.copy() for x in data.states]
    for x, u in zip(states, data.actions, strict=True):
        settled = slice(_UNSETTLED, None), space.velocities
        x[settled] = filtered(twin, x[:, space.positions], u)[settled]
    return replace(data, states=states)


def _coverage(twin: Twin, steps: Windows) -> dict[str, float]:
    starts = steps.starts(twin.spec)
    errors = np.linalg.norm((predict(twin, steps) - steps.states)[:, 1], axis=1)
    covered = errors <= twin.uncertainty(starts, steps.actions[:, 0])
    outside = twin.outside(starts)
    return {"coverage": float(covered.mean()), "outside_training": float(outside.mean())}


def _impact_timing(twin: Twin, windows: Windows) -> dict[str, Any]:
    """For each recorded onset of contact, the steps to the nearest one in an open-loop rollout."""
    predicted = twin.spec.contacts(twin.outputs(windows.starts(twin.spec), windows.actions))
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
    misses = np.linalg.norm(
        np.concatenate([a[:, :n, :n] - true_a, b[:, :n] - true_b], axis=2), axis=(1, 2)
    )
    sizes = np.linalg.norm(np.concatenate([true_a - np.eye(n), true_b], axis=2), axis=(1, 2))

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
        start = {"state": np.ravel(first)} if neural.unwrapped.dynamics.card.original else None
        runs = episode(agent, neural, seed, start), episode(agent, real, seed)
        returns.append([sum(step.reward for step in run) for run in runs])
    expected, obtained = np.mean(returns, axis=0).tolist()
    return {"expected_return": expected, "real_return": obtained}

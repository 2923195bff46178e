"""How far a model's predictions are from data."""

from collections.abc import Sequence

import numpy as np

from neuroenvs.arrays import Array, thinned
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.data.windows import Windows
from neuroenvs.dynamics import Dynamics, checked_model
from neuroenvs.estimation.history import ENOUGH_ROWS, filtered
from neuroenvs.identification.splits import Span
from neuroenvs.identification.trees.samples import Samples, velocities_lag
from neuroenvs.models.mechanism import Linkage
from neuroenvs.twins.twin import Twin

RIGHT_FORCES = 0.12
"""The `action_error` under which a tree has the forces for motion that it never saw."""
_DIVERGED = 1e10
_FREE_RUNS = 32


def predict(model: Dynamics, windows: Windows, starts: Array | None = None) -> Array:
    """Open-loop predictions shaped like `windows.states`, from the recorded or the given starts."""
    bare = windows.states.shape[2]
    full = windows.starts(model.spec, starts)
    later = model.outputs(full, windows.actions)
    return np.concatenate([full[:, None, :bare], later[..., :bare]], axis=1)


def check_data(model: Dynamics, data: Trajectories) -> None:
    """Refuse data that is not laid out as the model's bare state and actions, at its own step."""
    if not isinstance(data, Trajectories):
        raise TypeError(f"data must be Trajectories, got {type(data).__name__}")
    found = data.states[0].shape[1], data.actions[0].shape[1], data.dt
    wanted = model.spec.bare, model.spec.actions, model.spec.dt
    if not np.allclose(found, wanted, 1e-6, 0):
        raise ValueError(
            f"the twin has (states, actions, dt) = {wanted}, but the data has {found}: "
            "read it with the twin's columns and dt"
        )


def strict_error(model: Dynamics, data: Trajectories) -> float:
    """Measure a model's one-step error, as a share of the change of state.

    That is ‖x̂' − x'‖ / ‖x' − x‖ over all the steps, where x̂' is the prediction of the recorded
    next state x'. It includes any sensor noise, and entries count in their own units.

    Args:
        model: A twin, or any other `Dynamics`.
        data: The steps to predict, at the model's own `dt`.

    Returns:
        The error, which is 0 for an exact model, 1 for one that predicts no change, and infinite
        if any prediction is not finite.

    Raises:
        ValueError: If the data has other numbers of states or actions, or another `dt`.
    """
    check_data(checked_model(model), data)
    windows = Windows.of(data, 1)
    return strict_share(model, windows) if np.isfinite(predict(model, windows)).all() else np.inf


def strict_share(model: Dynamics, steps: Windows) -> float:
    """Give the `strict_error` of single steps, in which one that diverged is huge but finite."""
    change = np.linalg.norm(model.spec.space.difference(steps.states[:, 1], steps.states[:, 0]))
    return float(np.linalg.norm(step_errors(model, steps)) / (change or 1.0))


def step_errors(model: Dynamics, steps: Windows) -> Array:
    """The norm of the error of each single step. It is huge for one that diverged."""
    misses = model.spec.space.difference(predict(model, steps)[:, 1], steps.states[:, 1])
    errors = np.linalg.norm(misses, axis=1)
    return np.where(np.isfinite(errors), errors, _DIVERGED)


def free_run_errors(twin: Twin, data: Trajectories, spans: Sequence[Span], seen: int) -> Array:
    """The errors (·, seen) of the first entries, in a run over each span from an estimate."""
    episodes, first, end = thinned(np.array(spans), _FREE_RUNS).T
    history = min(ENOUGH_ROWS, int(end.max()) // 2)
    episodes, first, end = (a[end > history] for a in (episodes, np.maximum(first, history), end))
    past = Windows.at(data, episodes, first - history, history)
    future = Windows.at(data, episodes, first, (end - first).max())
    starts = filtered(twin, past.states[..., :seen], past.actions, twin.card.noise).states[:, -1]
    later = twin.outputs(
        future.starts(twin.spec, starts[:, twin.spec.space.unknown]), future.actions
    )
    return (later[..., :seen] - future.states[:, 1:, :seen])[
        np.arange(future.length) < (end - first)[:, None]
    ]


def action_error(twin: Twin, data: Trajectories) -> float:
    """The error of the actions that `inverse` gives for the filtered motion, over their size.

    It is infinite unless the twin is a mechanism with no contacts and an action for each joint.
    """
    spec = twin.spec
    if not isinstance(twin.body, Linkage) or spec.pairs or spec.actions != spec.coordinates:
        return np.inf
    samples = Samples.of(data, data.origin.derived_velocities or velocities_lag(data))
    (q, v, a), u = np.moveaxis(samples.motion, 2, 0), samples.actions[:, 0]
    misses = twin.inverse(spec.space.join(q, v), a) - u
    return float(np.nan_to_num(np.linalg.norm(misses) / np.linalg.norm(u), nan=np.inf))

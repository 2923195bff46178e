"""How far a model's predictions are from data."""

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.data.windows import Windows
from neuroenvs.dynamics import Dynamics


def predict(model: Dynamics, windows: Windows, starts: Array | None = None) -> Array:
    """Open-loop predictions shaped like `windows.states`, from the recorded or the given starts."""
    bare = windows.states.shape[2]
    full = windows.starts(model.spec, starts)
    later = model.outputs(full, windows.actions)
    return np.concatenate([full[:, None, :bare], later[..., :bare]], axis=1)


def strict_error(model: Dynamics, data: Trajectories) -> float:
    """‖x̂' − x'‖ / ‖x' − x‖ over all transitions. A model that predicts no change scores 1."""
    windows = Windows.of(data, 1)
    miss = np.linalg.norm(predict(model, windows) - windows.states)
    change = np.linalg.norm(np.diff(windows.states, axis=1))
    return float(np.nan_to_num(miss / (change or 1.0), nan=np.inf, posinf=np.inf))


def horizon_errors(
    model: Dynamics, data: Trajectories, steps: int, scored: slice
) -> tuple[Array, Array]:
    """The RMS norm of the error after 1, 2, … steps: the model's, and that of predicting no change.

    Rollouts start every tenth of the horizon, which is cut to the longest episode. Only the
    `scored` entries of the state count.
    """
    steps = min(steps, max(map(len, data.actions)))
    windows = Windows.of(data, steps, stride=max(1, steps // 10), whole=True).at_most(500_000)

    def norm(predictions: Array) -> Array:
        squares = np.square(predictions - windows.states)[..., scored].sum(axis=2).mean(axis=0)[1:]
        return np.nan_to_num(np.sqrt(squares), nan=np.inf, posinf=np.inf)

    return norm(predict(model, windows)), norm(windows.states[:, :1])

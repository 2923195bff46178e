"""Plans as CSV. Row t has the action that is held from time t, and the state at that time."""

import csv
import re
from pathlib import Path

import numpy as np
import pandas as pd

from neuroenvs import arrays, storage
from neuroenvs.arrays import Array
from neuroenvs.data.logs.formats import channels
from neuroenvs.dynamics import Dynamics


def write_plan(path: Path, names: list[str], dt: float, actions: Array, states: Array) -> None:
    """`names` are those of the actions, and then of the states' entries that are written."""
    times = np.round(dt * np.arange(len(actions)), 9)
    rows = np.column_stack([times, actions, states[:-1]])[:, : 1 + len(names)]
    # A spreadsheet would run a name that begins like a formula.
    safe = (re.sub(r"^(?=\s*[=+\-@]|[\t\r])", "'", name) for name in names)
    # Where semicolons part the cells, a formula could also begin after one.
    odd = any(re.search(r"[;\t\r]", name) for name in names)
    with storage.replacing(path) as temporary:
        table = pd.DataFrame(rows, columns=["t", *safe])
        table.to_csv(temporary, index=False, quoting=csv.QUOTE_NONNUMERIC if odd else 0)


def read_plan(path: Path, model: Dynamics) -> tuple[Array, Array]:
    """The bare states (T + 1, ·) and the actions (T, m) of a plan for this model."""
    found, names = channels(path)[1], ["t", *model.action_names, *model.state_names]
    if len(found) != len(names):
        raise ValueError(
            f"{path} has {len(found)} columns, and a plan for this twin has {','.join(names)}"
        )
    columns = found[0].table.load([channel.number for channel in found]).columns
    rows = arrays.finite(str(path), np.column_stack([columns[c.number].values for c in found]))
    times, actions, states = np.split(rows, [1, 1 + model.spec.actions], axis=1)
    if not len(rows) or not np.allclose(np.diff(times[:, 0]), model.dt, rtol=0.1):
        raise ValueError(f"{path} must have a row for every {model.dt:g} s, which is the twin's dt")
    last = model.step(model.spec.complete(states[-1], actions[-1]), actions[-1])
    return np.vstack([states, last[: model.spec.bare]]), actions

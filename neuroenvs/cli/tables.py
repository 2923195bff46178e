"""Plans as CSV. Row t has the action that is held from time t, and the state at that time."""

import csv
import re
from pathlib import Path

import numpy as np
import pandas as pd

from neuroenvs import files
from neuroenvs.arrays import Array
from neuroenvs.data.logs.formats import channels
from neuroenvs.dynamics import Dynamics


def _header(names: list[str]) -> list[str]:
    """A spreadsheet would run a name that begins like a formula."""
    return ["t", *(re.sub(r"^(?=\s*[=+\-@]|[\t\r])", "'", name) for name in names)]


def write_plan(path: Path, names: list[str], dt: float, actions: Array, states: Array) -> None:
    """`names` are those of the actions, and then of the states' entries that are written."""
    times = np.round(dt * np.arange(len(actions)), 9)
    rows = np.column_stack([times, actions, states[:-1]])[:, : 1 + len(names)]
    # Where semicolons part the cells, a formula could also begin after one.
    odd = any(re.search(r"[;\t\r]", name) for name in names)
    with files.writing(path, "plan") as temporary:
        table = pd.DataFrame(rows, columns=_header(names))
        table.to_csv(temporary, index=False, quoting=csv.QUOTE_NONNUMERIC if odd else 0)


def read_plan(path: Path, model: Dynamics) -> tuple[Array, Array]:
    """The bare states (T + 1, ·) and the actions (T, m) of a plan for this model."""
    names, numbers = _header(model.action_names + model.state_names), list[int]()
    found = channels(path, names)[1]
    for name in names:
        unused = [c.number for c in found if c.leaf == name.strip() and c.number not in numbers]
        if not unused:
            raise ValueError(
                f"{path} has no column {name}, and a plan for this twin has {','.join(names)}"
            )
        numbers.append(unused[0])
    table = found[0].table.load(sorted(numbers))
    rows = np.column_stack([table.columns[number].values for number in numbers])
    for row, column in np.argwhere(~np.isfinite(rows))[:1]:
        raise ValueError(f"{path} has no number for {names[column]} on line {table.lines[row]}")
    times, actions, states = np.split(rows, [1, 1 + model.spec.actions], axis=1)
    if not len(rows) or not np.allclose(np.diff(times[:, 0]), model.dt, rtol=0.1):
        raise ValueError(f"{path} must have a row for every {model.dt:g} s, which is the twin's dt")
    last = model.step(model.spec.complete(states[-1], actions[-1]), actions[-1])
    return np.vstack([states, last[: model.spec.bare]]), actions

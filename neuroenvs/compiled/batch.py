"""Drivers that run any model over arrays of states.

A *model* is a `NamedTuple` of numbers and arrays with a method `advance(x, u)`. That replaces the
n state entries at the start of x with the next state, and writes k signals after them.

Symbols: B rows, T steps, n states, m actions, k signals. Arrays are C-ordered float64.
"""

import functools
from collections.abc import Callable
from typing import Any

from neuroenvs.arrays import Array
from neuroenvs.compiled.buffers import duals, floats, numbers, width
from neuroenvs.compiled.functions import clip
from neuroenvs.compiled.jit import Buffer, entry, kernel


@functools.cache
def driver(function: Callable[..., None], model: type) -> Callable[..., None]:
    """One of this module's drivers, compiled for one class of model."""
    return entry(function, model.__name__)


@kernel
def gather(rows: Array, first: int, lanes: int, buffer: Buffer) -> None:
    """Load rows from `first` on into lanes. Lanes past the end repeat the last row."""
    for lane in range(lanes):
        row = min(first + lane, len(rows) - 1)
        for i in range(rows.shape[1]):
            floats(buffer)[i * lanes + lane] = rows[row, i]


@kernel
def scatter(buffer: Buffer, first: int, lanes: int, rows: Array) -> None:
    """Store lanes into the rows from `first` on."""
    for lane in range(min(lanes, len(rows) - first)):
        for i in range(rows.shape[1]):
            rows[first + lane, i] = floats(buffer)[i * lanes + lane]


def simulate(model: Any, starts: Array, actions: Array, out: Array) -> None:
    """From starts (B, n) under actions (B, T, m), fill out (B, T, n + k)."""
    lanes = width(model)
    x, u = numbers(model, out.shape[2]), numbers(model, actions.shape[2])
    for first in range(0, len(starts), lanes):
        gather(starts, first, lanes, x)
        for t in range(actions.shape[1]):
            gather(actions[:, t], first, lanes, u)
            model.advance(x, u)
            scatter(x, first, lanes, out[:, t])


def track(
    model: Any, nominal: Array, gains: Array, bounds: Array, actions: Array, out: Array
) -> None:
    """Like `simulate` from nominal[0], with the feedback gains[t] (x − nominal[t]) added.

    nominal is (T + 1, n), gains (T, m, n) and bounds (2, T, m). The actions are overwritten with
    the bounded ones that were applied.
    """
    lanes = width(model)
    x, u = numbers(model, out.shape[2]), numbers(model, actions.shape[2])
    for first in range(0, len(actions), lanes):
        for i in range(nominal.shape[1]):
            x[i] = nominal[0, i]
        for t in range(actions.shape[1]):
            gather(actions[:, t], first, lanes, u)
            for j in range(actions.shape[2]):
                for i in range(nominal.shape[1]):
                    u[j] += gains[t, j, i] * (x[i] - nominal[t, i])
                u[j] = clip(u[j], bounds[0, t, j], bounds[1, t, j])
            scatter(u, first, lanes, actions[:, t])
            model.advance(x, u)
            scatter(x, first, lanes, out[:, t])


@kernel
def _seed(buffer: Buffer, lanes: int, lane: int, values: Array, direction: int) -> None:
    for i in range(len(values)):
        floats(buffer)[2 * i * lanes + lane] = values[i]
        floats(buffer)[(2 * i + 1) * lanes + lane] = 1.0 if i == direction else 0.0


def differentiate(model: Any, states: Array, actions: Array, out: Array) -> None:
    """At states (B, n) and actions (B, m), fill the Jacobians out (B, n + k, n + m).

    Each lane carries one column of one Jacobian.
    """
    lanes = width(model)
    rows, outputs, inputs = out.shape
    x, u = duals(model, outputs), duals(model, actions.shape[1])
    for first in range(0, rows * inputs, lanes):
        for lane in range(lanes):
            row, column = divmod(min(first + lane, rows * inputs - 1), inputs)
            _seed(x, lanes, lane, states[row], column)
            _seed(u, lanes, lane, actions[row], column - states.shape[1])
        model.advance(x, u)
        for lane in range(min(lanes, rows * inputs - first)):
            row, column = divmod(first + lane, inputs)
            for i in range(outputs):
                out[row, i, column] = floats(x)[(2 * i + 1) * lanes + lane]

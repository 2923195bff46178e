"""Observations from readings: with noise, of the positions alone, or with a history."""

from typing import Any

import casadi
import numpy as np

from neuroenvs import arrays
from neuroenvs.arrays import Array
from neuroenvs.dynamics import Dynamics
from neuroenvs.envs.options import Options
from neuroenvs.symbolic.graph import column
from neuroenvs.tasks.target import TargetTask
from neuroenvs.tasks.view import View
from neuroenvs.twins.tracker import Tracker


def view_of(task: TargetTask, options: Options) -> View:
    """The view that the options ask for. Only a single whole state shows its hidden entries."""
    spec = task.spec
    whole = spec.bare if options.history else spec.states
    seen = (spec.space.positions.stop or spec.bare) if options.observe == "positions" else whole
    return View(spec, task.circular, seen, options.history, not options.goal_conditioned)


def noise_of(model: Dynamics, noise: Any, seen: int) -> Array:
    """For each entry of a reading (3, seen): the deviation, and its grid's step and origin."""
    spec, card = model.spec, getattr(model, "card", None)
    found = np.zeros((3, spec.states))
    if not isinstance(noise, bool | np.bool_):
        given = arrays.finite("noise", noise)
        size = min(seen, spec.bare) if given.size != spec.bare else spec.bare
        found[0, :size] = arrays.nonnegative("noise", given, size)
    elif noise and card and card.noise is not None:
        found[1:, : spec.bare] = 0.0 if card.resolution is None else card.resolution
        rest = card.noise**2 - found[1, : spec.bare] ** 2 / 12  # Rounding is part of what it found.
        found[0, : spec.bare] = np.sqrt(rest.clip(0))
    return np.ascontiguousarray(found[:, :seen])


def sensed(model: Dynamics, view: View, readings: Any, actions: Any) -> tuple[Array, Array]:
    """A user's readings as full states (k + 1, n), and the actions (k, m) between them."""
    spec, rows = model.spec, np.atleast_2d(arrays.finite("readings", readings))
    sizes = dict.fromkeys((spec.space.positions.stop or spec.bare, spec.bare, spec.states))
    if rows.ndim != 2 or rows.shape[1] not in sizes or not len(rows):
        raise ValueError(
            f"readings must have shape (k + 1, {' or '.join(map(str, sizes))}), got {rows.shape}"
        )
    given = arrays.finite("actions", np.zeros((0, spec.actions)) if actions is None else actions)
    if given.shape != (shape := (len(rows) - 1, spec.actions)):
        raise ValueError(
            f"actions must have shape {shape}, one fewer than readings, got {given.shape}"
        )
    angles = list(model.known_angles)
    rows[::-1, angles] = np.unwrap(rows[::-1, angles], axis=0)
    states = np.pad(rows, ((0, 0), (0, spec.states - rows.shape[1])))
    if rows.shape[1] < (view.seen if view.targeted else max(view.seen, spec.bare)):
        tracker = Tracker(model)
        for state, row, action in zip(states, rows, [None, *given], strict=True):
            state[len(row) :] = tracker.update(row, action)[len(row) :]
    return states, given


def observer(view: View, task: TargetTask, first: bool) -> casadi.Function:
    """The view's observation, as a function of one column that holds all its other arguments."""
    sizes = view.seen, view.seen, view.spec.actions, view.spec.bare, view.size
    given = [casadi.SX.sym("input", size) for size in sizes]
    shown = view.observation(column(view.scales(task)), *given, column(first))  # type: ignore[call-arg]
    return casadi.Function("observation", [column(*given)], [shown])


def observed(view: View, task: TargetTask, states: Array, actions: Array, target: Array) -> Array:
    """The observation after states (k + 1, n), with the action (k + 1, m) before each."""
    readings, later = states[:, : view.seen], observer(view, task, False)
    first = readings[0], readings[0], actions[0], target, np.zeros(view.size)
    shown = observer(view, task, True)(np.concatenate(first))
    for reading, before, action in zip(readings[1:], readings, actions[1:], strict=False):
        shown = later(casadi.vertcat(reading, before, action, target, shown))
    return np.ravel(shown.full())

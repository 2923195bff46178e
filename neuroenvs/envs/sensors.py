"""Observations from readings: with noise, of the positions alone, or with a history."""

import functools
from typing import Any

import casadi
import numpy as np
from numpy.typing import NDArray

from neuroenvs import arrays
from neuroenvs.arrays import Array, Flags
from neuroenvs.dynamics import Dynamics
from neuroenvs.envs.options import Options
from neuroenvs.symbolic.graph import Number, where
from neuroenvs.symbolic.kernel import WIDTH, kernel
from neuroenvs.symbolic.llvm import LLVM
from neuroenvs.symbolic.variables import Variable
from neuroenvs.tasks.target import TargetTask
from neuroenvs.tasks.view import View
from neuroenvs.twins.tracker import Tracker

_TABLE = 2**17
"""Noise is read from a table of so many normal numbers. Each episode draws where it starts in that,
and an odd stride. Calling every copy's generator at every step would take longer than the step."""


@functools.cache
def _normals() -> Array:
    values = np.random.default_rng(0).standard_normal(_TABLE)
    return (values - values.mean()) / values.std()


def view_of(task: TargetTask, options: Options) -> View:
    """That which the options ask for. Only a single whole state shows its hidden entries."""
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


def _read(code: LLVM, view: View) -> None:
    """Replace the last readings and observations, given states, normal draws, actions, targets."""
    spec, seen = view.spec, view.seen
    scales, noise = code.argument(spec.states + seen + spec.actions), code.argument(3, seen)
    first, sizes = code.argument(), (spec.states, seen, spec.actions, spec.bare, seen, view.size)
    rows = [code.argument("B", size) for size in sizes]

    def read(*given: Variable) -> tuple[Number, Number]:
        x, draws, action, target, before, old = (each.value for each in given)
        reading, (step, origin) = x[:seen] + noise[0] * draws, (noise[1], noise[2])
        rounded = origin + step * casadi.floor((reading - origin) / step + 0.5)
        reading = where(step > 0, rounded, reading)
        shown = view.observation(scales.value, reading, before, action, target, old, first.value)
        return reading, shown

    code.map(read, rows, rows[-2:])


class Sensors:
    """Each copy's last reading, its observation, and its place in the table of noise."""

    draws = 2
    saved = ("readings", "observations", "places", "strides")

    def __init__(self, view: View, task: TargetTask, noise: Array, size: int) -> None:
        self.view, self.noise, self._scales = view, noise, view.scales(task)
        self.readings, self.observations = np.zeros((size, view.seen)), np.zeros((size, view.size))
        self.places, self.strides = np.zeros((size, view.seen), int), np.zeros((size, 1), int)

    def restart(self, rows: Flags, draws: Array, *now: Array) -> None:
        """Take the first reading of some copies, from all the states, actions and targets."""
        start, stride = (draws.T * _TABLE).astype(int)[..., None]
        self.places[rows] = start + (stride | 1) * np.arange(self.view.seen)
        self.strides[rows] = (stride | 1) * self.view.seen
        own = self.readings[rows], self.observations[rows]
        self._run(True, self.places[rows], *(each[rows] for each in now), *own)
        self.readings[rows], self.observations[rows] = own

    def read(self, rows: slice, states: Array, actions: Array, targets: Array) -> None:
        """Take the next reading of some copies, from their own rows."""
        self.places[rows] += self.strides[rows]
        own = self.readings[rows], self.observations[rows]
        self._run(False, self.places[rows], states, actions, targets, *own)

    def _run(self, first: bool, places: NDArray[Any], states: Array, *rest: Array) -> None:
        run = kernel(_read, self.view, width=WIDTH if len(self.readings) > 1 else 1)
        draws = _normals().take(places & (_TABLE - 1))
        run(self._scales, self.noise, np.array(float(first)), states, draws, *rest)

"""A vehicle's recorded motion in its own axes, and the body that is made of its equations."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d

from neuroenvs.arrays import Array
from neuroenvs.identification.job import Job
from neuroenvs.models.bases import BASES, BaseName
from neuroenvs.models.bodies.graph import GraphBody, seen_on
from neuroenvs.twins.system import DELAY, NETWORK, Parameter, System

_SMOOTHED = 5  # Steps.
_QUICKEST = 0.3  # Steps. A shorter lag could not be seen, and is slow to integrate.
_SLOWEST = 15  # A longer one would stand in for whatever disturbs the vehicle.


class Motion(NamedTuple):
    """Rows of what a body on its base sees, of the rates of that, and of the actions."""

    seen: Array
    rates: Array
    actions: Array

    @classmethod
    def of(cls, job: Job, base: BaseName, law: Callable[[Array], Array] = np.asarray) -> "Motion":
        """Each is a moving mean over the training data. The `law` is applied to a run's actions."""
        rows = []
        for x, u in zip(job.training.states, job.training.actions, strict=True):
            seen = seen_on(base)(x.T).full().T[:, -len(BASES[base].names) :] if base else x
            own = (seen[1:] + seen[:-1]) / 2, np.diff(seen, axis=0) / job.spec.dt, law(u)
            rows.append([uniform_filter1d(each, _SMOOTHED, axis=0) for each in own])
        return cls(*map(np.concatenate, zip(*rows, strict=True)))


def regressed(columns: Sequence[Array], values: Array) -> tuple[Array, float]:
    """The least-squares coefficients, and the share of the values' variance that they explain."""
    rows = np.column_stack(columns)
    sizes = np.sqrt(np.square(rows).mean(axis=0)) + 1e-300
    found = np.linalg.lstsq(rows / sizes, values, 1e-6)[0] / sizes
    return found, float(1 - np.var(values - rows @ found) / (np.var(values) or 1.0))


def lag(job: Job, steps: float) -> Parameter:
    """A time constant, with a first guess of so many steps."""
    first, low, high = job.spec.dt * np.array([max(steps, 2 * _QUICKEST), _QUICKEST, _SLOWEST])
    return Parameter(first, low=low, high=high, unit="s")


def action_names(job: Job) -> list[str]:
    """The log's own, if they differ."""
    names, m = job.data.origin.actions or [], job.spec.actions
    return [*map(str, names)] if len(set(names)) == m else [f"u{j + 1}" for j in range(m)]


def vehicle(
    job: Job,
    name: str,
    base: BaseName,
    rate: Callable[[Any, Any, Any], Mapping[str, Any]],
    states: Sequence[str],
    values: Mapping[str, Any],
) -> GraphBody:
    """The body of these equations, which may gain a delay and a small network."""
    parts, dt = (DELAY, NETWORK), job.spec.dt
    system = System(rate, states, action_names(job), dt=dt, parameters=values, parts=parts)
    return replace(system.template, base=base, name=name)

"""The unknowns of a free body: which of its values move, and how they stay physical."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.data.windows import Windows
from neuroenvs.identification.estimator import PRECISION, MultipleShooting
from neuroenvs.identification.jacobians import KernelRunner
from neuroenvs.identification.job import measured
from neuroenvs.identification.solver import CAUTIOUS, LOG_STEP, Damping, Quadratic, levenberg
from neuroenvs.models.bodies.free_body import MOST_POINTS, FreeBody
from neuroenvs.models.inertia import inertia_entries, pseudo_inertia
from neuroenvs.twins.twin import Twin

THINNEST = 1e-3  # Of a link's second moments, over its mass times size².
_INERTIA_SCALE = 0.3  # A large change of an inertia, over mass times powers of the size.
DRAG_SCALE = 0.1  # A large change of a force, over the weight.
_FACTOR_SCALE = 3.0  # The same for the logarithm of a constant of the contact.
HIGHEST_HOP = 0.2  # That a start inside the ground can cause, over the body's size.
FLIGHT = ("gravity", "inertias", "axes", "offsets", "viscous", "dry", "inputs")
CONTACT = ("ground", "points", "radii", "restitution")
FACTORS = ("friction", "stiffness", "relaxation", "escape")  # These change by their logarithms.


def scales(body: FreeBody, size: float, actions: Array) -> dict[str, Array]:
    """What a large change of each value is, or 0 where it is fixed.

    `size` is that of the body, and `actions` that of each action.
    """
    g = float(np.linalg.norm(body["gravity"]))
    rate, joints = np.sqrt(g / size), np.where(body.slides, 1.0, size)
    inertias = np.tile(size ** np.repeat([0, 1, 2], [1, 3, 6]), (len(body.slides) + 1, 1))
    inertias[0, 0] = 0.0  # Motion does not tell the overall mass.
    levers = np.append(np.tile(np.repeat([1.0, size], 3), 2), joints)
    used = np.arange(MOST_POINTS) < body["counts"][:, None]
    found: dict[str, Any] = dict.fromkeys(("ground", "radii", "offsets"), size) | {
        "points": size * used[..., None],
        "gravity": [0, 0, g],  # A tilt would only make up for other errors.
        "inertias": inertias * _INERTIA_SCALE,
        "axes": 1.0,
        "viscous": DRAG_SCALE * rate * np.square([1.0, size, *joints]),
        "dry": DRAG_SCALE * g * joints,
        "inputs": g * np.outer(levers, 1 / actions),
        "restitution": 1.0,
    }
    found |= dict.fromkeys(FACTORS, _FACTOR_SCALE)
    return {name: np.broadcast_to(scale, body[name].shape) for name, scale in found.items()}


def changed(body: FreeBody, changes: dict[str, Array], size: float) -> FreeBody:
    """The body after changes to its values or their logarithms, as far as it stays physical."""
    new = dict(body.values)
    for name, change in changes.items():
        new[name] = body[name] * np.exp(change) if name in FACTORS else body[name] + change
    new |= {name: np.maximum(new[name], 0) for name in ("viscous", "dry", "radii")}
    new["restitution"] = np.clip(new["restitution"], 0, 1)
    new["axes"] = new["axes"] / np.linalg.norm(new["axes"], axis=1, keepdims=True)
    g = np.linalg.norm(new["gravity"])
    new["escape"] = np.minimum(new["escape"], np.sqrt(2 * HIGHEST_HOP * size * g))
    new["relaxation"] = np.minimum(new["relaxation"], np.sqrt(size / g))
    units = np.outer(lengths := [size, size, size, 1.0], lengths)
    before, after = (pseudo_inertia(values["inertias"]) for values in (body.values, new))
    # With this term, a step that moves a centre of mass leaves the inertia about it as it was.
    shift = after[:, 3:] - before[:, 3:] * after[:, 3:, 3:] / before[:, 3:, 3:]
    after += shift * shift.swapaxes(1, 2) / np.abs(after[:, 3:, 3:])
    sizes, modes = np.linalg.eigh(after / units)
    sizes = np.maximum(sizes, THINNEST * sizes[:, -1:])
    new["inertias"] = inertia_entries(units * (modes * sizes[:, None] @ modes.swapaxes(1, 2)))
    return body.changed(**new)


@dataclass(frozen=True)
class BodyShooting(MultipleShooting[Twin[FreeBody]]):
    """The unknowns are the values with these `names`, each in units of its `scales`."""

    names: Collection[str]
    size: float
    damping: Damping = field(default=CAUTIOUS, kw_only=True)

    @classmethod
    def on(
        cls, twin: Twin[FreeBody], windows: Windows, names: Collection[str], size: float
    ) -> Self:
        """Only the positions count, since recorded velocities are so often filtered and late."""
        return cls.of(twin, windows, measured(twin.spec, derived=True), names=names, size=size)

    @cached_property
    def _scales(self) -> dict[str, Array]:
        reach = np.abs(self.windows.actions).max(axis=(0, 1))
        found = scales(self.twin.body, self.size, np.where(reach > 0, reach, np.inf))
        return {name: found[name] for name in self.twin.values if name in self.names}

    @cached_property
    def _steps(self) -> Array:
        """For each of the twin's parameters, its derivative by the unknown that moves it, or 0."""
        parts = (
            np.ravel(
                self._scales.get(name, 0) * (value if name in FACTORS else np.ones_like(value))
            )
            for name, value in self.twin.values.items()
        )
        return np.concatenate([*parts])

    @cached_property
    def runner(self) -> KernelRunner:
        return KernelRunner(self.twin, np.flatnonzero(self._steps))

    def shifted(self, change: Array) -> Twin[FreeBody]:
        changes = {name: np.array(scale, float) for name, scale in self._scales.items()}
        ends = np.cumsum([np.count_nonzero(scale) for scale in changes.values()])
        for scale, part in zip(changes.values(), np.split(change, ends[:-1]), strict=True):
            scale[scale != 0] *= part
        for name in changes.keys() & FACTORS:
            changes[name] = changes[name].clip(-LOG_STEP, LOG_STEP)
        return replace(self.twin, body=changed(self.twin.body, changes, self.size))

    @cached_property
    def system(self) -> tuple[Quadratic, Array]:
        steps, values = self._steps[self.runner.places], self.twin.vector[self.runner.places]
        (hessian, gradient), shifts = self.linearised(self.runner, len(steps))
        # A value that may not be negative stays at 0 while the data pulls it that way.
        trial = self.shifted(-PRECISION * np.sign(gradient) * (values == 0))
        free = steps * ((values != 0) | (trial.vector[self.runner.places] != 0))
        problem = Quadratic(hessian * np.outer(free, free), gradient * free)
        return problem, shifts * np.append(steps, 1.0)

    def descent(self, damping: float) -> Array | None:
        return levenberg(self.system[0], damping)

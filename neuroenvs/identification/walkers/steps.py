"""A black box's single steps in the state of an upright walker, and the priors of their fit."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from neuroenvs.arrays import Array, Flags, Integers
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.data.windows import Windows
from neuroenvs.identification.walkers import shape
from neuroenvs.identification.walkers.gauges import with_likely_masses
from neuroenvs.identification.walkers.observations import clipping
from neuroenvs.identification.walkers.unknowns import WalkerShooting, normal_prior
from neuroenvs.models.bodies.observed import Arrangement
from neuroenvs.models.bodies.walker import MOST_SPHERES, USUAL_LAW, Walker
from neuroenvs.twins.twin import Twin

_WEIGHT = (
    0.1  # Of an error, beside the prior. Those that a model's form causes are not independent.
)
_USUAL = 0.1  # Of an entry's motion. The error that is assumed where a twin is only checked.
_EXTREMES = 6  # Steps for each stop and sphere.
_TILT = np.array([1.0, 0.0, 1.0])


@dataclass(frozen=True)
class Steps:
    """Single steps in a walker's state, which of their entries were `seen`, and guessed starts."""

    windows: Windows
    seen: Flags
    starts: Array
    measured: Array

    @classmethod
    def of(cls, data: Trajectories, arrangement: Arrangement) -> Self:
        """A velocity that is clipped at a start is guessed from the positions."""
        entries, n = np.array(arrangement.entries), len(arrangement.entries) // 2
        windows, bounds = Windows.of(data, 1), clipping(data, [*entries[n:]])
        seen = ((bounds[0] < windows.states) & (windows.states < bounds[1]))[..., entries]
        states = arrangement.states(windows.states)
        starts, speeds = states[:, 0].copy(), np.diff(states[..., :n], axis=1)[:, 0] / data.dt
        quicker = ~seen[:, 0, n:] & (speeds * starts[:, n:] > starts[:, n:] ** 2)
        starts[:, n:] = np.where(quicker, speeds, starts[:, n:])
        return cls(replace(windows, states=states), seen, starts, (entries >= 0).astype(float))

    def __getitem__(self, rows: Integers) -> Self:
        own = self.windows[rows], self.seen[rows], self.starts[rows]
        return type(self)(*own, self.measured)

    def shooting(self, twin: Twin[Walker], finest: float, contact: bool = True) -> WalkerShooting:
        """The estimator on these steps, once it has found the clipped starts."""
        twin = replace(twin, body=with_likely_masses(twin.body).with_usual_stops())
        prior = normal_prior(twin, _beliefs(twin.body, twin.dt, contact))
        found = WalkerShooting(
            twin,
            self.windows,
            self.starts,
            self.measured,
            prior=prior,
            seen=self.seen,
            finest=finest,
            weight=_WEIGHT,
        )
        return found.restarted().restarted() if found.free.any() else found

    def extremes(self, walker: Walker) -> Integers:
        """The steps nearest to each stop, and those with each sphere at its lowest."""
        states = self.windows.states
        joints = states[..., 3 : 3 + len(walker.parents)]
        nearest = np.concatenate([joints, -joints, *walker.gaps(states)], axis=2).min(axis=1)
        return np.unique(np.argsort(nearest, axis=0)[:_EXTREMES])

    def checked(self, twin: Twin[Walker]) -> tuple[Array, Array]:
        """Each step's RMS error as a share of the usual changes, and its mean speed along x.

        That speed is the twin's, less what its error in the last velocity suggests.
        """
        shooting = self.shooting(twin, _USUAL)
        (x, v), ends = (
            shooting.errors[:, 1, [0, twin.spec.coordinates]].T,
            self.windows.states[..., 0],
        )
        seen = np.diff(ends)[:, 0] / twin.dt
        speeds = seen if self.measured[0] else x / twin.dt - v / 2
        return np.sqrt(shooting.row_errors(shooting.motion)[:, 1]), speeds


def _beliefs(walker: Walker, dt: float, contact: bool) -> dict[str, tuple[Any, Any]]:
    """The priors. Each is wide and about the present value, but for those that make it solid."""
    size, masses, inertias = walker.size, walker["inertias"][:, :1], 1 / walker.mobilities()[0]
    force = np.abs(walker["gains"]) + inertias / dt**2 / 100
    spreads: dict[str, Any] = {
        "inertias": masses
        * size ** np.repeat([0, 1, 2], [1, 3, 6])
        * [0, 0.2, 0, 0.2, 0, 0.1, 0, 0, 0, 0],
        "offsets": size * _TILT / 2,
        "gravity": [0, 0, 0.1 * walker["gravity"][2] * (not contact)],
        "rotor": inertias,
        "viscous": inertias / dt,
        "dry": force / 10 * (walker["dry"] > 0),
        "stiffness": inertias / dt**2,
        "bias": force,
        "gains": np.abs(walker["gains"]) * (np.array(walker.motors) >= 0),
        "lower": 0.2,
        "upper": 0.2,
    }
    found: dict[str, tuple[Any, Any]] = {
        name: (walker[name], spread) for name, spread in spreads.items()
    }
    found["stop"] = law = USUAL_LAW, np.multiply(USUAL_LAW, [2, 2, 0.5, 0.2, 20])
    if not contact:
        return found
    used, points = (
        np.arange(MOST_SPHERES) < walker["counts"][:, None],
        shape.solid(walker)["points"],
    )
    for end in shape.ends(walker):
        points[end] = walker["points"][end]
    friction = np.median(walker["friction"][[link for link, _ in shape.ends(walker) if link]])
    compliance = np.abs(walker.changed(friction=friction).usual_compliance())
    return found | {
        "points": (points, 0.1 * size * used[..., None] * _TILT),
        "radii": (shape.RADIUS * size, shape.RADIUS * size / 3 * used),
        "ground": (walker["ground"], size),
        "friction": (friction, friction / 2),
        "compliance": (compliance, compliance),
        "contact": law,
        "onset": (walker["onset"], 0.5 * (walker["order"] != 2)),
    }

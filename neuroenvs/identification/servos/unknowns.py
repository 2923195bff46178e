"""The unknowns of a tree with servos, and their prior."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import block_diag

from neuroenvs.arrays import Array, spread, thinned
from neuroenvs.identification.estimator import MultipleShooting
from neuroenvs.identification.jacobians import ChainedRunner
from neuroenvs.identification.job import Job
from neuroenvs.identification.servos.targets import Target
from neuroenvs.identification.solver import Damping, Quadratic, inverse, marquardt
from neuroenvs.identification.trees.unknowns import TreeShooting, least_inertias, tree_places
from neuroenvs.models.actuators.servo import Servo, SpeedServo
from neuroenvs.models.bodies.tree import Tree
from neuroenvs.models.forces.stiction import Stiction
from neuroenvs.models.mechanism import joint_inertias
from neuroenvs.models.parameters import Parameter
from neuroenvs.twins.twin import Twin

POSES = 16  # Over which a joint's inertia is taken.
_STIFFEST = 5.0  # The fastest decay that damping may cause, in a step.
_LEAST_WEIGHTS = 0.03, 0.15
"""Of an error, since one window that sticks too early makes all seem alike. With several joints it
is higher, as the prior then rests on a geometry that may be wrong."""
_DAMPING = Damping.geometric(1e-6, 1e-1, 100.0, 10.0)
_SHARES = {"driving": 0.15, "driven": 0.15, "breakaway": 0.5}
_OF_SPAN = {"offset": 0.02, "dead_band": 0.01}
_OTHERS = 3.0
"""The prior's deviations: as they are, of the motion's spread, or else of the first guess."""
_UNCALIBRATED = 0.4  # Of that spread, for the offset of a target in an unknown unit.
_STATED = 0.3  # Of the stiffness in a robot file.
LIMITS = ("max_rate", "limit")
"""A servo's constants for which 0 is none."""
_SHRINKING = 1.2  # The most by which one of those may fall in an iteration.
_SHARPEST = 0.25  # Of the first guess at the Stribeck speed.


class ServoPrior(NamedTuple):
    """A normal prior on what a tree's own leaves out, by name, since a delay moves the places."""

    names: tuple[str, ...]
    mean: Array
    deviation: Array

    @classmethod
    def about(cls, job: Job, twin: Twin[Tree], targets: list[Target]) -> Self:
        """A first guess, and any robot file's gains. A target in a known unit keeps its scale."""
        states, n = np.concatenate(job.training.states), job.spec.coordinates
        spans, masses = spread(states), joint_inertias(twin, thinned(states, POSES))
        own, found = {each.entry % n: each for each in targets}, {}
        owners = {k: own[each.joint] for each in twin.elements for k in twin.places[each.name]}
        for p in twin.candidates:
            value = twin.vector[p.place]
            if p.kind == "rotor":
                found[p.name] = value, masses[p.joint]
            elif p.kind == "gain" and twin.body.names and job.servos is not None:
                stated = job.servos[p.joint] * (p.joint in own)
                found[p.name] = stated, _STATED * stated
            elif target := owners.get(p.place):
                table = {kind: share * spans[target.entry] for kind, share in _OF_SPAN.items()}
                table |= _SHARES | {"scale": 0.0}
                if target.offset:
                    table |= {"scale": abs(value), "offset": _UNCALIBRATED * spans[target.entry]}
                found[p.name] = value, table.get(p.kind, _OTHERS * p.deviation)
        found = {name: pair for name, pair in found.items() if pair[1]}
        return cls((*found,), *np.transpose([*found.values()]))

    def without(self, names: set[str]) -> Self:
        """With these parameters taken as given."""
        kept = np.flatnonzero([name not in names for name in self.names])
        return type(self)(tuple(self.names[k] for k in kept), self.mean[kept], self.deviation[kept])


@dataclass(frozen=True)
class ServoShooting(TreeShooting):
    """The unknowns are those of the `servo_prior`, and then the tree's."""

    servo_prior: ServoPrior = field(kw_only=True)
    damping: Damping = field(default=_DAMPING, kw_only=True)

    @cached_property
    def others(self) -> list[Parameter]:
        """Those of the servos' prior, with bounds that keep the integration from being stiff."""
        named, rotors = {p.name: p for p in self.twin.candidates}, least_rotors(self.twin)
        found = []
        for name, mean in zip(self.servo_prior.names, self.servo_prior.mean, strict=True):
            p = named[name]
            value = self.twin.vector[p.place]
            low = value / _SHRINKING if p.kind in LIMITS else p.low
            if p.kind in ("rotor", "stribeck"):
                low = rotors[p.joint] if p.kind == "rotor" else _SHARPEST * mean
            found.append(p._replace(low=min(low, value)))
        return found

    @cached_property
    def _values(self) -> Array:
        return self.twin.vector[[p.place for p in self.others]]

    @cached_property
    def runner(self) -> ChainedRunner:
        own = tree_places(self.twin)[self.prior.free]
        return ChainedRunner(self.twin, np.append([p.place for p in self.others], own))

    @cached_property
    def _weight(self) -> float:
        return max(self.independence, _LEAST_WEIGHTS[len(self.twin.body) > 1])

    @cached_property
    def system(self) -> tuple[Quadratic, Array]:
        (hessian, gradient), precision = (
            self.prior.expansion(self.twin.tree),
            self.servo_prior.deviation**-2,
        )
        pull = np.append(precision * (self._values - self.servo_prior.mean), gradient)
        prior = Quadratic(block_diag(np.diag(precision), hessian), pull)
        return self.problem.plus(prior), self._own[1]

    def descent(self, damping: float) -> Array:
        """The others are eliminated, but for those at a bound, which leaves a tree's own step."""
        (hessian, gradient), count = self.system[0], len(self.others)
        lowest = np.full(len(gradient), -np.inf)
        lowest[:count] = [p.low for p in self.others] - self._values
        hessian = hessian + damping * np.diag(hessian.diagonal())
        barrier, rest = self.prior.barrier_expansion(self.twin.tree.vector), slice(count, None)
        walled = Quadratic(hessian.copy(), gradient + np.pad(barrier.gradient, (count, 0)))
        walled.hessian[rest, rest] += barrier.hessian
        change = marquardt(walled, 0.0, lowest)
        free, held = np.flatnonzero((change > lowest)[:count]), np.flatnonzero(change <= lowest)
        both = np.c_[hessian[:, rest], gradient + hessian[:, held] @ change[held]]
        left = both[rest] - hessian[rest, free] @ inverse(hessian[np.ix_(free, free)]) @ both[free]
        theirs = self.prior.step(self.twin.tree, Quadratic(left[:, :-1], left[:, -1]), 0.0)
        own = Quadratic(hessian[:count, :count], gradient[:count] + hessian[:count, rest] @ theirs)
        return np.append(marquardt(own, 0.0, lowest[:count]), theirs)

    def shifted(self, change: Array) -> Twin[Tree]:
        own, theirs = np.split(change, [len(self.others)])
        twin = replace(self.twin, body=self.prior.moved(self.twin.tree, theirs))
        twin = twin.with_vector([p.place for p in self.others], self._values + own)
        admitted = np.isfinite(self.prior.loss(twin.tree)) and self._gripping(twin) < _STIFFEST * 2
        return twin if admitted else self.twin

    def _gripping(self, twin: Twin[Tree]) -> float:
        """How fast a joint that sticks comes to rest, in a step."""
        own = (each for each in twin.elements if isinstance(each, Stiction))
        inertias = least_inertias(twin, self.starts, POSES)
        return max(each.known.grip * twin.dt / inertias[each.joint] for each in own)

    def loss(self, other: Self) -> float:
        apart = other.twin.vector[[p.place for p in self.others]] - self.servo_prior.mean
        return super().loss(other) + float(np.square(apart / self.servo_prior.deviation).sum())

    def stepped(self) -> Self:
        """A whole step on a start often overshoots a servo's limits, so half of one follows."""
        after = super().stepped()
        return after if after is self else after.restarted(0.5)

    def settled(self, before: MultipleShooting[Twin[Tree]]) -> bool:
        return MultipleShooting.settled(self, before)

    def insignificant(self) -> set[str]:
        """The offsets, dead bands and breakaway forces that could be 0 with no other change."""
        deviations = self.system[0].hessian.diagonal()[: len(self.others)] ** -0.5
        own = zip(self.others, np.abs(self._values) < deviations, strict=True)
        found = {p.name for p, small in own if small and p.kind in (*_OF_SPAN, "breakaway")}
        return found | {name.replace("breakaway", "stribeck", 1) for name in found}

    def without(self, names: set[str]) -> Self:
        """With these parameters at 0 for good."""
        twin = self.twin.with_vector([p.place for p in self.others if p.name in names], 0.0)
        return replace(self, twin=twin, servo_prior=self.servo_prior.without(names))


def least_rotors(twin: Twin[Tree]) -> Array:
    """The inertias that keep each joint's damping from being stiff."""
    least = np.zeros(len(twin.body))
    for each in (each for each in twin.elements if isinstance(each, Servo)):
        slope = 1.0 if isinstance(each, SpeedServo) else each.known.damping + each.known.back_emf
        least[each.joint] = abs(twin.body["gains"][each.joint]) * slope * twin.dt / _STIFFEST
    return least

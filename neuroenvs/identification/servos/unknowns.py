"""The unknowns of a tree with servos, and what is believed about them."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from neuroenvs.arrays import Array, spread, thinned
from neuroenvs.data.windows import Windows
from neuroenvs.identification.job import Job
from neuroenvs.identification.servos.targets import Target
from neuroenvs.identification.solver import inverse
from neuroenvs.identification.unknowns import Normal, ParameterShooting
from neuroenvs.models.actuators.servo import Servo, SpeedServo
from neuroenvs.models.bodies.tree import Tree
from neuroenvs.models.mechanism import joint_inertias
from neuroenvs.models.parameters import WIDE, Parameter
from neuroenvs.twins.twin import Twin

POSES = 16
"""Over which a joint's inertia is taken."""
_STIFFEST = 5.0  # The fastest decay that damping may cause, in a step.
_UNSURVEYED = 5.0  # The factor on the deviations of inertias that no robot file gave.
_SHARES = {"driving": 0.15, "driven": 0.15, "breakaway": 0.5}
_OF_SPAN = {"offset": 0.02, "dead_band": 0.01}
_OTHERS = 3.0
"""The prior's deviations: as they are, of the motion's spread, or else of the first guess."""
_UNCALIBRATED = 0.4  # Of that spread, for the offset of a target in an unknown unit.
_STATED = 0.3  # Of the stiffness in a robot file.
_SHRINKING = 3.0  # The most by which a positive value may fall in an iteration.
_SHARPEST = 0.25  # Of the first guess at the Stribeck speed.


class Belief(NamedTuple):
    """A normal prior on parameters by their names, since another delay moves their places."""

    names: tuple[str, ...]
    mean: Array
    precision: Array

    @classmethod
    def about(cls, job: Job, twin: Twin[Tree], targets: list[Target]) -> Self:
        """A first guess, and any robot file's gains. A target in a known unit keeps its scale."""
        states, n = np.concatenate(job.training.states), job.spec.coordinates
        spans, masses = spread(states), joint_inertias(twin, thinned(states, POSES))
        own = {each.entry % n: each for each in targets}
        owners = {k: own[each.joint] for each in twin.elements for k in twin.places[each.name]}
        found, mean = [], twin.vector.copy()
        for p in twin.candidates:
            deviation = masses[p.joint] if p.kind == "rotor" else p.deviation
            if p.kind == "gain" and twin.body.names:  # The file's masses set the scale.
                stated = 0.0 if job.servos is None else job.servos[p.joint] * (p.joint in own)
                deviation = _STATED * stated or WIDE * abs(mean[p.place])
                mean[p.place] = stated or mean[p.place]
            elif target := owners.get(p.place):
                table = {kind: share * spans[target.entry] for kind, share in _OF_SPAN.items()}
                table |= _SHARES | {"scale": 0.0}
                if target.offset:
                    table |= {"scale": deviation, "offset": _UNCALIBRATED * spans[target.entry]}
                deviation = table.get(p.kind, _OTHERS * deviation)
            found += [p._replace(deviation=float(deviation))] * bool(deviation)
        places = [p.place for p in found]
        vague = np.isin(places, twin.places["inertias"]) & (not twin.body.names)
        factors = np.where(vague, _UNSURVEYED, 1.0)
        covariance = twin.prior(tuple(found)) * np.outer(factors, factors)
        return cls(tuple(p.name for p in found), mean[places], inverse(covariance))

    def without(self, names: set[str]) -> Self:
        """With these parameters taken as given."""
        kept = np.flatnonzero([name not in names for name in self.names])
        own = tuple(self.names[k] for k in kept)
        return type(self)(own, self.mean[kept], self.precision[np.ix_(kept, kept)])

    def shooting(self, job: Job, twin: Twin[Tree], windows: Windows) -> "ServoShooting":
        """The estimator under this prior."""
        places = {p.name: p.place for p in twin.candidates}
        prior = Normal(np.array([places[name] for name in self.names]), self.mean, self.precision)
        return ServoShooting.of(twin, windows, job.measured, prior=prior)


@dataclass(frozen=True)
class ServoShooting(ParameterShooting):
    """The unknowns are those of the prior. No rotor may get so light as to be stiff."""

    @cached_property
    def unknowns(self) -> tuple[Parameter, ...]:
        assert self.prior
        rotors, own = least_rotors(self.twin), []
        means = dict(zip(self.prior.places.tolist(), self.prior.mean, strict=True))
        for p in (p for p in self.twin.candidates if p.place in means):
            value = self.twin.vector[p.place]
            # In logarithms, one value that fades away would shorten the step of all the others.
            low = value / _SHRINKING if p.logarithmic else p.low
            if p.kind in ("rotor", "stribeck"):
                low = rotors[p.joint] if p.kind == "rotor" else _SHARPEST * means[p.place]
            own.append(p._replace(low=min(low, value), logarithmic=False))
        return tuple(own)

    def insignificant(self) -> set[str]:
        """The offsets, dead bands and breakaway forces that are within one deviation of 0."""
        deviations = np.sqrt(inverse(self.system[0].hessian).diagonal())
        own = zip(self.unknowns, np.abs(self._values) < deviations, strict=True)
        return {p.name for p, small in own if small and p.kind in (*_OF_SPAN, "breakaway")}


def least_rotors(twin: Twin[Tree]) -> Array:
    """The inertias that keep each joint's damping from being stiff."""
    least = np.zeros(len(twin.body))
    for each in (each for each in twin.elements if isinstance(each, Servo)):
        slope = 1.0 if isinstance(each, SpeedServo) else each.known.damping + each.known.back_emf
        least[each.joint] = abs(twin.body["gains"][each.joint]) * slope * twin.dt / _STIFFEST
    return least

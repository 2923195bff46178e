"""A model: a body, the parts that are attached to it, and their values."""

import warnings
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Generic

import casadi
import numpy as np
from numpy.typing import ArrayLike
from typing_extensions import TypeVar

from neuroenvs import arrays
from neuroenvs.arrays import Array, Flags, Integers
from neuroenvs.dynamics import SymbolicDynamics
from neuroenvs.models.element import Element
from neuroenvs.models.inverse import steady_actions
from neuroenvs.models.mechanism import Force, Linkage
from neuroenvs.models.parameters import Parameter, Variation, labelled
from neuroenvs.models.part import Body, Part
from neuroenvs.symbolic.code import Code
from neuroenvs.symbolic.equation import Equation, constants

B = TypeVar("B", bound=Body, default=Any, covariant=True)


class Model(SymbolicDynamics, Generic[B]):
    """A true system gives these attributes itself, and a twin has them from a fit.

    Attributes:
        attached: Any elements, in the order of their latent entries, and any learned forces.
        tolerance: The relative one of the integrator, if the body is a `Flow`.
    """

    body: B
    attached: tuple[Part, ...] = ()
    tolerance: float = 0.0

    @property
    def parts(self) -> tuple[Part, ...]:
        """The body, and what is attached to it."""
        return self.body, *self.attached

    @property
    def elements(self) -> tuple[Element, ...]:
        """The attached parts that have a state of their own."""
        return tuple(part for part in self.attached if isinstance(part, Element))

    @property
    def networks(self) -> tuple[Force, ...]:
        """The attached parts that are learned forces."""
        return tuple(part for part in self.attached if isinstance(part, Force))

    @cached_property
    def equation(self) -> Equation:
        return self.body.equation(self.spec, self.attached)

    @cached_property
    def values(self) -> dict[str, Any]:
        own = {"dt": self.dt} | ({"tolerance": self.tolerance} if self.tolerance else {})
        return own | {name: value for part in self.parts for name, value in part.values.items()}

    @cached_property
    def stops(self) -> Array:
        return self.body.stops(self.spec)

    @property
    def levels(self) -> list[int]:
        return self.body.levels(self.spec)

    @cached_property
    def wander(self) -> Array:
        return self.body.wander(self.spec)

    @cached_property
    def nonlinear_latents(self) -> Flags:
        own = [not each.linear for each in self.elements for _ in each.states]
        return np.array([False] * (self.spec.latent - len(own)) + own, bool)

    @property
    def repeating(self) -> tuple[int, ...]:
        """The angles for which a whole turn makes no difference to its equations."""
        return tuple(i for i in self.spec.angles if all(part.repeats(i) for part in self.parts))

    @property
    def has_network(self) -> bool:
        """Whether any of its parts is `learned`."""
        return any(part.learned for part in self.parts)

    @property
    def contents(self) -> str:
        """What it is made of, in a few words."""
        return ", ".join(part.title(self) for part in self.parts)

    @property
    def gaps(self) -> Array:
        """The contact surfaces (pairs, coordinates + 1). A state must have gaps @ [q, 1] ≥ 0."""
        if not (self.spec.pairs and isinstance(self.body, Linkage)):
            return np.zeros((0, self.spec.coordinates + 1))
        code = Code()
        normals, offsets, _ = self.body.contacts(code, self.spec, constants(code, self.body.values))
        sides = casadi.SX(normals), offsets + casadi.SX.zeros(self.spec.pairs)
        return casadi.evalf(casadi.horzcat(*sides)).full()

    @cached_property
    def candidates(self) -> tuple[Parameter, ...]:
        """The physical parameters of all its parts, the absent ones too, as `vector` has them."""
        found = (parameter for part in self.parts for parameter in part.parameters(self))
        return tuple(sorted(found, key=lambda parameter: parameter.place))

    @property
    def physical(self) -> tuple[Parameter, ...]:
        """The `candidates` that it has."""
        return tuple(parameter for parameter in self.candidates if not parameter.absent)

    @cached_property
    def declared(self) -> tuple[Parameter, ...]:
        """Its `physical` parameters, or for a network those of its weights that may adapt."""
        return self.physical or tuple(sorted(self._weights(), key=lambda weight: weight.place))

    @property
    def parameters(self) -> dict[str, float]:
        """The value of each parameter by its name, in the units of the data.

        A name is a kind, and where it acts in brackets, such as "viscous[elbow]". Motion fixes only
        forces over masses, so a twin's first mass or gain may just set the scale. A network's
        parameters are up to 128 weights of its last layer.
        """
        return {p.name: float(self.vector[p.place]) for p in self.declared}

    def entries(self, values: Array) -> tuple[Integers, Array]:
        """Places in `vector` and what they hold (B, ·), for rows of values of its `parameters`."""
        return np.array([parameter.place for parameter in self.declared], int), values

    def _weights(self) -> Iterator[Parameter]:
        for name, variation in self.variations().items():
            labels = [",".join(map(str, index)) for index in np.ndindex(self.places[name].shape)]
            own = labelled(name, self.places[name], labels, variation.spread)
            yield from (parameter for parameter in own if parameter.deviation)

    def prior(self, parameters: tuple[Parameter, ...]) -> Array:
        """The covariance of some of its parameters before any data, if they are in order."""
        covariance = np.diag([parameter.deviation**2 for parameter in parameters])
        places = np.array([parameter.place for parameter in parameters])
        for own, block in (pair for part in self.parts for pair in part.correlated(self)):
            rows, wanted = np.isin(places, own), np.isin(own, places)
            covariance[np.ix_(rows, rows)] = block[np.ix_(wanted, wanted)]
        return covariance

    def variations(self) -> dict[str, Variation]:
        """Which of its `values` may change in use, and how."""
        return {name: own for part in self.parts for name, own in part.variations(self).items()}

    def inverse(self, x: ArrayLike, acceleration: ArrayLike) -> Array:
        """Return the action (..., m) that gives a mechanism's joints an acceleration.

        It serves for gravity compensation and feedforward. The action is taken to have been held in
        the past too. If none gives the acceleration, it comes nearest by least squares. Contacts
        exert no force, and no limit applies.

        Args:
            x: Bare or full states, of which only the positions and the velocities are used.
            acceleration: That of each joint, with any leading batch shape.

        Raises:
            ValueError: If the model is no mechanism with masses and forces.
        """
        if not isinstance(self.body, Linkage):
            raise ValueError(
                f"this model has no inverse: it is {self.contents}, and no mechanism with masses "
                "and forces"
            )
        spec, wanted = self.spec, arrays.finite("acceleration", acceleration)
        n, m = spec.coordinates, spec.actions
        if wanted.shape[-1:] != (n,):
            raise ValueError(f"acceleration must have shape (..., {n}), got {wanted.shape}")
        blank = np.zeros((*wanted.shape[:-1], m))
        states, actions, shape = self._rows("x", x, "acceleration", blank, axes=1)
        if actions.size:
            rows = states[:, spec.space.bare], np.broadcast_to(wanted, (*shape, n)).reshape(-1, n)
            run = self.kernel(steady_actions, width=self._width(len(states)), order=1)
            run(self.vector, *map(np.ascontiguousarray, rows), actions)
        if (lost := ~np.isfinite(actions).all(axis=1)).any():
            message = f"the forces overflowed in {lost.sum()} row(s), which are set to inf"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
            actions[lost] = np.inf
        return actions.reshape(*shape, m)

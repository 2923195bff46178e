"""What the twins of mechanisms share: an integrator's tolerance, and learned forces on top."""

import warnings
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neuroenvs import arrays
from neuroenvs.arrays import Array
from neuroenvs.dynamics import SymbolicDynamics
from neuroenvs.mechanics.drag import Drag
from neuroenvs.mechanics.hidden import GIVEN, NONNEGATIVE, POSITIVE, Element
from neuroenvs.mechanics.inverse import steady_actions
from neuroenvs.mechanics.network import Architecture, Learned, Perceptron
from neuroenvs.spaces import Spec
from neuroenvs.storage import Tensors
from neuroenvs.twins import elements, perceptrons
from neuroenvs.twins.parameters import Parameter
from neuroenvs.twins.twin import Twin

_LEAST = 1e-3  # Of the fitted value of a constant that must be positive.


@dataclass(frozen=True, eq=False, repr=False)
class MechanicalTwin(Twin, SymbolicDynamics):
    """A `Mechanism`, integrated to a relative `tolerance`.

    `drag` adds dissipation, and `network` any force from [q, v] and the current and past actions.
    `hidden` has the values of each element whose state is among the latent entries, in order.
    """

    tolerance: float = field(kw_only=True)
    drag: Learned[Drag] | None = field(default=None, kw_only=True)
    network: Learned[Perceptron] | None = field(default=None, kw_only=True)
    hidden: Mapping[Element, Array] = field(default_factory=dict, kw_only=True)

    @abstractmethod
    def repeats(self, angle: int) -> bool:
        """Whether the forces, but for a network's, are the same after a whole turn of an angle."""

    @property
    def networks(self) -> list[Learned[Any]]:
        """The learned forces beside the mechanism's own."""
        return [part for part in (self.drag, self.network) if part]

    @property
    def architectures(self) -> tuple[Architecture, ...]:
        """Those of the `networks`."""
        return tuple(part.architecture for part in self.networks)

    @property
    def weights(self) -> dict[str, Array]:
        """The values of the `hidden` elements, and the weights of the `networks`."""
        own = {element.name: values for element, values in self.hidden.items()}
        return own | {name: value for part in self.networks for name, value in part.weights.items()}

    @property
    def has_network(self) -> bool:
        return bool(self.networks)

    @property
    def extras(self) -> str:
        """The `hidden` elements and the `networks`, as the end of `contents`."""
        hidden = "".join(f", {elements.worded(each.title, each, self)}" for each in self.hidden)
        return hidden + ", drag units" * bool(self.drag) + ", a force network" * bool(self.network)

    @property
    def repeating(self) -> tuple[int, ...]:
        angles = self.network.architecture.angles if self.network else self.spec.angles
        anchored = {e.joint for e, own in self.hidden.items() if not e.repeats(own)}
        return tuple(i for i in angles if self.repeats(i) and i not in anchored)

    def physical(self) -> Iterator[Parameter]:
        for element, values in self.hidden.items():
            where = elements.worded(element.where, element, self)
            own = zip(element.constants.items(), values, self.places[element.name], strict=False)
            for (kind, quantity), value, place in own:
                if value and quantity.sign != GIVEN:
                    low = {POSITIVE: _LEAST * value, NONNEGATIVE: 0.0}.get(quantity.sign, -np.inf)
                    yield Parameter(f"{kind}[{where}]", int(place), abs(value), low)

    def inverse(self, x: ArrayLike, acceleration: ArrayLike) -> Array:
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

    def network_lines(self) -> list[str]:
        """The `hidden` elements and the `networks`, as the end of `equations`."""
        drag = self.drag and f"drag from {self.drag.architecture.units} learned units"
        network = self.network and f"the force of {perceptrons.describe(self.network)}"
        hidden = elements.describe(self.hidden, self)
        return hidden + [f"f also has {text}" for text in (drag, network) if text]

    def parts(self) -> tuple[dict[str, Any], Tensors]:
        drag = self.drag and self.drag.architecture
        architecture = {
            "tolerance": self.tolerance,
            "drag": drag and {"directions": drag.directions, "units": drag.units},
            "network": self.network and perceptrons.record(self.network),
            "hidden": elements.record(self.hidden),
        }
        return architecture, self.weights

    @staticmethod
    def shared_fields(spec: Spec, architecture: dict[str, Any], tensors: Tensors) -> dict[str, Any]:
        """Undo this class's `parts`."""
        n, drag, network = arrays.count("coordinates", spec.coordinates), None, None
        if fields := architecture["drag"]:
            directions = tuple(checked_direction(weights, n) for weights in fields["directions"])
            drag = Learned(Drag(n, directions, arrays.count("units", fields["units"])), tensors)
        if fields := architecture["network"]:
            network = perceptrons.restore(fields, tensors, spec.bare + spec.held, n)
        tolerance = arrays.positive("tolerance", architecture["tolerance"])
        hidden = elements.restore(architecture.get("hidden", ()), tensors, spec)
        return {"tolerance": tolerance, "drag": drag, "network": network, "hidden": hidden}


def checked_direction(weights: Any, n: int) -> tuple[int, ...]:
    """A direction of whole numbers, from a file."""
    return tuple(int(w) for w in arrays.vector("direction", weights, n))

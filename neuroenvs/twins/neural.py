"""A twin of a mechanism that is made of a network alone, with no terms and no rigid tree."""

from dataclasses import asdict, dataclass
from functools import cached_property
from math import prod
from typing import Any, Self

import numpy as np

from neuroenvs import arrays
from neuroenvs.mechanics.network import Learned
from neuroenvs.mechanics.neural import LagrangianNetwork, NeuralMechanism
from neuroenvs.spaces import Spec
from neuroenvs.storage import Tensors
from neuroenvs.twins.adaptation import MOST_WEIGHTS, NARROW, WIDE, Leeway
from neuroenvs.twins.mechanical import MechanicalTwin

_WIDEST = 1024  # Of any layer in a file.


@dataclass(frozen=True, eq=False, repr=False)
class NeuralTwin(MechanicalTwin):
    """A mechanism whose mass, potential, dissipation and input map are the `lagrangian` network."""

    structure = "neural"

    lagrangian: Learned[LagrangianNetwork]

    @property
    def has_network(self) -> bool:
        return True

    @property
    def contents(self) -> str:
        weights = sum(map(prod, self.lagrangian.architecture.layers().values()))
        return f"a Lagrangian network of {weights} weights{self.extras}"

    @cached_property
    def equation(self) -> NeuralMechanism:
        return NeuralMechanism(self.spec, self.lagrangian.architecture, networks=self.architectures)

    @cached_property
    def values(self) -> dict[str, Any]:
        own = {"dt": self.dt, "tolerance": self.tolerance, **self.lagrangian.weights}
        return own | self.weights

    def repeats(self, angle: int) -> bool:
        return not self.lagrangian.architecture.springs

    def leeway(self) -> dict[str, Leeway]:
        """The potential and the input map. Whatever they are, energy is accounted for."""
        weights, shares = (
            self.lagrangian.weights,
            {"neural.potential": WIDE, "neural.inputs": NARROW},
        )
        return {
            name: Leeway(
                np.full(weights[name].size, share * np.sqrt(np.square(weights[name]).mean()))
            )
            for name, share in shares.items()
            if name in weights and weights[name].size <= MOST_WEIGHTS
        }

    def laws(self) -> str:
        network, names = self.lagrangian.architecture, self.state_names
        features = [f"{wave}({names[i]})" for i in network.angles for wave in ("sin", "cos")]
        features += [names[i] for i in network.lengths]
        inputs = f" + B{'(q)' * network.steered} u" * bool(network.held)
        drag = f" - the drag of {network.drags} learned units" * bool(network.drags)
        lines = [
            "M(q) q'' + C(q, q') = f, with C the Coriolis force that M implies",
            f"M = A(q)' A(q) + a small diagonal, where A has {network.rows} rows",
            f"f = -dV/dq{inputs} - viscous and dry friction{drag}",
            f"each function of q is a network of {', '.join(features)}, "
            f"with {network.hidden} gated units and a linear skip",
        ]
        if network.springs:
            lines.append(f"V also has {network.springs} log-cosh units on q, for springs")
        return "\n".join([*lines, *self.network_lines()])

    def parts(self) -> tuple[dict[str, Any], Tensors]:
        architecture, weights = super().parts()
        sizes = asdict(self.lagrangian.architecture)
        own = {name: sizes[name] for name in ("hidden", "rows", "drags", "springs", "steered")}
        return architecture | {"sizes": own}, {**weights, **self.lagrangian.weights}

    @classmethod
    def from_parts(cls, spec: Spec, architecture: dict[str, Any], tensors: Tensors) -> Self:
        shared, n = cls.shared_fields(spec, architecture, tensors), spec.coordinates
        if spec.pairs:
            raise ValueError("a neural twin has no contacts")
        sizes = architecture["sizes"]
        network = LagrangianNetwork(
            n,
            spec.held,
            tuple(arrays.count("angles", i, 0, n - 1) for i in spec.angles),
            arrays.count("hidden", sizes["hidden"], 1, _WIDEST),
            arrays.count("rows", sizes["rows"], 1, _WIDEST),
            arrays.count("drags", sizes["drags"], 0, _WIDEST),
            arrays.count("springs", sizes["springs"], 0, _WIDEST),
            bool(sizes["steered"]),
        )
        return cls(spec, Learned(network, tensors), **shared)

"""Learned drag that depends on the configuration, as in moving air.

Each of H units has a speed s = a(q)·v + b(q), like that of a point on the mechanism through the
medium, and resists it with the force −(|s| + linear) s a(q). Both a and b are sums of waves.
"""

from dataclasses import dataclass
from typing import Any

from neuroenvs.dynamics import SymbolicDynamics
from neuroenvs.models.mechanism import Force
from neuroenvs.models.part import Count, Shapes
from neuroenvs.spaces import Spec, StateSpace
from neuroenvs.symbolic.code import Algebra
from neuroenvs.symbolic.equation import Parameters


@dataclass(frozen=True)
class Drag(Force):
    """The weights map [sin w·q, cos w·q, 1], for the `directions` w, to H of each of a₁ … aₙ, b."""

    kind = "drag"

    coordinates: Count
    directions: tuple[tuple[int, ...], ...]
    units: Count

    def shapes(self, spec: Spec) -> Shapes:
        weights = (self.coordinates + 1) * self.units, 2 * len(self.directions) + 1
        return {"drag.weights": weights, "drag.linear": (self.units,)}

    def check(self, spec: Spec) -> None:
        if {self.coordinates, *map(len, self.directions)} != {spec.coordinates}:
            raise ValueError(f"its drag is not that of {spec.coordinates} coordinates")

    def title(self, model: SymbolicDynamics) -> str:
        return "drag units"

    def laws(self, model: SymbolicDynamics) -> list[str]:
        return [f"f also has drag from {self.units} learned units"]

    def __call__(self, algebra: Algebra, inputs: Any, p: Parameters) -> Any:
        space, n = StateSpace(self.coordinates), self.coordinates
        q, v = (
            [part[i : i + 1] for i in range(n)]
            for part in (inputs[space.positions], inputs[space.velocities])
        )
        z = [
            sum((w * x for w, x in zip(d, q, strict=True) if w), 0 * q[0]) for d in self.directions
        ]
        waves = algebra.join(*map(algebra.sin, z), *map(algebra.cos, z), 1 + 0 * q[0])
        sums = algebra.layer(p["drag.weights"], waves)
        *levers, wind = (sums[i * self.units : (i + 1) * self.units] for i in range(n + 1))
        speeds = sum((lever * rate for lever, rate in zip(levers, v, strict=True)), wind)
        pushes = (algebra.abs(speeds) + p["drag.linear"][:]) * speeds
        return -algebra.join(*(algebra.total(pushes * lever) for lever in levers))

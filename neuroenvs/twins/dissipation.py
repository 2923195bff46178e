"""Learned dissipation that depends on the configuration, such as drag in moving air.

Each of H units has a speed s = a(q)·v + b(q), like that of a point on the mechanism through the
medium, and resists it with the force −(|s| + linear) s a(q). Both a and b are sums of waves.
"""

from typing import NamedTuple, Self

import numpy as np

from neuroenvs import arrays
from neuroenvs.arrays import Array
from neuroenvs.compiled.buffers import scratch
from neuroenvs.compiled.constraints import along
from neuroenvs.compiled.functions import sincos
from neuroenvs.compiled.jit import Buffer, kernel
from neuroenvs.storage import Tensors


class Flow(NamedTuple):
    """The weights, for n coordinates and K directions w.

    Attributes:
        directions: (K, n).
        weights: (H, n + 1, 2K + 1), from [sin w·q, cos w·q, 1] to [a, b].
        linear: (H,), not negative.
    """

    directions: Array
    weights: Array
    linear: Array

    def parts(self) -> Tensors:
        """The tensors of a twin's file."""
        return {f"flow.{name}": tensor for name, tensor in self._asdict().items()}

    @classmethod
    def from_parts(cls, tensors: Tensors, n: int) -> Self:
        """Undo `parts`. Every size is checked, since the kernel checks no bounds."""
        flow = cls(*(arrays.finite(name, tensors[f"flow.{name}"]) for name in cls._fields))
        waves, units = len(flow.directions), len(flow.linear)
        if [part.shape for part in flow] != [(waves, n), (units, n + 1, 2 * waves + 1), (units,)]:
            raise ValueError("the sizes of the dissipation's tensors do not agree")
        return flow


NO_FLOW = Flow(np.zeros((0, 0)), np.zeros((0, 0, 0)), np.zeros(0))


@kernel
def resist(flow: Flow, x: Buffer, force: Buffer) -> None:
    """Add the units' forces at x = [q, v]."""
    count, n = flow.directions.shape
    waves, lever = scratch(x, 2 * count + 1), scratch(x, n)
    for k in range(count):
        waves[k], waves[count + k] = sincos(along(flow.directions[k], x))
    waves[2 * count] = 1.0
    for unit in range(len(flow.linear)):
        speed = along(flow.weights[unit, n], waves)
        for i in range(n):
            lever[i] = along(flow.weights[unit, i], waves)
            speed += lever[i] * x[n + i]
        for i in range(n):
            force[i] -= (abs(speed) + flow.linear[unit]) * speed * lever[i]

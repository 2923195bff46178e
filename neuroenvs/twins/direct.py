"""Twins that are one network from a state and an action to the change of state."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from neuroenvs import arrays
from neuroenvs.arrays import Array, Integers
from neuroenvs.compiled.buffers import scratch
from neuroenvs.compiled.functions import clip
from neuroenvs.compiled.jit import Buffer
from neuroenvs.dynamics import CompiledDynamics, Spec
from neuroenvs.storage import Tensors
from neuroenvs.twins.network import Layers, Network, forward
from neuroenvs.twins.twin import Twin


class Direct(NamedTuple):
    """The kernel. The network's outputs are the change of state, then the signals."""

    layers: Layers
    limits: Array
    circles: Integers

    def advance(self, x: Buffer, u: Buffer) -> None:
        n, size = self.limits.shape[1], self.layers.widths[-1]
        out = scratch(x, size)
        forward(self.layers, x, n, u, out)
        for i in range(size):
            x[i] = x[i] + out[i] if i < n else out[i]
        for pair in range(len(self.circles)):
            i, j = self.circles[pair, 0], self.circles[pair, 1]
            inverse = 1.0 / np.sqrt(x[i] * x[i] + x[j] * x[j] + 1e-30)
            x[i], x[j] = x[i] * inverse, x[j] * inverse
        for i in range(n):
            x[i] = clip(x[i], self.limits[0, i], self.limits[1, i])


@dataclass(frozen=True, eq=False, repr=False)
class DirectTwin(Twin, CompiledDynamics):
    """x' = x + network(x, u), put back on any `circles` and inside any `limits` (2, n).

    A circle is a pair of entries that are the sine and the cosine of one angle.
    """

    family = "direct"
    network: Network
    limits: Array | None = None
    circles: tuple[tuple[int, int], ...] = ()

    @cached_property
    def kernel(self) -> Direct:
        limits = (
            np.outer([-np.inf, np.inf], np.ones(self.spec.states))
            if self.limits is None
            else self.limits
        )
        return Direct(self.network.kernel, limits, np.array(self.circles, np.int64).reshape(-1, 2))

    @property
    def periodic(self) -> tuple[int, ...]:
        return self.network.angles

    def parts(self) -> tuple[dict[str, Any], Tensors]:
        network, tensors = self.network.parts("network")
        return {"network": network, "circles": self.circles}, tensors | {
            "limits": self.kernel.limits
        }

    @classmethod
    def from_parts(cls, spec: Spec, architecture: dict[str, Any], tensors: Tensors) -> Self:
        n = spec.states
        network = Network.from_parts(
            "network", architecture["network"], tensors, n + spec.actions, n + spec.signals
        )
        circles = tuple(
            (arrays.count("circle", i, 0, n - 1), arrays.count("circle", j, 0, n - 1))
            for i, j in architecture["circles"]
        )
        return cls(spec, network, arrays.floats("limits", tensors["limits"]).reshape(2, n), circles)

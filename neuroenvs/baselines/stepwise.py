"""The models of Hochlehnert et al., which can change regime only from one step to the next.

They run in torch alone. In their formulas h is the step, the masses are 1, and
c is a contact network's answer, or the recorded flag while training with touch feedback.
"""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from neuroenvs import arrays
from neuroenvs.arrays import Array
from neuroenvs.spaces import Spec
from neuroenvs.storage import Tensors
from neuroenvs.symbolic.tensors import to_array
from neuroenvs.twins.twin import Twin

_VERLET = "velocity Verlet on q'' = B u - grad V(q), with V a network"
_FORMULAS = {
    "resnet": "next x = x + h N(x, u), with N a network",
    "resnet-contact": "next x = x + h N(x, u, c), with N a network",
    "vin": _VERLET,
    "cd-lagrange": f"{_VERLET}, and an impulse where a contact network says so",
    "cd-lagrange-no-touch": f"{_VERLET}, and an impulse times a contact network's answer",
}
VARIANTS = tuple(_FORMULAS)

_Steps = Iterator[tuple[Tensor, Tensor]]  # Each next state, and what the contact network saw.


class StepwiseModule(nn.Module):
    """As in the paper, normals and restitution are given: a floor, or neighbouring balls."""

    normals: Tensor

    def __init__(self, spec: Spec, variant: str, restitution: float, seed: int = 0) -> None:
        super().__init__()
        self.spec = spec
        self.variant, self.restitution = arrays.choice("variant", variant, VARIANTS), restitution
        n, m, pairs = spec.coordinates, spec.actions, spec.signals
        normals = np.diff(np.eye(n), axis=0) if n > 1 else np.ones((1, 1))
        if variant.startswith("cd") and pairs != len(normals):
            raise ValueError(
                f"{variant} needs {len(normals)} contact pairs for {n} coordinates, got {pairs}"
            )
        self.register_buffer("normals", torch.tensor(normals), persistent=False)
        sizes = (spec.bare + m + pairs, spec.bare) if variant.startswith("resnet") else (n, 1)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.hidden, self.output = nn.Linear(sizes[0], 500), nn.Linear(500, sizes[1])
            widths = nn.Linear(spec.bare, 100), nn.Linear(100, 100), nn.Linear(100, max(pairs, 1))
        self.contact = (
            nn.Sequential(widths[0], nn.ReLU(), widths[1], nn.ReLU(), widths[2]) if pairs else None
        )
        self.drive = nn.Parameter(torch.zeros(m, n))
        self.double()

    def forward(self, x: Tensor, u: Tensor) -> Tensor:
        """The next states (B, n), followed by the probabilities of contact."""
        after, logits = self.unroll(x, u[:, None])
        return torch.cat([after[:, 0], logits[:, 0].sigmoid()], dim=1)

    def unroll(
        self, x: Tensor, actions: Tensor, touches: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The states and contact logits (B, T, ·). `touches` stand in for the network's gate."""
        scheme = self._residual if self.variant.startswith("resnet") else self._central
        states, sensed = zip(*scheme(x, actions, touches), strict=True)
        return torch.stack(states, dim=1), self._logits(torch.stack(sensed, dim=1))

    def _residual(self, x: Tensor, actions: Tensor, touches: Tensor | None) -> _Steps:
        for t, u in enumerate(actions.unbind(1)):
            before, inputs = x, torch.cat([x, u, self._gate(x, touches, t)], dim=1)
            x = x + self.spec.dt * self.output(nn.functional.softplus(self.hidden(inputs)))
            yield x, before

    def _central(self, x: Tensor, actions: Tensor, touches: Tensor | None) -> _Steps:
        """Central differences, with whole-step velocities outside and half-step ones inside."""
        h, q, v = self.spec.dt, x[:, self.spec.space.positions], x[:, self.spec.space.velocities]
        slope, responses = self._slope(q), self.normals.T / self.normals.square().sum(1)
        for t, drive in enumerate((actions @ self.drive).unbind(1)):
            half = v + h / 2 * (drive - slope)
            q = q + h * half
            slope, sensed = self._slope(q), torch.cat([q, half], dim=1)
            kick = h / 2 * (drive - slope)
            v = half + kick
            if self.contact:
                impulses = (self.restitution * half + v + kick) @ responses
                v = v - (self._gate(sensed, touches, t) * impulses) @ self.normals
            yield torch.cat([q, v], dim=1), sensed

    def _slope(self, q: Tensor) -> Tensor:
        """The gradient of the potential, whose units are softplus."""
        slope: Tensor = (self.hidden(q).sigmoid() * self.output.weight) @ self.hidden.weight
        return slope

    def _logits(self, sensed: Tensor) -> Tensor:
        return self.contact(sensed.detach()) if self.contact else sensed[..., :0]

    def _gate(self, sensed: Tensor, touches: Tensor | None, t: int) -> Tensor:
        if self.variant == "cd-lagrange-no-touch":
            return self._logits(sensed).sigmoid()
        return (self._logits(sensed) > 0).to(sensed) if touches is None else touches[:, t]


@dataclass(frozen=True, eq=False, repr=False)
class StepwiseTwin(Twin):
    """A `StepwiseModule` as a `Dynamics`."""

    structure = "stepwise"
    module: StepwiseModule

    def simulate(self, starts: Array, actions: Array, out: Array) -> None:
        x = torch.tensor(starts)
        with torch.no_grad():
            for t, u in enumerate(torch.tensor(actions).unbind(1)):
                x = self.module(x[:, : self.spec.states], u)
                out[:, t] = x.numpy()

    def torch_step(self) -> nn.Module:
        """The module that `as_torch` wraps."""
        return copy.deepcopy(self.module)

    def laws(self) -> str:
        return _FORMULAS[self.module.variant]

    def parts(self) -> tuple[dict[str, Any], Tensors]:
        architecture = {"variant": self.module.variant, "restitution": self.module.restitution}
        return architecture, {
            f"module.{k}": to_array(v) for k, v in self.module.state_dict().items()
        }

    @classmethod
    def from_parts(cls, spec: Spec, architecture: dict[str, Any], tensors: Tensors) -> Self:
        module = StepwiseModule(spec, architecture["variant"], architecture["restitution"])
        for name, tensor in module.state_dict().items():
            tensor.copy_(torch.tensor(tensors[f"module.{name}"].reshape(tensor.shape)))
        return cls(spec, module)

"""The models of Hochlehnert et al., which can change regime only from one step to the next.

They are baselines, and run in torch alone. With h the step, a = −∇V + B u and unit masses:

    resnet          x' = x + h f(x, u)
    resnet-contact  x' = x + h f(x, u, c)
    vin             velocity Verlet on a learned potential V
    cd-lagrange     the same, with an impulse c · I at the half step after the new position

c is a contact network's answer, or the recorded flag while training with touch feedback.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from neuroenvs import arrays
from neuroenvs.arrays import Array
from neuroenvs.dynamics import Spec
from neuroenvs.storage import Tensors
from neuroenvs.twins.modules.base import TwinModule
from neuroenvs.twins.modules.network import to_array
from neuroenvs.twins.twin import Twin

VARIANTS = ("cd-lagrange", "cd-lagrange-no-touch", "resnet", "resnet-contact", "vin")
WITH_CONTACTS = ("cd-lagrange", "cd-lagrange-no-touch", "resnet-contact")


class StepwiseModule(TwinModule):
    """As in the paper, normals and restitution are given: a floor, or neighbouring balls."""

    normals: Tensor

    def __init__(self, spec: Spec, variant: str, restitution: float, seed: int = 0) -> None:
        super().__init__(spec)
        self.variant, self.restitution = arrays.choice("variant", variant, VARIANTS), restitution
        n, m, pairs = spec.coordinates, spec.actions, spec.signals
        normals = np.diff(np.eye(n), axis=0) if n > 1 else np.ones((1, 1))
        if variant.startswith("cd") and pairs != len(normals):
            raise ValueError(
                f"{variant} needs {len(normals)} contact pairs for {n} coordinates, got {pairs}"
            )
        self.register_buffer("normals", torch.tensor(normals), persistent=False)
        sizes = (2 * n + m + pairs, 2 * n) if variant.startswith("resnet") else (n, 1)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.hidden, self.output = nn.Linear(sizes[0], 500), nn.Linear(500, sizes[1])
            widths = nn.Linear(2 * n, 100), nn.Linear(100, 100), nn.Linear(100, max(pairs, 1))
        self.contact = (
            nn.Sequential(widths[0], nn.ReLU(), widths[1], nn.ReLU(), widths[2]) if pairs else None
        )
        self.drive = nn.Parameter(torch.zeros(m, n))
        self.double()

    def advance(self, x: Tensor, u: Tensor) -> Tensor:
        after, logits = self.transition(x, u)
        return torch.cat([after, logits.sigmoid()], dim=1)

    def transition(
        self, x: Tensor, u: Tensor, touch: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The next state and the contact logits. `touch` stands in for the network's decision."""
        h = self.spec.dt
        if self.variant.startswith("resnet"):
            logits, gate = self._gate(x, touch)
            rate = self.output(nn.functional.softplus(self.hidden(torch.cat([x, u, gate], dim=1))))
            return x + h * rate, logits
        q, v = x.chunk(2, dim=1)
        half = v + h / 2 * self._acceleration(q, u)
        q = q + h * half
        acceleration = self._acceleration(q, u)
        later = half + h * acceleration
        logits, gate = self._gate(torch.cat([q, half], dim=1), touch)
        if self.contact:
            impulses = (
                -(self.restitution * half + later) @ self.normals.T / self.normals.square().sum(1)
            )
            later = later + (gate * impulses) @ self.normals
        return torch.cat([q, later - h / 2 * acceleration], dim=1), logits

    def _acceleration(self, q: Tensor, u: Tensor) -> Tensor:
        slope: Tensor = (self.hidden(q).sigmoid() * self.output.weight) @ self.hidden.weight
        return u @ self.drive - slope

    def _gate(self, x: Tensor, touch: Tensor | None) -> tuple[Tensor, Tensor]:
        logits = self.contact(x.detach()) if self.contact else x[:, :0]
        if self.variant == "cd-lagrange-no-touch":
            return logits, logits.sigmoid()
        return logits, (logits > 0).to(x) if touch is None else touch


@dataclass(frozen=True, eq=False, repr=False)
class StepwiseTwin(Twin):
    """A `StepwiseModule` as a `Dynamics`."""

    family = "stepwise"
    module: StepwiseModule

    def simulate(self, starts: Array, actions: Array, out: Array) -> None:
        x = torch.tensor(starts)
        with torch.no_grad():
            for t, u in enumerate(torch.tensor(actions).unbind(1)):
                x = self.module.advance(x[:, : self.spec.states], u)
                out[:, t] = x.numpy()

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

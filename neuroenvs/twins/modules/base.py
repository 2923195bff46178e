"""The calling convention of every dynamics module."""

import torch
from torch import Tensor, nn

from neuroenvs.dynamics import Spec


class TwinModule(nn.Module):
    """A differentiable (x, u) → next state, for any leading batch shape.

    It computes in its own dtype, float64 unless moved with `.to`, and answers in that of x.
    """

    prototype: Tensor

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.spec = spec
        self.register_buffer("prototype", torch.zeros(0, dtype=torch.float64), persistent=False)

    def forward(self, x: Tensor, u: Tensor) -> Tensor:
        spec = self.spec
        if x.shape[-1] not in (spec.states, spec.bare) or u.shape[-1] != spec.actions:
            raise ValueError(
                f"x and u must have shapes (..., {spec.bare}) and (..., {spec.actions}), "
                f"got {tuple(x.shape)} and {tuple(u.shape)}"
            )
        shape = torch.broadcast_shapes(x.shape[:-1], u.shape[:-1])
        rows = [
            a.to(self.prototype).expand(*shape, -1).reshape(shape.numel(), a.shape[-1])
            for a in (x, u)
        ]
        if missing := spec.states - x.shape[-1]:
            rows[0] = torch.cat([rows[0], rows[1].tile(missing // spec.actions)], dim=1)
        after = self.advance(*rows)[:, : spec.states].reshape(*shape, spec.states)
        return after.to(x) if x.is_floating_point() else after

    def advance(self, x: Tensor, u: Tensor) -> Tensor:
        """The next states (B, n), followed by any signals that the module predicts."""
        raise NotImplementedError

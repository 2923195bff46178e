"""Any `Dynamics` as a torch module."""

import copy
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from neuroenvs.dynamics import Dynamics
from neuroenvs.twins.direct import DirectTwin
from neuroenvs.twins.lagrangian import LagrangianTwin
from neuroenvs.twins.modules.base import TwinModule
from neuroenvs.twins.modules.lagrangian import LagrangianModule
from neuroenvs.twins.modules.network import DirectModule, to_array
from neuroenvs.twins.modules.stepwise import StepwiseTwin


def as_torch(model: Dynamics, device: str | torch.device = "cpu") -> TwinModule:
    """A differentiable callable (x, u) → next state on tensors, with frozen weights.

    Twins without contacts are pure torch, on `device`. Contact twins and true systems run their
    compiled kernel on the CPU and supply its exact first derivatives.
    """
    if not isinstance(model, Dynamics):
        raise TypeError(f"model must be a Dynamics, such as env.unwrapped.dynamics, got {model!r}")
    module: TwinModule
    if isinstance(model, DirectTwin):
        module = DirectModule(model)
    elif isinstance(model, LagrangianTwin) and not model.spec.signals:
        module = LagrangianModule(model)
    elif isinstance(model, StepwiseTwin):
        module = copy.deepcopy(model.module)
    else:
        module = _KernelModule(model)
    return module.to(device).requires_grad_(False)


class _KernelModule(TwinModule):
    def __init__(self, model: Dynamics) -> None:
        super().__init__(model.spec)
        self.model = model

    def advance(self, x: Tensor, u: Tensor) -> Tensor:
        after: Tensor = _KernelStep.apply(self.model, x, u)  # type: ignore[no-untyped-call]
        return after


class _KernelStep(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, model: Dynamics, x: Tensor, u: Tensor) -> Tensor:
        states, actions = to_array(x), to_array(u)
        context.point = model, states, actions
        return x.new_tensor(model.outputs(states, actions[:, None])[:, 0])

    @staticmethod
    @once_differentiable
    def backward(context: Any, outer: Tensor) -> tuple[None, Tensor, Tensor]:
        model, states, actions = context.point
        inner = (outer[:, None] @ outer.new_tensor(model.differentiate(states, actions)))[:, 0]
        return None, inner[:, : states.shape[1]], inner[:, states.shape[1] :]

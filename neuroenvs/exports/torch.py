"""A model as a torch module."""

import hashlib
import weakref
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from neuroenvs.dynamics import Dynamics, SymbolicDynamics, checked_model
from neuroenvs.exports.substeps import enough_substeps
from neuroenvs.symbolic.equation import vector_of
from neuroenvs.symbolic.tensors import Tensors, as_column, to_array

_models = weakref.WeakValueDictionary[int, Dynamics]()


def as_torch(model: Dynamics, device: str | torch.device = "cpu") -> nn.Module:
    """Return a model's step as a differentiable torch module, (x, u) → next full state.

    It takes bare or full states of any batch shape, and computes in float64 unless moved with
    `.to`. It works under autograd, `torch.func`, tracing and `torch.compile`, with derivatives of
    any order by x and u, which include the shift of an impact's time. Its weights are frozen, and
    its `state_dict` loads into any module of the same equation.

    Args:
        model: A twin, a true system or any other `Dynamics`.
        device: Where it runs. On the CPU, a mechanism runs its generated kernels. Elsewhere and in
            a trace it is pure torch, with equal substeps. A model with contacts always runs its
            kernel on the CPU, so its trace holds only while the model lives.
    """
    return _Step(checked_model(model)).to(device).requires_grad_(False)


class _Step(nn.Module):
    """It computes in its own dtype, float64 unless moved with `.to`, and answers in that of x.

    Its state is the values of the model's equation, and a digest of that equation.
    """

    prototype: Tensor
    equation: Tensor

    def __init__(self, model: Dynamics) -> None:
        super().__init__()
        self.names, self.smooth, self.dense = list[str](), False, False
        self._use(model)
        if isinstance(model, SymbolicDynamics):
            self.names, self.smooth = list(model.values), model.equation.smooth
            self.dense = model.equation.dense
            for k, value in enumerate(model.current_values.values()):
                self.register_buffer(f"value{k}", as_column(torch.tensor(value)))
            digest = hashlib.sha256(repr(model.equation).encode()).digest()
            self.register_buffer("equation", torch.tensor(list(digest), dtype=torch.uint8))
        self.register_buffer("prototype", torch.zeros(0, dtype=torch.float64), persistent=False)

    def _use(self, model: Any) -> None:
        self.model, self._key, self._unrolled = model, id(model), None
        self.sizes = model.spec.states, model.spec.bare, model.spec.actions
        self.hidden = model.spec.space.past // max(1, model.spec.actions), model.spec.latent
        _models[self._key] = model

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_unrolled": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._use(self.model)

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        """Give the loaded values to the kernels, too."""
        other = state.get(f"{prefix}equation")
        if self.names and other is not None and other.tolist() != self.equation.tolist():
            raise RuntimeError("this state_dict is of a model with other equations")
        super()._load_from_state_dict(state, prefix, *rest)
        if self.names:
            values = {name: to_array(value) for name, value in self._values().items()}
            self._use(self.model.running_on(slice(None), vector_of(values)))

    def _values(self) -> dict[str, Tensor]:
        return {name: getattr(self, f"value{k}") for k, name in enumerate(self.names)}

    def forward(self, x: Tensor, u: Tensor) -> Tensor:
        (n, bare, m), (past, latent) = self.sizes, self.hidden
        if not (isinstance(x, Tensor) and isinstance(u, Tensor)):
            raise TypeError(
                f"x and u must be tensors, got {type(x).__name__} and {type(u).__name__}: "
                "use torch.as_tensor, or the model's own `step` for arrays"
            )
        sizes = [int(a.shape[-1]) if a.ndim else -1 for a in (x, u)]
        if sizes[0] not in (n, bare) or sizes[1] != m:
            raise ValueError(
                f"x and u must have shapes (..., {bare}) and (..., {m}), "
                f"got {tuple(x.shape)} and {tuple(u.shape)}"
            )
        batch = (x.sum(-1, keepdim=True) + u.sum(-1, keepdim=True)).detach()
        zero = torch.zeros_like(batch).to(self.prototype)
        hidden = [u] * past + [zero] * latent
        parts = x, *hidden * (sizes[0] < n), u
        inputs = torch.cat([a.to(self.prototype) + zero for a in parts], dim=-1)
        after = self._advance(inputs)[..., :n]
        return after.to(x) if x.is_floating_point() else after

    def _advance(self, inputs: Tensor) -> Tensor:
        n, elsewhere = self.sizes[0], inputs.device.type != "cpu"
        compiling, scripted = torch.compiler.is_dynamo_compiling(), torch.jit.is_tracing()
        # Dynamo cannot follow the building of the pure form, and takes the kernel as one operator.
        pure = elsewhere or (not compiling and (self.dense or scripted or get_proxy_mode()))
        if not (self.smooth and pure):
            derive = _derivatives if scripted or compiling else _Derivatives.apply
            return derive(inputs, self._key, 0)
        rows = inputs[None].flatten(0, -2)
        after = self._graph()(self._values(), rows.T[:n], rows.T[n:]).T
        return after[:, :n].reshape_as(inputs[..., :n])

    def _graph(self) -> Any:
        if self._unrolled is None:
            model = self.model
            self._unrolled = model.equation.unrolled(
                Tensors(), model.current_values, enough_substeps(model)
            )
        return self._unrolled


# As an operator, the call of a kernel is seen by tracers, which would take NumPy's for a constant.
torch.library.define("neuroenvs::derivatives", "(Tensor inputs, int model, int order) -> Tensor")
_derivatives = torch.ops.neuroenvs.derivatives


@torch.library.impl("neuroenvs::derivatives", "default")
def _run(inputs: Tensor, key: int, order: int) -> Tensor:
    rows, n = to_array(inputs).reshape(-1, inputs.shape[-1]), _models[key].spec.states
    found = _models[key].derivatives(rows[:, :n], rows[:, n:], order)
    return inputs.new_tensor(found).reshape(inputs.shape[:-1] + found.shape[1:])


@torch.library.register_fake("neuroenvs::derivatives")
def _shape(inputs: Tensor, key: int, order: int) -> Tensor:
    return inputs.new_empty(
        *inputs.shape[:-1], _models[key].spec.outputs, *inputs.shape[-1:] * order
    )


class _Derivatives(torch.autograd.Function):
    """`Dynamics.derivatives` at rows [x, u]. Its own derivative is that of the next order."""

    @staticmethod
    def forward(inputs: Tensor, key: int, order: int) -> Tensor:
        return _derivatives(inputs, key, order)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.model, ctx.order = _models[inputs[1]], inputs[2]
        ctx.save_for_backward(inputs[0])
        ctx.save_for_forward(inputs[0])

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor, None, None]:
        higher = _Derivatives.apply(*ctx.saved_tensors, id(ctx.model), ctx.order + 1)
        return (outer[..., None] * higher).flatten(-2 - ctx.order, -2).sum(-2), None, None

    @staticmethod
    def jvp(ctx: Any, change: Tensor, *_: Any) -> Tensor:
        # Torch turns forward mode off here, which would make a second forward derivative zero.
        with forward_ad._set_fwd_grad_enabled(True):
            inputs = forward_ad.unpack_dual(*ctx.saved_tensors).primal
            higher = _Derivatives.apply(inputs, id(ctx.model), ctx.order + 1)
            return (higher * change[(..., *[None] * (ctx.order + 1), slice(None))]).sum(-1)

    @staticmethod
    def vmap(_: Any, axes: tuple[Any, ...], inputs: Tensor, *rest: int) -> tuple[Tensor, int]:
        return _Derivatives.apply(inputs.movedim(axes[0], 0), *rest), 0


torch.library.register_autograd(
    "neuroenvs::derivatives", _Derivatives.backward, setup_context=_Derivatives.setup_context
)

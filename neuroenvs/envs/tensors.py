"""Observations and actions as torch's tensors, with no wait for their values."""

from typing import Any

import torch
from torch import Tensor

from neuroenvs.compiled.devices import Device
from neuroenvs.data.coding import Coding, Leaf


def encoded(coding: Coding, actions: Any, size: int, device: Device) -> Tensor:
    """A batch of actions as the device's rows. A choice that is not in the space gives NaN."""

    def rows(leaf: Leaf) -> Tensor:
        name, value = leaf.member(coding.name, actions)
        try:
            if torch.is_tensor(value) and value.is_complex():
                raise TypeError
            own = device.array(value)
        except (TypeError, ValueError):
            raise ValueError(
                f"{name} must be a tensor of real numbers, got {value!r:.80}"
            ) from None
        if own.shape != (shape := (size, *leaf.space.shape)):
            raise ValueError(f"{name} must have shape {shape}, got {tuple(own.shape)}")
        if not leaf.chooses:
            return own.reshape(size, leaf.size)
        picks = zip(own.reshape(size, -1).T, leaf.starts, leaf.options, strict=True)
        hot = [p[:, None] == torch.arange(a, a + n, device=own.device) for p, a, n in picks]
        return torch.cat([each.to(own) / each.sum(1, keepdim=True) for each in hot], 1)

    parts = [rows(leaf) for leaf, _ in coding.parts]
    return torch.cat(parts, 1) if len(parts) > 1 else parts[0]


def decoded(coding: Coding, rows: Tensor) -> Any:
    """The batch of members that is nearest to some rows."""

    def members(leaf: Leaf, own: Tensor) -> Tensor:
        if leaf.chooses:
            picks = zip(own.split(leaf.options, 1), leaf.starts, strict=True)
            own = torch.stack([part.argmax(1) + start for part, start in picks], 1)
        elif leaf.space.dtype.kind != "f":
            own = (own + 0.5).floor().long()
        return own.reshape(len(rows), *leaf.space.shape)

    return coding.nested(members(leaf, rows[:, part]) for leaf, part in coding.parts)

"""Jacobians by the weights of a network, in reverse mode."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from neuroenvs.arrays import Array
from neuroenvs.symbolic.equation import Parameters
from neuroenvs.symbolic.tensors import as_column


def row_jacobians(
    function: Callable[[Parameters, Tensor], Tensor],
    weights: Mapping[str, Array],
    names: Sequence[str],
    rows: Array,
) -> tuple[Array, Array]:
    """Give the Jacobians (B, outputs, ·) of `function(weights, column)` at each row, in float32.

    The first are by the entries of the row, and the second by the named weights, end to end.
    """
    known = {k: as_column(torch.tensor(w, dtype=torch.float32)) for k, w in weights.items()}

    def outputs(row: Tensor, free: dict[str, Tensor]) -> Tensor:
        return function(known | free, row[:, None])[:, 0]

    found: Any = torch.func.vmap(torch.func.jacrev(outputs, (0, 1)), (0, None))(
        torch.tensor(rows, dtype=torch.float32), {name: known[name] for name in names}
    )
    return found[0].numpy(), torch.cat([s.flatten(2) for s in found[1].values()], 2).numpy()

"""A learned part of a twin as a torch module, and the loop that trains one."""

import copy
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from neuroenvs.arrays import Array
from neuroenvs.identification.job import Job
from neuroenvs.identification.models import OPTIMISERS
from neuroenvs.identification.networks.optimisers import Descent
from neuroenvs.models.perceptron import Perceptron
from neuroenvs.symbolic.tensors import Tensors, as_column, to_array
from neuroenvs.twins.twin import Twin


class Trainable(nn.Module):
    """Maps inputs (..., ·) to outputs. The weights that `sizes` names are trained.

    Each parameter is a weight over any size, so that all are alike to the optimiser. That of the
    `positive` weight is its square root.
    """

    def __init__(self, learned: Any, sizes: Mapping[str, Any], positive: str = "") -> None:
        super().__init__()
        self.learned, self.positive = learned, positive
        self.free = nn.ParameterDict()
        self.keys = {name: name.replace(".", "_") for name in learned.values}
        for name, key in self.keys.items():
            size = sizes.get(name, learned.values[name])  # A fixed weight is all size.
            self.register_buffer(key, None if size is None else torch.tensor(size))
            if name in sizes:
                scaled = torch.tensor(learned.values[name] / (1.0 if size is None else size))
                self.free[key] = scaled.sqrt() if name == positive else scaled

    @classmethod
    def layers(cls, network: Perceptron) -> Self:
        """A perceptron, of which the layers are trained and the scaling is not."""
        return cls(network, dict.fromkeys(network.trained))

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = self.learned(Tensors(), inputs.flatten(0, -2).T, self.columns())
        return outputs.T.unflatten(0, inputs.shape[:-1])

    def columns(self) -> dict[str, Tensor]:
        """The weights, as `Tensors` takes them."""
        return {name: as_column(w) for name, w in self._weights().items()}

    def trained(self) -> Any:
        """The part with the current weights."""
        weights: dict[str, Array] = {name: to_array(w) for name, w in self._weights().items()}
        return replace(self.learned, values=weights)

    def _weights(self) -> dict[str, Tensor]:
        weights: dict[str, Any] = {name: self._buffers[key] for name, key in self.keys.items()}
        for name, key in self.keys.items():
            if key in self.free:
                free = self.free[key].square() if name == self.positive else self.free[key]
                weights[name] = free if weights[name] is None else free * weights[name]
        return weights


def tensor(job: Job, array: Array) -> Tensor:
    """An array in the precision and on the device that networks train with."""
    return torch.tensor(array, dtype=torch.float32, device=job.device)


def train(
    job: Job,
    module: nn.Module,
    residuals: Callable[[Any], Tensor],
    held_out: Callable[[], Tensor],
    *,
    rows: int,
    optimizer: str,
    epochs: int,
    best: Callable[[], Twin] | None = None,
    **settings: Any,
) -> None:
    """Minimise `residuals`, and leave the module as it was when `held_out` was smallest.

    `best` makes a twin of the module as it is, for the case that the fit is interrupted.
    """
    module.to(job.device, torch.float32)
    lowest, kept = np.inf, copy.deepcopy(module.state_dict())

    def report() -> None:
        nonlocal lowest, kept
        with torch.no_grad():
            error = held_out().square().mean().sqrt().item()
        if error < lowest:
            lowest, kept = error, copy.deepcopy(module.state_dict())
            job.progress.best = best() if best else job.progress.best
        job.progress.advance(error)

    epochs = job.epochs or epochs
    job.progress.status.networks += 1
    job.progress.stage("training the network", epochs + 1)
    report()
    parameters = [p for p in module.parameters() if p.requires_grad]
    problem = Descent(parameters, residuals, rows, epochs, report, job.rng, **settings)
    pkgutil.resolve_name(OPTIMISERS[job.optimizer or optimizer])(problem)
    module.load_state_dict(kept)


def check_device(device: str) -> None:
    """Refuse one that torch cannot use."""
    try:
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError) as error:
        raise ValueError(
            f"device {device!r} cannot be used: {str(error).splitlines()[0]}"
        ) from None

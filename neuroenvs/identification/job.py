"""One call of `fit`: its data and its settings."""

import copy
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from neuroenvs.arrays import Array
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.identification.optimisers import OPTIMISERS, Descent
from neuroenvs.identification.progress import Progress
from neuroenvs.identification.settings import SETTINGS
from neuroenvs.identification.splits import Gapped, Span
from neuroenvs.mechanics.tree import Tree
from neuroenvs.spaces import Spec
from neuroenvs.twins.twin import Twin


class NoFitError(ValueError):
    """A model does not suit the data, which another one may."""


@dataclass(frozen=True)
class Job:
    """`optimizer` and `epochs` are None where the model's own defaults apply."""

    spec: Spec
    data: Trajectories
    training: Trajectories
    spans: Sequence[Span]  # Where the validation data lies in `data`.
    rng: np.random.Generator
    progress: Progress
    gapped: tuple[Gapped, ...] = ()  # `data` and `training`, as they lie in the recording.
    horizon: int = 1  # The steps over which the twin is to be used and judged.
    optimizer: str | None = None
    epochs: int | None = None
    device: str = "cpu"
    restitution: float = 1.0  # For the models that have to be told it.
    robot: Tree | None = None
    start: Twin | None = None  # An older twin to go on from, for the trainer of its kind.
    models: tuple[str, ...] = ()  # All that the fit may try.
    rival: float = np.inf  # The validation error of the best of those so far, as from a `Trial`.

    @property
    def optional(self) -> bool:
        """Whether another model can be tried, so that this one may give up."""
        return len(self.models) > 1

    @cached_property
    def validation(self) -> Trajectories:
        """The stretches that only guide choices."""
        return self.data.stretches(self.spans)

    @property
    def measured(self) -> Array:
        """The weight of each entry of [q, v], which is near 0 if it was derived from the others."""
        derived = self.data.origin.derived_velocities
        return self.spec.space.join(1.0, SETTINGS.derived_weight if derived else 1.0)

    def tensor(self, array: Array) -> Tensor:
        """An array in the precision and on the device that networks train with."""
        return torch.tensor(array, dtype=torch.float32, device=self.device)

    def train(
        self,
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
        module.to(self.device, torch.float32)
        lowest, kept = np.inf, copy.deepcopy(module.state_dict())

        def report() -> None:
            nonlocal lowest, kept
            with torch.no_grad():
                error = held_out().square().mean().sqrt().item()
            if error < lowest:
                lowest, kept = error, copy.deepcopy(module.state_dict())
                self.progress.best = best() if best else self.progress.best
            self.progress.advance(error)

        epochs, self.progress.networks = self.epochs or epochs, self.progress.networks + 1
        self.progress.stage("training the network", epochs + 1)
        report()
        parameters = [p for p in module.parameters() if p.requires_grad]
        problem = Descent(parameters, residuals, rows, epochs, report, self.rng, **settings)
        pkgutil.resolve_name(OPTIMISERS[self.optimizer or optimizer])(problem)
        module.load_state_dict(kept)

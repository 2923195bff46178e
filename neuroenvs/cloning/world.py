"""The model of an original while it is being learned, in the form that a policy is trained in."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor

from neuroenvs.arrays import Array
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.models.bodies.ensemble import Cloned
from neuroenvs.spaces import Spec


class World(ABC):
    """Its tensors are columns (entries, rows). It has a `spec` once it has taken some data."""

    spec: Spec
    device: str
    lasts = False
    """Whether it holds over long runs, so that they need not branch from real states."""

    @abstractmethod
    def take(self, data: Trajectories) -> None:
        """Make these the steps to learn from."""

    @abstractmethod
    def train(self, rates: Array, rng: np.random.Generator) -> None:
        """Do about as much work as one update at each of these shares of the usual rate."""

    @abstractmethod
    def step(self, x: Tensor, u: Tensor, draws: Tensor | None = None) -> Tensor:
        """The outputs of the clone. With normal `draws`, each row is as wrong as it may be."""

    @abstractmethod
    def body(self, unseen: Trajectories) -> Cloned:
        """The clone's body as it is now. Its noise is as large as its errors on these steps."""

    def tensor(self, rows: Array) -> Tensor:
        """Rows (B, ·), or one vector, as columns."""
        return torch.tensor(np.atleast_2d(rows).T.copy(), dtype=torch.float32, device=self.device)

"""Multiple shooting for a state-space model, under a normal prior on its weights."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from neuroenvs.arrays import Array, overdispersion
from neuroenvs.mechanics.network import Learned
from neuroenvs.symbolic.tensors import Tensors
from neuroenvs.training.runner import KernelRunner
from neuroenvs.training.second_order import damped_steps, flattened, row_jacobians, with_change
from neuroenvs.training.settings import SETTINGS
from neuroenvs.training.shooting import MultipleShooting
from neuroenvs.training.state_space.subspace import stabilised
from neuroenvs.twins.state_space import StateSpaceTwin


def _free(twin: StateSpaceTwin) -> list[str]:
    """The names of the weights that are trained, which are all but the scaling."""
    return [name for name in twin.network.weights if not name.endswith(("centre", "spread"))]


@dataclass(frozen=True)
class _Runner(KernelRunner):
    """Chains the Jacobians of single steps, where a kernel would run once for each weight."""

    twin: StateSpaceTwin

    def by_coefficient(self, starts: Array, held: Array) -> Array:
        twin, spec, (count, steps, _) = self.twin, self.twin.spec, held.shape
        rows = np.concatenate([self.states(starts, held)[:, :-1], held[..., : spec.actions]], 2)
        unknown = spec.space.unknown

        def step(p: Any, row: Any) -> Any:
            return twin.equation.step(Tensors(), p, row[: spec.states], row[spec.states :])[unknown]

        by_row, slopes = row_jacobians(
            step, twin.values, _free(twin), np.concatenate(rows.swapaxes(0, 1))
        )
        by_state = np.ascontiguousarray(by_row[..., unknown]).reshape(
            steps, count, -1, len(unknown)
        )
        slopes = slopes.reshape(steps, count, len(unknown), -1)
        for t in range(1, steps):
            slopes[t] += by_state[t] @ slopes[t - 1]
        return slopes[:, :, : spec.bare].swapaxes(0, 1)


@dataclass(frozen=True)
class NetworkShooting(MultipleShooting[StateSpaceTwin]):
    """The unknowns are the weights. `damping` carries over from one step to the next.

    After a step, `measured` holds the `worth` of an error, which weighs data against priors.
    """

    damping: float = SETTINGS.first_damping

    @cached_property
    def runner(self) -> _Runner:
        return _Runner(self.twin)

    def shifted(self, change: Array) -> StateSpaceTwin:
        network = self.twin.network
        weights = with_change(network.weights, _free(self.twin), change)
        twin = replace(self.twin, network=Learned(network.architecture, weights))
        return twin if twin.units or twin.spec.angles else stabilised(twin)

    @cached_property
    def worth(self) -> float:
        """What one error counts for, given how alike those of a window are."""
        return 1 / overdispersion((self.errors * self.weights).swapaxes(1, 2))

    @cached_property
    def _decay(self) -> Array:
        """The precision of each weight's prior. That of the linear part is far lower."""
        own = ("weights0", "weights1") if self.twin.units else ()
        sizes = {
            name: np.full(weights.shape, SETTINGS.weight_decay[name.endswith(own)])
            for name, weights in self.twin.network.weights.items()
        }
        return flattened(sizes, _free(self.twin))

    @cached_property
    def _vector(self) -> Array:
        return flattened(self.twin.network.weights, _free(self.twin))

    def loss(self, other: "NetworkShooting") -> float:
        """The loss of another point, with the scales of this one."""
        return float(other.losses(self.deviation).sum() + self._decay @ other._vector**2)

    def stepped(self) -> Self:
        folds, shifts = self.reduced(self.runner, len(self._vector))
        total, loss = folds.sum(axis=0), self.loss(self)
        hessian = total[:-1, :-1] + np.diag(self._decay)
        slope = total[-1, :-1] + self._decay * self._vector
        for change, damping in damped_steps(hessian, slope, self.damping):
            moved = self.moved(self.shifted(change), shifts @ np.append(change, 1))
            if self.loss(moved) < loss:
                return replace(
                    moved, damping=damping, measured=np.full_like(self.measured, self.worth)
                )
        return self

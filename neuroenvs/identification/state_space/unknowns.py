"""The unknowns of a state-space model, which are its weights under a normal prior."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.identification.estimator import MultipleShooting
from neuroenvs.identification.jacobians import KernelRunner, chained
from neuroenvs.identification.settings import SETTINGS
from neuroenvs.identification.solver import CAUTIOUS, Damping, Quadratic, levenberg
from neuroenvs.identification.state_space.subspace import stabilised
from neuroenvs.identification.weights import flattened, row_jacobians, with_change
from neuroenvs.mechanics.network import Learned
from neuroenvs.symbolic.tensors import Tensors
from neuroenvs.twins.state_space import StateSpaceTwin

_MOST_IN_FORWARD_MODE = 100


def _free(twin: StateSpaceTwin) -> list[str]:
    """The names of the weights that are trained, which are all but the scaling."""
    return [name for name in twin.network.weights if not name.endswith(("centre", "spread"))]


@dataclass(frozen=True)
class _Runner(KernelRunner):
    """Takes single steps in reverse mode, where a kernel would run once for each weight."""

    twin: StateSpaceTwin

    def by_coefficient(self, starts: Array, held: Array) -> Array:
        twin, spec, (count, steps, _) = self.twin, self.twin.spec, held.shape
        rows = np.concatenate([self.states(starts, held)[:, :-1], held[..., : spec.actions]], 2)
        unknown = spec.space.unknown

        def step(p: Any, row: Any) -> Any:
            return twin.equation.step(Tensors(), p, row[: spec.states], row[spec.states :])[unknown]

        by_row, slopes = row_jacobians(step, twin.values, _free(twin), np.concatenate(rows))
        by_state = np.ascontiguousarray(by_row[..., unknown])
        return chained(by_state, slopes.reshape(count, steps, len(unknown), -1), spec.bare)


@dataclass(frozen=True)
class NetworkShooting(MultipleShooting[StateSpaceTwin]):
    """After a step, `measured` holds the `worth` of an error, which weighs data against priors."""

    damping: Damping = field(default=CAUTIOUS, kw_only=True)

    @cached_property
    def runner(self) -> KernelRunner:
        places = np.concatenate([self.twin.places[name].ravel() for name in _free(self.twin)])
        return (_Runner if len(places) > _MOST_IN_FORWARD_MODE else KernelRunner)(self.twin, places)

    def shifted(self, change: Array) -> StateSpaceTwin:
        network = self.twin.network
        weights = with_change(network.weights, _free(self.twin), change)
        twin = replace(self.twin, network=Learned(network.architecture, weights))
        return twin if twin.units or twin.spec.angles else stabilised(twin)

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

    def loss(self, other: Self) -> float:
        return super().loss(other) + float(self._decay @ other._vector**2)

    @cached_property
    def system(self) -> tuple[Quadratic, Array]:
        problem, shifts = self.linearised(self.runner, len(self._vector))
        return problem.plus(Quadratic(np.diag(self._decay), self._decay * self._vector)), shifts

    def descent(self, damping: float) -> Array | None:
        return levenberg(self.system[0], damping)

    def stepped(self) -> Self:
        if (after := super().stepped()) is self:
            return self
        weighed = replace(after, measured=np.full_like(self.measured, self.worth))
        vars(weighed)["errors"] = after.errors
        return weighed

"""The unknowns of a state-space model, which are its weights under a normal prior."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from neuroenvs import extras
from neuroenvs.arrays import Array
from neuroenvs.identification.estimator import MultipleShooting
from neuroenvs.identification.jacobians import KernelRunner, chained
from neuroenvs.identification.solver import CAUTIOUS, Damping, Quadratic, levenberg
from neuroenvs.identification.state_space.subspace import stabilised
from neuroenvs.identification.weights import flattened
from neuroenvs.models.bodies.state_space import Recurrence
from neuroenvs.twins.twin import Twin

_WEIGHT_DECAY = (0.3, 1.0)  # A prior's precision: linear part, network.
_MOST_IN_FORWARD_MODE = (300, 100)  # Weights of a linear model, which is cheap, and of a network.


@dataclass(frozen=True)
class _Runner(KernelRunner):
    """Takes single steps in reverse mode, where a kernel would run once for each weight."""

    twin: Twin[Recurrence]

    def jacobian(self, starts: Array, held: Array) -> Array:
        # These import torch.
        from neuroenvs.identification.networks.jacobians import row_jacobians
        from neuroenvs.symbolic.tensors import Tensors

        twin, spec, (count, steps, _) = self.twin, self.twin.spec, held.shape
        rows = np.concatenate([self.states(starts, held)[:, :-1], held[..., : spec.actions]], 2)
        unknown = spec.space.unknown

        def step(p: Any, row: Any) -> Any:
            x, u = row[: spec.states], row[spec.states :]
            return twin.body.step(Tensors(), spec, p, x, u)[unknown]

        by_row, by_weight = row_jacobians(
            step, twin.body.values, twin.body.trained, np.concatenate(rows)
        )
        by_state = np.ascontiguousarray(by_row[..., unknown])
        return chained(by_state, by_weight.reshape(count, steps, len(unknown), -1), spec.bare)


@dataclass(frozen=True)
class NetworkShooting(MultipleShooting[Twin[Recurrence]]):
    """After a step, `measured` holds the errors' `independence`, which weighs the data."""

    damping: Damping = field(default=CAUTIOUS, kw_only=True)

    @cached_property
    def runner(self) -> KernelRunner:
        places = np.concatenate([self.twin.places[name].ravel() for name in self.twin.body.trained])
        most = _MOST_IN_FORWARD_MODE[bool(self.twin.body.units)]
        reverse = len(places) > most and extras.available("torch")  # Forward mode is only slower.
        return (_Runner if reverse else KernelRunner)(self.twin, places)

    def shifted(self, change: Array) -> Twin[Recurrence]:
        places = self.runner.places
        twin = self.twin.with_vector(places, self.twin.vector[places] + change)
        return twin if twin.body.units or twin.spec.angles else stabilised(twin)

    @cached_property
    def _decay(self) -> Array:
        """The precision of each weight's prior. That of the linear part is far lower."""
        own = ("weights0", "weights1") if self.twin.body.units else ()
        sizes = {
            name: np.full(weights.shape, _WEIGHT_DECAY[name.endswith(own)])
            for name, weights in self.twin.body.values.items()
        }
        return flattened(sizes, self.twin.body.trained)

    @cached_property
    def _vector(self) -> Array:
        return flattened(self.twin.body.values, self.twin.body.trained)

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
        weighed = replace(after, measured=np.full_like(self.measured, self.independence))
        vars(weighed)["errors"] = after.errors
        return weighed

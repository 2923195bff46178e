"""What a trainer is given, and what it gives back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from neuroenvs import extras
from neuroenvs.arrays import Array
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.identification.progress import Progress
from neuroenvs.identification.splits import Gapped, Span
from neuroenvs.models.bodies.graph import GraphBody
from neuroenvs.models.bodies.tree import Tree
from neuroenvs.models.bodies.walker import Walker
from neuroenvs.spaces import Spec
from neuroenvs.twins.twin import Twin

_DERIVED_WEIGHT = 1e-4  # Of a velocity that was only derived from the positions.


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
    walker: Walker | None = None  # That robot, if the data has a free base.
    servos: Array | None = None  # The stiffness that its file gives each joint's servo, or 0.
    system: GraphBody | None = None  # The user's own equations.
    start: Twin | None = None  # An older twin to go on from, for the trainer of its kind.
    models: tuple[str, ...] = ()  # All that the fit may try.
    recorded: Trajectories | None = None  # `data` without the runs that recall that older twin.

    @property
    def optional(self) -> bool:
        """Whether another model can be tried, so that this one may give up."""
        return len(self.models) > 1

    def finds_torch(self) -> bool:
        """Import torch for a network. If it is not installed, note that for the twin's reasons."""
        if not (found := extras.available("torch")):
            self.progress.status.lacked_torch = True
        return found

    def apart(self) -> "Job":
        """The job with random numbers of its own, for work that runs beside other work."""
        return replace(self, rng=self.rng.spawn(1)[0])

    @cached_property
    def validation(self) -> Trajectories:
        """The stretches that only guide choices."""
        return self.data.stretches(self.spans)

    @property
    def measured(self) -> Array:
        """The weight of each entry of [q, v], which is near 0 if it was derived from the others."""
        return measured(self.spec, self.data.origin.derived_velocities)


def measured(spec: Spec, derived: bool) -> Array:
    """The weight of each entry of a bare state, given whether any velocities were derived."""
    weights = np.ones(spec.bare)
    weights[spec.space.velocities] = _DERIVED_WEIGHT if derived else 1.0
    return weights


@dataclass(frozen=True)
class Draft:
    """A twin that has seen no validation data, and what can still be done with it.

    Attributes:
        grow: Tries larger structures.
        finish: Refines it on all the data.
        promising: Whether to grow it even if it is far behind another model.
        conclusive: Whether no other model needs to be tried.
        imitates: Whether it is a mechanism that only imitates outputs of a lower order.
    """

    twin: Twin
    grow: Callable[[], "Draft"] | None = None
    finish: Callable[[], Twin] | None = None
    promising: bool = False
    conclusive: bool = False
    imitates: bool = False

    def mapped(self, change: Callable[[Twin], Twin]) -> "Draft":
        """The draft with a change made to its twin, and to all that come of it."""
        grow, finish = self.grow, self.finish
        return replace(
            self,
            twin=change(self.twin),
            grow=(lambda: grow().mapped(change)) if grow else None,
            finish=(lambda: change(finish())) if finish else None,
        )

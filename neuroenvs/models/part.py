"""The interface of a model's parts."""

import functools
import importlib
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, ClassVar, Self, TypeAlias

import numpy as np
from msgspec import Meta

from neuroenvs import models
from neuroenvs.arrays import Array, Integers, unbounded
from neuroenvs.dynamics import SymbolicDynamics
from neuroenvs.models.parameters import Parameter, Variation
from neuroenvs.spaces import QUATERNION, Spec
from neuroenvs.symbolic.equation import Equation

Shapes: TypeAlias = dict[str, tuple[int, ...]]
Count: TypeAlias = Annotated[int, Meta(ge=0, le=4096)]
"""A size or an index among a part's fields, with the range that a file may give it."""

_KINDS: dict[str, type["Part"]] = {}


@dataclass(frozen=True)
class Part:
    """A piece of a model. Its fields are its structure, and its numbers are its `values`.

    Parts of equal structure compare equal and share their kernels. So an equation reads the numbers
    from its argument `p`, never from the part. A subclass that sets `kind` can be saved.
    """

    values: Mapping[str, Array] = field(
        default_factory=dict, kw_only=True, compare=False, repr=False
    )

    kind: ClassVar[str]

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            _KINDS[cls.kind] = cls

    def __getitem__(self, name: str) -> Array:
        return self.values[name]

    def changed(self, **values: Any) -> Self:
        """The part with some other `values`."""
        given = {name: np.array(value, float) for name, value in values.items()}
        return replace(self, values={**self.values, **given})

    @property
    def structure(self) -> Self:
        """The part without its numbers."""
        return replace(self, values={})

    @property
    def learned(self) -> bool:
        """Whether it has more weights than a few dozen, and so errs where its data is sparse."""
        return False

    def shapes(self, spec: Spec) -> Shapes:
        """The names and shapes of its values."""
        raise NotImplementedError

    def check(self, spec: Spec) -> None:
        """Raise a ValueError unless it suits the spec. Generated code trusts its indices."""

    def parameters(self, model: SymbolicDynamics) -> Iterator[Parameter]:
        """Those of its values that have a physical meaning."""
        return iter(())

    def correlated(self, model: SymbolicDynamics) -> Iterator[tuple[Integers, Array]]:
        """The places and the covariance of any parameters whose priors are not independent."""
        return iter(())

    def variations(self, model: SymbolicDynamics) -> dict[str, Variation]:
        """Which of its values may change in use, and how."""
        return {}

    def feasible(self) -> Self:
        """The nearest part that could be built, where bounds on single values do not ensure it."""
        return self

    def repeats(self, angle: int) -> bool:
        """Whether it acts alike after a whole turn of an angle."""
        return True

    def title(self, model: SymbolicDynamics) -> str:
        """What it is, in a few words."""
        return getattr(self, "kind", type(self).__name__.lower())  # A truth may have no `kind`.

    def laws(self, model: SymbolicDynamics) -> list[str]:
        """Its equations, in the model's names."""
        return []


@dataclass(frozen=True)
class Body(Part, ABC):
    """The one part of a model to which any others are attached."""

    @abstractmethod
    def equation(self, spec: Spec, attached: tuple[Part, ...] = ()) -> Equation:
        """The step of the whole model."""

    def stops(self, spec: Spec) -> Array:
        """The lowest and the highest bare states (2, ·) that it allows."""
        return unbounded(spec.bare)

    def unlimited(self, spec: Spec) -> tuple[int, ...]:
        """The entries of a bare state that it holds for at any value, by a symmetry."""
        return (*range(QUATERNION.stop * spec.free_base),)

    def latent(self, spec: Spec) -> int:
        """How many latent entries it has of its own, before those of any elements."""
        return 0

    def wander(self, spec: Spec) -> Array:
        """The variance that chance adds to each latent entry in a step."""
        return np.zeros(spec.latent)

    def levels(self, spec: Spec) -> list[int]:
        """The latent entries that hold a run's level."""
        return []


def kinds() -> Mapping[str, type[Part]]:
    """Every part by its `kind`. A file under `neuroenvs/models` needs no listing to be found."""
    _import_all()
    return _KINDS


@functools.cache
def _import_all() -> None:
    for module in pkgutil.walk_packages(models.__path__, f"{models.__name__}."):
        importlib.import_module(module.name)

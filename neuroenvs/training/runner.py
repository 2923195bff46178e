"""Running any twin with an equation on windows, with the derivatives that its kernels give."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.data.windows import Windows
from neuroenvs.dynamics import SymbolicDynamics


@dataclass(frozen=True)
class KernelRunner:
    """A `Runner` for a twin whose coefficients are at these places in its `parameters`."""

    twin: SymbolicDynamics
    places: Any = ()

    def predict(self, windows: Windows, starts: Array) -> Array:
        return self.states(starts, windows.held)[..., self.twin.spec.space.bare]

    def states(self, starts: Array, held: Array) -> Array:
        """The full states (W, L + 1, ·), from the starts on."""
        first, actions = self._inputs(starts, held)
        later = self.twin.outputs(first, actions)[..., : self.twin.spec.states]
        return np.concatenate([first[:, None], later], axis=1)

    def by_start(self, starts: Array, held: Array) -> Array:
        return self._along(starts, held, self.twin.spec.space.unknown)

    def by_coefficient(self, starts: Array, held: Array) -> Array:
        spec = self.twin.spec
        return self._along(starts, held, spec.states + spec.actions + np.array(self.places))

    def _along(self, starts: Array, held: Array, directions: Any) -> Array:
        found = self.twin.sensitivities(*self._inputs(starts, held), directions)
        return found[:, :, self.twin.spec.space.bare]

    def _inputs(self, starts: Array, held: Array) -> tuple[Array, Array]:
        spec = self.twin.spec
        past = held[:, 0, spec.actions : spec.held]
        return spec.space.with_past(starts, past), held[..., : spec.actions]

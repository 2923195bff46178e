"""Twins of any inputs and outputs, with state that no sensor shows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from neuroenvs import arrays
from neuroenvs.arrays import Array
from neuroenvs.dynamics import SymbolicDynamics
from neuroenvs.mechanics.network import Learned, Perceptron
from neuroenvs.mechanics.state_space import Recurrence
from neuroenvs.spaces import Spec
from neuroenvs.storage import Tensors
from neuroenvs.twins import perceptrons
from neuroenvs.twins.adaptation import Leeway
from neuroenvs.twins.twin import Twin


@dataclass(frozen=True, eq=False, repr=False)
class StateSpaceTwin(Twin, SymbolicDynamics):
    """A `Recurrence`.

    Attributes:
        limits: The lows and highs (2, ·) of the measured and the hidden entries.
        guess: For each hidden entry, its weights on the bare state, a constant, and the doubt.
        runs: If each run has a level of its own: their centre, the width about that in which a bare
            state is taken to rest at its level, and the deviation of a level. It is (3, outputs).
    """

    structure = "state-space"
    network: Learned[Perceptron]
    limits: Array
    guess: Array
    derived: bool = False
    runs: Array | None = None

    @property
    def seen(self) -> int:
        """The number of measured entries."""
        return self.spec.bare - self.derived * self.spec.coordinates

    @property
    def levels(self) -> list[int]:
        return [] if self.runs is None else [*range(self.spec.states)][-self.seen :]

    @cached_property
    def equation(self) -> Recurrence:
        return Recurrence(
            self.spec, self.network.architecture, derived=self.derived, levelled=bool(self.levels)
        )

    @cached_property
    def values(self) -> dict[str, Any]:
        guess = {"guess.weights": self.guess[:, :-2], "guess.bias": self.guess[:, -2]}
        limits = {"low": self.limits[0], "high": self.limits[1]}
        levels = {} if self.runs is None else {"levels": self.runs.ravel()}
        return {**self.network.weights, **limits, **guess, "doubt": self.guess[:, -1], **levels}

    @property
    def units(self) -> int:
        """The number of the network's hidden units, which is 0 for a linear model."""
        return sum(self.network.architecture.widths[1:-1])

    @property
    def has_network(self) -> bool:
        return bool(self.units)

    @property
    def contents(self) -> str:
        form = f"a network of {self.units} units" if self.units else "linear"
        return (
            f"a state-space model of order {self.limits.shape[1]} ({form})"
            + ", with a level for each run" * bool(self.levels)
        )

    def leeway(self) -> dict[str, Leeway]:
        return perceptrons.leeway(self.network)

    def laws(self) -> str:
        spec, seen = self.spec, self.seen
        state = ", ".join(
            [*self.state_names[:seen], *(f"h{i + 1}" for i in range(len(self.guess)))]
        )
        lags = range(spec.held // max(spec.actions, 1))
        actions = [name + f"[t-{lag}]" * bool(lag) for lag in lags for name in self.action_names]
        network = f", plus {perceptrons.describe(self.network)}" * bool(self.units)
        waves = " in those and in the sines and cosines of the angles" * bool(spec.angles)
        lines = [
            f"next ({state}) = ({state}) + F({', '.join([state, *actions])})",
            f"F is linear{waves}{network}",
        ]
        for name, (centre, _, doubt) in zip(
            self.state_names, () if self.runs is None else self.runs.T, strict=False
        ):
            lines.append(f"{name} is measured from its run's level, {centre:.4g} ± {doubt:.2g}")
        rates = zip(self.state_names[seen:], self.state_names, strict=False)
        lines += [f"{v} is the rate of {q} over the last step" for v, q in rates]
        return "\n".join([*lines, f"Amid its data, the poles are {self._poles()}"])

    def _poles(self) -> str:
        spec, weights = self.spec, self.network.weights
        centre, seen = weights["network.centre"][len(spec.angles) :], self.seen
        bare, action = np.pad(centre[:seen], (0, spec.bare - seen)), centre[seen:][: spec.actions]
        plain = replace(spec, states=spec.states - len(self.levels), latent=len(self.guess))
        modes = np.linalg.eigvals(replace(self, spec=plain, runs=None).linearize(bare, action)[0])
        poles = sorted(modes, key=abs, reverse=True)[: self.limits.shape[1]]
        shown = (f"{z.real:.4g}" + f" ± {z.imag:.4g}i" * bool(z.imag) for z in poles if z.imag >= 0)
        return ", ".join(shown)

    def parts(self) -> tuple[dict[str, Any], Tensors]:
        architecture = {"network": perceptrons.record(self.network), "derived": self.derived}
        tensors = {**self.network.weights, "limits": self.limits, "guess": self.guess}
        return architecture, tensors | ({} if self.runs is None else {"levels": self.runs})

    @classmethod
    def from_parts(cls, spec: Spec, architecture: dict[str, Any], tensors: Tensors) -> Self:
        derived = bool(architecture["derived"] and spec.coordinates)
        seen, runs = spec.bare - derived * spec.coordinates, None
        if "levels" in tensors:
            runs = arrays.finite("levels", tensors["levels"]).reshape(3, seen)
            arrays.positive("the spread of the levels", runs[1:].min())
        hidden = arrays.count("latent", spec.latent - seen * (runs is not None), 0)
        order = seen + hidden
        inputs = len(spec.angles) + order + spec.held
        return cls(
            spec,
            perceptrons.restore(architecture["network"], tensors, inputs, order),
            arrays.floats("limits", tensors["limits"]).reshape(2, order),
            arrays.finite("guess", tensors["guess"]).reshape(hidden, spec.bare + 2),
            derived,
            runs,
        )

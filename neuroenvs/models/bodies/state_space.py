"""A state-space model of any inputs and outputs: a linear block, and any network beside it."""

from dataclasses import dataclass, replace
from typing import Any, Self

import casadi
import numpy as np

from neuroenvs import arrays
from neuroenvs.arrays import Array
from neuroenvs.dynamics import SymbolicDynamics
from neuroenvs.models.formula import Map
from neuroenvs.models.parameters import Variation, action_name
from neuroenvs.models.part import Shapes
from neuroenvs.models.perceptron import Perceptron
from neuroenvs.spaces import Spec
from neuroenvs.symbolic.code import Algebra, Code
from neuroenvs.symbolic.equation import Parameters, constants


@dataclass(frozen=True)
class Recurrence(Perceptron, Map):
    """[y, h]' = [y, h] + network(angles, y, u, past actions, h), between "low" and "high".

    y holds the measured entries and h the hidden ones. A state stores h as its distance from the
    linear guess that the bare state gives, in units of that guess's deviation. If the velocities
    are `derived`, y is the positions, and a velocity is its position's rate over the last step.

    If it is `levelled`, the network sees y less a level that is constant within a run. Its "levels"
    are then their centres, the widths about those in which a bare state is taken to rest at its
    level, and their deviations. The state ends with a level's distance from `resting_level`.
    """

    kind = "state-space"

    derived: bool = False
    levelled: bool = False

    @property
    def learned(self) -> bool:
        return bool(self.units)

    @property
    def order(self) -> int:
        """The size of [y, h]."""
        return self.widths[-1]

    @property
    def limits(self) -> Array:
        """The lows and highs (2, order)."""
        return np.stack([self["low"], self["high"]])

    def within(self, limits: Array) -> Self:
        """The model with other `limits`."""
        return self.changed(low=limits[0], high=limits[1])

    def guessing(self, weights: Array, bias: Any = 0.0, deviation: Any = 1.0) -> Self:
        """The model with another guess at h, whose weights are (h, bare)."""
        own = {"guess.bias": bias, "guess.deviation": deviation}
        own = {name: np.broadcast_to(value, len(weights)) for name, value in own.items()}
        return self.changed(**{"guess.weights": weights}, **own)

    def seen(self, spec: Spec) -> int:
        """The size of y."""
        return spec.coordinates if self.derived else spec.bare

    def levels(self, spec: Spec) -> list[int]:
        return [*range(spec.states - self.levelled * self.seen(spec), spec.states)]

    def step(self, algebra: Algebra, spec: Spec, p: Parameters, x: Any, u: Any) -> Any:
        if not self.levelled:
            return self._deviation(algebra, spec, p, x, u)
        seen = self.seen(spec)
        centre, width, size = (p["levels"][k * seen : (k + 1) * seen] for k in range(3))
        end = spec.states - seen
        level = resting_level(x[:seen], centre, width) + size * x[end:]
        after = self._deviation(algebra, spec, p, algebra.join(x[:seen] - level, x[seen:end]), u)
        y = after[:seen] + level
        return algebra.join(y, after[seen:], (level - resting_level(y, centre, width)) / size)

    def _deviation(self, algebra: Algebra, spec: Spec, p: Parameters, x: Any, u: Any) -> Any:
        """The step of all but the levels."""
        space, seen = spec.space, self.seen(spec)
        y, own, held = x[:seen], x[space.latents.start :], algebra.join(u, x[space.past_actions])

        def guess(bare: Any) -> Any:
            return algebra.layer(p["guess.weights"], bare, p["guess.bias"])[:]

        hidden = [guess(x[space.bare]) + p["guess.deviation"][:] * own] if self.order > seen else []
        inputs = algebra.join(*(x[i : i + 1] for i in spec.angles), y, held, *hidden)
        after = algebra.join(y, *hidden) + self(algebra, inputs, p)
        after = algebra.clip(after, p["low"][:], p["high"][:])
        rates = [(after[:seen] - y) / spec.dt] if self.derived else []
        bare = algebra.join(after[:seen], *rates)
        latents = [(after[seen:] - guess(bare)) / p["guess.deviation"][:]] if hidden else []
        return algebra.join(bare, held[: space.past], *latents)

    def shapes(self, spec: Spec) -> Shapes:
        hidden = max(0, self.order - self.seen(spec))
        own: Shapes = {"low": (self.order,), "high": (self.order,)}
        own |= {"guess.weights": (hidden, spec.bare), "guess.bias": (hidden,)}
        own["guess.deviation"] = (hidden,)
        return self.layers() | own | ({"levels": (3 * self.seen(spec),)} if self.levelled else {})

    def check(self, spec: Spec) -> None:
        seen = arrays.count("the number of outputs", self.seen(spec))
        order = seen + arrays.count("latent", spec.latent - seen * self.levelled, 0)
        self.check_sizes(len(spec.angles) + order + spec.held, order)
        if self.levelled:
            arrays.positive("the spread of the levels", self["levels"][seen:].min())

    def variations(self, model: SymbolicDynamics) -> dict[str, Variation]:
        return self.last_layer()

    def repeats(self, angle: int) -> bool:
        return False

    def title(self, model: SymbolicDynamics) -> str:
        form = f"a network of {self.units} units" if self.units else "linear"
        levels = ", with a level for each run" * self.levelled
        return f"a state-space model of order {self.order} ({form}){levels}"

    def laws(self, model: SymbolicDynamics) -> list[str]:
        spec, names, seen = model.spec, model.state_names, self.seen(model.spec)
        state = ", ".join([*names[:seen], *(f"h{i + 1}" for i in range(self.order - seen))])
        actions = [action_name(entry, model) for entry in range(spec.held)]
        network = f", plus {self.description}" * bool(self.units)
        waves = " in those and in the sines and cosines of the angles" * bool(spec.angles)
        lines = [
            f"next ({state}) = ({state}) + F({', '.join([state, *actions])})",
            f"F is linear{waves}{network}",
        ]
        levels = self["levels"].reshape(3, -1).T if self.levelled else ()
        for name, (centre, _, size) in zip(names, levels, strict=False):
            lines.append(f"{name} is measured from its run's level, {centre:.4g} ± {size:.2g}")
        rates = zip(names[seen:], names, strict=False)
        lines += [f"{v} is the rate of {q} over the last step" for v, q in rates]
        return [*lines, f"Amid its data, the poles are {self._poles(spec)}"]

    def _poles(self, spec: Spec) -> str:
        seen, code = self.seen(spec), Code()
        spec = (
            replace(spec, states=self.levels(spec)[0], latent=self.order - seen)
            if self.levelled
            else spec
        )
        centre, x = self["network.centre"][len(spec.angles) :], casadi.SX.sym("x", spec.states)
        action = centre[seen:][: spec.actions]
        after = self._deviation(code, spec, constants(code, self.values), x, casadi.SX(action))
        state = spec.complete(np.pad(centre[:seen], (0, spec.bare - seen)), action)
        modes = np.linalg.eigvals(
            casadi.Function("a", [x], [casadi.jacobian(after, x)])(state).full()
        )
        poles = sorted(modes, key=abs, reverse=True)[: self.order]
        shown = (f"{z.real:.4g}" + f" ± {z.imag:.4g}i" * bool(z.imag) for z in poles if z.imag >= 0)
        return ", ".join(shown)


def resting_level(y: Any, centre: Any, width: Any) -> Any:
    """The likeliest level given one reading: that reading if it could be one, or else the usual."""
    distance = (y - centre) / width
    square = distance * distance
    return centre + width * distance / (1 + square * square)

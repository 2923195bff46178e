"""A body whose rate is a recorded graph, such as a user's own equations."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any, Self

import casadi
import numpy as np

from neuroenvs import arrays
from neuroenvs.arrays import Array
from neuroenvs.dynamics import SymbolicDynamics
from neuroenvs.models.bases import BASES, BaseName
from neuroenvs.models.bodies.state_space import resting_level
from neuroenvs.models.mechanism import Flow
from neuroenvs.models.parameters import NARROW, Parameter, Variation, entries
from neuroenvs.models.part import Count, Shapes
from neuroenvs.spaces import Spec
from neuroenvs.symbolic.code import Algebra, Code
from neuroenvs.symbolic.equation import Parameters
from neuroenvs.symbolic.graph import Number, column
from neuroenvs.symbolic.recording import Recording
from neuroenvs.symbolic.variables import Variable

_PROBES = 16  # Random points, at which a whole turn must make no difference.


@dataclass(frozen=True)
class Constant:
    """A parameter of a `GraphBody`. A bound that is None is absent."""

    name: str
    low: float | None = None
    high: float | None = None
    unit: str = ""
    per_run: bool = False


@dataclass(frozen=True)
class GraphBody(Flow):
    """ẋ = graph(x, u, parameters). The bare state is the first entries of x.

    Its *hidden* values are the rest of x, and then each run's offset of the `per_run` parameters.
    A state stores them as their distance from the guess that the bare state gives, in units of that
    guess's deviation. A hidden value that never changes is a *level*.

    Attributes:
        reads: For each action, its entry among the current action and the past ones.
        base: One on which it moves. Then x begins with what it sees there, in place of that state.
        offered: The kinds of part that a fit may attach.
        values: The "parameters" and the "deviations" of their priors. "guess" has a row for each
            hidden value: weights on the bare state less its "centre", a bias and a deviation. A
            level's guess only follows a bare state that is within about a "width" of that centre.
    """

    kind = "graph"

    graph: Recording
    states: tuple[str, ...]
    actions: tuple[str, ...]
    constants: tuple[Constant, ...]
    reads: tuple[Count, ...]
    base: BaseName = ""
    offered: tuple[str, ...] = field(default=(), compare=False)
    name: str = field(default="", compare=False)

    @cached_property
    def varying(self) -> list[int]:
        """The parameters that differ from run to run."""
        return [k for k, constant in enumerate(self.constants) if constant.per_run]

    def latent(self, spec: Spec) -> int:
        return len(self.states) - self._seen(spec) + len(self.varying)

    def _seen(self, spec: Spec) -> int:
        return len(BASES[self.base].names) if self.base else spec.bare

    def sensed(self, algebra: Algebra, x: Any) -> Any:
        return algebra.call(seen_on(self.base), x) if self.base else x

    def unlimited(self, spec: Spec) -> tuple[int, ...]:
        return BASES[self.base].unlimited if self.base else ()

    def levels(self, spec: Spec) -> list[int]:
        return [spec.space.latents.start + k for k in np.flatnonzero(self.steady(spec)).tolist()]

    def steady(self, spec: Spec) -> list[bool]:
        """Whether each hidden value is a level."""
        rates = self.graph(casadi.SX.sym("input", self.graph.inputs))
        own = [rates[k].is_zero() for k in range(self._seen(spec), len(self.states))]
        return own + [True] * len(self.varying)

    def wander(self, spec: Spec) -> Array:
        """A hidden state that only fades is a disturbance, which noise keeps up."""
        inputs, found = casadi.SX.sym("input", self.graph.inputs), super().wander(spec)
        rates, first = self.graph(inputs), self._seen(spec)
        for k in range(first, len(self.states)):
            gradient = casadi.jacobian(rates[k], inputs)
            if gradient.nnz() == 1 and gradient[k].is_constant():
                found[k - first] = max(0.0, -np.expm1(2 * spec.dt * float(gradient[k])))
        return found

    def plain_rate(self, spec: Spec, y: Number, u: Number, values: Number, extra: Number) -> Number:
        """That of the bare state and the hidden values, in their own units."""
        base, seen, n = BASES.get(self.base), self._seen(spec), len(self.states)
        x = column(base.seen(y[: spec.bare]), y[spec.bare :]) if base else y
        values = casadi.vertsplit(column(values))
        for place, k in enumerate(self.varying, n):
            values[k] = values[k] + x[place]
        rate = column(self.graph(column(x[:n], u, *values)), *[0] * len(self.varying))
        if base:
            change = rate[seen - base.velocities : seen] + extra
            return column(base.rate(y[: spec.bare], change), rate[seen:])
        rate[spec.space.driven] += extra
        return rate

    def guessed(
        self, spec: Spec, bare: Number, guess: Number, centre: Number, width: Number
    ) -> Number:
        """The guess at the hidden values, given the body's values of those names."""
        near = resting_level(bare, centre, width)
        rows = (
            guess[k, :-2] @ ((near if level else bare) - centre) + guess[k, -2]
            for k, level in enumerate(self.steady(spec))
        )
        return column(*rows)

    def rate(
        self, code: Code, spec: Spec, y: Number, u: Variable, p: Parameters, extra: Number
    ) -> Number:
        n, x = spec.bare, casadi.SX.sym("x", spec.bare)
        given = column(*(u[entry] for entry in self.reads)), p["parameters"].value, extra
        if not self.latent(spec):
            return self.plain_rate(spec, y, *given)
        table = p["guess"].value
        guess = self.guessed(spec, x, table, p["centre"].value, p["width"].value)
        guess, slope = casadi.substitute([guess, casadi.jacobian(guess, x)], [x], [y[:n]])
        own = column(y[:n], guess + table[:, -1] * y[n:])
        rate = self.plain_rate(spec, own, *given)
        return column(rate[:n], (rate[n:] - slope @ rate[:n]) / table[:, -1])

    def channels(self, spec: Spec) -> list[list[int]]:
        """A multirotor's actions all go the same way."""
        return [[*range(spec.actions)]] if spec.free_base else super().channels(spec)

    def entries(self, spec: Spec) -> list[int]:
        return [*self.reads]

    def retimed(self, spec: Spec, moved: Callable[[int], int]) -> Self:
        return replace(self, reads=tuple(map(moved, self.reads)))

    def shapes(self, spec: Spec) -> Shapes:
        own: Shapes = dict.fromkeys(("parameters", "deviations"), (len(self.constants),))
        own |= dict.fromkeys(("centre", "width"), (spec.bare,))
        return own | {"guess": (max(0, self.latent(spec)), spec.bare + 2)}

    def check(self, spec: Spec) -> None:
        n, m = arrays.count("its states", len(self.states), self._seen(spec)), spec.actions
        sizes = self.graph.inputs, len(self.graph.outputs), len(self.actions), len(self.reads)
        if sizes != (n + m + len(self.constants), n, m, m) or spec.signals:
            raise ValueError(f"its graph is not that of {n} states and {m} actions")
        if self.base and (spec.bare, spec.free_base) != (
            BASES[self.base].size,
            self.base == "free",
        ):
            raise ValueError(f"its spec is not that of a {self.base} base")
        self.graph.check()
        for entry in self.reads:
            arrays.count("each of reads", entry, 0, spec.held - 1)
        arrays.positive("each scale", np.r_[self["guess"][:, -1], self["width"]].min())

    def parameters(self, model: SymbolicDynamics) -> Iterator[Parameter]:
        own = zip(self.constants, model.places["parameters"], self["deviations"], strict=True)
        for c, place, deviation in own:
            bounds = -np.inf if c.low is None else c.low, np.inf if c.high is None else c.high
            yield Parameter(c.name, int(place), float(deviation), *bounds, c.unit)

    def variations(self, model: SymbolicDynamics) -> dict[str, Variation]:
        values = self["parameters"] * (self["deviations"] > 0)
        positive = [c.low == 0 and v > 0 for c, v in zip(self.constants, values, strict=True)]
        return {"parameters": Variation(NARROW * np.abs(values), (entries(positive),))}

    def repeats(self, angle: int) -> bool:
        return not self["guess"][:, angle].any() and (bool(self.base) or self.periodic(angle))

    def periodic(self, angle: int) -> bool:
        """Whether the graph is the same after a whole turn of a state."""
        inputs = casadi.SX.sym("input", self.graph.inputs)
        rate = casadi.Function("rate", [inputs], [self.graph(inputs)])
        points = np.random.default_rng(0).uniform(0.1, 1, (self.graph.inputs, _PROBES))
        turned = points + 2 * np.pi * np.eye(len(points))[:, [angle]]
        return bool(np.allclose(rate(points).full(), rate(turned).full(), equal_nan=True))

    def title(self, model: SymbolicDynamics) -> str:
        return self.name or f"given equations in {', '.join(self.states)}"

    def laws(self, model: SymbolicDynamics) -> list[str]:
        m, names = len(self.actions), [c.name for c in self.constants]
        late = [f"[t-{entry // m}]" * (entry >= m) for entry in self.reads]
        symbols = [*self.states, *map(str.__add__, self.actions, late), *names]
        rates = casadi.vertsplit(self.graph(column(*map(casadi.SX.sym, symbols))))
        lines = []
        for state, rate in zip(self.states, rates, strict=True):
            *shared, law = str(rate).split(", ")
            lines.append(f"{state}' = {law}" + f", with {', '.join(shared)}" * bool(shared))
        lines += [f"{names[k]} differs from run to run" for k in self.varying]
        return lines + [f"these are in its own axes, on a {self.base} base"] * bool(self.base)


@cache
def seen_on(base: str) -> casadi.Function:
    """What a body sees of a bare state on this base, after as many zeros as keep its size."""
    x = casadi.SX.sym("x", BASES[base].size)
    seen = BASES[base].seen(x)
    return casadi.Function("seen", [x], [column(casadi.SX.zeros(x.numel() - seen.numel()), seen)])

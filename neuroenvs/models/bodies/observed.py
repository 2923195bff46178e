"""The step of a physics clone: a `Walker`, seen through its original's observation."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import casadi
import numpy as np

from neuroenvs import arrays
from neuroenvs.arrays import Array
from neuroenvs.dynamics import SymbolicDynamics
from neuroenvs.models.bodies.ensemble import SIGNALS, Cloned
from neuroenvs.models.bodies.walker import Walker
from neuroenvs.models.parameters import Parameter
from neuroenvs.models.part import Count, Shapes
from neuroenvs.spaces import Spec
from neuroenvs.symbolic.code import Algebra, Generator
from neuroenvs.symbolic.equation import Parameters
from neuroenvs.symbolic.graph import clip, column
from neuroenvs.symbolic.text import numbers


class Arrangement(NamedTuple):
    """For each entry of a walker's state, its place in the observation or −1, and its sign."""

    entries: tuple[int, ...]
    signs: tuple[int, ...]

    def states(self, observations: Array) -> Array:
        """The walker's states. A place that is not observed is 0."""
        return observations[..., list(self.entries)] * self.signs * (np.array(self.entries) >= 0)


def reward_terms(join: Callable[..., Any], speed: Any, x: Any, u: Any, size: Any) -> Any:
    """What a reward is a sum of: 1, the speed along x, then each entry, its square and its size."""
    both = join(x, u)
    return join(1 + 0 * speed, speed, both, both**2, size(both))


@dataclass(frozen=True)
class Observed(Cloned):
    """Its latent entries are by how much the `clipped` entries lie past their bounds.

    Beside the walker's values and those of any clone, it has the weights of the `reward_terms` as
    its "reward", and the "bonus" of a step that ends the episode. "error" is the share of a change
    that it usually misses.
    """

    kind, dense = "observed-walker", False

    walker: Walker
    arrangement: Arrangement
    clipped: tuple[Count, ...] = ()
    noisy: bool = False

    @property
    def physics(self) -> Walker:
        """The walker with its values."""
        names = Walker.of(self.walker.parents, self.walker.motors).values
        return replace(self.walker, values={name: self[name] for name in names})

    @property
    def size(self) -> int:
        """That of an observation."""
        return max(self.arrangement.entries) + 1

    def spec(self, dt: float, actions: int) -> Spec:
        """That of its step."""
        latent = len(self.clipped)
        return Spec(self.size + latent, actions, dt, signals=SIGNALS, latent=latent)

    def shapes(self, spec: Spec) -> Shapes:
        own = {"reward": (2 + 3 * (spec.bare + spec.actions),), "bonus": (1,), "error": (1,)}
        return self.walker.shapes(spec) | super().shapes(spec) | own

    def check(self, spec: Spec) -> None:
        inner, (entries, signs) = self.walker.spec(spec.dt, spec.actions), self.arrangement
        self.physics.check(inner)
        for entry in self.clipped:
            arrays.count("each clipped entry", entry, 0, self.size - 1)
        whole = sorted(entries) in ([*range(self.size)], [*range(-1, self.size)])
        if not (whole and len(entries) == len(signs) == inner.states and self.walker.upright):
            raise ValueError("its observation does not hold the state of its walker")
        if self.noisy or self.spec(spec.dt, spec.actions) != spec:
            raise ValueError("its spec is not that of a clone")

    def feasible(self) -> Self:
        return self.changed(**self.physics.feasible().values)

    def parameters(self, model: SymbolicDynamics) -> Iterator[Parameter]:
        return self.named(model).parameters(model)

    def title(self, model: SymbolicDynamics) -> str:
        return f"{self.physics.title(model)}, with a policy"

    def laws(self, model: SymbolicDynamics) -> list[str]:
        names, (entries, signs) = model.state_names, self.arrangement
        own = [
            f"{'-' * (s < 0)}{names[i]}" if i >= 0 else "x"
            for i, s in zip(entries, signs, strict=True)
        ]
        inputs = [*names[: self.size], *model.action_names]
        terms = ["1", "dx/dt", *inputs, *(f"{x}^2" for x in inputs), *(f"|{x}|" for x in inputs)]
        reward = [f"{w:.4g} * {term}" for w, term in zip(self["reward"], terms, strict=True) if w]
        return [
            f"its x, z, pitch and joints, and then their rates, are {', '.join(own)}",
            *self.named(model).laws(model),
            f"reward = {' + '.join(reward) or 0}, and {self['bonus'][0]:.4g} more at an ending",
            *self.endings(model),
            *(
                f"{names[i]} is clipped to {numbers([self['low'][i], self['high'][i]])}"
                for i in self.clipped
            ),
        ]

    def named(self, model: SymbolicDynamics) -> Walker:
        """The `physics`, with the names that its joints have in the observation."""
        joints = self.arrangement.entries[3:][: len(self.walker.parents)]
        return replace(self.physics, names=tuple(model.state_names[i] for i in joints))

    def step(self, algebra: Algebra, spec: Spec, p: Parameters, x: Any, u: Any) -> Any:
        n, (entries, signs) = self.size, self.arrangement
        m = (p["reward"].shape[0] - 2) // 3 - n
        inner, u, draws = self.walker.spec(spec.dt, m), u[:m], u[m:] if self.noisy else None
        legs = self.walker.equation(inner)
        if not isinstance(algebra, Generator):
            legs.unrolled(algebra, {}, 1)
        whole = [
            x[i] + (x[n + self.clipped.index(i)] if i in self.clipped else 0) for i in range(n)
        ]
        start = column(
            *(s * whole[i] if i >= 0 else 0 for i, s in zip(entries, signs, strict=True))
        )
        state = algebra.array(inner.outputs)
        state[: inner.states] = start
        legs.advance(algebra, state, algebra.array(m, value=u), p)
        after = column(*(signs[k] * state[k] for k in map(entries.index, range(n))))
        if draws is not None:
            after += p["noise"][:n] * p["scales"][:n] * draws[:n]
        seen, speed = clip(after, p["low"][:], p["high"][:]), (state[0] - start[0]) / p["dt"].value
        reward = casadi.dot(p["reward"][:], reward_terms(column, speed, seen, u, casadi.fabs))
        if draws is not None:
            reward += p["noise"][n] * p["scales"][n] * draws[n]
        spread = p["error"][0] * casadi.sqrt(casadi.sumsqr(seen - x[:n]) + 1e-20)
        signals = self.signals(algebra, p, seen, spread, 0, p["bonus"][:], reward)
        return column(seen, *((after - seen)[i] for i in self.clipped), signals)

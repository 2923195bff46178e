"""The step of a neural state-space model: a linear model with a network beside it."""

from dataclasses import dataclass
from typing import Any

from neuroenvs.mechanics.transition import Transition
from neuroenvs.symbolic.code import Algebra
from neuroenvs.symbolic.equation import Parameters


@dataclass(frozen=True)
class Recurrence(Transition):
    """[y, h]' = [y, h] + network(angles, y, u, past actions, h), between "low" and "high".

    y holds the measured entries and h the hidden ones. A state stores h as its distance from the
    linear "guess" that the bare state gives, in units of that guess's "doubt". If the velocities
    are `derived`, y is the positions, and a velocity is its position's rate over the last step.
    """

    derived: bool = False

    def step(self, algebra: Algebra, p: Parameters, x: Any, u: Any) -> Any:
        spec, space = self.spec, self.spec.space
        y = x[space.positions if self.derived else space.bare]
        held = algebra.join(u, x[space.past_actions])

        def guess(bare: Any) -> Any:
            return algebra.layer(p["guess.weights"], bare, p["guess.bias"])[:]

        hidden = [guess(x[space.bare]) + p["doubt"][:] * x[space.latents]] if spec.latent else []
        inputs = algebra.join(*(x[i : i + 1] for i in spec.angles), y, held, *hidden)
        after = algebra.join(y, *hidden) + self.network(algebra, inputs, p)
        after, seen = algebra.clip(after, p["low"][:], p["high"][:]), y.shape[0]
        rates = [(after[:seen] - y) / spec.dt] if self.derived else []
        bare = algebra.join(after[:seen], *rates)
        latents = [(after[seen:] - guess(bare)) / p["doubt"][:]] if spec.latent else []
        return algebra.join(bare, held[: space.past], *latents)

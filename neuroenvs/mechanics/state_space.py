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

    If it is `levelled`, the network sees y less a level that is constant within a run. The state
    ends with that level's distance from `resting_level`, in units of the third row of "levels".
    """

    derived: bool = False
    levelled: bool = False

    def step(self, algebra: Algebra, p: Parameters, x: Any, u: Any) -> Any:
        if not self.levelled:
            return self._deviation(algebra, p, x, u)
        seen = self.spec.coordinates if self.derived else self.spec.bare
        centre, width, doubt = (p["levels"][k * seen : (k + 1) * seen] for k in range(3))
        end = self.spec.states - seen
        level = resting_level(x[:seen], centre, width) + doubt * x[end:]
        after = self._deviation(algebra, p, algebra.join(x[:seen] - level, x[seen:end]), u)
        y = after[:seen] + level
        return algebra.join(y, after[seen:], (level - resting_level(y, centre, width)) / doubt)

    def _deviation(self, algebra: Algebra, p: Parameters, x: Any, u: Any) -> Any:
        """The step of all but the levels."""
        spec, space = self.spec, self.spec.space
        y, own = x[space.positions if self.derived else space.bare], x[space.latents.start :]
        held, any_hidden = (
            algebra.join(u, x[space.past_actions]),
            spec.latent > self.levelled * y.shape[0],
        )

        def guess(bare: Any) -> Any:
            return algebra.layer(p["guess.weights"], bare, p["guess.bias"])[:]

        hidden = [guess(x[space.bare]) + p["doubt"][:] * own] if any_hidden else []
        inputs = algebra.join(*(x[i : i + 1] for i in spec.angles), y, held, *hidden)
        after = algebra.join(y, *hidden) + self.network(algebra, inputs, p)
        after, seen = algebra.clip(after, p["low"][:], p["high"][:]), y.shape[0]
        rates = [(after[:seen] - y) / spec.dt] if self.derived else []
        bare = algebra.join(after[:seen], *rates)
        latents = [(after[seen:] - guess(bare)) / p["doubt"][:]] if any_hidden else []
        return algebra.join(bare, held[: space.past], *latents)


def resting_level(y: Any, centre: Any, width: Any) -> Any:
    """The likeliest level given one reading: that reading if it could be one, or else the usual."""
    distance = (y - centre) / width
    square = distance * distance
    return centre + width * distance / (1 + square * square)

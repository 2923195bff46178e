"""Generated joints that each mix three or more parts, with sensor noise and a delay.

They are simulated apart from the package. `Mix.twin` is the same plant in the package's parts.
"""

from dataclasses import dataclass, replace

import numpy as np

from neuroenvs import Spec, Twin
from neuroenvs.models.bodies.term_sum import TermSum
from neuroenvs.models.bodies.terms import Term
from neuroenvs.models.part import kinds
from neuroenvs.twins.card import Card
from neuroenvs.twins.posterior import Posterior, square_root
from tests.hidden_plants import delayed
from tests.plants import Plant, ode

DT, WIDTH = 0.02, 0.02  # The second is the speed over which dry friction turns round.
GROUPS = (
    ("lag", "saturated-lag", "curved-lag"),
    ("dry", "dahl", "drag"),
    ("elastic", "backlash"),
    ("hardening",),
    ("wall",),
)
"""A plant has at most one part of each group."""
_ODDS = (0.75, 0.85, 0.4, 0.6, 0.15)


def _clip(x, low, high, width):
    return (low + high + np.hypot(x - low, width) - np.hypot(x - high, width)) / 2


@dataclass(frozen=True)
class Mix:
    """A pendulum if it `turns`, or else a sprung mass, with the constants of each of its parts."""

    turns: bool
    stiffness: float
    viscous: float
    gain: float
    delay: int
    parts: dict
    noise: float = 0.003

    @classmethod
    def random(cls, rng, names=None):
        """With these parts, or with three or more."""
        while names is None:
            found = [
                str(rng.choice(g)) for g, p in zip(GROUPS, _ODDS, strict=True) if rng.random() < p
            ]
            names = found if len(found) >= 3 else None
        k, u = rng.uniform(15, 50), rng.uniform
        lag, spring = (
            {"time_constant": u(0.05, 0.25)},
            {"inertia": u(0.5, 1.5), "stiffness": u(60, 150)},
        )
        spring |= {"damping": u(0.3, 1), "viscous": u(0.8, 2)}
        constants = {
            "lag": lag,
            "saturated-lag": lag | {"low": -u(0.4, 0.7), "high": u(0.4, 0.7), "rounding": 0.05},
            "curved-lag": lag | {"bend": u(0.3, 0.8), "reverse": u(0.3, 1), "size": 0.5},
            "dry": k * u(0.02, 0.08),
            "dahl": {"level": k * u(0.04, 0.12), "slip": u(0.03, 0.15)},
            "drag": u(0.2, 0.8),
            "elastic": spring,
            "backlash": spring | {"play": u(0.03, 0.1)},
            "hardening": k * u(0.1, 0.4),
            "wall": (-u(0.2, 0.4), u(0.4, 0.8)),
        }
        own = {name: constants[name] for name in names}
        sizes = k, u(1.5, 3), k * u(0.5, 0.8), int(rng.integers(1, 4))
        return cls(bool(rng.random() < 0.5), *sizes, own, u(0.002, 0.01))

    def _rate(self, q, v, a, z, p, w, u):
        """a is the lagging action, z the share of Dahl's force, and p and w the load's motion."""
        parts, force = self.parts, -self.stiffness * (np.sin(q) if self.turns else q)
        lag = next((parts[name] for name in GROUPS[0] if name in parts), {})
        wanted = _clip(u, lag["low"], lag["high"], lag["rounding"]) if "low" in lag else u
        acting, lagging = (a, (wanted - a) / lag["time_constant"]) if lag else (u, 0 * a)
        if "bend" in lag:
            square = np.where(a > 0, 1, -lag["reverse"]) * a**2
            acting = (1 - lag["bend"]) * a + lag["bend"] * square / lag["size"]
        force += self.gain * acting - self.viscous * v - parts.get("drag", 0) * np.abs(v) * v
        force -= parts.get("dry", 0) * v / np.hypot(v, WIDTH) + 4 * parts.get("hardening", 0) * q**3
        dahl, slipping, load = parts.get("dahl"), 0 * z, 0 * w
        if dahl:
            force, slipping = force - dahl["level"] * z, (v - np.abs(v) * z) / dahl["slip"]
        if c := parts.get("elastic") or parts.get("backlash"):
            play = c.get("play", 0)
            pull = c["stiffness"] * (p - q - _clip(p - q, -play, play, 0.05 * play))
            pull += c["damping"] * (w - v)
            force, load = force + pull, -(pull + c["viscous"] * w) / c["inertia"]
        return v, force, lagging, slipping, w, load

    @property
    def plant(self):
        """Its logs have the position alone."""
        count = 16 if "wall" in self.parts else 4
        substep = ode(self._rate, DT / count, 1)

        def step(x, u):
            for _ in range(count):
                x = substep(x, u)
                if "wall" in self.parts:
                    (wall, bounce), hit = self.parts["wall"], x[:, 0] < self.parts["wall"][0]
                    x[hit, 0] = wall + bounce * (wall - x[hit, 0])
                    x[hit & (x[:, 1] < 0), 1] *= -bounce
            return x

        late, angles = delayed(step, 6, self.delay), (0,) * self.turns
        return Plant(late, 6 + self.delay, 1, np.ones(1), angles, DT, 1500, noise=self.noise)

    def twin(self, data):
        """With the true values, a card for the data, and a posterior that is only the prior."""
        parts, along = self.parts, (1,)
        terms = {
            Term("mass", "1", (0,)): 1.0,
            Term("potential", "cos" if self.turns else "z^2", along): self.stiffness
            * (-1 if self.turns else 0.5),
            Term("potential", "z^4", along): parts.get("hardening", 0),
            Term("friction", "viscous", along): self.viscous,
            Term("friction", "drag", along): parts.get("drag", 0),
            Term("friction", "dry", along, width=WIDTH): parts.get("dry", 0),
            Term("input", "1", along, self.delay): self.gain,
        }
        if "wall" in parts:
            wall, bounce = parts["wall"]
            terms |= {Term("gap", "z", along): 1.0, Term("gap", "1", (0,)): -wall}
            terms[Term("inelasticity", "1", (0,))] = 1 - bounce
        elements = [
            kinds()[name.replace("backlash", "elastic")](entry=self.delay * ("lag" in name)).given(
                [0.1, 1.0] if name in GROUPS[2] else 0.5, **own
            )
            for name, own in parts.items()
            if isinstance(own, dict)
        ]
        spec = Spec(2 + self.delay, 1, DT, 1, (0,) * self.turns, int("wall" in parts))
        body = TermSum.of(terms, [*terms.values()]).trimmed()
        twin = Twin(spec, body, tolerance=1e-6, card=Card(source=data.source)).with_attached(
            elements
        )
        states, names = np.concatenate(data.states), [p for p in twin.physical if p.deviation]
        card = Card(
            "contact" if "wall" in parts else "lagrangian",
            source=data.source,
            state_range=np.stack([states.min(axis=0), states.max(axis=0)]),
            action_range=np.array([[-1.0], [1.0]]),
            starts=np.zeros((1, 2)),
            noise=self.noise * states.std(axis=0) * [1, 10],
            posterior=Posterior(tuple(p.name for p in names), square_root(twin.prior(names))),
        )
        return replace(twin, card=card)

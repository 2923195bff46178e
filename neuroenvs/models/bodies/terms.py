"""The building blocks of a Lagrangian twin. Each is multiplied by one learned coefficient.

A term looks at the mechanism along a *direction* w of small whole numbers, through z = w·q and
ż = w·v. Its force, if it has one, acts along w too. Each formula stands here and nowhere else.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import casadi

from neuroenvs.models.parameters import Dimension
from neuroenvs.symbolic.graph import Number

MASS, POTENTIAL, FRICTION, INPUT, GAP, INELASTICITY = (
    "mass",  # Adds shape(z) to M[i, j] and M[j, i], with i ≥ j.
    "potential",  # Adds shape(z) to V.
    "friction",  # A force of minus its law.
    "input",  # A force from entry i of the current action followed by the past ones.
    "gap",  # Adds shape(z) to the gap of contact pair i.
    "inelasticity",  # Subtracts from the restitution of contact pair i, which is otherwise 1.
)

POWERS: dict[str, Callable[[Number], Number]] = {
    "1": lambda z: 1 + 0 * z,
    "z": lambda z: z,
    "z^2": lambda z: z**2,
    "z^3": lambda z: z**3,
    "z^4": lambda z: z**4,
}
WAVES: dict[str, Callable[[Number], Number]] = {"cos": casadi.cos, "sin": casadi.sin}
SHAPES = POWERS | WAVES


class Friction(NamedTuple):
    """A law of friction, which the fit offers at every joint with a coefficient of at least 0.

    Attributes:
        law: The resisting force, as a function of z, ż and a width. Scaling all three by one
            factor must scale it by a power of that, so that it holds in any unit of length.
        penalties: For each width to offer, as a share of the joint's RMS speed, the factor by
            which the term must beat one with penalty 1 to be chosen.
        dimension: That of its coefficient.
    """

    law: Callable[[Number, Number, Number], Number]
    penalties: Mapping[float, float]
    dimension: Dimension = Dimension(force=1)


FRICTIONS = {
    "viscous": Friction(lambda z, speed, width: speed, {0.0: 1.0}, Dimension(1, -1, time=1)),
    "drag": Friction(
        lambda z, speed, width: casadi.fabs(speed) * speed, {0.0: 1.3}, Dimension(1, -2, time=2)
    ),
    "dry": Friction(
        lambda z, speed, width: speed / casadi.sqrt(speed**2 + width**2),
        {0.003: 1.3, 0.015: 1.1, 0.08: 1.5},
    ),
}

SHAPES_OF = {
    MASS: (*SHAPES,),
    POTENTIAL: (*SHAPES,)[1:],
    FRICTION: (*FRICTIONS,),
    INPUT: ("1",),
    GAP: ("1", "z"),
    INELASTICITY: ("1",),
}


class Term(NamedTuple):
    """One term. What its kind does not use is zero. Only dry friction has a width."""

    kind: str
    shape: str
    direction: tuple[int, ...]
    i: int = 0
    j: int = 0
    width: float = 0.0

    @property
    def one_sided(self) -> bool:
        """Whether a negative coefficient would let a twin gain energy of its own, or run away."""
        return self.kind in (INELASTICITY, FRICTION) or self.shape == "z^4"

    @property
    def is_inertia(self) -> bool:
        """Whether this is a constant on the diagonal of M. Every twin has these."""
        return self.kind == MASS and self.shape == "1" and self.i == self.j

    @property
    def repeats(self) -> bool:
        """Whether its force is the same after a whole turn of z."""
        z, speed, width = casadi.vertsplit(casadi.SX.sym("symbol", 3))
        if self.kind == FRICTION:
            return not casadi.depends_on(FRICTIONS[self.shape].law(z, speed, width), z)
        return self.shape in (*WAVES, "1") or (self.kind, self.shape) == (POTENTIAL, "z")

    @property
    def dimension(self) -> Dimension:
        """That of its coefficient."""
        if self.kind == FRICTION:
            return FRICTIONS[self.shape].dimension
        power = [*POWERS].index(self.shape) if self.shape in POWERS else 0
        return {
            MASS: Dimension(1, -1 - power, time=2),
            POTENTIAL: Dimension(1, 1 - power if power else 0),
            INPUT: Dimension(1, action=-1),
            GAP: Dimension(length=1 - power),
        }.get(self.kind, Dimension())

    def name(self, joints: Sequence[str], action: str) -> str:
        """That of its coefficient, given those of the joints and of any action that it reads."""
        weights = self.direction
        parts = (
            f"{w:+d}*{joints[i]}".replace("1*", "", abs(w) == 1) for i, w in enumerate(weights) if w
        )
        along = "".join(parts).removeprefix("+")
        whole = along if sum(map(abs, weights)) == 1 else f"({along})"
        shape = f"{self.shape}({along})" if self.shape in WAVES else self.shape.replace("z", whole)
        varied = f",{shape}" * (shape != "1")
        if self.kind == MASS:
            return f"mass[{','.join(joints[i] for i in sorted({self.i, self.j}))}{varied}]"
        if self.kind == INPUT:
            return f"gain[{along},{action}]"
        if self.kind == FRICTION:
            return f"{self.shape}[{along}]"
        return f"{self.kind}[{shape if self.kind == POTENTIAL else f'{self.i + 1}{varied}'}]"

"""The building blocks of a Lagrangian twin. Each is multiplied by one learned coefficient.

A term looks at the mechanism along a *direction* w of small whole numbers, through z = w·q and
ż = w·v. Its force, if it has one, acts along w too.
"""

from typing import Any, NamedTuple, Self

from neuroenvs import arrays
from neuroenvs.dynamics import Spec

MASS, POTENTIAL, FRICTION, INPUT, GAP, LOSS = KINDS = (
    "mass",  # Adds shape(z) to M[i, j] and M[j, i], with i ≥ j.
    "potential",  # Adds shape(z) to V.
    "friction",  # A force −shape(ż).
    "input",  # A force from entry i of the current action followed by the past ones.
    "gap",  # Adds shape(z) to the gap of contact pair i.
    "loss",  # Subtracts from the restitution of contact pair i, which is otherwise 1.
)
SHAPES = (
    *("1", "z", "z^2", "z^3", "z^4", "cos", "sin"),
    "viscous",  # ż
    "drag",  # |ż| ż
    "dry",  # ż / √(ż² + width²)
)
_ALLOWED = {
    MASS: SHAPES[:7],
    POTENTIAL: SHAPES[1:7],
    FRICTION: SHAPES[7:],
    INPUT: SHAPES[:1],
    GAP: SHAPES[:2],
    LOSS: SHAPES[:1],
}


class Term(NamedTuple):
    """One term. What its kind does not use is zero."""

    kind: str
    shape: str
    direction: tuple[int, ...]
    i: int = 0
    j: int = 0
    width: float = 0.0

    @classmethod
    def checked(cls, fields: list[Any], spec: Spec) -> Self:
        """A term from a file. Every index is checked, since the kernel checks no bounds."""
        kind, shape, direction, i, j, width = fields
        held = spec.actions + spec.states - spec.bare
        sizes = {MASS: spec.coordinates, INPUT: held, GAP: spec.signals, LOSS: spec.signals}
        return cls(
            arrays.choice("kind", kind, KINDS),
            arrays.choice("shape", shape, _ALLOWED[kind]),
            tuple(int(w) for w in arrays.vector("direction", direction, spec.coordinates)),
            arrays.count("i", i, 0, sizes.get(kind, 1) - 1),
            arrays.count("j", j, 0, i),
            arrays.between("width", width, 0.0),
        )

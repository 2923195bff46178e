"""Common kinds of mechanism, as other prices for the same terms.

A real recording covers little of the state space, and many sums of terms fit it about equally
well. If the few terms of a planar chain do, they are the ones to trust away from the data.
"""

from itertools import combinations, combinations_with_replacement, product
from typing import NamedTuple

from neuroenvs.dynamics import Spec
from neuroenvs.training.dictionary import Direction, axis, difference
from neuroenvs.twins.terms import FRICTION, INPUT, MASS, POTENTIAL, Term

_CORE = 0.1  # The price of a term that every mechanism of the family has.
_FOREIGN = 6.0  # The factor on the price of a term that the family does not have.


class Family(NamedTuple):
    """The price of every term, and the `core` that a first guess always has."""

    prices: dict[Term, float]
    core: set[Term]


def families(spec: Spec, prices: dict[Term, float]) -> list[Family]:
    """Chains in absolute and in relative angles, if every position is an angle. Then any sum."""
    n = spec.coordinates
    axes = {axis(n, i) for i in range(n)}
    hinges = {difference(n, i, i + 1) for i in range(n - 1)}

    def chain(core: set[Term], joints: set[Direction], bearings: set[Direction]) -> Family:
        frictions = (
            product(bearings, ("viscous", "dry")) if n <= 6 else product(joints, ["viscous"])
        )
        for w, shape in frictions:
            core.add(
                min((t for t in prices if t[:3] == (FRICTION, shape, w)), key=prices.__getitem__)
            )
        if spec.actions == n:
            core |= {Term(INPUT, "1", axis(n, i), i) for i in range(n)} & prices.keys()
        factors = {term: 1 if _fits(term, joints, spec) else _FOREIGN for term in prices}
        return Family({t: _CORE if t in core else p * factors[t] for t, p in prices.items()}, core)

    found = []
    if 1 < n == len(spec.angles):
        found.append(chain(_absolute(n), axes | hinges, {axis(n, 0), *hinges}))
    if found and n <= 6:
        found.append(chain(_relative(n), axes, axes))
    return [*found, Family(prices, set())]


def _fits(term: Term, joints: set[Direction], spec: Spec) -> bool:
    """Whether the term is friction at a joint, or a motor that acts on its own one."""
    n = spec.coordinates
    if term.kind == INPUT and spec.actions == n:
        motor = term.i % n
        return bool(
            term.direction[motor] or (motor and len(joints) > n and term.direction[motor - 1])
        )
    return term.kind in (FRICTION, INPUT) and term.direction in joints


def _absolute(n: int) -> set[Term]:
    terms = {Term(MASS, "1", axis(n), i, i) for i in range(n)}
    terms |= {Term(MASS, "cos", difference(n, j, i), i, j) for j, i in combinations(range(n), 2)}
    return terms | {Term(POTENTIAL, "cos", axis(n, i)) for i in range(n)}


def _relative(n: int) -> set[Term]:
    entries = list(combinations_with_replacement(range(n), 2))
    terms = {Term(MASS, "1", axis(n), i, j) for j, i in entries}
    for a, b in combinations(range(n), 2):  # The coupling of links a and b.
        bend = axis(n, *range(a + 1, b + 1))
        terms |= {Term(MASS, "cos", bend, i, j) for j, i in entries if j <= a and i <= b}
    return terms | {Term(POTENTIAL, "cos", axis(n, *range(i + 1))) for i in range(n)}

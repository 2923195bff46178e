"""Priors for planar chains, which lower the sparsity penalties of the terms that a chain has.

A real recording covers little of the state space, and many sums of terms fit it about equally
well. If the few terms of a planar chain do, they are the ones to trust away from the data.
"""

from itertools import combinations, combinations_with_replacement, product
from typing import NamedTuple

from neuroenvs.identification.terms.candidates import (
    CHAINS_UP_TO,
    Direction,
    Penalties,
    axis,
    difference,
)
from neuroenvs.models.bodies.terms import FRICTION, INPUT, MASS, POTENTIAL, Term
from neuroenvs.spaces import Spec

_CORE_PENALTY = 0.1  # Of a term that every mechanism of a prior's kind has.
_FOREIGN_PENALTY = 6.0  # The factor for a term that none of them has.


class Prior(NamedTuple):
    """The penalty of every term, and the `core` that a first guess always has."""

    penalties: Penalties
    core: set[Term]


def priors(spec: Spec, penalties: Penalties) -> list[Prior]:
    """Chains in absolute and in relative angles, if every position is an angle. Then any sum."""
    n = spec.coordinates
    axes = {axis(n, i) for i in range(n)}
    hinges = {difference(n, i, i + 1) for i in range(n - 1)}

    def chain(core: set[Term], joints: set[Direction], bearings: set[Direction]) -> Prior:
        frictions = (
            product(bearings, ("viscous", "dry"))
            if n <= CHAINS_UP_TO
            else product(joints, ["viscous"])
        )
        for w, shape in frictions:
            core.add(
                min(
                    (t for t in penalties if t[:3] == (FRICTION, shape, w)),
                    key=penalties.__getitem__,
                )
            )
        if spec.actions == n:
            core |= {Term(INPUT, "1", axis(n, i), i) for i in range(n)} & penalties.keys()
        factors = {term: 1 if _fits(term, joints, spec) else _FOREIGN_PENALTY for term in penalties}
        return Prior(
            {t: _CORE_PENALTY if t in core else p * factors[t] for t, p in penalties.items()},
            core,
        )

    found = []
    if 1 < n == len(spec.angles):
        found.append(chain(_absolute(n), axes | hinges, {axis(n, 0), *hinges}))
    if found and n <= CHAINS_UP_TO:
        found.append(chain(_relative(n), axes, axes))
    return [*found, Prior(penalties, set())]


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

"""The terms that a Lagrangian twin may choose from. They depend on no particular mechanism.

Each has a price, by which its gain is divided. So when the data cannot tell two terms apart, as
with cos z and z² in a small swing, the one that extrapolates better is chosen.
"""

from itertools import combinations, combinations_with_replacement, product

import numpy as np

from neuroenvs.data.trajectories import Trajectories
from neuroenvs.data.windows import MEMORY
from neuroenvs.dynamics import Spec
from neuroenvs.twins.network import spread
from neuroenvs.twins.terms import FRICTION, GAP, INPUT, LOSS, MASS, POTENTIAL, Term

Direction = tuple[int, ...]
BASIC = 1.25
"""Terms up to this price take part in the first guess."""

_DRY_WIDTHS = {0.003: 1.3, 0.015: 1.1, 0.08: 1.5}  # Of the RMS speed, with their prices.


def axis(n: int, *indices: int) -> Direction:
    """The direction that sums the given coordinates."""
    return tuple(indices.count(i) for i in range(n))


def difference(n: int, i: int, j: int) -> Direction:
    """The direction of coordinate j minus coordinate i."""
    return tuple((k == j) - (k == i) for k in range(n))


def dictionary(spec: Spec, data: Trajectories) -> dict[Term, float]:
    """Every candidate term, with its price."""
    n, (states, actions, _) = spec.coordinates, data.transitions()
    terms = _masses(spec)
    for w, price in joints(n).items():
        turns = _turns(spec, w)
        if turns:
            terms[Term(POTENTIAL, "cos", w)], terms[Term(POTENTIAL, "sin", w)] = price, 1.1 * price
        powers = (2.0, 1.2, 4.0, 4.0) if turns else (1.0, 1.1, 2.0, 2.0)
        for shape, factor in zip(("z", "z^2", "z^3", "z^4"), powers, strict=True):
            terms[Term(POTENTIAL, shape, w)] = factor * price
        terms[Term(FRICTION, "viscous", w)], terms[Term(FRICTION, "drag", w)] = price, 1.3 * price
        speed = float(np.sqrt(np.mean(np.square(states[:, n:] @ w)))) or 1.0
        for width, factor in _DRY_WIDTHS.items():
            terms[Term(FRICTION, "dry", w, width=width * speed)] = factor * price
    if n <= 4:
        for w, price in _waves(spec).items():
            terms.setdefault(Term(POTENTIAL, "cos", w), 2 * price)
            terms.setdefault(Term(POTENTIAL, "sin", w), 2 * price)

    # A constant action cannot be told from a constant force, nor a delay be seen in short episodes.
    varied = np.flatnonzero(spread(actions) == actions.std(axis=0)).tolist()
    lags = min(
        MEMORY if n * spec.actions <= 16 else 2, int(np.median([len(u) for u in data.actions])) // 4
    )
    for i, action, lag in product(range(n), varied, range(lags + 1)):
        terms[Term(INPUT, "1", axis(n, i), lag * spec.actions + action)] = (
            1.1 + 0.015 * lag if lag else 1.0
        )
    return terms


def contact_terms(spec: Spec) -> dict[Term, float]:
    """The candidates for each pair's gap and restitution."""
    n, terms = spec.coordinates, {}
    for pair in range(spec.signals):
        terms[Term(LOSS, "1", axis(n), pair)] = terms[Term(GAP, "1", axis(n), pair)] = 1.0
        terms |= {Term(GAP, "z", axis(n, i), pair): 1.5 for i in range(n)}
    return terms


def joints(n: int) -> dict[Direction, float]:
    """Single coordinates, and what turns absolute angles into relative ones and back."""
    directions = {axis(n, *range(last + 1)): 1.02 for last in range(1, n if n <= 6 else 0)}
    if n <= 4:
        directions |= {difference(n, i, j): 1.3 for i, j in combinations(range(n), 2)}
    directions |= {difference(n, i, i + 1): 1.02 for i in range(n - 1)}
    return directions | {axis(n, i): 1.0 for i in range(n)}


def _turns(spec: Spec, direction: Direction) -> bool:
    return all(i in spec.angles for i, weight in enumerate(direction) if weight)


def _waves(spec: Spec) -> dict[Direction, float]:
    """The directions along which any entry of the mass matrix may be periodic."""
    n, directions = spec.coordinates, dict[Direction, float]()
    if n <= 3:
        signs = (w for w in product((-1, 0, 1), repeat=n) if any(w) and w[::-1] > axis(n))
        directions |= dict.fromkeys(signs, 1.5)
    if n <= 4:
        directions |= {axis(n, i, i): 1.25 for i in range(n)}
        directions |= {difference(n, i, j): 1.0 for i, j in combinations(range(n), 2)}
    if n <= 6:
        directions |= {axis(n, *range(i, j)): 1.0 for i, j in combinations(range(n + 1), 2)}
    return {w: price for w, price in directions.items() if _turns(spec, w)}


def _masses(spec: Spec) -> dict[Term, float]:
    n, terms, waves = spec.coordinates, {}, _waves(spec)
    lengths = [k for k in range(n if n <= 4 else 0) if k not in spec.angles]
    for j, i in combinations_with_replacement(range(n), 2):
        terms[Term(MASS, "1", axis(n), i, j)] = 1.0
        between = {difference(n, j, i): 1.0} if i != j and {i, j} <= set(spec.angles) else {}
        for w, price in (waves | between).items():
            # An inertia that depends on its own coordinate is rare, and imitates other terms.
            price *= 3.0 if i == j and w[i] else 1.0
            terms[Term(MASS, "cos", w, i, j)] = price
            terms[Term(MASS, "sin", w, i, j)] = 1.2 * price
        for k, shape in product(lengths, ("z", "z^2")):
            terms[Term(MASS, shape, axis(n, k), i, j)] = 4.0 if i == j == k else 2.0
    return terms

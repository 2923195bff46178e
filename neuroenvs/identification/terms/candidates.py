"""The terms that a Lagrangian twin may choose from. They depend on no particular mechanism.

Each has a sparsity penalty, by which its gain is divided. So when the data cannot tell two terms
apart, as with cos z and z² in a small swing, the one that extrapolates better is chosen.
"""

from itertools import combinations, combinations_with_replacement, product
from typing import TypeAlias

import numpy as np

from neuroenvs.arrays import spread
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.data.windows import MEMORY
from neuroenvs.models.bodies.terms import (
    FRICTION,
    FRICTIONS,
    GAP,
    INELASTICITY,
    INPUT,
    MASS,
    POTENTIAL,
    POWERS,
    Term,
)
from neuroenvs.spaces import Spec, StateSpace

_ALL_WAVES_UP_TO = 3  # Coordinates, for waves of every sum and difference of angles.
_ALL_PAIRS_UP_TO = 4  # For differences of any two, and for masses that vary in lengths.
CHAINS_UP_TO = 6  # Coordinates, for sums along a chain, as relative angles need.
_ALL_LAGS_UP_TO = 16  # Coordinates times actions. Past it, only `few_lags` are offered.
_FEW_LAGS = 2  # Steps.
_STEPS_PER_LAG = 4  # A usual episode must be this many times as long as a delay.
_CHAIN_PENALTY = 1.02  # Along a sum or a difference of neighbours.
_PAIR_PENALTY = 1.3  # Along a difference of other coordinates.
_DOUBLE_ANGLE_PENALTY = 1.25
_MIXED_WAVE_PENALTY = 1.5  # Along any other sum of angles.
_WAVE_POTENTIAL_PENALTY = 2.0  # Of a potential along no joint.
_SINE_PENALTIES = (1.1, 1.2)  # Over a cosine's, in V and in M.
_ANGLE_POWER_PENALTIES = (2.0, 1.2, 4.0, 4.0)  # Of z to z⁴ in V.
_LENGTH_POWER_PENALTIES = (1.0, 1.1, 2.0, 2.0)
_OWN_WAVE_PENALTY = 3.0  # An inertia that depends on its own angle imitates other terms.
_LENGTH_MASS_PENALTIES = (2.0, 4.0)  # On another length, and on its own.
_DELAY_PENALTIES = (1.1, 0.015)  # Of any delay, and for each step of it.
_NORMAL_PENALTY = 1.5  # Of another entry in a gap's normal.

Direction: TypeAlias = tuple[int, ...]
Penalties: TypeAlias = dict[Term, float]


def axis(n: int, *indices: int) -> Direction:
    """The direction that sums the given coordinates."""
    return tuple(indices.count(i) for i in range(n))


def difference(n: int, i: int, j: int) -> Direction:
    """The direction of coordinate j minus coordinate i."""
    return tuple((k == j) - (k == i) for k in range(n))


def candidates(spec: Spec, data: Trajectories) -> Penalties:
    """Every term for the motion between contacts."""
    n, (states, actions, _) = spec.coordinates, data.transitions()
    terms = _masses(spec)
    for w, penalty in joints(spec.space).items():
        if turns := _turns(spec, w):
            terms[Term(POTENTIAL, "cos", w)] = penalty
            terms[Term(POTENTIAL, "sin", w)] = _SINE_PENALTIES[0] * penalty
        powers = _ANGLE_POWER_PENALTIES if turns else _LENGTH_POWER_PENALTIES
        for shape, factor in zip([*POWERS][1:], powers, strict=True):
            terms[Term(POTENTIAL, shape, w)] = factor * penalty
        speed = float(np.sqrt(np.mean(np.square(states[:, spec.space.velocities] @ w)))) or 1.0
        for shape, friction in FRICTIONS.items():
            for width, factor in friction.penalties.items():
                terms[Term(FRICTION, shape, w, width=width * speed)] = factor * penalty
    if n <= _ALL_PAIRS_UP_TO:
        for (w, penalty), shape in product(_waves(spec).items(), ("cos", "sin")):
            terms.setdefault(Term(POTENTIAL, shape, w), _WAVE_POTENTIAL_PENALTY * penalty)

    # A constant action cannot be told from a constant force, nor a delay be seen in short episodes.
    varied = np.flatnonzero(spread(actions) == actions.std(axis=0)).tolist()
    lags = MEMORY if n * spec.actions <= _ALL_LAGS_UP_TO else _FEW_LAGS
    lags = min(lags, int(np.median([len(u) for u in data.actions])) // _STEPS_PER_LAG)
    for i, action, lag in product(range(n), varied, range(lags + 1)):
        penalty = _DELAY_PENALTIES[0] + _DELAY_PENALTIES[1] * lag if lag else 1.0
        terms[Term(INPUT, "1", axis(n, i), lag * spec.actions + action)] = penalty
    return terms


def contact_candidates(spec: Spec) -> Penalties:
    """The candidates for each pair's gap and restitution."""
    n, terms = spec.coordinates, {}
    for pair in range(spec.signals):
        terms[Term(INELASTICITY, "1", axis(n), pair)] = terms[Term(GAP, "1", axis(n), pair)] = 1.0
        terms |= {Term(GAP, "z", axis(n, i), pair): _NORMAL_PENALTY for i in range(n)}
    return terms


def joints(space: StateSpace) -> dict[Direction, float]:
    """Single coordinates, and what turns absolute ones into relative ones and back.

    No direction adds an angle to a length, since that sum would depend on the length's unit.
    """
    n = space.coordinates
    directions = {
        axis(n, *range(last + 1)): _CHAIN_PENALTY
        for last in range(1, n if n <= CHAINS_UP_TO else 0)
    }
    if n <= _ALL_PAIRS_UP_TO:
        directions |= {difference(n, i, j): _PAIR_PENALTY for i, j in combinations(range(n), 2)}
    directions |= {difference(n, i, i + 1): _CHAIN_PENALTY for i in range(n - 1)}
    directions |= {axis(n, i): 1.0 for i in range(n)}
    return {
        w: p
        for w, p in directions.items()
        if len({i in space.angles for i in np.flatnonzero(w)}) == 1
    }


def _turns(spec: Spec, direction: Direction) -> bool:
    return all(i in spec.angles for i, weight in enumerate(direction) if weight)


def _waves(spec: Spec) -> dict[Direction, float]:
    """The directions along which any entry of the mass matrix may be periodic."""
    n, directions = spec.coordinates, dict[Direction, float]()
    if n <= _ALL_WAVES_UP_TO:
        signs = (w for w in product((-1, 0, 1), repeat=n) if any(w) and w[::-1] > axis(n))
        directions |= dict.fromkeys(signs, _MIXED_WAVE_PENALTY)
    if n <= _ALL_PAIRS_UP_TO:
        directions |= {axis(n, i, i): _DOUBLE_ANGLE_PENALTY for i in range(n)}
        directions |= {difference(n, i, j): 1.0 for i, j in combinations(range(n), 2)}
    if n <= CHAINS_UP_TO:
        directions |= {axis(n, *range(i, j)): 1.0 for i, j in combinations(range(n + 1), 2)}
    return {w: penalty for w, penalty in directions.items() if _turns(spec, w)}


def _masses(spec: Spec) -> Penalties:
    n, terms, waves = spec.coordinates, {}, _waves(spec)
    lengths = [k for k in range(n if n <= _ALL_PAIRS_UP_TO else 0) if k not in spec.angles]
    for j, i in combinations_with_replacement(range(n), 2):
        terms[Term(MASS, "1", axis(n), i, j)] = 1.0
        between = {difference(n, j, i): 1.0} if i != j and {i, j} <= set(spec.angles) else {}
        for w, penalty in (waves | between).items():
            penalty *= _OWN_WAVE_PENALTY if i == j and w[i] else 1.0
            terms[Term(MASS, "cos", w, i, j)] = penalty
            terms[Term(MASS, "sin", w, i, j)] = _SINE_PENALTIES[1] * penalty
        for k, shape in product(lengths, ("z", "z^2")):
            terms[Term(MASS, shape, axis(n, k), i, j)] = _LENGTH_MASS_PENALTIES[i == j == k]
    return terms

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
from neuroenvs.identification.settings import SETTINGS
from neuroenvs.mechanics.terms import (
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
            terms[Term(POTENTIAL, "sin", w)] = SETTINGS.sine_penalties[0] * penalty
        powers = SETTINGS.angle_power_penalties if turns else SETTINGS.length_power_penalties
        for shape, factor in zip([*POWERS][1:], powers, strict=True):
            terms[Term(POTENTIAL, shape, w)] = factor * penalty
        speed = float(np.sqrt(np.mean(np.square(states[:, spec.space.velocities] @ w)))) or 1.0
        for shape, friction in FRICTIONS.items():
            for width, factor in friction.penalties.items():
                terms[Term(FRICTION, shape, w, width=width * speed)] = factor * penalty
    if n <= SETTINGS.all_pairs_up_to:
        for (w, penalty), shape in product(_waves(spec).items(), ("cos", "sin")):
            terms.setdefault(Term(POTENTIAL, shape, w), SETTINGS.wave_potential_penalty * penalty)

    # A constant action cannot be told from a constant force, nor a delay be seen in short episodes.
    varied = np.flatnonzero(spread(actions) == actions.std(axis=0)).tolist()
    lags = MEMORY if n * spec.actions <= SETTINGS.all_lags_up_to else SETTINGS.few_lags
    lags = min(lags, int(np.median([len(u) for u in data.actions])) // SETTINGS.steps_per_lag)
    for i, action, lag in product(range(n), varied, range(lags + 1)):
        penalty = SETTINGS.delay_penalties[0] + SETTINGS.delay_penalties[1] * lag if lag else 1.0
        terms[Term(INPUT, "1", axis(n, i), lag * spec.actions + action)] = penalty
    return terms


def contact_candidates(spec: Spec) -> Penalties:
    """The candidates for each pair's gap and restitution."""
    n, terms = spec.coordinates, {}
    for pair in range(spec.signals):
        terms[Term(INELASTICITY, "1", axis(n), pair)] = terms[Term(GAP, "1", axis(n), pair)] = 1.0
        terms |= {Term(GAP, "z", axis(n, i), pair): SETTINGS.normal_penalty for i in range(n)}
    return terms


def joints(space: StateSpace) -> dict[Direction, float]:
    """Single coordinates, and what turns absolute ones into relative ones and back.

    No direction adds an angle to a length, since that sum would depend on the length's unit.
    """
    n = space.coordinates
    directions = {
        axis(n, *range(last + 1)): SETTINGS.chain_penalty
        for last in range(1, n if n <= SETTINGS.chains_up_to else 0)
    }
    if n <= SETTINGS.all_pairs_up_to:
        directions |= {
            difference(n, i, j): SETTINGS.pair_penalty for i, j in combinations(range(n), 2)
        }
    directions |= {difference(n, i, i + 1): SETTINGS.chain_penalty for i in range(n - 1)}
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
    if n <= SETTINGS.all_waves_up_to:
        signs = (w for w in product((-1, 0, 1), repeat=n) if any(w) and w[::-1] > axis(n))
        directions |= dict.fromkeys(signs, SETTINGS.mixed_wave_penalty)
    if n <= SETTINGS.all_pairs_up_to:
        directions |= {axis(n, i, i): SETTINGS.double_angle_penalty for i in range(n)}
        directions |= {difference(n, i, j): 1.0 for i, j in combinations(range(n), 2)}
    if n <= SETTINGS.chains_up_to:
        directions |= {axis(n, *range(i, j)): 1.0 for i, j in combinations(range(n + 1), 2)}
    return {w: penalty for w, penalty in directions.items() if _turns(spec, w)}


def _masses(spec: Spec) -> Penalties:
    n, terms, waves = spec.coordinates, {}, _waves(spec)
    lengths = [k for k in range(n if n <= SETTINGS.all_pairs_up_to else 0) if k not in spec.angles]
    for j, i in combinations_with_replacement(range(n), 2):
        terms[Term(MASS, "1", axis(n), i, j)] = 1.0
        between = {difference(n, j, i): 1.0} if i != j and {i, j} <= set(spec.angles) else {}
        for w, penalty in (waves | between).items():
            penalty *= SETTINGS.own_wave_penalty if i == j and w[i] else 1.0
            terms[Term(MASS, "cos", w, i, j)] = penalty
            terms[Term(MASS, "sin", w, i, j)] = SETTINGS.sine_penalties[1] * penalty
        for k, shape in product(lengths, ("z", "z^2")):
            terms[Term(MASS, shape, axis(n, k), i, j)] = SETTINGS.length_mass_penalties[i == j == k]
    return terms

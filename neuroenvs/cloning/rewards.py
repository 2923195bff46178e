"""A physics clone's reward: a sum of a few plain terms, which holds outside the data too."""

import numpy as np

from neuroenvs.arrays import Array, spread

_FALL = 0.85  # The factor on the squared error, for one more term to be taken.
_EXACT = 1e-12  # Of the rewards' variance.
_REWEIGHTINGS = 3


def sparse_fit(terms: Array, rewards: Array) -> Array:
    """The weights of the terms, by forward selection that a few wrong rows do not sway.

    The first term is a constant, and is always taken.
    """
    sizes, weights = spread(terms), np.ones(len(rewards))
    terms = terms / sizes
    for _ in range(_REWEIGHTINGS):
        chosen = _selected(terms * weights[:, None], rewards * weights)
        found = np.zeros(len(sizes))
        found[chosen] = np.linalg.lstsq(terms[:, chosen] * weights[:, None], rewards * weights)[0]
        misses = np.abs(terms @ found - rewards)
        weights = 1 / np.hypot(1, misses / (3 * np.median(misses) + 1e-300))
    return found / sizes


def _selected(terms: Array, wanted: Array) -> list[int]:
    """Terms are added while one helps, and then any is dropped that the others make up for."""
    gram, effects, total = terms.T @ terms, terms.T @ wanted, float(wanted @ wanted)

    def left(own: list[int]) -> float:
        solution = np.linalg.lstsq(gram[np.ix_(own, own)], effects[own])[0]
        return float(total - effects[own] @ solution + _EXACT * total)

    chosen = [0]
    while left(more := min(([*chosen, k] for k in range(len(gram))), key=left)) < _FALL * left(
        chosen
    ):
        chosen = more
    for k in chosen[1:]:
        fewer = [own for own in chosen if own != k]
        chosen = fewer if left(chosen) > _FALL * left(fewer) else chosen
    return chosen

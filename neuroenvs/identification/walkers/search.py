"""The search for a planar creature's tree, and for its place in the observation."""

import functools
from collections.abc import Callable, Iterator
from itertools import islice, permutations, product
from typing import Any, NamedTuple

import numpy as np

from neuroenvs.arrays import Array, Integers
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.identification.walkers.momentum import FLYING, Equations, Joints, Path, solved
from neuroenvs.identification.walkers.observations import Pairs
from neuroenvs.models.bodies.observed import Arrangement
from neuroenvs.models.bodies.tree import MOST_JOINTS

_STEPS, _FEWEST_STEPS = 1000, 60
_HIGH = 0.4  # The share of the steps, with the highest base, among which flight is sought.
_ROUNDS = 3, 20  # The fewest and the most.
_CLEAR = 0.5  # The lead in score that ends them.
_TRUSTED = 6  # Steps for each link, that a later round grows its trees on.
_BEAM, _DESCENTS = 60, 20  # Trees that are kept as they grow, and that are then improved.
_LAGS = np.r_[0, 1 / np.arange(2, 11)]  # In steps.
_RIVALS, _TIE = 4, 0.3  # The most trees that are kept, and their distance from the best score.
_MISSED = 100.0  # Times a usual squared residual of flight.
_EXPLAINED = 0.15  # Of the base's changes of velocity, which flight may leave.
_GRAVITIES = 0.5, 50.0  # In m/s².
_MOST_BASES = 30  # Choices of the base's entries that are tried.


class Flight(NamedTuple):
    """What flight tells. The `moments` cₖ, as rows of x and z, explain the `flying` steps.

    A lower `score` is better. It is `plausible` if little is left, and gravity is that of a planet.
    """

    arrangement: Arrangement
    parents: tuple[int, ...]
    moments: Array
    gravity: float
    flying: Integers
    score: float
    plausible: bool


def flights(data: Trajectories, pairs: Pairs, rng: np.random.Generator) -> list[Flight]:
    """The trees that explain flight about equally well, the best first, or none.

    They are for the first choice of the base's entries that has any. While some tie, the search
    goes on, since the right tree mostly stands out.
    """
    places = range(len(pairs.positions))
    bases = (
        [(-1, *own) for own in permutations(places, 2)] if pairs.others else permutations(places, 3)
    )
    for base in sorted(bases, key=lambda base: (max(base), base))[:_MOST_BASES]:
        searches = (_flights(data, pairs, base, mirror, rng) for mirror in (1, -1))
        tied = list[Flight]()
        for k, (own, mirrored) in enumerate(islice(zip(*searches, strict=True), _ROUNDS[1]), 1):
            found = sorted(
                (each for each in own + mirrored if each.plausible), key=lambda each: each.score
            )
            tied = [each for each in found if each.score < found[0].score + _TIE][:_RIVALS]
            if k >= _ROUNDS[0] and (len(found) < 2 or found[1].score > found[0].score + _CLEAR):
                break
        if tied:
            return tied
    return []


def _flights(
    data: Trajectories, pairs: Pairs, base: tuple[int, ...], mirror: int, rng: np.random.Generator
) -> Iterator[list[Flight]]:
    """The best so far, after each round of the search."""
    order = [*base, *(k for k in range(len(pairs.positions)) if k not in base)]
    positions = np.array([*pairs.positions, -1])[order]
    velocities = np.array([*pairs.velocities, *pairs.others])[order]
    every, n = Equations.of(data, positions, velocities, mirror), len(order) - 3
    if not 0 < n <= MOST_JOINTS or (count := min(int(_HIGH * data.steps), _STEPS)) < _FEWEST_STEPS:
        return
    lowest = np.sort(every.heights[np.unique(every.steps, return_index=True)[1]])[-count:][0]
    rows = np.flatnonzero(every.heights >= lowest)
    if base != (*range(base[0], base[0] + 3),) and not _falls(every[rows], n):
        return  # Only the usual order of the entries is searched whatever a first look shows.
    for trees, lag, weights in _trees(every[rows], n, data.dt, rng):
        lagged = every.lagged(lag)
        yield [
            _flight(tree, lagged, rows, weights, positions, velocities, mirror) for tree in trees
        ]


def _falls(rows: Equations, n: int) -> bool:
    """Whether the base seems to fall, if all the links are taken to hang from it."""
    star = Joints((-1,) * n, (1,) * n)
    gravities = (rows.fitted(star, rows.robust(star, first)[1])[0][-1] for first in rows.trusted())
    return any(_GRAVITIES[0] < gravity < _GRAVITIES[1] for gravity in gravities)


def _flight(
    tree: Joints,
    every: Equations,
    rows: Integers,
    weights: Array,
    positions: Integers,
    velocities: Integers,
    mirror: int,
) -> Flight:
    score, weights = (high := every[rows]).robust(tree, weights)
    coefficients, squares = high.fitted(tree, weights)
    joints, (*moments, gravity) = sorted(range(len(tree.parents)), key=tree.path), coefficients
    own = [0, 1, 2, *(3 + i for i in joints)]
    signs = [mirror, 1, 1, *(tree.signs[i] for i in joints)]
    misses = np.square(coefficients @ every.columns(tree) - every.changes)
    motion = weights @ np.square(high.changes + gravity * high.falls)
    return Flight(
        Arrangement((*positions[own].tolist(), *velocities[own].tolist()), (*signs, *signs)),
        tuple(joints.index(tree.parents[i]) if tree.parents[i] >= 0 else -1 for i in joints),
        np.reshape(moments, (-1, 2))[[0, *(1 + i for i in joints)]],
        gravity,
        np.setdiff1d(every.steps, every.steps[misses > _MISSED * np.quantile(squares, FLYING)]),
        score,
        _GRAVITIES[0] < gravity < _GRAVITIES[1] and weights @ squares < _EXPLAINED**2 * motion,
    )


def _trees(
    recorded: Equations, n: int, dt: float, rng: np.random.Generator
) -> Iterator[tuple[list[Joints], float, Array]]:
    """After each round: the best tree with its best neighbours, its lag and its weights.

    The first rounds trust the steps that begin an episode, and then the highest ones. Later ones
    trust a random few, which may all be in flight.
    """
    young, high = recorded.trusted()
    firsts, rows, lag = [high, young], recorded, 0.0
    best, weights = Joints((-1,) * n, (1,) * n), young
    while True:
        if firsts:
            trusted = firsts.pop()
        else:
            steps, own = np.unique(rows.steps, return_index=True)
            odds = (young * np.minimum(weights, np.median(weights)))[own] ** 2
            odds /= odds.sum()
            trusted = np.isin(rows.steps, rng.choice(steps, _TRUSTED * (n + 1), False, odds)) * 1.0
        found = _searched(rows, n, trusted)
        best, weights = min(
            (best, weights), (found, trusted), key=lambda each: rows.robust(*each)[0]
        )
        weights = rows.robust(best, weights)[1]
        lag = min(dt * _LAGS, key=lambda lag: recorded.lagged(lag).robust(best, weights)[0])
        rows = recorded.lagged(lag)
        score = functools.cache(lambda joints, rows=rows, w=weights: rows.robust(joints, w)[0])
        weights = rows.robust(best := _descended(best, score), weights)[1]
        yield sorted(dict.fromkeys([best, *best.neighbours()]), key=score)[:_RIVALS], lag, weights


def _searched(rows: Equations, n: int, weights: Array) -> Joints:
    """The best tree by least squares with these weights."""
    few, own = rows[np.flatnonzero(weights)], weights[weights > 0]
    quick = functools.cache(lambda joints: own @ few.fitted(joints, own)[1])
    return min((_descended(start, quick) for start in _grown(few, n, own)[:_DESCENTS]), key=quick)


def _grown(rows: Equations, n: int, weights: Array) -> list[Joints]:
    """Trees that a beam search grows from the base, a link at a time.

    For small angles all trees are alike, so what is linear in the joints is taken out first.
    """
    root = np.sqrt(weights)
    linear = np.linalg.qr((rows.linear() * root).T)[0]

    def rest(columns: Array) -> Array:
        return np.asarray(columns * root - columns * root @ linear @ linear.T)

    link = functools.cache(lambda path: rest(rows.link(path)))
    wanted, fall = rest(rows.changes), rest(rows.falls[None])

    def left(paths: frozenset[Path]) -> float:
        columns = np.vstack([fall, *map(link, paths)])
        return float(-(effects := columns @ wanted) @ solved(columns @ columns.T, effects))

    beam: list[frozenset[Path]] = [frozenset([()])]
    for _ in range(n):
        larger = {
            paths | {(*path, (i, sign))}
            for paths in beam
            for i in set(range(n)) - {path[-1][0] for path in paths if path}
            for path, sign in product(paths, (1, -1))
        }
        beam = sorted(sorted(larger, key=sorted), key=left)[:_BEAM]
    return [Joints.of(paths) for paths in beam]


def _descended(joints: Joints, score: Callable[[Joints], Any]) -> Joints:
    """The nearest tree that no neighbour beats."""
    while (best := min([joints, *joints.neighbours()], key=score)) != joints:
        joints = best
    return best

"""A planar creature's tree, from the momentum that it keeps in flight.

With places as x + i z, the centre of mass is at the base's origin plus Σ cₖ exp(−i φₖ), where φₖ is
the angle of link k. In flight it falls freely, whatever the joints do. That is linear in the cₖ, so
a tree is scored by one regression, and needs no simulation.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, permutations
from typing import Any, NamedTuple

import numpy as np

from neuroenvs.arrays import Array, Flags, Integers, thinned
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.identification.walkers.observations import Pairs, clipping
from neuroenvs.models.bodies.observed import Arrangement

_ROWS, _FEWEST_ROWS = 600, 60
_HIGH = 0.3  # The share of the steps, with the highest base, among which flight is sought.
_FLYING = 0.3  # The share of those that is taken to fly.
_TRIMMINGS, _RESTARTS = 4, 8
_EXPLAINED = 0.15  # Of the base's changes of velocity, which flight may leave.
_GRAVITIES = 0.5, 50.0  # In m/s².
_MOST_BASES = 30  # Choices of the base's entries that are tried.


class Joints(NamedTuple):
    """Each joint's parent, or −1 for the base, and the sign of its angle. Any order will do."""

    parents: tuple[int, ...]
    signs: tuple[int, ...]

    def path(self, joint: int) -> tuple[int, ...]:
        """The joints from the base to this one. It is longer than the tree if there is a loop."""
        path = list[int]()
        while joint >= 0 and len(path) <= len(self.parents):
            path, joint = [joint, *path], self.parents[joint]
        return tuple(path)

    def neighbours(self) -> Iterator["Joints"]:
        """With one joint moved or turned round, or with two in each other's place."""
        n, (parents, signs) = len(self.parents), self
        for i in range(n):
            for parent in (k for k in range(-1, n) if i not in self.path(k)):
                for sign in (1, -1):
                    moved = (*parents[:i], parent, *parents[i + 1 :])
                    yield Joints(moved, (*signs[:i], sign, *signs[i + 1 :]))
        for i, j in combinations(range(n), 2):
            other = {k: k for k in range(-1, n)} | {i: j, j: i}
            yield Joints(tuple(other[parents[other[k]]] for k in range(n)), signs)


class Flight(NamedTuple):
    """What flight tells. `moments` has the cₖ, and `flying` flags the steps that they explain."""

    arrangement: Arrangement
    parents: tuple[int, ...]
    moments: Any
    gravity: float
    flying: Flags
    unexplained: float


@dataclass(frozen=True)
class _Steps:
    """Pitches and joints (2, R, 1 + n) before and after, their rates, and the base's Δv."""

    angles: Array
    rates: Array
    changes: Any

    def __getitem__(self, rows: Integers) -> "_Steps":
        return _Steps(self.angles[:, rows], self.rates[:, rows], self.changes[rows])

    def columns(self, joints: Joints, known: dict[Any, Any]) -> Any:
        """The regressors (R, ·): one for each link, and a last one for gravity."""
        paths = [joints.path(i) for i in range(-1, len(joints.parents))]
        keys = [frozenset((i, joints.signs[i]) for i in path) for path in paths]
        for key in set(keys) - known.keys():
            signs = np.r_[1, [dict(key).get(i, 0) for i in range(len(joints.parents))]]
            before, after = 1j * (self.rates @ signs) * np.exp(-1j * (self.angles @ signs))
            known[key] = after - before
        return np.array([*(known[key] for key in keys), np.full(len(self.changes), -1j)]).T

    def fitted(self, joints: Joints, known: dict[Any, Any]) -> tuple[float, Any]:
        """The squared residual, and the coefficients."""
        columns = self.columns(joints, known)
        gram = columns.conj().T @ columns
        found = np.linalg.solve(
            gram + 1e-12 * np.diag(gram.diagonal() + 1), columns.conj().T @ self.changes
        )
        return float(np.linalg.norm(columns @ found - self.changes) ** 2), found

    def residuals(self, joints: Joints, found: Any) -> Array:
        return np.asarray(np.abs(self.columns(joints, {}) @ found - self.changes))


def flight(data: Trajectories, pairs: Pairs, rng: np.random.Generator) -> Flight | None:
    """The first choice of the base's entries with which some tree explains flight."""
    places = range(len(pairs.positions))
    bases = (
        [(-1, *own) for own in permutations(places, 2)] if pairs.others else permutations(places, 3)
    )
    for base in sorted(bases, key=lambda base: (max(base), base))[:_MOST_BASES]:
        tried = [found for mirror in (1, -1) if (found := _flight(data, pairs, base, mirror, rng))]
        best = min(tried, key=lambda found: found.unexplained, default=None)
        if best and best.unexplained < _EXPLAINED:
            return best
    return None


def _flight(
    data: Trajectories, pairs: Pairs, base: tuple[int, ...], mirror: int, rng: np.random.Generator
) -> Flight | None:
    order = [*base, *(k for k in range(len(pairs.positions)) if k not in base)]
    positions = np.array([*pairs.positions, -1])[order]
    velocities = np.array([*pairs.velocities, *pairs.others])[order]
    x, bounds = np.array(data.transitions()[::2]), clipping(data, [*velocities])
    v, heights = x[..., velocities], x[..., positions[1]].min(axis=0)
    every = _Steps(x[..., positions[2:]], v[..., 2:], (v[1] - v[0])[:, :2] @ [mirror, 1j])
    usable = ((bounds[0] < x) & (x < bounds[1])).all(axis=(0, 2))
    rows = np.flatnonzero(usable)
    if len(order) < 4 or _HIGH * len(rows) < _FEWEST_ROWS:
        return None
    high = every[thinned(rows[np.argsort(-heights[rows])[: int(_HIGH * len(rows))]], _ROWS)]
    n, kept = len(order) - 3, int(_FLYING * len(high.changes))
    starts = [Joints((-1,) * n, (1,) * n), Joints((*range(-1, n - 1),), (1,) * n)]
    steps, best = high[np.arange(kept)], starts[0]
    for _ in range(_TRIMMINGS):
        known: dict[Any, Any] = {}
        ends = [_descended(steps, start, known) for start in (best, *starts)]
        best = min(ends, key=lambda joints: steps.fitted(joints, known)[0])
        for _ in range(_TRIMMINGS):
            steps = high[np.argsort(high.residuals(best, steps.fitted(best, {})[1]))[:kept]]
        starts = [_random(n, rng) for _ in range(_RESTARTS)]
    squares, found = steps.fitted(best, {})
    gravity, misses = found[-1].real / data.dt, every.residuals(best, found)
    if not _GRAVITIES[0] < gravity < _GRAVITIES[1] or abs(found[-1].imag) > found[-1].real / 4:
        return None
    joints = sorted(range(n), key=best.path)
    parents = tuple(joints.index(best.parents[i]) if best.parents[i] >= 0 else -1 for i in joints)
    own, signs = (
        [0, 1, 2, *(3 + i for i in joints)],
        [mirror, 1, 1, *(best.signs[i] for i in joints)],
    )
    arrangement = Arrangement(
        (*positions[own].tolist(), *velocities[own].tolist()), (*signs, *signs)
    )
    flying = usable & (misses < 3 * steps.residuals(best, found).max())
    share = np.sqrt(squares) / np.linalg.norm(steps.changes + 1j * found[-1])
    return Flight(
        arrangement, parents, found[[0, *(1 + i for i in joints)]], gravity, flying, share
    )


def _random(n: int, rng: np.random.Generator) -> Joints:
    order, parents = [-1, *rng.permutation(n).tolist()], [-1] * n
    for k in range(n):
        parents[order[k + 1]] = order[rng.integers(k + 1)]
    return Joints(tuple(parents), tuple(rng.choice([1, -1], n).tolist()))


def _descended(steps: _Steps, joints: Joints, known: dict[Any, Any]) -> Joints:
    """The nearest tree that no neighbour beats."""
    while True:
        best = min([joints, *joints.neighbours()], key=lambda tree: steps.fitted(tree, known)[0])
        if best == joints:
            return best
        joints = best

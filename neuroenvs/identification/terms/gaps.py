"""A first guess of where contact happens and how it bounces, from the flagged steps."""

from dataclasses import replace

import numpy as np
from scipy.ndimage import maximum_filter1d

from neuroenvs.arrays import Array, Flags
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.data.windows import Windows
from neuroenvs.identification.terms.candidates import axis, joints
from neuroenvs.identification.terms.constraints import with_terms
from neuroenvs.identification.terms.regression import imbalance, midpoints
from neuroenvs.identification.terms.table import Tabled
from neuroenvs.models.bodies.term_sum import TermSum
from neuroenvs.models.bodies.terms import GAP, INELASTICITY, Term
from neuroenvs.spaces import StateSpace
from neuroenvs.twins.twin import Twin

_FLAG_MARGIN = 2  # Steps by which a log's flags, and its velocities, may be blurred.
_STRONG_IMPACT = 0.4  # Of the hardest ones. Only such impacts give the first guess.
LEAST_RESTITUTION = 0.02  # Of a first guess.
_NORMAL_ALIGNMENT = 0.05  # The weight on a joint's direction being that of the impulse.
_NORMAL_ALLOWANCE = (2.0, 0.02)  # Its misfit may be this factor, plus this.


def runs(flags: Flags) -> list[tuple[int, int]]:
    """The first index, and the one after the last, of each run of set flags."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def _margin(data: Trajectories) -> int:
    """By how many steps a flag may be off. In a log, it and the velocities are both blurred."""
    return _FLAG_MARGIN if data.origin.log else 0


def between_contacts(data: Trajectories) -> Trajectories:
    """The stretches in which nothing touches."""
    near = (
        maximum_filter1d(pairs.any(axis=1), 2 * _margin(data) + 1) for pairs in data.contacts or []
    )
    spans = [(e, a, b) for e, flags in enumerate(near) for a, b in runs(~flags)]
    if not spans:
        raise ValueError(
            "every step of the data has a contact flag, so no free motion can be learned: "
            "record some motion away from the contacts"
        )
    return replace(data.stretches(spans), contacts=None)


def with_gaps(twin: Twin[TermSum], data: Trajectories) -> Twin[TermSum]:
    """The twin of the free motion, with a flat gap and a restitution for each contact pair."""
    space, margin = twin.spec.space, _margin(data)
    windows = Windows.of(data, 2 * margin + 1, stride=1, whole=True)
    flags, crowded = windows.contacts[:, margin], windows.contacts.any(axis=1).sum(axis=1) > 1
    before, after = windows.states[:, 0], windows.states[:, -1]
    jumps = np.nan_to_num(after - Tabled(twin).predict(windows)[:, -1])[:, space.velocities]
    inertia = imbalance(twin, *midpoints(windows.at_most(1000)))[1]
    found: dict[Term, float] = {}
    for pair, touching in enumerate(flags.T):
        events = np.flatnonzero(touching & ~crowded if (touching & ~crowded).any() else touching)
        if not len(events):
            raise ValueError(
                f"contact pair {pair} touches only at the very ends of episodes: "
                "record on after an impact, or drop its column"
            )
        sizes = np.linalg.norm(jumps[events], axis=1)
        events = events[sizes >= _STRONG_IMPACT * np.sort(sizes)[-1 - len(sizes) // 200]]
        found |= _pair(
            space,
            pair,
            before[events],
            after[events],
            jumps[events],
            inertia,
            windows.length * twin.dt,
        )
    twin = replace(twin, spec=replace(twin.spec, signals=flags.shape[1]))
    return with_terms(
        twin, [*twin.body.terms, *found], np.append(twin.body.coefficients, [*found.values()])
    )


def _pair(
    space: StateSpace,
    pair: int,
    before: Array,
    after: Array,
    jumps: Array,
    inertia: Array,
    dt: float,
) -> dict[Term, float]:
    """The terms for one pair, from the states before and after spans `dt` with an impact."""
    n, q, v = space.coordinates, space.positions, space.velocities
    push = inertia @ jumps.sum(axis=0)
    push /= np.linalg.norm(push) or 1.0

    def misfit(normal: Array) -> tuple[float, float]:
        """How badly one restitution and one offset explain the impacts, and that restitution."""
        approach = (before[:, v] + after[:, v] - jumps) @ normal / 2
        outgoing = approach + jumps @ normal
        restitution = float(
            np.clip(
                -(approach @ outgoing) / (approach @ approach + 1e-100),
                LEAST_RESTITUTION,
                1.0,
            )
        )
        scatter = np.var((before + after)[:, q] @ normal / 2) / (3 * dt) ** 2
        error = np.mean(np.square(outgoing + restitution * approach)) + scatter
        return float(error / (np.mean(np.square(jumps @ normal)) + 1e-100)), restitution

    # Free motion does not fix the masses of uncoupled parts, so the push only suggests the normal.
    options = [np.array(w) * np.sign(push @ w) for w in joints(space) if push @ w]
    scores = [
        misfit(w)[0] + _NORMAL_ALIGNMENT * (1 - push @ w / np.linalg.norm(w)) for w in options
    ]
    factor, margin = _NORMAL_ALLOWANCE
    if options and min(scores) < factor * misfit(push)[0] + margin:
        normal = options[int(np.argmin(scores))]
        terms = {Term(GAP, "z", tuple(int(w) for w in normal), pair): 1.0}
    else:
        normal = push
        terms = {Term(GAP, "z", axis(n, i), pair): float(push[i]) for i in range(n)}
    # The lines that the gap follows before and after the impact meet on the surface.
    start, end = before[:, q] @ normal, after[:, q] @ normal
    incoming, outgoing = before[:, v] @ normal, after[:, v] @ normal
    time = np.clip((start - end + outgoing * dt) / np.maximum(outgoing - incoming, 1e-100), 0, dt)
    terms[Term(GAP, "1", axis(n), pair)] = -float(np.median(start + incoming * time))
    terms[Term(INELASTICITY, "1", axis(n), pair)] = 1 - misfit(normal)[1]
    return terms

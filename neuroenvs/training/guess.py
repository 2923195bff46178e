"""A first Lagrangian, from how well the equation of motion holds at differenced accelerations.

M a − f is linear in the coefficients, and zero when they all are. Its likelihood adds
−log det M, which rules that solution out and keeps the problem convex.
"""

from dataclasses import replace

import numpy as np
from scipy.sparse.csgraph import connected_components

from neuroenvs.arrays import Array
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.data.windows import Windows
from neuroenvs.dynamics import Spec
from neuroenvs.training.dictionary import BASIC
from neuroenvs.training.families import Family
from neuroenvs.training.selection import FOLDS, Quadratic, inverse, select
from neuroenvs.twins.lagrangian import LagrangianTwin
from neuroenvs.twins.terms import FRICTION, GAP, INPUT, LOSS, MASS, Term

_MOST_ROWS = 30_000


def is_anchor(term: Term) -> bool:
    """Whether this is a constant on the diagonal of M. Every twin has these."""
    return term.kind == MASS and term.shape == "1" and term.i == term.j


def gauge(twin: LagrangianTwin) -> set[Term]:
    """The terms that set a free scale: the anchors, and the largest entry of each gap's normal."""
    by_size = sorted(zip(np.abs(twin.coefficients), twin.terms, strict=True))
    normals = {term.i: term for _, term in by_size if (term.kind, term.shape) == (GAP, "z")}
    return {term for term in twin.terms if is_anchor(term)} | set(normals.values())


def one_sided(term: Term) -> bool:
    """Whether a negative coefficient would let the twin gain energy of its own, or run away."""
    return term.kind in (LOSS, FRICTION) or term.shape == "z^4"


def admissible(
    twin: LagrangianTwin, terms: list[Term], coefficients: Array, states: Array
) -> LagrangianTwin | None:
    """The twin with these terms and their coefficients in range, unless it is then not sound."""
    low = [0.0 if one_sided(term) else -np.inf for term in terms]
    high = [1.0 if term.kind == LOSS else np.inf for term in terms]
    twin = with_terms(twin, terms, np.clip(coefficients, low, high))
    return twin if is_sound(twin, states) else None


def with_terms(twin: LagrangianTwin, terms: list[Term], coefficients: Array) -> LagrangianTwin:
    """The twin with other terms, and as many past actions in its state as they need."""
    spec = twin.spec
    if not twin.network:
        lag = max((term.i // spec.actions for term in terms if term.kind == INPUT), default=0)
        spec = replace(spec, states=spec.bare + lag * spec.actions)
    return replace(twin, spec=spec, terms=tuple(terms), coefficients=np.asarray(coefficients))


def midpoints(windows: Windows) -> tuple[Array, Array, Array]:
    """For each step, as rows: the mean state, the change of state, and the held actions."""
    steps, m = windows.actions.shape[1:]
    history = np.hstack([windows.actions[:, ::-1].reshape(len(windows), steps * m), windows.past])
    size = m + windows.past.shape[1]
    held = np.stack([history[:, (steps - 1 - t) * m :][:, :size] for t in range(steps)], axis=1)
    before, after = windows.states[:, :-1], windows.states[:, 1:]
    rows = len(windows) * steps
    return (
        ((before + after) / 2).reshape(rows, -1),
        (after - before).reshape(rows, -1),
        held.reshape(rows, size),
    )


def imbalance(
    twin: LagrangianTwin, states: Array, changes: Array, held: Array
) -> tuple[Array, Array]:
    """M a − f for each row, and the mean of M."""
    mass, force = twin.equation(states, held)
    acceleration = changes[:, twin.spec.coordinates :] / twin.dt
    return np.einsum("bij,bj->bi", mass, acceleration) - force, mass.mean(axis=0)


def single(spec: Spec, term: Term) -> LagrangianTwin:
    """One term on its own, with coefficient 1."""
    return LagrangianTwin(spec, (term,), np.ones(1), 1.0)


def is_sound(twin: LagrangianTwin, states: Array) -> bool:
    """Whether M is positive definite at these states, also when their angles are anything else."""
    probes = states[np.linspace(0, len(states) - 1, 512).astype(int)]
    angles = list(twin.spec.angles)
    probes[256:, angles] = np.random.default_rng(0).uniform(-np.pi, np.pi, (256, len(angles)))
    held = np.zeros((len(probes), twin.spec.states + twin.spec.actions - twin.spec.bare))
    mass = twin.equation(probes, held)[0]
    return bool(np.isfinite(mass).all() and np.linalg.eigvalsh(mass).min() > 0)


def smoothing_span(data: Trajectories, coordinates: int) -> int:
    """Over how many steps the change of velocity stands well clear of its noise."""
    longest = int(np.median([len(u) for u in data.actions]))
    if longest < 4:
        return 1
    velocities = [x[:, coordinates:] for x in data.states]
    changes = [np.diff(v, axis=0) for v in velocities]
    # Independent noise makes successive changes anticorrelated, by its variance.
    noise = -np.concatenate([c[1:] * c[:-1] for c in changes]).mean(axis=0).sum()
    span = 1
    while span < min(32, longest // 2):
        signal = np.concatenate([v[span:] - v[:-span] for v in velocities])
        if np.square(signal).mean(axis=0).sum() > 50 * noise:
            break
        span *= 2
    return span


def first_guess(spec: Spec, data: Trajectories, family: Family, span: int) -> LagrangianTwin:
    """A sparse twin that roughly fits contact-free data, averaged over `span` steps."""
    n = spec.coordinates
    windows = Windows.of(data, span, stride=max(1, span // 4), whole=True).at_most(_MOST_ROWS // n)
    states, changes, held = midpoints(windows)
    # The midpoint rule is poor where angles move far in one step.
    turn = np.square(changes[:, list(spec.angles)]).sum(axis=1)
    weights = 1 / (1 + (turn / max(np.quantile(turn, 0.3), 0.01)) ** 2)
    # So is a step that holds a sensor's spike.
    jerk = np.abs(changes[:, n:]) / (4 * np.quantile(np.abs(changes[:, n:]), 0.9, axis=0) + 1e-100)
    weights /= 1 + jerk.max(axis=1) ** 4

    prices = family.prices
    terms = [term for term, price in prices.items() if price <= BASIC]
    columns, masses = np.zeros((len(windows), n, len(terms) + 1)), np.zeros((len(terms), n, n))
    for k, term in enumerate(terms):
        rows, masses[k] = imbalance(single(spec, term), states, changes, held)
        columns[..., k] = (weights[:, None] * rows).reshape(-1, span, n).mean(axis=1)
    parts = [part.reshape(-1, len(terms) + 1) for part in np.array_split(columns, FOLDS)]
    folds = np.stack([part.T @ part for part in parts])
    gram, anchors = folds.sum(axis=0), [k for k, term in enumerate(terms) if is_anchor(term)]

    chosen = list(range(len(terms)))
    kept = [k for k, term in enumerate(terms) if k in anchors or term in family.core]
    for _ in range(3):
        start = np.array([k in anchors for k in chosen], float)
        coefficients = _most_likely(gram[np.ix_(chosen, chosen)], masses[chosen], start)
        # Hold the mean diagonal of M where it is, and the rest is ordinary least squares.
        diagonal = np.einsum("kii->ik", masses)
        pins = np.column_stack([diagonal, -diagonal[:, chosen] @ coefficients])
        pins *= 30 * np.sqrt(np.diag(gram)[anchors] + 1e-12 * np.diag(gram)[anchors].max())[:, None]
        problem = Quadratic(folds, pins.T @ pins, np.zeros(len(terms)))
        share = max(0.03, 4 * np.log(len(windows)) / len(windows)) / n
        price = np.array([prices[term] for term in terms])
        chosen, coefficients = select(problem, kept, set(kept), price, share, floor=n)

    blank = LagrangianTwin(replace(spec, signals=0), (), np.zeros(0), tolerance=1e-4)
    kept = [i for i, k in enumerate(chosen) if coefficients[i] > 0 or not one_sided(terms[k])]
    twin = with_terms(blank, [terms[chosen[i]] for i in kept], coefficients[kept])
    return normalised(_made_sound(twin, states))


def _most_likely(gram: Array, masses: Array, start: Array) -> Array:
    """Minimise ½ cᵀ gram c − log det(Σ c masses) by Newton's method, damped to stay feasible."""
    gram = gram + np.diag(
        1e-7 * np.diag(gram) + 1e-12 * (np.diag(gram) @ start or 1.0) * masses.any(axis=(1, 2))
    )
    coefficients = start / np.sqrt(start @ gram @ start)
    for _ in range(200):
        scaled = np.linalg.inv(np.tensordot(coefficients, masses, 1)) @ masses
        gradient = gram @ coefficients - np.einsum("kii->k", scaled)
        curvature = scaled.reshape(len(gram), -1) @ scaled.swapaxes(1, 2).reshape(len(gram), -1).T
        step = inverse(gram + curvature) @ gradient
        decrement = np.sqrt(max(gradient @ step, 0.0))
        coefficients = coefficients - step / (1 + decrement)
        if decrement < 1e-4:
            break
    return coefficients


def _made_sound(twin: LagrangianTwin, states: Array) -> LagrangianTwin:
    anchors = np.array([is_anchor(term) for term in twin.terms])
    others = np.array([term.kind == MASS for term in twin.terms]) & ~anchors
    coefficients = np.where(anchors, np.abs(twin.coefficients) + 1e-12, twin.coefficients)
    while not is_sound(twin := replace(twin, coefficients=coefficients), states):
        coefficients = np.where(others, 0.95 * coefficients, coefficients)
    return twin


def normalised(twin: LagrangianTwin) -> LagrangianTwin:
    """The same motion, scaled so that each uncoupled part has a first mass of 1."""
    n = twin.spec.coordinates
    touched = np.array([term.direction for term in twin.terms]) != 0
    for row, term in zip(touched, twin.terms, strict=True):
        row[[term.i, term.j] if term.kind == MASS else []] = True
    part = connected_components(touched.T @ touched)[1]
    masses = {t.i: c for t, c in zip(twin.terms, twin.coefficients, strict=True) if is_anchor(t)}
    scale = np.array([masses[int(np.argmax(part == part[i]))] for i in range(n)])
    return replace(twin, coefficients=twin.coefficients / scale[touched.argmax(axis=1)])

"""A first Lagrangian, from how well the equation of motion holds at differenced accelerations.

M a − f is linear in the coefficients, and zero when they all are. Its likelihood adds
−log det M, which rules that solution out and keeps the problem convex.
"""

from dataclasses import replace

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.data.windows import Windows
from neuroenvs.identification.estimator import FREE_START_STEPS
from neuroenvs.identification.selection import FOLDS, Folds, select
from neuroenvs.identification.solver import inverse
from neuroenvs.identification.terms.constraints import has_positive_mass, normalised, with_terms
from neuroenvs.identification.terms.priors import Prior
from neuroenvs.identification.terms.table import Tabled
from neuroenvs.models.bodies.term_sum import TermSum
from neuroenvs.models.bodies.terms import MASS
from neuroenvs.spaces import Spec, StateSpace
from neuroenvs.twins.twin import Twin

_PENALTY = 1.25  # Only terms up to this penalty take part.
_ROWS = 30_000  # Steps times coordinates.
_SHARE = 0.03  # Of the loss, which a term must remove.
_ROUNDS = 3  # Of fixing the scale and choosing terms.
_TOLERANCE = 1e-4  # Of the integrator, until the error is known.
_MASS_PIN = 30.0  # The weight that holds the mean diagonal of M in place.
_SIGNAL_TO_NOISE = 50.0  # In variance, to which changes of velocity are averaged,
_LONGEST_AVERAGE = 32  # over at most this many steps.
_FAR_TURN = (0.3, 0.01)  # Steps count less past this quantile, or rad².
_SPIKE = (0.9, 4.0)  # And past this quantile of jerk, times this factor.
_MASS_SHRINK = 0.95  # The factor on its varying terms, until it is.


def midpoints(windows: Windows) -> tuple[Array, Array, Array]:
    """For each step, as rows: the mean state, the change of state, and the held actions."""
    before, after = np.concatenate(windows.states[:, :-1]), np.concatenate(windows.states[:, 1:])
    return (before + after) / 2, after - before, np.concatenate(windows.held)


def imbalance(
    twin: Twin[TermSum], states: Array, changes: Array, held: Array
) -> tuple[Array, Array]:
    """M a − f for each row, and the mean of M."""
    mass, force = Tabled(twin).balance(states, held)
    acceleration = changes[:, twin.spec.space.velocities] / twin.dt
    return np.einsum("bij,bj->bi", mass, acceleration) - force, mass.mean(axis=0)


def smoothing_span(data: Trajectories, space: StateSpace) -> int:
    """Over how many steps the change of velocity stands well clear of its noise."""
    longest = int(np.median([len(u) for u in data.actions]))
    if longest < FREE_START_STEPS:
        return 1
    velocities = [x[:, space.velocities] for x in data.states]
    changes = [np.diff(v, axis=0) for v in velocities]
    # Independent noise makes successive changes anticorrelated, by its variance.
    noise = -np.concatenate([c[1:] * c[:-1] for c in changes]).mean(axis=0).sum()
    span = 1
    while span < min(_LONGEST_AVERAGE, longest // 2):
        signal = np.concatenate([v[span:] - v[:-span] for v in velocities])
        if np.square(signal).mean(axis=0).sum() > _SIGNAL_TO_NOISE * noise:
            break
        span *= 2
    return span


def first_guess(spec: Spec, data: Trajectories, prior: Prior, span: int) -> Twin[TermSum]:
    """A sparse twin that roughly fits contact-free data, averaged over `span` steps."""
    n, blank = (
        spec.coordinates,
        Twin(replace(spec, signals=0), TermSum.of((), ()), tolerance=_TOLERANCE),
    )
    windows = Windows.of(data, span, stride=max(1, span // 4), whole=True).at_most(_ROWS // n)
    states, changes, held = midpoints(windows)
    # The midpoint rule is poor where angles move far in one step.
    turn = np.square(changes[:, list(spec.angles)]).sum(axis=1)
    usual_turn = max(np.quantile(turn, _FAR_TURN[0]), _FAR_TURN[1])
    weights = 1 / (1 + (turn / usual_turn) ** 2)
    # So is a step that holds a sensor's spike.
    jerk = np.abs(changes[:, spec.space.velocities])
    jerk /= _SPIKE[1] * np.quantile(jerk, _SPIKE[0], axis=0) + 1e-100
    weights /= 1 + jerk.max(axis=1) ** 4

    penalties = prior.penalties
    terms = [term for term, penalty in penalties.items() if penalty <= _PENALTY]
    columns, masses = np.zeros((len(windows), n, len(terms) + 1)), np.zeros((len(terms), n, n))
    for k, term in enumerate(terms):
        rows, masses[k] = imbalance(
            replace(blank, body=TermSum.of([term], [1])), states, changes, held
        )
        columns[..., k] = (weights[:, None] * rows).reshape(-1, span, n).mean(axis=1)
    parts = [part.reshape(-1, len(terms) + 1) for part in np.array_split(columns, FOLDS)]
    folds = np.stack([part.T @ part for part in parts])
    gram, inertias = folds.sum(axis=0), [k for k, term in enumerate(terms) if term.is_inertia]

    chosen = list(range(len(terms)))
    kept = [k for k, term in enumerate(terms) if k in inertias or term in prior.core]
    for _ in range(_ROUNDS):
        start = np.array([k in inertias for k in chosen], float)
        coefficients = _most_likely(gram[np.ix_(chosen, chosen)], masses[chosen], start)
        # Hold the mean diagonal of M where it is, and the rest is ordinary least squares.
        diagonal = np.einsum("kii->ik", masses)
        pins = np.column_stack([diagonal, -diagonal[:, chosen] @ coefficients])
        pins *= (
            _MASS_PIN
            * np.sqrt(np.diag(gram)[inertias] + 1e-12 * np.diag(gram)[inertias].max())[:, None]
        )
        problem = Folds(folds, pins.T @ pins, np.zeros(len(terms)))
        share = max(_SHARE, 4 * np.log(len(windows)) / len(windows)) / n
        chosen, coefficients = select(
            problem, kept, set(kept), np.array([penalties[term] for term in terms]), share, floor=n
        )

    kept = [i for i, k in enumerate(chosen) if coefficients[i] > 0 or not terms[k].one_sided]
    twin = with_terms(blank, [terms[chosen[i]] for i in kept], coefficients[kept])
    return normalised(_with_positive_mass(twin, states))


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


def _with_positive_mass(twin: Twin[TermSum], states: Array) -> Twin[TermSum]:
    inertias = np.array([term.is_inertia for term in twin.body.terms])
    others = np.array([term.kind == MASS for term in twin.body.terms]) & ~inertias
    coefficients = np.where(
        inertias, np.abs(twin.body.coefficients) + 1e-12, twin.body.coefficients
    )
    while not has_positive_mass(
        twin := replace(twin, body=TermSum.of(twin.body.terms, coefficients)), states
    ):
        coefficients = np.where(others, _MASS_SHRINK * coefficients, coefficients)
    return twin

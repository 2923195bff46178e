"""What a Lagrangian twin's coefficients must satisfy, and the scales that are left free."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse.csgraph import connected_components

from neuroenvs.arrays import Array
from neuroenvs.identification.settings import SETTINGS
from neuroenvs.identification.terms.table import Tabled
from neuroenvs.mechanics.terms import GAP, INELASTICITY, INPUT, MASS, Term
from neuroenvs.twins.lagrangian import LagrangianTwin


def with_terms(twin: LagrangianTwin, terms: Sequence[Term], coefficients: Array) -> LagrangianTwin:
    """The twin with other terms, and as many past actions in its state as they need."""
    spec = twin.spec
    if not twin.network:
        lag = max((term.i // spec.actions for term in terms if term.kind == INPUT), default=0)
        spec = replace(spec, states=spec.bare + lag * spec.actions)
    return replace(twin, spec=spec, terms=tuple(terms), coefficients=np.asarray(coefficients))


def admissible(
    twin: LagrangianTwin, terms: Sequence[Term], coefficients: Array, states: Array
) -> LagrangianTwin | None:
    """The twin with these terms and their coefficients in range, if its mass is positive."""
    low = [0.0 if term.one_sided else -np.inf for term in terms]
    high = [1.0 if term.kind == INELASTICITY else np.inf for term in terms]
    twin = with_terms(twin, terms, np.clip(coefficients, low, high))
    return twin if has_positive_mass(twin, states) else None


def has_positive_mass(twin: LagrangianTwin, states: Array) -> bool:
    """Whether M is positive definite at these states, also when their angles are anything else."""
    probes = states[np.linspace(0, len(states) - 1, SETTINGS.mass_probes).astype(int)]
    turned, angles, table = probes[len(probes) // 2 :], list(twin.spec.angles), Tabled(twin)
    turned[:, angles] = np.random.default_rng(0).uniform(-np.pi, np.pi, (len(turned), len(angles)))
    mass = table.balance(probes, np.zeros((len(probes), table.spec.actions)))[0]
    return bool(np.isfinite(mass).all() and np.linalg.eigvalsh(mass).min() > 0)


def gauge(twin: LagrangianTwin) -> set[Term]:
    """The terms that set a free scale: the inertias, and the largest entry of each gap's normal."""
    by_size = sorted(zip(np.abs(twin.coefficients), twin.terms, strict=True))
    normals = {term.i: term for _, term in by_size if (term.kind, term.shape) == (GAP, "z")}
    return {term for term in twin.terms if term.is_inertia} | set(normals.values())


def normalised(twin: LagrangianTwin) -> LagrangianTwin:
    """The same motion, scaled so that each uncoupled part has a first mass of 1."""
    n = twin.spec.coordinates
    touched = np.array([term.direction for term in twin.terms]) != 0
    for row, term in zip(touched, twin.terms, strict=True):
        row[[term.i, term.j] if term.kind == MASS else []] = True
    part = connected_components(touched.T @ touched)[1]
    masses = {t.i: c for t, c in zip(twin.terms, twin.coefficients, strict=True) if t.is_inertia}
    scale = np.array([masses[int(np.argmax(part == part[i]))] for i in range(n)])
    return replace(twin, coefficients=twin.coefficients / scale[touched.argmax(axis=1)])

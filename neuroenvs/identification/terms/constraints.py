"""What a Lagrangian twin's coefficients must satisfy, and the scales that are left free."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse.csgraph import connected_components

from neuroenvs.arrays import Array
from neuroenvs.identification.estimator import MASS_PROBES
from neuroenvs.identification.terms.table import Tabled
from neuroenvs.identification.unknowns import any_poses, positive_definite
from neuroenvs.models.bodies.term_sum import TermSum
from neuroenvs.models.bodies.terms import INELASTICITY, INPUT, MASS, Term
from neuroenvs.twins.twin import Twin


def with_terms(twin: Twin[TermSum], terms: Sequence[Term], coefficients: Array) -> Twin[TermSum]:
    """The twin with other terms, and as many past actions in its state as they need."""
    spec = twin.spec
    if not twin.networks:
        lag = max((term.i // spec.actions for term in terms if term.kind == INPUT), default=0)
        spec = replace(spec, states=spec.bare + lag * spec.actions)
    return replace(twin, spec=spec, body=TermSum.of(terms, coefficients))


def admissible(
    twin: Twin[TermSum], terms: Sequence[Term], coefficients: Array, states: Array
) -> Twin[TermSum] | None:
    """The twin with these terms and their coefficients in range, if its mass is positive."""
    low = [0.0 if term.one_sided else -np.inf for term in terms]
    high = [1.0 if term.kind == INELASTICITY else np.inf for term in terms]
    twin = with_terms(twin, terms, np.clip(coefficients, low, high))
    return twin if has_positive_mass(twin, states) else None


def has_positive_mass(twin: Twin[TermSum], states: Array) -> bool:
    """Whether M is positive definite at these states, also when their angles are anything else."""
    probes, table = any_poses(twin.spec, states, MASS_PROBES), Tabled(twin)
    return positive_definite(table.balance(probes, np.zeros((len(probes), table.spec.actions)))[0])


def normalised(twin: Twin[TermSum]) -> Twin[TermSum]:
    """The same motion, scaled so that each uncoupled part has a first mass of 1."""
    n = twin.spec.coordinates
    touched = np.array([term.direction for term in twin.body.terms]) != 0
    for row, term in zip(touched, twin.body.terms, strict=True):
        row[[term.i, term.j] if term.kind == MASS else []] = True
    part = connected_components(touched.T @ touched)[1]
    masses = {term.i: value for term, value in twin.body.pairs.items() if term.is_inertia}
    scale = np.array([masses[int(np.argmax(part == part[i]))] for i in range(n)])
    body = twin.body.changed(coefficients=twin.body.coefficients / scale[touched.argmax(axis=1)])
    return replace(twin, body=body)

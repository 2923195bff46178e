"""Checks that a model behaves like a physical system where no recording shows it."""

from collections.abc import Iterator

import numpy as np

from neuroenvs.arrays import thinned
from neuroenvs.mechanics.mechanism import mass_matrices
from neuroenvs.trust.evidence import DOUBTFUL, UNUSABLE, Evidence, Finding
from neuroenvs.trust.limits import LIMITS

_STARTS, _MOST_STEPS = 16, 2000


def free_run(evidence: Evidence) -> Iterator[Finding]:
    """With its actions off, a model must not blow up, or gather speed that the data never had."""
    model, spec, starts = evidence.model, evidence.model.spec, evidence.everywhere.starts
    if spec.signals > spec.pairs:  # An episode may end long before.
        return
    states, actions, _ = evidence.data.transitions()
    steps = min(LIMITS.free_horizons * evidence.horizon, _MOST_STEPS)
    starts = thinned(starts, _STARTS)
    idle = np.clip(0.0, actions.min(axis=0), actions.max(axis=0))
    run = model.outputs(starts, np.tile(idle, (len(starts), steps, 1)))
    watched = spec.space.velocities if spec.coordinates else spec.space.bare
    usual = np.abs(states[:, watched]).max(axis=0)
    sizes = np.abs(run[..., watched]) / np.where(usual > 0, usual, np.inf)
    sizes[np.isnan(sizes)] = np.inf
    early, *_, late = (part.max(axis=(1, 2)) for part in np.array_split(sizes, 4, axis=1))
    blown, gained = late > LIMITS.blow_up, late > np.maximum(LIMITS.energy_gain * early, 1)
    if blown.any() or gained.mean() > 0.5:
        yield Finding(
            DOUBTFUL,
            f"With its actions off, it {'blows up' if blown.any() else 'gains energy'} within "
            f"{evidence.span(steps)}. Unless the real system is unstable too, record runs in which "
            "it coasts or falls.",
        )


def positive_mass(evidence: Evidence) -> Iterator[Finding]:
    """A mechanism's mass matrix must be positive definite where the data lies."""
    masses = mass_matrices(evidence.model, evidence.everywhere.starts)
    if masses is not None and (share := np.mean(np.linalg.eigvalsh(masses)[:, 0] <= 0)):
        yield Finding(
            UNUSABLE,
            f"Its mass matrix is not positive in {share:.0%} of the data's poses, where a push "
            "moves it the wrong way. Fit again with recordings of those poses.",
        )

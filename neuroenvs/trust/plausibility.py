"""Checks that a model behaves like a physical system where no recording shows it."""

from collections.abc import Iterator

import numpy as np

from neuroenvs.arrays import thinned
from neuroenvs.models.bodies.state_space import Recurrence
from neuroenvs.models.mechanism import mass_matrices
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


def steady_state(evidence: Evidence) -> Iterator[Finding]:
    """From the bare first row of a run and with its actions off, it must stay near the data.

    That is where a model whose slow pole stands in for a level settles at an absurd one.
    """
    model, spec, (states, actions, _) = (
        evidence.model,
        evidence.model.spec,
        evidence.data.transitions(),
    )
    can_idle = ((actions.min(axis=0) <= 0) & (actions.max(axis=0) >= 0)).all()
    if not isinstance(body := getattr(model, "body", None), Recurrence) or not can_idle:
        return
    seen = body.seen(spec)
    starts = spec.complete(thinned(np.array([x[0] for x in evidence.data.states]), _STARTS))
    steps = min(LIMITS.free_horizons * evidence.horizon, _MOST_STEPS)
    ends = model.outputs(starts, np.zeros((len(starts), steps, spec.actions)))[:, -1, :seen]
    low, high = (side(states[:, :seen], axis=0) for side in (np.min, np.max))
    excess = np.abs(ends - ends.clip(low, high)) / (high - low + 1e-12)
    if np.median(excess, axis=0).max() > LIMITS.settling:
        run, i = np.unravel_index(excess.argmax(), excess.shape)
        yield Finding(
            DOUBTFUL,
            f"With its actions off, {evidence.states[i]} goes from {starts[run, i]:.3g} to "
            f"{ends[run, i]:.3g}, far outside the data. Unless the machine does so too, record "
            "runs in which it rests or settles with its actions off.",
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

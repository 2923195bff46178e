"""Checks of the recorded states themselves."""

from collections.abc import Iterator

import numpy as np

from neuroenvs.trust.evidence import DOUBTFUL, UNUSABLE, Evidence, Finding
from neuroenvs.trust.limits import LIMITS


def dead_sensor(evidence: Evidence) -> Iterator[Finding]:
    """A position must change, and by more than its noise."""
    trial, space = evidence.everywhere, evidence.model.spec.space
    x = np.concatenate(evidence.data.states)[:, trial.measured]
    entries = np.arange(x.shape[1])[space.positions if space.coordinates else space.bare]
    constant = np.ptp(x, axis=0) <= 1e-12 * np.abs(x).max(axis=0)
    verdict = UNUSABLE if (constant | trial.only_noise)[entries].all() else DOUBTFUL
    for i in entries:
        name = evidence.states[i]
        # An observation may well have a constant in it.
        if constant[i] and (space.coordinates or verdict == UNUSABLE):
            text = f"{name} never changes: its sensor is dead, or it was never moved"
            yield Finding(verdict, f"{text}. Check the sensor, or leave the column out.")
        elif trial.only_noise[i] and trial.white[i] > 0 and not constant[i]:
            text = f"{name} looks like noise, with no motion above it"
            yield Finding(verdict, f"{text}. Check the column and dt, or record larger motions.")


def saturated_sensor(evidence: Evidence) -> Iterator[Finding]:
    """A mechanism's entry must not run at speed into a flat top, unless the model has a stop."""
    spec, data = evidence.model.spec, evidence.data
    if not spec.coordinates or spec.pairs:
        return
    for i in range(spec.bare)[evidence.everywhere.measured]:
        x = np.concatenate([states[:, i] for states in data.states])
        changes = np.abs(np.diff(x))
        for level in {x.min(), x.max()} - {0.0}:  # A speed of exactly zero is rest.
            flat = np.abs(x - level) <= 1e-4 * np.ptp(x)
            entered = ~flat[:-3] & flat[1:-2] & flat[2:-1] & flat[3:]
            fast = changes[:-2] > max(0.2 * changes[~flat[1:]].sum() / len(x), 3e-3 * np.ptp(x))
            if flat.mean() > LIMITS.saturated and (entered & fast).sum() >= LIMITS.plateaus:
                yield Finding(
                    DOUBTFUL,
                    f"{evidence.states[i]} stays at {level:.4g} in {flat.mean():.0%} of the rows, "
                    "as a saturated sensor or an end stop would. Record inside that limit, or "
                    "name a contact column.",
                )

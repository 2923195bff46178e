"""Checks of a model with a free base. Its errors are distances and angles, in the tangent space."""

from collections.abc import Iterator

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.identification.trial import TRIAL, Trial
from neuroenvs.models.bodies.free_body import FreeBody
from neuroenvs.spaces import BASE, ORIGIN, QUATERNION, TURN
from neuroenvs.trust.evidence import DOUBTFUL, GOOD, UNUSABLE, Evidence, Finding
from neuroenvs.trust.limits import LIMITS

_WAYS = np.random.default_rng(0).normal(size=(200, 3))
_WAYS /= np.linalg.norm(_WAYS, axis=1, keepdims=True)


def _sizes(trial: Trial, states: Array) -> Array:
    """How far states (W, H, ·) are from the recorded ones: the place, the turn, then each joint."""
    space = trial.model.spec.space
    miss = space.difference(states, trial.future.states[:, 1:], space.angles)
    parts = (np.linalg.norm(miss[..., part], axis=2).mean(axis=1) for part in (ORIGIN, TURN))
    return np.column_stack([*parts, np.abs(miss[..., BASE : space.coordinates]).mean(axis=1)])


def _shares(trial: Trial) -> tuple[Array, Array]:
    """Mean errors over mean motions, and the standard error of that, from toss to toss."""
    first = trial.future.states[:, :1]
    later = trial.model.outputs(trial.starts, trial.future.actions)[..., : first.shape[2]]
    errors, motion = (
        _sizes(trial, later),
        _sizes(trial, first.repeat(trial.horizon, 1)).mean(axis=0),
    )
    shares = errors / np.maximum(motion, TRIAL.still * motion[:2].max() + 1e-12)
    chance = np.nan_to_num(shares.std(axis=0)) / np.sqrt(len(np.unique(trial.places[:, 0])))
    return np.nan_to_num(shares.mean(axis=0), nan=np.inf), chance


def pose_error(evidence: Evidence) -> Iterator[Finding]:
    """The place, the orientation and each joint must be right to a share of their own motion."""
    joints = evidence.states[QUATERNION.stop : evidence.model.spec.space.positions.stop]
    # Among a few held-out tosses, one that tips the other way must not decide.
    shares = np.maximum(np.subtract(*_shares(evidence.unseen)), _shares(evidence.everywhere)[0])
    named = zip(("the place", "the orientation", *joints), shares, strict=True)
    text = f"Over {evidence.span(evidence.unseen.horizon)} it misses "
    text += ", ".join(f"{name} by {100 * share:.2g}%" for name, share in named) + " of its motion."
    lands, tossed = (
        evidence.model.spec.lands,
        isinstance(getattr(evidence.model, "body", None), FreeBody),
    )
    if shares.max() <= LIMITS.good_toss:
        yield Finding(GOOD, text + " Single tosses are chaotic, and may differ far more." * tossed)
    else:
        joints_ = (
            "any joints form one chain from the base"
            if tossed
            else "the joints' zeros are the file's"
        )
        ground = ", that the ground is flat and nothing else is touched, and that "
        rest = ground + joints_ if lands else ", and that it flies in still air"
        yield Finding(
            UNUSABLE if shares[:2].max() > LIMITS.useless else DOUBTFUL,
            f"{text} A good twin stays within {LIMITS.good_toss:.0%}. Check the order of the "
            f"quaternion, that z points up{rest}.",
        )


def shape_is_known(evidence: Evidence) -> Iterator[Finding]:
    """The body must have touched the ground, and with most of its sides."""
    body = getattr(evidence.model, "body", None)
    if not isinstance(body, FreeBody):
        return
    if not body["counts"].any():
        yield Finding(
            DOUBTFUL,
            "Its shape is unknown, as the data has no contact in it, so it falls through any "
            "ground. Record tosses that land.",
        )
        return
    states = np.concatenate((evidence.fitted or evidence.data).states)
    placed, rotations = body.placed(states), body.poses(states)[0]
    for i, points in enumerate(placed):
        gaps = points[..., 2].min(axis=1) - body["radii"][i] - body["ground"]
        downs = -rotations[gaps < LIMITS.near_ground * body.size, i, 2]
        seen = ((downs @ _WAYS.T).max(axis=0, initial=-1) > np.cos(LIMITS.same_side)).mean()
        if seen < LIMITS.sides_seen:
            yield Finding(
                DOUBTFUL,
                f"{f'Link {i}' if body.slides else 'It'} met the ground with only {seen:.0%} of "
                "its sides, so the rest of its shape is unknown. Record tosses that tumble, unless "
                "it never will.",
            )

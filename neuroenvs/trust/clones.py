"""Checks of a clone. They look one step ahead, since a policy corrects errors as they come."""

from collections.abc import Iterator

import numpy as np

from neuroenvs.arrays import Array, Flags, spread, thinned
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.data.windows import Windows
from neuroenvs.identification.trial import TRIAL
from neuroenvs.models.bodies.observed import Observed
from neuroenvs.spaces import TERMINATION
from neuroenvs.trust.evidence import DOUBTFUL, GOOD, UNUSABLE, Evidence, Finding
from neuroenvs.trust.limits import LIMITS
from neuroenvs.twins.uncertainty import nearest


def _outputs(evidence: Evidence, data: Trajectories) -> Array:
    states, actions, _ = data.transitions()
    return evidence.model.outputs(evidence.model.completed(states), actions[:, None])[:, 0]


def _usual_changes(data: Trajectories) -> Array:
    before, _, after = data.transitions()
    return np.asarray(np.sqrt(np.square(after - before).mean(axis=0)))


def _whole(evidence: Evidence, states: Array) -> Flags:
    """Whether each of some observations is the whole state, as it is unless an entry is clipped."""
    body = getattr(evidence.model, "body", None)
    if not isinstance(body, Observed):
        return np.ones(len(states), bool)
    return np.asarray(((body["low"] < states) & (states < body["high"])).all(axis=1))


def _own_noise(evidence: Evidence) -> Array:
    """The variance by which the original's steps differ where their starts and actions are alike.

    It is 0 if too few are so alike that the clone predicts nearly the same change for them.
    """
    before, actions, after = evidence.data.transitions()
    changes = _outputs(evidence, evidence.data)[:, : after.shape[1]] - before
    inputs, errors = np.hstack([before, actions]), before + changes - after
    inputs, sizes = inputs / spread(inputs), spread(errors)
    rows = thinned(np.arange(len(inputs)), TRIAL.single_steps)
    first, second = nearest(inputs, inputs[rows], [1, 2])[1].T
    others = np.where(first == rows, second, first)
    alike = (np.abs(changes[rows] - changes[others]) <= LIMITS.alike * sizes).all(axis=1)
    if alike.sum() < LIMITS.fewest_alike:
        return np.zeros(len(sizes))
    return np.asarray(np.square(errors[rows] - errors[others])[alike].mean(axis=0) / 2)


def step_error(evidence: Evidence) -> Iterator[Finding]:
    """The entries' errors beyond the original's noise must be a small share of their changes."""
    data, usual = evidence.data.stretches(evidence.spans), _usual_changes(evidence.data)
    before, _, after = data.transitions()
    errors = (_outputs(evidence, data)[:, : len(usual)] - after)[_whole(evidence, before)]
    squares, sizes = (
        np.square(errors).sum(axis=0) / max(1, len(errors)),
        np.where(usual > 0, usual, np.inf),
    )
    noise = _own_noise(evidence)
    if (random := noise > np.square(LIMITS.good_clone / 2 * sizes)).any():
        yield Finding(
            GOOD,
            f"The original's steps differ by chance, by {np.sqrt(noise[random].mean()):.2g} in "
            f"{', '.join(np.array(evidence.states)[random][:4])}. The env draws that with "
            "noise=True.",
        )
    # Both variances are estimates, so a small difference between them is no error.
    shares = np.sqrt((squares - random * noise * (1 + LIMITS.good_clone)).clip(0)) / sizes
    share = np.sqrt(np.square(shares).sum() / max(1, np.count_nonzero(usual)))
    text = (
        f"In one step it misses {100 * share:.2g}% of the change"
        f"{', beyond chance' * bool(random.any())}, "
        f"and is worst on {evidence.states[shares.argmax()]}."
    )
    if share <= LIMITS.good_clone:
        yield Finding(GOOD, text)
    else:
        yield Finding(
            DOUBTFUL if share < LIMITS.unusable_clone else UNUSABLE,
            f"{text} A good clone stays within {LIMITS.good_clone:.0%}. Clone with more steps.",
        )


def markov(evidence: Evidence) -> Iterator[Finding]:
    """The steps before must not tell what the clone misses."""
    windows, usual = (
        Windows.of(evidence.data, LIMITS.clone_memory + 1, 1, True),
        _usual_changes(evidence.data),
    )
    windows = windows[_whole(evidence, windows.states[:, -2])]
    windows = (
        windows[thinned(np.arange(len(windows)), TRIAL.single_steps)] if len(windows) else windows
    )
    x, u, half = windows.states, windows.actions, len(windows) // 2
    past = np.concatenate([np.diff(x[:, :-1], axis=1), u[:, :-1]], axis=2)
    if half < LIMITS.rows_per_unknown * np.prod(past.shape[1:]):
        return
    errors = (
        x[:, -1]
        - evidence.model.outputs(evidence.model.completed(x[:, -2]), u[:, -1:])[:, 0, : len(usual)]
    )
    rows = np.column_stack([past.reshape(len(x), -1), np.diff(x[:, -2:], axis=1)[:, 0] - errors])
    rows = np.column_stack([rows / spread(rows), np.ones(len(x))])
    left = errors[1::2] - rows[1::2] @ np.linalg.lstsq(rows[::2], errors[::2], rcond=1e-6)[0]
    own, left = (np.sqrt(np.square(each).mean(axis=0)) for each in (errors[1::2], left))
    if (told := (own > LIMITS.good_clone * usual) & (left < LIMITS.markov * own)).any():
        names = ", ".join(np.array(evidence.states)[told][:4])
        yield Finding(
            DOUBTFUL,
            f"The observation is not Markov: the steps before tell most of what it misses in "
            f"{names}. Add what is hidden, such as velocities, or use FrameStackObservation.",
        )


def endings(evidence: Evidence) -> Iterator[Finding]:
    """Most steps that end an episode, in the data or in the clone, must do so in both."""
    data = evidence.data.stretches(evidence.spans)
    if data.terminations:
        real, own = np.concatenate(data.terminations), _outputs(evidence, data)[:, TERMINATION] > 0
        whole = _whole(evidence, data.transitions()[0])
        wrong, either = np.sum((real != own) & whole), np.sum((real | own) & whole)
        if wrong > max(LIMITS.wrong_endings[0], LIMITS.wrong_endings[1] * either):
            text = f"It is wrong about {wrong} of {either} steps that end an episode."
            yield Finding(DOUBTFUL, f"{text} Clone with more steps.")


def clipping(evidence: Evidence) -> Iterator[Finding]:
    """A word on an observation that hides how fast the quickest motions are."""
    if hidden := 1 - _whole(evidence, evidence.data.transitions()[0]).mean():
        yield Finding(
            GOOD,
            f"The original clips a velocity in {100 * hidden:.2g}% of these observations. The "
            "clone keeps the rest as hidden state, and its one-step error is that of the others.",
        )


def enough_steps(evidence: Evidence) -> Iterator[Finding]:
    """Few held-out steps can neither check it nor calibrate its bound."""
    held = sum(b - a for _, a, b in evidence.spans)
    if evidence.fitted and held < LIMITS.fewest_clone_steps:
        yield Finding(
            DOUBTFUL,
            f"Only {held} steps could be held out, so it may be worse than it seems, and its 90% "
            "bound may not hold its coverage. Clone with more steps.",
        )

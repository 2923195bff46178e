"""Checks of a clone. They look one step ahead, since a policy corrects errors as they come."""

from collections.abc import Iterator

import numpy as np

from neuroenvs.arrays import Array, spread, thinned
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.data.windows import Windows
from neuroenvs.identification.trial import TRIAL
from neuroenvs.spaces import TERMINATION
from neuroenvs.trust.evidence import DOUBTFUL, GOOD, UNUSABLE, Evidence, Finding
from neuroenvs.trust.limits import LIMITS


def _outputs(evidence: Evidence, data: Trajectories) -> Array:
    states, actions, _ = data.transitions()
    return evidence.model.outputs(states, actions[:, None])[:, 0]


def _usual_changes(data: Trajectories) -> Array:
    before, _, after = data.transitions()
    return np.asarray(np.sqrt(np.square(after - before).mean(axis=0)))


def step_error(evidence: Evidence) -> Iterator[Finding]:
    """The entries' errors must be a small share of their own changes."""
    data, usual = evidence.data.stretches(evidence.spans), _usual_changes(evidence.data)
    errors = _outputs(evidence, data)[:, : len(usual)] - data.transitions()[2]
    shares = np.sqrt(np.square(errors).mean(axis=0)) / np.where(usual > 0, usual, np.inf)
    share = np.sqrt(np.square(shares).sum() / max(1, np.count_nonzero(usual)))
    text = (
        f"In one step it misses {100 * share:.2g}% of the change, and is worst on "
        f"{evidence.states[shares.argmax()]}."
    )
    if share <= LIMITS.good_clone:
        yield Finding(GOOD, text)
    else:
        yield Finding(
            DOUBTFUL if share < LIMITS.unusable_clone else UNUSABLE,
            f"{text} A good clone stays within {LIMITS.good_clone:.0%}. Clone with more steps, or "
            "if the original is random, make the env with noise=True.",
        )


def markov(evidence: Evidence) -> Iterator[Finding]:
    """The steps before must not tell what the clone misses."""
    windows, usual = (
        Windows.of(evidence.data, LIMITS.clone_memory + 1, 1, True),
        _usual_changes(evidence.data),
    )
    windows = (
        windows[thinned(np.arange(len(windows)), TRIAL.single_steps)] if len(windows) else windows
    )
    x, u, half = windows.states, windows.actions, len(windows) // 2
    past = np.concatenate([np.diff(x[:, :-1], axis=1), u[:, :-1]], axis=2)
    if half < LIMITS.rows_per_unknown * np.prod(past.shape[1:]):
        return
    errors = x[:, -1] - evidence.model.outputs(x[:, -2], u[:, -1:])[:, 0, : len(usual)]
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
        wrong, either = np.sum(real != own), np.sum(real | own)
        if wrong > max(LIMITS.wrong_endings[0], LIMITS.wrong_endings[1] * either):
            text = f"It is wrong about {wrong} of {either} steps that end an episode."
            yield Finding(DOUBTFUL, f"{text} Clone with more steps.")


def enough_steps(evidence: Evidence) -> Iterator[Finding]:
    """Few held-out steps can neither check it nor calibrate its bound."""
    held = sum(b - a for _, a, b in evidence.spans)
    if evidence.fitted and held < LIMITS.fewest_clone_steps:
        yield Finding(
            DOUBTFUL,
            f"Only {held} steps could be held out, so it may be worse than it seems, and its 90% "
            "bound may not hold its coverage. Clone with more steps.",
        )

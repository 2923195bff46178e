"""Checks of how well a model predicts rows that it never saw."""

from collections.abc import Iterator

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.identification.trial import TRIAL, Trial
from neuroenvs.spaces import REWARD
from neuroenvs.trust import rivals
from neuroenvs.trust.evidence import DOUBTFUL, GOOD, UNUSABLE, Evidence, Finding
from neuroenvs.trust.limits import LIMITS

_MANY_EPISODES = 5


def prediction_error(evidence: Evidence) -> Iterator[Finding]:
    """Each entry's error over the horizon must be a small share of that entry's own motion."""
    unseen, seen, names = evidence.unseen, evidence.everywhere, evidence.states
    if not (primary := unseen.primary).any():
        return
    short = 2 * unseen.horizon < evidence.horizon
    allowed = np.where(primary, LIMITS.good_short if short else LIMITS.good, LIMITS.good_velocity)
    # A velocity is far off beside an impact that is just a little late.
    allowed[unseen.only_noise | (~primary & bool(evidence.model.spec.pairs))] = np.inf
    expected = _elsewhere(unseen.shares, seen.shares) / allowed
    if expected.max() <= 1:
        rows = "rows that it never saw" if evidence.fitted else "this data"
        yield Finding(
            GOOD,
            f"On {rows}, it predicts {evidence.span(unseen.horizon)} to within "
            f"{100 * unseen.worst:.2g}% of the motion, and is worst on "
            f"{names[np.argmax(unseen.shares * primary)]}. A linear ARX model misses by "
            f"{evidence.headline['linear']:.0%}.",
        )
        return

    i, shares = int(expected.argmax()), np.maximum(unseen.shares, seen.shares)
    missed = f"After {evidence.span(unseen.horizon)} it misses {names[i]} "
    missed += f"by {shares[i]:.0%} of its motion"
    own, own_seen = (_beyond_noise(trial, trial.shares) for trial in (unseen, seen))
    # An error makes a model unusable only if it is no accident of a few windows.
    sure = np.minimum(own, 2 * _beyond_noise(seen, seen.usual_shares))
    sure[evidence.model.spec.space.velocities] /= 2  # Their errors in one step may average out.
    sure = sure[primary]
    lost = np.minimum(unseen.shares, seen.shares)[primary].max() > 1  # Worse than no change.
    unusable = lost or np.median(sure) > LIMITS.unusable or sure.max() > LIMITS.useless
    if not unusable and (_elsewhere(own, own_seen) <= allowed).all():
        fine = (shares <= allowed * LIMITS.good_with_noise / LIMITS.good).all()
        advice = "" if fine else " To judge it, record larger motions or with less noise."
        text = f"{missed}, which noise in the start can explain.{advice}"
        yield Finding(GOOD if fine else DOUBTFUL, text)
    elif (shares <= allowed).all():
        yield Finding(
            DOUBTFUL,
            f"{missed}, far more than on the rows that it learned from, so new runs may be worse "
            "still. Record more varied motion, as `neuroenvs excite` writes.",
        )
    else:
        text = f"{missed}, and a good twin stays within {allowed[i]:.0%}. {_causes(seen, i)}"
        yield Finding(UNUSABLE if unusable else DOUBTFUL, text)


def _elsewhere(unseen: Array, seen: Array) -> Array:
    """Held-out rows lie beside fitted ones. A model that is worse there is worse yet elsewhere."""
    return np.maximum(2 * unseen - seen, seen)


def _beyond_noise(trial: Trial, shares: Array) -> Array:
    return np.sqrt(np.maximum(shares**2 - trial.sensitivity**2, 0))


def _causes(trial: Trial, i: int) -> str:
    if 2 * trial.usual_shares[i] > trial.shares[i]:
        spec = trial.model.spec
        order = ", that joints are in order from base to tip," * (spec.coordinates > 1)
        lacks = "backlash, a closed loop, or an impact that was not found"
        return (
            f"Check the columns, their units and their clocks{order or ','} and that every input "
            "is named. If those are right, the system has something that this model lacks, such "
            f"as {lacks if spec.coordinates else 'a disturbance, or a change from run to run'}."
        )
    episode, step = trial.places[trial.at_end(trial.errors)[:, i].argmax()]
    return (
        f"Most of that comes from a few stretches, and without them it is "
        f"{trial.usual_shares[i]:.0%}. The worst begins {step * trial.data.dt:.3g} s into episode "
        f"{episode + 1}: cut it if it is a mishap, or else record more like it."
    )


def cheap_rivals(evidence: Evidence) -> Iterator[Finding]:
    """No cheap predictor may beat the model by more than the spread between the windows."""
    trial = evidence.unseen
    ours = np.sqrt(trial.at_end(trial.errors))
    for name, predicted in (
        ("predicting no change", rivals.no_change(trial)),
        ("constant velocity", rivals.constant_velocity(trial)),
        ("a linear ARX model", evidence.linear),
    ):
        theirs = np.sqrt(trial.at_end(trial.bounded(predicted - trial.recorded)))
        lead = ours - theirs
        beaten = (lead.mean(axis=0) > lead.std(axis=0)) & trial.primary
        if (beaten := beaten & (trial.shares > LIMITS.negligible)).any():
            i = int(np.argmax(trial.shares * beaten))
            ours_share, their_share = (trial.share(errors**2)[i] for errors in (ours, theirs))
            yield Finding(
                DOUBTFUL,
                f"It loses to {name} on {evidence.states[i]}: {ours_share:.0%} of the motion "
                f"against {their_share:.0%}. So the data holds more than this model can express.",
            )


def enough_data(evidence: Evidence) -> Iterator[Finding]:
    """The held-out rows must span a few horizons, and have motion in them."""
    data, unseen = evidence.data, evidence.unseen
    held, longest = sum(b - a for _, a, b in evidence.spans), max(map(len, data.actions))
    exact = max(unseen.worst, evidence.everywhere.worst) < LIMITS.negligible
    horizons = LIMITS.fewest_if_exact if exact else LIMITS.fewest_horizons
    short = len(data.actions) > _MANY_EPISODES  # Then they will not grow with the data.
    horizon = min(evidence.horizon, longest) if short else evidence.horizon
    needed = max(horizons * horizon, LIMITS.fewest_steps)
    least = TRIAL.quiet * evidence.everywhere.motion
    least = np.minimum(least, unseen.least_motion) if exact else least
    if held < needed:
        needed = max(LIMITS.fewest_horizons * horizon, needed)
        share = min(LIMITS.test_share, max(held, 1) / data.steps) if evidence.fitted else 1
        yield Finding(
            DOUBTFUL,
            f"The data is too short to check it: only {held} steps could be held out. Record at "
            f"least {evidence.span(np.ceil(needed / share - data.steps) + 1)} more.",
        )
    elif (unseen.motion <= least)[unseen.primary].any():
        yield Finding(
            DOUBTFUL,
            "The held-out rows hardly move, so they say little. Record more motion, as `neuroenvs "
            "excite` writes.",
        )


def reward_error(evidence: Evidence) -> Iterator[Finding]:
    """A clone must predict the reward, apart from that of a step which ends the episode."""
    model, data = evidence.model, evidence.data.stretches(evidence.spans)
    if model.spec.signals == model.spec.pairs or not (data.rewards and data.terminations):
        return
    (states, actions, _), going = data.transitions(), ~np.concatenate(data.terminations)
    rewards, predicted = (
        np.concatenate(data.rewards),
        model.outputs(model.completed(states), actions[:, None]),
    )
    spread = np.concatenate(evidence.data.rewards or []).std()
    if going.any() and spread > 0:
        share = np.sqrt(np.mean(np.square(predicted[:, 0, REWARD] - rewards)[going])) / spread
        if not share <= LIMITS.good_reward:
            yield Finding(
                DOUBTFUL,
                f"It misses the reward by {share:.0%} of its spread. Clone with more steps.",
            )

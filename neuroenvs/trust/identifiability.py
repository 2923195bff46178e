"""Checks of what the data could not tell, however well the model predicts it."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from neuroenvs.arrays import Array, explained
from neuroenvs.data.windows import MEMORY
from neuroenvs.identification.servos.targets import foretold
from neuroenvs.models.mechanism import Linkage
from neuroenvs.models.perceptron import features
from neuroenvs.trust.evidence import DOUBTFUL, GOOD, Evidence, Finding
from neuroenvs.trust.limits import LIMITS
from neuroenvs.twins.twin import Twin

_NUDGE = 1e-5  # Of a coefficient, in finite differences.
_FEWEST_WINDOWS = 8  # For each number that is fitted to them.
_CRUISING = 0.1  # On the least effect of a car's action. Most of its motion goes on by itself.
_PARTS = 3  # Of the horizon, over each of which an action is averaged.

_CONSTANT = (
    "An action hardly ever changes ({}), so there is too little excitation to tell its effect. "
    "Vary it, as `neuroenvs excite` does, or leave it out."
)
_FEEDBACK = (
    "An action only follows the state ({}), as in a closed-loop log, so its gain and even its "
    "sign may be wrong. Record again with a signal from `neuroenvs excite` added to it."
)
_COPIED = (
    "An action only follows the others ({}), so their gains may be mixed up. Vary it alone, as "
    "`neuroenvs excite` does."
)
_WEAK = (
    "An action moves the system too little to fix its gain ({}), apart from what follows the "
    "state, as in a closed-loop log. Record what `neuroenvs excite` writes, or check that "
    "it is the right column."
)


def excitation(evidence: Evidence) -> Iterator[Finding]:
    """Each action must vary in a way of its own, and that must visibly move the system.

    Under feedback alone, a model can predict well with the wrong gain or sign.
    """
    trial, angles = evidence.everywhere, evidence.model.spec.angles
    u, history = np.concatenate(trial.future.actions), trial.past.length
    states = np.concatenate([trial.past.states[:, :-1], trial.future.states[:, :-1]], axis=1)
    lags = range(min(LIMITS.feedback_lags, history) + 1)
    seen = [np.concatenate(states[:, history - lag :][:, : trial.horizon]) for lag in lags]
    seen = [np.hstack([x, features(x, angles)]) for x in seen]
    effect = LIMITS.effect * (_CRUISING if evidence.data.origin.planar_base else 1.0)
    visible = np.maximum(effect, LIMITS.margin * np.minimum(trial.shares, LIMITS.good))
    doubted, targeted = defaultdict(list), evidence.model.targeted
    unsure = foretold(evidence.data, evidence.model.spec) if targeted.any() else set()
    for j, name in enumerate(evidence.actions):
        action, others = u[:, j], np.delete(u, j, axis=1)
        fits = (explained(np.hstack([x, others]), action) for x in seen)
        following = u.copy()
        following[:, j] = min(fits, key=lambda fit: np.std(action - fit))
        moved = trial.predict(following.reshape(trial.future.actions.shape)) - trial.predict()
        least = LIMITS.independent * np.std(action)
        if np.ptp(action) <= 1e-9 * np.abs(action).max():
            doubted[_CONSTANT].append(name)
        elif targeted[j] and j not in unsure:
            continue  # A target's sign and unit are known.
        elif np.std(action - following[:, j]) < least:
            copied = np.std(action - explained(others, action)) < least
            doubted[_COPIED if copied else _FEEDBACK].append(name)
        elif not (trial.share(trial.at_end(moved)) > visible).any():
            doubted[_WEAK].append(name)
    for text, names in doubted.items():
        yield Finding(DOUBTFUL, text.format(", ".join(names)))


def late_action(evidence: Evidence) -> Iterator[Finding]:
    """A delay of several steps must not matter too much, as a shifted clock looks just like one.

    That of one step is what most loops have, which send an action in the period after its reading.
    """
    trial, model, spec = evidence.everywhere, evidence.model, evidence.model.spec
    if spec.space.past <= spec.actions:
        return
    x, prompt = trial.starts, []
    for u in trial.future.actions.swapaxes(0, 1):  # As if each action had always been held.
        x = spec.space.with_past(x[:, spec.space.unknown], np.tile(u, MEMORY))
        x = model.outputs(x, u[:, None])[:, 0]
        prompt.append(x[:, trial.measured])
    change = trial.bounded(np.stack(prompt, axis=1) - trial.predict())
    share = trial.share(trial.at_end(change)).max(initial=0, where=trial.primary)
    yield Finding(
        DOUBTFUL if share > LIMITS.delay_matters else GOOD,
        f"Its actions act up to {evidence.span(spec.space.past // spec.actions)} late. If that is "
        f"a shifted clock and no real delay, it is wrong by {share:.0%} of the motion. Check that "
        "actions and states were stamped by the same clock.",
    )


def folds_agree(evidence: Evidence) -> Iterator[Finding]:
    """The coefficients that suit each half of the data must predict alike under other actions."""
    trial, model = evidence.everywhere, evidence.model
    if (
        not (isinstance(model, Twin) and isinstance(model.body, Linkage))
        or len(trial.future) < _FEWEST_WINDOWS
    ):
        return
    # A tree's inertias are left to `fall_is_known`.
    links = model.places.get("inertias", ())
    names = {
        p.place: p.name for p in model.physical if p.deviation and p.place not in np.ravel(links)
    }
    if not (names := {place: name for place, name in names.items() if model.vector[place]}):
        return
    nudged = [model.running_on(place, model.vector[place] * (1 + _NUDGE)) for place in names]
    shuffled = np.random.default_rng(0).permutation(trial.future.actions)

    def jacobian(actions: Array) -> Array:
        changes = np.stack([trial.predict(actions, other) for other in nudged], axis=3)
        changes -= trial.predict(actions)[..., None]
        return (changes / trial.motion[:, None] / _NUDGE)[:, :, trial.primary]

    errors = (trial.errors / trial.motion)[..., trial.primary]
    halves = (np.array_split(part, 2) for part in (jacobian(trial.future.actions), errors))
    first, second = map(_gauss_newton_step, *halves)
    probes, apart = jacobian(shuffled), (first - second) / 2
    moved = (trial.predict(shuffled) - trial.future.states[:, :1, trial.measured]) / trial.motion
    sizes = np.maximum(np.median(trial.at_end(moved), axis=0), 1)[trial.primary]
    share = np.sqrt(np.max(np.median(trial.at_end(probes @ apart), axis=0) / sizes, initial=0))
    if share > LIMITS.folds_differ:
        effects = np.abs(apart) * np.linalg.norm(probes.reshape(-1, len(apart)), axis=0)
        yield Finding(
            DOUBTFUL,
            "The two halves of the data ask for different coefficients, above all for "
            f"{[*names.values()][effects.argmax()]}, and under other actions that changes the "
            f"motion by {share:.0%}. Record what `neuroenvs excite` writes, and check for drift "
            "between runs.",
        )


def fall_is_known(evidence: Evidence) -> Iterator[Finding]:
    """The trees that the data allows must fall alike with the motors off, in any of its poses."""
    trial, model = evidence.everywhere, evidence.model
    if not isinstance(model, Twin) or model.card.draws is None:
        return
    n, starts = model.spec.coordinates, trial.starts.copy()
    starts[:, :n] = np.random.default_rng(0).permuted(starts[:, :n], axis=0)
    starts[:, model.spec.space.past_actions] = 0.0
    off = np.zeros_like(trial.future.actions)
    vectors = model.vector + _NUDGE * np.insert(model.card.draws, 0, 0.0, axis=0)
    own, *others = (model.running_on(..., each).outputs(starts, off)[:, -1, :n] for each in vectors)
    apart = np.sqrt(np.square((others - own) / _NUDGE).mean(axis=0))
    fall = np.maximum(np.median(np.abs(own - starts[:, :n]), axis=0), trial.motion[:n])
    if (shares := np.median(apart, axis=0) / fall).max() > LIMITS.falls_differ:
        yield Finding(
            DOUBTFUL,
            f"The data cannot tell how {evidence.states[shares.argmax()]} would move with the "
            f"motors off: trees that fit it alike part by {shares.max():.0%} of the motion. Record "
            "larger and quicker motions of every joint, as `neuroenvs excite` writes, or give a "
            "robot file.",
        )


def _gauss_newton_step(jacobian: Array, errors: Array) -> Array:
    """Relative changes of the coefficients. One of 100% costs as much as one window's errors."""
    rows = jacobian.reshape(-1, jacobian.shape[-1])
    ridge = (np.square(errors).sum() / len(errors) + 1e-12) * np.eye(rows.shape[1])
    return np.linalg.solve(rows.T @ rows + ridge, rows.T @ errors.ravel())


def residuals_independent(evidence: Evidence) -> Iterator[Finding]:
    """The actions must not explain the errors, or the model has missed part of their effect."""
    trial = evidence.everywhere
    if len(trial.future) <= _FEWEST_WINDOWS * _PARTS:
        return
    parts = np.array_split(trial.future.actions, min(_PARTS, trial.horizon), axis=1)
    means = np.stack([part.mean(axis=1) for part in parts], axis=2)
    errors = trial.errors[:, -max(1, trial.horizon // 4) :].mean(axis=1)
    for j, name in enumerate(evidence.actions):
        fit = explained(means[:, j], errors)
        shares = fit.std(axis=0) / trial.motion * trial.primary
        shares *= fit.var(axis=0) > LIMITS.explained * errors.var(axis=0)
        if shares.max() > LIMITS.explained_share:
            yield Finding(
                DOUBTFUL,
                f"Its errors in {evidence.states[shares.argmax()]} follow the action {name}, so "
                "it has missed part of that action's effect. Look for a shifted clock, a lag or "
                "a saturation.",
            )

"""Trying models in turn until one explains the data, and saying which was chosen and why."""

import pkgutil
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.identification.errors import action_error
from neuroenvs.identification.job import Job, NoFitError
from neuroenvs.identification.models import MODELS
from neuroenvs.identification.splits import Span
from neuroenvs.identification.terms.order import first_order
from neuroenvs.identification.trial import Trial, whole
from neuroenvs.spaces import Spec
from neuroenvs.trust.limits import LIMITS
from neuroenvs.twins.lagrangian import LagrangianTwin
from neuroenvs.twins.state_space import StateSpaceTwin
from neuroenvs.twins.twin import Twin


@dataclass(frozen=True)
class Choice:
    """The best twin so far.

    Attributes:
        shares: For each model that was compared, its error in validation and in the whole data.
        unexplained: The error of this one in validation, if that is more than noise.
        first_order: Whether it is a mechanism that only imitates outputs of a lower order.
    """

    twin: Twin
    name: str
    shares: dict[str, tuple[float, float]] = field(default_factory=dict)
    unexplained: float = 0.0
    first_order: bool = False

    def reasons(self, twin: Twin) -> list[str]:
        """A sentence or two on the model, given the twin once that has its card."""
        if self.name not in self.shares:
            return []
        misses = {name: f"{100 * shares[0]:.2g}%" for name, shares in self.shares.items()}
        text = f"It chose the model {self.name!r}, which missed {misses.pop(self.name)} of the "
        text += "motion in validation"
        text += "".join(f", against {miss} for {name!r}" for name, miss in misses.items())
        return [f"{text}. {_nature(twin)}"]


def _nature(twin: Twin) -> str:
    spec = twin.spec
    hidden = f"{spec.latent} hidden entries".replace("1 hidden entries", "one hidden entry")
    if not isinstance(twin, StateSpaceTwin):
        names = ", ".join(twin.state_names[spec.space.positions])
        kind = f"As a mechanism's positions, {names}" if spec.coordinates else "The states"
        return f"{kind} took {hidden if spec.latent else 'no hidden state'}."
    names = ", ".join(twin.state_names[: twin.seen])
    if twin.levels:
        return (
            f"Each run starts at rest, at a level of {names} of its own. A bare state that is near "
            "those levels is taken to rest at one."
        )
    if spec.latent:
        return f"Beside {names} it has {hidden}, since fewer predicted held-out rows worse."
    return f"First-order dynamics explain {names}, with no hidden state."


def choose(job: Job, models: dict[str, Spec]) -> Choice:
    """The best of the models that were worth trying."""
    best: Choice | None = None
    job = replace(job, models=tuple(models))
    for name, spec in models.items():
        gain = _gain_needed(name, best, "tree" in models) if best else np.inf
        if not gain:
            continue
        job.progress.model, job.progress.best = name, None
        rival = best.shares[best.name][0] if best else np.inf
        train = pkgutil.resolve_name(MODELS[name].trainer)
        try:
            twin, validated = train(replace(job, spec=spec, rival=rival))
        except NoFitError:
            if len(models) == 1:
                raise
            continue
        except ValueError as error:
            if len(models) == 1 or not spec.pairs:
                raise
            warnings.warn(f"no contact model could be fitted: {error}", stacklevel=3)
            continue
        # An upright arm cannot be predicted far, however right its tree is.
        forces = action_error(validated, job.validation) if name == "tree" and not best else 1
        if len(models) == 1 or forces < LIMITS.right_forces:
            return Choice(twin, name)
        # A few odd rows must not decide, so validation and the whole data have to agree.
        unseen = Trial.of(validated, job.data, job.spans, job.horizon, validated.card.noise)
        seen = Trial.of(twin, job.data, whole(job.data), job.horizon, twin.card.noise)
        own = unseen.worst, float(seen.usual_shares.max(initial=0, where=seen.primary))
        shares = (best.shares if best else {}) | {name: own}
        if best is None or (own < _to_beat(shares[best.name], gain)).all():
            best = Choice(twin, name, shares, unseen.unexplained, _imitates(twin, job))
        else:
            best = replace(best, shares=shares)
        job.progress.chosen = best.twin, best.name
    assert best is not None
    return best


def refine(job: Job, models: dict[str, Spec]) -> Choice:
    """The `start` of the job refined, or a new twin if its form cannot explain all the data."""
    start = job.start
    assert start is not None
    spec = replace(job.spec, signals=start.spec.signals, coordinates=start.spec.coordinates)
    onward = choose(job, {start.card.model: spec})

    def trial(twin: Twin, data: Trajectories, spans: Sequence[Span]) -> Trial:
        return Trial.of(twin, data, spans, job.horizon, twin.card.noise)

    job.progress.chosen = onward.twin, onward.name
    now = trial(onward.twin, job.data, job.spans)
    before = start.card.errors.get("horizon", {}).get("error", 0.0)
    if sample := start.card.sample:
        before = trial(start, sample, whole(sample)).worst
    if now.unexplained <= max(LIMITS.outgrown[0], LIMITS.outgrown[1] * before):
        return onward
    anew = choose(replace(job, start=None), models)
    return anew if trial(anew.twin, job.data, job.spans).worst < now.worst else onward


def _to_beat(shares: tuple[float, float], gain: float) -> Array:
    """The errors that a rival must stay under. If a tie is enough, so are negligible ones."""
    if gain > 1:
        return np.maximum(gain * np.array(shares), LIMITS.unexplained)
    return np.multiply(shares, [gain, 1])


def _imitates(twin: Twin, job: Job) -> bool:
    if not isinstance(twin, LagrangianTwin):
        return False
    small = twin.spec.coordinates <= LIMITS.few_coordinates
    return (small and twin.spreads_actions) or first_order(job, twin)


def _gain_needed(name: str, best: Choice, trees: bool) -> float:
    """The factor by which a model must beat the best one, or 0 if it is not worth trying."""
    least, spec = min(best.shares[best.name]), best.twin.spec
    if best.name == "bounce" and name == "contact":  # It may have drag, too.
        return LIMITS.next_gain * (best.unexplained > LIMITS.unexplained)
    if trees and name in ("tree", "lagrangian"):
        enough = LIMITS.no_rival if name == "tree" else LIMITS.negligible
        return LIMITS.rival_gain * (least > enough)
    if name in ("neural", "state-space") and not spec.pairs:
        if name == "state-space" and best.first_order:
            return LIMITS.tie
        # Several links swing in ways that a state-space model learns only for the runs it saw.
        suits = name == "neural" or (spec.actions and len(spec.angles) < 2)
        small = spec.coordinates <= LIMITS.few_coordinates
        if small and suits and min(least, best.unexplained) > LIMITS.unexplained:
            return LIMITS.next_gain
    return LIMITS.next_gain * (least > LIMITS.next_model)

"""The search over structures: a race of models, scored by held-out forecasts at the horizon of use.

It goes in rounds. In each, the models that are worth it enter or grow, side by side, and those that
have fallen far behind stop. Only the winner is refined on all the data. Every decision waits for
the end of its round, so the result does not depend on the number of cores.
"""

import math
import pkgutil
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.identification.job import Draft, Job, NoFitError
from neuroenvs.identification.models import AFTER, BEFORE, BESIDE, MODELS, POOR, Candidate
from neuroenvs.identification.progress import Progress
from neuroenvs.identification.splits import Span
from neuroenvs.identification.trial import Trial, whole
from neuroenvs.models.bodies.graph import GraphBody
from neuroenvs.models.bodies.state_space import Recurrence
from neuroenvs.models.bodies.tree import Tree
from neuroenvs.models.mechanism import Linkage
from neuroenvs.threads import together
from neuroenvs.twins.twin import Twin

_NETWORK, _LINEAR, _SECOND = 1 / 0.7, 1 / 0.9, 1 / 0.85
"""Penalties on the errors of a network, of a linear model, and of a mechanism that came second."""
_NO_SERVO = 5.0  # Springs imitate servos on the motion that was recorded, but have no limits.
_LINEAR_LINKS = 2.0  # A linear model of several swinging links holds only for the runs that it saw.
_IMITATION = 1.2 * _NETWORK  # So a state-space model wins a tie on first-order outputs.
_TIE = 0.005  # Errors below this share of the motion are as good as any.
_FAR_BEHIND = 2.0  # The factor on the leader's penalised errors, past which a model stops growing.
_OUTGROWN = 0.03, 2.0  # A refined twin is fitted anew past this share, and this times its own.


@dataclass(frozen=True)
class Choice:
    """The twin that won, and each model's error in validation if several were compared."""

    twin: Twin
    name: str
    errors: dict[str, float] = field(default_factory=dict)

    def reasons(self, twin: Twin) -> list[str]:
        """A sentence or two on the model, given the twin once that has its card."""
        if self.name not in self.errors:
            return []
        misses = {name: _percent(error) for name, error in self.errors.items()}
        text = f"It chose the model {self.name!r}, which missed {misses.pop(self.name)} of the "
        text += "motion in validation"
        text += "".join(f", against {miss} for {name!r}" for name, miss in misses.items())
        return [f"{text}. {_nature(twin)}"]


def _percent(share: float) -> str:
    """Give two digits, with no exponent for a share of 100% or so."""
    return f"{share:.0%}" if 0.1 <= share < 1000 else f"{100 * share:.2g}%"


def _nature(twin: Twin) -> str:
    spec = twin.spec
    hidden = f"{spec.latent} hidden entries".replace("1 hidden entries", "one hidden entry")
    if not isinstance(twin.body, Recurrence):
        names = ", ".join(twin.state_names[spec.space.positions])
        kind = f"As a mechanism's positions, {names}" if spec.coordinates else "The states"
        return f"{kind} took {hidden if spec.latent else 'no hidden state'}."
    names = ", ".join(twin.state_names[: twin.body.seen(spec)])
    if twin.levels:
        return (
            f"Each run starts at rest, at a level of {names} of its own. A bare state that is near "
            "those levels is taken to rest at one."
        )
    if spec.latent:
        return f"Beside {names} it has {hidden}, since fewer predicted held-out rows worse."
    return f"First-order dynamics explain {names}, with no hidden state."


@dataclass(frozen=True)
class _Entry:
    """A model in the race.

    Attributes:
        errors: Shares of the motion, in validation and in the whole data. A few odd rows must not
            decide, so both have to agree.
        unexplained: The first of them, if that is more than noise.
    """

    progress: Progress
    draft: Draft
    errors: tuple[float, float] = (math.nan, math.nan)
    unexplained: float = 0.0
    penalty: float = 1.0

    @property
    def penalised(self) -> Array:
        return np.maximum(self.errors, 1e-12) * self.penalty

    def beats(self, other: "_Entry") -> bool:
        if other.errors[1] > POOR and self.penalised.max() < other.errors[1]:
            return True  # The other fails on its own data, and was only lucky in validation.
        if (allowed := other.penalty / self.penalty) > 1:
            return bool((self.errors < np.maximum(np.multiply(other.errors, allowed), _TIE)).all())
        on_all = allowed if self.penalty == _LINEAR_LINKS else 1  # A mishap may spoil validation.
        return bool((self.errors < np.multiply(other.errors, [allowed, on_all])).all())

    def leaves_room(self, candidate: Candidate) -> bool:
        """Whether a candidate is worth its time while this one leads."""
        if self.draft.imitates and candidate.turn != AFTER:
            return True
        least = min(self.errors)
        return min(least, self.unexplained) > candidate.above or least > POOR


def search(job: Job, candidates: dict[str, Candidate]) -> Choice:
    """The best of the models that were worth trying."""
    job, waiting = replace(job, models=tuple(candidates)), dict(candidates)
    entries: dict[str, _Entry] = {}
    leader: _Entry | None = None
    while True:
        tasks = {
            name: partial(_scored, job, entry.progress, entry.draft.grow)
            for name, entry in entries.items()
            if entry.draft.grow and leader and _grows(entry, leader, candidates[name])
        }
        entering = _entering(waiting, leader, busy=bool(tasks))
        tasks = {} if any(waiting[name].turn == BEFORE for name in entering) else tasks
        for name in entering:
            own = replace(job.apart() if entries else job, spec=waiting.pop(name).spec)
            own = replace(own, progress=replace(job.progress, model=name))
            job.progress.status.leader = leader.progress if leader else own.progress
            tasks[name] = partial(_scored, job, own.progress, partial(_entered, own, name))
        if not tasks:
            break
        found = dict(zip(tasks, together([*tasks.values()]), strict=True))
        entries |= {name: entry for name, entry in found.items() if entry}
        waiting = {} if any(entry.draft.conclusive for entry in entries.values()) else waiting
        leader = None
        for entry in (entries[name] for name in candidates if name in entries):
            leader = entry if leader is None or entry.beats(leader) else leader
        job.progress.status.leader = leader.progress if leader else None
    assert leader is not None
    errors = {name: e.errors[0] for name, e in entries.items() if not math.isnan(e.errors[0])}
    draft, progress = leader.draft, leader.progress
    progress.drafted, progress.best = draft.finish() if draft.finish else draft.twin, None
    return Choice(progress.drafted, progress.model, errors)


def _entering(waiting: dict[str, Candidate], leader: _Entry | None, busy: bool) -> list[str]:
    if not leader:
        return [*waiting][:1]
    wanted = [name for name, candidate in waiting.items() if leader.leaves_room(candidate)]
    for turn in (BEFORE, BESIDE):
        if quick := [name for name in wanted if waiting[name].turn == turn]:
            return quick
    return [] if busy else wanted[:1]


def _grows(entry: _Entry, leader: _Entry, candidate: Candidate) -> bool:
    near = entry.draft.promising or min(np.divide(entry.penalised, leader.penalised)) < _FAR_BEHIND
    return entry is leader or (near and leader.leaves_room(candidate))


def _entered(job: Job, name: str) -> Draft | None:
    model = MODELS[name]
    if model.torch and not job.finds_torch():
        return None
    try:
        return pkgutil.resolve_name((job.start and model.onward) or model.trainer)(job)
    except NoFitError:
        if not job.optional:
            raise
    except ValueError as error:
        if not job.optional or not job.spec.pairs:
            raise
        warnings.warn(f"no contact model could be fitted: {error}", stacklevel=2)
    return None


def _scored(job: Job, progress: Progress, stage: Callable[[], Draft | None]) -> _Entry | None:
    """The entry after one more stage. One that has no rival is not scored."""
    if (draft := stage()) is None:
        return None
    twin, progress.drafted, progress.best = draft.twin, draft.twin, None
    if not job.optional or draft.conclusive:
        return _Entry(progress, draft)
    unseen, seen = _trial(job, twin, job.data, job.spans), _trial(job, twin, job.data)
    errors = unseen.worst, float(seen.usual_shares.max(initial=0, where=seen.primary))
    if draft.imitates or twin.body.learned:
        penalty = _IMITATION if draft.imitates else _NETWORK
    elif progress.model == "tree" and "servo" in job.models:
        penalty = _NO_SERVO
    elif isinstance(twin.body, Linkage):
        penalty = 1.0 if progress.model == job.models[0] else _SECOND
    else:
        links = (
            isinstance(twin.body, Recurrence) and job.spec.coordinates and len(job.spec.angles) > 1
        )
        penalty = _LINEAR_LINKS if links else _LINEAR
    return _Entry(progress, draft, errors, unseen.unexplained, penalty)


def _trial(job: Job, twin: Twin, data: Trajectories, spans: Sequence[Span] = ()) -> Trial:
    return Trial.of(twin, data, spans or whole(data), job.horizon, twin.card.noise)


def search_onward(job: Job, candidates: dict[str, Candidate]) -> Choice:
    """The `start` of the job refined, or a new twin if its form cannot explain all the data."""
    start = job.start
    assert start is not None
    spec = replace(job.spec, signals=start.spec.signals, coordinates=start.spec.coordinates)
    own = {start.card.model: Candidate(spec)}
    onward, refined = search(job, own), job.progress.status.leader
    now = _trial(job, onward.twin, job.data, job.spans)
    before = start.card.errors.get("horizon", {}).get("error", 0.0)
    if now.unexplained <= max(_OUTGROWN[0], _OUTGROWN[1] * before):
        return onward
    if isinstance(start.body, Tree):  # It stays one, and keeps the geometry of any robot file.
        job, candidates = replace(job, robot=start.body if start.body.names else None), own
    elif isinstance(start.body, GraphBody):  # It keeps the user's equations.
        reads = tuple(range(spec.actions))
        job, candidates = replace(job, system=replace(start.body, reads=reads)), own
    job.progress.status.fallback = refined
    anew = search(replace(job, start=None), candidates)
    job.progress.status.fallback = None
    better = _trial(job, anew.twin, job.data, job.spans).worst < now.worst
    return anew if better else onward

"""What a fit does with the twin that it chose: its card, its verdict and its posterior."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from neuroenvs import extras
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.identification.angles import still_assumed
from neuroenvs.identification.job import Job
from neuroenvs.identification.posterior import posterior
from neuroenvs.identification.record import resolution, unchecked_card, widened, with_error_model
from neuroenvs.identification.search import Choice
from neuroenvs.identification.servos.targets import idle_law, targets, walker_targets
from neuroenvs.identification.splits import Span
from neuroenvs.identification.trial import Trial
from neuroenvs.identification.widening import widening
from neuroenvs.robots.fitted import with_limits
from neuroenvs.robots.robot import Robot
from neuroenvs.trust.verdict import with_verdict
from neuroenvs.twins.card import Card
from neuroenvs.twins.posterior import Posterior
from neuroenvs.twins.tracker import process_noise
from neuroenvs.twins.twin import Twin

_MOST_NAMED = 6


@dataclass
class Finish:
    """Each of its steps leaves a `twin` that knows more about itself, so it may stop at any.

    Attributes:
        data: All that the fit was given, with any runs that recall an older twin.
        judged: The data, the spans of it that only the verdict sees, and the rest.
        steps: The number of real steps that the twin stands on.
        explains: Whether the reasons end with why this model was chosen.
    """

    job: Job
    data: Trajectories
    judged: tuple[Trajectories, Sequence[Span], Trajectories]
    seed: int
    steps: int
    robot: Robot | None
    explains: bool
    twin: Twin = field(init=False)

    def record(self, choice: Choice, data: Trajectories) -> None:
        """Give the twin a card, which takes no time."""
        card, start = unchecked_card(choice.twin, data, choice.name, self.seed), self.job.start
        card = replace(card, resolution=resolution(self.job.recorded or data))
        found = targets(data, choice.twin.spec, any_unit=choice.name == "servo", by_name=False)
        found = walker_targets(choice.twin.body) if choice.name == "walker" else found
        card = replace(card, idle=start.card.idle if start else idle_law(found, choice.twin.spec))
        card = widened(card, start, self.steps) if start else card
        card = (
            with_limits(card, choice.twin, self.robot)
            if self.robot and not data.free_base
            else card
        )
        card.errors.update({"diverged": True} if self.job.progress.status.diverged else {})
        self.twin = replace(choice.twin, card=card)

    def check(self, choice: Choice) -> None:
        """All the steps."""
        job, assumed = self.job, still_assumed(choice.twin, self.data)
        self.record(choice, self.data.with_origin(assumed_angles=assumed))
        # A few dozen coefficients cannot overfit one step, so all steps can calibrate them.
        rows = (job.validation, job.training) if self.twin.has_network else (job.data,)
        self.twin = with_error_model(self.twin, *rows)
        notes = choice.reasons(self.twin) if self.explains else ()
        self.twin = with_verdict(self.twin, *self.judged, notes)
        older = choice.twin.card.posterior  # A refined twin brings that of its earlier data.
        self.twin = _with_posterior(self.twin, (older and job.recorded) or job.data, older)
        if self.twin.card.posterior and not self.twin.spec.lands:
            unseen = Trial.of(self.twin, *self.judged[:2], job.horizon, self.twin.card.noise)
            self.twin.card.errors["widening"] = widening(self.twin, unseen)

    def without_torch(self) -> None:
        """Say that the search passed over networks, and how to have them tried."""
        text = "Networks that need torch were not tried, as it is not installed. "
        text += f"One might fit better: {extras.remedy('torch')}, and fit again."
        warnings.warn(text, stacklevel=4)
        self.twin = replace(self.twin, card=_with_note(self.twin.card, text))

    def cut_short(self, seconds: float | None) -> None:
        """Say that the fit ran out of these seconds, or else that it was interrupted."""
        cause = f"ran out of its {seconds:g} s" if seconds else "was interrupted"
        warnings.warn(text := f"the fit {cause}, so this is the best twin so far", stacklevel=4)
        card = self.twin.card
        errors = card.errors | {"interrupted": True, "timed_out": bool(seconds)}
        card = replace(card, errors=errors, reasons=[*card.reasons, f"{text.capitalize()}."])
        self.twin = replace(self.twin, card=card)


def _with_posterior(twin: Twin, data: Trajectories, older: Posterior | None) -> Twin:
    """The twin with its posterior and its process noise, and a word on any values left open."""
    card = replace(twin.card, posterior=posterior(twin, data, older))
    if process := process_noise(twin, card, data):
        card.errors["process"] = process
    if names := card.posterior and card.posterior.unfixed(twin.physical):
        more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
        note = f"The data does not fix {', '.join(names[:_MOST_NAMED])}{more}: the prior stays."
        card = _with_note(card, note)
    return replace(twin, card=card)


def _with_note(card: Card, note: str) -> Card:
    """Put a note after the gravest reason, since the last one says which model was chosen."""
    return replace(card, reasons=[*card.reasons[:1], note, *card.reasons[1:]])

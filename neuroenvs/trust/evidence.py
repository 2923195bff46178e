"""What the checks look at, and what they say."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from neuroenvs.arrays import Array
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.dynamics import Dynamics
from neuroenvs.identification.splits import Span
from neuroenvs.identification.trial import TRIAL, Trial, wanted_horizon, whole
from neuroenvs.trust.rivals import linear_arx

GOOD, DOUBTFUL, UNUSABLE = VERDICTS = ("good", "doubtful", "unusable")


class Finding(NamedTuple):
    """A sentence or two for the user, and the best verdict that it allows."""

    verdict: str
    text: str


@dataclass(frozen=True, eq=False)
class Evidence:
    """Any model, beside some data.

    Attributes:
        spans: The stretches of the data that played no part in making the model.
        fitted: The rest, if the model was fitted to it.
        noise: The size of the sensors' noise, if that is known.
    """

    model: Dynamics
    data: Trajectories
    spans: Sequence[Span]
    fitted: Trajectories | None = None
    noise: Array | None = None

    @cached_property
    def horizon(self) -> int:
        """The steps over which the model should hold."""
        return wanted_horizon(self.data, self.model.spec.space)

    @cached_property
    def unseen(self) -> Trial:
        """Predictions inside the spans."""
        return Trial.of(self.model, self.data, self.spans, self.horizon, self.noise)

    @cached_property
    def everywhere(self) -> Trial:
        """Predictions all over the data, which may show what the spans happen to miss."""
        if self.fitted is None:
            return self.unseen
        return Trial.of(self.model, self.data, whole(self.data), self.unseen.horizon, self.noise)

    @cached_property
    def linear(self) -> Array:
        """What a linear ARX model predicts for the `unseen` windows."""
        return linear_arx(self.unseen, self.fitted)

    @cached_property
    def headline(self) -> dict[str, float]:
        """The horizon's "steps", and the worst share of the motion that is missed there.

        "error" is the model's, and "linear" that of the ARX model.
        """
        trial = self.unseen
        squares = trial.at_end(trial.bounded(self.linear - trial.recorded))
        theirs = trial.share(squares - TRIAL.noise_discount * trial.white)
        linear = float(theirs.max(initial=0.0, where=trial.primary))
        return {"steps": trial.horizon, "error": trial.worst, "linear": linear}

    @property
    def states(self) -> list[str]:
        """The names of the entries of a bare state."""
        return self.data.origin.states or self.model.state_names

    @property
    def actions(self) -> list[str]:
        """The names of the actions."""
        return self.data.origin.actions or self.model.action_names

    def span(self, steps: float) -> str:
        """A number of steps in words."""
        return "one step" if steps == 1 else f"{steps:.0f} steps ({steps * self.data.dt:.3g} s)"

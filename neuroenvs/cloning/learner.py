"""The model and the policy together, and the twin that they make at any time."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.cloning.imagination import Imagination, new_policy
from neuroenvs.cloning.networks import Networks, new_members
from neuroenvs.cloning.physics import Physics, Report
from neuroenvs.cloning.settings import SETTINGS
from neuroenvs.cloning.world import World
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.identification.job import NoFitError
from neuroenvs.identification.record import unchecked_card, with_error_model
from neuroenvs.identification.splits import lasting_split
from neuroenvs.models.bodies.ensemble import Cloned
from neuroenvs.models.bodies.observed import Observed
from neuroenvs.trust.returns import policy_returns
from neuroenvs.trust.verdict import with_verdict
from neuroenvs.twins.card import Original
from neuroenvs.twins.policy import Policy
from neuroenvs.twins.twin import Twin

Tried = tuple[Trajectories, Policy]
"""Episodes on the original, and the policy that took them."""

_PHYSICS = "It is a physics clone: `twin.equations()` has the walker that it found."
_NETWORK = "It is an ensemble of networks, since "


class Experience(NamedTuple):
    """All that is known of the original: its steps, its facts, and its first states."""

    data: Trajectories
    original: Original
    starts: Array

    @classmethod
    def of(cls, twin: Twin[Cloned]) -> "Experience":
        """What a clone has kept."""
        assert twin.card.original
        assert twin.data
        return cls(twin.data, twin.card.original, twin.card.starts)

    def recent_return(self) -> float:
        """The mean return of the latest episodes. One that was cut short counts in part."""
        lengths = np.array([len(u) for u in self.data.actions])
        first = np.searchsorted(lengths.cumsum(), lengths.sum() - SETTINGS.recent, "right")
        ended = [ends[-1] for ends in self.data.terminations or []]
        episodes = np.where(ended, 1, lengths / (self.original.episode_steps or lengths.max()))
        return float(
            np.concatenate((self.data.rewards or [])[first:]).sum() / episodes[first:].sum()
        )


class Learner:
    """It is handed all the data, and keeps the held-out steps from everything that is trained.

    It reports the error of each iteration of a walker's fit.
    """

    def __init__(
        self, known: Experience, start: Twin[Any] | None, seed: int, device: str, report: Report
    ) -> None:
        self._seed, self._rng = seed, (rng := np.random.default_rng([seed, known.data.steps]))
        training, original = lasting_split(known.data)[0], known.original
        self._world, self._choice = _world(training, original, start, rng, device, report)
        policy = start.policy if start and start.policy else new_policy(training, original, rng)
        self._imagination = Imagination(policy, self._world, rng)
        self._take(known)
        if not (start or self._world.lasts):
            # Wild first actions would teach it to live with a fall.
            self._imagination.imitate(training)

    @property
    def policy(self) -> Policy:
        """The policy as it is now."""
        return self._imagination.policy

    @property
    def curious(self) -> bool:
        """Whether the policy seeks new states, for want of any that pay."""
        return self._imagination.curious

    def learn(
        self, known: Experience, steps: float, progress: float, tick: Callable[[], object]
    ) -> None:
        """Do the work for so many real steps. At a `progress` of 1, the rates fall to zero."""
        self._take(known)
        for part in _rates(SETTINGS.updates, steps, progress == 1):
            self._world.train(part, self._rng)
            tick()
        for part in _rates(SETTINGS.iterations, steps, progress == 1):
            self._imagination.train(part, progress)
            tick()

    def challenger(
        self, known: Experience, steps: float, progress: float, tick: Callable[[], object]
    ) -> Policy:
        """A new policy that was trained in the clone alone, for the work of so many real steps."""
        training, original = lasting_split(known.data)[0], known.original
        policy = new_policy(training, original, self._rng)
        fresh = Imagination(policy, self._world, self._rng, outsider=True)
        fresh.take(training, known.starts, original.episode_steps)
        for part in _rates(SETTINGS.challenge, min(steps, SETTINGS.most_challenge), last=True):
            fresh.train(part, progress if self._world.lasts else 1.0)
            tick()
        return fresh.policy

    def adopt(self, policy: Policy, known: Experience) -> None:
        """Go on from another policy if the world can be trusted, and that one does better in it."""
        other = Imagination(policy, self._world, self._rng)
        other.take(lasting_split(known.data)[0], known.starts, known.original.episode_steps)
        if self._world.lasts and other.score() > self._imagination.score():
            self._imagination = other

    def twin(self, known: Experience, unspent: int, trials: dict[str, Tried]) -> Twin[Cloned]:
        """The clone as it is now, with its verdict on the held-out steps and on any `trials`.

        Those are by the names that a card's errors have for their returns.
        """
        data, original, starts = known
        training, validation, test = lasting_split(data)
        spec = replace(self._world.spec, dt=data.dt)
        body = self._world.body(data.stretches(validation))
        twin = Twin(spec, body, policy=self.policy, data=data, unspent=unspent)
        card = replace(unchecked_card(twin, data, "clone", self._seed), starts=starts)
        twin = with_error_model(replace(twin, card=card), data.stretches(validation))
        twin = replace(twin, card=replace(twin.card, original=original))
        twin.card.errors.update({"interrupted": True} if unspent else {})
        returns: Any = {name: policy_returns(twin, *tried) for name, tried in trials.items()}
        twin.card.errors.update(returns)
        return with_verdict(twin, data, test, training, [self._choice])

    def _take(self, known: Experience) -> None:
        training = lasting_split(known.data)[0]
        self._world.take(training)
        self._imagination.take(training, known.starts, known.original.episode_steps)


def _world(
    data: Trajectories,
    original: Original,
    start: Twin[Any] | None,
    rng: np.random.Generator,
    device: str,
    report: Report,
) -> tuple[World, str]:
    """Physics where it explains the data, or the kind of an earlier clone, and a word on that."""
    if start and isinstance(start.body, Observed):
        return Physics.of(start, device, report), _PHYSICS
    if start:
        networks = Networks(start.body.members, original.observations, device)
        return networks, f"{_NETWORK}it began as one."
    try:
        return Physics.found(data, original, rng, device, report), _PHYSICS
    except NoFitError as error:
        networks = Networks(new_members(data, rng), original.observations, device)
        return networks, f"{_NETWORK}{error}."


def _rates(work: float, steps: float, last: bool) -> list[Array]:
    """The share of the usual rate for each update, in parts of about a round."""
    count = max(1, round(work * steps))
    shares = np.minimum(np.linspace(2, 0, count, endpoint=False), 1) if last else np.ones(count)
    return np.array_split(shares, max(1, round(steps / SETTINGS.round_steps)))

"""The ensemble and the policy together, and the twin that they make at any time."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.cloning.imagination import Imagination, new_policy
from neuroenvs.cloning.model import Model, new_members
from neuroenvs.cloning.settings import SETTINGS
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.identification.record import unchecked_card, with_error_model
from neuroenvs.identification.splits import lasting_split
from neuroenvs.models.bodies.ensemble import Ensemble
from neuroenvs.trust.returns import policy_returns
from neuroenvs.trust.verdict import with_verdict
from neuroenvs.twins.card import Original
from neuroenvs.twins.policy import Policy
from neuroenvs.twins.twin import Twin


class Experience(NamedTuple):
    """All that is known of the original: its steps, its facts, and its first states."""

    data: Trajectories
    original: Original
    starts: Array

    @classmethod
    def of(cls, twin: Twin[Ensemble]) -> "Experience":
        """What a clone has kept."""
        assert twin.card.original
        assert twin.data
        return cls(twin.data, twin.card.original, twin.card.starts)

    def recent_return(self) -> float:
        """That of the latest episodes. One that was cut short counts as a part of one."""
        lengths = np.array([len(u) for u in self.data.actions])
        first = np.searchsorted(lengths.cumsum(), lengths.sum() - SETTINGS.recent, "right")
        ended = [ends[-1] for ends in self.data.terminations or []]
        episodes = np.where(ended, 1, lengths / (self.original.episode_steps or lengths.max()))
        return float(
            np.concatenate((self.data.rewards or [])[first:]).sum() / episodes[first:].sum()
        )


class Learner:
    """It is handed all the data, and keeps the held-out steps from everything that is trained."""

    def __init__(
        self, known: Experience, start: Twin[Ensemble] | None, seed: int, device: str
    ) -> None:
        self._seed, self._rng = seed, (rng := np.random.default_rng([seed, known.data.steps]))
        training, original = lasting_split(known.data)[0], known.original
        members = start.body.members if start else new_members(training, rng)
        self._model = Model(members, original.observations, device)
        policy = start.policy if start and start.policy else new_policy(training, original, rng)
        self._imagination = Imagination(policy, self._model, rng)
        self._take(known)
        if not start:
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
        last = progress == 1

        def rates(work: float) -> list[Array]:
            count = max(1, round(work * steps))
            shares = (
                np.minimum(np.linspace(2, 0, count, endpoint=False), 1) if last else [1] * count
            )
            return np.array_split(shares, max(1, round(steps / SETTINGS.round_steps)))

        self._take(known)
        for part in rates(SETTINGS.updates):
            self._model.train(part, self._rng)
            tick()
        for part in rates(SETTINGS.iterations):
            self._imagination.train(part, progress)
            tick()

    def twin(self, known: Experience, unspent: int, trial: Trajectories | None) -> Twin[Ensemble]:
        """The clone as it is now, with its verdict on the held-out steps and on any `trial`.

        That holds episodes of its policy on the original.
        """
        (data, original, starts), model = known, self._model
        training, validation, test = lasting_split(data)
        body = model.form.with_members(model.mean.networks()).changed(**model.tables)
        twin = Twin(
            replace(model.spec, dt=data.dt), body, policy=self.policy, data=data, unspent=unspent
        )
        card = replace(unchecked_card(twin, data, "clone", self._seed), starts=starts)
        twin = with_error_model(replace(twin, card=card), data.stretches(validation))
        twin = replace(twin, card=replace(twin.card, original=original))
        twin.card.errors.update({"interrupted": True} if unspent else {})
        twin.card.errors.update({"returns": policy_returns(twin, trial)} if trial else {})
        return with_verdict(twin, data, test, training)

    def _take(self, known: Experience) -> None:
        training = lasting_split(known.data)[0]
        self._model.take(training)
        self._imagination.take(training, known.starts, known.original.episode_steps)

"""`clone`: a twin of any Gymnasium env, with its reward, its termination and a policy."""

import os
import time
import warnings
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from neuroenvs import arrays, files
from neuroenvs.cloning import sources
from neuroenvs.cloning.checkpoint import Checkpoint, fingerprint
from neuroenvs.cloning.learner import Experience, Learner
from neuroenvs.cloning.settings import SETTINGS, scheduled
from neuroenvs.data.collection import CollectionError
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.files import PathLike
from neuroenvs.identification.progress import progress_bar
from neuroenvs.interrupts import interruptible
from neuroenvs.models.bodies.ensemble import Ensemble
from neuroenvs.twins.file import load
from neuroenvs.twins.policy import Policy
from neuroenvs.twins.twin import Twin

_FEWEST_STEPS = 200


def clone(
    env: Any,
    steps: int = 20_000,
    seed: int = 0,
    *,
    start: Twin | PathLike | None = None,
    checkpoint: PathLike | None = None,
    device: str = "cpu",
    progress: bool = True,
) -> Twin:
    """Learn a stand-in for an env, for `gym.make("NeuroTwin-v0", twin=...)`, and its `policy`.

    It explores at random. Then it alternates training an ensemble, training the policy inside that,
    and taking real steps with the policy. The last steps try the finished policy, for the verdict.
    After Ctrl-C it warns and returns the clone so far. If there is none yet, the KeyboardInterrupt
    has the real steps as its `data`, and they are saved beside any checkpoint.

    Args:
        env: An env or its id. Or `Trajectories` with rewards, or a Minari data set.
        steps: The budget of new real steps. A data set is used whole.
        seed: For the env, the exploration and the training.
        start: An earlier clone or its file, to go on from with its data.
        checkpoint: A file to save the clone in as it goes. If that holds an unfinished run, the run
            goes on where it stopped, with what was left of its budget. Another env's is refused.
        device: Where torch trains the networks.
        progress: Whether to show a progress bar, with the real return so far.

    Raises:
        CollectionError: If the env raises or returns NaN. Its `data` holds the steps so far, and
            its `twin` the clone so far, if there is one.
    """
    steps, seed = arrays.count("steps", steps, _FEWEST_STEPS), arrays.count("seed", seed, 0)
    saved = None if checkpoint is None else Checkpoint(files.check_writable(checkpoint, "twin"))
    run = _Run(_earlier(start), seed, device, saved, progress)
    try:
        with interruptible() as interruption:
            if isinstance(env, gym.Env | str):
                with sources.opened(env, seed) as (opened, single, probes):
                    run.online(opened, single, steps, probes)
            elif isinstance(env, Trajectories) or hasattr(env, "iterate_episodes"):
                run.offline(env)
            else:
                raise TypeError(f"env must be a Gymnasium env, its id or a data set, got {env!r}")
        if interruption.happened and not run.trained:
            raise KeyboardInterrupt
        twin = run.twin()
    except CollectionError as error:
        run.keep_steps()
        error.twin = run.twin() if run.trained else None
        raise
    except KeyboardInterrupt as error:
        error.data = run.keep_steps()  # type: ignore[attr-defined]
        raise
    if interruption.happened:
        warnings.warn("cloning was interrupted, so this is the best twin so far", stacklevel=2)
    twin.warn_if_unusable()
    return twin


def _earlier(start: Any) -> Twin[Ensemble] | None:
    twin = load(start) if isinstance(start, str | os.PathLike) else start
    if twin is None or twin.policy:
        return twin
    raise ValueError(
        "start must be a clone that holds its data, which one of format version 1 or a twin from "
        f"fit does not, got {twin!r:.80}"
    )


class _Run:
    """One call of `clone`. Once it has `trained`, it can give a twin at any time."""

    def __init__(
        self,
        start: Twin[Ensemble] | None,
        seed: int,
        device: str,
        checkpoint: Checkpoint | None,
        shown: bool,
    ) -> None:
        self._start, self._seed, self._device = start, seed, device
        self._checkpoint, self._shown = checkpoint, shown
        self._live: sources.Live | None = None
        self._trial: Trajectories | None = None
        self._saved_steps = 0  # Of this call's real steps, those that the checkpoint holds.
        self._learner: Learner | None = None
        self._known: Callable[[], Experience]
        self._left: Callable[[], int]
        self.trained, self._finished, self._saved_at = False, False, -np.inf

    def online(self, env: Any, single: gym.Env[Any, Any], steps: int, probes: int) -> None:
        """Alternate real steps and learning. A vector env's steps come in whole batches."""
        mark, begun = fingerprint(single), self._start.data if self._start else None
        env_id, checkpoint = getattr(single.spec, "id", None), self._checkpoint
        if checkpoint and (saved := checkpoint.unfinished(env_id, mark, begun)):
            self._start, steps = saved, saved.unspent
        earlier = checkpoint and checkpoint.steps(mark)
        self._live = live = sources.Live(env, single, self._start, self._seed, steps)
        recorder, size, total = live.recorder, live.recorder.env.size, steps - probes
        if earlier:
            recorder.adopt(earlier)
        self._known, self._left = live.known, lambda: total - recorder.steps
        spent = self._start.card.steps if self._start and self._start.unspent else 0
        trial = max(
            0, min(round(SETTINGS.trial[0] * (spent + total)), SETTINGS.trial[1], total - size)
        )
        budget, whole = total - trial, spent + total - trial
        rounds = max(SETTINGS.fewest_rounds, round(whole / SETTINGS.round_steps))
        each, work = whole / rounds, max(whole, SETTINGS.least_work) / rounds
        first = each if self._start else max(SETTINGS.random_share * total, _FEWEST_STEPS / 2)
        first = min(first, budget)
        ends = np.linspace(budget, first, 1 + max(0, round((budget - first) / each)))[::-1]
        policy = self._start.policy if self._start else None
        boost = min(SETTINGS.last_round, SETTINGS.last_share * rounds)
        with progress_bar(self._shown) as bar:
            bar.reset(total)
            for end, progress in zip(ends, 1 - (budget - ends) / whole, strict=True):
                if (wanted := int(end) // size * size - recorder.steps) > 0 or not recorder.steps:
                    live.run(max(wanted, size), policy, self._longest(live, progress), bar.update)
                known, outermost = live.known(), end == budget or not self.trained
                bar.set_postfix_str(f"real return {known.recent_return():.4g}")
                policy = self._learn(known, work * (boost if outermost else 1), progress)
            if policy and (left := self._left() // size * size) > 0:
                self._trial = live.trial(left, policy, bar.update)
        self._finished = True

    def offline(self, source: Any) -> None:
        """Learn from a data set alone."""
        known, checkpoint = sources.recorded(source, self._start), self._checkpoint
        mark = known.original.fingerprint
        if checkpoint and (saved := checkpoint.unfinished(known.original.id, mark, known.data)):
            self._start = saved
        self._known, self._left = lambda: known, lambda: _FEWEST_STEPS
        if known.data.steps < _FEWEST_STEPS:
            raise ValueError(f"a clone needs {_FEWEST_STEPS} steps, and got {known.data.steps}")
        work = int(np.clip(known.data.steps, SETTINGS.least_work, SETTINGS.most_work))
        with progress_bar(self._shown) as bar:
            bar.reset(2 * max(1, round(work / SETTINGS.round_steps)))
            self._learn(known, work, 1.0, bar.update)
        self._finished = True

    def twin(self) -> Twin[Ensemble]:
        """The clone so far, which is also saved if there is a checkpoint."""
        assert self._learner
        unspent = 0 if self._finished else max(self._left(), 1)
        twin = self._learner.twin(self._known(), unspent, self._trial)
        if self._checkpoint:
            self._checkpoint.save(twin)
            self._saved_steps = self._live.recorder.steps if self._live else 0
        self._saved_at = time.monotonic()
        return twin

    def keep_steps(self) -> Trajectories | None:
        """This call's real steps. Those that the checkpoint lacks are saved beside it."""
        if not (self._live and self._live.recorder.steps):
            return None
        data = self._live.recorder.data()
        if self._checkpoint and data.steps > self._saved_steps:
            self._checkpoint.save_steps(data, self._saved_steps, self._live.fingerprint)
        return data

    def _longest(self, live: sources.Live, progress: float) -> float:
        if not live.limit_known or (self._learner and self._learner.curious):
            return SETTINGS.longest_search
        return scheduled(SETTINGS.longest_episode, progress)

    def _learn(self, known: Experience, work: float, progress: float, count: Any = None) -> Policy:
        def tick() -> None:
            self.trained = True
            if count:
                count()
            if self._checkpoint and time.monotonic() > self._saved_at + SETTINGS.saving:
                self.twin()

        self._learner = self._learner or Learner(known, self._start, self._seed, self._device)
        self._learner.learn(known, work, progress, tick)
        return self._learner.policy

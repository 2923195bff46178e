"""`clone`: a twin of any Gymnasium env, with its reward, its termination and a policy."""

import os
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from neuroenvs import arrays, files
from neuroenvs.cloning import sources
from neuroenvs.cloning.checkpoint import Checkpoint, fingerprint
from neuroenvs.cloning.learner import Experience, Learner, Tried
from neuroenvs.cloning.retasking import OwnTask
from neuroenvs.cloning.settings import SETTINGS, scheduled
from neuroenvs.data.collection import CollectionError
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.files import PathLike
from neuroenvs.identification.progress import progress_bar
from neuroenvs.interrupts import interruptible
from neuroenvs.models.bodies.ensemble import Cloned
from neuroenvs.twins.file import load
from neuroenvs.twins.policy import Policy
from neuroenvs.twins.twin import Twin

_FEWEST_STEPS = 200


def clone(
    env: Any,
    steps: int = 20_000,
    seed: int = 0,
    *,
    reward: Callable[..., Any] | None = None,
    terminated: Callable[..., Any] | None = None,
    start: Twin | PathLike | None = None,
    checkpoint: PathLike | None = None,
    device: str = "cpu",
    progress: bool = True,
) -> Twin:
    """Learn an env's dynamics, reward and endings, with a `policy` for it. This needs torch.

    `gym.make("NeuroTwin-v0", twin=clone)` then stands in for the original, with its spaces, starts
    and time limit. The clone is a planar walker if one explains the steps, and otherwise an
    ensemble of networks. The last of its `reasons` says which, and why. After random steps, it
    alternates fitting that model, training the policy in it by PPO, and taking real steps. The
    last steps try that policy, and a new one that was trained in the finished clone alone, for the
    verdict. A learner can still exploit an ensemble, so score every policy on the original.

    Observations must be Markov, with at most 512 numbers. A space may be a `Box`, `Discrete`,
    `MultiDiscrete` or `MultiBinary`, or a `Dict` or `Tuple` of those. The clone's state is the
    observation as one row, in which a choice is one-hot.

    After Ctrl-C it warns and returns the clone so far. If there is none yet, the KeyboardInterrupt
    has the real steps as its `data`, and they are saved beside any checkpoint.

    Args:
        env: An env or its id, `Trajectories` with rewards, or a Minari data set. On Linux, an id
            runs on every core if a step takes over a millisecond.
        steps: The budget of new real steps, at least 200. A data set is used whole.
        seed: The seed for the env, the exploration and the training.
        reward: `reward(x, u, target)` gives the rewards (n,) to learn in place of the original's,
            from rows of observations after a step and of actions. The target is empty.
        terminated: `terminated(x)` gives the endings (n,) to learn in place of the original's.
        start: An earlier clone or its file, to go on from with its data.
        checkpoint: A file to save the clone in as it goes. If that holds an unfinished run, the run
            goes on where it stopped, with what was left of its budget. A checkpoint of another env,
            or of other keywords, data, rewards or endings, is refused.
        device: Where torch trains the networks.
        progress: Whether to show a progress bar, with the real return so far.

    Returns:
        The clone. It holds all its real steps as `data`, and so does its file.

    Raises:
        CollectionError: If the env raises or returns NaN. Its `data` holds the steps so far, and
            its `twin` the clone so far, if there is one.
    """
    steps, seed = arrays.count("steps", steps, _FEWEST_STEPS), arrays.count("seed", seed, 0)
    path = None if checkpoint is None else files.check_writable(checkpoint, "twin")
    task = OwnTask(reward, terminated)
    saved = Checkpoint(path, task) if path else None
    run = _Run(_earlier(start, task), seed, device, saved, progress)
    try:
        with interruptible() as interruption:
            if isinstance(env, gym.Env | str):
                with sources.opened(env, seed, task) as (opened, single, probes):
                    run.online(opened, single, steps, probes)
            elif isinstance(env, Trajectories) or hasattr(env, "iterate_episodes"):
                run.offline(env, task)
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


def _earlier(start: Any, task: OwnTask) -> Twin[Cloned] | None:
    twin = load(start) if isinstance(start, str | os.PathLike) else start
    if twin is None:
        return None
    if twin.policy and twin.data:
        return replace(twin, data=task.relabelled(twin.data))
    raise ValueError(
        "start must be a clone that holds its data, which one of format version 1 or a twin from "
        f"fit does not, got {twin!r:.80}"
    )


class _Run:
    """One call of `clone`. Once it has `trained`, it can give a twin at any time."""

    def __init__(
        self,
        start: Twin[Cloned] | None,
        seed: int,
        device: str,
        checkpoint: Checkpoint | None,
        shown: bool,
    ) -> None:
        self._start, self._seed, self._device = start, seed, device
        self._checkpoint, self._shown = checkpoint, shown
        self._live: sources.Live | None = None
        self._trials: dict[str, Tried] = {}
        self._saved_steps = 0  # Of this call's real steps, those that the checkpoint holds.
        self._learner: Learner | None = None
        self._known: Callable[[], Experience]
        self._left: Callable[[], int]
        self._bar: Any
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
        share, most = SETTINGS.trial
        trial = max(0, min(round(share * (spent + total)), most, (total - size) // 2))
        with progress_bar(self._shown) as self._bar:
            self._bar.reset(total)
            self._bar.update(recorder.steps)
            policy = self._alternate(live, total - 2 * trial, spent)
            if steps := self._left() // 2 // size * size:
                fresh = self._challenger(spent + total, 1.0)
                self._trials["challenge"] = live.trial(steps, fresh, self._bar.update), fresh
            if (steps := self._left() // size * size) > 0:
                self._trials["returns"] = live.trial(steps, policy, self._bar.update), policy
        self._finished = True

    def _alternate(self, live: sources.Live, budget: int, spent: int) -> Policy:
        """Spend a budget in rounds, of which an unfinished run had `spent` some steps before."""
        recorder, size, whole = live.recorder, live.recorder.env.size, spent + budget
        rounds = max(SETTINGS.fewest_rounds, round(whole / SETTINGS.round_steps))
        each, work = whole / rounds, max(whole, SETTINGS.least_work) / rounds
        boost = min(SETTINGS.last_round, SETTINGS.last_share * rounds)

        def run_to(end: float, policy: Policy | None, progress: float) -> None:
            if (wanted := int(end) // size * size - recorder.steps) > 0 or not recorder.steps:
                live.run(max(wanted, size), policy, self._longest(live, progress), self._bar.update)

        first, total = min(each, budget), self._left() + recorder.steps
        if not self._start:
            run_to(min(max(SETTINGS.random_share * total, _FEWEST_STEPS / 2), budget), None, 0)
            wanted = int(min(SETTINGS.survey_share * total, budget)) // size * size
            live.survey(wanted - recorder.steps, self._bar.update)
            first = min(recorder.steps, budget)
        ends = np.linspace(budget, first, 1 + max(0, round((budget - first) / each)))[::-1]
        shares = 1 - (budget - ends) / whole
        challenged = (
            np.flatnonzero(shares[1:-1] > SETTINGS.challenged)[: SETTINGS.challenged_rounds] + 1
        )
        policy, fresh = self._start.policy if self._start else None, None
        for k, (end, progress) in enumerate(zip(ends, shares, strict=True)):
            if k not in challenged:
                fresh = None
            elif self._learner and not fresh:
                self._learner.adopt(fresh := self._challenger(whole, progress), live.known())
            run_to(end, fresh or policy, 1.0 if fresh else progress)
            known, outermost = live.known(), end == budget or not self.trained
            self._bar.set_postfix_str(f"real return {known.recent_return():.4g}")
            policy = self._learn(known, work * (boost if outermost else 1), progress)
        assert policy
        return policy

    def offline(self, source: Any, task: OwnTask) -> None:
        """Learn from a data set alone."""
        known, checkpoint = sources.recorded(source, task, self._start), self._checkpoint
        mark = known.original.fingerprint
        if checkpoint and (saved := checkpoint.unfinished(known.original.id, mark, known.data)):
            self._start = saved
        self._known, self._left = lambda: known, lambda: _FEWEST_STEPS
        if known.data.steps < _FEWEST_STEPS:
            raise ValueError(f"a clone needs {_FEWEST_STEPS} steps, and got {known.data.steps}")
        work = int(np.clip(known.data.steps, SETTINGS.least_work, SETTINGS.most_work))
        with progress_bar(self._shown) as self._bar:
            self._bar.reset(2 * max(1, round(work / SETTINGS.round_steps)))
            self._learn(known, work, 1.0, counted=True)
        self._finished = True

    def twin(self) -> Twin[Cloned]:
        """The clone so far, which is also saved if there is a checkpoint."""
        assert self._learner
        unspent = 0 if self._finished else max(self._left(), 1)
        twin = self._learner.twin(self._known(), unspent, self._trials)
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

    def _challenger(self, steps: int, progress: float) -> Policy:
        assert self._learner
        self._bar.set_postfix_str("training a new policy in the clone")
        work = max(steps, SETTINGS.least_work)
        return self._learner.challenger(self._known(), work, progress, self._tick)

    def _tick(self, counted: bool = False) -> None:
        self.trained = True
        self._bar.update(counted)
        if self._checkpoint and time.monotonic() > self._saved_at + SETTINGS.saving:
            self.twin()

    def _learn(
        self, known: Experience, work: float, progress: float, counted: bool = False
    ) -> Policy:
        def report(error: float) -> None:
            self._bar.set_postfix_str(f"fitting a walker, error {error:.2g}")

        own = self._start, self._seed, self._device, report
        self._learner = self._learner or Learner(known, *own)
        self._learner.learn(known, work, progress, partial(self._tick, counted))
        return self._learner.policy

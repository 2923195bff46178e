"""Recording episodes from a Gymnasium env or vector env."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from neuroenvs import arrays
from neuroenvs.arrays import Array, Flags
from neuroenvs.data.stepping import InnerStep, Stepper
from neuroenvs.data.trajectories import Trajectories

Policy: TypeAlias = Callable[[NDArray[Any]], Any]
BatchPolicy: TypeAlias = Callable[[NDArray[Any], NDArray[np.bool_]], Any]
"""From the observations, and which of them begin an episode, to the actions."""

_MOST_WASTED = 1000  # Steps in a row that give no transition.


class CollectionError(RuntimeError):
    """The env raised an error or returned NaN while `collect` or `clone` was stepping it.

    Attributes:
        data: The steps before the failure, or None if there were none.
        twin: From `clone`, the clone so far, or None if there is none yet.
    """

    twin: Any = None

    def __init__(self, message: str, data: Trajectories | None = None) -> None:
        super().__init__(message)
        self.data = data


def collect(
    env: Any,
    steps: int = 5000,
    policy: Policy | None = None,
    seed: int = 0,
    *,
    physical: bool = True,
) -> Trajectories:
    """Record episodes from a Gymnasium env, which is reset whenever one ends.

    Args:
        env: An env or a vector env, with any wrappers. The copies must have the same `dt`.
        steps: The number of transitions to record. A reset is never stored as one.
        policy: A function from an observation to an action, or for a vector env from a batch to a
            batch. Its actions are clipped to the action space. The default holds random actions
            for random times.
        seed: The seed of the first reset and of the default policy.
        physical: Whether a neuroenvs env gives its physical states, the actions that reached it
            through any wrappers, and its contact flags. Otherwise it gives what any other env
            does: its observations and actions, as rows in which a discrete choice is one-hot.

    Returns:
        A data set with rewards and terminations. Its `dt` is 1 if the env states none.

    Raises:
        CollectionError: If the env raises or returns NaN. Its `data` holds the steps so far.
    """
    recorder = Recorder(env, seed, physical=physical)
    stepper = recorder.env

    def act(rows: NDArray[Any], _: Any) -> Any:
        assert policy is not None
        found = policy(stepper.observations.decode(rows if stepper.batched else rows[0]))
        if stepper.batched:
            return stepper.actions.encode(found, stepper.size)
        return np.asarray(stepper.actions.encode(found))[None]

    recorder.run(arrays.count("steps", steps), act if policy else None)
    return recorder.data()


class _Transition(NamedTuple):
    state: Array
    action: Array
    after: Array
    contacts: Flags | None = None


class Recorder:
    """Steps an env and keeps its episodes. No jump across a reset is stored as a transition.

    Attributes:
        truncated: The episodes that the env itself cut off, by their place in `episodes`.
    """

    def __init__(self, env: Any, seed: int, longest: float = np.inf, physical: bool = True) -> None:
        self.env = Stepper(env)
        self.space, size = self.env.actions.box, self.env.size
        self.rng = np.random.default_rng(seed)
        self.spec = self.env.spec if physical else None
        self.truncated: list[int] = []
        self.steps, self.longest, self.seed = 0, longest, seed
        self.episodes: list[dict[str, list[Any]]] = []
        self._current: list[dict[str, list[Any]] | None] = [None] * size
        self._observations: Any = None
        self._ages, self._waiting = np.zeros(size, int), np.zeros(size, bool)
        self._counts = Counter[int]()
        self._held, self._hold_steps = np.zeros((size, *self.space.shape)), np.ones(size)

    @property
    def repeats(self) -> int:
        """How often the wrappers usually step the bare env in one of their own steps."""
        return max(self._counts, key=self._counts.__getitem__, default=1)

    def run(
        self,
        steps: int,
        policy: BatchPolicy | None = None,
        count: Callable[[int], Any] | None = None,
    ) -> None:
        """Record this many more transitions. If the env fails, raise a `CollectionError`."""
        goal, wasted = self.steps + steps, 0
        while self.steps < goal:
            if self._observations is None:
                (self._observations,) = self._guarded(self.env.reset, self.seed)
            starting = np.array([episode is None for episode in self._current])
            actions = arrays.finite(
                "the policy's action", (policy or self.explore)(self._observations.copy(), starting)
            )
            before = self.steps
            coding = self.env.actions
            actions = np.clip(
                coding.encode(coding.decode(actions), len(starting)),
                self.space.low,
                self.space.high,
            )
            self._advance(actions.astype(self.space.dtype), goal)
            wasted = 0 if self.steps > before else wasted + 1
            if wasted == _MOST_WASTED:
                self._fail(RuntimeError(f"{wasted} steps in a row diverged or were cut short"))
            if count:
                count(self.steps - before)

    def adopt(self, data: Trajectories) -> None:
        """Count these episodes as its own first ones, and go on with another seed."""
        names = "states", "actions", "rewards", "terminations"
        for episode in zip(*(getattr(data, name) for name in names), strict=True):
            self.episodes.append(dict(zip(names, map(list, episode), strict=True)))
        self.steps += data.steps
        self.restart()

    def restart(self) -> None:
        """Begin new episodes at the next step."""
        self._observations, self._current = None, [None] * self.env.size
        self._ages[:], self._waiting = 0, np.zeros(self.env.size, bool)
        self.seed += self.steps

    def starts(self, resets: int) -> Array:
        """The first observations of about this many unstepped episodes. Call it before `run`."""
        seeds = [self.seed + 2**20] + [None] * (resets // self.env.size)
        starts = np.concatenate([self._guarded(self.env.reset, seed)[0] for seed in seeds])
        return starts.reshape(len(starts), -1).astype(float)

    def explore(self, _: NDArray[Any], starting: NDArray[np.bool_]) -> Array:
        """Random actions, a third of them at the limits, held for times that differ by episode."""
        self._hold_steps[starting] = self.rng.choice([1, 2, 5, 15], starting.sum())
        change = starting | (self.rng.random(len(starting)) * self._hold_steps < 1)
        share = np.clip(self.rng.uniform(-0.25, 1.25, self._held.shape), 0, 1)
        self._held[change] = (self.space.low + share * (self.space.high - self.space.low))[change]
        return self._held

    def data(self) -> Trajectories:
        """Every episode so far, with those still running."""
        episodes = [(e, len(e["terminations"])) for e in self.episodes]  # Ctrl-C may cut a step.
        fields: Any = {
            name: [e[name][: n + (name == "states")] for e, n in episodes if n]
            for name in self.episodes[0]
        }
        if spec := self.spec:
            return Trajectories.from_arrays(
                **fields, dt=spec.dt, angles=spec.angles, free_base=spec.free_base
            )
        dt = self.env.dt * self.repeats if self.env.dt else 1.0
        if len(self._counts) > 1:
            warnings.warn(
                f"a wrapper steps the env {min(self._counts)} to {max(self._counts)} times for "
                f"each action, so the steps differ in length; dt={dt:g} is the commonest",
                stacklevel=3,
            )
        source = self.env.observations.described() | self.env.actions.described()
        return replace(Trajectories.from_arrays(**fields, dt=dt, angles=()), source=source)

    def _guarded(self, call: Callable[..., Any], *arguments: Any) -> Any:
        try:
            results = call(*arguments)
            if not all(np.isfinite(part).all() for part in results[:2]):
                raise ValueError("it returned an observation or a reward that is NaN or infinite")
        except Exception as error:
            self._fail(error)
        return results

    def _fail(self, error: Exception) -> NoReturn:
        message = f"the env failed after {self.steps} steps: {type(error).__name__}: {error}"
        raise CollectionError(message, self.data() if self.steps else None) from error

    def _advance(self, actions: Any, goal: int) -> None:
        observations, rewards, terminated, truncated, info, beneath = self._guarded(
            self.env.step, actions
        )
        mode, ended, stepped = self.env.mode, np.logical_or(terminated, truncated), ~self._waiting
        self._ages += stepped
        self._counts.update(n for n in np.array(beneath.counts)[stepped & ~ended].tolist() if n > 0)
        for row in np.flatnonzero(stepped).tolist():
            inner = beneath.steps[row] if beneath.steps else []
            final = mode == AutoresetMode.SAME_STEP and ended[row]
            after = self.env.final_observation(info, row) if final else observations[row]
            cut_short = (
                truncated[row] and not terminated[row] and beneath.counts[row] < self.repeats
            )
            if self.spec:
                found = [self._physical(step) for step in inner if not step.diverged]
            elif (cut_short and self.repeats > 1) or any(s.diverged for s in inner):
                found = []
            else:
                found = [
                    _Transition(*map(np.ravel, (self._observations[row], actions[row], after)))
                ]
            self._keep(row, found, np.asarray(rewards[row]).item(), terminated[row], goal)
            if truncated[row] and not terminated[row] and (episode := self._current[row]):
                self.truncated += [i for i, own in enumerate(self.episodes) if own is episode]
        if mode == AutoresetMode.NEXT_STEP:
            self._waiting = ended
        elif (
            mode == AutoresetMode.DISABLED and (ended := ended | (self._ages >= self.longest)).any()
        ):
            observations = observations.copy()  # The episodes hold views of it.
            observations[ended] = self._guarded(self.env.reset, None, ended)[0][ended]
        for row in np.flatnonzero(ended).tolist():
            self._current[row], self._ages[row] = None, 0
        self._observations = observations

    def _physical(self, step: InnerStep) -> _Transition:
        assert self.spec
        bare, contacts = (
            self.spec.bare,
            self.spec.contacts(step.outputs) if self.spec.pairs else None,
        )
        return _Transition(step.state[:bare], step.action, step.outputs[:bare], contacts)

    def _keep(
        self, row: int, found: list[_Transition], reward: float, terminated: bool, goal: int
    ) -> None:
        """Store the transitions of one outer step, which share its reward, up to the goal."""
        kept, episode = found[: goal - self.steps], self._current[row]
        for step in kept:
            if episode is None or not np.array_equal(episode["states"][-1], step.state):
                episode = defaultdict(list, states=[step.state])
                self.episodes.append(episode)
            episode["states"].append(step.after)
            episode["actions"].append(step.action)
            episode["rewards"].append(reward / len(found))
            if step.contacts is not None:
                episode["contacts"].append(step.contacts)
            episode["terminations"].append(terminated and step is found[-1])
        self.steps += len(kept)
        self._current[row] = episode if len(kept) == len(found) else None

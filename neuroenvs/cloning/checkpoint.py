"""Where an unfinished run of `clone` is kept, and whether it is a run on the same source."""

import hashlib
import json
import re
from dataclasses import dataclass, field, is_dataclass, replace
from enum import Enum
from pathlib import Path, PurePath
from typing import Any

import gymnasium as gym
import numpy as np

from neuroenvs.cloning.retasking import OwnTask, Retasked
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.models.bodies.ensemble import Cloned
from neuroenvs.twins.file import load
from neuroenvs.twins.twin import Twin


def fingerprint(env: gym.Env[Any, Any]) -> str:
    """A digest of what makes an env what it is: its id, class, keywords and own wrappers."""
    spec = env.unwrapped.spec
    keywords = {k: v for k, v in (spec.kwargs if spec else {}).items() if k != "render_mode"}
    wrappers: Any = re.findall(r"<(\w+)(?=<)", str(env))
    if env.spec:
        wrappers = [(w.name, w.kwargs) for w in env.spec.additional_wrappers]
    if isinstance(env, Retasked):
        wrappers += [name for name, function in vars(env.own_task).items() if function]

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic):
            return value.tolist()
        if isinstance(value, PurePath | Enum):
            return str(value)
        return vars(value) if is_dataclass(value) else type(value).__name__

    facts = spec and spec.id, type(env.unwrapped).__qualname__, sorted(keywords.items()), wrappers
    return hashlib.sha256(json.dumps(facts, default=plain, skipkeys=True).encode()).hexdigest()


@dataclass(frozen=True)
class Checkpoint:
    """A clone's file, and beside it the real steps that no clone holds yet.

    A function has no fingerprint, so the user's `task` is checked against the saved steps.
    """

    path: Path
    task: OwnTask = field(default_factory=lambda: OwnTask(None, None))

    @property
    def steps_path(self) -> Path:
        """Where those steps are."""
        return self.path.with_suffix(".steps.safetensors")

    def unfinished(
        self, env_id: str | None, mark: str | None, first: Trajectories | None
    ) -> Twin[Cloned] | None:
        """The run that it holds, if there is more to do. Any other source's twin is refused.

        `mark` is the env's `fingerprint`, and `first` the steps that this run begins with.
        """
        if not (self.path.exists() and self.path.stat().st_size):
            return None
        original = (saved := load(self.path)).card.original
        if not (saved.data and original):
            raise ValueError(f"{self.path} holds a twin that is no checkpoint: name another file")
        ids = {original.id, env_id} - {None}
        marked = original.fingerprint == mark or (original.id and not original.fingerprint)
        same = len(ids) <= 1 and marked and (not first or _begins_with(saved.data, first))
        if not (same and self.task.explains(saved.data)):
            raise ValueError(
                f"{self.path} holds {'an unfinished' if saved.unspent else 'a'} clone of "
                f"{original.id or 'another source'}, or of other keywords, data, "
                "rewards or endings: remove it, or name another file"
            )
        return saved if saved.unspent else None

    def steps(self, mark: str) -> Trajectories | None:
        """The steps of the env with this fingerprint that were taken after the clone was saved."""
        if not self.steps_path.exists():
            return None
        data = Trajectories.load(self.steps_path)
        if data.source.get("fingerprint") != mark or not self.task.explains(data):
            raise ValueError(f"{self.steps_path} holds the steps of another env or task: remove it")
        return data

    def save(self, twin: Twin[Cloned]) -> None:
        """Keep a clone that holds all the steps so far."""
        twin.save(self.path)
        self.steps_path.unlink(missing_ok=True)

    def save_steps(self, data: Trajectories, held: int, mark: str) -> None:
        """Keep an env's steps, but for the first ones, which the saved clone has `held`."""
        ends = np.cumsum(lengths := [len(u) for u in data.actions])
        spans = (
            (e, max(0, held - ends[e] + n), n) for e, n in enumerate(lengths) if ends[e] > held
        )
        replace(data.stretches(spans), source=data.source | {"fingerprint": mark}).save(
            self.steps_path
        )


def _begins_with(data: Trajectories, first: Trajectories) -> bool:
    return len(data.states) >= len(first.states) and all(
        np.array_equal(*pair)
        for name in ("states", "rewards", "terminations")
        for pair in zip(getattr(data, name) or (), getattr(first, name) or (), strict=False)
    )

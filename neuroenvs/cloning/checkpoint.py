"""Where an unfinished run of `clone` is kept, and whether it is a run on the same source."""

import hashlib
import json
import re
from dataclasses import dataclass, is_dataclass, replace
from enum import Enum
from pathlib import Path, PurePath
from typing import Any

import gymnasium as gym
import numpy as np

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
    """A clone's file, and beside it the real steps that no clone holds yet."""

    path: Path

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
        if len(ids) > 1 or not marked or (first and not _begins_with(saved.data, first)):
            raise ValueError(
                f"{self.path} holds {'an unfinished' if saved.unspent else 'a'} clone of "
                f"{original.id or 'another source'}, or of other keywords or data: remove it, or "
                "name another file"
            )
        return saved if saved.unspent else None

    def steps(self, mark: str) -> Trajectories | None:
        """The steps of the env with this fingerprint that were taken after the clone was saved."""
        if not self.steps_path.exists():
            return None
        if (data := Trajectories.load(self.steps_path)).source.get("fingerprint") != mark:
            raise ValueError(f"{self.steps_path} holds the steps of another env: remove it")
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
    pairs = zip(data.states, first.states, strict=False)
    return len(data.states) >= len(first.states) and all(np.array_equal(*pair) for pair in pairs)

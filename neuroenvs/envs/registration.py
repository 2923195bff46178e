"""The ids. This module loads none of the classes that it names."""

import pkgutil
from contextvars import ContextVar
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from neuroenvs.envs import systems

EPISODE_STEPS = 150
SYSTEMS = {
    module.name.title().replace("_", ""): f"{systems.__name__}.{module.name}:build"
    for module in pkgutil.iter_modules(systems.__path__)
}
"""Where each built-in system's builder is."""

newest_limit = ContextVar[int | None]("newest_limit", default=None)
"""The time limit that the twin of the env which was made last brings with it."""


class TwinLimit(int):
    """A time limit that came from a twin, and not from the caller."""


class _TwinSpec(EnvSpec):
    """The entry of `NeuroTwin-v0`, whose usual time limit depends on the twin.

    `gym.make` asks for an id's limit after it has made the env, and only if the caller gave none.
    """

    @property
    def max_episode_steps(self) -> int | None:
        limit = newest_limit.get()
        return self._given or (limit and TwinLimit(limit))

    @max_episode_steps.setter
    def max_episode_steps(self, limit: int | None) -> None:
        self._given = None if isinstance(limit, TwinLimit) else limit


def register() -> None:
    """Add every id to Gymnasium's registry."""
    ids = [(kind, system) for system in SYSTEMS for kind in ("True", "Neuro")]
    for kind, system in [*ids, ("Neuro", "Twin")]:
        fields: dict[str, Any] = {
            "id": f"{kind}{system}-v0",
            "entry_point": "neuroenvs.envs.single:DynamicsEnv",
            "vector_entry_point": "neuroenvs.envs.vector:DynamicsVectorEnv",
            "kwargs": {"system": system, "learned": kind == "Neuro"},
        }
        own = system not in SYSTEMS
        spec = _TwinSpec(**fields) if own else EnvSpec(**fields, max_episode_steps=EPISODE_STEPS)
        gym.registry.setdefault(spec.id, spec)


def system_of(env_id: str) -> str | None:
    """The built-in system behind a true or a neural id, or None for any other id."""
    names = {f"{kind}{system}-v0": system for system in SYSTEMS for kind in ("True", "Neuro")}
    return names.get(env_id.removeprefix("neuroenvs:"))

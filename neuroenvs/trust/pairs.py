"""Finding the envs that go with a twin, and running an agent in them."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import gymnasium as gym

from neuroenvs.agents import MPCAgent
from neuroenvs.envs.registration import system_of
from neuroenvs.twins.twin import Twin

_LONGEST_EPISODE = 10_000  # For an env with no time limit.


@dataclass(frozen=True)
class Pair:
    """A twin's env, and the true one if its system is built in."""

    system: str | None
    twin: Twin | str | None = None
    keywords: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def find(cls, twin: Twin | None, env_id: str | None, keywords: dict[str, Any]) -> Self:
        """From an id with its keywords, or else from what the twin records of its origin."""
        if twin is not None and "twin" in keywords:
            warnings.warn("the keyword twin does not apply beside a twin's file", stacklevel=2)
        if env_id is None and twin is not None:
            return cls(twin.card.origin.system, twin, twin.card.origin.physics | keywords)
        system = system_of(env_id or "NeuroPendulum-v0")
        if system is None and env_id != "NeuroTwin-v0":
            known = ", ".join(name for name in gym.registry if name.startswith("Neuro"))
            raise ValueError(f"the env must be one of {known}, or a True one, got {env_id!r}")
        return cls(system, twin, keywords)

    def neural(self, **extra: Any) -> gym.Env[Any, Any]:
        """The twin's env."""
        twin: dict[str, Any] = {"twin": self.twin} if self.twin else {}
        return gym.make(f"Neuro{self.system or 'Twin'}-v0", **(self.keywords | twin | extra))

    def best(self, steps: int | None = None, **extra: Any) -> gym.Env[Any, Any]:
        """The true env if there is one, else the twin's, with episodes of `steps` if given."""
        if self.system is None:
            return self.neural(max_episode_steps=steps, **extra)
        keywords = {name: value for name, value in self.keywords.items() if name != "twin"}
        return gym.make(f"True{self.system}-v0", max_episode_steps=steps, **(keywords | extra))


class Step(NamedTuple):
    """What one step of an episode gave."""

    reward: float
    info: dict[str, Any]


def episode(
    agent: MPCAgent, env: gym.Env[Any, Any], seed: int, options: dict[str, Any] | None = None
) -> Iterator[Step]:
    """Run the agent in the env until the episode ends."""
    agent.reset()
    observation = env.reset(seed=seed, options=options)[0]
    for _ in range(_LONGEST_EPISODE):
        observation, reward, terminated, truncated, info = env.step(agent.act(observation))
        yield Step(float(reward), info)
        if terminated or truncated:
            return

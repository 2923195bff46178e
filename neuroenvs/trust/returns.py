"""What a clone promises its policy, beside what that policy gets on the original."""

from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.trust.evidence import DOUBTFUL, GOOD, Finding
from neuroenvs.trust.limits import LIMITS
from neuroenvs.twins.policy import Policy
from neuroenvs.twins.twin import Twin


def policy_returns(twin: Twin, episodes: Trajectories, policy: Policy) -> dict[str, float]:
    """The mean returns "promised" in the clone and "real", from some episodes of a policy.

    The clone runs from the same starts for as long, or for longer where the original terminated.
    "random" is what random actions get in it, and "chance" the standard error of the gap.
    """
    original = twin.card.original
    if not (original and episodes.rewards and episodes.terminations):
        raise ValueError("returns need a clone, and episodes with rewards")
    limit = min(original.episode_steps or episodes.steps, episodes.steps)
    ended = [flags[-1] for flags in episodes.terminations]
    lengths = np.where(ended, limit, [len(u) for u in episodes.actions])
    starts = np.array([x[0] for x in episodes.states]).clip(*policy.observations.limits)
    envs = gym.make_vec("NeuroTwin-v0", len(starts), twin=twin, max_episode_steps=-1)
    envs.action_space.seed(0)

    def returns(act: Callable[[Any], Any], forfeits: bool) -> Array:
        observations = envs.reset(seed=0, options={"state": starts})[0]
        total, going = np.zeros(len(starts)), np.ones(len(starts), bool)
        for step in range(lengths.max()):
            observations, rewards, terminated, truncated, _ = envs.step(act(observations))
            total += going * rewards * (forfeits | ~truncated)
            if not (going := going & ~terminated & ~truncated & (step + 1 < lengths)).any():
                break
        return total

    promised, real = returns(policy, True), np.array([own.sum() for own in episodes.rewards])
    random = returns(lambda _: envs.action_space.sample(), False)
    found = {"promised": promised.mean(), "real": real.mean(), "random": random.mean()}
    found["chance"] = (promised - real).std() / np.sqrt(len(real))
    return {name: float(value) for name, value in found.items()}


def exploitation(returns: dict[str, float]) -> Iterator[Finding]:
    """A new policy's gain over random actions must be about the same in both.

    One that does far worse in the clone has got lost in it, and so has tested nothing.
    """
    promised, real, random = (returns[name] for name in ("promised", "real", "random"))
    text = (
        f"A new policy that was trained in it is promised {promised:.4g} and gets {real:.4g} on "
        f"the original, where random actions get about {random:.4g}."
    )
    gain = max(promised - random, LIMITS.least_gain * abs(promised))
    if abs(promised - real) - returns["chance"] <= (1 - LIMITS.kept) * gain:
        yield Finding(GOOD, text)
    else:
        yield Finding(
            DOUBTFUL, f"{text} So a learner may exploit it: score policies on the original."
        )


def return_gap(returns: dict[str, float], who: str = "Its policy") -> Iterator[Finding]:
    """The two returns must be close."""
    promised, real = returns["promised"], returns["real"]
    text = f"{who} is promised a return of {promised:.4g}, and gets {real:.4g} on the original."
    if abs(real - promised) <= LIMITS.return_gap * min(abs(promised), abs(real)):
        yield Finding(GOOD, text)
    else:
        yield Finding(DOUBTFUL, f"{text} Go on from this clone with more steps (--start).")

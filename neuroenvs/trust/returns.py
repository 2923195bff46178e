"""What a clone promises its policy, beside what that policy gets on the original."""

from collections.abc import Iterator

import gymnasium as gym
import numpy as np

from neuroenvs.data.trajectories import Trajectories
from neuroenvs.trust.evidence import DOUBTFUL, GOOD, Finding
from neuroenvs.trust.limits import LIMITS
from neuroenvs.twins.twin import Twin


def policy_returns(twin: Twin, episodes: Trajectories) -> dict[str, float]:
    """The mean returns "promised" in the clone and "real", from episodes of its policy.

    The clone runs from the same starts for as long, or for longer where the original terminated.
    """
    policy, original = twin.policy, twin.card.original
    if not (policy and original and episodes.rewards and episodes.terminations):
        raise ValueError("returns need a clone with a policy, and episodes with rewards")
    limit = min(original.episode_steps or episodes.steps, episodes.steps)
    ended = [flags[-1] for flags in episodes.terminations]
    lengths = np.where(ended, limit, [len(u) for u in episodes.actions])
    starts = np.array([x[0] for x in episodes.states]).clip(*policy.observations.limits)
    envs = gym.make_vec("NeuroTwin-v0", len(starts), twin=twin, max_episode_steps=-1)
    observations = envs.reset(seed=0, options={"state": starts})[0]
    promised, going = np.zeros(len(starts)), np.ones(len(starts), bool)
    for step in range(lengths.max()):
        observations, rewards, terminated, truncated, _ = envs.step(policy(observations))
        promised += going * rewards
        if not (going := going & ~terminated & ~truncated & (step + 1 < lengths)).any():
            break
    real = np.mean([rewards.sum() for rewards in episodes.rewards])
    return {"promised": float(promised.mean()), "real": float(real)}


def return_gap(returns: dict[str, float], who: str = "Its policy") -> Iterator[Finding]:
    """The two returns must be close."""
    promised, real = returns["promised"], returns["real"]
    text = f"{who} is promised a return of {promised:.4g}, and gets {real:.4g} on the original."
    if abs(real - promised) <= LIMITS.return_gap * min(abs(promised), abs(real)):
        yield Finding(GOOD, text)
    else:
        yield Finding(DOUBTFUL, f"{text} Go on from this clone with more steps (--start).")

"""What the examples of tracking share: an agent follows a reference through a twin, on video."""

from typing import Any

import gymnasium as gym

from neuroenvs import Twin
from neuroenvs.agents import Cost, MPCAgent
from neuroenvs.render.video import write_video


def film(twin: Twin, cost: Cost, video: str, **settings: Any) -> None:
    start, *path = cost.reference
    env = gym.make(
        "NeuroTwin-v0", twin=twin, target=start, render_mode="rgb_array", max_episode_steps=-1
    )
    agent, frames = MPCAgent(env, cost=cost, **settings), []
    observation, _ = env.reset(options={"state": start})
    for _ in path:
        observation, *_ = env.step(agent.act(observation))
        frames.append(env.render())
    write_video(video, frames, twin.dt)

"""The ids. This module loads none of the classes that it names."""

import gymnasium as gym

EPISODE_STEPS = 150
SYSTEMS = ("Pendulum", "BouncingBall", "Cradle")


def register() -> None:
    """Add every id to Gymnasium's registry."""
    for system in (*SYSTEMS, "Twin"):
        for kind in ("True", "Neuro") if system in SYSTEMS else ("Neuro",):
            if (name := f"{kind}{system}-v0") not in gym.registry:
                gym.register(
                    name,
                    entry_point="neuroenvs.envs.single:DynamicsEnv",
                    vector_entry_point="neuroenvs.envs.vector:DynamicsVectorEnv",
                    # The time limit of NeuroTwin-v0 depends on the twin, so the env applies it.
                    max_episode_steps=EPISODE_STEPS if system in SYSTEMS else None,
                    kwargs={"system": system, "learned": kind == "Neuro"},
                )

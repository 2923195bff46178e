"""What an env is made of."""

from dataclasses import dataclass, field
from typing import Any

from neuroenvs import arrays
from neuroenvs.arrays import Array
from neuroenvs.dynamics import Dynamics
from neuroenvs.envs.options import Options
from neuroenvs.render.scene import Scene
from neuroenvs.tasks.task import Task


@dataclass(frozen=True)
class Setup:
    """Everything that an env is made of.

    Attributes:
        region: (2, n), a box of states that covers the system's motion, to start training data in.
        episode_steps: The time limit that a twin brings, for an id that has none of its own.
        noisy: What to step in place of the dynamics, with normal draws after its actions.
        render_fps: The frame rate, if that is not one frame for each step of `dt`.
    """

    dynamics: Dynamics
    task: Task
    scene: Scene
    region: Array | None = None
    episode_steps: int | None = None
    noisy: Dynamics | None = None
    render_fps: float | None = None
    options: Options = field(default_factory=Options)


def chosen_target(target: Any, default: Array, *sizes: int) -> Array | None:
    """The keyword `target` as [q, v], or None for "random"."""
    if isinstance(target, str):
        arrays.choice("target, if it is no state,", target, ["random"])
        return None
    return (
        default
        if target is None
        else arrays.vector("target", target, len(default), *sizes)[: len(default)]
    )

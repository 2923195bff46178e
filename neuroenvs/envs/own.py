"""`NeuroTwin-v0`: the task and the picture for any twin, from what its card records."""

from typing import Any

import numpy as np

from neuroenvs import arrays
from neuroenvs.envs.registration import EPISODE_STEPS
from neuroenvs.envs.systems import Setup, chosen_target
from neuroenvs.render.chain import ChainScene
from neuroenvs.render.scene import Scene
from neuroenvs.render.traces import TraceScene
from neuroenvs.tasks.learned import LearnedTask
from neuroenvs.tasks.target import TargetTask
from neuroenvs.tasks.task import Task
from neuroenvs.twins.lagrangian import LagrangianTwin
from neuroenvs.twins.twin import Twin

PICTURES = ("relative", "absolute", "traces")


def own_twin(
    twin: Twin,
    *,
    target: Any = None,
    max_action: Any = None,
    dt: float | None = None,
    picture: str | None = None,
    length: Any = 1.0,
) -> Setup:
    """A twin's env. `picture` says how angles are drawn as a chain with links of this `length`."""
    if dt is not None and not np.isclose(arrays.positive("dt", dt), twin.dt, 1e-6, 0):
        raise ValueError(f"the twin was made for another dt: {twin.dt}, not {dt}")
    task: Task
    if original := twin.card.source.get("clone"):
        if target is not None or max_action is not None:
            raise ValueError(
                "a clone keeps its original's task and spaces, so it takes no target or max_action"
            )
        task, steps = LearnedTask(original, twin.card.tables), original["episode_steps"]
    else:
        task, steps = _target_task(twin, target, max_action), EPISODE_STEPS
    return Setup(twin, task, _scene(twin, picture, length), episode_steps=steps)


def _target_task(twin: Twin, target: Any, max_action: Any) -> TargetTask:
    spec, tables = twin.spec, twin.card.tables
    n, (low, high) = spec.coordinates or spec.states, tables["state_range"]
    varied = high - low > 1e-9 * np.abs(high)
    scales = np.where(varied, np.maximum(np.abs(low), np.abs(high)), 1.0)
    spans = np.where(varied, (high - low) / 2, 1.0)
    spans[list(spec.angles)] = 1.0
    # At the edge of the data, a velocity costs as much as a position at the edge does.
    weights = spans**-2.0
    positions = np.arange(spec.bare) < n
    starts, gaps = tables["starts"].copy(), None
    if isinstance(twin, LagrangianTwin) and spec.signals:
        kernel: Any = twin.kernel
        gaps = np.column_stack([kernel.normals, kernel.offsets])
        overlaps = np.minimum(starts[:, :n] @ kernel.normals.T + kernel.offsets, 0)
        starts[:, :n] -= overlaps @ np.linalg.pinv(kernel.normals).T  # Noise may dip below a floor.
    # A single log has a single start, which is too few to learn a policy from.
    jitter = 0.01 * np.minimum(spans, high - low) * (gaps is None)
    reach = np.abs(tables["action_range"]).max(axis=0)
    return TargetTask(
        spec,
        arrays.nonnegative("max_action", reach if max_action is None else max_action, spec.actions),
        scales,
        weights,
        starts=np.stack([starts - jitter, starts + jitter], axis=1),
        targets=np.stack([low, high]) * positions,
        target=chosen_target(target, np.median(starts, axis=0) * positions, spec.states),
        circular=twin.periodic,
        wrapped=twin.periodic,
        gaps=gaps,
        overlap="overlaps a contact surface that the twin has learned",
        directions=twin.directions,
    )


def _scene(twin: Twin, picture: str | None, length: Any) -> Scene:
    spec, source = twin.spec, twin.card.source
    chain = 0 < spec.coordinates == len(spec.angles)
    usual = (
        "traces" if not chain or spec.signals else "absolute" if "system" in source else "relative"
    )
    if (picture := arrays.choice("picture", picture or usual, PICTURES)) == "traces":
        return TraceScene(tuple(twin.state_names), twin.card.tables["state_range"])
    if not chain:
        raise ValueError(f"picture={picture!r} draws a chain, so every position must be an angle")
    return ChainScene(
        tuple(arrays.nonnegative("length", length, spec.coordinates)), picture == "relative"
    )

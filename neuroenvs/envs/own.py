"""`NeuroTwin-v0`: the task and the picture for any twin, from what its card records."""

from typing import Any

import numpy as np

from neuroenvs import arrays
from neuroenvs.envs.registration import EPISODE_STEPS
from neuroenvs.envs.setup import Setup, chosen_target
from neuroenvs.limits import Limits, action_box
from neuroenvs.models.bodies.free_body import FreeBody
from neuroenvs.models.bodies.graph import GraphBody
from neuroenvs.models.bodies.observed import Observed
from neuroenvs.models.bodies.tree import Tree
from neuroenvs.models.bodies.walker import Walker
from neuroenvs.render.body import BodyScene
from neuroenvs.render.chain import ChainScene
from neuroenvs.render.scene import Scene
from neuroenvs.render.skeleton import SkeletonScene
from neuroenvs.render.traces import TraceScene
from neuroenvs.render.vehicles import CarScene, RotorScene
from neuroenvs.render.walker import WalkerScene
from neuroenvs.spaces import ORIGIN, QUATERNION
from neuroenvs.tasks.cloned import ClonedTask
from neuroenvs.tasks.learned import LearnedTask
from neuroenvs.tasks.target import TargetTask
from neuroenvs.tasks.task import Task
from neuroenvs.twins.twin import Twin

PICTURES = ("relative", "absolute", "skeleton", "body", "walker", "vehicle", "traces")
_JITTER = 0.01  # Of half the range of each entry, around the recorded starts.
_IN_VIEW = 3.0  # Seconds at its top speed, which a car's picture shows to each side.
_SETTLING = 5.0  # Seconds in which a tossed body comes to rest.


def own_twin(
    twin: Twin,
    *,
    target: Any = None,
    max_action: Any = None,
    min_action: Any = None,
    dt: float | None = None,
    picture: str | None = None,
    length: Any = 1.0,
) -> Setup:
    """The keywords of `NeuroTwin-v0`, beside those of `DynamicsEnv`.

    Episodes start near where the twin's data did, and random targets lie in the data's range. Both
    keep inside any robot file's stops. A clone keeps its original's task, so it takes no `target`,
    `max_action` or `min_action`. Where it has left its data or its members disagree, it truncates
    the episode, with a reward below any return in the data, so that leaving never pays.

    Args:
        twin: A twin, a `System`, or the file of one.
        target: A bare state or "random". The default is rest at the data's usual start.
        max_action: The highest physical action, as a number or one for each. The default is the
            largest size in the data. A robot file's efforts always hold.
        min_action: The lowest physical action, with the same default as in `plan`. Action 1 stands
            for the larger size of the two limits.
        dt: If given, it must be the twin's own.
        picture: "skeleton", "body", "walker", "vehicle", "traces", or a chain of "relative" or
            "absolute" angles. The default suits the twin.
        length: The lengths of a chain's links in the picture.
    """
    if dt is not None and not np.isclose(arrays.positive("dt", dt), twin.dt, 1e-6, 0):
        raise ValueError(f"the twin was made for another dt: {twin.dt}, not {dt}. Leave dt out")
    task: Task
    if original := twin.card.original:
        if any(given is not None for given in (target, max_action, min_action)):
            raise ValueError(
                "a clone keeps its original's task and spaces, so it takes no target or max_action "
                "or min_action"
            )
        task = ClonedTask(twin) if twin.policy else LearnedTask(twin.card, twin.spec)
        steps, fps = original.episode_steps, original.render_fps
    else:
        task, steps, fps = _target_task(twin, target, min_action, max_action), EPISODE_STEPS, None
    scene = _scene(twin, picture, length)
    return Setup(twin, task, scene, episode_steps=steps, render_fps=fps)


def _target_task(twin: Twin, target: Any, min_action: Any, max_action: Any) -> TargetTask:
    spec, card, (low, high) = twin.spec, twin.card, twin.card.state_range
    varied = high - low > 1e-9 * np.abs(high)
    scales = np.where(varied, np.maximum(np.abs(low), np.abs(high)), 1.0)
    spans = np.where(varied, (high - low) / 2, 1.0)
    spans[list(spec.angles)] = 1.0
    # At the edge of the data, a velocity costs as much as a position at the edge does.
    weights = spans**-2.0
    positions = np.ones(spec.bare)
    positions[spec.space.velocities] = 0.0
    starts, gaps = card.starts.copy(), twin.gaps
    if gaps.size:  # Noise may dip below a floor.
        q, normals = starts[:, spec.space.positions], gaps[:, :-1]
        q -= np.minimum(q @ normals.T + gaps[:, -1], 0) @ np.linalg.pinv(normals).T
    # A single log has a single start, which is too few to learn a policy from.
    jitter = _JITTER * np.minimum(spans, high - low) * (not gaps.size)
    limits = twin.stops
    usual, targets = np.median(starts, axis=0), np.stack([low, high])
    if isinstance(twin.body, FreeBody):  # Only a pose that it can rest in is a sound target.
        idle = np.zeros((round(_SETTLING / spec.dt) * twin.body["counts"].any(), spec.actions))
        usual, along = twin.rollout(starts[0], idle)[-1], np.arange(spec.bare) < 2
        targets, weights[QUATERNION] = np.where(along, targets, usual), 1.0
    elif spec.free_base:  # It hovers level, as it does on average.
        usual = spec.space.beside(usual, usual)
        targets, weights[QUATERNION] = np.where(np.arange(spec.bare) < 3, targets, usual), 1.0
    largest = np.abs(card.action_range).max(axis=0) if max_action is None else max_action
    reach = np.abs(action_box(spec.actions, min_action, largest)).max(axis=0)
    return TargetTask(
        spec,
        reach,
        scales,
        weights,
        starts=np.stack([starts - jitter, starts + jitter], axis=1).clip(*limits),
        targets=targets.clip(*limits) * positions,
        target=chosen_target(target, usual.clip(*limits) * positions, spec.states),
        circular=twin.periodic,
        wrapped=twin.periodic,
        gaps=gaps,
        overlap="overlaps a contact surface that the twin has learned",
        clipping=Limits.of(twin, min_action, largest).actions / np.where(reach > 0, reach, 1.0),
        allowed=Limits.of(twin, min_action, max_action).actions,
        complete=None if card.idle is None else twin.completed,
        units=1.0 if twin.scales is None else twin.scales,
    )


def _scene(twin: Twin, picture: str | None, length: Any) -> Scene:
    spec = twin.spec
    if isinstance(twin.body, Tree) and picture in (None, "skeleton"):
        return SkeletonScene(twin.tree, twin.card.state_range[:, spec.space.positions])
    if isinstance(twin.body, FreeBody) and picture in (None, "body"):
        return BodyScene(twin.body, twin.card.state_range[:, ORIGIN])
    if isinstance(twin.body, Walker) and picture in (None, "walker"):
        return WalkerScene(twin.body, twin.dt, twin.card.state_range[1, 2])
    if isinstance(twin.body, Observed) and picture in (None, "walker"):
        highest = twin.card.state_range[1, (arrangement := twin.body.arrangement).entries[1]]
        return WalkerScene(twin.body.physics, twin.dt, highest, arrangement)
    if isinstance(twin.body, GraphBody) and twin.body.base and picture in (None, "vehicle"):
        return _vehicle_scene(twin)
    chain = 0 < spec.coordinates == len(spec.angles)
    usual = (
        "traces"
        if not chain or spec.signals
        else "absolute"
        if twin.card.origin.system
        else "relative"
    )
    if (picture := arrays.choice("picture", picture or usual, PICTURES)) == "traces":
        return TraceScene(tuple(twin.state_names), twin.card.state_range)
    if kind := {
        "skeleton": "a rigid tree",
        "body": "a free body",
        "walker": "a floating tree with feet",
        "vehicle": "a vehicle's pose",
    }.get(picture):
        raise ValueError(f"picture={picture!r} draws {kind}, and this twin is {twin.contents}")
    if not chain:
        raise ValueError(f"picture={picture!r} draws a chain, so every position must be an angle")
    return ChainScene(
        tuple(arrays.nonnegative("length", length, spec.coordinates)), picture == "relative"
    )


def _vehicle_scene(twin: Twin[GraphBody]) -> Scene:
    spec, seen = twin.spec, twin.card.state_range
    if not spec.free_base:
        return CarScene(_IN_VIEW * float(np.abs(seen[:, 3:5]).max()) or 1.0)
    # What each rotor does to a level body tells where it is.
    level, hover = spec.space.join(np.eye(QUATERNION.stop)[3]), twin.card.action_range.mean(axis=0)
    actions = hover * np.vstack([np.ones(spec.actions), 1 + 0.1 * np.eye(spec.actions)])
    own, *others = twin.rollout(level, actions[:, None].repeat(5, axis=1))[
        :, -1, spec.space.velocities
    ]
    pushes, torques = np.split(others - own, 2, axis=1)
    return RotorScene(
        seen[:, ORIGIN], pushes.sum(axis=0) / np.linalg.norm(pushes.sum(axis=0)), torques
    )

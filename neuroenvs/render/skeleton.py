"""The picture of a tree of links in three dimensions."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.models.bodies.tree import Tree
from neuroenvs.render.anatomy import joint_places, leaves, tip_places, unit_axes
from neuroenvs.render.camera import Camera, circle
from neuroenvs.render.scene import (
    ACTION,
    BODY,
    FRAME,
    LIGHT,
    PREDICTION,
    TARGET,
    TEXT,
    Frame,
    faded,
)
from neuroenvs.render.solids import Solid, draw_shadows, draw_solids

if TYPE_CHECKING:
    from neuroenvs.render.canvas import Canvas

_POSES = 500  # Random ones, which the view is made to hold.
_TRAIL = 40
_THICKEST, _TAPER = 8.5, 0.9  # A first link's radius in pixels, and each next one's share of that.
_HANGER = 0.12  # The length of the stub that a hanging mechanism is fixed by, over its size.
_ENDS = np.array([[-1.0], [1.0]])
_STEEL = faded(TEXT, 0.62)


class _Pose(NamedTuple):
    """Places (..., n, 3) in the world. A joint is on its `mount`, unless it has slid from it."""

    joints: Array
    mounts: Array
    axes: Array
    tips: Array


@dataclass(frozen=True, eq=False)
class SkeletonScene:
    """The view holds every pose in `ranges` (2, n), which are also the lengths of the rails."""

    tree: Tree
    ranges: Array

    def draw(self, canvas: "Canvas", frame: Frame) -> None:
        camera, pose = self._camera, self._pose(frame.history[-1])
        solids = self._solids(pose)
        camera.draw_floor(canvas)
        draw_shadows(canvas, camera, solids)
        if frame.target.size:
            ghost = self._pose(frame.target)
            for _, ends in self._links(ghost):
                canvas.line(camera.pixels(ends), 1.7 * _THICKEST, faded(TARGET, 0.3))
            for joint in camera.pixels(ghost.joints):
                canvas.disc(joint, 2.5, faded(TARGET, 0.7))
            for tip in camera.pixels(ghost.tips):
                canvas.disc(tip, 1.4 * _THICKEST, TARGET, outline=1.5)
        for path in self._tip_paths(frame.history[-_TRAIL:]) if frame.overlay else ():
            canvas.trail(path, 3, BODY)
        draw_solids(canvas, camera, solids + self._supports(pose))
        self._draw_actions(canvas, pose, frame.action)
        if frame.prediction is not None:
            for path in self._tip_paths(frame.prediction):
                canvas.dots(path, PREDICTION)
            for _, ends in self._links(self._pose(frame.prediction[0])):
                canvas.line(camera.pixels(ends), 1.5, PREDICTION)

    @cached_property
    def _places(self) -> tuple[Array, Array]:
        joints = joint_places(self.tree)
        return joints, tip_places(self.tree, joints)

    def _pose(self, states: Array) -> _Pose:
        tree, q, ends = self.tree, states[..., : len(self.tree)], leaves(self.tree)
        rotations, origins = tree.poses(q)

        def turned(vectors: Array, links: list[int] | slice = slice(None)) -> Array:
            return np.asarray(rotations[..., links, :, :] @ vectors[..., None])[..., 0]

        joints, axes = origins + turned(self._places[0]), turned(unit_axes(tree))
        travel = (q - np.clip(0, *self.ranges)) * tree.slides
        tips = origins[..., ends, :] + turned(self._places[1], ends)
        return _Pose(joints, joints - travel[..., None] * axes, axes, tips)

    def _rails(self, pose: _Pose) -> Array:
        """The ends (2, ..., n, 3) of each joint's rail, which has no length for a hinge."""
        reach = (self.ranges - np.clip(0, *self.ranges)) * self.tree.slides
        return np.array([pose.mounts + side[:, None] * pose.axes for side in reach])

    @cached_property
    def _camera(self) -> Camera:
        shares = np.random.default_rng(0).uniform(-0.1, 1.1, (_POSES, len(self.tree))).clip(0, 1)
        poses = self._pose(self.ranges[0] + shares * np.diff(self.ranges, axis=0))
        parts = poses.joints, poses.tips, self._rails(poses)
        points = np.vstack([part.reshape(-1, 3) for part in parts])
        camera = Camera.framing(points, self.tree["gravity"])
        headroom = poses.mounts[0, 0] + _HANGER * camera.radius * camera.up
        return Camera.framing(np.vstack([points, headroom]), self.tree["gravity"])

    @cached_property
    def _radii(self) -> list[float]:
        """The radius with which each link is drawn."""
        radii = {-1: _THICKEST / _TAPER / self._camera.zoom}
        for i, parent in enumerate(self.tree.parents):
            radii[i] = _TAPER * radii[parent]
        return list(radii.values())[1:]

    def _links(self, pose: _Pose) -> list[tuple[int, Array]]:
        """Each straight piece's link, and its ends."""
        inner = [(parent, pose.mounts[i]) for i, parent in enumerate(self.tree.parents)]
        ends = inner + list(zip(leaves(self.tree), pose.tips, strict=True))
        return [(link, np.array([pose.joints[link], end])) for link, end in ends if link >= 0]

    def _solids(self, pose: _Pose) -> list[Solid]:
        radii, rails, solids = self._radii, self._rails(pose), []
        for link, ends in self._links(pose):
            way, radius = ends[1] - ends[0], radii[link]
            if (length := np.linalg.norm(way)) > 2 * radius:  # Else its hubs hide it.
                inset = way * min(1.7 * radius / length, 0.5)
                solids.append(Solid(ends - _ENDS * inset, radius, BODY))
        for i, (joint, axis, radius) in enumerate(zip(pose.joints, pose.axes, radii, strict=True)):
            hub = joint + 1.5 * radius * _ENDS * axis
            if self.tree.slides[i]:
                solids.append(Solid(hub, 1.1 * radius, BODY, faded(LIGHT, 0.5, BODY)))
                halves = zip(rails[:, i] + 2 * radius * _ENDS * axis, hub, strict=True)
                solids += [Solid(np.array(half), 0.35 * radius, _STEEL) for half in halves]
            else:
                solids.append(Solid(hub, 1.4 * radius, _STEEL, TEXT))
        for link, tip in zip(leaves(self.tree), pose.tips, strict=True):
            solids.append(Solid(np.array([tip, tip]), 1.25 * radii[link], faded(LIGHT, 0.3, BODY)))
        return solids

    @cached_property
    def _usual(self) -> _Pose:
        return self._pose(self.ranges.mean(axis=0))

    def _supports(self, pose: _Pose) -> list[Solid]:
        """Posts under a first rail's ends or a first hinge, or a stub above one that hangs."""
        camera, usual, solids = self._camera, self._usual, []
        for i in np.flatnonzero(np.less(self.tree.parents, 0)):
            radius, up = self._radii[i], camera.up
            if self.tree.slides[i]:
                for end in self._rails(pose)[:, i] + 2 * radius * _ENDS * pose.axes[i]:
                    solids.append(Solid(np.array([end, camera.shadow(end)]), radius / 4, FRAME))
                continue
            hangs = (usual.tips.mean(axis=0) - usual.joints[i]) @ up < -_HANGER * camera.radius
            way, joint = up if hangs else -up, pose.joints[i]
            end = joint + _HANGER * camera.radius * up if hangs else camera.shadow(joint)
            plate = np.array([end, end + 0.5 * radius * way])
            post = np.array([joint + 1.5 * radius * way, end])
            solids += [Solid(plate, 3 * radius, FRAME, FRAME), Solid(post, radius, FRAME, FRAME)]
        return solids

    def _tip_paths(self, states: Array) -> Array:
        return self._camera.pixels(self._pose(states).tips).swapaxes(0, 1)

    def _draw_actions(self, canvas: "Canvas", pose: _Pose, actions: Array) -> None:
        for i, motor in enumerate(self.tree.motors):
            amount = actions[motor] * np.sign(self.tree["gains"][i]) if motor >= 0 else 0.0
            joint, axis, radius = pose.joints[i], pose.axes[i], self._radii[i]
            if abs(amount) < 0.05:
                continue
            if self.tree.slides[i]:
                path = joint + radius * np.outer(
                    [2 * np.sign(amount), 2 * np.sign(amount) + 5 * amount], axis
                )
            else:
                path = circle(joint, axis, 2.5 * radius, 5.2 * amount)
            canvas.arrow(self._camera.pixels(path), 2, ACTION)

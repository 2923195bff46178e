"""The picture of a free body on the ground, in three dimensions."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from neuroenvs.arrays import Array, Integers
from neuroenvs.models.bodies.free_body import FreeBody
from neuroenvs.render.camera import SHADOW, Camera, circle
from neuroenvs.render.scene import ACTION, BODY, LIGHT, PREDICTION, TARGET, Colour, Frame, faded
from neuroenvs.spaces import ORIGIN

if TYPE_CHECKING:
    from neuroenvs.render.canvas import Canvas

_SUN = np.array([0.35, 0.2, 1.0]) / np.linalg.norm([0.35, 0.2, 1.0])
_CREASE = np.cos(np.radians(12))  # Faces that meet more flatly show no edge.
_ROUND = 0.15  # Of the body's size. A smaller radius is drawn as sharp corners.
_TRAIL = 40


class _Mesh(NamedTuple):
    """Vertices (V, 3), triangles (F, 3), their normals, and creases with the two faces of each."""

    vertices: Array
    faces: Integers
    normals: Array
    creases: list[tuple[Integers, list[int]]]


def _meshes(body: FreeBody, size: float) -> list[_Mesh]:
    from scipy.spatial import ConvexHull  # Slow to import.

    meshes, ways = [], np.array([w for w in product((-1, 0, 1), repeat=3) if any(w)], float)
    ways /= np.linalg.norm(ways, axis=1, keepdims=True)
    for points, radius in zip(body.shape, body["radii"], strict=True):
        if radius > _ROUND * size or len(points) < 4:
            points = points if len(points) else np.zeros((1, 3))
            points = np.concatenate(points[:, None] + max(radius, _ROUND * size) * ways)
        else:
            outward = points - points.mean(axis=0)
            points = points + radius * outward / np.linalg.norm(outward, axis=1, keepdims=True)
        hull = ConvexHull(points, qhull_options="QJ")
        normals = hull.equations[:, :3]
        creases = [
            (np.delete(hull.simplices[f], k), [f, g])
            for f, others in enumerate(hull.neighbors)
            for k, g in enumerate(others)
            if f < g and normals[f] @ normals[g] < _CREASE
        ]
        meshes.append(_Mesh(points, hull.simplices.astype(np.int64), normals, creases))
    return meshes


@dataclass(frozen=True, eq=False)
class BodyScene:
    """The view holds the box of `places` (2, 3). A `learned` shape is drawn over the body."""

    body: FreeBody
    places: Array
    learned: FreeBody | None = None

    def draw(self, canvas: "Canvas", frame: Frame) -> None:
        camera, state = self._camera, frame.history[-1]
        camera.draw_floor(canvas)
        solids = list(self._placed(self.body, self._own, state))
        for mesh in solids:
            heights = mesh.vertices[:, 2:] - camera.ground[2]
            canvas.hull(camera.pixels(mesh.vertices - heights * _SUN / _SUN[2]), SHADOW)
        if frame.target.size:
            self._outline(canvas, self._placed(self.body, self._own, frame.target), 1.5, TARGET)
        canvas.trail(camera.pixels(frame.history[-_TRAIL:, ORIGIN]), 3, BODY)
        for mesh in sorted(solids, key=lambda mesh: camera.nearness(mesh.vertices).mean()):
            for f in np.flatnonzero(self._facing(mesh)):
                shade = faded(BODY, 0.62 + 0.38 * mesh.normals[f] @ _SUN)
                canvas.polygon(camera.pixels(mesh.vertices[mesh.faces[f]]), shade)
            self._outline(canvas, [mesh], 1, faded(LIGHT, 0.5, BODY))
        if self.learned and frame.overlay:
            self._outline(canvas, self._placed(self.learned, self._other, state), 1.5, PREDICTION)
        if frame.prediction is not None:
            canvas.dots(camera.pixels(frame.prediction[:, ORIGIN]), PREDICTION)
        self._draw_action(canvas, state[ORIGIN], frame.action)

    @cached_property
    def _size(self) -> float:
        return self.body.size or float(np.ptp(self.places, axis=0).max()) / 10 or 1.0

    @cached_property
    def _own(self) -> list[_Mesh]:
        return _meshes(self.body, self._size)

    @cached_property
    def _other(self) -> list[_Mesh]:
        return _meshes(self.learned or self.body, self._size)

    @cached_property
    def _camera(self) -> Camera:
        low, high = self.places + np.outer([-1, 1], [self._size] * 3)
        low[2] = self.body["ground"] if self.body["counts"].any() else low[2]
        camera = Camera.framing(np.array([*product(*zip(low, high, strict=True))]), -np.eye(3)[2])
        return replace(camera, ground=np.append(camera.ground[:2], low[2]))

    def _placed(self, body: FreeBody, meshes: list[_Mesh], state: Array) -> Iterator[_Mesh]:
        for mesh, turn, origin in zip(meshes, *body.poses(state), strict=True):
            vertices, normals = (rows @ turn.T for rows in (mesh.vertices, mesh.normals))
            yield mesh._replace(vertices=vertices + origin, normals=normals)

    def _facing(self, mesh: _Mesh) -> Array:
        sight = self._camera.eye - mesh.vertices[mesh.faces[:, 0]]
        return np.asarray((sight * mesh.normals).sum(axis=1) > 0)

    def _outline(
        self, canvas: "Canvas", meshes: Iterator[_Mesh] | list[_Mesh], width: float, colour: Colour
    ) -> None:
        for mesh in meshes:
            facing = self._facing(mesh)
            for ends in (ends for ends, faces in mesh.creases if facing[faces].any()):
                canvas.line(self._camera.pixels(mesh.vertices[ends]), width, colour)

    def _draw_action(self, canvas: "Canvas", place: Array, action: Array) -> None:
        """The force and the torque in the world's axes, as far as actions share their units."""
        gains, camera, size = self.body["inputs"][:6].reshape(2, 3, -1), self._camera, self._size
        force, torque = (g @ action / (np.abs(g).max(initial=0) or 1.0) for g in gains)
        if np.linalg.norm(force) > 0.05:
            canvas.arrow(camera.pixels(np.array([place, place + 1.5 * size * force])), 2.5, ACTION)
        if (amount := float(np.linalg.norm(torque))) > 0.05:
            path = circle(place, torque / amount, size / 2, 5.2 * min(amount, 1.0))
            canvas.arrow(camera.pixels(path), 2, ACTION)

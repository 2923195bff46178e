"""The spheres that make every link solid, and where the ends of the limbs are.

A policy finds any part of a body that can sink into the ground, so each joint gets a sphere whether
or not it was seen to touch. A sphere that is too high never touches, and so no slope leads to the
right place. But no link was ever below the ground, so the recorded poses carve out its shape.
"""

from collections.abc import Iterator

import numpy as np

from neuroenvs.arrays import Array, thinned
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.models.bodies.walker import MOST_SPHERES, Walker
from neuroenvs.models.inertia import about_centre

RADIUS = 0.05
"""The usual one of a limb, over the walker's size."""
_ENDS = 2  # Spheres that are not at a joint, on the base and on each last link.
_STANCE = 0.06  # Seconds for which a foot is taken to stand still.
_PAIRS, _TRIMMINGS = 4000, 20
_SUNK = (0.002, 0.02, 0.1)  # The shares of the poses in which a sphere may be in the ground.


def ends(walker: Walker) -> list[tuple[int, int]]:
    """The link and the place of each sphere that `solid` does not put at a joint."""
    links = (i + 1 for i in range(-1, len(walker.parents)) if i < 0 or i not in walker.parents)
    return [(link, k) for link in links for k in range(_ENDS)]


def solid(walker: Walker) -> Walker:
    """With a sphere at each joint, and at the `ends` of even rods that have the links' inertias."""
    shape = []
    for i, inertia in enumerate(walker["inertias"], -1):
        joints = walker["offsets"][np.array(walker.parents) == i]
        points = np.vstack([np.zeros((1, 3)), joints])
        if i < 0 or not len(joints):
            mass, centre, rotational = about_centre(inertia)
            way = (joints[0] - centre) if len(joints) else centre
            half = (
                np.sqrt(3 * max(rotational[1, 1], 0) / mass) * way / (np.linalg.norm(way) + 1e-12)
            )
            points = np.vstack([centre + half, centre - half, joints])
        shape.append(
            np.pad(points[:MOST_SPHERES], ((0, 0), (0, 1)), constant_values=RADIUS * walker.size)
        )
    return walker.shaped(shape)


def completed(walker: Walker, data: Trajectories) -> tuple[Walker, dict[int, int]]:
    """With spheres on the links that a robot file gave none, and the place of each new foot.

    A foot is the point of a last link that most often stands still.
    """
    shape, usual, feet = walker.shape, solid(walker).shape, {}
    lag, radius = max(1, round(_STANCE / data.dt)), RADIUS * walker.size
    pairs = np.concatenate(
        [np.stack([x[:-lag], x[lag:]], 1) for x in data.states if len(x) > lag]
        or [np.stack(data.transitions()[::2], 1)]
    )
    turns, moves = (np.diff(each, axis=1)[:, 0] for each in walker.poses(thinned(pairs, _PAIRS)))
    for link in (link for link, own in enumerate(shape) if not len(own)):
        shape[link] = usual[link][_ENDS * (link == 0) :]
        if link and link - 1 not in walker.parents:
            foot = _still_point(
                turns[:, link], moves[:, link], 2 * about_centre(walker["inertias"][link])[1]
            )
            shape[link], feet[link] = (
                np.array([[*foot * (1 - radius / np.linalg.norm(foot)), radius]]),
                0,
            )
    return walker.shaped(shape), feet


def _still_point(turns: Array, moves: Array, point: Array) -> Array:
    """By trimmed least squares, on the changes of a link's rotation and origin in some spans."""
    sizes = np.linalg.norm(turns, axis=(1, 2))
    turns, moves = (each[sizes >= np.median(sizes)] for each in (turns, moves))
    for _ in range(_TRIMMINGS):
        rows = np.argsort(np.linalg.norm(turns @ point + moves, axis=1))[: max(3, len(moves) // 5)]
        misses = np.concatenate(turns[rows] @ point + moves[rows])
        point = point - np.linalg.lstsq(np.concatenate(turns[rows]), misses, rcond=0.05)[0]
    return point


def reaches(walker: Walker, poses: tuple[Array, Array], link: int, k: int, ways: Array) -> Array:
    """How far (shares, ·) a sphere can go along unit vectors, and be sunk in few of the poses."""
    rotations, origins = poses
    room = origins[:, link, 2:] - walker["ground"] - walker["radii"][link, k]
    descent = np.maximum(-rotations[:, link, 2] @ ways.T, 1e-9)
    return np.quantile(np.maximum(room, 0) / descent, _SUNK, axis=0)


def with_sphere(walker: Walker, link: int, k: int, point: Array) -> Walker:
    """The walker with one sphere moved."""
    points = walker["points"].copy()
    points[link, k] = point
    return walker.changed(points=points)


def carved(walker: Walker, poses: tuple[Array, Array], sunk: int, longest: float) -> Walker:
    """With each of the `ends` as far out as the poses allow. A tip may grow by a factor."""
    for link, k in ends(walker):
        length = np.linalg.norm(point := walker["points"][link, k]) + 1e-12
        most = reaches(walker, poses, link, k, point[None] / length)[sunk, 0] / length
        walker = with_sphere(walker, link, k, point * min(most, longest if link and not k else 1))
    return walker


def grounds(walker: Walker, poses: tuple[Array, Array]) -> Iterator[Walker]:
    """The walker above grounds of many heights, with its limbs' ends `carved` to reach each."""
    lowest = poses[1][..., 2].min()
    for clearance in walker.size * np.geomspace(RADIUS / 2, 0.7, 16):
        for sunk in range(len(_SUNK)):
            yield carved(walker.changed(ground=lowest - clearance), poses, sunk, 3.0)


def placements(
    walker: Walker, poses: tuple[Array, Array], link: int, k: int, ways: Array
) -> Iterator[Walker]:
    """The walker with a sphere on the surface that the poses carve, in each of some directions."""
    for lengths in reaches(walker, poses, link, k, ways):
        for length, way in zip(lengths, ways, strict=True):
            if length < 1.5 * walker.size:
                yield with_sphere(walker, link, k, length * way)

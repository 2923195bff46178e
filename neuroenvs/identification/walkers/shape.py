"""The spheres that make every link solid, and where the ends of the limbs are.

A policy finds any part of a body that can sink into the ground, so each joint gets a sphere whether
or not it was seen to touch. A sphere that is too high never touches, and so no gradient leads to
the right place. But no link was ever below the ground, so the recorded poses carve out its shape.
"""

from collections.abc import Iterator

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.models.bodies.walker import MOST_SPHERES, Walker
from neuroenvs.models.inertia import about_centre

RADIUS = 0.05
"""The usual one of a limb, over the walker's size."""
_ENDS = 2  # Spheres that are not at a joint, on the base and on each last link.
_BEARING = 0.3  # The share of the poses in which a robot is taken to be on the ground, at least.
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


def completed(walker: Walker, reach: float) -> Walker:
    """With spheres on the links that a robot file gave none: at their joints, or else a foot.

    A foot is `reach` times as far from its joint as the link's centre of mass.
    """
    shape, usual = walker.shape, solid(walker).shape
    for link in (link for link, own in enumerate(shape) if not len(own)):
        shape[link] = usual[link][_ENDS * (link == 0) :]
    for link in footless(walker):
        centre = about_centre(walker["inertias"][link])[1]
        shape[link] = np.append(reach * centre, RADIUS * walker.size)[None]
    return walker.shaped(shape)


def footless(walker: Walker) -> list[int]:
    """The last links that have no sphere."""
    return [link for link, k in ends(walker) if link and not k and not walker["counts"][link]]


def grounded(walker: Walker, states: Array) -> Walker:
    """With the ground at the height that its lowest sphere has in the states, but for a few."""
    lowest = np.concatenate(walker.gaps(states), axis=1).min(axis=1)
    return walker.changed(ground=walker["ground"] + np.quantile(lowest, _BEARING))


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

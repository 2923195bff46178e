"""Where to draw the joints and the tips of a `Tree`, whose motion does not settle that."""

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.models.bodies.tree import Tree
from neuroenvs.models.inertia import about_centre

_PULL = 3.0  # Of a centre of mass on its joint's place, beside 1 for a neighbouring joint.
_TIPS = 0.15, 1.5  # The shortest and the longest last link, over the longest of the others.


def unit_axes(tree: Tree) -> Array:
    """The joints' axes (n, 3), of length 1."""
    return np.asarray(tree["axes"] / np.linalg.norm(tree["axes"], axis=1, keepdims=True))


def leaves(tree: Tree) -> list[int]:
    """The links that carry no joint."""
    return [i for i in range(len(tree)) if i not in tree.parents]


def joint_places(tree: Tree) -> Array:
    """Each joint's place (n, 3) from its link's origin.

    A robot file's stay at the origins. A learned hinge may lie anywhere on its axis, and a slide
    anywhere at all, so those go where the links are shortest, by least squares.
    """
    n, axes = len(tree), unit_axes(tree)
    if tree.names:
        return np.zeros((n, 3))
    freedom = np.zeros((n, 3, n, 3))
    for i, axis in enumerate(axes):
        freedom[i, :, i] = np.eye(3) if tree.slides[i] else np.outer(axis, axis)
    links = [
        (freedom[parent] - freedom[i], tree["offsets"][i])
        for i, parent in enumerate(tree.parents)
        if parent >= 0
    ]
    links += [(_PULL * freedom[i], _PULL * _centre(tree, i)) for i in leaves(tree)]
    matrix, sides = (np.concatenate(part) for part in zip(*links, strict=True))
    return np.linalg.lstsq(matrix.reshape(-1, 3 * n), sides, rcond=1e-3)[0].reshape(n, 3)


def tip_places(tree: Tree, joints: Array) -> Array:
    """The end (leaves, 3) of each leaf from its origin, twice as far as its centre of mass."""
    spans = [
        np.linalg.norm(tree["offsets"][i] + joints[i] - joints[parent])
        for i, parent in enumerate(tree.parents)
        if parent >= 0
    ]
    ends = leaves(tree)
    ways = np.array([2 * (_centre(tree, i) - joints[i]) for i in ends])
    lengths = np.linalg.norm(ways, axis=1, keepdims=True)
    if (longest := max(spans, default=0.0)) > _TIPS[0] * lengths.max():
        ways *= np.clip(lengths, *np.multiply(_TIPS, longest)) / np.where(lengths > 0, lengths, 1)
    return joints[ends] + ways


def _centre(tree: Tree, link: int) -> Array:
    return about_centre(tree["inertias"][link])[1]

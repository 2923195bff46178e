"""A tree with some of its joints locked, or in another order."""

from collections.abc import Sequence

import numpy as np

from neuroenvs.mechanics.tree import Tree, inertia_entries, pseudo_inertia


def selected(tree: Tree, kept: Sequence[int]) -> Tree:
    """The tree of the `kept` joints, in which parents come first. The rest are locked at zero."""
    kept, origins = list(kept), np.vstack([tree.poses(np.zeros(len(tree)))[1], np.zeros(3)])
    carriers, inertias = {-1: -1}, np.zeros((len(tree) + 1, 10))
    for i, parent in enumerate(tree.parents):
        carriers[i] = i if i in kept else carriers[parent]
        shift = np.eye(4)
        shift[:3, 3] = origins[i] - origins[carriers[i]]
        moved = shift @ pseudo_inertia(tree["inertias"][i]) @ shift.T
        inertias[carriers[i]] += inertia_entries(moved)
    parents = [carriers[tree.parents[i]] for i in kept]
    values = {k: v if k in ("gravity", "lags") else v[kept] for k, v in tree.values.items()}
    return Tree.of(
        [kept.index(parent) if parent >= 0 else -1 for parent in parents],
        [tree.slides[i] for i in kept],
        [tree.motors[i] for i in kept],
        [tree.names[i] for i in kept if tree.names],
        tree.limits[:, kept],
        **values | {"offsets": origins[kept] - origins[parents], "inertias": inertias[kept]},
    )

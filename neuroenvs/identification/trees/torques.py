"""Inverse dynamics of many variants of a tree at once, from one kernel for any structure."""

import casadi
import numpy as np

from neuroenvs.arrays import Array, Flags, thinned
from neuroenvs.models.bodies.tree import Tree
from neuroenvs.models.spatial import LINK, Link
from neuroenvs.symbolic.graph import column
from neuroenvs.symbolic.kernel import WIDTH, kernel
from neuroenvs.symbolic.llvm import LLVM

_PROBES = 4  # Poses over which a joint's own inertia is averaged.


def _newton_euler(code: LLVM, n: int, by_link: bool) -> None:
    """(each joint's parent and whether it slides, K geometries, K gravities, B motions, out)."""
    joints, links, gravities = code.argument(n, 2), code.argument("K", n, 16), code.argument("K", 3)
    motions, out = code.argument("B", n, 3), code.argument("K", "B", *[n] * (1 + by_link))
    motion, result = code.array(n, 3), code.array(*out.shape[2:])
    states, screws, forces = code.array(n + 1, LINK), code.array(n, 6), code.array(n + 1, 6)
    for batch in code.batches(motions.shape[0]):
        for row in batch:
            motion.value = motions[row]
        for k in code.range(links.shape[0]):
            states[0], forces[0] = column(*Link.ground(gravities[k])), 0
            for i in code.range(n, rolled=True):
                mount = Link.unpacked(states[code.index(joints[i, 0] + 1)])
                joint = links[k, i, :3], links[k, i, 3:6], joints[i, 1], motion[i]
                link, screws[i] = mount.child(*joint)
                states[i + 1] = column(*link)
                forces[i + 1] = link.force(link.inertia(links[k, i, 6:]))
            for back in code.range(n, rolled=True):
                i = n - 1 - back
                if by_link:
                    result[:, i] = screws.value @ forces[i + 1]
                else:
                    result[i] = casadi.dot(screws[i], forces[i + 1])
                    forces[code.index(joints[i, 0] + 1)] += forces[i + 1]
            for row in batch:
                out[k, row] = result.value


class Torques:
    """The forces that the links of a tree need at the samples of a `motion` (B, n, 3).

    Those of a joint with no motor sum to zero, which a link with no mass would satisfy. So each
    result comes with such a joint's mean inertia, by which its equation can be divided.
    """

    def __init__(self, tree: Tree, motion: Array) -> None:
        self.tree, self.count, self.idle = (
            tree,
            len(motion),
            np.flatnonzero(np.less(tree.motors, 0)),
        )
        probes = np.tile(thinned(motion, _PROBES) * [1, 0, 0], (1 + len(self.idle), 1, 1, 1))
        probes[range(1, len(probes)), :, self.idle, 2] = 1.0
        self.motion = np.concatenate([motion, *probes]) if len(self.idle) else motion
        self.joints = np.column_stack([tree.parents, tree.slides]).astype(float)

    def __call__(self, values: dict[str, Array]) -> tuple[Array, Array]:
        """For K variants of the tree's values: the forces (K, B, n), and the inertias (K, n)."""
        parts = np.concatenate([values[name] for name in ("axes", "offsets", "inertias")], axis=2)
        out = np.empty((len(parts), *self.motion.shape[:2]))
        self._run(False, parts, values["gravity"], out)
        return self._split(out)

    def regressor(self, tree: Tree) -> tuple[Array, Array]:
        """The same for each of the 10 n inertial parameters at 1, and the others at 0."""
        n = len(tree)
        parts = np.zeros((10, n, 16))
        parts[..., :3], parts[..., 3:6], parts[..., 6:] = (
            tree["axes"],
            tree["offsets"],
            np.eye(10)[:, None],
        )
        out = np.empty((10, len(self.motion), n, n))
        self._run(True, parts, np.tile(tree["gravity"], (10, 1)), out)
        out *= carried(tree.parents)
        return self._split(out.transpose(3, 0, 1, 2).reshape(10 * n, -1, n))

    def _run(self, by_link: bool, parts: Array, gravities: Array, out: Array) -> None:
        run = kernel(_newton_euler, len(self.joints), by_link, width=WIDTH)
        run(self.joints, *map(np.ascontiguousarray, (parts, gravities, self.motion)), out)

    def _split(self, out: Array) -> tuple[Array, Array]:
        inertias = np.zeros((len(out), out.shape[2]))
        if len(self.idle):
            probes = out[:, self.count :].reshape(len(out), 1 + len(self.idle), -1, out.shape[2])
            means = (probes[:, 1:] - probes[:, :1]).mean(axis=2)
            inertias[:, self.idle] = means[:, range(len(self.idle)), self.idle]
        return out[:, : self.count], inertias


def carried(parents: tuple[int, ...]) -> Flags:
    """Whether joint j carries link i, as [j, i]."""
    below = np.eye(len(parents), dtype=bool)
    for i, parent in enumerate(parents):
        below[:, i] |= below[:, parent] & (parent >= 0)
    return below

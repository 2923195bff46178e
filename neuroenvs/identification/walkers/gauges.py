"""Changes to an upright walker that its motion does not show."""

import numpy as np
from scipy.optimize import minimize

from neuroenvs.arrays import Array
from neuroenvs.models.bodies.walker import Walker
from neuroenvs.models.inertia import body

_FORCES = ("rotor", "viscous", "dry", "stiffness", "bias", "gains")
_SOFTNESS = (1.0, 0.1, 0.01)  # Of a usual value. Below it, a logarithm goes on as a parabola.


def with_likely_masses(walker: Walker) -> Walker:
    """With the largest product of the masses and the inertias about their centres.

    A point mass at a hinge moves alike as a part of either link. So a fit holds the masses still,
    and this hands mass across the hinges until each link is as far from impossible as it can be.
    """
    n, size = len(walker.parents), walker.size
    moves = np.zeros((n, n + 1, 10))
    for i, (parent, offset) in enumerate(zip(walker.parents, walker["offsets"], strict=True)):
        moves[i, i + 1, 0], moves[i, parent + 1] = 1.0, -body(1.0, offset, np.zeros((3, 3)))
    unit = walker["inertias"][:, 0].mean()

    def inertias(shares: Array) -> Array:
        return walker["inertias"] + unit * np.tensordot(shares, moves, 1)

    def cost(shares: Array, soft: float) -> float:
        mass, x, z, about = inertias(shares)[:, [0, 1, 3, 5]].T / unit
        values = np.r_[mass, (about - (x**2 + z**2) / mass.clip(soft)) / (size / 10) ** 2]
        below = (values / soft - 1).clip(max=0)
        return float(-np.sum(np.log(values.clip(soft)) + below - below**2 / 2))

    shares = np.zeros(n)
    for soft in _SOFTNESS:
        shares = minimize(cost, shares, (soft,)).x
    found = inertias(shares)
    return walker.changed(inertias=found) if (found[:, 0] > 0).all() else walker


def stretched(walker: Walker, factor: float) -> Walker:
    """A single chain with other lengths and the same flight. Only the ground tells them apart.

    The centre of mass keeps its place, and all inertias about it and all forces grow by the factor.
    """
    inertias, offsets = walker["inertias"].copy(), walker["offsets"].copy()
    carried = inertias[::-1, 0].cumsum()[::-1]
    for i, beyond in enumerate([*carried[1:], 0.0]):
        offset = offsets[i].copy() if beyond else np.zeros(3)
        whole = inertias[i] + body(beyond, offset, np.zeros((3, 3)))
        centre = whole[1:4] / carried[0]
        whole[5] += (factor - 1) * (whole[5] - carried[0] * centre @ centre)
        if beyond:
            offsets[i] = offset = centre + factor * (offset - centre)
        inertias[i] = whole - body(beyond, offset, np.zeros((3, 3)))
    forces = {name: factor * walker[name] for name in _FORCES}
    return with_likely_masses(walker.changed(inertias=inertias, offsets=offsets, **forces))

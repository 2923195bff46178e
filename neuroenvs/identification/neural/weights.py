"""The first weights of a Lagrangian network, and the ways in which it grows."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from neuroenvs.arrays import Array, spread
from neuroenvs.data.windows import Windows
from neuroenvs.identification.weights import flattened, with_change
from neuroenvs.models.bodies.lagrangian_network import LagrangianNetwork
from neuroenvs.spaces import Spec

_HIDDEN = (4, 8, 44)  # Gated units: at first, added, and at most.
_ROWS = 2  # Of the mass matrix's factor, for each coordinate.
_DRAGS = (3, 6)  # Units for each coordinate: added, and at most.
_SPRINGS = 2  # Units for each coordinate.
NEURAL_FAINT = 0.3  # The size of the first weights of an output.
NEURAL_SHARPNESS = (5.0, 50.0)  # Of dry friction: the first and the most.


def smallest(spec: Spec) -> LagrangianNetwork:
    """The network that a fit starts with. It is periodic in every angle."""
    n = spec.coordinates
    hidden, rows = _HIDDEN[0], _ROWS * n
    return LagrangianNetwork(n, spec.held, spec.angles, hidden, rows)


def _with_drag(network: LagrangianNetwork) -> LagrangianNetwork:
    step, most = (count * network.coordinates for count in _DRAGS)
    return replace(_wider(network), drags=min(network.drags + step, most))


def _wider(network: LagrangianNetwork) -> LagrangianNetwork:
    _, step, most = _HIDDEN
    return replace(network, hidden=min(network.hidden + step, most))


def _sprung(network: LagrangianNetwork) -> LagrangianNetwork:
    return replace(network, springs=_SPRINGS * network.coordinates)


def _steered(network: LagrangianNetwork) -> LagrangianNetwork:
    return replace(network, steered=bool(network.held))


GROWTH: tuple[Callable[[LagrangianNetwork], LagrangianNetwork], ...] = (
    _sprung,
    _wider,
    _with_drag,
    _steered,
)
"""What a fit tries in turn. Each gives the same network once it has nothing to add."""


def untrained(spec: Spec, steps: Windows, rng: np.random.Generator) -> LagrangianNetwork:
    """The `smallest` network, scaled to single steps, with M near the identity and faint forces."""
    network, space = smallest(spec), spec.space
    q, v = (steps.states[:, 0, part] for part in (space.positions, space.velocities))
    speeds = _level(v)
    changes = np.diff(steps.states[..., space.velocities], axis=1)[:, 0] / speeds
    scales = {
        "centre": q.mean(axis=0),
        "per_length": 1 / spread(q),
        "per_speed": 1 / speeds,
        "per_action": 1 / _level(steps.held[:, 0, : spec.held]),
        "pace": _level(changes.reshape(-1, 1)) / spec.dt,
    }
    weights = _random(network, rng) | {f"neural.{name}": value for name, value in scales.items()}
    return replace(network, values=weights)


def grown(
    small: LagrangianNetwork, network: LagrangianNetwork, rng: np.random.Generator
) -> LagrangianNetwork:
    """A larger network that gives the same forces, but for the faint drag of any new units."""
    old, weights = small, {**small.values, **_random(network, rng)}
    for name in old.layers():
        known, blocks = small.values[name], network.coordinates + 1 if "levers" in name else 1
        if known.ndim == 1:
            weights[name][: len(known)] = known
        else:
            rows = weights[name].reshape(blocks, -1, weights[name].shape[1])
            known = known.reshape(blocks, -1, known.shape[1])
            rows[:, : known.shape[1], : known.shape[2]] = known
    return replace(network, values=weights)


def fainter(network: LagrangianNetwork, first: int, factor: float) -> LagrangianNetwork:
    """The network with this factor on the force of its drag units from the `first` on."""
    levers, linear = (network.values[f"neural.{name}"].copy() for name in ("levers", "linear"))
    levers.reshape(-1, len(linear), levers.shape[1])[:, first:] *= np.cbrt(factor)
    linear[first:] *= np.sqrt(np.cbrt(factor))
    changed = {"neural.levers": levers, "neural.linear": linear}
    return replace(network, values={**network.values, **changed})


def penalised(network: LagrangianNetwork) -> tuple[Array, Array]:
    """The trained weights, end to end, and 1 for those that a penalty draws to zero."""
    layers = network.layers()
    shares = {name: np.full(shape, name != "neural.sharpness") for name, shape in layers.items()}
    return flattened(network.values, list(layers)), flattened(shares, list(layers))


def curvature(network: LagrangianNetwork, gradient: Array) -> Array:
    """What Gauss-Newton misses on the Hessian's diagonal, for weights that enter as squares.

    Near zero such a weight has no gradient, and without this its steps would be far too long.
    """
    names = list(network.layers())
    zeros = {name: np.zeros_like(network.values[name]) for name in names}
    parts = with_change(zeros, names, gradient)
    for name in {"neural.viscous", "neural.dry", "neural.linear"}.intersection(names):
        rows = network.values[name].reshape(len(zeros[name]), -1)
        outward = (rows * parts[name].reshape(rows.shape)).sum(axis=1)
        sizes = np.square(rows).sum(axis=1) + np.finfo(float).tiny
        zeros[name].T[:] = np.maximum(outward, 0) / sizes
    return flattened(zeros, names)


def scale_direction(network: LagrangianNetwork) -> Array:
    """The unit change of the trained weights that makes the linear part of A larger."""
    layers, features = network.layers(), network.features
    parts = {name: np.zeros(shape) for name, shape in layers.items()}
    parts["neural.factor"][:, :features] = network.values["neural.factor"][:, :features]
    direction = flattened(parts, list(layers))
    return direction / np.linalg.norm(direction)


def _random(network: LagrangianNetwork, rng: np.random.Generator) -> dict[str, Array]:
    """Random gated units that no output uses yet. A weight that is squared must not start at 0."""
    n, features, faint = network.coordinates, network.features, NEURAL_FAINT
    weights = {name: np.zeros(shape) for name, shape in network.layers().items()}
    for name, level in {"values": 1.0, "gates": 1.0, "factor": faint, "levers": faint}.items():
        if (matrix := weights.get(f"neural.{name}")) is not None:
            matrix[:, :features] = rng.normal(0, level / features**0.5, (len(matrix), features))
    weights["neural.factor"][:: network.rows + 1, 0] = 1.0
    weights["neural.viscous"] += faint * np.eye(n)
    weights["neural.dry"] += faint**2
    weights["neural.sharpness"] += np.sqrt(NEURAL_SHARPNESS[0])
    if network.drags:
        weights["neural.linear"] += faint
    if network.springs:
        weights["neural.springs"] += rng.normal(0, n**-0.5, (network.springs, n))
        weights["neural.rest"] += rng.normal(0, faint, network.springs)
    return weights


def _level(rows: Array) -> Array:
    """The RMS value of each column, or 1 for one of zeros."""
    levels = np.sqrt(np.square(rows).mean(axis=0))
    return np.where(levels > 0, levels, 1.0)

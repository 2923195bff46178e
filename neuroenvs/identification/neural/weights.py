"""The first weights of a Lagrangian network, and the ways in which it grows."""

from collections.abc import Callable
from dataclasses import replace
from math import prod

import numpy as np

from neuroenvs.arrays import Array, spread
from neuroenvs.data.windows import Windows
from neuroenvs.identification.settings import SETTINGS
from neuroenvs.identification.weights import flattened, with_change
from neuroenvs.mechanics.network import Learned
from neuroenvs.mechanics.neural import LagrangianNetwork
from neuroenvs.spaces import Spec


def size(network: LagrangianNetwork) -> int:
    """The number of trained weights."""
    return sum(map(prod, network.layers().values()))


def smallest(spec: Spec) -> LagrangianNetwork:
    """The network that a fit starts with. It is periodic in every angle."""
    n = spec.coordinates
    hidden, rows = SETTINGS.neural_hidden[0], SETTINGS.neural_rows * n
    return LagrangianNetwork(n, spec.held, spec.angles, hidden, rows)


def _with_drag(network: LagrangianNetwork) -> LagrangianNetwork:
    step, most = (count * network.coordinates for count in SETTINGS.neural_drags)
    return replace(_wider(network), drags=min(network.drags + step, most))


def _wider(network: LagrangianNetwork) -> LagrangianNetwork:
    _, step, most = SETTINGS.neural_hidden
    return replace(network, hidden=min(network.hidden + step, most))


def _sprung(network: LagrangianNetwork) -> LagrangianNetwork:
    return replace(network, springs=SETTINGS.neural_springs * network.coordinates)


def _steered(network: LagrangianNetwork) -> LagrangianNetwork:
    return replace(network, steered=bool(network.held))


GROWTH: tuple[Callable[[LagrangianNetwork], LagrangianNetwork], ...] = (
    _sprung,
    _wider,
    _with_drag,
    _steered,
)
"""What a fit tries in turn. Each gives the same network once it has nothing to add."""


def untrained(spec: Spec, steps: Windows, rng: np.random.Generator) -> Learned[LagrangianNetwork]:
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
    return Learned(network, weights)


def grown(
    small: Learned[LagrangianNetwork], network: LagrangianNetwork, rng: np.random.Generator
) -> Learned[LagrangianNetwork]:
    """A larger network that gives the same forces, but for the faint drag of any new units."""
    old, weights = small.architecture, {**small.weights, **_random(network, rng)}
    for name in old.layers():
        known, blocks = small.weights[name], network.coordinates + 1 if "levers" in name else 1
        if known.ndim == 1:
            weights[name][: len(known)] = known
        else:
            rows = weights[name].reshape(blocks, -1, weights[name].shape[1])
            known = known.reshape(blocks, -1, known.shape[1])
            rows[:, : known.shape[1], : known.shape[2]] = known
    return Learned(network, weights)


def fainter(
    network: Learned[LagrangianNetwork], first: int, factor: float
) -> Learned[LagrangianNetwork]:
    """The network with this factor on the force of its drag units from the `first` on."""
    levers, linear = (network.weights[f"neural.{name}"].copy() for name in ("levers", "linear"))
    levers.reshape(-1, len(linear), levers.shape[1])[:, first:] *= np.cbrt(factor)
    linear[first:] *= np.sqrt(np.cbrt(factor))
    changed = {"neural.levers": levers, "neural.linear": linear}
    return replace(network, weights={**network.weights, **changed})


def penalised(network: Learned[LagrangianNetwork]) -> tuple[Array, Array]:
    """The trained weights, end to end, and 1 for those that a penalty draws to zero."""
    layers = network.architecture.layers()
    shares = {name: np.full(shape, name != "neural.sharpness") for name, shape in layers.items()}
    return flattened(network.weights, list(layers)), flattened(shares, list(layers))


def curvature(network: Learned[LagrangianNetwork], slope: Array) -> Array:
    """What Gauss-Newton misses on the Hessian's diagonal, for weights that enter as squares.

    Near zero such a weight has no slope, and without this its steps would be far too long.
    """
    names = list(network.architecture.layers())
    zeros = {name: np.zeros_like(network.weights[name]) for name in names}
    slopes = with_change(zeros, names, slope)
    for name in {"neural.viscous", "neural.dry", "neural.linear"}.intersection(names):
        rows = network.weights[name].reshape(len(zeros[name]), -1)
        outward = (rows * slopes[name].reshape(rows.shape)).sum(axis=1)
        sizes = np.square(rows).sum(axis=1) + np.finfo(float).tiny
        zeros[name].T[:] = np.maximum(outward, 0) / sizes
    return flattened(zeros, names)


def scale_direction(network: Learned[LagrangianNetwork]) -> Array:
    """The unit change of the trained weights that makes the linear part of A larger."""
    layers, features = network.architecture.layers(), network.architecture.features
    parts = {name: np.zeros(shape) for name, shape in layers.items()}
    parts["neural.factor"][:, :features] = network.weights["neural.factor"][:, :features]
    direction = flattened(parts, list(layers))
    return direction / np.linalg.norm(direction)


def _random(network: LagrangianNetwork, rng: np.random.Generator) -> dict[str, Array]:
    """Random gated units that no output uses yet. A weight that is squared must not start at 0."""
    n, features, faint = network.coordinates, network.features, SETTINGS.neural_faint
    weights = {name: np.zeros(shape) for name, shape in network.layers().items()}
    for name, level in {"values": 1.0, "gates": 1.0, "factor": faint, "levers": faint}.items():
        if (matrix := weights.get(f"neural.{name}")) is not None:
            matrix[:, :features] = rng.normal(0, level / features**0.5, (len(matrix), features))
    weights["neural.factor"][:: network.rows + 1, 0] = 1.0
    weights["neural.viscous"] += faint * np.eye(n)
    weights["neural.dry"] += faint**2
    weights["neural.sharpness"] += np.sqrt(SETTINGS.neural_sharpness[0])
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

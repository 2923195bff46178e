"""The first weights of a Lagrangian network, and the ways in which it grows."""

from collections.abc import Callable
from dataclasses import replace
from math import prod

import numpy as np

from neuroenvs.arrays import Array, spread
from neuroenvs.data.windows import Windows
from neuroenvs.mechanics.network import Learned
from neuroenvs.mechanics.neural import LagrangianNetwork
from neuroenvs.spaces import Spec
from neuroenvs.training.settings import SETTINGS


def size(network: LagrangianNetwork) -> int:
    """The number of trained weights."""
    return sum(map(prod, network.layers().values()))


def smallest(spec: Spec) -> LagrangianNetwork:
    """The network that a fit starts with. It is periodic in every angle."""
    n = spec.coordinates
    lengths = tuple(i for i in range(n) if i not in spec.angles)
    hidden, rows = SETTINGS.neural_hidden[0], SETTINGS.neural_rows * n
    return LagrangianNetwork(n, spec.held, spec.angles, lengths, hidden, rows)


def _with_drag(network: LagrangianNetwork) -> LagrangianNetwork:
    step, most = (count * network.coordinates for count in SETTINGS.neural_drags)
    return replace(_wider(network), drags=min(network.drags + step, most))


def _wider(network: LagrangianNetwork) -> LagrangianNetwork:
    _, step, most = SETTINGS.neural_hidden
    return replace(network, hidden=min(network.hidden + step, most))


def _aperiodic(network: LagrangianNetwork) -> LagrangianNetwork:
    """With the angles as features too, which a spring on a joint needs."""
    return replace(network, plain=tuple(dict.fromkeys(network.plain + network.angles)))


def _steered(network: LagrangianNetwork) -> LagrangianNetwork:
    return replace(network, steered=bool(network.held))


GROWTH: tuple[Callable[[LagrangianNetwork], LagrangianNetwork], ...] = (
    _aperiodic,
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
    signals = np.append(np.arange(old.features), network.features + np.arange(old.hidden))
    for name in old.layers():
        known, blocks = small.weights[name], network.coordinates + 1 if "levers" in name else 1
        if name == "neural.potential":
            weights[name][signals] = known
        elif known.ndim == 1:
            weights[name][: len(known)] = known
        else:
            rows = weights[name].reshape(blocks, -1, weights[name].shape[1])
            rows = rows[:, : len(known) // blocks]
            columns = signals if known.shape[1] == len(signals) else np.arange(known.shape[1])
            rows[:] = 0
            rows[..., columns] = known.reshape(blocks, -1, known.shape[1])
    return Learned(network, weights)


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
    return weights


def _level(rows: Array) -> Array:
    """The RMS value of each column, or 1 for one of zeros."""
    levels = np.sqrt(np.square(rows).mean(axis=0))
    return np.where(levels > 0, levels, 1.0)

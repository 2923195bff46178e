"""The weights of a network as one vector."""

from collections.abc import Mapping, Sequence

import numpy as np

from neuroenvs.arrays import Array


def flattened(weights: Mapping[str, Array], names: Sequence[str]) -> Array:
    """The named weights, end to end."""
    return np.concatenate([np.ravel(weights[name]) for name in names])


def with_change(
    weights: Mapping[str, Array], names: Sequence[str], change: Array
) -> dict[str, Array]:
    """The weights, with a change that is laid out as `flattened` added to the named ones."""
    parts = np.split(change, np.cumsum([np.size(weights[name]) for name in names])[:-1])
    moved = zip(names, parts, strict=True)
    return {**weights, **{k: weights[k] + part.reshape(np.shape(weights[k])) for k, part in moved}}

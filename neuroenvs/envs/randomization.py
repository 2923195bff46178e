"""Parameters that differ from env to env, and from episode to episode."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from neuroenvs import arrays
from neuroenvs.arrays import Array
from neuroenvs.models.model import Model
from neuroenvs.models.parameters import Parameter
from neuroenvs.twins.twin import Twin

_POOL = 1024
_BLEND = 0.02
"""A draw from the posterior is one of a pool, moved by up to this share of the way to another. So
no two are alike, and each could be built, without a check at every reset."""


class Randomization:
    """Draws of a model's parameters.

    Attributes:
        nominal: The values of its `parameters`.
        names: Those of its equation's arrays that a draw changes.
        draws: How many uniform random numbers one takes.
    """

    def __init__(self, model: Any, randomize: Any) -> None:
        self._model, self.nominal = model, np.array([*model.parameters.values()])
        self._pool = None if isinstance(randomize, Mapping) else _pool(model)
        self._ranges, self._powers = _factors(model, randomize if self._pool is None else {})
        self.draws = len(self._powers) if self._pool is None else 3
        ends = np.repeat([[0.13], [0.71]], self.draws, axis=1) + np.linspace(0, 0.2, self.draws)
        tried = self._values(ends) if self._pool is None else self._pool
        places, probes = model.entries(np.vstack([self.nominal, tried]))
        changed = places[np.ptp(probes, axis=0) > 0]
        self.names = [name for name, own in model.places.items() if np.isin(own, changed).any()]

    def drawn(self, draws: Array) -> tuple[Array, dict[str, Array]]:
        """From rows of uniform draws, the parameters' values and the arrays (B, ...) with them."""
        values, model, found = self._values(draws), self._model, {}
        places, entries = model.entries(values)
        for name in self.names:
            own = model.places[name]
            rows, inside = np.tile(model.vector[own.ravel()], (len(draws), 1)), np.isin(places, own)
            rows[:, places[inside] - own.flat[0]] = entries[:, inside]
            found[name] = rows.reshape(-1, *own.shape)
        return values, found

    def _values(self, draws: Array) -> Array:
        if self._pool is not None:
            first, second = self._pool[(draws[:, :2].T * len(self._pool)).astype(int)]
            return first + _BLEND * draws[:, 2:] * (second - first)
        factors = self._ranges[:, 0] + draws * (self._ranges[:, 1] - self._ranges[:, 0])
        values = np.tile(self.nominal, (len(draws), 1))
        for own, powers in zip(factors.T, self._powers, strict=True):
            values[:, powers != 0] *= own[:, None] ** powers[powers != 0]
        return values


@functools.lru_cache(4)
def _pool(model: Model) -> Array:
    if not isinstance(model, Twin):
        raise ValueError(
            "randomize=True draws from a twin's posterior, and a true system has none: give "
            f"factors by name, such as randomize={{{_kinds(model)[0]!r}: (0.8, 1.2)}}"
        )
    try:
        return np.column_stack([*model.sample_parameters(_POOL, widened=True).values()])
    except ValueError as error:
        raise ValueError(f"randomize=True cannot be used, as {error}") from None


def _kinds(model: Model) -> list[str]:
    return [*dict.fromkeys(parameter.kind for parameter in model.declared)] or ["none"]


def _factors(model: Model, wanted: Mapping[str, Any]) -> tuple[Array, Array]:
    """The range (D, 2) of each factor, and its power (D, ·) in each parameter."""
    values, chosen = model.parameters, dict[Parameter, Array]()
    for name in sorted(wanted, key=lambda name: name in values):  # A full name overrides its kind.
        if not (own := [p for p in model.declared if name in (p.name, p.kind)]):
            raise ValueError(
                f"randomize has no parameter {name!r}: the kinds are {', '.join(_kinds(model))}, "
                f"and the names are {', '.join(values) or 'none'}"
            )
        ends = arrays.vector(f"randomize[{name!r}], its least and most factor,", wanted[name], 2)
        if ends[0] > ends[1]:
            raise ValueError(f"randomize[{name!r}] must have its least factor first, got {ends}")
        for p in own:
            reached = ends * values[p.name]
            vanishes = (p.carries or p.kind == "mass") and ends[0] <= 0
            if vanishes or reached.min() < p.low or reached.max() > p.high:
                raise ValueError(
                    f"randomize[{name!r}] takes {p.name} from {reached[0]:.4g} to "
                    f"{reached[1]:.4g}, and its bounds are {p.low:g} and {p.high:g}"
                    + ", with no 0"
                    * bool(vanishes)
                )
        chosen |= dict.fromkeys(own, ends)
    powers = [[dict([(p.name, 1), *p.carries]).get(name, 0) for name in values] for p in chosen]
    shape = len(chosen), len(values)
    return np.reshape([*chosen.values()], (-1, 2)), np.reshape(powers, shape)

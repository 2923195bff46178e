"""Enlarging and limiting a state-space model without changing what it predicts for its data."""

from dataclasses import replace

import numpy as np

from neuroenvs.arrays import Array, spread
from neuroenvs.data.windows import MEMORY
from neuroenvs.identification.settings import SETTINGS
from neuroenvs.identification.state_space.subspace import hidden_limits
from neuroenvs.mechanics.network import Learned
from neuroenvs.twins.state_space import StateSpaceTwin

_LEVEL = 1e-4  # Of an output's range. Values that are this near are the same.


def rescaled(twin: StateSpaceTwin, states: Array, changes: Array) -> StateSpaceTwin:
    """A linear twin in the scale of its own run, which the prior on a network's weights assumes.

    The rows of `states` and `changes` hold the measured and the hidden entries.
    """
    spec, old = twin.spec, _short(twin)
    places = len(spec.angles) + np.array(
        [*range(spec.bare), *np.arange(spec.latent) + spec.bare + spec.held], int
    )
    new = {name: weights.copy() for name, weights in old.items()}
    new["centre"][places], new["spread"][places] = states.mean(axis=0), spread(states)
    new["output_spread"] = spread(changes)
    factors, slopes = old["output_spread"] / new["output_spread"], old["weights0"] / old["spread"]
    new["weights0"] = factors[:, None] * slopes * new["spread"]
    new["bias0"] = factors * (old["bias0"] + slopes @ (new["centre"] - old["centre"]))
    units = spread(states)[spec.bare :]
    for name in ("centre", "spread"):
        new[name][places[spec.bare :]] /= units
        new[f"output_{name}"][spec.bare :] /= units
    return replace(twin, network=Learned(twin.network.architecture, _long(new)))


def with_more_units(twin: StateSpaceTwin, rng: np.random.Generator) -> StateSpaceTwin:
    """With twice the units, or with the first ones. The new ones have no effect yet."""
    form, weights = twin.network.architecture, _short(twin)
    added, (order, size) = twin.units or SETTINGS.state_units[0], _linear_shape(twin)
    if not twin.units:
        weights |= {"bypass": weights["weights0"], "bias1": weights["bias0"]}
        weights |= {"weights0": np.zeros((0, size)), "bias0": np.zeros(0)}
        weights["weights1"] = np.zeros((order, 0))
    rows = rng.normal(0, size**-0.5, (added, size))
    weights["weights0"] = np.vstack([weights["weights0"], rows])
    weights["bias0"] = np.append(weights["bias0"], rng.uniform(-1, 1, added))
    weights["weights1"] = np.pad(weights["weights1"], ((0, 0), (0, added)))
    widths = form.widths[0], twin.units + added, order
    form = replace(form, widths=widths, activation="pseudo-Huber", bypass=True)
    return replace(twin, network=Learned(form, _long(weights)))


def with_more_state(twin: StateSpaceTwin, rng: np.random.Generator) -> StateSpaceTwin:
    """With one more hidden entry, a lag of a random mix of the inputs, which has no effect yet."""
    form, weights, spec = twin.network.architecture, _short(twin), twin.spec
    place, size = form.widths[0], _linear_shape(twin)[1]
    drive = np.insert(rng.normal(0, size**-0.5, size), place, -1.0)
    for name in ("bypass", "weights0"):
        weights[name] = np.insert(weights[name], place, 0.0, axis=1)
    weights["bypass"] = np.vstack([weights["bypass"], drive])
    weights["weights1"] = np.pad(weights["weights1"], ((0, 1), (0, 0)))
    weights["centre"] = np.insert(weights["centre"], place, 0.0)
    weights["spread"] = np.insert(weights["spread"], place, 1.0)
    rate = SETTINGS.new_state_rate
    for name, value in (("bias1", 0.0), ("output_centre", 0.0), ("output_spread", rate)):
        weights[name] = np.append(weights[name], value)
    form = replace(form, widths=(place + 1, twin.units, form.widths[-1] + 1))
    return replace(
        twin,
        spec=replace(spec, states=spec.states + 1, latent=spec.latent + 1),
        network=Learned(form, _long(weights)),
        limits=np.hstack([twin.limits, hidden_limits(1)]),
        guess=np.vstack([twin.guess, np.eye(1, spec.bare + 2, spec.bare + 1)]),
    )


def with_past_actions(twin: StateSpaceTwin, _: np.random.Generator) -> StateSpaceTwin:
    """With as many past actions as a twin can hold, of which the new ones have no effect yet."""
    form, weights, spec = twin.network.architecture, _short(twin), twin.spec
    added, first = MEMORY * spec.actions - spec.past, len(spec.angles) + spec.bare
    places = [first + spec.held] * added
    for name in ("bypass", "weights0"):
        weights[name] = np.insert(weights[name], places, 0.0, axis=1)
    for name in ("centre", "spread"):
        own = weights[name][first : first + spec.actions]
        weights[name] = np.insert(weights[name], places, np.resize(own, added))
    form = replace(form, widths=(form.widths[0] + added, *form.widths[1:]))
    spec = replace(spec, states=spec.states + added, past=spec.past + added)
    return replace(twin, spec=spec, network=Learned(form, _long(weights)))


def with_stops(twin: StateSpaceTwin, outputs: Array) -> StateSpaceTwin:
    """With a limit at each extreme value on which the recorded outputs dwell more than once."""
    ends, limits = np.stack([outputs.min(axis=0), outputs.max(axis=0)]), twin.limits.copy()
    at_end = np.abs(outputs[:, None] - ends) <= _LEVEL * (ends[1] - ends[0])
    arrivals = (at_end[1:] & ~at_end[:-1]).sum(axis=0)
    stops = (at_end.mean(axis=0) > SETTINGS.plateau) & (arrivals > 1)
    np.copyto(limits[:, : outputs.shape[1]], ends, where=stops)
    return replace(twin, limits=limits) if stops.any() else twin


def confined(twin: StateSpaceTwin, states: Array) -> StateSpaceTwin:
    """With no limit far past these rows of the measured and the hidden entries."""
    ends = np.stack([states.min(axis=0), states.max(axis=0)])
    ends += np.outer([-1, 1], SETTINGS.network_room * (ends[1] - ends[0]))
    ends[:, list(twin.spec.angles)] = twin.limits[:, list(twin.spec.angles)]
    return replace(twin, limits=np.clip(ends, *twin.limits))


def _linear_shape(twin: StateSpaceTwin) -> tuple[int, int]:
    return twin.limits.shape[1], len(twin.network.weights["network.centre"])


def _short(twin: StateSpaceTwin) -> dict[str, Array]:
    return {name.removeprefix("network."): w for name, w in twin.network.weights.items()}


def _long(weights: dict[str, Array]) -> dict[str, Array]:
    return {f"network.{name}": value for name, value in weights.items()}

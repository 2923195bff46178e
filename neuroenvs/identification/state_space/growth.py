"""Enlarging and limiting a state-space model without changing what it predicts for its data."""

from dataclasses import replace

import numpy as np

from neuroenvs.arrays import Array, spread
from neuroenvs.data.windows import MEMORY
from neuroenvs.identification.state_space.subspace import hidden_limits
from neuroenvs.models.bodies.state_space import Recurrence
from neuroenvs.models.perceptron import prefixed, scoped
from neuroenvs.twins.twin import Twin

_PLATEAU = 0.02  # The share of rows at an output's extreme value that makes it a limit.
_NETWORK_ROOM = 0.5  # Ranges of the data past which an entry with a network cannot go.
STATE_UNITS = (8, 32)  # The first number of units, and the largest.
_NEW_STATE_RATE = 0.2  # In a step, of the lag that a new hidden entry starts as.
_LEVEL = 1e-4  # Of an output's range. Values that are this near are the same.


def rescaled(twin: Twin[Recurrence], states: Array, changes: Array) -> Twin[Recurrence]:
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
    factors, gains = old["output_spread"] / new["output_spread"], old["weights0"] / old["spread"]
    new["weights0"] = factors[:, None] * gains * new["spread"]
    new["bias0"] = factors * (old["bias0"] + gains @ (new["centre"] - old["centre"]))
    units = spread(states)[spec.bare :]
    for name in ("centre", "spread"):
        new[name][places[spec.bare :]] /= units
        new[f"output_{name}"][spec.bare :] /= units
    return replace(twin, body=_filled(twin.body, new))


def with_more_units(twin: Twin[Recurrence], rng: np.random.Generator) -> Twin[Recurrence]:
    """With twice the units, or with the first ones. The new ones have no effect yet."""
    form, weights = twin.body, _short(twin)
    added, (order, size) = twin.body.units or STATE_UNITS[0], _linear_shape(twin)
    if not twin.body.units:
        weights |= {"bypass": weights["weights0"], "bias1": weights["bias0"]}
        weights |= {"weights0": np.zeros((0, size)), "bias0": np.zeros(0)}
        weights["weights1"] = np.zeros((order, 0))
    rows = rng.normal(0, size**-0.5, (added, size))
    weights["weights0"] = np.vstack([weights["weights0"], rows])
    weights["bias0"] = np.append(weights["bias0"], rng.uniform(-1, 1, added))
    weights["weights1"] = np.pad(weights["weights1"], ((0, 0), (0, added)))
    widths = form.widths[0], twin.body.units + added, order
    form = replace(form, widths=widths, activation="pseudo-Huber", bypass=True)
    return replace(twin, body=_filled(form, weights))


def with_more_state(twin: Twin[Recurrence], rng: np.random.Generator) -> Twin[Recurrence]:
    """With one more hidden entry, a lag of a random mix of the inputs, which has no effect yet."""
    form, weights, spec = twin.body, _short(twin), twin.spec
    place, size = form.widths[0], _linear_shape(twin)[1]
    drive = np.insert(rng.normal(0, size**-0.5, size), place, -1.0)
    for name in ("bypass", "weights0"):
        weights[name] = np.insert(weights[name], place, 0.0, axis=1)
    weights["bypass"] = np.vstack([weights["bypass"], drive])
    weights["weights1"] = np.pad(weights["weights1"], ((0, 1), (0, 0)))
    weights["centre"] = np.insert(weights["centre"], place, 0.0)
    weights["spread"] = np.insert(weights["spread"], place, 1.0)
    rate = _NEW_STATE_RATE
    for name, value in (("bias1", 0.0), ("output_centre", 0.0), ("output_spread", rate)):
        weights[name] = np.append(weights[name], value)
    form = replace(form, widths=(place + 1, twin.body.units, form.widths[-1] + 1))
    body = _filled(form, weights).within(np.hstack([twin.body.limits, hidden_limits(1)]))
    spec = replace(spec, states=spec.states + 1, latent=spec.latent + 1)
    guess = np.pad(body["guess.weights"], ((0, 1), (0, 0)))
    rest = np.append(body["guess.bias"], 0.0), np.append(body["guess.deviation"], 1.0)
    return replace(twin, spec=spec, body=body.guessing(guess, *rest))


def with_past_actions(twin: Twin[Recurrence], _: np.random.Generator) -> Twin[Recurrence]:
    """With as many past actions as a twin can hold, of which the new ones have no effect yet."""
    form, weights, spec = twin.body, _short(twin), twin.spec
    added, first = MEMORY * spec.actions - spec.past, len(spec.angles) + spec.bare
    places = [first + spec.held] * added
    for name in ("bypass", "weights0"):
        weights[name] = np.insert(weights[name], places, 0.0, axis=1)
    for name in ("centre", "spread"):
        own = weights[name][first : first + spec.actions]
        weights[name] = np.insert(weights[name], places, np.resize(own, added))
    form = replace(form, widths=(form.widths[0] + added, *form.widths[1:]))
    spec = replace(spec, states=spec.states + added, past=spec.past + added)
    return replace(twin, spec=spec, body=_filled(form, weights))


def with_stops(twin: Twin[Recurrence], outputs: Array) -> Twin[Recurrence]:
    """With a limit at each extreme value on which the recorded outputs dwell more than once."""
    ends, limits = np.stack([outputs.min(axis=0), outputs.max(axis=0)]), twin.body.limits.copy()
    at_end = np.abs(outputs[:, None] - ends) <= _LEVEL * (ends[1] - ends[0])
    arrivals = (at_end[1:] & ~at_end[:-1]).sum(axis=0)
    stops = (at_end.mean(axis=0) > _PLATEAU) & (arrivals > 1)
    np.copyto(limits[:, : outputs.shape[1]], ends, where=stops)
    return replace(twin, body=twin.body.within(limits)) if stops.any() else twin


def confined(twin: Twin[Recurrence], states: Array) -> Twin[Recurrence]:
    """With no limit far past these rows of the measured and the hidden entries."""
    ends = np.stack([states.min(axis=0), states.max(axis=0)])
    ends += np.outer([-1, 1], _NETWORK_ROOM * (ends[1] - ends[0]))
    ends[:, list(twin.spec.angles)] = twin.body.limits[:, list(twin.spec.angles)]
    return replace(twin, body=twin.body.within(np.clip(ends, *twin.body.limits)))


def _linear_shape(twin: Twin[Recurrence]) -> tuple[int, int]:
    return twin.body.order, len(twin.body.values["network.centre"])


def _short(twin: Twin[Recurrence]) -> dict[str, Array]:
    return scoped(twin.body.values, "network")


def _filled(form: Recurrence, weights: dict[str, Array]) -> Recurrence:
    return form.changed(**prefixed(weights, "network"))

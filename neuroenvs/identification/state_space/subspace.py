"""First linear models, by subspace identification.

The method is N4SID (Van Overschee and De Moor, "N4SID: subspace algorithms for the identification
of combined deterministic-stochastic systems"): the state is what the past says about the future.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from neuroenvs.arrays import Array, spread
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.data.windows import MEMORY, Windows
from neuroenvs.models.bodies.state_space import Recurrence
from neuroenvs.spaces import Spec
from neuroenvs.twins.card import Card
from neuroenvs.twins.twin import Twin

_HANKEL_LAGS = 20  # Steps of the past and of the future, in subspace identification.
_HANKEL_ROWS = 6000
_NO_EFFECT = 0.02  # Of its largest early effect. An action that has less is still late.
_STATE_ROOM = 10.0  # Ranges of the data past which an entry cannot go.


def regression(columns: Array, values: Array) -> Array:
    """The least-squares weights (outputs, columns + 1), of which the last are constants."""
    centre, scale = columns.mean(axis=0), spread(columns)
    weights = np.linalg.lstsq((columns - centre) / scale, values - values.mean(axis=0), 1e-9)[0]
    weights = weights.T / scale
    return np.column_stack([weights, values.mean(axis=0) - weights @ centre])


def fitted_by(columns: Array, values: Array) -> Array:
    """The part of the values that a `regression` explains."""
    weights = regression(columns, values)
    return columns @ weights[:, :-1].T + weights[:, -1]


@dataclass(frozen=True, eq=False)
class Subspace:
    """Data whose states are the measured outputs alone."""

    data: Trajectories

    @cached_property
    def lags(self) -> int:
        """The steps in the past, and in the future."""
        lengths = [len(u) for u in self.data.actions]
        usual, width = np.median(np.repeat(lengths, lengths)), sum(self._sizes)
        return int(np.clip(min(usual / 4, self.data.steps / (8 * width)), 2, _HANKEL_LAGS))

    @property
    def _sizes(self) -> tuple[int, int]:
        return self.data.states[0].shape[1], self.data.actions[0].shape[1]

    @cached_property
    def _windows(self) -> Windows:
        length = 2 * self.lags + 1
        return Windows.of(self.data, length, 1, whole=True).at_most(_HANKEL_ROWS * length)

    def _rows(self, first: int, count: int) -> tuple[Array, Array]:
        """From a step of each window on, some actions and the outputs that followed them."""
        windows = self._windows
        parts = windows.actions[:, first:], windows.states[:, first + 1 :]
        u, y = (part[:, :count].reshape(len(windows), -1) for part in parts)
        return u, y

    @cached_property
    def _states(self) -> tuple[Array, Array]:
        """The states in the middle of each window and a step later, the strongest entry first."""
        past, later = (np.hstack(self._rows(first, self.lags)) for first in (0, 1))
        actions, future = (
            self._rows(self.lags, self.lags)[0],
            self._rows(self.lags - 1, self.lags)[1],
        )
        weights = regression(np.hstack([past, actions]), future / spread(future))[
            :, : past.shape[1]
        ]
        axes = np.linalg.svd((past - past.mean(axis=0)) @ weights.T, full_matrices=False)[2]
        return past @ (axes @ weights).T, later @ (axes @ weights).T

    @cached_property
    def delay(self) -> int:
        """The steps for which an action has no clear effect, for the action that is slowest."""
        windows, found = self._windows, [0]
        past = np.hstack(self._rows(0, self.lags))
        reach = min(MEMORY + 1, self.lags)
        actions, future = self._rows(self.lags, reach)[0], windows.states[:, self.lags + reach]
        columns = np.hstack([actions, past])
        noise = spread(future - fitted_by(columns, future))
        effects = regression(columns, future / noise)[:, : actions.shape[1]] * spread(actions)
        responses = np.abs(effects.reshape(len(noise), reach, -1)[:, ::-1].cumsum(axis=1)).max(0)
        for response in responses.T:
            found.append(int(np.argmax(response > _NO_EFFECT * response.max())))
        return max(found)

    def twin(self, spec: Spec, latent: int, delay: int) -> Twin[Recurrence]:
        """The linear model with this many hidden entries, and past actions in its state."""
        (seen, m), windows = self._sizes, self._windows
        before, after = (x[:, : seen + latent] for x in self._states)
        centre, scale = before.mean(axis=0), spread(before)
        before, after = (before - centre) / scale, (after - centre) / scale
        readout = regression(before, windows.states[:, self.lags])
        rest = np.linalg.svd(readout[:, :-1] / spread(windows.states[:, 0])[:, None])[2][seen:]
        before, after = (
            np.hstack([x @ readout[:, :-1].T + readout[:, -1], x @ rest.T]) for x in (before, after)
        )
        held = windows.held[:, self.lags, : m * (delay + 1)]
        y, hidden = np.split(before, [seen], axis=1)
        spec = replace(spec, states=seen + m * delay + latent, latent=latent, past=m * delay)
        return _linear(self.data, spec, np.hstack([y, held, hidden]), after - before)


def one_step_twin(data: Trajectories, spec: Spec) -> Twin[Recurrence]:
    """The least-squares line from a state and an action to the next state."""
    spec = Spec(spec.bare, spec.actions, spec.dt, spec.coordinates, spec.angles)
    before, actions, after = data.transitions()
    return _linear(data, spec, np.hstack([before, actions]), after - before)


def _linear(data: Trajectories, spec: Spec, rows: Array, changes: Array) -> Twin[Recurrence]:
    """From rows of the measured entries, the held actions and the hidden entries."""
    angles, rng = list(spec.angles), np.random.default_rng(0)
    inputs, columns = (
        np.hstack([rows[:, angles], rows]),
        slice(len(angles), len(angles) + len(rows.T)),
    )
    network = Recurrence.untrained(inputs, changes, (), rng, angles=tuple(range(len(angles))))
    weights, gains = dict(network.values), regression(rows, changes)[:, :-1]
    weights["network.weights0"] = np.zeros_like(weights["network.weights0"])
    weights["network.weights0"][:, columns] = (
        gains * weights["network.spread"][columns] / weights["network.output_spread"][:, None]
    )
    return stabilised(spanning(data, spec, replace(network, values=weights)))


def spanning(data: Trajectories, spec: Spec, network: Recurrence) -> Twin[Recurrence]:
    """A twin of the data's outputs with room around them, and no guess at its hidden entries."""
    recorded = np.concatenate(data.states)
    ends = np.stack([recorded.min(axis=0), recorded.max(axis=0)])
    room = np.outer([-1, 1], _STATE_ROOM * (ends[1] - ends[0]))
    limits = np.hstack([ends + room, hidden_limits(spec.latent)])
    body = replace(
        network, derived=False, levelled=False, values={k: network[k] for k in network.layers()}
    )
    body = body.within(limits).guessing(np.zeros((spec.latent, spec.bare)))
    return Twin(spec, body, card=Card(state_range=ends))


def hidden_limits(latent: int) -> Array:
    """The lows and highs of hidden entries, whose spread is about 1."""
    return np.outer([-1, 1], np.full(latent, 4 * _STATE_ROOM))


def stabilised(twin: Twin[Recurrence]) -> Twin[Recurrence]:
    """A linear twin, with no pole outside the unit circle."""
    spec, weights, order = twin.spec, twin.body.values, twin.body.order
    name = "network.weights0"
    state = len(spec.angles) + np.delete(
        np.arange(order + spec.held), np.s_[spec.bare : spec.bare + spec.held]
    )
    scales = weights["network.output_spread"][:, None] / weights["network.spread"][state]
    poles, modes = np.linalg.eig(np.eye(order) + scales * weights[name][:, state])
    if np.abs(poles).max() <= 1:
        return twin
    linear, poles = weights[name].copy(), poles / np.maximum(np.abs(poles), 1)
    linear[:, state] = (modes * (poles - 1) @ np.linalg.pinv(modes)).real / scales
    return replace(twin, body=twin.body.changed(**{name: linear}))

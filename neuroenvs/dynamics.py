"""The one interface of true systems and twins.

Symbols: n state entries, m actions, k signals, B rows, T steps. Units are physical throughout.
"""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numba
import numpy as np
from numpy.typing import ArrayLike

from neuroenvs.arrays import Array, finite
from neuroenvs.compiled import batch

_ROUGH_TOLERANCE = 1e-3  # Of the integrator. Most steps then take one substep.


@dataclass(frozen=True)
class Spec:
    """The sizes and meaning of a system's state.

    Attributes:
        states: n. A mechanical state is the positions, the velocities, then any past actions.
        actions: m, which may be 0.
        dt: Seconds for which one action is held.
        coordinates: The number of positions, or 0 if the state is not mechanical.
        angles: The indices of the state entries that are angles.
        signals: k, the outputs of a step that are not state, such as a flag for each contact.
    """

    states: int
    actions: int
    dt: float
    coordinates: int = 0
    angles: tuple[int, ...] = ()
    signals: int = 0

    @property
    def bare(self) -> int:
        """The size of a state without its past actions."""
        return 2 * self.coordinates or self.states

    def complete(self, x: Array, past: Array | None = None) -> Array:
        """States (..., n), from bare ones and the action (..., m) held before them (default 0)."""
        missing = self.states - x.shape[-1]
        if not missing:
            return x
        past = np.zeros((*x.shape[:-1], self.actions)) if past is None else past
        return np.concatenate([x, np.tile(past, missing // self.actions)], axis=-1)


class Dynamics(ABC):
    """A stateless map from a state and an action to the next state.

    `step`, `rollout` and `linearize` check their arguments and take any leading batch shape.
    `simulate`, `track` and `differentiate` are the unchecked forms for environments and planners.
    A subclass sets `spec` and defines `simulate`; the other two have general fallbacks.
    """

    spec: Spec

    @property
    def dt(self) -> float:
        """Seconds in one step."""
        return self.spec.dt

    def step(self, x: ArrayLike, u: ArrayLike) -> Array:
        """The state (..., n) one step after x (..., n) under the action u (..., m)."""
        starts, actions, shape = self._rows("x", x, "u", u, axes=1)
        states = self._states_after(starts, actions[:, None])
        return np.ascontiguousarray(states).reshape(*shape, self.spec.states)

    def rollout(self, x0: ArrayLike, us: ArrayLike) -> Array:
        """The states (..., T + 1, n) from x0 (..., n) on, under the actions us (..., T, m)."""
        starts, actions, shape = self._rows("x0", x0, "us", us, axes=2)
        states = np.concatenate([starts[:, None], self._states_after(starts, actions)], axis=1)
        return states.reshape(*shape, *states.shape[1:])

    def linearize(self, x: ArrayLike, u: ArrayLike) -> tuple[Array, Array]:
        """The derivatives of `step`: A (..., n, n) by the state and B (..., n, m) by the action."""
        states, actions, shape = self._rows("x", x, "u", u, axes=1)
        n, m = self.spec.states, self.spec.actions
        jacobians = self.differentiate(states, actions)[:, :n].reshape(*shape, n, n + m)
        return jacobians[..., :n].copy(), jacobians[..., n:].copy()

    @abstractmethod
    def simulate(self, starts: Array, actions: Array, out: Array) -> None:
        """Fill out (B, T, n + k) with the states and signals after each of actions (B, T, m)."""

    def simulator(self) -> Callable[[Array, Array, Array], None]:
        """`simulate` in a form that may be quicker to call, for C-ordered float64 arrays alone."""
        return self.simulate

    def outputs(self, starts: Array, actions: Array) -> Array:
        """What `simulate` gives, in a new array."""
        out = np.empty((*actions.shape[:2], self.spec.states + self.spec.signals))
        self.simulate(np.ascontiguousarray(starts), np.ascontiguousarray(actions), out)
        return out

    def track(
        self, nominal: Array, gains: Array, bounds: Array, actions: Array, out: Array
    ) -> None:
        """Simulate under linear feedback, as `neuroenvs.compiled.batch.track` describes."""
        x = np.tile(nominal[0], (len(actions), 1))
        for t, gain in enumerate(gains):
            actions[:, t] = np.clip(actions[:, t] + (x - nominal[t]) @ gain.T, *bounds[:, t])
            out[:, t] = self.outputs(x, actions[:, t : t + 1])[:, 0]
            x = out[:, t, : self.spec.states]

    def differentiate(self, states: Array, actions: Array, rough: bool = False) -> Array:
        """The Jacobians (B, n + k, n + m) of one step. This fallback takes central differences.

        `rough` allows errors of about a percent where that is quicker, which suits a planner.
        """
        n, size, delta = self.spec.states, self.spec.states + self.spec.actions, 1e-6
        shifts = delta * np.stack([np.eye(size), -np.eye(size)])
        points = (np.hstack([states, actions])[:, None, None] + shifts).reshape(-1, size)
        outputs = self.outputs(points[:, :n], points[:, None, n:])
        outputs = outputs.reshape(len(states), 2, size, n + self.spec.signals)
        return (outputs[:, 0] - outputs[:, 1]).swapaxes(1, 2) / (2 * delta)

    def _states_after(self, starts: Array, actions: Array) -> Array:
        states = self.outputs(starts, actions)[..., : self.spec.states]
        lost = np.logical_or.accumulate(~np.isfinite(states).all(axis=2), axis=1)
        if lost.any():
            message = f"the dynamics diverged in {lost[:, -1].sum()} row(s), which are set to inf"
            warnings.warn(message, RuntimeWarning, stacklevel=3)
            states[lost] = np.inf
        return states

    def _rows(
        self, x_name: str, x: ArrayLike, u_name: str, u: ArrayLike, axes: int
    ) -> tuple[Array, Array, tuple[int, ...]]:
        """Check states and actions, and flatten their common batch shape, which is returned too."""
        spec, states, actions = self.spec, finite(x_name, x), finite(u_name, u)
        if states.shape[-1:] not in ((spec.states,), (spec.bare,)):
            raise ValueError(f"{x_name} must have shape (..., {spec.bare}), got {states.shape}")
        if actions.ndim < axes or actions.shape[-1] != spec.actions:
            wanted = f"(..., {'T, ' * (axes - 1)}{spec.actions})"
            raise ValueError(f"{u_name} must have shape {wanted}, got {actions.shape}")
        try:
            shape = np.broadcast_shapes(states.shape[:-1], actions.shape[:-axes])
        except ValueError:
            raise ValueError(
                f"the batch shapes of {x_name} {states.shape} and {u_name} {actions.shape} differ"
            ) from None
        states, actions = _flatten(states, shape, 1), _flatten(actions, shape, axes)
        first = actions if axes == 1 else actions[:, :1].sum(axis=1)
        return spec.complete(states, first), actions, shape


def _flatten(array: Array, shape: tuple[int, ...], axes: int) -> Array:
    trailing = array.shape[-axes:]
    if array.shape[:-axes] != shape:
        array = np.broadcast_to(array, shape + trailing).copy()
    return array.reshape(int(np.prod(shape)), *trailing)


class CompiledDynamics(Dynamics):
    """Dynamics whose step is the method `advance` of `self.kernel`, a model for the drivers."""

    kernel: Any

    def simulate(self, starts: Array, actions: Array, out: Array) -> None:
        batch.driver(batch.simulate, self.kernel.__class__)(self.kernel, starts, actions, out)

    def simulator(self) -> Callable[[Array, Array, Array], None]:
        # At every call, numba would take longer to work out the kernel's type than to step it.
        samples = self.kernel, np.empty((1, 1)), np.empty((1, 1, 1)), np.empty((1, 1, 1))
        driver: Any = batch.driver(batch.simulate, self.kernel.__class__)
        return partial(driver.compile(tuple(map(numba.typeof, samples))), self.kernel)

    def track(
        self, nominal: Array, gains: Array, bounds: Array, actions: Array, out: Array
    ) -> None:
        batch.driver(batch.track, self.kernel.__class__)(
            self.kernel, nominal, gains, bounds, actions, out
        )

    def differentiate(self, states: Array, actions: Array, rough: bool = False) -> Array:
        spec, kernel = self.spec, self.kernel
        if rough and getattr(kernel, "tolerance", np.inf) < _ROUGH_TOLERANCE:
            kernel = kernel._replace(tolerance=_ROUGH_TOLERANCE)
        out = np.empty((len(states), spec.states + spec.signals, spec.states + spec.actions))
        arrays = np.ascontiguousarray(states), np.ascontiguousarray(actions), out
        batch.driver(batch.differentiate, kernel.__class__)(kernel, *arrays)
        return out

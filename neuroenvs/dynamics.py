"""The one interface of true systems and twins.

Symbols: n state entries, m actions, k signals, B rows, T steps. Units are physical throughout.
"""

import copy
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from neuroenvs.arrays import Array, Flags, Integers, finite, unbounded
from neuroenvs.compiled import batch
from neuroenvs.compiled.devices import CPU, Device, chosen_device
from neuroenvs.spaces import BASE, POSE_NAMES, TWIST_NAMES, Spec
from neuroenvs.symbolic.equation import Equation, Layout, layout_of, places_of, vector_of
from neuroenvs.symbolic.kernel import WIDTH, Kernel, kernel
from neuroenvs.threads import cores, together

_ROUGH_TOLERANCE = 1e-3  # Of the integrator. Most steps then take one substep.
_LEAST_FOR_A_THREAD = 20_000  # Entries to fill.
_NUDGES = (1e-6, 1e-4)  # Of central differences, for first derivatives and for higher ones.


class Dynamics(ABC):
    """A stateless map from a state and an action to the next state, in physical units.

    True systems and twins are both of this class. A **bare state** is the positions and then the
    velocities, or else the measured entries. A **full state**, of n entries, goes on with any past
    actions and then any hidden entries. A bare state is always accepted, and stands for the best
    guess at the rest.

    `step`, `rollout` and `linearize` check their arguments and take any leading batch shape.
    `simulate`, `track` and `differentiate` are the unchecked forms for environments and planners.
    A subclass that sets `spec` and defines `simulate` works with the planners, `sample` and
    `as_torch`.

    Attributes:
        spec: The sizes of its state and its action, and its time step.
    """

    spec: Spec

    @property
    def dt(self) -> float:
        """Seconds in one step."""
        return self.spec.dt

    @cached_property
    def domain(self) -> Array:
        """The lows and highs (2, n) of the states that the model is known to hold for."""
        return unbounded(self.spec.states)

    @cached_property
    def stops(self) -> Array:
        """The lowest and the highest bare states (2, ·) that the machine allows."""
        return unbounded(self.spec.bare)

    @cached_property
    def action_limits(self) -> Array:
        """The lowest and the highest actions (2, m) that the machine allows."""
        return unbounded(self.spec.actions)

    @cached_property
    def implied_action_limits(self) -> Array:
        """The limits (2, m) that a twin's data sets on the actions, unless `min_action` is given.

        An action keeps its sign if it had only one, goes no lower than in the data if it went much
        further up than down, and stays in the data's range if it is a servo's target.
        """
        return unbounded(self.spec.actions)

    @cached_property
    def targeted(self) -> Flags:
        """Whether each action is a target for a position."""
        return np.ptp(self.idle(np.eye(self.spec.bare + 1, self.spec.bare)), axis=0) > 0

    def idle(self, x: Array) -> Array:
        """Return the neutral actions (..., m) at states x: 0, or for a servo its own place."""
        return np.zeros((*x.shape[:-1], self.spec.actions))

    def completed(self, x: Array) -> Array:
        """Full states, from bare ones that have been `idle`."""
        return x if x.shape[-1] == self.spec.states else self.spec.complete(x, self.idle(x))

    @property
    def known_angles(self) -> tuple[int, ...]:
        """The angles that are more than a guess, so that a whole turn is the same pose."""
        return self.spec.angles

    @property
    def levels(self) -> list[int]:
        """The latent entries that hold a run's level, such as its room's temperature."""
        return []

    @cached_property
    def wander(self) -> Array:
        """The variance of the process noise on each latent entry in a step."""
        return np.zeros(self.spec.latent)

    @cached_property
    def nonlinear_latents(self) -> Flags:
        """The latent entries that a filter may get wrong for good, as behind backlash."""
        return np.zeros(self.spec.latent, bool)

    @cached_property
    def action_range(self) -> Array | None:
        """The lows and highs (2, m) of the actions that the model was learned from, if it was."""
        return None

    @cached_property
    def vector(self) -> Array:
        """The numbers in the model's equations, as one vector."""
        return np.zeros(0)

    @cached_property
    def scales(self) -> Array | None:
        """The size of each entry of a bare state, for a twin of the user's own data."""
        return None

    @cached_property
    def state_names(self) -> list[str]:
        """Names for the entries of a bare state: a log's own, or else q1, …, v1, … or x1, …"""
        n = self.spec.coordinates
        if self.spec.free_base:
            joints = [[f"{x}{i + 1}" for i in range(n - BASE)] for x in "qv"]
            return [*POSE_NAMES, *joints[0], *TWIST_NAMES, *joints[1]]
        return [f"{x}{i + 1}" for x in ("qv" if n else "x") for i in range(n or self.spec.states)]

    @cached_property
    def action_names(self) -> list[str]:
        """Names for the actions: a log's own, or else u1, …"""
        return [f"u{j + 1}" for j in range(self.spec.actions)]

    def warn_if_unusable(self) -> None:  # noqa: B027
        """Warn the caller's caller, if this is a twin with that verdict."""

    def outside(self, states: Array) -> Flags:
        """Whether each of the states (B, n) is outside the `domain`."""
        return np.asarray(((states < self.domain[0]) | (states > self.domain[1])).any(axis=1))

    def step(self, x: ArrayLike, u: ArrayLike, *, dtype: Any = None, device: Any = "cpu") -> Array:
        """Return the full state (..., n) after one step.

        A row that diverges is set to inf, with a RuntimeWarning.

        Args:
            x: Bare or full states. A bare one's past actions are taken to equal `u`.
            u: The actions (..., m), which are held for `dt` seconds.
            dtype: "float64" or "float32". The default is float64 on the CPU, and float32 on a GPU.
            device: "cpu" or a CUDA device. The result is a NumPy array in either case.
        """
        starts, actions, shape = self._rows("x", x, "u", u, axes=1)
        states = self._states_after(starts, actions[:, None], chosen_device(device, dtype))
        return np.ascontiguousarray(states).reshape(*shape, self.spec.states)

    def rollout(
        self, x0: ArrayLike, us: ArrayLike, *, dtype: Any = None, device: Any = "cpu"
    ) -> Array:
        """Return the full states (..., T + 1, n) under a sequence of actions, the start first.

        Args:
            x0: Bare or full starts. A bare one's past actions are taken to equal the first action.
            us: The actions (..., T, m).
            dtype: As for `step`.
            device: As for `step`.
        """
        starts, actions, shape = self._rows("x0", x0, "us", us, axes=2)
        later = self._states_after(starts, actions, chosen_device(device, dtype))
        states = np.concatenate([starts[:, None], later], axis=1, dtype=later.dtype)
        return states.reshape(*shape, *states.shape[1:])

    def linearize(self, x: ArrayLike, u: ArrayLike) -> tuple[Array, Array]:
        """Return the Jacobians of `step`: A (..., n, n) by x, and B (..., n, m) by u.

        They include the shift of any impact's time. With a free base they are in the tangent space,
        which has one entry fewer: a rotation vector in the body's axes replaces the quaternion.
        """
        states, actions, shape = self._rows("x", x, "u", u, axes=1)
        n, space = self.spec.states, self.spec.space
        jacobians = self.differentiate(states, actions)[:, :n]
        if space.free_base:
            after = self.outputs(states, actions[:, None])[:, 0, :n]
            jacobians = space.in_tangents(jacobians, states, after)
        a, b = np.split(jacobians, [jacobians.shape[1]], axis=2)
        return a.reshape(*shape, *a.shape[1:]).copy(), b.reshape(*shape, *b.shape[1:]).copy()

    @abstractmethod
    def simulate(self, starts: Array, actions: Array, out: Array) -> None:
        """Fill out (B, T, n + k) with the states and signals after each of actions (B, T, m)."""

    def outputs(self, starts: Array, actions: Array, device: Device = CPU) -> Array:
        """What `simulate` gives, in a new array of the device's precision."""
        if device != CPU:
            raise ValueError("its step is Python code, so it runs only in float64 on the CPU")
        out = np.empty((*actions.shape[:2], self.spec.outputs))
        self.simulate(np.ascontiguousarray(starts), np.ascontiguousarray(actions), out)
        return out

    def track(
        self,
        start: Array,
        nominal: Array,
        gains: Array,
        bounds: Array,
        actions: Array,
        out: Array,
        *rates: Array,
    ) -> None:
        """Simulate under linear feedback, as `neuroenvs.compiled.batch.simulate` describes."""
        n = self.spec.states
        x = np.tile(np.append(start, nominal[0, n:]), (len(actions), 1))
        for t, gain in enumerate(gains):
            wanted = actions[:, t] + (x - nominal[t]) @ gain.T
            for rate in rates:
                wanted = np.clip(wanted, x[:, n:] - rate, x[:, n:] + rate)
            actions[:, t] = np.clip(wanted, *bounds[:, t])
            out[:, t] = self.outputs(x[:, :n], actions[:, t : t + 1])[:, 0]
            x = np.hstack([out[:, t, :n], actions[:, t]])[:, : x.shape[1]]

    def differentiate(self, states: Array, actions: Array, rough: bool = False) -> Array:
        """The Jacobians (B, n + k, n + m) of one step.

        `rough` allows errors of about a percent where that is quicker, which suits a planner.
        """
        return self.derivatives(states, actions, 1)

    def derivatives(self, states: Array, actions: Array, order: int) -> Array:
        """One step's outputs (B, n + k), with an axis of n + m for each order of derivative.

        This fallback takes central differences.
        """
        if not order:
            return self.outputs(states, actions[:, None])[:, 0]
        n, size, nudge = self.spec.states, self.spec.states + self.spec.actions, _NUDGES[order > 1]
        shifts = nudge * np.stack([np.eye(size), -np.eye(size)])
        points = (np.hstack([states, actions])[:, None, None] + shifts).reshape(-1, size)
        below = self.differentiate if order == 2 else partial(self.derivatives, order=order - 1)
        found = below(points[:, :n], points[:, n:])
        found = found.reshape(len(states), 2, size, *found.shape[1:])
        return np.moveaxis(found[:, 0] - found[:, 1], 1, -1) / (2 * nudge)

    def _states_after(self, starts: Array, actions: Array, device: Device) -> Array:
        states = self.outputs(starts, actions, device)[..., : self.spec.states]
        if not (good := np.isfinite(states)).all():
            lost = np.logical_or.accumulate(~good.all(axis=2), axis=1)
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
        states = spec.space.checked(x_name, states)
        states, actions = _flatten(states, shape, 1), _flatten(actions, shape, axes)
        first = actions if axes == 1 else actions[:, :1].sum(axis=1)
        return spec.complete(states, first), actions, shape


def _flatten(array: Array, shape: tuple[int, ...], axes: int) -> Array:
    trailing = array.shape[-axes:]
    if array.shape[:-axes] != shape:
        array = np.broadcast_to(array, shape + trailing).copy()
    return array.reshape(int(np.prod(shape)), *trailing)


@cache
def _directions(size: int, order: int) -> Array:
    return np.indices((size,) * order, float).reshape(order, -1).T.copy()


def _packed(*arrays: Array) -> list[Array]:
    return [np.ascontiguousarray(array, float) for array in arrays]


class SymbolicDynamics(Dynamics):
    """An `equation` with the `values` of its parameters filled in, run by generated kernels."""

    @property
    @abstractmethod
    def equation(self) -> Equation:
        """The structure of the step."""

    @property
    @abstractmethod
    def values(self) -> dict[str, Any]:
        """The equation's parameters by name, each a number or an array."""

    @cached_property
    def vector(self) -> Array:
        return vector_of(self.values)

    @cached_property
    def layout(self) -> Layout:
        """The names and shapes of the parts of `vector`."""
        return layout_of(self.values)

    @cached_property
    def places(self) -> dict[str, Integers]:
        """Where each entry of the `values` is in `vector`."""
        return places_of(self.layout)

    @property
    def current_values(self) -> dict[str, Array]:
        """The `vector` by name. It differs from `values` in a copy from `running_on`."""
        return {name: np.asarray(self.vector[own]) for name, own in self.places.items()}

    def running_on(self, places: Any, values: Any) -> Self:
        """A copy to simulate with, which has other values at some places in its `vector`."""
        other, parameters, rough = copy.copy(self), self.vector.copy(), self._rough.copy()
        parameters[places] = rough[places] = values
        vars(other).update(vector=parameters, _rough=rough, _kernels=self._kernels)
        return other

    def kernel(self, program: Any, *options: Any, width: int = WIDTH, order: int = 0) -> Kernel:
        """A program of `neuroenvs.compiled.batch`, for this equation."""
        if (key := (program, options, width, order)) not in self._kernels:
            recipe = self.equation, self.layout, *options
            self._kernels[key] = kernel(program, *recipe, width=width, order=order)
        return self._kernels[key]

    def simulate(self, starts: Array, actions: Array, out: Array) -> None:
        out[:] = self.outputs(starts, actions)

    def outputs(self, starts: Array, actions: Array, device: Device = CPU) -> Array:
        if device == CPU:
            out = np.empty((*actions.shape[:2], self.spec.outputs))
            run = self.kernel(batch.simulate, False, width=self._width(len(starts)))
            run(self.vector, *_packed(starts, actions), out)
            return out
        width = device.width(len(starts), self.equation)
        run = device.kernel(batch.simulate, self.equation, self.layout, False, width=width)
        out = device.allocator((*actions.shape[:2], self.spec.outputs))()
        run(*map(device.array, (self.vector, starts, actions)), out)
        return device.host(out)

    def track(
        self,
        start: Array,
        nominal: Array,
        gains: Array,
        bounds: Array,
        actions: Array,
        out: Array,
        *rates: Array,
    ) -> None:
        run = self.kernel(batch.simulate, True, bool(rates), width=self._width(len(actions)))
        starts = start[None].repeat(len(actions), axis=0)
        run(self.vector, starts, actions, out, *_packed(nominal[:-1], gains, bounds, *rates))

    def differentiate(self, states: Array, actions: Array, rough: bool = False) -> Array:
        return self._by_inputs(self._rough if rough else self.vector, states, actions, 1)

    def derivatives(self, states: Array, actions: Array, order: int) -> Array:
        if not order:
            return super().derivatives(states, actions, order)
        return self._by_inputs(self.vector, states, actions, order)

    def sensitivities(self, starts: Array, actions: Array, directions: ArrayLike) -> Array:
        """The derivatives (B, T, n + k, C) of rollouts, along C numbered `directions`.

        The numbers count through the start, an offset to all actions, and then `vector`.
        """
        run = self.kernel(batch.differentiate, True, order=1)
        starts, actions, along = _packed(starts, actions, np.reshape(directions, (-1, 1)))
        out = np.empty((*actions.shape[:2], self.spec.outputs, len(along)))
        in_threads(lambda i: run(self.vector, starts[i], actions[i], along, out[i]), out)
        return out

    def _by_inputs(self, parameters: Array, states: Array, actions: Array, order: int) -> Array:
        spec, run = self.spec, self.kernel(batch.differentiate, False, order=order)
        size = spec.states + spec.actions
        directions = _directions(size, order)
        out = np.empty((len(states), 1, spec.outputs, len(directions)))
        run(parameters, *_packed(states, actions[:, None], directions), out)
        return out.reshape(len(states), spec.outputs, *[size] * order)

    def _width(self, rows: int) -> int:
        return CPU.width(rows, self.equation)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_kernels"}

    @cached_property
    def _kernels(self) -> dict[Any, Kernel]:
        return {}

    @cached_property
    def _rough(self) -> Array:
        loose = {"tolerance": max(_ROUGH_TOLERANCE, self.values.get("tolerance", 0.0))}
        return vector_of({name: loose.get(name, value) for name, value in self.values.items()})


def in_threads(fill: Callable[[slice], None], out: Array) -> None:
    """Fill the rows of a large array on several cores. The result does not depend on how many."""
    count = max(1, min(cores(), len(out), out.size // _LEAST_FOR_A_THREAD))
    edges = np.linspace(0, len(out), count + 1).astype(int)
    together([partial(fill, rows) for rows in map(slice, edges[:-1], edges[1:])])


def checked_model(model: Any) -> Dynamics:
    """An argument that must be a `Dynamics`."""
    if not isinstance(model, Dynamics):
        raise TypeError(f"model must be a Dynamics, such as env.unwrapped.dynamics, got {model!r}")
    return model


def symbolic(model: Any) -> SymbolicDynamics:
    """An argument that must have an equation."""
    if not isinstance(checked_model(model), SymbolicDynamics):
        raise ValueError("its step is Python code, and no equation")
    return model

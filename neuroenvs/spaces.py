"""What the entries of a state, and of a step's outputs, mean."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from neuroenvs import quaternions
from neuroenvs.arrays import Array, wrap

SPREAD, EXCESS, DISAGREEMENT, BONUS, REWARD, TERMINATION = range(-6, 0)
"""Where a clone's outputs hold the expected size of the state's error; how far the state is out of
the data and how far the members are apart, both 1 at their limits; what ending the episode would
add to the reward; that reward; and the logit of termination. Format 1 has only the last two."""

BASE, ORIGIN, QUATERNION, TURN = 6, slice(0, 3), slice(3, 7), slice(3, 6)
"""A free base's velocities, and where its place, its orientation and a change of that are."""

POSE_NAMES = ("x", "y", "z", "qw", "qx", "qy", "qz")
TWIST_NAMES = ("vx", "vy", "vz", "wx", "wy", "wz")


@dataclass(frozen=True)
class StateSpace:
    """A state is the positions, the velocities, any other measured entries, then anything hidden.

    The measured part is a *bare* state. A difference of states lies in the tangent space.

    Attributes:
        coordinates: The number of velocities.
        others: The number of measured entries that are not mechanical.
        angles: The indices of the entries that are angles.
        past: The number of hidden entries that hold past actions, the latest first.
        latent: The number of hidden entries after those. Each is scaled to a spread of about 1,
            and 0 is the best guess at it.
        free_base: Whether the positions begin with [x, y, z, qw, qx, qy, qz], as in MuJoCo. The
            velocities then begin with v in world axes and ω in body axes.
    """

    coordinates: int = 0
    others: int = 0
    angles: tuple[int, ...] = ()
    past: int = 0
    latent: int = 0
    free_base: bool = False

    @cached_property
    def positions(self) -> slice:
        """Where the positions are."""
        return slice(0, self.coordinates + self.free_base)

    @cached_property
    def velocities(self) -> slice:
        """Where the velocities are."""
        return slice(self.positions.stop, self.positions.stop + self.coordinates)

    @cached_property
    def driven(self) -> slice:
        """The entries whose rates a force changes: the velocities, or all if there are none."""
        return self.velocities if self.coordinates else self.bare

    @cached_property
    def bare(self) -> slice:
        """Where the measured entries are."""
        return slice(0, self.velocities.stop + self.others)

    @cached_property
    def past_actions(self) -> slice:
        """Where the past actions are."""
        return slice(self.bare.stop, self.bare.stop + self.past)

    @cached_property
    def latents(self) -> slice:
        """Where the hidden entries after those are."""
        return slice(self.past_actions.stop, self.size)

    @cached_property
    def unknown(self) -> list[int]:
        """The entries that an estimate has to find, which are all but the past actions."""
        return [*range(self.bare.stop), *range(self.past_actions.stop, self.size)]

    @property
    def size(self) -> int:
        """The number of entries in a full state."""
        return self.past_actions.stop + self.latent

    def join(self, positions: Any, velocities: Any = 0.0) -> Array:
        """Bare mechanical states, from parts (..., ·) or from a number for each."""
        shape = np.broadcast_shapes(np.shape(positions)[:-1], np.shape(velocities)[:-1])
        x = np.zeros((*shape, self.bare.stop))
        x[..., self.positions], x[..., self.velocities] = positions, velocities
        return x

    def complete(self, x: Array, action: Array | None = None) -> Array:
        """Full states, from bare ones and the action (..., m) held before them (default 0)."""
        if x.shape[-1] == self.size:
            return x
        full = np.zeros((*x.shape[:-1], self.size))
        full[..., self.bare] = x
        if action is not None and self.past:
            full[..., self.past_actions] = np.tile(action, self.past // action.shape[-1])
        return full

    def with_past(self, x: Array, past: Array) -> Array:
        """Full states, from bare ones or the `unknown` entries, and from enough past actions."""
        if not self.past and x.shape[-1] == self.size:
            return x.astype(float)
        full = np.zeros((*x.shape[:-1], self.size))
        full[..., self.unknown[: x.shape[-1]]] = x
        full[..., self.past_actions] = past[..., : self.past]
        return full

    def difference(self, x: Array, origin: Array, wrapped: Sequence[int] = ()) -> Array:
        """The step from `origin` to x. For the `wrapped` angles, it goes the shorter way round."""
        step = x - origin
        if len(wrapped) and not np.abs(step).max(initial=0) < np.pi:
            step[..., list(wrapped)] = wrap(step[..., list(wrapped)])
        if not self.free_base:
            return step
        turn = quaternions.turn(origin[..., QUATERNION], x[..., QUATERNION])
        return np.concatenate([step[..., ORIGIN], turn, step[..., QUATERNION.stop :]], -1)

    def offsets(self, x: Array, origin: Array, wrapped: Sequence[int] = ()) -> Array:
        """The `difference` in the shape of a state, with 0 in the place of a quaternion's w."""
        step = self.difference(x, origin, wrapped)
        return np.insert(step, QUATERNION.start, 0.0, axis=-1) if self.free_base else step

    def retract(self, x: Array, step: Array) -> Array:
        """The state that lies a step from x, which undoes `difference`."""
        if not self.free_base:
            return x + step
        moved = x + np.insert(step, TURN.start, 0.0, axis=-1)
        moved[..., QUATERNION] = quaternions.turned(x[..., QUATERNION], step[..., TURN])
        return moved

    def tangents(self, x: Array) -> Array:
        """The derivatives (B, n, ·) of `retract` by its step, at states (B, n)."""
        jacobians = np.tile(np.eye(x.shape[1]), (len(x), 1, 1))
        if self.free_base:
            jacobians = np.delete(jacobians, TURN.start, axis=2)
            jacobians[:, QUATERNION, TURN] = quaternions.jacobians(x[:, QUATERNION])
        return jacobians

    def in_tangents(self, jacobians: Array, before: Array, after: Array) -> Array:
        """Express the Jacobians (B, n, ·) of steps between states (B, n) in the tangent space.

        Their first n columns are the derivatives by the state.
        """
        if not self.free_base:
            return jacobians
        by_state, others = np.split(jacobians, [before.shape[1]], axis=2)
        back = np.linalg.pinv(np.nan_to_num(self.tangents(after)))
        return back @ np.concatenate([by_state @ self.tangents(before), others], axis=2)

    def beside(self, x: Array, near: Array) -> Array:
        """The same states, with any quaternion of unit length and of the sign that is near."""
        if self.free_base:
            x, own = x.copy(), quaternions.unit(x[..., QUATERNION])
            sides = (own * near[..., QUATERNION]).sum(axis=-1, keepdims=True)
            x[..., QUATERNION] = np.where(sides < 0, -own, own)
        return x

    def checked(self, name: str, x: Array) -> Array:
        """A user's states, in which a quaternion must be near unit length, and is made so."""
        if self.free_base and (bad := quaternions.far_from_unit(x[..., QUATERNION])).any():
            raise ValueError(
                f"{name} must have a unit quaternion [w, x, y, z] in its entries 3 to 6, "
                f"got {x[..., QUATERNION][bad][0]}"
            )
        return self.beside(x, x)


@dataclass(frozen=True)
class Spec:
    """The sizes and the meaning of a system's state, which any `Dynamics` has as its `spec`.

    A mechanical state is the positions, the velocities, then anything hidden. Any other state is
    the measured entries, then anything hidden. The measured part alone is a *bare* state.

    Attributes:
        states: The number n of entries in a full state: the measured ones, then any past actions,
            then the `latent` ones.
        actions: The number m of actions, which may be 0.
        dt: The seconds for which one action is held.
        coordinates: The number of velocities, or 0 if the state is not mechanical.
        angles: The indices of the state entries that are angles.
        signals: The number k of a step's outputs that are not state: a flag for each contact pair
            of a mechanism, or a clone's error estimates, reward and termination.
        latent: The number of entries that no sensor shows, apart from past actions.
        past: The number of entries that hold past actions, if the state is not mechanical. In a
            mechanical one, they are those that are left over.
        free_base: Whether the positions begin with x, y, z and a quaternion [w, x, y, z], and so
            have one more entry than `coordinates`.
    """

    states: int
    actions: int
    dt: float
    coordinates: int = 0
    angles: tuple[int, ...] = ()
    signals: int = 0
    latent: int = 0
    past: int = 0
    free_base: bool = False

    @cached_property
    def space(self) -> StateSpace:
        """The slices of a state's parts, such as `space.positions` and `space.velocities`."""
        rest = self.states - 2 * self.coordinates - self.free_base - self.latent
        past = rest if self.coordinates else self.past
        hidden = past, self.latent
        return StateSpace(self.coordinates, rest - past, self.angles, *hidden, self.free_base)

    @property
    def bare(self) -> int:
        """The size of a state without its hidden entries."""
        return self.space.bare.stop

    @property
    def forces(self) -> int:
        """The number of entries that forces drive: the velocities, or else all measured ones."""
        return self.coordinates or self.bare

    @property
    def outputs(self) -> int:
        """The number n + k of a step's outputs, which are the next state and the signals."""
        return self.states + self.signals

    @property
    def held(self) -> int:
        """The number of entries in the current action and the past ones."""
        return self.actions + self.space.past

    @property
    def lands(self) -> bool:
        """Whether it is a free body that meets the ground, so that its velocities jump."""
        return self.free_base and bool(self.signals)

    @property
    def pairs(self) -> int:
        """The number of contact pairs."""
        return self.signals if self.coordinates else 0

    def contacts(self, outputs: Array) -> Any:
        """Return flags (..., pairs) for the pairs that touched during some steps.

        Args:
            outputs: The outputs (..., n + k) of those steps.
        """
        return outputs[..., self.states : self.states + self.pairs] > 0.5

    def complete(self, x: Array, past: Array | None = None) -> Array:
        """Return full states (..., n), in which any latent entries are 0.

        Args:
            x: Bare states. Full ones are returned as they are.
            past: The action (..., m) that was held before them. The default is 0.
        """
        return self.space.complete(x, past)

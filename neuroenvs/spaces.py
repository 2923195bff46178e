"""What the entries of a state, and of a step's outputs, mean."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from neuroenvs.arrays import Array, wrap

REWARD, TERMINATION = -2, -1
"""Where a clone's outputs hold its reward, and the logit of termination."""

_QUATERNION, _TURN = slice(3, 7), slice(3, 6)  # Of a free base, in a state and in a difference.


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
        full = np.zeros((*x.shape[:-1], self.size))
        full[..., self.unknown[: x.shape[-1]]] = x
        full[..., self.past_actions] = past[..., : self.past]
        return full

    def difference(self, x: Array, origin: Array, wrapped: Sequence[int] = ()) -> Array:
        """The step from `origin` to x. For the `wrapped` angles, it goes the shorter way round."""
        step = x - origin
        step[..., list(wrapped)] = wrap(step[..., list(wrapped)])
        if not self.free_base:
            return step
        turn = (_rotation(origin).inv() * _rotation(x)).as_rotvec()
        return np.concatenate([step[..., : _TURN.start], turn, step[..., _QUATERNION.stop :]], -1)

    def retract(self, x: Array, step: Array) -> Array:
        """The state that lies a step from x, which undoes `difference`."""
        if not self.free_base:
            return x + step
        moved, start = x + np.insert(step, _TURN.start, 0.0, axis=-1), _rotation(x)
        turned = start * type(start).from_rotvec(step[..., _TURN])
        moved[..., _QUATERNION] = turned.as_quat(scalar_first=True)
        return moved


def _rotation(x: Array) -> Any:
    from scipy.spatial.transform import Rotation  # Slow to import, and stepping does not need it.

    return Rotation.from_quat(x[..., _QUATERNION], scalar_first=True)


@dataclass(frozen=True)
class Spec:
    """The sizes and meaning of a system's state.

    Attributes:
        states: n. The measured entries come first, then any past actions, then `latent` ones.
        actions: m, which may be 0.
        dt: Seconds for which one action is held.
        coordinates: The number of positions, or 0 if the state is not mechanical.
        angles: The indices of the state entries that are angles.
        signals: k, the outputs of a step that are not state: a flag for each contact pair of a
            mechanism, or a clone's reward and termination.
        latent: The number of entries that no sensor shows, apart from past actions.
        past: The number of entries that hold past actions, if the state is not mechanical. In a
            mechanical one, they are those that are left over.
    """

    states: int
    actions: int
    dt: float
    coordinates: int = 0
    angles: tuple[int, ...] = ()
    signals: int = 0
    latent: int = 0
    past: int = 0

    @cached_property
    def space(self) -> StateSpace:
        """The parts of the state."""
        rest = self.states - 2 * self.coordinates - self.latent
        past = rest if self.coordinates else self.past
        return StateSpace(self.coordinates, rest - past, self.angles, past, self.latent)

    @property
    def bare(self) -> int:
        """The size of a state without its hidden entries."""
        return self.space.bare.stop

    @property
    def outputs(self) -> int:
        """n + k."""
        return self.states + self.signals

    @property
    def held(self) -> int:
        """The number of entries in the current action and the past ones."""
        return self.actions + self.space.past

    @property
    def pairs(self) -> int:
        """The number of contact pairs."""
        return self.signals if self.coordinates else 0

    def contacts(self, outputs: Array) -> Any:
        """Which pairs touched during the steps with these outputs (..., n + k)."""
        return outputs[..., self.states : self.states + self.pairs] > 0.5

    def complete(self, x: Array, past: Array | None = None) -> Array:
        """States (..., n), from bare ones and the action (..., m) held before them (default 0)."""
        return self.space.complete(x, past)

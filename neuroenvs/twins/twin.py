"""A twin: a model that was learned from data, with its posterior and its card."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from neuroenvs import arrays, storage
from neuroenvs.arrays import Array
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.estimation.adaptation import Adaptable
from neuroenvs.estimation.history import latest, rows_needed
from neuroenvs.files import PathLike
from neuroenvs.models.bodies.tree import Tree
from neuroenvs.models.element import Element
from neuroenvs.models.model import B, Model
from neuroenvs.models.parameters import Parameter
from neuroenvs.models.part import Part
from neuroenvs.models.perceptron import prefixed
from neuroenvs.spaces import QUATERNION, Spec
from neuroenvs.twins.card import Card
from neuroenvs.twins.packing import packed
from neuroenvs.twins.policy import Policy
from neuroenvs.twins.tracker import Tracker
from neuroenvs.twins.uncertainty import bound

_HISTORY = 200  # Steps. Older ones would make no difference to an estimate.
_NOISE = 0.02  # Of an action's largest size. An action that went no further one way did not go.
_LOPSIDED = 0.5  # Of an action's highest value. One that went less far down is not symmetric.
_MARGIN = 0.05  # Of the range of the training states, by which the domain reaches past it.


@dataclass(frozen=True, eq=False, repr=False)
class Twin(Model[B]):
    """A `Dynamics` that was learned from data. Get one from `fit`, `clone` or `load`.

    Read `verdict` and `reasons` before you use it. It never changes: `with_parameters` and a
    tracker's `twin` give new ones.

    Attributes:
        spec: The sizes of its state and its action, and its time step.
        card: Its record: the data's ranges and noise, its held-out errors, and its posterior.
        policy: A clone's `Policy`, or None. Call it with an observation for the action.
        data: Every real step of a clone so far, with those that were held out, or None.
        unspent: What was left of a clone's budget of real steps, if cloning stopped early.
    """

    spec: Spec
    body: B
    attached: tuple[Part, ...] = ()
    _: KW_ONLY
    tolerance: float = 0.0
    card: Card = field(default_factory=Card)
    policy: Policy | None = None
    data: Trajectories | None = None
    unspent: int = 0

    @property
    def tree(self) -> Tree:
        """Its body, if that is a rigid tree."""
        if not isinstance(self.body, Tree):
            raise AttributeError(f"this twin is {self.contents}, and no rigid tree")
        return self.body

    @property
    def known_angles(self) -> tuple[int, ...]:
        return tuple(i for i in self.spec.angles if i not in self.card.origin.assumed_angles)

    @property
    def periodic(self) -> tuple[int, ...]:
        """The angles for which a whole turn makes no difference to the machine."""
        free = (i for i in self.known_angles if np.isinf(self.stops[:, i]).all())
        return tuple(i for i in free if i in self.repeating)

    @cached_property
    def domain(self) -> Array:
        """The range of the training states, a little widened.

        Angles that repeat, hidden entries and the pose of a moving base have no limits.
        """
        limits, seen = arrays.unbounded(self.spec.states), self.card.state_range
        if seen.size:
            margins = np.outer([-_MARGIN, _MARGIN], seen[1] - seen[0] + 1e-6)
            limits[:, self.spec.space.bare] = seen + margins
            limits[:, [*self.repeating, *self.body.unlimited(self.spec)]] = [[-np.inf], [np.inf]]
        return limits

    @cached_property
    def action_range(self) -> Array | None:
        return self.card.action_range

    @cached_property
    def stops(self) -> Array:
        own = self.body.stops(self.spec)
        return own if self.card.stops is None else self.card.stops.clip(*own)

    @cached_property
    def action_limits(self) -> Array:
        """A clone's action space, or the actions that give a robot file's efforts."""
        if self.card.original:
            return self.card.original.actions.limits
        return super().action_limits if self.card.action_limits is None else self.card.action_limits

    @cached_property
    def implied_action_limits(self) -> Array:
        if self.card.original:
            return super().implied_action_limits
        seen = self.card.action_range
        went = seen * [[-1], [1]] >= _NOISE * np.abs(seen).max(axis=0)
        limits = np.where(went, arrays.unbounded(self.spec.actions), 0.0)
        limits[0] = np.where(went[0] & (-seen[0] < _LOPSIDED * seen[1]), seen[0], limits[0])
        return np.where(self.targeted, seen, limits)

    def idle(self, x: Array) -> Array:
        if (law := self.card.idle) is None:
            return super().idle(x)
        return x[..., : self.spec.bare] @ law[:-1] + law[-1]

    @cached_property
    def state_names(self) -> list[str]:
        return list(map(str, self.card.origin.states or super().state_names))

    @cached_property
    def action_names(self) -> list[str]:
        return list(map(str, self.card.origin.actions or super().action_names))

    @cached_property
    def scales(self) -> Array | None:
        if self.card.origin.system or not self.card.state_range.size:
            return None
        (low, high), angles = self.card.state_range, list(self.spec.angles)
        scales = np.where(high - low > 1e-9 * np.abs(high), (high - low) / 2, 1.0)
        scales[angles] = np.minimum(scales[angles], 1.0)
        if self.spec.free_base:
            scales[QUATERNION] = 1.0
        return scales

    @property
    def verdict(self) -> str:
        """What the checks on held-out data found, for motion like that in the data.

        | verdict | meaning |
        |---|---|
        | "good" | no check has a doubt |
        | "doubtful" | it is not accurate enough, or the data cannot show that it is |
        | "unusable" | it misses by over half of the motion, or a sensor is dead or only noise |
        | "unchecked" | it was never judged, or has changed since; `evaluate` can judge it |
        """
        return self.card.verdict

    @property
    def reasons(self) -> list[str]:
        """What the checks found, and what to record or pass next. The gravest comes first."""
        return list(self.card.reasons)

    def warn_if_unusable(self) -> None:
        if self.verdict == "unusable":
            warnings.warn(f"this twin is unusable. {' '.join(self.reasons[:1])}", stacklevel=3)

    def equations(self) -> str:
        """Return the learned equations as text, with each parameter's standard deviation.

        They use the names of the log's columns, and `tau[t-1]` is the action one step ago. A
        network is described, and not spelled out.
        """
        deviations = self.card.posterior.deviations if self.card.posterior else {}
        lines = [
            f"  {p.name} = {self.vector[p.place]:.4g} ± {deviations[p.name]:.2g} {p.unit}".rstrip()
            for p in self.physical
            if p.name in deviations
        ]
        heading = "parameters, ± one deviation, where F is the unit of f and [x] that of x:"
        laws = [line for part in self.parts for line in part.laws(self)]
        return "\n".join([*laws, *[heading] * bool(lines), *lines])

    @property
    def physical(self) -> tuple[Parameter, ...]:
        """The `candidates` that it has. One that was fitted stays, even if it is then set to 0."""
        fitted = self.card.posterior.names if self.card.posterior else ()
        return tuple(p for p in self.candidates if not p.absent or p.name in fitted)

    def with_parameters(self, values: Mapping[str, float]) -> Self:
        """Return an unchecked twin with other values for some `parameters`. Nothing compiles anew.

        Args:
            values: The new values by name.

        Raises:
            ValueError: For an unknown name, or a value past its bounds.
        """
        known = {parameter.name: parameter for parameter in self.declared}
        if unknown := [name for name in values if name not in known]:
            raise ValueError(
                f"this twin has no parameter {unknown[0]!r}: it has {', '.join(known) or 'none'}"
            )
        given = [arrays.between(k, v, known[k].low, known[k].high) for k, v in values.items()]
        changed = self.with_vector([known[name].place for name in values], given)
        return replace(changed, card=self.card.unchecked())

    def sample_parameters(
        self, count: int, seed: int = 0, *, widened: bool = False
    ) -> dict[str, Array]:
        """Draw parameters jointly from the posterior, and return an array for each name.

        The posterior is Laplace's approximation about the fitted values, given the twin's structure
        and geometry. A value that the data cannot fix keeps its prior. A draw that no machine could
        have, such as a negative mass, is moved to one that it could.

        Args:
            count: The number of draws.
            seed: The seed for the draws.
            widened: Whether to widen the posterior until drawn twins differ by as much as held-out
                forecasts miss, as `randomize=True` does. It never gets wider than the prior.

        Raises:
            ValueError: If the twin has no posterior, as a clone has none.
        """
        if not (posterior := self.card.posterior):
            raise ValueError(
                "this twin has no posterior: it is a clone or a paper's baseline, its fit was cut "
                "short, or an earlier release made it. `fit` gives one"
            )
        if widened:
            own = tuple(p for p in self.declared if p.name in posterior.names)
            posterior = posterior.tempered(self.prior(own), self.card.errors.get("widening", 1.0))
        rng, declared = np.random.default_rng(arrays.count("seed", seed, 0)), self.declared
        names, places, _, low, high = map(np.array, zip(*(p[:5] for p in declared), strict=True))
        root, adaptable = posterior.root_of(names.tolist()), Adaptable(self, self.variations())
        shifts = rng.normal(size=(arrays.count("count", count), root.shape[1])) @ root.T
        ours, covariance = np.searchsorted(places, adaptable.places), root @ root.T
        possible = [adaptable.step(adaptable.first, shift, covariance, ours) for shift in shifts]
        values = (self.vector[places] + possible).clip(low, high)
        return dict(zip(names.tolist(), values.T, strict=True))

    def estimate(self, measured: ArrayLike, actions: ArrayLike | None = None) -> Array:
        """Return the full state (n,) at the end of a history, by an extended Kalman filter.

        50 rows are always enough. With too few to find the hidden entries, a warning says how many
        it needs. `tracker` does the same for one reading at a time.

        Args:
            measured: k + 1 rows, the oldest first. Each is a bare state, or only its positions.
            actions: The k actions (k, m) between those rows.
        """
        spec, rows = self.spec, arrays.finite("measured", measured)
        fewest = spec.space.positions.stop or spec.bare
        rows = rows[:, None] if rows.ndim == 1 and fewest == 1 else rows
        if rows.ndim != 2 or not len(rows) or rows.shape[1] not in (fewest, spec.bare):
            raise ValueError(
                f"measured must have shape (k + 1, {fewest}) "
                f"or (k + 1, {spec.bare}), got {rows.shape}"
            )
        shape = len(rows) - 1, spec.actions
        held = arrays.finite("actions", [] if actions is None else actions)
        if held.shape != shape and not (
            held.ndim == 1 and spec.actions <= 1 and held.size == np.prod(shape)
        ):
            raise ValueError(
                f"actions must have shape {shape}, one fewer than measured, got {held.shape}"
            )
        if not spec.coordinates and self.card.noise is None:
            return np.array(rows[-1])
        if spec.latent and len(rows) < (needed := rows_needed(spec, rows.shape[1])):
            warnings.warn(
                f"this twin needs {needed} rows to find its hidden state, and measured has "
                f"{len(rows)}, so that state is partly a guess",
                stacklevel=2,
            )
        angles = [i for i in self.spec.angles if i < rows.shape[1]]
        rows[::-1, angles] = np.unwrap(rows[::-1, angles], axis=0)
        last = latest(self, rows[-_HISTORY - 1 :], held.reshape(shape)[-_HISTORY:], self.card.noise)
        if not np.isfinite(last).all():
            raise ValueError(
                "the twin diverges on this history: check the units of measured and actions"
            )
        return last

    def tracker(self, adapt: bool = False, *, delay: int = 0) -> Tracker:
        """Return a new `Tracker`, which estimates the state from one reading at a time.

        Args:
            adapt: Whether it also follows the parameters, a steady disturbance, and an unknown
                delay of up to two steps.
            delay: The steps for which an action waits before it acts, beyond any that the twin has
                learned.
        """
        return Tracker(self, adapt, delay)

    def with_vector(self, places: Any, values: Any) -> Self:
        """The same structure and card, with other values at some places in its `vector`."""
        vector = self.vector.copy()
        vector[places] = values
        body, *attached = (
            replace(part, values={name: vector[self.places[name], ...] for name in part.values})
            for part in self.parts
        )
        other = replace(self, body=body, attached=tuple(attached))  # type: ignore[arg-type]
        shared = {"equation": self.equation, "places": self.places, "_kernels": self._kernels}
        vars(other).update(shared, vector=vector)
        return other

    def with_attached(self, attached: Iterable[Part]) -> Self:
        """The twin with other parts on its body, and with their latent entries in its state."""
        parts = tuple(sorted(attached, key=lambda part: not isinstance(part, Element)))
        latent = sum(len(part.states) for part in parts if isinstance(part, Element))
        latent += self.body.latent(self.spec)
        spec = replace(
            self.spec, states=self.spec.states - self.spec.latent + latent, latent=latent
        )
        return replace(self, spec=spec, attached=parts)

    def uncertainty(self, x: ArrayLike, u: ArrayLike, level: float = 0.9) -> Array:
        """Return a bound on the norm of the error of `step(x, u)`, for each row.

        It is a quantile regression on held-out errors, widened by the posterior where the data did
        not excite a force. It is calibrated for data like the twin's own. Outside that data's range
        nothing was measured, and the bound only grows with the distance.

        Args:
            x: Bare or full states, with any leading batch shape.
            u: The actions (..., m).
            level: The share of errors that the bound should cover, between 0 and 1.
        """
        if not 0 < arrays.between("level", level) < 1:
            raise ValueError(f"level must be between 0 and 1, got {level}")
        states, actions, shape = self._rows("x", x, "u", u, axes=1)
        return bound(self, states, actions, level).reshape(shape)

    def save(self, path: PathLike) -> None:
        """Write one safetensors file. If that fails, a file already at `path` stays whole."""
        (card, tensors), parts = self.card.packed(), [packed(part) for part in self.parts]
        header = {"spec": asdict(self.spec), "parts": parts, "tolerance": self.tolerance}
        tensors |= {name: value for part in self.parts for name, value in part.values.items()}
        if self.policy and self.data:
            (networks, weights), (facts, steps) = self.policy.packed(), self.data.packed()
            header["clone"] = {"policy": networks, "data": facts, "unspent": self.unspent}
            tensors |= weights | prefixed(steps, "data")
        storage.write(path, "twin", header | {"card": card}, tensors)

    def __repr__(self) -> str:
        return f"Twin({self.card.model or self.body.kind!r}, {self.spec})"


AnyTwin = TypeVar("AnyTwin", bound=Twin)

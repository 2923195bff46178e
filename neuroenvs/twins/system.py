"""`System`: a user's own equations as a model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import casadi
import numpy as np

from neuroenvs import arrays
from neuroenvs.arrays import Array
from neuroenvs.data.origin import Origin
from neuroenvs.files import PathLike
from neuroenvs.models.bodies.graph import Constant, GraphBody
from neuroenvs.models.element import element_kinds
from neuroenvs.models.model import Model
from neuroenvs.spaces import Spec
from neuroenvs.symbolic.graph import column
from neuroenvs.symbolic.recording import Recording
from neuroenvs.symbolic.tracing import Traced, explained, expression
from neuroenvs.twins.card import Card
from neuroenvs.twins.twin import Twin

SYSTEM = "system"
"""The `model` in the card of a system, and of a twin that was fitted from one."""
DELAY, NETWORK = "delay", "network"
"""The `parts` that are no elements."""
_TOLERANCE = 1e-7  # Of the integrator.
_GIVEN = "Its values are as they were given. `fit(data, model=system)` finds them from data."


@dataclass(frozen=True)
class Parameter:
    """A parameter of a `System`, where a plain number says too little.

    Attributes:
        value: The first guess for a fit. It is no prior, and may be 0.
        low: The lowest value.
        high: The highest value. If it equals `low`, a fit leaves the parameter as it is.
        unit: The text that `equations` shows after the value.
        per_run: Whether it is constant within a run but differs between runs, as a room's
            temperature does. A fitted twin then estimates it with its hidden state.
    """

    value: float
    _: KW_ONLY
    low: float = -np.inf
    high: float = np.inf
    unit: str = ""
    per_run: bool = False


class System(Model[GraphBody]):
    """Your own differential equations, with named states, actions and parameters.

    `fit(data, model=system)` finds the parameters, and gives a twin like any other. That search is
    local, so give each parameter its sign and rough size. The twin's hidden entries are scaled to a
    spread of about 1. With its values as given, a system is a `Dynamics` itself, and a truth for
    `gym.make("NeuroTwin-v0", twin=system)`. It has no contacts, no quaternion and no `inverse`.

    Args:
        rate: `rate(x, u, p)` returns a dict with the rate of each state by its name. Its arguments
            have the states, the actions and the parameters as attributes. It is called once, on
            symbols. So it may use arithmetic, comparisons, fixed loops, small arrays, NumPy's
            elementary functions, `np.where` and `np.clip`, but no `if` on a symbol, `math` or
            `np.linalg`.
        states: The states' names. A data set's entries are the first of them, and the rest are
            hidden. For a log with positions, those are the positions and then their rates.
        actions: The actions' names, in the order of a data set's.
        dt: Seconds in one step. A fitted twin has the step of its data.
        parameters: A number or a `Parameter` for each name. A value is a first guess, not a prior.
        angles: The names of the states that are angles.
        ranges: The usual lowest and highest values of any states and actions, which scale an env
            of the system itself. The default is ±1, or ±π for an angle.
        parts: Built-in parts that a fit adds where held-out data supports them: "delay", "network",
            or the kind of any element, such as "lag", "dahl" or "elastic".
    """

    tolerance = _TOLERANCE

    def __init__(
        self,
        rate: Callable[[Any, Any, Any], Mapping[str, Any]],
        states: Sequence[str],
        actions: Sequence[str] = (),
        *,
        dt: float,
        parameters: Mapping[str, float | Parameter] | None = None,
        angles: Sequence[str] = (),
        ranges: Mapping[str, tuple[float, float]] | None = None,
        parts: Sequence[str] = (),
    ) -> None:
        given = {
            k: v if isinstance(v, Parameter) else Parameter(v)
            for k, v in (parameters or {}).items()
        }
        roles = {"states": states, "actions": actions, "parameters": [*given]}
        names = {role: _names(role, own) for role, own in roles.items()}
        n, m = arrays.count("the number of states", len(states)), len(actions)
        values = [arrays.between(k, p.value, p.low, p.high) for k, p in given.items()]
        known = [DELAY, NETWORK, *(element.kind for element in element_kinds())]
        self.template = GraphBody(
            _traced(rate, names),
            names["states"],
            names["actions"],
            tuple(map(_constant, given, given.values())),
            tuple(range(m)),
            offered=tuple(
                arrays.choice("each of parts", part, known) for part in _names("parts", parts)
            ),
        ).changed(parameters=values, deviations=np.zeros(len(values)))
        turning = sorted(states.index(arrays.choice("each of angles", a, states)) for a in angles)
        coordinates = n // 2 * (n % 2 == 0 and is_mechanical(self.template, n // 2))
        self.spec = Spec(n, m, arrays.positive("dt", dt), coordinates, tuple(turning))
        # As a truth it has one run's values, and nothing is hidden.
        fixed = tuple(replace(each, per_run=False) for each in self.template.constants)
        self.body = replace(self.template, constants=fixed).changed(
            centre=np.zeros(n), width=np.ones(n), guess=np.zeros((0, n + 2))
        )
        self.state_names, self.action_names = [*states], [*actions]
        self._ranges = _ranges([*states, *actions], ranges or {}, turning)

    @property
    def twin(self) -> Twin[GraphBody]:
        """The system as an unchecked `Twin`, for envs, agents and exports."""
        states, actions = np.split(self._ranges, [self.spec.states], axis=1)
        varying = [self.template.constants[k].name for k in self.template.varying]
        source = Origin(states=self.state_names, actions=self.action_names).source()
        card = Card(SYSTEM, source=source | {"per_run": varying}, reasons=[_GIVEN])
        card = replace(card, state_range=states, action_range=actions)
        card = replace(card, starts=np.clip(0.0, *states)[None])
        return Twin(self.spec, self.body, tolerance=self.tolerance, card=card)

    def save(self, path: PathLike) -> None:
        """Write its `twin`. The file holds the graph of the equations, and no code."""
        self.twin.save(path)


def template_of(model: Any) -> GraphBody | None:
    """The body to fit, if this is a `System` or the twin of one that was never fitted."""
    twin = model.twin if isinstance(model, System) else model
    if not (isinstance(twin, Twin) and twin.card.model == SYSTEM and not twin.card.steps):
        return None
    varying = twin.card.source.get("per_run", ())
    own = (replace(each, per_run=each.name in varying) for each in twin.body.constants)
    return replace(twin.body, constants=tuple(own))


def is_mechanical(body: GraphBody, coordinates: int) -> bool:
    """Whether the rates of its first states are just the next ones."""
    return body.graph.outputs[:coordinates] == tuple(range(coordinates, 2 * coordinates))


class _Named:
    """Symbols as attributes, or by their names in brackets."""

    def __init__(self, role: str, names: Sequence[str]) -> None:
        vars(self).update({name: Traced(casadi.SX.sym(name)) for name in names})
        self.__role, self.__names = role, names

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"{name!r} is not among the {self.__role} {[*self.__names]}")

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)


def _traced(rate: Callable[..., Any], names: dict[str, tuple[str, ...]]) -> Recording:
    if not callable(rate):
        raise TypeError(f"rate must be a function of (x, u, p), got {rate!r}")
    given, states = [_Named(role, own) for role, own in names.items()], names["states"]
    with explained(rate):
        found = rate(*given)
    line = getattr(getattr(rate, "__code__", None), "co_firstlineno", None)
    place = f"the rate function{f' in line {line}' * bool(line)}"
    if not isinstance(found, Mapping) or set(found) != set(states):
        got = [*found] if isinstance(found, Mapping) else f"a {type(found).__name__}"
        raise ValueError(f"{place} must return a dict with the keys {[*states]}, got {got}")
    for name in states:
        if np.size(np.asarray(found[name], object)) != 1 or found[name] is None:
            raise ValueError(f"{place} must give one number for {name!r}, got {found[name]!r}")
    symbols = (
        each[name].expression
        for each, own in zip(given, names.values(), strict=True)
        for name in own
    )
    return Recording.of(column(*(expression(found[name]) for name in states)), column(*symbols))


def _names(role: str, names: Any) -> tuple[str, ...]:
    texts = not isinstance(names, str) and all(isinstance(name, str) for name in names)
    if not texts or len(set(names)) != len(names):
        raise ValueError(f"{role} must be a list of different names, got {names!r}")
    return tuple(names)


def _constant(name: str, given: Parameter) -> Constant:
    low, high = (float(end) if np.isfinite(end) else None for end in (given.low, given.high))
    return Constant(name, low, high, str(given.unit), bool(given.per_run))


def _ranges(names: list[str], given: Mapping[str, Any], angles: list[int]) -> Array:
    ranges = np.outer([-1.0, 1.0], np.where(np.isin(range(len(names)), angles), np.pi, 1.0))
    for name, ends in given.items():
        own = np.equal(names, arrays.choice("each key of ranges", name, names))
        ranges[:, own] = np.sort(arrays.vector(f"the range of {name}", ends, 2))[:, None]
    return ranges

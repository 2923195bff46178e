"""A mechanism whose mass matrix, potential, dissipation and input map come from one network.

The network's features f are 1, the sine and cosine of each angle, and each length. A
hidden layer of gated units h = (W f) tanh(G f) follows, and every output is linear in [f, h]:

- a tall factor A(q) of the mass matrix M = AᵀA + εI, which is therefore positive definite;
- the potential V(q);
- the levers a(q) and the wind b(q) of drag units, which resist s = a·v + b as `Drag` does;
- the input map B(q).

All these repeat after a turn of an angle. A spring on a joint does not, so a layer of log-cosh
units on q itself may add to V. The joints also have viscous and dry friction, which can only take
energy out.

Lagrange's equations need Ȧ, from one forward tangent, and the gradient of ½|A v|² − V, from one
reverse pass.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import casadi
import numpy as np

from neuroenvs.compiled.linalg import factorised, solution
from neuroenvs.dynamics import SymbolicDynamics
from neuroenvs.models.mechanism import Linkage
from neuroenvs.models.parameters import MOST_WEIGHTS, NARROW, WIDE, Variation
from neuroenvs.models.part import Count, Shapes
from neuroenvs.spaces import Spec, StateSpace
from neuroenvs.symbolic.code import Algebra, Code
from neuroenvs.symbolic.equation import Parameters
from neuroenvs.symbolic.graph import Number, column
from neuroenvs.symbolic.variables import Variable

LEAST_MASS = 1e-3
"""ε, in units in which an untrained M is about the identity."""

GATE = 4.0
"""Where a gate saturates. Well below it, a unit is the product of two sums of features."""


class _Signals(NamedTuple):
    values: Any  # [f, h].
    rates: Any  # Their derivatives in time.
    gradient: Callable[[Any], Any]  # From weights on the values to that sum's gradient by q.


@dataclass(frozen=True)
class LagrangianNetwork(Linkage):
    """The sizes of the network. It gives v̇ from [q, v] and the held actions.

    Attributes:
        held: The number of actions, with any past ones.
        hidden: The number of gated units.
        rows: The number of rows of A.
        drags: The number of drag units.
        springs: The number of log-cosh units. With none, the twin is periodic in every angle.
        steered: Whether the input map depends on q.
    """

    kind, learned = "lagrangian-network", True

    coordinates: Count
    held: Count
    angles: tuple[Count, ...]
    hidden: Count
    rows: Count
    drags: Count = 0
    springs: Count = 0
    steered: bool = False

    @property
    def lengths(self) -> list[int]:
        """The coordinates that are no angles."""
        return [i for i in range(self.coordinates) if i not in self.angles]

    @property
    def features(self) -> int:
        """The size of f."""
        return 1 + 2 * len(self.angles) + len(self.lengths)

    @property
    def size(self) -> int:
        """The number of trained weights."""
        return sum(map(math.prod, self.layers().values()))

    def layers(self) -> Shapes:
        """The shapes of the trained weights. Outputs lie in blocks, one for each coordinate."""
        n, signals = self.coordinates, self.features + self.hidden
        shapes: Shapes = {
            "values": (self.hidden, self.features),
            "gates": (self.hidden, self.features),
            "factor": (n * self.rows, signals),
            "potential": (signals,),
            "viscous": (n, n),
            "dry": (n,),
            "sharpness": (n,),
        }
        if self.held:
            shapes["inputs"] = n * self.held, signals if self.steered else 1
        if self.drags:
            shapes |= {"levers": ((n + 1) * self.drags, signals), "linear": (self.drags,)}
        if self.springs:
            shapes |= {"springs": (self.springs, n), "rest": (self.springs,)}
            shapes["stiffness"] = (self.springs,)
        return {f"neural.{name}": shape for name, shape in shapes.items()}

    def shapes(self, spec: Spec) -> Shapes:
        """The `layers`, and the scales that bring the data to a size near 1."""
        n = self.coordinates
        scales = {"centre": n, "per_length": n, "per_speed": n, "per_action": self.held, "pace": 1}
        return self.layers() | {f"neural.{name}": (size,) for name, size in scales.items() if size}

    def __call__(self, algebra: Algebra, inputs: Any, p: Parameters) -> Any:
        space = StateSpace(self.coordinates)
        parts = inputs[space.positions], inputs[space.velocities], inputs[space.size :]
        lower, force = self.balance(algebra, *parts, p)
        return algebra.call(_solver(self.coordinates), algebra.join(*lower, force))

    def balance(
        self, algebra: Algebra, q: Any, v: Any, held: Any, p: Parameters
    ) -> tuple[list[Any], Any]:
        """The entries of M's lower triangle, row by row, and f with the Coriolis force in it."""
        n, per_speed = self.coordinates, p["neural.per_speed"][:]
        signals, speeds = self._signals(algebra, q, v, p), v * per_speed
        factor, change = (
            _blocks(algebra.layer(p["neural.factor"], part), n, self.rows) for part in signals[:2]
        )
        momenta, swing = (_combined(columns, speeds) for columns in (factor, change))
        outer = algebra.join(*(momenta * speeds[i : i + 1] for i in range(n)))
        energies = algebra.layer(p["neural.factor"].T, outer)[:] - p["neural.potential"][:]
        inertial = _projected(algebra, change, momenta) + _projected(algebra, factor, swing)
        applied = self._applied(algebra, signals.values, speeds, held, p) * p["neural.pace"][:]

        scales = _blocks(per_speed, n, 1)
        lower = [
            (algebra.total(factor[i] * factor[j]) + LEAST_MASS * (i == j)) * (scales[i] * scales[j])
            for i in range(n)
            for j in range(i + 1)
        ]
        force = signals.gradient(energies) + (applied - inertial) * per_speed
        return lower, force - self._spring_gradient(algebra, q, p) if self.springs else force

    def _spring_gradient(self, algebra: Algebra, q: Any, p: Parameters) -> Any:
        springs, per_length = p["neural.springs"], p["neural.per_length"][:]
        stretch = algebra.layer(springs, (q - p["neural.centre"][:]) * per_length, p["neural.rest"])
        pulls = p["neural.stiffness"][:] * GATE * algebra.tanh(stretch[:] * (1 / GATE))
        return algebra.layer(springs.T, pulls)[:] * per_length

    def _signals(self, algebra: Algebra, q: Any, v: Any, p: Parameters) -> _Signals:
        n, per_length, zero = self.coordinates, p["neural.per_length"][:], 0 * q[:1]
        scaled = (q - p["neural.centre"][:]) * per_length
        slopes = []  # For each feature but the first: its coordinate, its value and its slope.
        for i in self.angles:
            sine, cosine = algebra.sin(q[i : i + 1]), algebra.cos(q[i : i + 1])
            slopes += [(i, sine, cosine), (i, cosine, -sine)]
        slopes += [(i, scaled[i : i + 1], per_length[i : i + 1]) for i in self.lengths]
        features = algebra.join(1 + zero, *(value for _, value, _ in slopes))
        rates = algebra.join(zero, *(slope * v[i : i + 1] for i, _, slope in slopes))

        values, gates = p["neural.values"], p["neural.gates"]
        level = algebra.layer(values, features)[:]
        opening = algebra.layer(gates, features, None, lambda z: algebra.tanh(z * (1 / GATE)))[:]
        by_level, by_gate = GATE * opening, level * (1 - opening * opening)
        hidden_rates = (
            by_level * algebra.layer(values, rates)[:] + by_gate * algebra.layer(gates, rates)[:]
        )

        def gradient(weights: Any) -> Any:
            direct, hidden = weights[: self.features], weights[self.features :]
            total = direct + algebra.layer(values.T, hidden * by_level)[:]
            total = total + algebra.layer(gates.T, hidden * by_gate)[:]
            parts = [zero] * n
            for k, (i, _, slope) in enumerate(slopes, 1):
                parts[i] = parts[i] + slope * total[k : k + 1]
            return algebra.join(*parts)

        both = algebra.join(features, level * by_level), algebra.join(rates, hidden_rates)
        return _Signals(*both, gradient)

    def _applied(
        self, algebra: Algebra, signals: Any, speeds: Any, held: Any, p: Parameters
    ) -> Any:
        """The forces of friction, of the actions and of drag, in the network's units."""
        n, viscous = self.coordinates, p["neural.viscous"]
        force = -algebra.layer(viscous.T, algebra.layer(viscous, speeds))[:]
        force = force - p["neural.dry"][:] ** 2 * algebra.tanh(
            p["neural.sharpness"][:] ** 2 * speeds
        )
        if self.held:
            gains = algebra.layer(p["neural.inputs"], signals if self.steered else signals[:1])
            actions = held[: self.held] * p["neural.per_action"][:]
            force = force + _projected(algebra, _blocks(gains, n, self.held), actions)
        if self.drags:
            *levers, wind = _blocks(algebra.layer(p["neural.levers"], signals), n + 1, self.drags)
            flow = _combined(levers, speeds) + wind
            pushes = (algebra.abs(flow) + p["neural.linear"][:] ** 2) * flow
            force = force - _projected(algebra, levers, pushes)
        return force

    def motion(
        self, code: Code, spec: Spec, q: Number, v: Number, u: Variable, p: Parameters
    ) -> tuple[Number, Number]:
        lower, force = self.balance(code, q, v, u, p)
        return _triangle(lower, self.coordinates), force

    def check(self, spec: Spec) -> None:
        own = self.coordinates, self.held, self.angles, bool(self.hidden and self.rows), 0
        if own != (spec.coordinates, spec.held, spec.angles, True, spec.pairs):
            raise ValueError("its Lagrangian network does not suit its spec")

    def repeats(self, angle: int) -> bool:
        return not self.springs

    def variations(self, model: SymbolicDynamics) -> dict[str, Variation]:
        """The potential and the input map. Whatever they are, energy is accounted for."""
        shares = {"neural.potential": WIDE, "neural.inputs": NARROW}
        return {
            name: Variation(np.full(layer.size, share * np.sqrt(np.square(layer).mean())))
            for name, share in shares.items()
            if (layer := self.values.get(name)) is not None and layer.size <= MOST_WEIGHTS
        }

    def title(self, model: SymbolicDynamics) -> str:
        return f"a Lagrangian network of {self.size} weights"

    def laws(self, model: SymbolicDynamics) -> list[str]:
        names = model.state_names
        features = [f"{wave}({names[i]})" for i in self.angles for wave in ("sin", "cos")]
        features += [names[i] for i in self.lengths]
        inputs = f" + B{'(q)' * self.steered} u" * bool(self.held)
        drag = f" - the drag of {self.drags} learned units" * bool(self.drags)
        lines = [
            "M(q) q'' + C(q, q') = f, with C the Coriolis force that M implies",
            f"M = A(q)' A(q) + a small diagonal, where A has {self.rows} rows",
            f"f = -dV/dq{inputs} - viscous and dry friction{drag}",
            f"each function of q is a network of {', '.join(features)}, "
            f"with {self.hidden} gated units and a linear skip",
        ]
        if self.springs:
            lines.append(f"V also has {self.springs} log-cosh units on q, for springs")
        return lines


def _blocks(outputs: Any, count: int, size: int) -> list[Any]:
    return [outputs[i * size : (i + 1) * size] for i in range(count)]


def _combined(columns: list[Any], weights: Any) -> Any:
    """A matrix, given by its columns, times a vector."""
    first, *others = (part * weights[i : i + 1] for i, part in enumerate(columns))
    return sum(others, first)


def _projected(algebra: Algebra, columns: list[Any], vector: Any) -> Any:
    """The transpose of such a matrix times a vector."""
    return algebra.join(*(algebra.total(part * vector) for part in columns))


def _triangle(entries: list[Number], n: int) -> Number:
    matrix, remaining = casadi.SX.zeros(n, n), iter(entries)
    for i in range(n):
        for j in range(i + 1):
            matrix[i, j] = next(remaining)
    return matrix


@functools.cache
def _solver(n: int) -> casadi.Function:
    """M⁻¹ f, from one column of M's lower triangle and f."""
    lower, force = casadi.SX.sym("mass", n * (n + 1) // 2), casadi.SX.sym("force", n)
    factors = factorised(Code(), _triangle(casadi.vertsplit(lower), n))
    return casadi.Function("solve", [column(lower, force)], [solution(factors, force)])

"""The models of Hochlehnert et al., which can change regime only from one step to the next.

In their formulas h is the step, the masses are 1, and c is a contact network's answer, or the
recorded flag while training with touch feedback.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

from neuroenvs import arrays
from neuroenvs.dynamics import SymbolicDynamics
from neuroenvs.models.formula import Map
from neuroenvs.models.part import Shapes
from neuroenvs.models.perceptron import logistic
from neuroenvs.spaces import Spec
from neuroenvs.symbolic.code import Algebra
from neuroenvs.symbolic.equation import Parameters

_VERLET = "velocity Verlet on q'' = B u - grad V(q), with V a network"
VARIANTS = {
    "resnet": "next x = x + h N(x, u), with N a network",
    "resnet-contact": "next x = x + h N(x, u, c), with N a network",
    "vin": _VERLET,
    "cd-lagrange": f"{_VERLET}, and an impulse where a contact network says so",
    "cd-lagrange-no-touch": f"{_VERLET}, and an impulse times a contact network's answer",
}
_UNITS, _CONTACT_UNITS = 500, 100


@dataclass(frozen=True)
class Stepwise(Map):
    """As in the paper, normals and restitution are given: a floor, or neighbouring balls."""

    kind, learned = "stepwise", True

    variant: str
    restitution: float

    def shapes(self, spec: Spec) -> Shapes:
        n, pairs = spec.coordinates, spec.signals
        inputs, outputs = (
            (spec.bare + spec.actions + pairs, spec.bare) if self._residual else (n, 1)
        )
        layers = {"hidden": (_UNITS, inputs), "output": (outputs, _UNITS)}
        if pairs:
            layers["contact.0"] = _CONTACT_UNITS, spec.bare
            layers["contact.2"] = _CONTACT_UNITS, _CONTACT_UNITS
            layers["contact.4"] = pairs, _CONTACT_UNITS
        shapes: Shapes = {f"module.{name}.weight": shape for name, shape in layers.items()}
        shapes |= {f"module.{name}.bias": shape[:1] for name, shape in layers.items()}
        return shapes | {"module.drive": (spec.actions, n)}

    def check(self, spec: Spec) -> None:
        n, variant = spec.coordinates, arrays.choice("variant", self.variant, VARIANTS)
        needed = max(n - 1, 1) if variant.startswith("cd") else spec.signals * self._residual
        if spec.signals != needed or spec.states != 2 * n:
            raise ValueError(
                f"{variant} needs {needed} contact pairs for {n} coordinates, got {spec.signals}"
            )

    def step(self, algebra: Algebra, spec: Spec, p: Parameters, x: Any, u: Any) -> Any:
        """The signals are the probabilities of contact."""
        if not spec.signals:
            return self.advance(algebra, spec, p, x, u, None)[0]

        def gate(sensed: Any) -> Any:
            logits = self.logits(algebra, p, sensed)
            if self.variant == "cd-lagrange-no-touch":
                return logistic(algebra, logits)
            return -algebra.floor(algebra.clip(-logits, -1.0, 0.0))

        after, sensed = self.advance(algebra, spec, p, x, u, gate)
        return algebra.join(after, logistic(algebra, self.logits(algebra, p, sensed)))

    def advance(
        self, algebra: Algebra, spec: Spec, p: Parameters, x: Any, u: Any, gate: Any
    ) -> tuple[Any, Any]:
        """The next state, and what the contact network sees. `gate` gives c from that.

        Central differences have whole-step velocities outside, and half-step ones inside.
        """
        h, n = spec.dt, spec.coordinates
        if self._residual:
            inputs = algebra.join(x, u, *([gate(x)] if gate else []))
            hidden = _layer(algebra, p, "hidden", inputs, _softplus)
            return x + h * _layer(algebra, p, "output", hidden)[:], x

        def force(q: Any) -> Any:
            """Minus the gradient of the potential, whose units are softplus, with the drive."""
            units = _layer(algebra, p, "hidden", q, logistic)[:] * p["module.output.weight"].T[:]
            drive = algebra.layer(p["module.drive"].T, u)[:] if spec.actions else 0
            return drive - algebra.layer(p["module.hidden.weight"].T, units)[:]

        half = x[n:] + h / 2 * force(x[:n])
        q = x[:n] + h * half
        kick, sensed = h / 2 * force(q), algebra.join(q, half)
        v = half + kick
        if gate:
            speed = self.restitution * half + v + kick
            impulses = gate(sensed) * (speed if n == 1 else (speed[1:] - speed[:-1]) / 2)
            none = 0 * impulses[:1]
            pushes = algebra.join(none, impulses) - algebra.join(impulses, none)
            v = v - (impulses if n == 1 else pushes)
        return algebra.join(q, v), sensed

    def logits(self, algebra: Algebra, p: Parameters, sensed: Any) -> Any:
        """The contact network's."""
        for name in ("contact.0", "contact.2"):
            sensed = _layer(algebra, p, name, sensed, _relu)
        return _layer(algebra, p, "contact.4", sensed)[:]

    @property
    def _residual(self) -> bool:
        return self.variant.startswith("resnet")

    def repeats(self, angle: int) -> bool:
        return False

    def title(self, model: SymbolicDynamics) -> str:
        return "a network"

    def laws(self, model: SymbolicDynamics) -> list[str]:
        return [VARIANTS[self.variant]]


def _layer(algebra: Algebra, p: Parameters, name: str, x: Any, activation: Any = None) -> Any:
    weights, bias = p[f"module.{name}.weight"], p[f"module.{name}.bias"]
    return algebra.layer(weights, x, bias, activation and partial(activation, algebra))


def _relu(algebra: Algebra, z: Any) -> Any:
    return (z + algebra.abs(z)) / 2


def _softplus(algebra: Algebra, z: Any) -> Any:
    return _relu(algebra, z) + algebra.log1p(algebra.exp(-algebra.abs(z)))

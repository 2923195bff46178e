"""A graph as plain values, which a file can hold and which no reader has to execute."""

from dataclasses import dataclass
from typing import Annotated, Any, Self

import casadi
from msgspec import Meta

from neuroenvs.symbolic.graph import OPERATIONS, Graph, Number, column

_CODES = {name: getattr(casadi, f"OP_{name.upper()}") for name in OPERATIONS}
_BINARY = {
    *("add", "sub", "mul", "div", "pow", "constpow", "lt", "le", "eq", "ne", "and", "or"),
    *("if_else_zero", "copysign", "fmod", "remainder", "fmin", "fmax", "hypot", "atan2"),
}
MOST_NODES = 50_000


@dataclass(frozen=True)
class Recording:
    """Values are numbered through the inputs, and then through the nodes.

    Attributes:
        nodes: An operation with the numbers of its operands, or a constant as text with none.
    """

    inputs: int
    nodes: Annotated[tuple[tuple[str, tuple[int, ...]], ...], Meta(max_length=MOST_NODES)]
    outputs: tuple[int, ...]

    @classmethod
    def of(cls, expressions: Number, symbols: Number) -> Self:
        """That of a column of expressions in a column of symbols."""
        inputs, nodes = symbols.numel(), dict[tuple[str, tuple[int, ...]], int]()

        def record(name: str, *operands: Any) -> int:
            node = (repr(operands[0]), ()) if name == "const" else (name, operands)
            return nodes.setdefault(node, inputs + len(nodes))

        outputs = Graph(expressions, symbols).evaluate(range(inputs), record)
        if len(nodes) > MOST_NODES:
            raise ValueError(f"it has {len(nodes):,} operations, and the limit is {MOST_NODES:,}")
        return cls(inputs, tuple(nodes), tuple(outputs))

    def check(self) -> None:
        """Raise a ValueError unless each node is a number or a known operation on earlier ones."""
        for place, (name, operands) in enumerate(self.nodes, self.inputs):
            if not operands:
                float(name)
            elif name not in _CODES or len(operands) != 1 + (name in _BINARY):
                raise ValueError(f"its graph has an unknown operation {name!r}")
            if not all(0 <= k < place for k in operands):
                raise ValueError("its graph uses a value before it is computed")
        if not all(0 <= k < self.inputs + len(self.nodes) for k in self.outputs):
            raise ValueError("its graph gives a value that it does not compute")

    def __call__(self, inputs: Number) -> Number:
        """The outputs, for a column of `SX` inputs."""
        values = casadi.vertsplit(column(inputs))
        for name, operands in self.nodes:
            build = casadi.SX.binary if name in _BINARY else casadi.SX.unary
            given = (values[k] for k in operands)
            values.append(build(_CODES[name], *given) if operands else casadi.SX(float(name)))
        return column(*(values[k] for k in self.outputs))

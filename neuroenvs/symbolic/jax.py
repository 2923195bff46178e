"""Programs as pure functions of JAX's arrays, for one row. `jax.vmap` makes batches of them.

A program is first written down as nested blocks of statements, and JAX then traces a run of those.
Loops and branches become JAX's own, which carry the entries that they write.
"""

import math
import operator
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap

from neuroenvs.symbolic.code import rounded
from neuroenvs.symbolic.program import Batch, Program
from neuroenvs.symbolic.variables import Index, Size, Variable

Values: TypeAlias = dict[Any, Any]
"""Temporaries by name, and cells: (name, offset), or (name, None) for an array that is whole."""

_INTEGERS = {"+": operator.add, "*": operator.mul, "/": operator.floordiv, "%": operator.mod}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(lax, name) for name in ("add", "sub", "mul", "div", "neg", "erf")},
    **{name: getattr(lax, name) for name in ("lt", "le", "eq", "ne")},
    **{name: getattr(jnp, f"logical_{name}") for name in ("and", "or", "not")},
    **{"sq": lax.square, "twice": lambda a: a + a, "inv": lax.reciprocal, "constpow": jnp.pow},
    "if_else_zero": lambda condition, a: jnp.where(condition != 0, a, 0),
    # Its infinite slope at 0 would spoil even a gradient that does not depend on it.
    "sqrt": lambda a: jnp.where(a == 0, 0, jnp.sqrt(jnp.where(a == 0, 1, a))),
    "remainder": lambda a, b: a - b * jnp.round(a / b),
}
"""These differ from the function of the same name in `jax.numpy`, or are quicker to trace."""


@dataclass
class _Block:
    """`enter(body, carried, values)` runs it, given the cells that it must hand on.

    A block that is the rest of another after a jump has that jump's `label`.
    """

    enter: Callable[[Callable[[Values], None], list[Any], Values], None]
    label: str = ""
    statements: list[Callable[[Values], None]] = field(default_factory=list)
    written: dict[tuple[str, Any], None] = field(default_factory=dict)
    uses: Counter[str] = field(default_factory=Counter)

    def __call__(self, values: Values) -> None:
        for statement in self.statements:
            statement(values)


def _value(values: Values, operand: Any) -> Any:
    return values[str(operand)] if isinstance(operand, str | Index) else operand


class JAX(Program):
    """Writes a function of arrays of these shapes, which gives them all back as it leaves them."""

    def __init__(self, shapes: Sequence[tuple[int, ...]], dtype: str, order: int = 0) -> None:
        self._shapes, self._arguments, self._sizes = shapes, list[Variable](), dict[str, int]()
        self._blocks, self._whole = [_Block(lambda *_: None)], set[str]()
        self._shifts: dict[Size, tuple[Size, int]] = {}
        self._last: tuple[Any, ...] = (None, None, [])  # A store, its next place, and its values.
        self._given: dict[str, Any] = {}
        self._flags: dict[str, Variable] = {}  # Whether each loop with an exit goes on.
        super().__init__(order, dtype)

    def __call__(self, *arrays: Any) -> list[Array]:
        names, (top,) = [argument.name for argument in self._arguments], self._blocks
        given = self._given | {
            k: jnp.ravel(a).astype(self.dtype) for k, a in zip(names, arrays, strict=True)
        }
        top(values := {(name, None): array for name, array in given.items()})
        results = []
        for name, shape in zip(names, self._shapes, strict=True):
            array = values[name, None]
            if places := [k for own, k in top.written if own == name and name not in self._whole]:
                array = array.at[np.array(places)].set(jnp.stack([values[name, k] for k in places]))
            results.append(array.reshape(shape))
        return results

    def argument(self, *shape: int | str, dtype: str | None = None) -> Variable:
        own = Variable(self, self._fresh("a"), self._shapes[len(self._arguments)], self.dtype)
        self._arguments.append(own)
        self._declare(own.name, math.prod(own.shape))
        return own

    def batches(self, items: Size, share: Variable | None = None) -> Iterator[Batch]:
        return super().batches(items)

    def range(self, *bounds: Size, rolled: bool = False) -> Iterator[Size]:
        return super().range(*bounds, rolled=rolled and bounds not in ((1,), (0, 1)))

    def apply(self, function: Callable[..., Array], out: Variable, *given: Variable) -> None:
        """Fill an array with a function of others, whose places are known. It has no tangents."""
        operands = (self._load(each, self._places(each)) for each in given)
        self._store(out, self._places(out), self._say(function, *operands))

    def integer(self, sign: str, a: Size, b: Size) -> Index:
        found = Index(self, self._say(_INTEGERS[sign], a, b))
        if sign == "+" and isinstance(b, int):
            base, shift = self._affine(a)
            self._shifts[found] = base, shift + b
        return found

    def _affine(self, index: Size) -> tuple[Size, int]:
        """An index as another, or as None, plus a known number."""
        return (None, index) if isinstance(index, int) else self._shifts.get(index, (index, 0))

    def least(self, a: Size, b: Size) -> Size:
        known = isinstance(a, int) and isinstance(b, int)
        return min(a, b) if known else Index(self, self._say(jnp.minimum, a, b))

    def _say(self, function: Callable[..., Any], *operands: Any) -> str:
        def statement(values: Values) -> None:
            values[name] = function(*(_value(values, operand) for operand in operands))

        name = self._fresh("t")
        self._blocks[-1].statements.append(statement)
        return name

    def _compute(self, name: str, *operands: Any) -> str:
        if name == "const":
            return self._say(np.array, rounded(operands[0], self.dtype), np.dtype(self.dtype))
        function = _FUNCTIONS.get(name) or getattr(jnp, name)
        return self._say(lambda *own: function(*own).astype(self.dtype), *operands)

    def _truncate(self, value: str) -> str:
        return self._say(lambda own: jnp.asarray(own).astype(int), value)

    def _convert(self, index: Index) -> str:
        return self._say(lambda own: jnp.asarray(own).astype(self.dtype), index)

    def _multiply(self, weights: Variable, inputs: Variable, bias: Any, out: Variable) -> None:
        for plane in range(2**self.order):
            self.apply(
                partial(jnp.matmul, precision="highest"),
                out.tangent(plane),
                weights,
                inputs.tangent(plane),
            )
        if bias is not None:
            self.apply(jnp.add, out, out, bias)

    def _units(self, count: int) -> Iterator[Size]:
        """All at once."""
        if count:
            with self._scope():
                yield Index(self, self._say(np.arange, count))

    @staticmethod
    def _places(variable: Variable) -> Any:
        strides = np.array(variable.view().strides, int)
        return variable.offset + np.tensordot(strides, np.indices(variable.shape), 1)

    # An array is a cell for each entry, unless it is ever indexed by something that is not known.

    def _declare(self, name: str, size: int) -> None:
        self._sizes[name] = size
        self._use(name, 0)

    def _table(self, name: str, values: Any) -> str:
        self._given[name] = np.asarray(values, self.dtype)
        return name

    def _use(self, name: str, offset: Size) -> None:
        self._blocks[-1].uses[name] += 1
        if not isinstance(offset, int):
            self._whole.add(name)

    def _cell(self, values: Values, name: str, offset: int | None) -> Any:
        if (name, offset) in values:
            return values[name, offset]
        if (name, None) in values:
            return values[name, None][offset]
        return np.zeros(self._sizes[name] if offset is None else (), self.dtype)

    def _load(self, variable: Variable, offset: Size) -> str:
        def statement(values: Values) -> None:
            if variable.name not in self._whole:
                values[name] = self._cell(values, variable.name, offset)
                return
            array, place = self._cell(values, variable.name, None), _value(values, offset)
            if isinstance(place, Array):
                values[name] = lax.dynamic_index_in_dim(jnp.asarray(array), place, keepdims=False)
            else:
                values[name] = array[_run(place)].reshape(np.shape(place))

        name = self._fresh("t")
        self._use(variable.name, offset)
        self._blocks[-1].statements.append(statement)
        return name

    def _store(self, variable: Variable, offset: Size, value: str) -> None:
        """Stores to neighbouring places that follow each other are one update of a whole array."""

        def statement(values: Values) -> None:
            if name not in self._whole:
                values.update({(name, offset + k): values[own] for k, own in enumerate(run)})
                return
            array, place = jnp.asarray(self._cell(values, name, None)), _value(values, offset)
            if np.ndim(place):
                values[name, None] = array.at[_run(place)].set(values[value])
            else:
                own = jnp.stack([values[each] for each in run])
                values[name, None] = lax.dynamic_update_slice(array, own, [place])

        name, block, run = variable.name, self._blocks[-1], [value]
        self._use(name, offset)
        block.written[name, offset if isinstance(offset, int) else None] = None
        base, shift = self._affine(offset) if isinstance(offset, int | Index) else (object(), 0)
        if block.statements and self._last[:2] == (block.statements[-1], (name, base, shift)):
            self._last[2].append(value)
        else:
            block.statements.append(statement)
            self._last = statement, None, run
        self._last = self._last[0], (name, base, shift + 1), self._last[2]

    # Blocks.

    def _close(self) -> _Block:
        block, outer = self._blocks.pop(), self._blocks[-1]

        def statement(values: Values) -> None:
            uses, whole = self._blocks[0].uses, self._whole
            shared = (cell for cell in block.written if block.uses[cell[0]] < uses[cell[0]])
            cells = [*dict.fromkeys((name, None if name in whole else k) for name, k in shared)]
            values.update({cell: self._cell(values, *cell) for cell in cells})
            block.enter(block, cells, values)

        outer.statements.append(statement)
        outer.written |= block.written
        outer.uses += block.uses
        return block

    @contextmanager
    def _counted(self, start: Size, stop: Size) -> Iterator[str]:
        """If its end is known it counts from 0, so that rows which start apart share a counter."""
        counter, flag, depth = self._fresh("i"), None, len(self._blocks)
        if self._exits and self._exits[-1] not in self._flags:
            flag = self._flags[self._exits[-1]] = self.array(value=1, plain=True)
        late = isinstance(start, Index) and isinstance(stop, int)
        self._blocks.append(_Block(partial(_repeat, counter, 0 if late else start, stop, flag)))
        if late:
            self._blocks.append(_Block(partial(_branch, self._say(operator.ge, counter, start))))
        yield counter
        while len(self._blocks) > depth:
            self._close()

    def _jump_unless(self, condition: str, label: str) -> None:
        if label in self._flags:
            self._store(self._flags[label], 0, condition)
        self._blocks.append(_Block(partial(_branch, condition), label))

    def _label(self, label: str) -> None:
        """After a branch in which a loop may have ended, the rest of its turn is a branch too."""
        exits = []
        while label not in self._flags and (closed := self._close().label) != label:
            exits.append(closed)
        for left in dict.fromkeys(exits):
            self._jump_unless(self._load(self._flags[left], 0), left)


def _run(places: Any) -> Any:
    """Known places as an index, which is a slice if they follow each other."""
    flat = np.ravel(places)
    follow = np.ndim(places) and flat.size and (np.diff(flat) == 1).all()
    return slice(flat[0], flat[-1] + 1) if follow else places


def _turn(body: Callable[[Values], None], cells: list[Any], values: Values, *own: Any) -> list[Any]:
    body(inner := values | dict(zip(cells, own, strict=True)))
    return [inner[cell] for cell in cells]


@custom_vmap
def _anywhere(holds: Array) -> Array:
    return holds


@_anywhere.def_vmap
def _in_any_row(size: int, batched: Any, holds: Array) -> tuple[Array, bool]:
    return _anywhere(holds.any()), False


def _branch(
    condition: str, body: Callable[[Values], None], cells: list[Any], values: Values
) -> None:
    """It is skipped if no row takes it. A branch for each row would give each its own counters."""

    def taken(*own: Any) -> list[Any]:
        pairs = zip(_turn(body, cells, values, *own), own, strict=True)
        return [lax.select(holds, new, old) for new, old in pairs]

    holds = values[condition] != 0
    after = lax.cond(
        _anywhere(holds), taken, lambda *own: [*own], *(values[cell] for cell in cells)
    )
    values.update(zip(cells, after, strict=True))


def _repeat(
    counter: str,
    start: Size,
    stop: Size,
    flag: Variable | None,
    body: Callable[[Values], None],
    cells: list[Any],
    values: Values,
) -> None:
    def turn(count: Array, own: list[Any]) -> list[Any]:
        return _turn(body, cells, values | {counter: count}, *own)

    first, last = (_value(values, bound) for bound in (start, stop))
    before = [values[cell] for cell in cells]
    if flag and (flag.name, 0) in cells:
        going = cells.index((flag.name, 0))
        after = lax.while_loop(
            lambda state: (state[0] < last) & (state[1][going] != 0),
            lambda state: (state[0] + 1, turn(*state)),
            (first, before),
        )[1]
    else:
        after = lax.fori_loop(first, last, turn, before)
    values.update(zip(cells, after, strict=True))

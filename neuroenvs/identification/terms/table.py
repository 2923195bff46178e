"""A twin that is being fitted, run from a table of its terms so that no change compiles anew."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import casadi
import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.data.windows import MEMORY, Windows
from neuroenvs.dynamics import SymbolicDynamics
from neuroenvs.models.bodies.term_sum import TermSum
from neuroenvs.models.bodies.term_table import COEFFICIENT, TermTable, table_row
from neuroenvs.models.bodies.terms import Term
from neuroenvs.models.mechanism import Mechanism
from neuroenvs.spaces import Spec
from neuroenvs.symbolic.equation import Layout, unpack
from neuroenvs.symbolic.kernel import WIDTH
from neuroenvs.symbolic.llvm import LLVM
from neuroenvs.symbolic.variables import Variable
from neuroenvs.twins.twin import Twin

_row = functools.lru_cache(2**14)(table_row)


@dataclass(frozen=True, eq=False)
class Tabled(SymbolicDynamics):
    """The twin, and `extra` terms with the coefficient 0. Its actions are `Windows.held`."""

    twin: Twin[TermSum]
    extra: Sequence[Term] = ()

    body = TermTable(())

    @cached_property
    def spec(self) -> Spec:  # type: ignore[override]
        spec = self.twin.spec
        return replace(spec, states=spec.bare, actions=(MEMORY + 1) * spec.actions)

    @cached_property
    def equation(self) -> Mechanism:
        return self.body.equation(self.spec, self.twin.networks)

    @cached_property
    def values(self) -> dict[str, Any]:
        twin = self.twin
        table = np.array([_row(term) for term in (*twin.body.terms, *self.extra)])
        table[: len(twin.body.terms), COEFFICIENT] = twin.body.coefficients
        own = {"dt": twin.dt, "tolerance": twin.tolerance, "count": len(table)}
        weights = {name: value for part in twin.networks for name, value in part.values.items()}
        return own | weights | {"table": table}

    @cached_property
    def layout(self) -> Layout:
        *fixed, (name, (_, width)) = super().layout
        return *fixed, (name, (0, width))  # One kernel serves any number of rows.

    def predict(self, windows: Windows, starts: Array | None = None) -> Array:
        """Predictions shaped like `windows.states`, from the recorded or the given starts."""
        starts = windows.states[:, 0] if starts is None else starts
        later = self.outputs(starts, windows.held)[..., self.spec.space.bare]
        return np.concatenate([starts[:, None], later], axis=1)

    def by_start(self, starts: Array, held: Array) -> Array:
        """The derivatives (W, L, n, n) of the later states by the first."""
        return self.sensitivities(starts, held, np.arange(self.spec.states))[
            :, :, : self.spec.states
        ]

    def jacobian(self, starts: Array, held: Array) -> Array:
        """Those (W, L, n, n + C) by that, and by each term's coefficient, the extra ones last."""
        own, extra = len(self.twin.body.terms), self.extra
        # Every lane runs the whole table, so it holds no more extra terms than there are lanes.
        own_table = Tabled(self.twin)
        parts = [own_table.by_start(starts, held), own_table._by_rows(starts, held, 0)] + [
            Tabled(self.twin, extra[k : k + WIDTH])._by_rows(starts, held, own)
            for k in range(0, len(extra), WIDTH)
        ]
        return np.concatenate(parts, axis=3)

    def balance(self, states: Array, held: Array) -> tuple[Array, Array]:
        """M (B, n, n) and f (B, n) at rows of [q, v] and of the current and past actions."""
        rows, n = len(states), self.spec.coordinates
        lower, force = np.empty((rows, n, n)), np.empty((rows, n))
        inputs = np.ascontiguousarray(states), np.ascontiguousarray(held)
        self.kernel(_balance)(self.vector, *inputs, lower, force)
        return lower + np.tril(lower, -1).swapaxes(1, 2), force

    def _by_rows(self, starts: Array, held: Array, first: int) -> Array:
        spec, table = self.spec, self.values["table"]
        end = spec.states + spec.actions + len(self.vector)
        directions = np.arange(end - table.size + COEFFICIENT, end, table.shape[1])[first:]
        return self.sensitivities(starts, held, directions)[:, :, : spec.states]


def _balance(code: LLVM, equation: Mechanism, layout: Layout) -> None:
    spec, p, n = equation.spec, unpack(code.argument("P"), layout), equation.spec.coordinates

    def sides(x: Variable, held: Variable) -> tuple[Any, Any]:
        mass, force, _ = equation.balance(code, x.value, held, p)
        return casadi.tril(mass.value), force

    inputs = [code.argument("B", spec.states), code.argument("B", spec.actions)]
    code.map(sides, inputs, [code.argument("B", n, n), code.argument("B", n)])

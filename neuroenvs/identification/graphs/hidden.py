"""The hidden values of a `GraphBody`: where they lie in the data, and the guess at them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import casadi
import numpy as np

from neuroenvs.arrays import Array, spread
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.data.windows import Windows
from neuroenvs.models.bodies.graph import GraphBody
from neuroenvs.symbolic.graph import column
from neuroenvs.twins.twin import Twin

_NEWTON_STEPS = 8
_FORCED_WINDOW, _FORCED_STEPS = 128, 2000
_LEAST_DEVIATION = 0.01  # Of a hidden value's spread.
_WIDTH = 4.0, 0.15  # Of a level's guess: the runs' first rows' spreads, and the data's at least.


@dataclass(frozen=True, eq=False)
class Hidden:
    """A twin of a graph beside its data. *Plain* rows are a bare state and the hidden values."""

    twin: Twin[GraphBody]
    data: Trajectories

    @property
    def count(self) -> int:
        """That of the hidden values."""
        return self.twin.body.latent(self.twin.spec)

    @cached_property
    def _rate(self) -> casadi.Function:
        """(plain row, action) → its rate, and the Jacobians by the row and by the parameters."""
        body, spec = self.twin.body, self.twin.spec
        sizes = spec.bare + self.count, spec.actions, len(body.constants)
        y, u, p = (casadi.SX.sym("input", size) for size in sizes)
        rate = body.plain_rate(spec, y, u, p, 0)
        found = [rate, casadi.densify(casadi.jacobian(rate, column(y, p)))]
        known = casadi.substitute(found, [p], [casadi.SX(body["parameters"])])
        return casadi.Function("rate", [y, u], known)

    def linearised(self, rows: Array, actions: Array) -> tuple[Array, Array]:
        """The rates (B, n) of plain rows, and their Jacobians by those and by the parameters."""
        rate, jacobian = (each.full() for each in self._rate(rows.T, actions.T))
        jacobian = jacobian.reshape(len(rate), len(rows), -1).swapaxes(0, 1)
        rate, jacobian = (np.nan_to_num(each, posinf=0, neginf=0) for each in (rate.T, jacobian))
        return rate, jacobian

    def at_rest(self, bare: Array, actions: Array, start: Array, levels: bool) -> Array:
        """The hidden values (B, ·) that bring all rates nearest to 0, by Gauss-Newton.

        The levels keep their `start` unless they are asked for. Without them, only the rates of
        the hidden values count.
        """
        n, hidden = self.twin.spec.bare, np.tile(start, (len(bare), 1))
        free = np.flatnonzero(~np.array(self.twin.body.steady(self.twin.spec), bool) | levels)
        counted = slice(0 if levels else n, None)
        for _ in range(_NEWTON_STEPS):
            rate, jacobian = self.linearised(np.hstack([bare, hidden]), actions)
            steps = np.linalg.pinv(jacobian[:, counted, n + free]) @ rate[:, counted, None]
            hidden[:, free] -= steps[..., 0]
        return hidden

    def forced(self) -> tuple[Array, Array]:
        """Plain rows and their actions, from runs whose bare state is held to the data."""
        spec, n = self.twin.spec, self.twin.spec.bare
        windows = Windows.of(self.data, _FORCED_WINDOW).at_most(_FORCED_STEPS)
        plain, actions = (
            self.guessing(np.eye(1, n + 2, n + 1).repeat(self.count, 0)),
            windows.actions,
        )
        rows = [self.at_rest(windows.states[:, 0], actions[:, 0], np.zeros(self.count), False)]
        for t in range(windows.length - 1 if self.count else 0):
            x = np.hstack([windows.states[:, t], rows[-1]])
            after = plain.outputs(x, actions[:, t : t + 1])[:, 0, spec.space.latents]
            rows.append(np.where(np.isfinite(after), after, rows[-1]))
        found = np.concatenate([windows.states[:, : len(rows)], np.stack(rows, axis=1)], axis=2)
        return np.concatenate(found), np.concatenate(actions[:, : len(rows)])

    def scales(self, rows: Array, actions: Array) -> Array:
        """For each hidden value and each parameter, the change that alters a rate by its size."""
        n, (rates, jacobian) = self.twin.spec.bare, self.linearised(rows, actions)
        before, _, after = self.data.transitions()
        sizes = np.sqrt(np.square(rates).mean(axis=0))
        sizes[:n] = np.sqrt(np.square(after - before).mean(axis=0)) / self.data.dt
        effects = np.sqrt(np.square(jacobian[..., n:]).mean(axis=0))
        ratios = np.where((effects > 0) & (sizes[:, None] > 0), sizes[:, None] / effects, np.inf)
        return np.nan_to_num(ratios.min(axis=0), posinf=1.0)

    def plain(self, states: Array) -> Array:
        """The plain rows of full states."""
        body, spec = self.twin.body, self.twin.spec
        bare, latents = states[:, : spec.bare], states[:, spec.space.latents][:, : self.count]
        return np.hstack([bare, self._guess(body, bare) + body["guess"][:, -1] * latents])

    def regressed(self, rows: Array, least: Any = 0.0) -> Twin[GraphBody]:
        """The twin that guesses by least squares on plain rows.

        A value that does not follow the bare state is guessed to be its mean. Otherwise each
        correction of that state by a filter would move it too.
        """
        body, spec, n = self.twin.body, self.twin.spec, self.twin.spec.bare
        bare, hidden = rows[:, :n], rows[:, n:]
        centre, sizes = bare.mean(axis=0), spread(bare)
        used = [not (body.base or (i in spec.angles and body.periodic(i))) for i in range(n)]
        weights = np.linalg.lstsq(
            (bare - centre) / sizes * used, hidden - hidden.mean(axis=0), 1e-3
        )[0]
        jacobians = self.linearised(
            rows, np.resize(self.data.actions[0], (len(rows), spec.actions))
        )[1]
        weights = (
            weights.T / sizes * used * (np.abs(jacobians[:, n:, :n]).sum(axis=(0, 2)) > 0)[:, None]
        )
        return self._covering(rows, weights, hidden.mean(axis=0), centre, sizes, least)

    def resting(self, rows: Array) -> Twin[GraphBody]:
        """The twin that takes a bare state to be at rest, as the first row of a run often is."""
        n, firsts = self.twin.spec.bare, np.array([x[0] for x in self.data.states])
        centre, actions = np.median(firsts, axis=0), np.concatenate(self.data.actions)
        least = _WIDTH[1] * spread(np.concatenate(self.data.states))
        width = _WIDTH[0] * np.maximum(np.median(np.abs(firsts - centre), axis=0), least)
        idle = np.tile(np.clip(0, actions.min(axis=0), actions.max(axis=0)), (n + 1, 1))
        points = np.vstack([centre, centre + np.diag(least)])
        own, *moved = self.at_rest(points, idle, rows[:, n:].mean(axis=0), True)
        return self._covering(rows, (moved - own).T / least, own, centre, width)

    def guessing(self, guess: Array, **values: Any) -> Twin[GraphBody]:
        """The twin with another guess."""
        return replace(self.twin, body=self.twin.body.changed(guess=guess, **values))

    def _covering(
        self, rows: Array, weights: Array, bias: Array, centre: Array, width: Array, least: Any = 0
    ) -> Twin[GraphBody]:
        """With deviations that cover the rows. A parameter takes over its offset's bias."""
        body, n = self.twin.body, self.twin.spec.bare
        table = np.column_stack([weights, bias, np.ones(len(bias))])
        guess = self._guess(body.changed(guess=table, centre=centre, width=width), rows[:, :n])
        table[:, -1] = np.sqrt(np.square(rows[:, n:] - guess).mean(axis=0))
        table[:, -1] = np.maximum(
            table[:, -1], np.maximum(least, _LEAST_DEVIATION * spread(rows[:, n:]))
        )
        values, offsets = body["parameters"].copy(), slice(self.count - len(body.varying), None)
        values[body.varying] += table[offsets, -2]
        table[offsets, -2] = 0.0
        return self.guessing(table, centre=centre, width=width, parameters=values)

    def _guess(self, body: GraphBody, bare: Array) -> Array:
        x = casadi.SX.sym("x", bare.shape[1])
        own = (casadi.SX(casadi.DM(body[name])) for name in ("guess", "centre", "width"))
        guess = body.guessed(self.twin.spec, x, *own) if self.count else casadi.SX(0, 1)
        return (
            casadi.Function("guess", [x], [guess])(bare.T).full().T.reshape(len(bare), self.count)
        )

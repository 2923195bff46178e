"""The Lagrangian twin between contacts, in torch. `twins.mechanism` has the equation."""

import numpy as np
import torch
from torch import Tensor, nn

from neuroenvs.compiled.ode import ERROR_WEIGHTS, MOST_SUBSTEPS, SLOWEST_RATE, TABLEAU
from neuroenvs.twins.lagrangian import LagrangianTwin
from neuroenvs.twins.modules.base import TwinModule
from neuroenvs.twins.modules.dissipation import FlowModule
from neuroenvs.twins.modules.network import NetworkModule
from neuroenvs.twins.terms import FRICTION, INPUT, MASS, POTENTIAL, SHAPES, Term


class _Group(nn.Module):
    """Terms of some kinds and shapes as tensors, and where their coefficients are."""

    index: Tensor
    directions: Tensor

    def __init__(
        self, twin: LagrangianTwin, kinds: tuple[str, ...], shapes: tuple[str, ...]
    ) -> None:
        super().__init__()
        index = [
            k for k, term in enumerate(twin.terms) if term.kind in kinds and term.shape in shapes
        ]
        self.terms: list[Term] = [twin.terms[k] for k in index]
        self.register_buffer("index", torch.tensor(index, dtype=torch.long))
        directions = np.reshape(
            [term.direction for term in self.terms], (-1, twin.spec.coordinates)
        )
        self.keep(directions=directions)

    def keep(self, **tables: object) -> None:
        for name, table in tables.items():
            self.register_buffer(name, torch.tensor(np.array(table, np.float64)))


class _Ridges(_Group):
    """Mass and potential terms that are all waves, or all powers."""

    order: Tensor
    is_potential: Tensor
    entries: Tensor

    def __init__(self, twin: LagrangianTwin, waves: bool) -> None:
        super().__init__(twin, (MASS, POTENTIAL), SHAPES[5:7] if waves else SHAPES[:5])
        self.waves, n = waves, twin.spec.coordinates
        entries = np.zeros((len(self.terms), n, n))
        for entry, term in zip(entries, self.terms, strict=True):
            entry[term.i, term.j] = entry[term.j, term.i] = term.kind == MASS
        self.keep(
            # The phase of a wave, or the exponent of a power.
            order=[
                np.pi / 2 * (t.shape == "sin") if waves else SHAPES.index(t.shape)
                for t in self.terms
            ],
            is_potential=[term.kind == POTENTIAL for term in self.terms],
            entries=entries.reshape(-1, n * n),
        )

    def forward(self, coefficients: Tensor, q: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        c, z, n = coefficients[self.index], q @ self.directions.T, q.shape[1]
        if self.waves:
            value, slope = c * (z - self.order).cos(), -c * (z - self.order).sin()
        else:
            value, slope = c * z**self.order, c * self.order * z ** (self.order - 1).clamp(min=0)
        change = ((slope * (v @ self.directions.T)) @ self.entries).view(-1, n, n)
        kinetic = 0.5 * (v[:, :, None] * v[:, None]).flatten(1) @ self.entries.T
        force = (slope * (kinetic - self.is_potential)) @ self.directions - (
            change * v[:, None]
        ).sum(2)
        return (value @ self.entries).view(-1, n, n), force


class _Friction(_Group):
    weights: Tensor
    squared_widths: Tensor

    def __init__(self, twin: LagrangianTwin) -> None:
        super().__init__(twin, (FRICTION,), SHAPES)
        weights = [[term.shape == shape for term in self.terms] for shape in SHAPES[7:]]
        self.keep(weights=weights, squared_widths=[term.width**2 or 1.0 for term in self.terms])

    def forward(self, coefficients: Tensor, v: Tensor) -> Tensor:
        viscous, drag, dry = self.weights * coefficients[self.index]
        speed = v @ self.directions.T
        ratio = viscous + drag * speed.abs() + dry * (speed * speed + self.squared_widths).rsqrt()
        return -(ratio * speed) @ self.directions


class LagrangianModule(TwinModule):
    """The same equation and the same substeps as the compiled kernel."""

    def __init__(self, twin: LagrangianTwin) -> None:
        super().__init__(twin.spec)
        self.tolerance = twin.tolerance
        self.coefficients = nn.Parameter(torch.tensor(twin.coefficients))
        self.ridges = nn.ModuleList([_Ridges(twin, waves=False), _Ridges(twin, waves=True)])
        self.friction, self.inputs = _Friction(twin), _Group(twin, (INPUT,), SHAPES)
        self.flow = FlowModule(twin.flow, np.ones(twin.spec.coordinates + 1)) if twin.flow else None
        self.network = NetworkModule(twin.network) if twin.network else None

    def rate(self, x: Tensor, held: Tensor, drive: Tensor) -> Tensor:
        """[v, v̇] at [q, v], given the held actions and their force."""
        q, v = x.chunk(2, dim=1)
        (mass, force), (wave_mass, wave_force) = (
            part(self.coefficients, q, v) for part in self.ridges
        )
        force = force + wave_force + drive + self.friction(self.coefficients, v)
        if self.flow:
            force = force + self.flow(x)
        if self.network:
            force = force + self.network(torch.cat([x, held], dim=1))
        return torch.cat([v, torch.linalg.solve_ex(mass + wave_mass, force).result], dim=1)

    def advance(self, x: Tensor, u: Tensor) -> Tensor:
        bare, inputs = self.spec.bare, self.inputs
        held = torch.cat([u, x[:, bare:]], dim=1)
        levels = held[:, [term.i for term in inputs.terms]] * self.coefficients[inputs.index]
        after = self._integrate(x[:, :bare], held, levels @ inputs.directions)
        return torch.cat([after, held[:, : x.shape[1] - bare]], dim=1)

    def _integrate(self, x: Tensor, held: Tensor, drive: Tensor) -> Tensor:
        """As `compiled.ode.integrate`. Rows drop out as they finish."""
        dt, rate = self.spec.dt, self.rate(x, held, drive)
        left, wanted = x.new_full((len(x), 1), dt), x.new_full((len(x), 1), dt)
        rows = torch.arange(len(x), device=x.device)
        for _ in range(MOST_SUBSTEPS):
            h = left[rows] / (left[rows] / wanted[rows]).ceil()
            trial, last, error = self._attempt(x[rows], rate[rows], h, held[rows], drive[rows])
            good = error[:, 0] <= 1
            x = x.index_copy(0, rows[good], trial[good])
            rate = rate.index_copy(0, rows[good], last[good])
            left[rows[good]] -= h[good]
            wanted[rows] = h * (0.9 * error**-0.125).nan_to_num(0.1, 4.0).clamp(0.1, 4.0)
            rows = rows[((left > 0) & (wanted > 1e-9 * dt))[rows, 0]]
            if not len(rows):
                break
        return torch.where(left > 0, torch.inf, x)

    def _attempt(
        self, x: Tensor, rate: Tensor, h: Tensor, held: Tensor, drive: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        rates = [rate]
        for weights in x.new_tensor(TABLEAU):
            trial = x + h * (torch.stack(rates, dim=2) @ weights[: len(rates)])
            rates.append(self.rate(trial, held, drive))
        with torch.no_grad():
            # In float32, rounding would pass for an error that no substep can reduce.
            slowest = max(SLOWEST_RATE, 1e7 * torch.finfo(x.dtype).eps)
            gap = torch.stack(rates, dim=2) @ x.new_tensor(ERROR_WEIGHTS)
            scale = (rate.square().sum(1, keepdim=True) + slowest**2) * self.tolerance**2
        return trial, rates[-1], gap.square().sum(1, keepdim=True) / scale

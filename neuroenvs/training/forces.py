"""Training the dissipation and the network for the forces that a Lagrangian twin's terms miss.

Backpropagation through the integrator would evaluate them some twenty times a step. Instead the
rollouts are linearised in a force at each step's midpoint, and torch trains on that multi-step
error with one evaluation a step. Linearising again removes what this neglects.

Symbols: W windows of L steps with R errors each, n coordinates, C coefficients of terms.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from neuroenvs.arrays import Array
from neuroenvs.data.windows import Windows
from neuroenvs.training.calibration import Calibration, least_squares
from neuroenvs.training.dictionary import axis
from neuroenvs.training.guess import admissible
from neuroenvs.training.job import Job
from neuroenvs.twins.dissipation import Flow
from neuroenvs.twins.lagrangian import LagrangianTwin
from neuroenvs.twins.modules.dissipation import FlowModule
from neuroenvs.twins.modules.network import NetworkModule, to_array
from neuroenvs.twins.network import Network, spread

_WINDOW = 16
_HIDDEN = (64, 64)
_UNITS_PER_COORDINATE = 8
_UPDATES = 4000


class _Linearised(NamedTuple):
    inputs: Array  # (W, L, ·): the midpoints, and the held actions.
    errors: Array  # (W, R), weighted.
    by_force: Array  # (W, R, L n).
    by_coefficient: Array  # (W, R, C).

    @property
    def needed(self) -> Array:
        """The size (n,) of the forces that would explain the errors."""
        slopes = self.by_force.reshape(*self.errors.shape, self.inputs.shape[1], -1)
        reach = np.square(slopes).sum(axis=2).mean(axis=(0, 1))
        size: Array = np.sqrt(np.square(self.errors).mean() / (reach + 1e-12 * reach.max()))
        return size


def _linearise(calibration: Calibration) -> _Linearised:
    twin, windows = calibration.twin, calibration.windows
    spec, count, steps, n = twin.spec, len(windows), windows.length, twin.spec.coordinates
    starts = windows.starts(spec, calibration.starts)
    later = np.nan_to_num(
        twin.outputs(starts, windows.actions)[..., : spec.states], posinf=0, neginf=0
    )
    before = np.concatenate([starts[:, None], later[:, :-1]], axis=1)
    middle = (before + later)[..., : 2 * n] / 2
    held = np.concatenate([windows.actions, before[..., 2 * n :]], axis=2)

    def flat(array: Array) -> Array:
        return array.reshape(count * steps, array.shape[2])

    jacobians = twin.differentiate(flat(before), flat(windows.actions))[:, : 2 * n, : 2 * n]
    kicks = twin.dt * np.linalg.inv(twin.equation(flat(middle), flat(held))[0])
    effects = ((jacobians + np.eye(2 * n))[..., n:] @ kicks / 2).reshape(count, steps, 2 * n, n)
    slopes = np.zeros((count, steps + 1, 2 * n, steps * n))
    for t, jacobian in enumerate(jacobians.reshape(count, steps, 2 * n, 2 * n).swapaxes(0, 1)):
        slopes[:, t + 1] = jacobian @ slopes[:, t]
        slopes[:, t + 1, :, t * n : (t + 1) * n] = effects[:, t]

    by_force = (np.nan_to_num(slopes) * calibration.weights[..., None]).reshape(
        count, -1, steps * n
    )
    system = np.concatenate(
        [by_force, calibration.slopes(calibration.variants(list(twin.terms)))], axis=2
    )
    if steps >= 4:
        by_start = calibration.start_slopes()
        system -= by_start @ least_squares(by_start, system)
    inputs = np.concatenate([middle, held], axis=2)
    return _Linearised(
        inputs, system[..., -1], system[..., : steps * n], system[..., steps * n : -1]
    )


def _flow(job: Job, twin: LagrangianTwin, problem: _Linearised) -> FlowModule:
    """The twin's dissipation, or a faint one over the waves that its terms have found."""
    n = twin.spec.coordinates
    speeds = spread(problem.inputs[..., n : 2 * n].reshape(-1, n))
    scales = np.cbrt(np.mean(problem.needed * speeds)) / np.append(speeds, 1.0)
    if twin.flow:  # Keep the size that it was first trained at, as the errors shrink.
        return FlowModule(
            twin.flow, scales * np.linalg.norm(twin.flow.weights / scales[:, None]) / 3
        )
    waves = {term.direction for term in twin.terms if term.shape in ("cos", "sin")}
    directions = np.reshape(sorted(waves | {axis(n, i) for i in twin.spec.angles}), (-1, n)).astype(
        float
    )
    units = min(_UNITS_PER_COORDINATE * n, 48)
    weights = job.rng.normal(
        0, 0.2 / np.sqrt((n + 1) * (len(directions) + 1)), (units, n + 1, 2 * len(directions) + 1)
    )
    return FlowModule(
        Flow(directions, weights * scales[:, None], np.full(units, 0.1 * scales[-1])), scales
    )


def _network(job: Job, twin: LagrangianTwin, problem: _Linearised) -> NetworkModule:
    """The twin's network, or one that gives no force yet."""
    rows = problem.inputs.reshape(-1, problem.inputs.shape[2])
    outputs = np.outer([-1, 1], problem.needed)
    return NetworkModule(
        twin.network or Network.initial(rows, outputs, _HIDDEN, job.rng, angles=twin.spec.angles)
    )


def trained(job: Job, twin: LagrangianTwin, measured: Array, part: str) -> LagrangianTwin:
    """The twin after one more round of training its "flow" or its "network", with its terms."""
    parts = (Windows.of(data, _WINDOW).at_most(40_000) for data in (job.training, job.validation))
    training, validation = (
        _linearise(Calibration.of(twin, windows, measured)) for windows in parts
    )
    fresh = getattr(twin, part) is None
    module = (_flow if part == "flow" else _network)(job, twin, training).to(job.device).float()

    # The coefficients move along directions that change the errors independently and equally.
    columns = training.by_coefficient.reshape(-1, len(twin.terms))
    sizes = np.linalg.norm(columns, axis=0) + 1e-100
    _, strengths, axes = np.linalg.svd(columns / sizes, full_matrices=False)
    basis = (axes.T / strengths / sizes[:, None])[:, strengths > 1e-3] * np.sqrt(len(columns)) / 3
    shift = nn.Parameter(job.tensor(np.zeros(basis.shape[1])))

    def residuals_of(problem: _Linearised) -> Callable[..., Tensor]:
        inputs, errors, by_force, by_shift = map(
            job.tensor, (*problem[:3], problem.by_coefficient @ basis)
        )

        def effect(rows: Any) -> Tensor:
            return (by_force[rows] * module(inputs[rows]).flatten(1)[:, None]).sum(2) + by_shift[
                rows
            ] @ shift

        with torch.no_grad():
            offset = errors if fresh else errors - effect(slice(None))
        return lambda rows=slice(None): offset[rows] + effect(rows)

    rows, steps = training.inputs.shape[:2]
    batch = max(16, 256 // steps)
    settled = not fresh and part == "flow"
    job.train(
        nn.ModuleList([module, nn.ParameterList([shift])]),
        residuals_of(training),
        residuals_of(validation),
        rows=rows,
        optimizer="lbfgs" if settled else "adam",
        epochs=int(
            np.clip(200_000 / (rows * steps), 10, 60)
            if settled
            else np.clip(_UPDATES * batch / rows, 10, 300)
        ),
        batch=batch,
    )
    terms = admissible(
        twin,
        list(twin.terms),
        twin.coefficients + basis @ to_array(shift),
        training.inputs[:, 0, : twin.spec.bare],
    )
    update: dict[str, Any] = {part: module.trained()}
    return replace(terms or twin, **update)

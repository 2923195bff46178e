"""Training drag and a network for the forces that a mechanism's own equation misses.

Backpropagation through the integrator would evaluate them some twenty times a step. Instead the
rollouts are linearised in a force at each step's midpoint, and torch trains on that multi-step
error with one evaluation a step. Linearising again removes what this neglects.

Symbols: W windows of L steps with R errors each, n coordinates, C of its coefficients.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from neuroenvs.arrays import Array, spread
from neuroenvs.data.windows import Windows
from neuroenvs.identification.attachments.scores import FORCE_WINDOW, judged
from neuroenvs.identification.estimator import MultipleShooting
from neuroenvs.identification.job import Job
from neuroenvs.identification.networks.training import Trainable, tensor, train
from neuroenvs.identification.refinement import Shoot, refine
from neuroenvs.identification.terms.candidates import axis
from neuroenvs.models.bodies.term_sum import TermSum
from neuroenvs.models.bodies.terms import WAVES
from neuroenvs.models.forces.drag import Drag
from neuroenvs.models.forces.network import ForceNetwork
from neuroenvs.models.mechanism import mass_matrices
from neuroenvs.symbolic.tensors import to_array
from neuroenvs.twins.twin import Twin

_DRAG_UNITS = (8, 48)  # For each coordinate, and in all.
_DRAG_START = (0.2, 0.1)  # The size of its first weights and linear part.
_FORCE_LAYERS = (64, 64)
_FORCE_STEPS = 40_000  # That are linearised.
_FORCE_UPDATES = 4000  # Of Adam, in a round.
_POLISH_WORK = 200_000  # Steps times epochs of L-BFGS, in a later round.
_FORCE_EPOCHS = (10, 300)  # The fewest and the most of each.
_POLISH_EPOCHS = (10, 60)
_WEAKEST_DIRECTION = 1e-3  # Of the coefficients, that moves with the weights.


class _Linearised(NamedTuple):
    inputs: Array  # (W, L, ·): the midpoints, and the held actions.
    errors: Array  # (W, R), weighted.
    by_force: Array  # (W, R, L n).
    by_coefficient: Array  # (W, R, C).

    @property
    def needed(self) -> Array:
        """The size (n,) of the forces that would explain the errors."""
        by_force = self.by_force.reshape(*self.errors.shape, self.inputs.shape[1], -1)
        reach = np.square(by_force).sum(axis=2).mean(axis=(0, 1))
        size: Array = np.sqrt(np.square(self.errors).mean() / (reach + 1e-12 * reach.max()))
        return size


def _linearise(shooting: MultipleShooting[Any]) -> _Linearised:
    twin, windows, table = shooting.twin, shooting.windows, shooting.runner
    count, steps, n, size = len(windows), windows.length, twin.spec.coordinates, twin.spec.bare
    states = np.nan_to_num(table.predict(windows, shooting.starts), posinf=0, neginf=0)
    middle, held = (states[:, :-1] + states[:, 1:]) / 2, np.concatenate(windows.held)

    jacobians = table.by_start(np.concatenate(states[:, :-1]), held[:, None])[:, 0]
    masses: Any = mass_matrices(twin, np.concatenate(middle))
    kicks = twin.dt * np.linalg.inv(masses)
    effects = (jacobians + np.eye(size))[..., twin.spec.space.velocities] @ kicks / 2
    by_force = np.zeros((count, steps + 1, size, steps * n))
    for t in range(steps):
        by_force[:, t + 1] = jacobians[t::steps] @ by_force[:, t]
        by_force[:, t + 1, :, t * n : (t + 1) * n] = effects[t::steps]

    by_force = (np.nan_to_num(by_force) * shooting.weights[..., None]).reshape(count, -1, steps * n)
    system, by_start = shooting.jacobians(table)
    system = shooting.without_starts(np.concatenate([by_force, system], axis=2), by_start)[0]
    inputs = np.concatenate([middle, windows.held[..., : twin.spec.held]], axis=2)
    return _Linearised(inputs, system[..., -1], *np.split(system[..., :-1], [steps * n], axis=2))


def _drag(job: Job, twin: Twin[TermSum], drag: Any, problem: _Linearised) -> Trainable:
    """The twin's drag, or a faint one over the waves that its terms have found."""
    n = twin.spec.coordinates
    units = min(_DRAG_UNITS[0] * n, _DRAG_UNITS[1])
    speeds = spread(np.concatenate(problem.inputs)[:, twin.spec.space.velocities])
    sizes = (
        np.cbrt(np.mean(problem.needed * speeds)) / np.append(speeds, 1.0).repeat(units)[:, None]
    )
    if drag:  # Keep the size that it was first trained at, as the errors shrink.
        sizes *= np.linalg.norm(drag["drag.weights"] / sizes) / 3
    else:
        waves = {term.direction for term in twin.body.terms if term.shape in WAVES}
        architecture = Drag(n, tuple(sorted(waves | {axis(n, i) for i in twin.spec.angles})), units)
        size, linear = _DRAG_START
        deviation = size / np.sqrt((n + 1) * (len(architecture.directions) + 1))
        weights = sizes * job.rng.normal(
            0, deviation, architecture.shapes(twin.spec)["drag.weights"]
        )
        own = {"drag.weights": weights, "drag.linear": np.full(units, linear * sizes[-1])}
        drag = architecture.changed(**own)
    return Trainable(
        drag, {"drag.weights": sizes, "drag.linear": sizes[-1]}, positive="drag.linear"
    )


def _network(job: Job, twin: Twin, network: Any, problem: _Linearised) -> Trainable:
    """The twin's network, or one that gives no force yet."""
    rows, outputs = np.concatenate(problem.inputs), np.outer([-1, 1], problem.needed)
    hidden, angles = _FORCE_LAYERS, twin.spec.angles
    return Trainable.layers(
        network or ForceNetwork.untrained(rows, outputs, hidden, job.rng, angles=angles)
    )


def _round(kind: str, job: Job, shoot: Shoot, twin: Twin, length: int, effort: float) -> Twin:
    """The twin after one more round of training a force, together with its coefficients.

    The rounds of drag after the first use L-BFGS.
    """
    sides = (Windows.of(data, FORCE_WINDOW) for data in (job.training, job.validation))
    shootings = [shoot(twin, windows.at_most(_FORCE_STEPS)) for windows in sides]
    training, validation = map(_linearise, shootings)
    old = next((part for part in twin.networks if part.kind == kind), None)
    fresh, make = old is None, _drag if kind == Drag.kind else _network
    module = make(job, twin, old, training).to(job.device).float()

    # The coefficients move along directions that change the errors independently and equally.
    columns = np.concatenate(training.by_coefficient)
    sizes = np.linalg.norm(columns, axis=0) + 1e-100
    _, strengths, axes = np.linalg.svd(columns / sizes, full_matrices=False)
    basis = (axes.T / strengths / sizes[:, None])[:, strengths > _WEAKEST_DIRECTION]
    basis *= np.sqrt(len(columns)) / 3
    shift = nn.Parameter(tensor(job, np.zeros(basis.shape[1])))

    def residuals_of(problem: _Linearised) -> Callable[..., Tensor]:
        arrays = *problem[:3], problem.by_coefficient @ basis
        inputs, errors, by_force, by_shift = (tensor(job, each) for each in arrays)

        def effect(rows: Any) -> Tensor:
            forces = module(inputs[rows]).flatten(1)
            return (by_force[rows] * forces[:, None]).sum(2) + by_shift[rows] @ shift

        with torch.no_grad():
            offset = errors if fresh else errors - effect(slice(None))
        return lambda rows=slice(None): offset[rows] + effect(rows)

    rows, steps = training.inputs.shape[:2]
    batch, polish = FORCE_WINDOW**2 // steps, kind == Drag.kind and not fresh
    epochs = _POLISH_WORK / steps if polish else _FORCE_UPDATES * batch
    limits = _POLISH_EPOCHS if polish else _FORCE_EPOCHS
    train(
        job,
        nn.ModuleList([module, nn.ParameterList([shift])]),
        residuals_of(training),
        residuals_of(validation),
        rows=rows,
        optimizer="lbfgs" if polish else "adam",
        epochs=int(effort * np.clip(epochs / rows, *limits)),
        batch=batch,
    )
    others = [part for part in twin.attached if part.kind != kind]
    trial = shootings[0].shifted(basis @ to_array(shift)).with_attached([*others, module.trained()])
    job.progress.stage("refining the coefficients")
    return refine(job, judged(shoot, trial, job.training, length), iterations=1).twin


LARGE = {
    Drag.kind: (partial(_round, Drag.kind), 6),
    ForceNetwork.kind: (partial(_round, ForceNetwork.kind), 3),
}
"""For each kind of force, one round of its training, and the most rounds."""

"""Training drag and a network for the forces that a mechanism's own equation misses.

Backpropagation through the integrator would evaluate them some twenty times a step. Instead the
rollouts are linearised in a force at each step's midpoint, and torch trains on that multi-step
error with one evaluation a step. Linearising again removes what this neglects.

Symbols: W windows of L steps with R errors each, n coordinates, C of its coefficients.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from neuroenvs.arrays import Array, spread
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.data.windows import Windows
from neuroenvs.identification.estimator import MultipleShooting
from neuroenvs.identification.job import Job
from neuroenvs.identification.refinement import Shoot, T, refine
from neuroenvs.identification.settings import SETTINGS
from neuroenvs.identification.splits import split
from neuroenvs.identification.terms.candidates import axis
from neuroenvs.identification.trainable import Trainable
from neuroenvs.mechanics.drag import Drag
from neuroenvs.mechanics.mechanism import mass_matrices
from neuroenvs.mechanics.network import Learned, untrained
from neuroenvs.mechanics.terms import WAVES
from neuroenvs.symbolic.tensors import to_array
from neuroenvs.twins.lagrangian import LagrangianTwin
from neuroenvs.twins.mechanical import MechanicalTwin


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


def _linearise(shooting: MultipleShooting[Any]) -> _Linearised:
    twin, windows, table = shooting.twin, shooting.windows, shooting.runner
    count, steps, n, size = len(windows), windows.length, twin.spec.coordinates, twin.spec.bare
    states = np.nan_to_num(table.predict(windows, shooting.starts), posinf=0, neginf=0)
    middle, held = (states[:, :-1] + states[:, 1:]) / 2, np.concatenate(windows.held)

    jacobians = table.by_start(np.concatenate(states[:, :-1]), held[:, None])[:, 0]
    masses: Any = mass_matrices(twin, np.concatenate(middle))
    kicks = twin.dt * np.linalg.inv(masses)
    effects = (jacobians + np.eye(size))[..., twin.spec.space.velocities] @ kicks / 2
    slopes = np.zeros((count, steps + 1, size, steps * n))
    for t in range(steps):
        slopes[:, t + 1] = jacobians[t::steps] @ slopes[:, t]
        slopes[:, t + 1, :, t * n : (t + 1) * n] = effects[t::steps]

    by_force = (np.nan_to_num(slopes) * shooting.weights[..., None]).reshape(count, -1, steps * n)
    system = np.concatenate([by_force, shooting.jacobian(table)], axis=2)
    system = shooting.without_starts(system)[0]
    inputs = np.concatenate([middle, windows.held[..., : twin.spec.held]], axis=2)
    return _Linearised(inputs, system[..., -1], *np.split(system[..., :-1], [steps * n], axis=2))


def _drag(job: Job, twin: LagrangianTwin, problem: _Linearised) -> Trainable:
    """The twin's drag, or a faint one over the waves that its terms have found."""
    n, drag = twin.spec.coordinates, twin.drag
    units = min(SETTINGS.drag_units[0] * n, SETTINGS.drag_units[1])
    speeds = spread(np.concatenate(problem.inputs)[:, twin.spec.space.velocities])
    sizes = (
        np.cbrt(np.mean(problem.needed * speeds)) / np.append(speeds, 1.0).repeat(units)[:, None]
    )
    if drag:  # Keep the size that it was first trained at, as the errors shrink.
        sizes *= np.linalg.norm(drag.weights["drag.weights"] / sizes) / 3
    else:
        waves = {term.direction for term in twin.terms if term.shape in WAVES}
        architecture = Drag(n, tuple(sorted(waves | {axis(n, i) for i in twin.spec.angles})), units)
        size, linear = SETTINGS.drag_start
        deviation = size / np.sqrt((n + 1) * (len(architecture.directions) + 1))
        weights = sizes * job.rng.normal(0, deviation, architecture.shapes()["drag.weights"])
        drag = Learned(
            architecture,
            {"drag.weights": weights, "drag.linear": np.full(units, linear * sizes[-1])},
        )
    return Trainable(
        drag, {"drag.weights": sizes, "drag.linear": sizes[-1]}, positive="drag.linear"
    )


def _network(job: Job, twin: MechanicalTwin, problem: _Linearised) -> Trainable:
    """The twin's network, or one that gives no force yet."""
    rows, outputs = np.concatenate(problem.inputs), np.outer([-1, 1], problem.needed)
    hidden, angles = SETTINGS.force_layers, twin.spec.angles
    return Trainable.layers(
        twin.network or untrained(rows, outputs, hidden, job.rng, angles=angles)
    )


class Part(NamedTuple):
    """A field of the twin that holds a learned force, and how it is trained."""

    name: str
    module: Callable[[Job, Any, _Linearised], Trainable]
    rounds: int
    polished: bool  # Whether the rounds after the first use L-BFGS.


DRAG = Part("drag", _drag, SETTINGS.drag_rounds, polished=True)
NETWORK = Part("network", _network, SETTINGS.network_rounds, polished=False)


def add_force(job: Job, shoot: Shoot, twin: T, part: Part, length: int) -> T:
    """Train a part in rounds, while the validation error over windows of `length` falls."""
    error = (first := _judged(shoot, twin, job.validation, length)).error
    if first.windows.length > SETTINGS.force_window and first.worth > SETTINGS.only_noise:
        return twin
    for count in range(part.rounds):
        if error < SETTINGS.good_enough:
            break
        if not count and not job.epochs:  # Most lose, and that shows early.
            effort, gain = SETTINGS.glance
            brief = _round(job, shoot, twin, part, length, effort)
            if _judged(shoot, brief, job.validation, length).error > gain * error:
                break
        trial = _round(job, shoot, twin, part, length)
        trial_error = _judged(shoot, trial, job.validation, length).error
        if trial_error > error * (SETTINGS.later_gain if count else SETTINGS.first_gain):
            break
        if not count and not _carries_over(job, shoot, twin, part, length):
            break
        twin, job.progress.best, error = trial, trial, trial_error
    return twin


def _judged(shoot: Shoot, twin: T, data: Trajectories, length: int) -> MultipleShooting[T]:
    windows = Windows.of(data, min(length, SETTINGS.judged_window)).at_most(SETTINGS.judged_steps)
    return shoot(twin, windows)


def _carries_over(job: Job, shoot: Shoot, twin: T, part: Part, length: int) -> bool:
    """Whether the part also helps on a run that it saw nothing of.

    Stretches of one run share its sensor offsets and its kind of motion, which a network can
    learn at the cost of every other run.
    """
    runs = sorted(((e, 0, len(u)) for e, u in enumerate(job.data.actions)), key=lambda r: -r[2])
    if len(runs) < 2 or runs[1][2] <= max(map(len, job.validation.actions)):
        return True  # There is one run, or validation already holds whole ones.
    unseen, others = job.data.stretches(runs[1:2]), job.data.stretches(runs[:1] + runs[2:])
    training, spans, _ = split(others, SETTINGS.validation, job.rng)
    trial = _round(
        replace(job, data=others, training=training, spans=spans), shoot, twin, part, length
    )
    before, after = (_judged(shoot, each, unseen, length).error for each in (twin, trial))
    return after < SETTINGS.unseen_gain * before


def _round(job: Job, shoot: Shoot, twin: T, part: Part, length: int, effort: float = 1.0) -> T:
    """The twin after one more round of training the part, together with its coefficients."""
    sides = (Windows.of(data, SETTINGS.force_window) for data in (job.training, job.validation))
    shootings = [shoot(twin, windows.at_most(SETTINGS.force_steps)) for windows in sides]
    training, validation = map(_linearise, shootings)
    fresh = getattr(twin, part.name) is None
    module = part.module(job, twin, training).to(job.device).float()

    # The coefficients move along directions that change the errors independently and equally.
    columns = np.concatenate(training.by_coefficient)
    sizes = np.linalg.norm(columns, axis=0) + 1e-100
    _, strengths, axes = np.linalg.svd(columns / sizes, full_matrices=False)
    basis = (axes.T / strengths / sizes[:, None])[:, strengths > SETTINGS.weakest_direction]
    basis *= np.sqrt(len(columns)) / 3
    shift = nn.Parameter(job.tensor(np.zeros(basis.shape[1])))

    def residuals_of(problem: _Linearised) -> Callable[..., Tensor]:
        arrays = *problem[:3], problem.by_coefficient @ basis
        inputs, errors, by_force, by_shift = map(job.tensor, arrays)

        def effect(rows: Any) -> Tensor:
            forces = module(inputs[rows]).flatten(1)
            return (by_force[rows] * forces[:, None]).sum(2) + by_shift[rows] @ shift

        with torch.no_grad():
            offset = errors if fresh else errors - effect(slice(None))
        return lambda rows=slice(None): offset[rows] + effect(rows)

    rows, steps = training.inputs.shape[:2]
    batch, polish = SETTINGS.force_window**2 // steps, part.polished and not fresh
    epochs = SETTINGS.polish_work / steps if polish else SETTINGS.force_updates * batch
    limits = SETTINGS.polish_epochs if polish else SETTINGS.force_epochs
    job.train(
        nn.ModuleList([module, nn.ParameterList([shift])]),
        residuals_of(training),
        residuals_of(validation),
        rows=rows,
        optimizer="lbfgs" if polish else "adam",
        epochs=int(effort * np.clip(epochs / rows, *limits)),
        batch=batch,
    )
    update: dict[str, Any] = {part.name: module.trained()}
    trial = replace(shootings[0].shifted(basis @ to_array(shift)), **update)
    job.progress.stage("refining the coefficients")
    return refine(job, _judged(shoot, trial, job.training, length), iterations=1).twin

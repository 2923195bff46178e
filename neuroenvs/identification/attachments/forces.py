"""The stage that adds learned forces to any mechanism, where held-out data supports them.

For a few joints a small network comes first, which the estimator trains in seconds. Drag units and
a large network take torch and far longer, so on a log they are tried only if the small one shows
promise. A simulator's samples may cover too wide a range for it to show any.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from neuroenvs.arrays import spread, thinned
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.data.windows import Windows
from neuroenvs.identification.attachments.scores import (
    FORCE_GAIN,
    FORCE_WINDOW,
    UNSEEN_GAIN,
    judged,
)
from neuroenvs.identification.estimator import ONLY_NOISE
from neuroenvs.identification.job import Job
from neuroenvs.identification.models import FEW_JOINTS
from neuroenvs.identification.refinement import GOOD_ENOUGH, Shoot, affordable, refine
from neuroenvs.identification.splits import VALIDATION, split
from neuroenvs.identification.unknowns import Normal, ParameterShooting
from neuroenvs.models.forces.network import ForceNetwork
from neuroenvs.models.mechanism import joint_inertias
from neuroenvs.symbolic.code import Code
from neuroenvs.twins.twin import Twin

Round: TypeAlias = Callable[[Job, Shoot, Twin, int, float], Twin]
"""Trains a twin's force for one more round, on windows of up to some length, with some effort."""

_UNITS = 8  # Of a small network, for each joint. A later round adds as many.
_SMALL_ROUNDS, _SMALL_STEPS, _FINAL_ITERATIONS = 3, 6000, 8
_SMALL_STAGES = ((16, 10), (128, 20))  # The length of the windows, and the iterations.
_SIZE = 0.1  # Of the forces at work, which a unit is expected to give.
_GLANCE = 0.2, 0.9  # The share of a first round that is tried, and the factor that it must gain.
_LATER_GAIN = 0.97  # The factor on the validation error, for another round.


def add_forces(job: Job, shoot: Shoot, twin: Twin, length: int, large: Sequence[str]) -> Twin:
    """The twin with a small network, or with the `large` kinds of force, or as it was."""
    first = judged(shoot, twin, job.validation, length)
    white = first.windows.length > FORCE_WINDOW and first.independence > ONLY_NOISE
    if white or first.error < GOOD_ENOUGH:
        return twin
    best, n = twin, twin.spec.coordinates
    if not large or (n <= FEW_JOINTS and not (job.epochs or job.optimizer or job.device != "cpu")):
        best, promising = _trained(job, shoot, twin, length, _small_round, _SMALL_ROUNDS)
        if n == 1 or not large or (job.data.origin.log and not promising):
            return best
    if not job.finds_torch():
        return best
    from neuroenvs.identification.networks.forces import LARGE  # It imports torch.

    for kind in large:
        twin = _trained(job, shoot, twin, length, *LARGE[kind])[0]
    found = [each for each in (best, twin) if each.networks] or [twin]
    return min(found, key=lambda each: judged(shoot, each, job.validation, length).error)


def _trained(
    job: Job, shoot: Shoot, twin: Twin, length: int, train: Round, rounds: int
) -> tuple[Twin, bool]:
    """The twin after the rounds that gain, and whether a glance at the first showed promise."""

    def error(each: Twin) -> float:
        return judged(shoot, each, job.validation, length).error

    if (least := error(twin)) < GOOD_ENOUGH:
        return twin, False
    if not job.epochs and error(train(job, shoot, twin, length, _GLANCE[0])) > _GLANCE[1] * least:
        return twin, False  # Most lose, and that shows early.
    for count in range(rounds):
        found = error(trial := train(job, shoot, twin, length, 1.0))
        if found > least * (_LATER_GAIN if count else FORCE_GAIN):
            break
        if not count and not _carries_over(job, shoot, twin, length, train):
            return twin, False
        twin, job.progress.best, least = trial, trial, found
        if least < GOOD_ENOUGH:
            break
    return twin, True


def _carries_over(job: Job, shoot: Shoot, twin: Twin, length: int, train: Round) -> bool:
    """Whether the part also helps on a run that it saw nothing of.

    Stretches of one run share its sensor offsets and its kind of motion, which a network can
    learn at the cost of every other run.
    """
    runs = sorted(((e, 0, len(u)) for e, u in enumerate(job.data.actions)), key=lambda r: -r[2])
    if len(runs) < 2 or runs[1][2] <= max(map(len, job.validation.actions)):
        return True  # There is one run, or validation already holds whole ones.
    unseen, others = job.data.stretches(runs[1:2]), job.data.stretches(runs[:1] + runs[2:])
    training, spans, _ = split(others, VALIDATION, job.rng)
    trial = train(
        replace(job, data=others, training=training, spans=spans), shoot, twin, length, 1.0
    )
    before, after = (judged(shoot, each, unseen, length).error for each in (twin, trial))
    return after < UNSEEN_GAIN * before


def with_small_network_refined(job: Job, twin: Twin, length: int) -> Twin:
    """After a few iterations on long windows of all the data, in which slow drift shows."""
    (network, *others) = twin.networks
    if others or not isinstance(network, ForceNetwork) or len(network.widths) > 3:
        return twin
    return _refined(job, twin, job.data, [(length, 2 * _SMALL_STEPS, _FINAL_ITERATIONS)])


def _small_round(job: Job, shoot: Shoot, twin: Twin, length: int, effort: float) -> Twin:
    job.progress.stage("training a small network")
    twin, share = twin.with_attached([*twin.elements, _widened(job, twin)]), min(1, 2 * effort)
    steps = round(share * _SMALL_STEPS)
    stages = [(min(length, most), steps, round(share * count)) for most, count in _SMALL_STAGES]
    return _refined(job, twin, job.training, stages)


def _refined(job: Job, twin: Twin, data: Trajectories, stages: list[tuple[int, int, int]]) -> Twin:
    """The network and the parameters together, for each length, number of steps and iterations.

    Each weight has a standard normal prior about its value before.
    """
    network: Any = twin.networks[0]
    places = np.concatenate([twin.places[name].ravel() for name in network.trained])
    prior = Normal(places, twin.vector[places], np.eye(len(places)))
    for length, steps, iterations in stages:
        windows = Windows.of(data, length).at_most(affordable(job, steps, 1))
        shooting = ParameterShooting.of(twin, windows, job.measured, prior=prior)
        twin = refine(job, shooting.weighed(data.steps), iterations).twin
    return twin


def _widened(job: Job, twin: Twin) -> ForceNetwork:
    """The twin's network with more units, which give no force yet."""
    spec, steps = twin.spec, Windows.of(job.training, 1).at_most(_SMALL_STEPS)
    states, actions = steps.starts(spec), steps.actions
    changes = (twin.outputs(states, actions)[:, 0, : spec.states] - states)[:, spec.space.driven]
    masses = joint_inertias(twin, thinned(states, 16))
    sizes = _SIZE * masses * spread(np.nan_to_num(changes)) / spec.dt
    sensed = np.array(twin.body.sensed(Code(), states[:, : spec.bare].T)).T
    rows = np.hstack([sensed, steps.held[:, 0, : spec.held]])
    units, form = (
        _UNITS * min(spec.forces, FEW_JOINTS),
        {"angles": spec.angles, "activation": "tanh"},
    )
    fresh = ForceNetwork.untrained(rows, np.outer([-1, 1], sizes), (units,), job.rng, **form)
    if not twin.networks:
        return fresh
    (old,) = twin.networks
    assert isinstance(old, ForceNetwork)
    axes = {"network.weights0": 0, "network.bias0": 0, "network.weights1": 1}
    joined = {name: np.concatenate([old[name], fresh[name]], axis) for name, axis in axes.items()}
    return replace(old, widths=(old.widths[0], old.units + units, old.widths[2])).changed(**joined)

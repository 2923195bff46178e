"""The order of the stages that fit a rigid tree."""

import warnings
from dataclasses import replace
from functools import partial

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.data.windows import Windows
from neuroenvs.mechanics.tree import MOST_JOINTS, Tree
from neuroenvs.training.forces import NETWORK, add_force
from neuroenvs.training.job import Job, NoFitError
from neuroenvs.training.refinement import precise, refine, tracks, with_noise
from neuroenvs.training.settings import SETTINGS
from neuroenvs.training.trees.geometry import Search
from neuroenvs.training.trees.projection import Guess
from neuroenvs.training.trees.regression import Regression, regressed
from neuroenvs.training.trees.samples import Samples, velocities_lag
from neuroenvs.training.trees.shooting import TreeShooting, softened
from neuroenvs.twins.tree import TreeTwin

_DRAWS = 12  # From the posterior, for the verdict.


def fit_tree(job: Job) -> tuple[TreeTwin, TreeTwin]:
    """The twin, and its last form that had not seen the validation data."""
    n, measured = job.spec.coordinates, job.measured
    if n > MOST_JOINTS:
        raise ValueError(f"a rigid tree may have {MOST_JOINTS} joints, and this data has {n}")
    if derived := job.data.origin.derived_velocities or velocities_lag(job.data):
        measured = job.spec.space.join(1.0, SETTINGS.derived_weight)
    samples = Samples.of(job.training, derived)
    guess, robot = _geometry(job, samples)
    if job.optional and np.median(guess.errors) > SETTINGS.no_tree:
        raise NoFitError("no rigid tree explains the forces")
    if job.optional and n <= SETTINGS.tree_first_above and _is_planar(guess.tree):
        raise NoFitError("a planar chain is a sum of terms, which has been tried")
    job.progress.stage("fitting inertias")
    found = regressed(guess, samples, robot, job.progress.advance)
    best = _lengthened(job, found, measured)
    shoot, length = (
        partial(TreeShooting.of, measured=measured, prior=best.prior, anchor=best.anchor),
        best.windows.length,
    )
    validated = with_noise(job, shoot, best.twin)
    if (noise := validated.card.noise) is not None and _growth(
        best, noise
    ) > SETTINGS.tracking_growth:
        prior = best.prior.only("bias", "viscous")  # Each unknown costs a pass of the network.
        validated = add_force(job, partial(shoot, prior=prior), validated, NETWORK, length)
    twin = validated
    if not twin.networks:
        job.progress.stage("refining on all the data")
        best = refine(
            job, shoot(twin, Windows.of(job.data, length).at_most(SETTINGS.tree_windows[-1][1])), 1
        )
        twin = best.twin
    return precise(job, replace(twin, doubts=_doubts(best, job.rng))), validated


def _is_planar(tree: Tree) -> bool:
    across = np.linalg.norm(np.cross(tree["axes"], tree["axes"][0]), axis=1)
    return not any(tree.slides) and bool(across.max() < SETTINGS.parallel)


def _growth(shooting: TreeShooting, noise: Array) -> float:
    return float(np.exp(np.average(np.log(shooting.deviation / noise), weights=shooting.measured)))


def _geometry(job: Job, samples: Samples) -> tuple[Guess, Tree | None]:
    """The axes, and the robot file's tree if they are its own."""
    job.progress.stage("finding the axes")
    n, robot = job.spec.coordinates, job.robot
    search = Search(samples, job.spec.angles, job.rng, job.progress.advance)
    used = np.flatnonzero(np.abs(samples.actions[:, 0]).max(axis=0) > 0).tolist()
    if job.spec.actions > n:
        raise ValueError(
            f"a rigid tree has at most one action a joint, not {job.spec.actions} on {n}"
        )
    movable = job.spec.actions < n
    motors = tuple(
        [*used, *[-1] * n][:n] if movable else [i if i in used else -1 for i in range(n)]
    )
    if robot is None:
        found = search.run(motors, movable, SETTINGS.no_tree if job.optional else np.inf)
        if n > 1 and np.median(found.errors) > SETTINGS.file_error:
            _check_order(job, samples, found)
        return found, None
    stated = search.placed(robot, motors)
    if np.median(stated.errors) < SETTINGS.file_error:
        return stated, robot
    search.best = stated.polished(SETTINGS.search_iterations)
    found = search.run(stated.tree.motors, movable=False)
    if stated.loss - found.loss < n * np.log(SETTINGS.wrong_file):
        return stated, robot
    warnings.warn(
        "the robot file's geometry does not fit the data, so it was learned instead: check the "
        "order, the signs and the zeros of the position columns, and how the base is mounted",
        stacklevel=2,
    )
    return replace(found, tree=replace(found.tree, names=robot.names)), None


def _check_order(job: Job, samples: Samples, found: Guess) -> None:
    """Say so if a chain from the last column to the first fits far better."""
    n, back = len(found.tree), slice(None, None, -1)
    turned = Samples(samples.motion[:, back], samples.actions, samples.signs[:, back])
    angles = tuple(n - 1 - i for i in job.spec.angles)
    other = Search(turned, angles, job.rng, job.progress.advance).started(found.tree.motors[back])
    if found.loss - other.loss > n * np.log(SETTINGS.wrong_file):
        warnings.warn(
            "the positions fit a mechanism far better in reverse: give them from base to tip",
            stacklevel=2,
        )


def _twin(job: Job, tree: Tree, tolerance: float = SETTINGS.coarsest_tolerance) -> TreeTwin:
    past = (len(tree["lags"]) - 1) * job.spec.actions
    angles = tuple(i for i in job.spec.angles if not tree.slides[i])
    spec = replace(job.spec, states=job.spec.bare + past, angles=angles)
    return softened(TreeTwin(spec, tree, tolerance=tolerance), job.training.states[0])


def _lengthened(job: Job, found: Regression, measured: Array) -> TreeShooting:
    """Refine on ever longer windows, for as long as the twin tracks them."""
    best, anchor, prior, twin = None, None, found.prior, _twin(job, found.tree)
    job.progress.best = twin

    def refined(windows: Windows) -> TreeShooting:
        shooting = TreeShooting.of(twin, windows, measured, prior=prior, anchor=anchor)
        return refine(job, shooting, SETTINGS.tree_iterations)

    for length, steps in SETTINGS.tree_windows:
        job.progress.stage(f"fitting {length}-step predictions")
        current = refined(windows := Windows.of(job.training, length).at_most(steps))
        if not anchor and current.strays_from(found):
            anchor = found
            current = refined(windows)
        if best and not tracks(current, best):
            break
        best, twin = current, current.twin
        job.progress.best = twin
    assert best
    if best.anchor:
        return best
    tree, sparse = prior.pruned(best.twin.tree, best.problem)
    if len(tree["lags"]) > 1 and abs(tree["lags"][0] - 1) < SETTINGS.least_delay / 2:
        tree, sparse = tree.changed(lags=[1.0]), sparse.undelayed()
    if not np.array_equal(sparse.free, prior.free):
        best = refine(
            job,
            replace(best, twin=_twin(job, tree, best.twin.tolerance), prior=sparse),
            SETTINGS.tree_iterations,
        )
    return best


def _doubts(shooting: TreeShooting, rng: np.random.Generator) -> Array:
    """Changes of the tree's values that the data and the prior would allow as well."""
    prior, tree = shooting.prior, shooting.twin.tree
    covariance = prior.covariance(tree, shooting.problem.plus(prior.expansion(tree)))
    sizes = np.sqrt(np.abs(np.diag(covariance)))
    spectrum, axes = np.linalg.eigh(covariance / np.outer(sizes, sizes))
    doubts = np.zeros((_DRAWS, len(prior.free)))
    doubts[:, prior.free] = (
        rng.normal(size=(_DRAWS, len(sizes))) * np.sqrt(np.abs(spectrum)) @ axes.T * sizes
    )
    return doubts

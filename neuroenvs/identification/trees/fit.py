"""The order of the stages that fit a rigid tree."""

from dataclasses import replace
from functools import partial

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.data.windows import Windows
from neuroenvs.identification.errors import action_error
from neuroenvs.identification.forces import NETWORK, add_force
from neuroenvs.identification.job import Job
from neuroenvs.identification.refinement import precise, refine, tracks, with_noise
from neuroenvs.identification.settings import SETTINGS
from neuroenvs.identification.trees.regression import Regression, regressed
from neuroenvs.identification.trees.samples import Samples, velocities_lag
from neuroenvs.identification.trees.start import prior_about
from neuroenvs.identification.trees.structure import structure
from neuroenvs.identification.trees.unknowns import TreeShooting, softened
from neuroenvs.mechanics.tree import MOST_JOINTS, Tree
from neuroenvs.twins.tree import TreeTwin

_DRAWS = 12  # From the posterior, for the verdict.


def fit_tree(job: Job) -> tuple[TreeTwin, TreeTwin]:
    """The twin, and its last form that had not seen the validation data."""
    n, m, measured = job.spec.coordinates, job.spec.actions, job.measured
    if n > MOST_JOINTS:
        raise ValueError(f"a rigid tree may have {MOST_JOINTS} joints, and this data has {n}")
    if m > n:
        raise ValueError(f"a rigid tree has at most one action for each joint, not {m} for {n}")
    if derived := job.data.origin.derived_velocities or velocities_lag(job.data):
        measured = job.spec.space.join(1.0, SETTINGS.derived_weight)
    samples = Samples.of(job.training, derived)
    found = _first_regression(job, samples)
    onward = found.tree is getattr(job.start, "tree", None)  # Then it keeps its forces, too.
    best = _lengthened(job, found, measured, onward)
    best = best if best.anchor or onward else _pruned(job, best)

    shoot = partial(TreeShooting.of, measured=measured, prior=best.prior, anchor=best.anchor)
    twin, length = with_noise(job, shoot, best.twin), best.windows.length
    if _has_more_than_noise(best, twin.card.noise):
        twin = _with_network(job, twin, best)
    final = twin
    if not twin.networks:
        job.progress.stage("refining on all the data")
        windows = Windows.of(job.data, length).at_most(len(best.windows) * length * 4 // 3)
        anchor = best.anchor and replace(best.anchor, samples=Samples.of(job.data, derived))
        final = refine(job, shoot(twin, windows, anchor=anchor), iterations=1).twin
    doubts = _doubts(best, job.rng)
    return precise(job, replace(final, doubts=doubts)), twin


def _first_regression(job: Job, samples: Samples) -> Regression:
    """The search is repeated while its geometry only fits with links that could not be built."""
    found = []
    for _ in range(SETTINGS.tree_searches):
        guess, robot = structure(job, samples)
        job.progress.stage("fitting inertias")
        if isinstance(start := job.start, TreeTwin) and guess.tree is start.tree:
            return Regression(start.tree, prior_about(start.tree, guess, samples), samples)
        found.append(regressed(guess, samples, robot, job.progress.advance))
        best = min(found, key=lambda each: np.log(each.deviation).sum())
        job.progress.best = _unsoftened(job, best.tree)
        if job.robot or found[-1].shortfall(guess) < SETTINGS.unbuildable:
            break
    return best


def _with_network(job: Job, twin: TreeTwin, best: TreeShooting) -> TreeTwin:
    """With a force network, if that helps. Beside an anchor, it must mend the forces too."""
    before = action_error(twin, job.validation) if best.anchor else np.inf
    if before < SETTINGS.small_force_error and best.error > SETTINGS.drifting:
        return twin
    prior = best.prior.only("bias")  # Each unknown costs a pass of the network.
    shoot = partial(TreeShooting.of, measured=best.measured, prior=prior, anchor=best.anchor)
    trial = add_force(job, shoot, twin, NETWORK, best.windows.length)
    mends = trial is twin or action_error(trial, job.validation) <= SETTINGS.first_gain * before
    return trial if mends else twin


def _has_more_than_noise(shooting: TreeShooting, noise: Array | None) -> bool:
    """Whether a network has something to learn. It would only freeze a joint that never moved."""
    if noise is None or not np.ptp(shooting.windows.states, axis=(0, 1)).all():
        return False
    growth = np.average(np.log(shooting.deviation / noise), weights=shooting.measured)
    return bool(np.exp(growth) > SETTINGS.tracking_growth)


def _unsoftened(job: Job, tree: Tree, tolerance: float = SETTINGS.coarsest_tolerance) -> TreeTwin:
    past = (len(tree["lags"]) - 1) * job.spec.actions
    angles = tuple(i for i in job.spec.angles if not tree.slides[i])
    spec = replace(job.spec, states=job.spec.bare + past, angles=angles)
    return TreeTwin(spec, tree, tolerance=tolerance)


def _twin(job: Job, tree: Tree, tolerance: float = SETTINGS.coarsest_tolerance) -> TreeTwin:
    return softened(_unsoftened(job, tree, tolerance), *job.training.transitions()[:2])


def _lengthened(job: Job, found: Regression, measured: Array, onward: bool) -> TreeShooting:
    """Refine on ever longer windows, for as long as the twin tracks them."""
    best, anchor, twin = None, None, _twin(job, found.tree)
    job.progress.best = twin

    def refined(windows: Windows) -> TreeShooting:
        # In a regression, a spring too easily stands in for a real arm's errors.
        prior = found.prior if anchor or onward else found.prior.with_springs()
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
        if anchor and best.error > SETTINGS.drifting:
            break
    assert best
    return best


def _pruned(job: Job, best: TreeShooting) -> TreeShooting:
    """Without the forces and the delay that the data does not need."""
    tree, prior = best.prior.pruned(best.twin.tree, best.problem)
    if len(tree["lags"]) > 1 and abs(tree["lags"][0] - 1) < SETTINGS.least_delay / 2:
        tree, prior = tree.changed(lags=[1.0]), prior.undelayed()
    if np.array_equal(prior.free, best.prior.free):
        return best
    sparse = replace(best, twin=_twin(job, tree, best.twin.tolerance), prior=prior)
    return refine(job, sparse, SETTINGS.tree_iterations)


def _doubts(shooting: TreeShooting, rng: np.random.Generator) -> Array:
    """Changes of the tree's values that the data and the prior would allow as well."""
    prior, tree = shooting.prior, shooting.twin.tree
    covariance = prior.covariance(tree, shooting.problem.plus(prior.expansion(tree)))
    sizes = np.sqrt(np.abs(np.diag(covariance)))
    spectrum, axes = np.linalg.eigh(covariance / np.outer(sizes, sizes))
    draws = rng.normal(size=(_DRAWS, len(sizes))) * np.sqrt(np.abs(spectrum))
    doubts = np.zeros((_DRAWS, len(prior.free)))
    doubts[:, prior.free] = draws @ axes.T * sizes
    return doubts

"""The order of the stages that fit a rigid tree."""

from dataclasses import replace
from functools import partial

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.data.windows import Windows
from neuroenvs.identification.attachments.elements import Offer, add_elements, refined
from neuroenvs.identification.attachments.forces import add_forces
from neuroenvs.identification.attachments.scores import FORCE_GAIN
from neuroenvs.identification.errors import RIGHT_FORCES, action_error
from neuroenvs.identification.estimator import MultipleShooting
from neuroenvs.identification.job import Draft, Job, measured
from neuroenvs.identification.models import FEW_JOINTS
from neuroenvs.identification.refinement import (
    COARSEST_TOLERANCE,
    TRACKING_GROWTH,
    precise,
    refine,
    tracks,
    with_noise,
)
from neuroenvs.identification.trees.regression import Regression, regressed
from neuroenvs.identification.trees.samples import Samples, velocities_lag
from neuroenvs.identification.trees.square import square_chain
from neuroenvs.identification.trees.start import LEAST_DELAY
from neuroenvs.identification.trees.structure import structure
from neuroenvs.identification.trees.unknowns import TreeShooting, softened, tree_places
from neuroenvs.identification.unknowns import ParameterShooting
from neuroenvs.models.actuators.lag import Lag
from neuroenvs.models.bodies.tree import MOST_JOINTS, Tree
from neuroenvs.models.element import element_kinds
from neuroenvs.models.forces.network import ForceNetwork
from neuroenvs.twins.posterior import square_root
from neuroenvs.twins.twin import Twin

_SEARCHES = 3  # At most, while possible inertias raise the residual of a joint
_UNBUILDABLE = 3.0  # by this factor.
_WINDOWS = ((12, 1500), (48, 6000))  # Lengths and steps.
_ITERATIONS = 8
_DRIFTING = 0.015  # An error past which longer windows add nothing to an anchored tree.
_SMALL_FORCE_ERROR = 0.06  # Of the actions, which then leaves no room for a network.
_DRAWS = 12  # From the posterior, for the verdict.


def fit_tree(job: Job) -> Draft:
    """The geometry, a regression for the inertias, and then multiple shooting."""
    n, m = job.spec.coordinates, job.spec.actions
    if n > MOST_JOINTS:
        raise ValueError(
            f"a rigid tree may have {MOST_JOINTS} joints, and this data has {n}: "
            "fit each limb on its own, or leave the model to 'auto'"
        )
    if m > n:
        raise ValueError(
            f"a rigid tree has at most one action for each joint, not {m} for {n}: "
            "leave out those that drive no joint, or leave the model to 'auto'"
        )
    derived = bool(job.data.origin.derived_velocities or velocities_lag(job.data))
    found = first_regression(job, Samples.of(job.training, derived))
    best = _lengthened(job, found, measured(job.spec, derived))
    if not best.anchor:
        sparse = _pruned(job, best)  # Its refinement may stray too.
        best = replace(best, anchor=found) if sparse.strays_from(found) else sparse
    draft = _drafted(job, best, best.twin, derived)
    # An upright arm cannot be predicted far, however right its tree is.
    first = job.optional and job.models[0] == "tree"
    right = first and action_error(draft.twin, job.validation) < RIGHT_FORCES
    more = _has_more_than_noise(best, draft.twin.card.noise)
    grow = partial(_grown, job, best, draft.twin, derived) if more else None
    return replace(draft, grow=grow, conclusive=right)


def _shoot(best: TreeShooting, twin: Twin[Tree], windows: Windows) -> MultipleShooting[Twin[Tree]]:
    if twin.elements:
        return ParameterShooting.of(twin, windows, best.measured).searched()
    prior = best.prior.only("bias")  # Beside a network, each unknown costs a pass of that.
    return TreeShooting.of(twin, windows, best.measured, prior=prior, anchor=best.anchor)


def _drafted(job: Job, best: TreeShooting, twin: Twin[Tree], derived: bool) -> Draft:
    twin, length = with_noise(job, partial(_shoot, best), twin), best.windows.length

    def finish() -> Twin[Tree]:
        final = twin
        if not twin.networks:
            job.progress.stage("refining on all the data")
            windows = Windows.of(job.data, length).at_most(len(best.windows) * length * 4 // 3)
            anchor = best.anchor and replace(best.anchor, samples=Samples.of(job.data, derived))
            fields = {"prior": best.prior, "anchor": anchor}
            shooting = TreeShooting.of(twin, windows, best.measured, **fields)
            final = refine(job, shooting, iterations=1).twin
        draws = np.zeros((_DRAWS, len(final.vector)))
        draws[:, tree_places(final)[best.prior.free]] = _draws(best, job.rng)
        return precise(job, replace(final, card=replace(final.card, draws=draws)))

    return Draft(twin, finish=finish)


def _grown(job: Job, best: TreeShooting, twin: Twin[Tree], derived: bool) -> Draft:
    """With elements, or else with a force network, if either helps.

    Many joints would have too many places to try. They get lags, if their actions seem late.
    """
    few, late = len(twin.body) <= FEW_JOINTS, twin.body["lags"][1:].any()
    kinds = element_kinds() if few else [Lag] * bool(late)
    found = add_elements(job, partial(_shoot, best), twin, kinds, Offer()) if kinds else twin
    if not found.elements:
        return _drafted(job, best, _with_network(job, twin, best), derived)
    # The geometry was found without them.
    prior = best.prior.about(found.body)
    found = refine(job, TreeShooting.of(found, best.windows, best.measured, prior=prior)).twin
    found = refined(job, found, job.training)
    best = TreeShooting.of(found, best.windows, best.measured, prior=prior.about(found.body))
    return _drafted(job, best, found, derived)


def first_regression(job: Job, samples: Samples, motors: tuple[int, ...] = ()) -> Regression:
    """The search is repeated while its geometry only fits with links that could not be built.

    If it always does, the data is likely that of a real arm, so square axes are tried.
    """
    found, report = [], job.progress.advance
    for _ in range(_SEARCHES):
        guess, robot = structure(job, samples, motors)
        job.progress.stage("fitting inertias")
        found.append(regressed(guess, samples, robot, report))
        best = min(found, key=lambda each: each.error)
        job.progress.best = tree_twin(job, best.tree)
        if job.robot or motors or found[-1].shortfall(guess) < _UNBUILDABLE:
            return best
    job.progress.stage("trying square axes")
    square = regressed(square_chain(guess, report), samples, None, report)
    return min(best, square, key=lambda each: each.miss)


def _with_network(job: Job, twin: Twin[Tree], best: TreeShooting) -> Twin[Tree]:
    """With a force network, if that helps. Beside an anchor, it must mend the forces too."""
    before = action_error(twin, job.validation) if best.anchor else np.inf
    if before < _SMALL_FORCE_ERROR and best.error > _DRIFTING:
        return twin
    trial = add_forces(job, partial(_shoot, best), twin, best.windows.length, [ForceNetwork.kind])
    mends = trial is twin or action_error(trial, job.validation) <= FORCE_GAIN * before
    return trial if mends else twin


def _has_more_than_noise(shooting: TreeShooting, noise: Array | None) -> bool:
    """Whether a network has something to learn. It would only freeze a joint that never moved."""
    if noise is None or not np.ptp(shooting.windows.states, axis=(0, 1)).all():
        return False
    growth = np.average(np.log(shooting.deviation / noise), weights=shooting.measured)
    return bool(np.exp(growth) > TRACKING_GROWTH)


def tree_twin(job: Job, tree: Tree, tolerance: float = COARSEST_TOLERANCE) -> Twin[Tree]:
    """Make the twin of a tree, with a past action in its state for each step of its delay."""
    past = (len(tree["lags"]) - 1) * job.spec.actions
    angles = tuple(i for i in job.spec.angles if not tree.slides[i])
    spec = replace(job.spec, states=job.spec.bare + past, angles=angles)
    return Twin(spec, tree, tolerance=tolerance)


def _twin(job: Job, tree: Tree, tolerance: float = COARSEST_TOLERANCE) -> Twin[Tree]:
    return softened(tree_twin(job, tree, tolerance), *job.training.transitions()[:2])


def _lengthened(job: Job, found: Regression, weights: Array) -> TreeShooting:
    """Refine on ever longer windows, for as long as the twin tracks them."""
    best, anchor, twin = None, None, _twin(job, found.tree)
    job.progress.best = twin

    def fitted(windows: Windows) -> TreeShooting:
        # In a regression, a spring too easily stands in for a real arm's errors.
        prior = found.prior if anchor else found.prior.with_springs()
        shooting = TreeShooting.of(twin, windows, weights, prior=prior, anchor=anchor)
        return refine(job, shooting, _ITERATIONS)

    for length, steps in _WINDOWS:
        job.progress.stage(f"fitting {length}-step predictions")
        current = fitted(windows := Windows.of(job.training, length).at_most(steps))
        if not anchor and current.strays_from(found):
            anchor = found
            current = fitted(windows)
        if best and not tracks(current, best):
            break
        best, twin = current, current.twin
        job.progress.best = twin
        if anchor and best.error > _DRIFTING:
            break
    assert best
    return best


def _pruned(job: Job, best: TreeShooting) -> TreeShooting:
    """Without the forces and the delay that the data does not need."""
    tree, prior = best.prior.pruned(best.twin.tree, best.problem)
    if len(tree["lags"]) > 1 and abs(tree["lags"][0] - 1) < LEAST_DELAY / 2:
        tree = tree.changed(lags=[1.0])
        prior = prior.about(tree)
    if np.array_equal(prior.free, best.prior.free):
        return best
    sparse = replace(best, twin=_twin(job, tree, best.twin.tolerance), prior=prior)
    return refine(job, sparse, _ITERATIONS)


def _draws(shooting: TreeShooting, rng: np.random.Generator) -> Array:
    """Changes of the tree's free values that the data and the prior would allow as well."""
    prior, tree = shooting.prior, shooting.twin.tree
    covariance = prior.covariance(tree, shooting.problem.plus(prior.expansion(tree)))
    return rng.normal(size=(_DRAWS, len(covariance))) @ square_root(covariance).T

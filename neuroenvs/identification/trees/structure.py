"""A tree's geometry for one fit: from the robot file if that suits the data, else from a search."""

import warnings
from dataclasses import replace

import numpy as np

from neuroenvs.identification.job import Job, NoFitError
from neuroenvs.identification.trees.geometry import SEARCH_ITERATIONS, Search
from neuroenvs.identification.trees.projection import Guess
from neuroenvs.identification.trees.samples import Samples
from neuroenvs.models.bodies.tree import Tree

_FILE_ERROR = 0.1  # Of the torques. With more, a file's axes are doubted.
_NO_TREE = 0.3  # With more, a search gives the tree up.
_PARALLEL = 0.1  # In rad, between the axes of a planar chain.
_FIRST_ABOVE = 3  # Coordinates. For so many, a sum of terms is slow and seldom right.
_WRONG_FILE = 2.0  # The factor by which other axes must fit better than a file's.


def structure(job: Job, samples: Samples, known: tuple[int, ...]) -> tuple[Guess, Tree | None]:
    """The geometry, and the robot file's tree if the geometry is its own.

    The motor of each joint may be `known`.
    """
    job.progress.stage("finding the axes")
    n, m = job.spec.coordinates, job.spec.actions
    search = Search(samples, job.spec.angles, job.rng, job.progress.advance)
    used = np.flatnonzero(np.abs(samples.actions[:, 0]).max(axis=0)).tolist()
    motors = [*used, *[-1] * n][:n] if m < n else [i if i in used else -1 for i in range(n)]
    if job.robot is not None:
        robot = replace(job.robot, motors=known or job.robot.motors)
        stated = search.placed(robot, (*motors,))
        # As the rival of a servo, it may have targets for its forces, which no file would fit.
        return (stated, robot) if job.optional else _checked(search, robot, stated)

    hopeless = _NO_TREE if job.optional or known else np.inf
    found = search.run(known or (*motors,), m < n and not known, hopeless)
    if n > 1 and not known and np.median(found.errors) > _FILE_ERROR:
        _check_order(job, samples, found)
    if job.optional and np.median(found.errors) > _NO_TREE:
        raise NoFitError("no rigid tree explains the forces")
    if "lagrangian" in job.models and n <= _FIRST_ABOVE and _is_planar(found.tree):
        raise NoFitError("a planar chain is a sum of terms, which has been tried")
    return found, None


def _checked(search: Search, robot: Tree, stated: Guess) -> tuple[Guess, Tree | None]:
    if np.median(stated.errors) < _FILE_ERROR:
        return stated, robot
    search.best = stated.polished(SEARCH_ITERATIONS)
    found = search.run(stated.tree.motors, movable=False)
    if not _far_better(found, stated):
        return stated, robot
    warnings.warn(
        "the robot file's geometry does not fit the data, so it was learned instead: check the "
        "order, the signs and the zeros of the position columns, and how the base is mounted",
        stacklevel=2,
    )
    return replace(found, tree=replace(found.tree, names=(), limits=robot.limits)), None


def _check_order(job: Job, samples: Samples, found: Guess) -> None:
    """Say so if a chain from the last column to the first fits far better."""
    turned = Samples(samples.motion[:, ::-1], samples.actions, samples.signs[:, ::-1])
    angles = tuple(len(found.tree) - 1 - i for i in job.spec.angles)
    search = Search(turned, angles, job.rng, job.progress.advance)
    if _far_better(search.started(found.tree.motors[::-1]), found):
        message = "the positions fit a mechanism far better in reverse: give them from base to tip"
        warnings.warn(message, stacklevel=2)


def _far_better(guess: Guess, other: Guess) -> bool:
    return bool(other.loss - guess.loss > len(guess.tree) * np.log(_WRONG_FILE))


def _is_planar(tree: Tree) -> bool:
    across = np.linalg.norm(np.cross(tree["axes"], tree["axes"][0]), axis=1)
    return not any(tree.slides) and bool(across.max() < _PARALLEL)

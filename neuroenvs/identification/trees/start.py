"""From a geometry to a first tree that could be built, and its prior."""

import numpy as np

from neuroenvs.arrays import Array, Flags
from neuroenvs.data.windows import MEMORY
from neuroenvs.identification.solver import Quadratic
from neuroenvs.identification.trees.prior import Prior
from neuroenvs.identification.trees.projection import Guess
from neuroenvs.identification.trees.samples import DRY_WIDTH, LINK_LENGTH, Samples
from neuroenvs.models.bodies.tree import SHAFT_LOSSES, Tree
from neuroenvs.models.inertia import body, inertia_entries, pseudo_inertia

_FILE_SCALE = 0.4  # Actions are torques if a file explains them to this logarithm.
LEAST_DELAY = 0.15  # In steps. A shorter one is none.
_SHARES = {"rotor": 0.3, "viscous": 0.1, "dry": 0.1, "stiffness": 0.1, "bias": 1.0}
"""Of a joint's force, which each of these may be expected to give."""
_LOAD = 0.05  # The same for the friction that grows with that force.
_DELAYS = np.linspace(0, MEMORY, 20 * MEMORY + 1)


def first_tree(guess: Guess, samples: Samples, robot: Tree | None) -> tuple[Tree, Prior]:
    """The guess with inertias that could be built, and its prior. A `robot` keeps its geometry."""
    driven = np.greater_equal(guess.tree.motors, 0)
    scale = 1 / abs(guess.tree["gains"][driven.argmax()])
    if robot is not None and driven.any():  # The file's own torques set the scale.
        joint = (driven * guess.rows.sizes * np.linalg.norm(guess.rows.target, axis=1)).argmax()
        own = guess.regressor[joint] @ robot["inertias"].ravel()
        scale = np.linalg.norm(own) / np.linalg.norm(guess.rows.target[joint]) or scale
        if abs(np.log(abs(scale * guess.tree["gains"][joint]))) < _FILE_SCALE:
            scale = 1 / abs(guess.tree["gains"][joint])
    usual = _usual(guess, scale * guess.tree["gains"], samples, robot)
    prior = Prior(usual, _unknowns(usual, robot is not None), robot is not None)

    small = {name: 0.1 * usual[name] for pair in SHAFT_LOSSES.items() for name in pair}
    none = np.zeros(len(usual))
    start = usual.changed(**small, stiffness=none, bias=none, load=0.2 * usual["load"] * driven)
    (gram, side), linear = guess.system, prior.only("inertias")
    gradient = gram @ usual["inertias"].ravel() / scale - side
    change = linear.step(start, Quadratic(gram / scale**2, gradient / scale), 0.0)
    return linear.moved(start, change), prior


def _usual(guess: Guess, gains: Array, samples: Samples, robot: Tree | None) -> Tree:
    """The tree with values of the sizes that its forces and its motion suggest."""
    tree, length, (spans, speeds, accelerations) = guess.tree, LINK_LENGTH, samples.sizes
    forces = np.abs(gains) * guess.rows.sizes
    masses = forces / accelerations / np.where(tree.slides, 1, length**2)
    inertias = masses[:, None] * body(1.0, np.zeros(3), length**2 * 2 / 3 * np.eye(3))
    if robot is not None:
        spectra, axes = np.linalg.eigh(pseudo_inertia(robot["inertias"]))
        stated = inertia_entries(axes * np.abs(spectra)[:, None] @ axes.swapaxes(1, 2))
        inertias = stated + np.where(robot["inertias"][:, :1] > 0, 1e-3, 1) * inertias
    per_unit, delay = {"rotor": accelerations, "viscous": speeds, "stiffness": spans}, _delay(guess)
    own = {name: share * forces / per_unit.get(name, 1) for name, share in _SHARES.items()}
    own |= {k: own[name][[i for i, _ in tree.couplings]] for k, name in SHAFT_LOSSES.items()}
    return tree.changed(
        **own,
        inertias=inertias,
        gains=np.where(np.less(tree.motors, 0), 1, gains),
        load=np.full(len(tree), _LOAD),
        widths=DRY_WIDTH * speeds,
        lags=np.trim_zeros(_lags(delay * (delay > LEAST_DELAY)), "b"),
    )


def _unknowns(tree: Tree, surveyed: bool) -> Flags:
    """Which values are free. Without a file, gravity and the first gain fix what has no effect."""
    flags, driven = np.ones(len(tree.vector), bool), np.greater_equal(tree.motors, 0)
    free = tree.unpacked(flags)  # These are views.
    free["gravity"][:] = [surveyed, surveyed, not surveyed and any(tree.slides)]
    free["offsets"][:] = np.greater_equal(tree.parents, 0)[:, None] & (not surveyed)
    free["gains"][:] = free["load"][:] = driven
    free["gains"][driven.argmax()] &= surveyed
    free["lags"][:] = (tree["lags"] > 0) & (len(tree["lags"]) > 1)
    return flags


def _lags(delay: float) -> Array:
    """The weights on past actions that give a delay."""
    return np.maximum(0, 1 - np.abs(np.arange(MEMORY + 1) - delay))


def _delay(guess: Guess) -> float:
    """The steps by which the actions must be late to explain most joints' forces best."""
    samples, tree = guess.rows.samples, guess.tree.changed(inertias=guess.inertias.reshape(-1, 10))
    (forces,), _ = guess.torques({name: value[None] for name, value in tree.values.items()})
    lags, found = np.transpose([_lags(delay) for delay in _DELAYS]), []
    for j in np.flatnonzero(np.greater_equal(tree.motors, 0)):
        u = samples.actions[:, :, tree.motors[j]]
        columns = np.c_[forces[:, j], samples.motion[:, j], samples.signs[:, j], np.ones(len(u))]
        misses = u - columns @ np.linalg.lstsq(columns, u)[0]
        found.append(_DELAYS[(misses @ lags).std(axis=0).argmin()])
    return float(np.median(found or [0]))

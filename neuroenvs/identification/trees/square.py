"""The search among chains as builders make them: at q = 0, each axis is along one of the world's.

The search for any geometry allows any inertias. On a real arm it bends the axes and the gains to
suit the arm's flaws, until only links that could not be built fit them. This one has few choices,
equal gains, and time to score each choice with links that could be built.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from neuroenvs.identification.trees.projection import Guess
from neuroenvs.identification.trees.regression import Regression
from neuroenvs.identification.trees.samples import LINK_LENGTH
from neuroenvs.identification.trees.start import first_tree

_DIRECTIONS = np.vstack([np.eye(3), -np.eye(3)])
_UP, _ACROSS = 2, 1
_SWEEPS = 3


def square_chain(like: Guess, report: Callable[[float], None]) -> Guess:
    """The best one with the joints of a guess, by changes of one axis at a time.

    It starts upright, with joints that turn about the vertical and across it in turn.
    """
    like, n, samples = like.evened(), len(like.tree), like.rows.samples
    offsets = np.outer(np.arange(n) > 0, LINK_LENGTH * _DIRECTIONS[_UP])
    chain = replace(like.tree, parents=(*range(-1, n - 1),)).changed(offsets=offsets)

    def guess(axes: tuple[int, ...]) -> Guess:
        tree = chain.changed(axes=_DIRECTIONS[[*axes]])
        return replace(like, tree=tree, weights=np.ones(n)).reweighted().reweighted()

    @cache
    def error(axes: tuple[int, ...]) -> float:
        found = Regression(*first_tree(guess(axes), samples, None), samples).in_its_geometry().error
        report(found)
        return found

    best = tuple((_UP, _ACROSS)[i % 2] for i in range(n))
    for joint in [*range(1, n), 0] * _SWEEPS:
        others = ((*best[:joint], k, *best[joint + 1 :]) for k in range(len(_DIRECTIONS)))
        best = min(best, *others, key=error)
    return guess(best)

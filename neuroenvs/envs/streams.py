"""The uniform random numbers of a vector env's episodes."""

from typing import Any

import numpy as np
from gymnasium.utils import seeding

from neuroenvs.arrays import Array, Integers, writable


class Streams:
    """Each env has its own generator, and takes so many `draws` from it for an episode.

    A call costs far more than a number, so a generator gives several episodes `ahead` at once.
    """

    def __init__(self, size: int, draws: int, ahead: int) -> None:
        self.generators: list[np.random.Generator] = [None] * size  # type: ignore[list-item]
        self._drawn, self._used = np.empty((size, ahead, draws)), np.full(size, ahead)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(writable(state))

    def seed(self, seeds: dict[int, int | None]) -> None:
        """Start the generators of some envs anew. With None, one that exists goes on."""
        wanted = (i for i, seed in seeds.items() if seed is not None or not self.generators[i])
        for i, generator in {i: seeding.np_random(seeds[i])[0] for i in wanted}.items():
            self.generators[i], self._used[i] = generator, self._drawn.shape[1]

    def take(self, rows: Integers) -> Array:
        """The draws for the next episode of each of some envs."""
        drawn, ahead = self._drawn, self._drawn.shape[1]
        for i in rows[self._used[rows] == ahead].tolist():
            self.generators[i].random(out=drawn[i])
        places = self._used[rows] % ahead
        self._used[rows] = places + 1
        return drawn[rows, places]

"""How an env's episodes begin: all that a copy holds, from uniform random numbers."""

from typing import Any

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.envs.randomization import Randomization
from neuroenvs.envs.sensors import noise_of, view_of
from neuroenvs.envs.setup import Setup
from neuroenvs.envs.transition import NORMALS, OWN, Recipe
from neuroenvs.symbolic.equation import Layout, layout_of, places_of, size_of, vector_of
from neuroenvs.tasks.functions import called
from neuroenvs.tasks.target import TargetTask

_FEWEST_POOLED, _MOST_POOLED = 2**14, 2**17


class Episodes:
    """What a setup's options make of its `transition`, and the memory of new episodes.

    Attributes:
        model: What is stepped.
        settings: The numbers of the task and of the options, by name.
        rows: Where each of a copy's arrays is in its memory.
        draws: How many uniform random numbers an episode takes.
    """

    def __init__(self, setup: Setup) -> None:
        self.dynamics, self.task, self.options = setup.dynamics, setup.task, setup.options
        self.model: Any = setup.noisy or setup.dynamics
        task, options, self.view = self.task, self.options, None
        self.settings = task.values | {
            "limits": task.limits(),
            "scales": task.max_action,
            "largest": task.max_state,
            "domain": self.dynamics.domain,
            "limit": np.inf,
        }
        if options.reshaped or options.noisy or options.plant is not None:
            assert isinstance(task, TargetTask)
            self.view = view = view_of(task, options)
            noise = noise_of(self.dynamics, options.noise, view.seen)
            self.settings |= {"view": view.scales(task), "noise": noise}
        self.randomization = None
        if options.randomize:
            self.randomization = Randomization(self.model, options.randomize)
        self._layout = self._memory(bool(setup.noisy) or options.noisy)
        self.rows = places_of(self._layout)
        self.size = size_of(self._layout)
        self.draws = task.draws + ("delay" in self.rows) + 2 * ("noise" in self.rows)
        self.draws += self.randomization.draws if self.randomization else 0

    def _memory(self, noisy: bool) -> Layout:
        spec, longest = self.dynamics.spec, self.options.delays[-1]
        target = self.task.begin(np.zeros((1, self.task.draws)), {})[1][0]
        shapes = {"outputs": (spec.outputs,), "target": target.shape, "steps": (), "begun": ()}
        shapes |= dict.fromkeys(("action", "acting"), (spec.actions,))
        if longest:
            shapes |= {"delay": (), "queue": (longest, spec.actions)}
        if noisy:
            shapes["noise"] = (2,)
        if self.view:
            shapes |= {"reading": (self.view.seen,), "shown": (self.view.size,)}
        if self.options.plant is not None:
            shapes |= {"estimate": (spec.outputs,), "sensed": (spec.states,)}
        if drawn := self.randomization:
            shapes["parameters"] = drawn.nominal.shape
            shapes |= {OWN + name: self.model.places[name].shape for name in drawn.names}
        return tuple(shapes.items())

    def recipe(self, shown: str, pooled: bool) -> Recipe:
        """The recipe of the step's program, for observations of this type."""
        options, model = self.options, self.model
        return Recipe(
            model.equation if options.plant is None else None,
            self.task.judge,
            model.layout,
            layout_of(self.settings),
            self._layout,
            self.view,
            options.noisy,
            options.goal_conditioned,
            shown,
            pooled,
        )

    def limited(self, limit: int | None) -> Array:
        """The vector of the settings, with a time limit."""
        return vector_of(self.settings | {"limit": limit or np.inf})

    def neutral(self, states: Array) -> Array:
        """The idle actions at some states, within the env's limits."""
        return self.dynamics.idle(states).clip(*self.task.limits() * self.task.max_action)

    def begin(
        self, draws: Array, options: dict[str, Any], rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Starts and targets, from rows of draws and the options of `reset`."""
        own, spec = draws[:, : self.task.draws], self.dynamics.spec
        states, targets = self.task.begin(own, options)
        if (draw := self.options.starts) and options.get("state") is None:
            shapes: Any = [(len(draws), size) for size in (spec.bare, spec.states)]
            drawn = called("starts", draw, shapes, rng, len(draws))
            try:
                states = self.task.begin(own, {"state": drawn})[0]
            except ValueError as error:
                raise ValueError(f"the starts function gave a bad start: {error}") from None
        return states, targets

    def memory(self, draws: Array, states: Array, targets: Array) -> Array:
        """A column for each episode. Until its first action comes through, the neutral one acts."""
        memory, rows = np.zeros((self.size, len(draws))), self.rows
        memory[: states.shape[1]], memory[rows["target"]] = states.T, targets.T
        memory[rows["begun"]] = 1
        if self.dynamics.targeted.any():  # A history shows this as the action before the first.
            memory[rows["action"]] = self.dynamics.idle(states).T
        left = draws[:, self.task.draws :].T
        if "delay" in rows:
            delays, own, left = self.options.delays, left[0], left[1:]
            memory[rows["delay"]] = delays.start + np.floor(own * len(delays))
            memory[rows["queue"]] = self.neutral(states).T
        if "noise" in rows:
            memory[rows["noise"]] = (left[-2:] * NORMALS).astype(int) | [[0], [1]]
        if drawn := self.randomization:
            values, own_arrays = drawn.drawn(left[: drawn.draws].T)
            memory[rows["parameters"]] = values.T
            for name, array in own_arrays.items():
                memory[rows[OWN + name]] = np.moveaxis(array, 0, -1)
        return memory

    def pool(self, copies: int, rng: np.random.Generator) -> Array:
        """A row for each of the episodes that so many copies choose from. They are a power of 2."""
        draws = rng.random((pooled(copies), self.draws))
        return self.memory(draws, *self.begin(draws, {}, rng)).T


def pooled(copies: int) -> int:
    """The number of episodes in the pool that so many copies choose from."""
    return min(max(1 << (copies - 1).bit_length(), _FEWEST_POOLED), _MOST_POOLED)

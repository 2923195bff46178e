"""The state and the step of B copies of an env. The single env is the case B = 1."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neuroenvs import arrays
from neuroenvs.arrays import Array, Flags
from neuroenvs.compiled.jit import entry
from neuroenvs.envs.systems import Setup
from neuroenvs.envs.threads import run_parts, shares
from neuroenvs.tasks.task import Outcome
from neuroenvs.twins.twin import Twin

DIVERGED = "the dynamics diverged: the next state was not finite or left the observation space"


@entry
def _scale(actions: Array, table: Array, physical: Array) -> int:
    """Clip actions to table[0:2] and scale by table[2]. Returns a non-finite row, or −1."""
    for row in range(len(actions)):
        for j in range(actions.shape[1]):
            if not abs(actions[row, j]) < np.inf:
                return row
            physical[row, j] = min(max(actions[row, j], table[0, j]), table[1, j]) * table[2, j]
    return -1


@entry
def _accept(
    outputs: Array, states: Array, table: Array, diverged: Flags, unfamiliar: Flags
) -> None:
    """Make outputs the new states. Undo those past ±table[0]; flag those outside table[1:]."""
    for row in range(len(states)):
        sound, familiar = True, True
        for i in range(states.shape[1]):
            sound &= abs(outputs[row, i]) <= table[0, i]
            familiar &= table[1, i] <= outputs[row, i] <= table[2, i]
        diverged[row], unfamiliar[row] = not sound, not familiar
        for i in range(outputs.shape[1]):
            if not sound:
                outputs[row, i] = states[row, i] if i < states.shape[1] else 0.0
            elif i < states.shape[1]:
                states[row, i] = outputs[row, i]


class Simulation:
    """Holds `states`, `targets` and the last physical `actions`, a row for each copy."""

    def __init__(self, setup: Setup, size: int, threads: int = 1) -> None:
        self.dynamics, self.task, spec = setup.dynamics, setup.task, setup.dynamics.spec
        self.observation_space = self.task.spaces()[0]
        begun = self.task.begin(np.zeros((size, self.task.draws)), {})
        self.states, self.targets = (np.array(rows, float, order="C") for rows in begun)
        self.actions = np.zeros((size, spec.actions))
        self.outputs = np.zeros((size, spec.states + spec.signals))
        self.diverged, self._unfamiliar = np.zeros(size, bool), np.zeros(size, bool)
        self._action_table = np.vstack([self.task.limits(), self.task.max_action])
        familiar = np.outer([-np.inf, np.inf], np.ones(spec.states))
        if isinstance(self.dynamics, Twin):
            familiar = self.dynamics.familiar_states
        self._state_table = np.vstack([self.task.max_state, familiar])
        self._parts, self._threads = shares(size, threads), threads

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_simulate"}

    @cached_property
    def _simulate(self) -> Callable[[Array, Array, Array], None]:
        return self.dynamics.simulator()

    def restart(self, rows: Any, states: Array, targets: Array) -> None:
        """Begin new episodes in some rows."""
        self.states[rows], self.targets[rows], self.actions[rows] = states, targets, 0.0
        self.outputs[rows] = 0.0
        self.outputs[rows, : states.shape[1]] = states
        _accept(
            self.outputs, self.states, self._state_table, self.diverged.copy(), self._unfamiliar
        )
        self.diverged[rows] = False

    def observe(self) -> tuple[Outcome, dict[str, NDArray[Any]]]:
        """The current observations and infos, in new arrays."""
        outcome = self._blank()
        self.task.judge(self.outputs, self.actions, self.targets, outcome)
        return outcome, self._info(outcome)

    def step(self, actions: Any, shape: tuple[int, ...]) -> tuple[Outcome, dict[str, NDArray[Any]]]:
        """Advance every copy, or none if the actions do not have this shape or are not finite."""
        actions = arrays.floats("action", actions)
        if actions.shape != shape:
            raise ValueError(f"action must have shape {shape}, got {actions.shape}")
        rows, physical = actions.reshape(self.actions.shape), np.empty(self.actions.shape)
        if (row := _scale(rows, self._action_table, physical)) >= 0:
            place = f" at index {row}" if len(shape) > 1 else ""
            raise ValueError(f"action must be finite, got {rows[row]}{place}")
        self.actions, outcome = physical, self._blank()
        if len(self._parts) == 1:
            self._advance(self._arrays(), outcome)
        else:
            run_parts(
                lambda part: self._advance(
                    [a[part] for a in self._arrays()], Outcome._make(a[part] for a in outcome)
                ),
                self._parts,
                self._threads,
            )
        return outcome, self._info(outcome)

    def _arrays(self) -> list[Any]:
        return [
            self.states,
            self.actions,
            self.targets,
            self.outputs,
            self.diverged,
            self._unfamiliar,
        ]

    def _advance(self, rows: list[Any], outcome: Outcome) -> None:
        states, actions, targets, outputs, diverged, unfamiliar = rows
        self._simulate(states, actions[:, None], outputs[:, None])
        _accept(outputs, states, self._state_table, diverged, unfamiliar)
        self.task.judge(outputs, actions, targets, outcome)

    def _blank(self) -> Outcome:
        size, space = len(self.states), self.observation_space
        return Outcome(
            np.empty((size, *space.shape), space.dtype),
            np.empty(size),
            np.empty(size),
            np.zeros(size, bool),
        )

    def _info(self, outcome: Outcome) -> dict[str, NDArray[Any]]:
        info = self.task.info(self.outputs, outcome)
        info["out_of_distribution"] = self._unfamiliar.copy()
        return info

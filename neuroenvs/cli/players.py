"""The frames of `neuroenvs play`: under the keyboard or the agent, or beside a recording."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neuroenvs.agents import MPCAgent
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.render.picture import picture
from neuroenvs.render.scene import Frame
from neuroenvs.render.window import tiled

_SWEEP = 2.0  # Seconds in which a key moves a target through its whole range.
_HISTORY = 50  # Rows from which a twin's start is estimated, at most.


@dataclass
class Keyboard:
    """What the user has asked for.

    Attributes:
        agent: Whether the agent is in control.
        chosen: The action that the arrows push.
    """

    agent: bool = False
    chosen: int = 0
    restart: bool = False
    _held: set[int] = field(default_factory=set)

    @property
    def push(self) -> int:
        """1 to the right, −1 to the left, or 0."""
        return sum(self._held)

    def poll(self, actions: int) -> bool:
        """Read the window's keys, and say whether to go on."""
        import pygame

        sides, steps = {pygame.K_LEFT: -1, pygame.K_RIGHT: 1}, {pygame.K_UP: -1, pygame.K_DOWN: 1}
        for event in pygame.event.get((pygame.KEYDOWN, pygame.KEYUP)):
            down = event.type == pygame.KEYDOWN
            if event.key in sides:
                (self._held.add if down else self._held.discard)(sides[event.key])
            elif down and event.key == pygame.K_ESCAPE:
                return False
            elif down:
                self.chosen = (self.chosen + steps.get(event.key, 0)) % max(1, actions)
                self.agent ^= event.key == pygame.K_SPACE
                self.restart |= event.key == pygame.K_r
        return True


def driven(envs: Sequence[Any], keyboard: Keyboard, seed: int) -> Iterator[NDArray[np.uint8]]:
    """All the envs get the same actions. The agent plans in the first, and watches the last."""
    core, agent = envs[0].unwrapped, None
    while True:
        seen = [env.reset(seed=seed)[0] for env in envs][-1]
        seed, ended, keyboard.restart, planning = seed + 1, False, False, False
        while not (ended or keyboard.restart):
            yield tiled([env.render() for env in envs])
            if keyboard.agent:
                agent = agent or MPCAgent(envs[0])
                if not planning:
                    agent.reset()
                action = agent.act(seen)
            else:
                action = _pushed(core, keyboard)
            planning, results = keyboard.agent, [env.step(action) for env in envs]
            core.show_prediction(agent.prediction if agent and planning else None)
            seen, ended = results[-1][0], any(any(result[2:4]) for result in results)


def _pushed(core: Any, keyboard: Keyboard) -> Any:
    coding = core._actions
    low, high = coding.limits
    row = np.clip(np.zeros(len(low)), low, high)
    if (targeted := core.dynamics.targeted).any():  # The arrows move a target, which then stays.
        simulation, reach = core._simulation, np.where(core.max_action > 0, core.max_action, 1.0)
        held = simulation.read("action")[0]
        held = held if held.any() else simulation.episodes.neutral(simulation.states)[0]
        row = np.where(targeted, held / reach, row)
        if targeted[keyboard.chosen]:
            row[keyboard.chosen] += (
                keyboard.push
                * core.dynamics.dt
                * np.ptp(core.task.limits(), axis=0)[keyboard.chosen]
                / _SWEEP
            )
            return coding.members(row.clip(low, high)[None], True)
    if coding.projection.choices and keyboard.push > 0:  # Left is the first choice.
        row[max(1, keyboard.chosen) % len(row)] = 1
    elif keyboard.push and len(row):
        row[keyboard.chosen] = (low if keyboard.push < 0 else high)[keyboard.chosen]
    return coding.members(row[None], True)


def replayed(env: Any, data: Trajectories) -> Iterator[NDArray[np.uint8]]:
    """Each episode open loop under its recorded actions, from a state that its first rows give."""
    core, model = env.unwrapped, env.unwrapped.dynamics
    sizes = data.states[0].shape[1], data.actions[0].shape[1]
    if sizes != (model.spec.bare, model.spec.actions) or not np.isclose(data.dt, model.dt, 1e-3):
        raise ValueError(
            f"the twin has {model.spec.bare} states and {model.spec.actions} actions at dt="
            f"{model.dt:g}, and the recording {sizes[0]} and {sizes[1]} at dt={data.dt:g}"
        )
    reach = np.where(core.max_action > 0, core.max_action, 1.0)
    for states, actions in zip(data.states, data.actions, strict=True):
        first = min(_HISTORY, len(actions) // 4) if hasattr(model, "estimate") else 0
        start = model.estimate(states[: first + 1], actions[:first]) if first else states[0]
        run = model.rollout(start, actions[first:])[:, : sizes[0]]
        for t in range(1, np.isfinite(run).all(axis=1).sum()):
            rest = np.zeros(0), actions[first + t - 1] / reach, np.zeros((1, 0), bool), t * model.dt
            frames = (
                Frame(rows[max(0, t - 150) : t + 1], *rest, title)
                for rows, title in ((run, core._title), (states[first:], "recording"))
            )
            yield tiled([picture(core.setup.scene, frame) for frame in frames])

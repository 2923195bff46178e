"""The Gymnasium env behind every id."""

import math
import os
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from numpy.typing import ArrayLike, NDArray

from neuroenvs import arrays
from neuroenvs.arrays import Array
from neuroenvs.envs.registration import newest_limit
from neuroenvs.envs.rig import shareable
from neuroenvs.envs.shell import RENDER_MODES, Shell
from neuroenvs.envs.simulation import Results


class DynamicsEnv(Shell, gym.Env[NDArray[Any], NDArray[Any]]):
    """The env that `gym.make` gives for every id: a true system or a twin, with a task.

    The `True` and the `Neuro` id of a system differ only in their dynamics. Beside the keywords
    below, each id takes those of its system, which `neuroenvs.envs.systems` lists, or for
    `NeuroTwin-v0` those of `neuroenvs.envs.own.own_twin`.

    Actions are float32 in [−1, 1], where 1 stands for `max_action`. Finite values outside that are
    clipped, and a NaN raises ValueError. An observation holds the state and then the target, each
    entry over its scale. An angle that repeats gives its sine, and the cosines follow the entries.
    The reward is minus the weighted squared distance from the target, less 0.001 times the squared
    action. An episode is truncated after 150 steps, and does not end on success. A clone has its
    original's spaces, starts, reward, endings and time limit instead.

    | key of `info` | meaning |
    |---|---|
    | `distance` | the Euclidean distance of the bare state from the target |
    | `is_success` | whether that is at most 0.05 |
    | `contact` | for each contact pair, whether it touched during the step |
    | `out_of_distribution` | whether the state has left a twin's training data |
    | `diverged` | whether the step blew up, which truncates and keeps the last sound state |
    | `reason` | why a clone truncated the episode, or else empty |
    | `late`, `late_steps` | whether a plant got this action late, and how many it has |

    Keyword Args:
        twin (Twin | System | str | Path): For a `Neuro` id, a twin or its file. The default is the
            shipped twin, and "neural" is a shipped pendulum that is a network alone.
        target (ArrayLike | str): A bare state, or "random" for a new one in each episode. The
            default is the system's own.
        reward (Callable): `reward(x, u, target)` gives the rewards (n,) from batches of exact bare
            states after the step, physical actions and targets. The default is the usual reward.
        terminated (Callable): `terminated(x)` tells which episodes (n,) end. By default none does.
        starts (Callable): `starts(rng, n)` gives start states (n, ·). It is called once for all
            the envs that reset together. The default is the system's own box.
        observe (str): "state", the default, or "positions" for readings with no velocities and
            nothing hidden.
        history (int): How many of the last readings and actions an observation has, the latest
            first. With positions alone it also has the rates between them. Before the first step,
            the machine is taken to have rested. The default of 0 is one reading and no action.
        delay (int | tuple[int, int]): The whole steps by which actions act later, on top of a
            twin's own delay. A pair (least, most) is drawn from for each episode, and includes
            both. The neutral action fills the gap. The default is 0.
        noise (bool | ArrayLike): True gives readings the noise and the resolution that the fit
            found, which is none for exact data. A number or an array gives standard deviations.
            For a clone, True adds its held-out errors to the step. The default is False.
        randomize (bool | dict): True draws parameters from the twin's widened posterior at every
            reset. `{"mass": (0.8, 1.2)}` draws a uniform factor on each parameter of that kind or
            name, and a link's inertia grows with its mass. The default is False.
        goal_conditioned (bool): Whether observations are dicts with `achieved_goal` and
            `desired_goal`, for hindsight replay. Targets are then random, and the reward gets an
            action of zero. The default is False.
        plant (Any): A machine to step in place of the dynamics. Its `reset()` and `step(u)` each
            return the positions or a bare state, and `u` is physical. `reward` and `terminated`
            get a tracker's estimate, and `starts`, `delay`, `noise` and `randomize` do not apply.
        real_time (bool): Whether to send a plant one action every `dt`. One that is over half a
            step late counts as late. The default is False, so the plant sets the pace.
        render_mode (str): "human", "rgb_array", or the default of None.
        width (int): The width of a frame in pixels. The default is 640.
        height (int): The height of a frame in pixels. The default is 480.
        overlay (bool): Whether a frame has the text, the action and the trail, as by default.
            Without them it depends on the state and the target alone.

    A clone takes none of `target`, `observe`, `history`, `goal_conditioned` and `plant`.

    The **neutral action** is zero or the limit that is nearest to it, or for a servo its place. A
    plant is sent it at `close`, on an exception or a bad reading, on Ctrl-C, and when Python exits.
    It is not sent at the end of an episode or if the process is killed, so a machine still needs
    its own watchdog and emergency stop.
    """

    metadata: dict[str, Any] = {"render_modes": RENDER_MODES, "render_fps": 20}  # noqa: RUF012
    _spec: EnvSpec | None = None

    def __init__(
        self, system: str, learned: bool, render_mode: str | None = None, **keywords: Any
    ) -> None:
        self._build(system, learned, render_mode, keywords, size=1)
        self.observation_space, self.action_space = self._observations.space, self._actions.space
        plain = (
            self._actions.plain and len(self._actions.box.shape) == 1 and not self._simulation.rig
        )
        self._usual_shape = self._actions.box.shape if plain else None
        recipe = self._simulation.recipe
        self._numbers = [(name, k) for k, name in enumerate(recipe.numbers)][1:]
        self._flags = [(name, k) for k, name in enumerate(recipe.flags)][2:]
        self._prediction: Array | None = None
        newest_limit.set(self.setup.episode_steps)

    @property
    def spec(self) -> EnvSpec | None:
        """Gymnasium's spec, with arrays as lists, since Minari drops a spec that is not JSON."""
        return self._spec

    @spec.setter
    def spec(self, spec: EnvSpec | None) -> None:
        self._spec = spec and shareable(replace(spec, kwargs=_plain(spec.kwargs)))

    @property
    def state(self) -> Array:
        """A copy of the full state, in physical units."""
        return self._simulation.states[0]

    @property
    def target(self) -> Array:
        """A copy of this episode's target."""
        return self._simulation.read("target")[0]

    @property
    def parameters(self) -> dict[str, float]:
        """This episode's value of each of the dynamics' parameters."""
        return {name: values.item() for name, values in self._parameters().items()}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray[Any], dict[str, Any]]:
        """Begin an episode.

        Args:
            seed: The seed for this episode and those after it.
            options: "state" is a bare or a full start, and "target" a bare state or "random".
        """
        if options:
            self.task.begin(np.zeros((1, self.task.draws)), options)  # Refuse before any change.
        super().reset(seed=seed)
        simulation, rng = self._simulation, self.np_random
        draws = rng.random((1, simulation.episodes.draws))
        simulation.prepare(np.arange(1), draws, *simulation.begin(draws, options or {}, rng))
        self._started, self._prediction = True, None
        observation, *_, info = self._unpacked(simulation.show(np.ones(1, bool)))
        return observation, info

    def step(self, action: Any) -> tuple[NDArray[Any], float, bool, bool, dict[str, Any]]:
        if not self._started:
            raise gym.error.ResetNeeded("call reset before step")
        simulation = self._simulation
        # The general checks would take longer than the step.
        usual = type(action) is np.ndarray and action.shape == self._usual_shape
        if usual and action.dtype.kind == "f" and math.isfinite(sum(action.tolist())):
            return self._unpacked(simulation.step(action[None].astype(float)))
        with self._guard():
            return self._unpacked(simulation.step(self._action_rows(action)))

    def _unpacked(self, results: Results) -> tuple[NDArray[Any], float, bool, bool, dict[str, Any]]:
        observations, numbers, flags = results
        simulation, own = self._simulation, flags.tobytes()
        info: dict[str, Any] = {}
        for name, k in self._numbers:
            info[name] = numbers.item(k)
        for name, k in self._flags:
            info[name] = own[k] == 1
        if len(own) > 2 + len(self._flags):
            info["contact"] = flags[len(simulation.recipe.flags) :, 0]
        for name, texts in simulation.recipe.judge.texts.items():
            info[name] = texts[int(info[name])]
        if rig := simulation.rig:
            info |= {"late": rig.late, "late_steps": rig.late_steps}
        if self.render_mode:
            self._show()
        observation = observations[0] if self._flat else self._members(observations[0])
        return observation, numbers.item(0), own[0] == 1, own[1] == 1, info

    def show_prediction(self, states: ArrayLike | None) -> None:
        """Draw predicted states (T, n) over the picture until the next reset. None clears them."""
        spec = self.dynamics.spec
        rows = None if states is None else np.atleast_2d(arrays.finite("states", states))
        if rows is not None and (rows.ndim != 2 or rows.shape[1] < spec.bare or not len(rows)):
            raise ValueError(f"states must have shape (T, {spec.bare}), got {rows.shape}")
        self._prediction = None if rows is None else rows[:, : spec.bare]

    def render(self) -> Any:
        if self.render_mode is None:
            gym.logger.warn("render was called, but the env was made without a render_mode")
            return None
        image = self._picture(0, self._prediction)
        if self.render_mode == "rgb_array":
            return image
        self._window.show(image, self.metadata["render_fps"])
        return None

    def _show(self) -> None:
        self._remember()
        if self.render_mode == "human":
            self.render()


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if type(value) is dict:
        return {key: _plain(entry) for key, entry in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value

"""An env's whole step on torch tensors, for training a policy through the dynamics."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import casadi
import numpy as np
import torch
from torch import Tensor

from neuroenvs import arrays
from neuroenvs.arrays import Array
from neuroenvs.envs.sensors import noise_of, observer, view_of
from neuroenvs.envs.shell import Shell
from neuroenvs.exports.torch import as_torch
from neuroenvs.symbolic.graph import column
from neuroenvs.symbolic.tensors import Tensors, to_array
from neuroenvs.tasks.objective import step_cost
from neuroenvs.tasks.target import TargetTask, target_errors

_NUDGE = 1e-6  # Of an entry's size, in the central differences of a user's reward.


class State(NamedTuple):
    """All that B episodes of a `DifferentiableEnv` carry from step to step, in float64.

    Attributes:
        x: The full physical states (B, n).
        target: The episodes' targets.
        reading: The sensors' latest readings.
        observation: The latest observations.
        waiting: The last physical actions (B, ·, m), the latest first.
        delay: Each episode's delay (B,), which is the place in `waiting` of the action that acts.
    """

    x: Tensor
    target: Tensor
    reading: Tensor
    observation: Tensor
    waiting: Tensor
    delay: Tensor

    def detach(self) -> "State":
        """Return it with no gradient to earlier steps, between the windows of a long episode."""
        return State._make(each.detach() for each in self)


class DifferentiableEnv:
    """An env's state, observation and reward on torch tensors, all with gradients.

    It has the env's `reward`, `starts`, `observe`, `history`, `delay` and `noise`, whose rounding
    is drawn as normal noise too. A `reward` of yours is differentiated by central differences.
    `terminated` and the time limit are not used, so an episode never ends by itself.

    Args:
        env: A neuroenvs env that is no clone, with no `plant`, `randomize` or `goal_conditioned`.
    """

    def __init__(self, env: Any) -> None:
        if not isinstance(core := getattr(env, "unwrapped", None), Shell):
            raise TypeError(f"env must be a neuroenvs env, got {env!r}")
        options, task = core.setup.options, core.task
        if not isinstance(task, TargetTask) or options.plant is not None or options.randomize:
            raise ValueError("a clone, a plant and randomize have no differentiable step")
        if options.goal_conditioned:
            raise ValueError("leave out goal_conditioned: target='random' shows a goal as well")
        self._core, self._task, self._view = core, task, view_of(task, options)
        deviation, step, _ = noise_of(core.dynamics, options.noise, self._view.seen)
        self._noise = torch.tensor(np.sqrt(deviation**2 + step**2 / 12))
        self._dynamics, self._rng = as_torch(core.dynamics), np.random.default_rng()

    def reset(self, count: int, seed: int | None = None) -> tuple[State, Tensor]:
        """Begin a batch of episodes, and return their `State` and their float32 observations.

        Args:
            count: The number of episodes, B.
            seed: The seed for their starts, and for all later noise.
        """
        self._rng = rng = self._rng if seed is None else np.random.default_rng(seed)
        episodes, count = self._core._simulation.episodes, arrays.count("count", count)
        draws, delays = rng.random((count, episodes.draws)), episodes.options.delays
        x, target = map(torch.tensor, episodes.begin(draws, {}, rng))
        waiting = torch.tensor(episodes.neutral(x.numpy()))[:, None].repeat(1, delays.stop, 1)
        blank = x.new_zeros(count, self._view.seen), x.new_zeros(count, self._view.size)
        state = State(x, target, *blank, waiting, torch.tensor(rng.choice(delays, count)))
        state = self._observed(state, torch.tensor(episodes.dynamics.idle(x.numpy())), first=True)
        return state, state.observation.float()

    def step(self, state: State, action: Tensor) -> tuple[State, Tensor, Tensor]:
        """Return the next `State`, its observations and the rewards (B,).

        Args:
            state: What `reset` or `step` gave.
            action: The actions (B, m), which are clipped to [−1, 1] as in the env.
        """
        task, shape = self._task, state.waiting[:, 0].shape
        if action.shape != shape:
            raise ValueError(f"action must have shape {tuple(shape)}, got {tuple(action.shape)}")
        u = action.double().clamp(*torch.tensor(task.limits()).double()) * torch.tensor(
            task.max_action
        )
        waiting = torch.cat([u[:, None], state.waiting[:, :-1]], dim=1)
        x = self._dynamics(state.x, waiting[torch.arange(len(u)), state.delay])
        state = self._observed(state._replace(x=x, waiting=waiting), u, first=False)
        given = torch.cat([x[:, : task.spec.bare], u, state.target], dim=1)
        if self._core.setup.options.reward:
            reward = _ByDifferences.apply(given, self._user_reward)  # type: ignore[no-untyped-call]
        else:
            reward = Tensors().call(self._reward, given.T)[0]
        return state, state.observation.float(), reward

    def _observed(self, state: State, u: Tensor, first: bool) -> State:
        reading = state.x[:, : self._view.seen]
        reading = reading + self._noise * torch.tensor(self._rng.standard_normal(reading.shape))
        given = reading, state.reading, u, state.target, state.observation
        shown = Tensors().call(self._observations[first], torch.cat(given, dim=1).T).T
        return state._replace(reading=reading, observation=shown)

    @functools.cached_property
    def _observations(self) -> list[casadi.Function]:
        return [observer(self._view, self._task, first) for first in (False, True)]

    @functools.cached_property
    def _reward(self) -> casadi.Function:
        task, spec = self._task, self._task.spec
        x, u, goal = (casadi.SX.sym("input", size) for size in (spec.bare, spec.actions, spec.bare))
        errors = target_errors(spec, task.wrapped, x, goal)
        cost = step_cost(errors, task.wrapped, casadi.SX(task.weights), u, casadi.SX(task.effort))
        return casadi.Function("reward", [column(x, u, goal)], [-cost])

    def _user_reward(self, rows: Array) -> Array:
        spec = self._task.spec
        return self._core._simulation.rewards(*np.split(rows, [spec.bare, -spec.bare], axis=1))


class _ByDifferences(torch.autograd.Function):
    """A NumPy function of rows (B, ·), with its first derivatives by central differences."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, function: Callable[[Array], Array]) -> Tensor:
        ctx.rows, ctx.function = to_array(rows), function
        return rows.new_tensor(function(ctx.rows))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        rows, size = ctx.rows, ctx.rows.shape[1]
        nudges = _NUDGE * (1 + np.abs(rows))
        shifts = np.eye(size)[:, None] * nudges
        found = ctx.function(np.reshape([rows + shifts, rows - shifts], (-1, size)))
        up, down = found.reshape(2, size, len(rows))
        return gradient[:, None] * gradient.new_tensor((up - down).T / (2 * nudges)), None

"""An env as pure functions in JAX, in the manner of MuJoCo Playground."""

from dataclasses import dataclass, replace
from typing import Any, Self

import gymnasium as gym
import numpy as np

from neuroenvs.compiled.devices import Device
from neuroenvs.envs.precision import check_precision
from neuroenvs.envs.registration import EPISODE_STEPS, SYSTEMS
from neuroenvs.envs.shell import Shell
from neuroenvs.envs.transition import normals, transition
from neuroenvs.exports.jax import derivatives  # It names the extra if JAX is absent.

# isort: split
import jax
import jax.numpy as jnp

from neuroenvs.symbolic.equation import Equation, Layout, Parameters
from neuroenvs.symbolic.jax import JAX
from neuroenvs.symbolic.variables import Variable
from neuroenvs.tasks.functions import check_shape


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class State:
    """One episode of a `JaxEnv`.

    Attributes:
        data: All that the episode carries on. It begins with the physical state.
        obs: The observation.
        reward: The reward of the last step.
        done: 1 if the episode has terminated or is truncated, and else 0.
        metrics: The entries of a Gymnasium env's `info`, as numbers.
        info: "truncation", which is 1 if it is done but did not terminate, and a key as "rng".
    """

    data: jax.Array
    obs: jax.Array
    reward: jax.Array
    done: jax.Array
    metrics: dict[str, jax.Array]
    info: dict[str, Any]

    def replace(self, **changes: Any) -> Self:
        """A copy with other values."""
        return replace(self, **changes)


@dataclass(frozen=True)
class _Differentiable(Equation):
    """Another equation, as one call that JAX can differentiate."""

    inner: Equation
    layout: Layout

    def advance(self, code: Any, x: Variable, u: Variable, p: Parameters) -> None:
        def step(state: jax.Array, action: jax.Array, *parts: jax.Array) -> jax.Array:
            vector = jnp.concatenate([jnp.ravel(part) for part in parts])
            return derivatives(self.inner, self.layout)(vector, jnp.concatenate([state, action]))

        code.apply(step, x, x.view(slice(self.spec.states)), u, *p.values())

    def unrolled(self, *arguments: Any) -> Any:
        return self.inner.unrolled(*arguments)


class JaxEnv:
    """An env as two pure functions for `jit`, `vmap`, `scan` and `grad`, as in MuJoCo Playground.

    Its `reward` and `terminated` functions get JAX's arrays of one row. Observations and actions
    are flat rows, in which a choice is one-hot. On a CPU it is far slower than the vector env, so
    use it to keep a training loop in JAX. This needs the extra `jax`.

    Args:
        env: A neuroenvs env, or its id.
        autoreset: Whether a step that ends an episode gives the first observation of the next.
        seed: The seed for the pool of 16,384 episodes that `reset` chooses from.
        **keywords: With an id, any keywords of `gym.make` but `plant`.

    Attributes:
        observation_size: The length of an observation.
        action_size: The length of an action.
        dt: Seconds in one step.
    """

    def __init__(
        self, env: Any, *, autoreset: bool = False, seed: int = 0, **keywords: Any
    ) -> None:
        if keywords and not isinstance(env, str):
            raise TypeError(f"an env that is already made takes no {', '.join(keywords)}")
        env = gym.make(env, **keywords) if isinstance(env, str) else env
        if not isinstance(core := getattr(env, "unwrapped", None), Shell):
            raise TypeError(f"env must be a neuroenvs env or its id, got {env!r}")
        if core.setup.options.plant is not None:
            raise ValueError("a plant is a machine, and no function: leave out plant")
        if jnp.result_type(float) == jnp.float32:
            check_precision(core.setup, "float32", Device("float32"))
        self._episodes = episodes = core._simulation.episodes
        recipe, model = episodes.recipe("float32", pooled=False), episodes.model
        self._recipe = replace(
            recipe, equation=_Differentiable(model.spec, model.equation, model.layout)
        )
        usual = core.setup.episode_steps or EPISODE_STEPS * (core._system in SYSTEMS)
        limit = usual if env is core else env.spec and env.spec.max_episode_steps
        limit = getattr(core, "max_episode_steps", limit)
        self._settings, self._autoreset = episodes.limited(limit), autoreset
        self._pool = episodes.pool(1, np.random.default_rng(seed))
        self._transition = jax.jit(self._traced, static_argnums=2)
        self.observation_size, self.action_size = recipe.size, core.dynamics.spec.actions
        self.dt = core.dynamics.dt

    @property
    def unwrapped(self) -> Self:
        """Itself, as wrappers expect."""
        return self

    def reset(self, key: jax.Array) -> State:
        """Return the first `State` of the episode that a random key chooses from the pool."""
        key, own = jax.random.split(key)
        data = jnp.asarray(self._pool)[jax.random.randint(own, (), 0, len(self._pool))]
        state = self._transition(data, jnp.zeros(self.action_size), True)
        return state.replace(info=state.info | {"rng": key})

    def step(self, state: State, action: Any) -> State:
        """Return the `State` after one action. Use `jax.vmap` for a batch.

        An action or a reward that is not finite truncates the episode.
        """
        if (action := jnp.asarray(action)).shape != (self.action_size,):
            raise ValueError(
                f"action must have shape ({self.action_size},), got {action.shape}: use jax.vmap"
            )
        after = self._transition(state.data, action, False)
        after = after.replace(metrics=state.metrics | after.metrics, info=state.info | after.info)
        if not self._autoreset:
            return after
        new = self.reset(state.info["rng"])
        data, obs = (
            jnp.where(after.done, getattr(new, k), getattr(after, k)) for k in ("data", "obs")
        )
        return after.replace(data=data, obs=obs, info=after.info | {"rng": new.info["rng"]})

    def _traced(self, data: jax.Array, action: jax.Array, first: bool) -> State:
        recipe, spec = self._recipe, self._recipe.judge.spec
        given = [self._episodes.model.vector, self._settings, data[:, None], np.zeros(1)]
        given += [normals()] * bool(recipe.draws)
        given += [np.array([not first, 0, 0, 1]), np.array([first]), action[None]]
        sizes = (1, recipe.size), (len(recipe.numbers), 1), (len(recipe.flags) + spec.pairs, 1)
        given += map(np.zeros, sizes)
        transition(code := JAX([*map(np.shape, given)], data.dtype.name), recipe)
        _, _, memory, *_, (obs,), numbers, flags = code(*given)
        names = *recipe.numbers, *recipe.flags
        found = dict(zip(names, jnp.concatenate([numbers, flags])[:, 0], strict=False))
        found |= {"contact": flags[len(recipe.flags) :, 0]} if spec.pairs else {}
        found |= {} if first else self._own(memory.T)
        reward, ended, cut = (found.pop(name) for name in ("reward", "terminated", "truncated"))
        sound = jnp.isfinite(reward) & jnp.isfinite(action).all()
        done = ((ended != 0) | (cut != 0) | ~sound).astype(obs.dtype)
        found["not_finite"] = (~sound).astype(obs.dtype)
        info = {"truncation": done * (ended == 0)}
        return State(memory[:, 0], obs, jnp.where(sound, reward, 0), done, found, info)

    def _own(self, memory: jax.Array) -> dict[str, jax.Array]:
        """What the user's functions make of a row of memory."""
        options, rows, found = self._episodes.options, self._episodes.rows, {}
        x = memory[:, : self._recipe.judge.spec.bare]
        if options.reward:
            u = memory[:, rows["action"]] * (not options.goal_conditioned)
            found["reward"] = options.reward(x, u, memory[:, rows["target"]])
        if options.terminated:
            found["terminated"] = options.terminated(x)
        for name, own in found.items():
            check_shape(name, getattr(options, name), jnp.shape(own), [(1,)])
        return {name: jnp.reshape(own, ()).astype(x.dtype) for name, own in found.items()}

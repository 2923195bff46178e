"""A model as a function of JAX's arrays."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from neuroenvs import extras

with extras.needed_for("a model in JAX"):
    import jax
    import jax.numpy as jnp

from neuroenvs.compiled import batch
from neuroenvs.dynamics import Dynamics, symbolic
from neuroenvs.symbolic.equation import Equation, Layout
from neuroenvs.symbolic.jax import JAX


def as_jax(model: Dynamics) -> Callable[[Any, Any], jax.Array]:
    """Return a model's step as a function in pure JAX, (x, u) → next full state.

    It takes bare or full states of any batch shape, and works under `jit`, `vmap` and `grad`, with
    derivatives of any order by x and u. It runs the model's own integrator and contact solver, in
    float32 unless JAX's 64-bit mode is on. This needs the extra `jax`.

    Args:
        model: A twin or a true system.

    Raises:
        ValueError: For a model whose step is Python code.
    """
    own, spec = symbolic(model), model.spec

    @functools.partial(jnp.vectorize, signature="(k),(m)->(n)")
    def one(x: jax.Array, u: jax.Array) -> jax.Array:
        hidden = [u] * (spec.space.past // max(1, spec.actions)) + [jnp.zeros(spec.latent, x.dtype)]
        inputs = jnp.concatenate([x, *hidden * (len(x) < spec.states), u])
        return derivatives(own.equation, own.layout)(own.vector, inputs)[: spec.states]

    @jax.jit
    def step(x: jax.Array, u: jax.Array) -> jax.Array:
        if x.shape[-1:] not in ((spec.states,), (spec.bare,)) or u.shape[-1:] != (spec.actions,):
            raise ValueError(
                f"x and u must have shapes (..., {spec.bare}) and (..., {spec.actions}), "
                f"got {x.shape} and {u.shape}"
            )
        dtype = jnp.promote_types(jnp.result_type(x, u, float), jnp.float32)
        return one(x.astype(dtype), u.astype(dtype))

    return lambda x, u: step(jnp.asarray(x), jnp.asarray(u))


@functools.lru_cache(64)
def derivatives(equation: Equation, layout: Layout, order: int = 0) -> Callable[[Any, Any], Any]:
    """(parameters, [x, u]) → what `Dynamics.derivatives` gives for one row.

    Its own derivative is that of the next order, since JAX cannot go back through a loop of unknown
    length. The parameters count as constants.
    """
    n, m, size = equation.spec.states, equation.spec.actions, equation.spec.outputs

    @jax.jit
    def run(vector: jax.Array, inputs: jax.Array) -> jax.Array:
        given = vector, inputs[None, :n], inputs[None, None, n:]
        results = [(1, order), (1, 1, size, 1)] if order else [(1, 1, size)]
        code = JAX([*map(np.shape, given), *results], inputs.dtype.name, order)
        (batch.differentiate if order else batch.simulate)(code, equation, layout, False)
        if not order:
            return code(*given, np.zeros(size))[-1][0, 0]
        directions = np.indices((n + m,) * order).reshape(order, -1).T
        found = jax.vmap(lambda way: code(*given, way, np.zeros(size))[-1], out_axes=-1)(directions)
        return found.reshape(size, *[n + m] * order)

    function = jax.custom_jvp(run)

    @function.defjvp
    def along(primals: tuple[Any, Any], tangents: tuple[Any, Any]) -> tuple[Any, Any]:
        higher = derivatives(equation, layout, order + 1)(*primals)
        return function(*primals), (higher * tangents[1]).sum(-1)

    return function

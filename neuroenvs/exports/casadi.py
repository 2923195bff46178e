"""A model as a CasADi function."""

import casadi

from neuroenvs import arrays
from neuroenvs.dynamics import Dynamics, symbolic
from neuroenvs.exports.substeps import enough_substeps, unrolled_step


def as_casadi(model: Dynamics, substeps: int | None = None) -> casadi.Function:
    """Return a model's step as a smooth `casadi.Function`, (x, u) → next state.

    It is a plain `SX` function of the full state, with derivatives of any order.

    Args:
        model: A twin with no contacts, or a true system other than the cradle and the block.
        substeps: The number of equal substeps of the integrator. Fewer are quicker, and a faster
            motion needs more. The default is enough for the range of a twin's data, or for speeds
            of 20 in a true system.

    Raises:
        ValueError: For a model that has no such form, with the reason.
    """
    count = None if substeps is None else arrays.count("substeps", substeps)
    try:
        generated = symbolic(model)
        return unrolled_step(generated, count or enough_substeps(generated))
    except ValueError as error:
        raise ValueError(f"this model has no CasADi form: {error}") from None

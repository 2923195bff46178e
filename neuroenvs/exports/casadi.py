"""A model as a CasADi function."""

import casadi

from neuroenvs import arrays
from neuroenvs.dynamics import Dynamics, symbolic
from neuroenvs.exports.substeps import enough_substeps, unrolled_step


def as_casadi(model: Dynamics, substeps: int | None = None) -> casadi.Function:
    """The step as a `casadi.Function` (x, u) → next state, with derivatives of any order.

    x is a full state. A mechanism is integrated in equal `substeps`, so that the function is
    smooth. The default is enough for a twin's training data, or for speeds of 20 in a true system.

    Raises:
        ValueError: For a model that has no such form, with the reason.
    """
    count = None if substeps is None else arrays.count("substeps", substeps)
    try:
        generated = symbolic(model)
        return unrolled_step(generated, count or enough_substeps(generated))
    except ValueError as error:
        raise ValueError(f"this model has no CasADi form: {error}") from None

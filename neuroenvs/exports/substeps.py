"""How many equal substeps a step needs, in the forms that cannot adapt theirs."""

import casadi
import numpy as np

from neuroenvs.dynamics import SymbolicDynamics
from neuroenvs.models.mechanism import Mechanism
from neuroenvs.symbolic.code import Code
from neuroenvs.symbolic.equation import constants

_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256)
_AGREEMENT = 3e-6  # With the adaptive step or, as that has errors of its own, with the last count.
_SLOWEST = 1e-3  # Of the speeds' range. Half of the probes are slow, where dry friction is stiff.
_PROBES = 256
_STATE, _ACTION = 20.0, 30.0  # The ranges of the probes, for a model that has none.


def unrolled_step(model: SymbolicDynamics, substeps: int) -> casadi.Function:
    """The function (x, u) → next state, as one `SX` graph."""
    x, u = casadi.SX.sym("x", model.spec.states), casadi.SX.sym("u", model.spec.actions)
    step = model.equation.unrolled(code := Code(), model.values, substeps)
    after = step(constants(code, model.current_values), x, u)[: model.spec.states]
    return casadi.Function("step", [x, u], [after], ["x", "u"], ["next"])


def enough_substeps(model: SymbolicDynamics) -> int:
    """The fewest with which the step agrees with the model's own, over its domain."""
    spec, rng = model.spec, np.random.default_rng(0)
    if not isinstance(model.equation, Mechanism):
        return 1
    limits = np.where(np.isfinite(model.domain), model.domain, [[-_STATE], [_STATE]])
    reach = np.outer([-_ACTION, _ACTION], np.ones(spec.actions))
    reach = reach if model.action_range is None else model.action_range
    x, u = (
        rng.uniform(box[0], box[1], (_PROBES, box.shape[1]))
        for box in (limits[:, spec.space.bare], reach)
    )
    x[::2, spec.space.velocities] *= np.geomspace(_SLOWEST, 1, _PROBES // 2)[:, None]
    own = model.outputs(x := spec.complete(x, u), u[:, None])[:, 0, : spec.states]
    x, u, own = (rows[np.isfinite(own).all(axis=1)] for rows in (x, u, own))
    change, last = np.linalg.norm(own - x, axis=1, keepdims=True) + 1e-300, np.inf
    for count in _COUNTS:
        found = unrolled_step(model, count)(x.T, u.T).full().T
        misses = (np.sqrt(np.mean(np.square((found - other) / change))) for other in (own, last))
        if any(miss <= _AGREEMENT for miss in misses):
            return count
        last = found
    raise ValueError(
        f"it is so stiff that {_COUNTS[-1]} equal substeps are too few: use its own `step`"
    )

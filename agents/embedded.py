"""The programs of an iLQR iteration as functions in C, for an exported controller."""

from typing import Any

import numpy as np

from neuroenvs.agents.ilqr import FRACTIONS, LEAST_DAMPING, surroundings
from neuroenvs.agents.linearisation import flows, linearise
from neuroenvs.agents.regulator import tolerated
from neuroenvs.agents.riccati import recursion
from neuroenvs.arrays import Array
from neuroenvs.compiled.batch import simulate
from neuroenvs.limits import Limits
from neuroenvs.symbolic.routine import Routine
from neuroenvs.tasks.objective import tracking
from neuroenvs.tasks.target import FINAL_STEPS
from neuroenvs.twins.twin import Twin


def iteration(
    twin: Twin, limits: Limits, horizon: int, prefix: str
) -> tuple[str, dict[str, Array]]:
    """Their definitions, and their tables, with the weights that a `regulator` has."""
    if not flows(twin):
        raise ValueError(
            "--horizon needs a twin that is a differential equation with no contacts: "
            "leave it out for fixed gains"
        )
    spec, model, tries = twin.spec, (twin.equation, twin.layout), FRACTIONS.size
    n, m = spec.states, spec.actions
    form = n, spec.bare, m, tuple(i for i in twin.periodic if i not in limits.angles), False
    programs: dict[str, tuple[Any, ...]] = {
        "follow": (1, simulate, *model, True, True),
        "try": (tries, simulate, *model, True, True),
        "surroundings": (1, surroundings, n, m, n, True),
        "linearise": (horizon, linearise, *model),
        "expand": (1, tracking, form, True),
        "costs": (tries + 1, tracking, form, False),
        "backward": (1, recursion, n, m, n, True),
    }
    definitions = []
    for name, (rows, write, *given) in programs.items():
        sizes = {"B": rows, "T": horizon, "S": horizon + 1, "P": len(twin.vector)}
        write(code := Routine(sizes, order=int(write is linearise)), *given)
        definitions.append(code.definition(f"{prefix}_{name}"))
    weights = np.tile(tolerated(twin) ** -2.0, (horizon, 1))
    weights[-1] *= FINAL_STEPS
    reach = np.where(np.ptp(limits.actions, axis=0) > 0, np.ptp(limits.actions, axis=0) / 2, 1.0)
    tables = {"weights": weights, "effort": reach**-2.0, "damping": LEAST_DAMPING / reach**2}
    return "\n\n".join(definitions), tables | {"fractions": FRACTIONS}

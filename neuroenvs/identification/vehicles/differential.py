"""A vehicle whose actions push and turn it directly, as two driven wheels or thrusters do."""

from typing import Any

import numpy as np

from neuroenvs.identification.graphs.fit import fit_body
from neuroenvs.identification.job import Draft, Job
from neuroenvs.identification.vehicles.motion import Motion, action_names, lag, regressed, vehicle
from neuroenvs.models.bases import BASES
from neuroenvs.models.bodies.graph import GraphBody
from neuroenvs.twins.system import Parameter

_GRIP = 2.0  # The first guess at the damping of a velocity that is only noise, in a step.


def fit_differential_drive(job: Job) -> Draft:
    """From its poses on a planar base."""
    return fit_body(job, job.system or _drive(job))


def _drive(job: Job) -> GraphBody:
    motion, actions, names = Motion.of(job, "planar"), action_names(job), BASES["planar"].names
    values: dict[str, Any] = {f"time_constant[{name}]": lag(job, 1) for name in actions}
    forward, left, yaw = motion.seen.T
    free = motion.rates - np.column_stack([left * yaw, -forward * yaw, 0 * yaw])
    for name, own, change in zip(names, motion.seen.T, free.T, strict=True):
        damping, *gains = regressed([-own, *motion.actions.T], change)[0]
        damping = float(np.clip(damping, 0, _GRIP / job.spec.dt))
        values |= {
            f"damping[{name}]": Parameter(damping, low=0),
            f"drag[{name}]": Parameter(0, low=0),
        }
        values |= {f"gain[{name},{k}]": gain for k, gain in zip(actions, gains, strict=True)}

    def rate(x: Any, u: Any, p: Any) -> dict[str, Any]:
        found = {
            f"acting[{k}]": (u[k] - x[f"acting[{k}]"]) / p[f"time_constant[{k}]"] for k in actions
        }
        for name, turning in zip(names, (x.left, -x.forward, 0), strict=True):
            push = sum(p[f"gain[{name},{k}]"] * x[f"acting[{k}]"] for k in actions)
            loss = (p[f"damping[{name}]"] + p[f"drag[{name}]"] * abs(x[name])) * x[name]
            found[name] = push - loss + turning * x.yaw_rate
        return found

    states = [*names, *(f"acting[{name}]" for name in actions)]
    return vehicle(job, "a differential drive", "planar", rate, states, values)

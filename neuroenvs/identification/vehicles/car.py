"""A car as a single track, whose tyres saturate. See Rajamani, Vehicle Dynamics and Control.

Forces are over the car's mass. The data tells which action steers, and the others drive or brake.
A hidden load that fades within a horizon stands for slopes, wind and gears.
"""

from itertools import permutations, product
from typing import Any

import numpy as np

from neuroenvs.identification.graphs.fit import fit_body
from neuroenvs.identification.job import Draft, Job, NoFitError
from neuroenvs.identification.vehicles.motion import Motion, action_names, lag, regressed, vehicle
from neuroenvs.models.bases import BASES, BaseName
from neuroenvs.models.bodies.graph import GraphBody
from neuroenvs.twins.system import Parameter

_STEERED = 0.7  # The share of the yaw rate's variance that steering times speed must explain,
_BY_SPEED = 0.9  # and the factor on what steering alone leaves.
_UNUSUAL = 1.5  # The penalty on that for another order.
_CREEP = 0.1  # Of the usual speed. Below that, a tyre's force grows with its sliding speed.
_RESPONSE = (1.0, 20.0)  # The least and most steps in which a first guess follows its steering.


def fit_car(job: Job) -> Draft:
    """From its poses on a planar base, or from its three velocities in its own axes."""
    return fit_body(job, job.system or _car(job, "planar" if job.spec.coordinates else ""))


def _roles(motion: Motion, ordered: bool, doubtful: bool) -> tuple[tuple[int, ...], int]:
    """Where the forward speed, the side speed and the yaw rate are, and which action steers.

    Outputs that are `doubtful` may be any machine's, so the speed must clearly matter.
    """
    ones, found = np.ones(len(motion.seen)), {}
    orders = [(0, 1, 2)] if ordered else permutations(range(3))
    for order, (j, steer) in product(orders, enumerate(motion.actions.T)):
        speed, yaw = motion.seen[:, order[0]], motion.seen[:, order[2]]
        share = regressed([speed * steer, speed], yaw)[1]
        plain = regressed([steer, speed, ones], yaw)[1]
        ahead = np.abs(speed).mean() > np.abs(motion.seen[:, order[1]]).mean()
        if ahead and share > _STEERED and (not doubtful or 1 - share < _BY_SPEED * (1 - plain)):
            # The side speed is nearly a multiple of the yaw rate, and as a rule comes before it.
            found[order, j] = (1 - share) * (_UNUSUAL if order[2] < order[1] else 1)
    if not found:
        raise NoFitError(
            "no action steers it as a car's does, with a yaw rate of its speed times that action: "
            "check that the steering is among the actions, or leave the model to 'auto'"
        )
    return min(found, key=found.__getitem__)


def _car(job: Job, base: BaseName) -> GraphBody:
    motion, actions, dt = Motion.of(job, base), action_names(job), job.spec.dt
    order, steering = _roles(motion, bool(base), job.optional and not base)
    speed, side, yaw = motion.seen[:, order].T
    usual, sizes = np.sqrt(np.square(speed).mean()), np.abs(motion.actions).max(axis=0) + 1e-300
    pedals = [name for j, name in enumerate(actions) if j != steering]
    shares = dict(zip(actions, (motion.actions / sizes).T, strict=True))

    curvature, trim = regressed([speed * shares[actions[steering]], speed], yaw)[0]
    arm, compliance, _ = regressed([yaw, -yaw * speed * np.abs(speed), speed], side)[0]
    arm = float(np.clip(arm, 0.02 / abs(curvature), 0.3 / abs(curvature)))
    stiffness = np.clip(0.5 / max(compliance, 1e-300), *(usual / (2 * dt * np.flip(_RESPONSE))))
    columns = [*(shares[name] for name in pedals), -np.tanh(speed / (_CREEP * usual)), -speed]
    *pushes, rolling, drag = regressed(columns, motion.rates[:, order[0]] - side * yaw)[0]
    values = {
        "steering": 2 * arm * curvature,
        "trim": 2 * arm * trim,
        "misalignment": 0.0,
        "inertia": Parameter(arm**2, low=1e-3 * arm**2),
        "slipperiness": Parameter(0.3 / np.abs(speed * yaw).max(), low=0),
        "rolling": Parameter(max(rolling, 0), low=0),
        "idle": Parameter(max(-rolling, 0), low=0),  # The push with all pedals at 0.
        "drag": Parameter(max(drag, 0), low=0),
        "air": Parameter(0, low=0),
    }
    for axle in ("front", "rear"):
        values[f"arm[{axle}]"] = Parameter(arm, low=arm / 5, high=5 * arm)
        values[f"cornering[{axle}]"] = Parameter(stiffness, low=0.01 * stiffness)
    signs = dict(zip(pedals, np.sign(pushes).tolist(), strict=True))
    for name, push in zip(pedals, np.abs(pushes), strict=True):  # A brake stays one.
        values[f"push[{name}]"] = Parameter(push, low=push / 3)
        values[f"fade[{name}]"] = Parameter(0, low=0, high=2 * (signs[name] > 0))
    values |= {f"time_constant[{name}]": lag(job, 2) for name in actions}

    def rate(x: Any, u: Any, p: Any) -> dict[str, Any]:
        acting = {name: x[f"acting[{name}]"] for name in actions}
        angle, size = (
            p.steering * acting[actions[steering]] + p.trim,
            np.hypot(x.forward, _CREEP * usual),
        )
        left = x.left - p.misalignment * x.forward
        sliding = {
            "front": x.forward * np.sin(angle)
            - (left + p["arm[front]"] * x.yaw_rate) * np.cos(angle),
            "rear": p["arm[rear]"] * x.yaw_rate - left,
        }
        linear = (p[f"cornering[{axle}]"] * slide / size for axle, slide in sliding.items())
        front, rear = (force / np.hypot(1, p.slipperiness * force) for force in linear)
        fades = {
            k: (usual / size) ** p[f"fade[{k}]"] for k in pedals
        }  # As power or gears limit it.
        push = p.idle + sum(signs[k] * acting[k] * p[f"push[{k}]"] * fades[k] for k in pedals)
        push -= x.forward * (p.rolling / size + p.drag + p.air * size) + x.load
        across = front * np.cos(angle)
        return {
            "forward": push - front * np.sin(angle) + x.left * x.yaw_rate,
            "left": across + rear - x.forward * x.yaw_rate,
            "yaw_rate": (p["arm[front]"] * across - p["arm[rear]"] * rear) / p.inertia,
            "load": -x.load / (job.horizon * dt),
        } | {
            f"acting[{name}]": (u[name] / reach - acting[name]) / p[f"time_constant[{name}]"]
            for name, reach in zip(actions, sizes, strict=True)
        }

    states = [BASES["planar"].names[k] for k in np.argsort(order)]
    states += ["load", *(f"acting[{name}]" for name in actions)]
    return vehicle(job, "a car on a single track", base, rate, states, values)

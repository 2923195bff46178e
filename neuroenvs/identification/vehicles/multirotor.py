"""A multirotor. See Mahony, Kumar and Corke, Multirotor Aerial Vehicles.

Forces are over its mass, and torques over its inertia. The rotors' layout is each one's torque.
"""

from functools import partial
from typing import Any

import numpy as np
from scipy.signal import lfilter

from neuroenvs.arrays import Array
from neuroenvs.identification.graphs.fit import fit_body
from neuroenvs.identification.job import Draft, Job, NoFitError
from neuroenvs.identification.vehicles.motion import Motion, action_names, lag, regressed, vehicle
from neuroenvs.models.bases import BASES
from neuroenvs.models.bodies.graph import GraphBody
from neuroenvs.models.inertia import GRAVITY
from neuroenvs.twins.system import Parameter

_LAGS = (0.3, 1.5, 4.0, 10.0)  # The first guesses, in steps.
_BORNE = 0.8  # Of the mean square of its force, which thrust along one axis of its own must give,
_DRIVEN = 0.1  # and of that thrust's variance, which the rotors must explain.
_AXES = "xyz"


def fit_multirotor(job: Job) -> Draft:
    """Gravity is taken as given, since flight near hover tells little of it."""
    return fit_body(job, job.system or _multirotor(job), conclusive=True)


def _thrusts(size: float, steps: float, actions: Array) -> Array:
    pole, shares = np.exp(-1 / steps), actions / size
    return np.square(shares[0] + lfilter([1 - pole], [1, -pole], shares - shares[0], axis=0))


def _multirotor(job: Job) -> GraphBody:
    rotors, size = action_names(job), float(np.sqrt(np.square(np.vstack(job.data.actions)).mean()))
    motions = {steps: Motion.of(job, "free", partial(_thrusts, size, steps)) for steps in _LAGS}
    up, v, w = np.split(motions[_LAGS[0]].seen, 3, axis=1)
    _, speeding, spinning = np.split(motions[_LAGS[0]].rates, 3, axis=1)
    force, ones = speeding + np.cross(w, v) + GRAVITY * up, np.ones(len(v))
    axis = force.mean(axis=0) / np.linalg.norm(force.mean(axis=0))

    def explained(steps: float) -> float:
        return sum(regressed([*motions[steps].actions.T, ones], each)[1] for each in spinning.T)

    steps = max(_LAGS, key=explained)
    thrusts, lift = motions[steps].actions, force @ axis
    driven = regressed([thrusts.sum(axis=1), ones], lift)[1]
    if not (np.square(lift).sum() > _BORNE * np.square(force).sum() and driven > _DRIVEN):
        raise NoFitError(
            "its actions give no thrust along one of its own axes, as rotors do: "
            "check the actions' columns, and that the orientation is in the order w, x, y, z"
        )
    mean = float(lift.mean() / thrusts.sum(axis=1).mean())
    values: dict[str, Any] = {"time_constant": lag(job, steps), "bend": 1.0}
    values["gravity"] = Parameter(GRAVITY, low=GRAVITY, high=GRAVITY, unit="m/s^2")
    values |= {f"thrust[{name}]": Parameter(mean, low=0, unit="m/s^2") for name in rotors}
    for k, name in enumerate(_AXES):
        *torques, bias = regressed([*thrusts.T, ones], spinning[:, k])[0]
        values |= {f"torque[{name},{r}]": t for r, t in zip(rotors, torques, strict=True)}
        values |= {f"bias[{name}]": bias, f"gyroscopic[{name}]": Parameter(0, low=-1, high=1)}
        values |= {f"{kind}[{name}]": Parameter(0, low=0) for kind in ("drag", "air", "damping")}
        values |= {f"flapping[{name}]": 0.0, f"tilt[{name}]": 0.0}
    main = int(np.abs(axis).argmax())
    values[f"tilt[{_AXES[main]}]"] = Parameter(0, low=0, high=0)  # The thrusts set its length.
    values[f"flapping[{_AXES[main]}]"] = Parameter(0, low=0, high=0)

    def rate(x: Any, u: Any, p: Any) -> dict[str, Any]:
        def each(kind: str) -> Any:
            return np.array([p[f"{kind}[{name}]"] for name in _AXES])

        up, v, w = (np.array([x[f"{kind}_{name}"] for name in _AXES]) for kind in ("up", "v", "w"))
        speeds = np.array([x[f"speed[{name}]"] for name in rotors])
        pushes = speeds * (1 - p.bend + p.bend * np.abs(speeds))
        lift = np.array([p[f"thrust[{name}]"] for name in rotors]) @ pushes
        losses = (each("drag") + each("air") * np.sqrt(v @ v + 1e-6)) * v
        speeding = lift * (axis + each("tilt")) - losses - p.gravity * up - np.cross(w, v)
        layout = np.array([[p[f"torque[{name},{r}]"] for r in rotors] for name in _AXES])
        spinning = layout @ pushes + each("bias") - each("damping") * w
        spinning += each("gyroscopic") * np.roll(w, 1) * np.roll(w, 2)
        spinning += each("flapping") * np.cross(np.eye(3)[main], v)
        lagging = (np.array([u[name] for name in rotors]) / size - speeds) / p.time_constant
        return dict(zip(states, [*np.cross(up, w), *speeding, *spinning, *lagging], strict=True))

    states = [*BASES["free"].names, *(f"speed[{name}]" for name in rotors)]
    return vehicle(job, f"a multirotor with {len(rotors)} rotors", "free", rate, states, values)

"""The experiments of Hochlehnert et al., "Learning Contact Dynamics using Physically Structured
Neural Networks", on data from the exact simulators, and a driven ball that the paper lacks."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.ndimage import binary_dilation

from benchmarks.measures import fitted, rms
from harness.records import Row
from harness.trial import Trial
from neuroenvs import Dynamics, Trajectories
from neuroenvs.arrays import Array
from neuroenvs.data.sampling import record
from neuroenvs.physics.ball import BouncingBall
from neuroenvs.physics.cradle import Cradle
from neuroenvs.physics.pendulum import Pendulum
from tests.cases import noisy
from tests.episodes import driven, height_error

CONTACT_MODELS = ("auto", "cd-lagrange", "cd-lagrange-no-touch", "resnet-contact", "resnet")


class Experiment(NamedTuple):
    truth: Dynamics
    starts: list[list[float]]  # The first is trained on.
    steps: int
    noise: float
    models: tuple[str, ...] = CONTACT_MODELS

    def runs(self) -> Trajectories:
        idle = np.zeros((len(self.starts), self.steps, 1))
        data = record(self.truth, np.array(self.starts, float), idle)
        return Trajectories.from_arrays(data.states, None, data.dt, data.angles, data.contacts)


EXPERIMENTS = {
    "pendulum": Experiment(
        Pendulum.build(mass=[1], damping=0, gravity=9.81, dt=0.02),
        [[1, 0], [0.5, 0]],
        199,
        0.2,
        ("auto", "vin", "resnet"),
    ),
    "ball": Experiment(BouncingBall.build(1.0), [[10, 0], [7, 0], [4, 0]], 500, 0.2),
    "lossy ball": Experiment(BouncingBall.build(0.7), [[10, 0], [7, 0], [4, 0]], 500, 0.0),
    "cradle": Experiment(Cradle.build(dt=0.01), [[0, 0, v, 0] for v in (2, 1.5, 1)], 540, 0.02),
}


def bounces(states: Array, dt: float) -> Array:
    """The steps in which the gap turns from closing to opening, but not in the last 0.2 s."""
    n = states.shape[1] // 2
    rate = states[:, 1] if n == 1 else states[:, 3] - states[:, 2]
    found = np.flatnonzero(
        (rate[:-1] < -0.2) & (np.maximum(rate[1:], np.append(rate[2:], 0)) > 0.2)
    )
    found = found[np.diff(found, prepend=-9) > 2]
    return found[found < len(states) - 0.2 / dt]


def masked_rmse(true: Array, touching: Array, predicted: Array) -> float:
    """The RMSE of the whole state, without the velocities at both ends of a true impact's step."""
    n, squares = true.shape[1] // 2, np.minimum(np.square(predicted - true), 1e12)
    impacts = touching & (np.abs(np.diff(true[:, n:], axis=0)).max(axis=1) > 1e-9)
    near = binary_dilation(np.append(impacts, False), [False, True, True])
    return float(np.sqrt(np.mean(squares[:, :n].sum(axis=1) + squares[:, n:].sum(axis=1) * ~near)))


def paper_contacts(trial: Trial, system: str) -> Iterator[Row]:
    case = EXPERIMENTS[system]
    true = case.runs()
    data = noisy(true.stretches([(0, 0, case.steps)]), case.noise, trial.seed)
    touching = [flags.any(axis=1) for flags in true.contacts or np.zeros((2, case.steps, 1), bool)]
    for model in case.models[: trial.size(None, 1)]:
        told = {"restitution": case.truth.restitution} if model.startswith("cd") else {}
        told |= {} if model == "auto" else {"validation": 0.01}  # The paper trains on every row.
        twin = trial.fit(data, model, seed=trial.seed, **told)
        runs = twin.rollout(case.starts, np.zeros((case.steps, 0)))
        counts = [[len(bounces(x, true.dt)) for x in each] for each in (runs, true.states)]
        yield {
            "model": model,
            "RMSE": rms(np.linalg.norm(runs[0] - true.states[0], axis=1)),
            "masked": masked_rmse(true.states[0], touching[0], runs[0]),
            "masked, from the last unseen start": masked_rmse(
                true.states[-1], touching[-1], runs[-1]
            ),
            "every count of bounces right": counts[0] == counts[1] if true.contacts else None,
        }


def driven_ball(trial: Trial) -> Row:
    rng = trial.rng()
    ball = BouncingBall.build(rng.uniform(0.3, 1), gravity=rng.uniform(2, 20))
    twin, costs = fitted(trial, noisy(driven(ball, 20, 200, trial.seed), 0.005))
    return {"height RMSE, m": height_error(twin, driven(ball, 50, 150, 100 + trial.seed))} | costs

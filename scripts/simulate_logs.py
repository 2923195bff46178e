"""Write the example logs: a two-link arm with noisy encoders, and weak motors that act late."""

from pathlib import Path

import numpy as np

from neuroenvs.data import examples
from neuroenvs.physics.pendulum import Pendulum

DT, STEPS, GAIN = 0.01, 800, 0.9
TICK = 2 * np.pi / 8192
TITLE = "# SIMULATED, not a recording: a two-link arm, with q2 relative to the first link"


def main() -> None:
    arm = Pendulum.build(
        "nonuniform",
        mass=[0.8, 0.5],
        length=[0.3, 0.35],
        damping=[0.06, 0.02],
        gravity=9.81,
        coupling="joint",
        dt=DT,
    )
    time = DT * np.arange(STEPS + 1)
    for run in (1, 2, 3):
        rng = np.random.default_rng(run)
        rates, phases = rng.uniform(0.5, 9, (2, 6, 1, 2))
        torques = np.tanh(np.sin(rates * time[:, None] + phases).sum(axis=0) / 2) * [3.0, 0.8]
        late = np.vstack([[0, 0], torques[:-2]])
        angles = np.diff(arm.rollout(np.zeros(4), GAIN * late)[:, :2], prepend=0)
        measured = TICK * np.round(angles / TICK + rng.normal(0, 0.5, angles.shape))
        np.savetxt(
            Path(examples.__file__).with_name(f"run{run}.csv"),
            np.column_stack([time, measured, torques]),
            fmt=["%.2f", "%.4f", "%.4f", "%.3f", "%.3f"],
            delimiter=",",
            header=f"{TITLE}\nt,q1,q2,tau1,tau2",
            comments="",
        )


if __name__ == "__main__":
    main()

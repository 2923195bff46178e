"""Fit a twin of a multirotor's flight log, and fly a figure of eight through it.

    python examples/drone.py flight.csv

The log has x, y, z, qw, qx, qy, qz, vx, vy, vz, wx, wy, wz, a clock, and rotors m1, m2 and so on.
"""

import sys

import numpy as np

import neuroenvs
from filming import film
from neuroenvs.agents import Cost
from neuroenvs.arrays import Array

SECONDS, SIZE = 8.0, 0.8  # Of the figure, which is in metres.


def tracking(dt: float, height: float = 1.0) -> Cost:
    """The figure as level states. Only the place and the velocity count for much."""
    angles = 2 * np.pi * np.linspace(0, 1, round(SECONDS / dt) + 1)
    angles -= np.sin(angles)  # It starts and ends at rest.
    path = np.column_stack(
        [SIZE * np.sin(angles), SIZE / 2 * np.sin(2 * angles), height + 0 * angles]
    )
    states: Array = np.zeros((len(path), 13))
    states[:, :3], states[:, 3], states[:, 7:10] = path, 1.0, np.gradient(path, dt, axis=0)
    return Cost(reference=states, weights=np.repeat([10, 0.1, 0.3, 0.01], [3, 4, 3, 3]))


if __name__ == "__main__":
    pose, twist = "x y z qw qx qy qz".split(), "vx vy vz wx wy wz".split()  # noqa: SIM905
    twin = neuroenvs.fit(neuroenvs.read_log(sys.argv[1], pose, twist, "m*", free_base=True))
    print(twin.verdict, *twin.reasons, sep="\n")
    cost = tracking(twin.dt)
    film(twin, cost, "drone.mp4")

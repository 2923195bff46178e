"""Fit a twin of a car's or a wheeled robot's poses, and drive a figure of eight through it.

    python examples/car.py drive.csv steering throttle

The log has x, y, a heading and a clock. The other arguments name its actions.
"""

import sys

import numpy as np

import neuroenvs
from filming import film
from neuroenvs.agents import Cost


def tracking(dt: float, speed: float, yaw_rate: float) -> Cost:
    """One turn to the left and one to the right, from the origin. Only the place counts."""
    phases = np.arange(0, 2 * np.pi, dt * yaw_rate / 2.405)  # At that swing of heading, it closes.
    heading = 2.405 * (1 - np.cos(phases))
    velocity = speed * np.column_stack([np.cos(heading), np.sin(heading)])
    path = dt * (np.cumsum(velocity, axis=0) - (velocity + velocity[0]) / 2)
    states = np.column_stack([path, heading, velocity, yaw_rate * np.sin(phases)])
    return Cost(reference=states, weights=[1, 1, 0, 0.1, 0.1, 0])


if __name__ == "__main__":
    data = neuroenvs.read_log(
        sys.argv[1], ["x", "y", "heading"], actions=sys.argv[2:], planar_base=True
    )
    twin, states = neuroenvs.fit(data), np.vstack(data.states)
    print(twin.verdict, *twin.reasons, sep="\n")
    cost = tracking(twin.dt, np.hypot(*states[:, 3:5].T).mean(), 1.5 * states[:, 5].std())
    film(twin, cost, "car.mp4")

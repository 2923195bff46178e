"""Fit a twin of an arm of servos, and move its joints along a figure of eight through it.

    python examples/servo_arm.py arm.csv 'position*' 'goal*'

The log has a clock, and the other arguments name its positions and its targets.
"""

import sys

import numpy as np

import neuroenvs
from filming import film
from neuroenvs.agents import Cost
from neuroenvs.arrays import Array

SECONDS, SIZE = 4.0, 0.3  # Of the figure, which is in radians.


def tracking(dt: float, centre: Array) -> Cost:
    """Every second joint swings twice as often as the others, and half as far."""
    angles = 2 * np.pi * np.linspace(0, 1, round(SECONDS / dt) + 1)
    angles -= np.sin(angles)  # It starts and ends at rest.
    turns = 1 + np.arange(len(centre)) % 2
    path = centre + SIZE * np.sin(np.outer(angles, turns)) / turns
    states = np.hstack([path, np.gradient(path, dt, axis=0)])
    return Cost(reference=states, weights=np.repeat([100, 0.1], len(centre)))


if __name__ == "__main__":
    twin = neuroenvs.fit(neuroenvs.read_log(sys.argv[1], sys.argv[2], actions=sys.argv[3]))
    print(twin.verdict, *twin.reasons, twin.equations(), sep="\n")
    cost = tracking(twin.dt, twin.card.state_range[:, : twin.spec.coordinates].mean(axis=0))
    film(twin, cost, "servo_arm.mp4", horizon=20)

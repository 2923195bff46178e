"""Generated plants with state that no sensor shows, and the error of a twin's free run on them.

They share no code with the package. All are stable and forget their start, so a whole record can
be predicted from its inputs.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

import neuroenvs
from tests.plants import HISTORY, Plant, ode


@dataclass(frozen=True)
class HiddenPlant(Plant):
    """A state is the `seen` outputs, then what is hidden. Logs have their own units and zeros."""

    steps: int = 3000
    output_unit: float = 1.0
    output_zero: float = 0.0
    input_unit: float = 1.0
    input_zero: float = 0.0

    def records(self, count, rng):
        """Exact outputs (count, steps, seen), the same with noise, and the input in each row."""
        x, u = self.runs(count, self.steps, rng)
        exact = self.output_unit * x[:, :-1, : self.seen] + self.output_zero
        noisy = exact + self.noise * exact.std(axis=(0, 1)) * rng.normal(size=exact.shape)
        return exact, noisy, self.input_unit * (u + self.input_zero)

    def data(self, rng, role="positions"):
        """Two logs, whose measured columns are read as "positions" or as "outputs"."""
        _, y, u = self.records(2, rng)
        measured = [f"y{i}" for i in range(self.seen)]
        actions = [f"u{i}" for i in range(u.shape[2])]
        logs = [pd.DataFrame(rows, columns=measured + actions) for rows in np.dstack([y, u])]
        return neuroenvs.read_log(logs, **{role: measured}, actions=actions, dt=self.dt, angles=[])


def free_run_error(twin, plant, rng):
    """The worst output's RMSE over a fresh record, as a share of its standard deviation."""
    (exact,), (noisy,), (u,) = plant.records(1, rng)
    try:
        start = twin.estimate(noisy[:HISTORY], u[: HISTORY - 1])
    except ValueError:  # It diverged.
        return np.inf
    true = exact[HISTORY:]
    missed = twin.rollout(start, u[HISTORY - 1 : -1])[1:, : plant.seen] - true
    with np.errstate(over="ignore", invalid="ignore"):
        shares = np.sqrt(np.mean(missed**2, axis=0)) / true.std(axis=0)
    return float(np.nan_to_num(shares, nan=np.inf, posinf=np.inf).max())


def logged(step, size, seen, reach, rng, **fields):
    """A plant with random noise and units."""
    output_unit, input_unit = 10 ** rng.uniform(-1, 2, 2)
    defaults = {"output_unit": output_unit, "input_unit": input_unit}
    noise = rng.uniform(0.005, 0.02)
    return HiddenPlant(step, size, seen, np.asarray(reach, float), noise=noise, **defaults | fields)


def delayed(step, size, delay):
    """A step whose one input acts `delay` steps late. The state ends with those on their way."""

    def late(x, u):
        queue = np.hstack([u, x[:, size:]])
        return np.hstack([step(x[:, :size], queue[:, delay:]), queue[:, :delay]])

    return late


def flexible_joint(rng):
    """A motor and a load with a hardening spring between them, and a sensor on one of the two."""
    k, hard, load, gravity = rng.uniform([30, 1, 0.4, 4], [150, 6, 2, 12])
    motor_drag, load_drag, spring_drag = rng.uniform([2, 1, 0.1], [5, 2.5, 0.5])
    side = 1 if rng.random() < 0.5 else -1

    def rate(seen, other, seen_speed, other_speed, u):
        (q, p), (v, w) = (seen, other)[::side], (seen_speed, other_speed)[::side]
        torque = k * (q - p) * (1 + hard * (q - p) ** 2) + spring_drag * (v - w)
        accelerations = u - torque - motor_drag * v, torque / load - gravity * p - load_drag * w
        return seen_speed, other_speed, *accelerations[::side]

    reach = k * rng.uniform(0.15, 0.3)
    return logged(ode(rate, substeps=3), 4, 1, [reach], rng, hold=int(rng.integers(6, 16)))


def lagging_motor(rng):
    """A pendulum or a sprung mass, whose force lags an input that may be late or saturate."""
    k, drag, lag, hard = rng.uniform([10, 1.5, 0.05, 0], [50, 4, 0.3, 1])
    turns, delay = rng.random() < 0.5, int(rng.choice([0, 0, 2, 3, 5]))
    limit = rng.uniform(0.5, 0.8) if rng.random() < 0.4 else np.inf

    def rate(q, v, force, u):
        spring = np.sin(q) if turns else q + hard * q**3
        return v, k * (0.6 * force - spring) - drag * v, (np.clip(u, -limit, limit) - force) / lag

    step = delayed(ode(rate, substeps=2), 3, delay)
    return logged(step, 3 + delay, 1, [1], rng, hold=int(rng.integers(8, 20)))


def thermal_chain(rng):
    """Nodes in a row that lose heat to the room, some also by radiation. Heaters are at the ends.

    A state is the rise of each node over the room in kelvins, the far end first. Logs are in °C.
    """
    nodes, heaters, sensors = (int(n) for n in rng.integers([2, 1, 1], [6, 3, 3]))
    sensors = min(sensors, nodes - 1)
    capacity, loss = rng.uniform(4, 14, nodes), rng.uniform(0.1, 0.3, nodes)
    conductance, room = rng.uniform(0.8, 2.5, nodes - 1), rng.uniform(15, 30)
    emission = rng.uniform(0.3, 1) * loss / (4 * 300**3) * (rng.random() < 0.5)
    order = np.array([nodes - 1, *rng.permutation(nodes - 1)])
    links = np.diff(np.eye(nodes), axis=0)[:, order]
    conduction = links.T @ (conductance[:, None] * links)
    power = rng.uniform(30, 60) * loss.sum() / heaters * np.eye(nodes)[[0, -1]][:heaters, order]

    def rate(*entries):
        rise, u = np.split(np.column_stack(entries), [nodes], axis=1)
        radiation = emission * ((rise + room + 273.15) ** 4 - (room + 273.15) ** 4)
        return tuple((((1 + u) @ power - rise @ conduction - loss * rise - radiation) / capacity).T)

    fields = {"output_unit": 1.0, "output_zero": room, "input_zero": 1.0}
    hold = int(rng.integers(20, 60))
    step = ode(rate, 1.0, 2)
    return logged(step, nodes, sensors, np.ones(heaters), rng, dt=1.0, hold=hold, **fields)


def cascaded_tanks(rng):
    """Tanks that drain into each other by Torricelli's law. The lowest level, first, is seen."""
    tanks = int(rng.integers(2, 4))
    area, outlet = rng.uniform(4, 12, tanks), rng.uniform(0.7, 1.3, tanks)

    def rate(*entries):
        *levels, u = entries
        flows = [c * np.sqrt(np.maximum(h, 0)) for c, h in zip(outlet, levels, strict=True)]
        return tuple(np.diff([*flows, 1 + u], axis=0) / area[:, None])

    reach, hold = rng.uniform(0.5, 0.9), int(rng.integers(20, 60))
    return logged(ode(rate, 1.0, 2), tanks, 1, [reach], rng, dt=1.0, hold=hold, input_zero=1.0)


FAMILIES = {
    family.__name__: family
    for family in (flexible_joint, lagging_motor, thermal_chain, cascaded_tanks)
}

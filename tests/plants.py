"""Generated systems with their logs, some that a twin can fit and some that it cannot.

They share no code with the package. The tests and the benchmark `verdicts` use them.
"""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import mujoco
import numpy as np
from scipy.signal import lfilter

import neuroenvs
from tests.robots import Robot, robot

HISTORY = 50


@dataclass(frozen=True)
class Plant:
    """A state is the `seen` positions, their velocities, then anything else."""

    step: Callable  # (x, u) → x, for rows.
    size: int
    seen: int
    reach: np.ndarray  # Of the actions.
    angles: tuple = ()
    dt: float = 0.02
    steps: int = 750  # In each of two logs.
    horizon: int = 25
    hold: int = 12  # Steps for which a random action lasts.
    noise: float = 0.002  # Of each position's spread.
    speeds: bool = False  # Whether the log has the velocities.
    start: float = 0.0
    feedback: Callable = lambda x: 0.0
    dither: float = 1.0  # The share of the usual random action that the logs have.
    fault: Callable = lambda u: u  # From the real actions to the logged ones.
    single_steps: bool = False

    def runs(self, count, steps, rng, dither=1.0):
        """Exact states (count, steps + 1, size), and the actions."""
        knots = rng.uniform(-1, 1, (count, steps // self.hold + 1, len(self.reach)))
        u = (
            dither
            * self.reach
            * lfilter([0.5], [1, -0.5], knots.repeat(self.hold, 1)[:, :steps], 1)
        )
        x = [np.zeros((count, self.size))]
        x[0][:, : self.seen] = self.start * rng.uniform(0.5, 1, (count, self.seen))
        for t in range(steps):
            u[:, t] += self.feedback(x[-1])
            x.append(self.step(x[-1], u[:, t]))
        return np.stack(x, axis=1), u

    def data(self, rng):
        """What a user would have, read as a user would read it."""
        n, (x, u) = self.seen, self.runs(2, self.steps, rng, self.dither)
        x, u = x + self.noise * x.std(axis=(0, 1)) * rng.normal(size=x.shape), self.fault(u)
        if self.single_steps:
            pairs = np.stack([np.concatenate(x[:, :-1]), np.concatenate(x[:, 1:])], axis=1)
            return neuroenvs.Trajectories.from_arrays(
                pairs[..., : 2 * n], np.concatenate(u)[:, None], self.dt, self.angles
            )
        names = [
            [f"{letter}{i}" for i in range(k)]
            for letter, k in zip("qvu", (n, n * self.speeds, u.shape[2]), strict=True)
        ]
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder) / f"run{k}.npz" for k in range(2)]
            for path, states, actions in zip(paths, x, u, strict=True):
                columns = zip(names[0] + names[1], states[:-1].T, strict=False)
                np.savez(path, **dict(columns), **dict(zip(names[2], actions.T, strict=True)))
            return neuroenvs.read_log(
                paths,
                *names,
                dt=self.dt,
                angles=self.angles,
                degrees=False if self.angles else None,
            )

    def error(self, twin, rng):
        """The twin's `error_share` on fresh runs."""
        x, u = self.runs(8, HISTORY + 8 * self.horizon, rng)
        return error_share(
            twin, x[..., : self.seen * (1 + self.speeds)], u, self.seen, self.horizon
        )


def error_share(twin, runs, inputs, positions, horizon):
    """The worst position's RMS error over windows of the runs, over its RMS motion in them."""
    errors, moves = [], []
    for x, u in zip(runs, inputs, strict=True):
        for t in range(HISTORY, len(u) - horizon + 1, horizon):
            try:
                start = twin.estimate(x[t - HISTORY : t + 1], u[t - HISTORY : t])
            except ValueError:  # It diverged.
                return np.inf
            true = x[t : t + horizon + 1, :positions]
            errors.append(twin.rollout(start, u[t : t + horizon])[:, :positions] - true)
            moves.append(true - true[0])
    missed, moved = (np.linalg.norm(np.concatenate(part), axis=0) for part in (errors, moves))
    return float(np.nan_to_num(missed / moved, nan=np.inf).max())


def runge_kutta_step(rate, x, u, dt, substeps):
    """Classic RK4, on arrays or on symbols."""
    h = dt / substeps
    for _ in range(substeps):
        a = rate(x, u)
        b = rate(x + h / 2 * a, u)
        c = rate(x + h / 2 * b, u)
        x = x + h / 6 * (a + 2 * b + 2 * c + rate(x + h * c, u))
    return x


def ode(rate, dt=0.02, substeps=6):
    """A step of rows, for a rate that takes and gives the entries one by one."""

    def slope(x, u):
        return np.column_stack(rate(*x.T, *u.T))

    return lambda x, u: runge_kutta_step(slope, x, u, dt, substeps)


def in_mujoco(joints, driven, rng, **fields):
    """A chain of (type, axis, offset of the next joint, stiffness), damped, with motors on some."""
    bodies, n = "", len(joints)
    for i, (kind, (a, b, c), (x, y, z), spring) in enumerate(joints):
        damping, mass = rng.uniform(0.1, 0.5) * (1 if i < driven else 0.1), rng.uniform(0.5, 1.5)
        bodies += f"""
            <joint name="j{i}" type="{kind}" axis="{a} {b} {c}" damping="{damping}"
                stiffness="{spring}"/>
            <geom type="capsule" size="0.03" fromto="0 0 0 {x} {y} {z}" mass="{mass}"/>
            <body pos="{x} {y} {z}">"""
    motors = "".join(f'<motor joint="j{i}"/>' for i in range(driven))
    model = mujoco.MjModel.from_xml_string(f"""
        <mujoco>
            <option timestep="0.005" integrator="RK4"><flag contact="disable"/></option>
            <worldbody><body>{bodies}{"</body>" * (n + 1)}</worldbody>
            <actuator>{motors}</actuator>
        </mujoco>""")
    state = mujoco.MjData(model)

    def step(x, u):
        after = x.copy()
        for row, action in zip(after, u, strict=True):
            state.qpos, state.qvel, state.ctrl = row[:n], row[n:], action
            mujoco.mj_step(model, state, 4)
            row[:] = np.append(state.qpos, state.qvel)
        return after

    angles = tuple(i for i, joint in enumerate(joints) if joint[0] == "hinge")
    noise = rng.choice([0, 0.001, 0.004])
    return Plant(step, 2 * n, n, angles=angles, noise=noise, speeds=bool(rng.integers(2)), **fields)


def planar_chain(rng):
    n = int(rng.integers(1, 4))
    joints = [("hinge", (0, 1, 0), (0, 0, -rng.uniform(0.3, 0.6)), 0) for _ in range(n)]
    return in_mujoco(joints, n, rng, reach=1.2 * np.arange(n, 0, -1) ** 1.5)


def spatial_arm(rng):
    n = int(rng.integers(2, 4))
    joints = [("hinge", rng.normal(size=3), rng.normal((0, 0, -0.2), 0.2), 0.3) for _ in range(n)]
    return in_mujoco(joints, n, rng, reach=1.5 * np.arange(n, 0, -1) ** 1.5)


def crane(rng):
    """A trolley on one rail or two, with a load that swings."""
    rails, tiny = int(rng.integers(1, 3)), (0, 0, -0.01)
    joints = [("slide", np.eye(3)[i], tiny, 2) for i in range(rails)]
    joints += [("hinge", (1, 0, 0), tiny, 0)] * (rails - 1) + [
        ("hinge", (0, 1, 0), (0, 0, -rng.uniform(0.6, 1.5)), 0)
    ]
    return in_mujoco(joints, rails, rng, reach=np.full(rails, rng.uniform(6, 16)))


def oscillator(rng):
    """A hardening spring or a pendulum, with dry friction, in some unit."""
    k, c, dry, hard, gain = rng.uniform([10, 0.3, 0, 0, 5], [60, 2, 1, 40, 20])
    turns, unit = rng.random() < 0.5, 10 ** rng.uniform(-2, 2)

    def rate(q, v, u):
        spring = k * np.sin(q) if turns else k * q + hard * q**3
        return v, gain * u / unit - spring - c * v - dry * np.tanh(10 * v)

    noise, speeds = rng.choice([0, 0.003, 0.02]), bool(rng.integers(2))
    return Plant(ode(rate), 2, 1, np.array([unit]), (0,) * turns, noise=noise, speeds=speeds)


def first_order(rng):
    """A tank, or a heater behind a wall, whose level is read as a position."""
    lag, wall, tank = rng.uniform(15, 40), rng.uniform(2, 15), rng.random() < 0.5

    def rate(level, inner, u):
        loss = 2 * np.sqrt(np.maximum(level, 0)) if tank else level
        return (inner - loss) / lag, (1.5 + u - inner) / wall

    return Plant(
        ode(rate, 1.0),
        2,
        1,
        np.array([1.4]),
        dt=1.0,
        horizon=round(lag),
        hold=25,
        start=0.8,
        noise=0.005,
    )


def flexible(rng):
    """A motor that is seen, and a load behind a spring that is not."""
    k, load, c = 10 ** rng.uniform(1.2, 2.8), rng.uniform(0.3, 3), rng.uniform(0.5, 2)

    def rate(q, v, p, w, u):
        return v, 10 * u - k * (q - p) - c * v - 5 * q, w, k * (q - p) / load - 0.2 * w

    return Plant(ode(rate), 4, 1, np.ones(1), speeds=bool(rng.integers(2)))


def backlash(rng):
    """A load that is seen, and driven through a gear with play."""
    play, k = 10 ** rng.uniform(-2, -0.3), rng.uniform(8, 25)

    def rate(q, v, p, w, u):
        push = 400 * (p - q - np.clip(p - q, -play, play))
        return v, push - k * np.sin(q) - v, w, (8 * u - push - w) / 0.5

    return Plant(ode(rate), 4, 1, np.ones(1), (0,))


def impacts(rng):
    """A driven ball on a floor, with no contact flags."""
    restitution, gravity = rng.uniform(0.6, 0.97), rng.uniform(6, 12)

    def step(x, u, h=0.02 / 40):
        y, v, a = *x.T, u[:, 0] - gravity
        for _ in range(40):
            y, v = y + h * v + h * h * a / 2, v + h * a
            y, v = np.where(y < 0, -restitution * y, y), np.where(y < 0, -restitution * v, v)
        return np.column_stack([y, v])

    def pump(x):
        return 2 * np.tanh(x[:, 1:]) * (gravity * x[:, :1] + x[:, 1:] ** 2 / 2 < 10)

    noise, speeds = rng.choice([0, 0.003, 0.02]), bool(rng.integers(2))
    return Plant(step, 2, 1, np.array([4.0]), start=2, feedback=pump, noise=noise, speeds=speeds)


def closed_loop(rng):
    """Feedback that keeps a motion going, with little or nothing added to it."""
    plant, (kp, kd) = oscillator(rng), rng.uniform([0.3, 0.0], [1.5, 0.08])

    def feedback(x):
        return plant.reach * (kd * x[:, 1:] * (1 - np.tanh(4 * x[:, :1] ** 2)) * 4 - kp * x[:, :1])

    return replace(plant, feedback=feedback, start=1.0, dither=rng.choice([0, 0, 0.02, 0.2, 1]))


def wrong_column(rng):
    """The logged action is another run's, or partly so."""
    share = rng.choice([0, 0.5, 0.8])
    return replace(oscillator(rng), fault=lambda u: share * u + (1 - share) * u[::-1])


def shifted_clock(rng):
    shift = int(rng.choice([-14, -5, -2, 2, 5, 14]))
    return replace(oscillator(rng), fault=lambda u: np.roll(u, shift, axis=1))


def short_log(rng):
    return replace(
        rng.choice([oscillator, flexible, planar_chain])(rng), steps=int(rng.integers(60, 300))
    )


def single_steps(rng):
    plant = rng.choice([oscillator, flexible, planar_chain, spatial_arm])(rng)
    return replace(plant, single_steps=True, speeds=True, noise=0.0)


def robot_currents(rng):
    """An arm or a branched tree whose actions have unknown gains, from a log that may be short."""
    kind, joints = rng.choice(["arm", "branched"]), int(rng.integers(3, 6))
    return _Robot(robot(kind, int(rng.integers(10**6)), joints, currents=True), rng.choice([4, 20]))


class _Robot(NamedTuple):
    truth: Robot
    seconds: float

    def data(self, rng):
        return self.truth.log(self.seconds, int(rng.integers(10**6)))

    def error(self, twin, rng):
        return max(self.truth.drift(twin, int(rng.integers(10**6)), share) for share in (0.0, 1.0))


FAMILIES = {
    family.__name__: family
    for family in (
        planar_chain,
        oscillator,
        spatial_arm,
        crane,
        first_order,
        flexible,
        backlash,
        impacts,
        closed_loop,
        wrong_column,
        shifted_clock,
        short_log,
        single_steps,
        robot_currents,
    )
}

"""Twins of tossed bodies and dropped balls. Seeds under 200 guided the defaults.

A toss is rolled out from its first row. Errors are means over its rows, and then over the tosses.
"""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np
import recordings
import scipy.optimize
from common import each, peak_megabytes, race, run_parts, spread, table, timed

import neuroenvs
from neuroenvs.agents import MPCAgent
from tests.tosses import Solid, ball_constants, drops, simulated, toss_errors

fit = partial(neuroenvs.fit, progress=False)
EDGE, HORIZONS = 0.1048, (1, 15)
_BOX = """
<mujoco>
  <option timestep="{}"/><default><geom friction=".3 0 0"/></default>
  <worldbody><geom type="plane" size="9 9 1"/>
    <body><freejoint/><geom type="box" size=".1 .07 .03" mass="1"/></body>
  </worldbody>
</mujoco>"""
_PAIR = """
<mujoco>
  <option timestep="{step}" gravity="0 0 -{gravity}" cone="{cone}" integrator="implicitfast"/>
  <default><geom type="box" friction="{friction} 0 0" solref="{time} {damping}"
    solimp="{impedance} {impedance} .001"/></default>
  <worldbody><geom type="plane" size="9 9 1" pos="0 0 {ground}"/>
    <body><freejoint/><geom size="{size}"/>
      <inertial pos="0 0 0" mass=".37" diaginertia="{inertia}"/>
      <body pos="-.035 .06 0"><joint axis="0 1 0" damping="{viscous}" frictionloss="{dry}"/>
        <geom pos=".035 0 0" size="{size}"/>
        <inertial pos=".035 0 0" mass=".37" diaginertia="{inertia}"/>
  </body></body></worldbody>
</mujoco>"""
"""The hinged pair, with the measures of its makers' URDF file."""
_PAIR_RANGES = {
    "friction": (0.1, 0.6),
    "time": (0.004, 0.06),
    "damping": (0.1, 2.0),
    "impedance": (0.5, 0.99),
    "ground": (-0.005, 0.005),
    "width": (0.93, 1.05),
    "gravity": (9.2, 9.9),
    "gyration": (0.6, 2.5),
    "viscous": (0.0, 0.002),
    "dry": (0.0, 0.01),
    "elliptic": (0.0, 1.0),
}


def _errors(predicted: Any, recorded: Any, size: float = EDGE) -> Any:
    """The place's in % of the size, and the others in degrees."""
    pairs = zip(predicted, recorded, strict=True)
    errors = np.mean([toss_errors(ours[: len(x)], x) for ours, x in pairs], axis=0)
    return np.append(100 * errors[0] / size, errors[1:])


def _scores(rollout: Any, data: neuroenvs.Trajectories, size: float = EDGE) -> dict[str, Any]:
    """Of whole tosses, and at the ends of shorter horizons that start all along them."""
    whole = rollout(np.array([x[0] for x in data.states]), max(map(len, data.actions)))
    scores = {"toss": _errors(whole, data.states, size)}
    for steps in HORIZONS:
        starts = np.concatenate([x[:-steps:3] for x in data.states])
        ends = np.concatenate([x[steps::3] for x in data.states])
        scores[f"{steps} step(s)"] = _errors([rollout(starts, steps)[:, -1]], [ends], size)
    later = rollout(np.array([x[2] for x in data.states]), whole.shape[1] - 3)
    own = [ours[: len(x) - 2] for ours, x in zip(later, data.states, strict=True)]
    return scores | {"toss, from its own run from row 2": _errors(whole[:, 2:], own, size)}


def _idle(twin: neuroenvs.Twin, starts: Any, steps: int) -> Any:
    return twin.rollout(starts, np.zeros((steps, 0)))


def _real(parsed: argparse.Namespace, name: str, count: int, seed: int) -> dict[str, Any]:
    data, test = recordings.tosses(parsed.data, name, count, seed)
    twin, seconds = timed(fit, data)
    twin.save(parsed.output / f"{name}-{count}-{seed}.safetensors")
    costs = {"seconds": [seconds], "peak MB": [peak_megabytes()]}
    return _scores(partial(_idle, twin), test) | costs | {"good": [twin.verdict == "good"]}


def _peer(parsed: argparse.Namespace, name: str, count: int, seed: int) -> dict[str, Any]:
    """MuJoCo, by differential evolution on the measure itself."""
    data, test = recordings.tosses(parsed.data, name, count, seed)
    mujoco.set_mju_user_warning(lambda _: None)  # Some candidates are unstable, and lose.

    def rollout(values: Any, starts: Any, steps: int) -> Any:
        own = dict(zip(_PAIR_RANGES, values, strict=True), step=data.dt / 4)
        own["size"] = " ".join(str(own["width"] * half) for half in (0.05, 0.025, 0.025))
        own["inertia"] = f"{6.167e-4 * own['gyration']} " * 3
        own["cone"] = "elliptic" if own["elliptic"] > 0.5 else "pyramidal"
        return simulated(mujoco.MjModel.from_xml_string(_PAIR.format(**own)), starts, steps, 4)

    starts = np.array([x[0] for x in data.states])

    def loss(values: Any) -> float:
        found = rollout(values, starts, max(map(len, data.actions)))
        return float(_errors(found, data.states).sum())

    effort = {"maxiter": parsed.generations, "popsize": 2, "polish": False, "tol": 0, "rng": seed}
    best, seconds = timed(
        scipy.optimize.differential_evolution, loss, [*_PAIR_RANGES.values()], **effort
    )
    return _scores(partial(rollout, best.x), test) | {"seconds": [seconds]}


def _summary(parsed: argparse.Namespace, run: Any, name: str, count: int) -> None:
    runs = each(parsed, run, [(name, count, seed) for seed in _seeds(parsed, parsed.splits)])
    rows = (
        [key, *(spread(column, 3) for column in np.array([run[key] for run in runs], float).T)]
        for key in runs[0]
    )
    table([f"{run.__name__[1:]} {name}, {count} tosses", "place %", "turn °", "hinge °"], rows)


def _seeds(parsed: argparse.Namespace, count: int) -> range:
    return range(parsed.first, parsed.first + count)


def cube(parsed: argparse.Namespace) -> None:
    """The real cube, over random splits of its 300 tosses."""
    for count in (200, 32):
        _summary(parsed, _real, "cube", count)


def pair(parsed: argparse.Namespace) -> None:
    """The real hinged pair, beside MuJoCo."""
    for run in (_real, _peer):
        _summary(parsed, run, "elbow", 100)


def _solid(_: argparse.Namespace, seed: int) -> dict[str, Any]:
    solid = Solid.random(rng := np.random.default_rng(seed))
    twin = fit(solid.tosses(100, rng))
    place, turn = _scores(partial(_idle, twin), solid.tosses(100, rng), solid.size)["toss"]
    return {
        "shape %": 100 * solid.shape_error(twin),
        "friction %": 100 * (twin.body["friction"] / solid.friction - 1),
        "place %": place,
        "turn °": turn,
        "verdict": twin.verdict,
    }


def solids(parsed: argparse.Namespace) -> None:
    """Random convex bodies in MuJoCo, from 100 tosses each."""
    runs = each(parsed, _solid, [(seed,) for seed in _seeds(parsed, parsed.solids)])
    table([*runs[0]], (run.values() for run in runs))


def _ball(_: argparse.Namespace, seed: int) -> dict[str, Any]:
    tracks, (gravity, floor, restitution) = drops(np.random.default_rng(seed))
    twin, seconds = timed(fit, neuroenvs.read_log(tracks, "z", angles=[]))
    found = ball_constants(twin, floor - gravity / 10)
    return {
        "gravity %": 100 * (found[0] / gravity - 1),
        "restitution %": 100 * (found[2] / restitution - 1),
        "model": twin.card.model,
        "verdict": twin.verdict,
        "seconds": seconds,
    }


def balls(parsed: argparse.Namespace) -> None:
    """Generated camera tracks of two drops, with 1% of noise."""
    runs = each(parsed, _ball, [(seed,) for seed in _seeds(parsed, 20)])
    table([*runs[0]], (run.values() for run in runs))


def _push(_: argparse.Namespace, seed: int) -> list[Any]:
    env, agent = gym.make("TrueBlock-v0", target="random"), MPCAgent(gym.make("NeuroBlock-v0"))
    observation, info = env.reset(seed=seed)
    for _step in range(env.spec.max_episode_steps):
        observation, *_, info = env.step(agent.act(observation))
    return [info["is_success"], info["distance"]]


def control(parsed: argparse.Namespace) -> None:
    """`MPCAgent` through the block's twin, on the true block, to random targets."""
    reached, distances = np.array(each(parsed, _push, [(s,) for s in _seeds(parsed, 20)])).T
    table(["reached, of 20", "distance"], [[int(reached.sum()), spread(distances)]])


def speed(_: argparse.Namespace) -> None:
    """Half a second of 4,096 blocks, beside MuJoCo's batched rollout of a box."""
    env = gym.make("NeuroBlock-v0")
    twin, truth = env.unwrapped.dynamics, gym.make("TrueBlock-v0").unwrapped.dynamics
    solid, rng = Solid(truth.body.shape[0], truth.friction, 0.01), np.random.default_rng(0)
    tosses, idle = solid.starts(4096, rng), np.zeros((25, 3))
    slides = np.tile(env.unwrapped.task.target, (4096, 1))
    slides[:, [7, 8, 12]] = rng.normal(0, [1, 1, 5], (4096, 3))
    rows = []
    for name, starts in {"tumbling": tosses, "sliding": slides}.items():
        calls = {"twin": partial(twin.rollout, starts, idle)}
        calls["true block"] = partial(truth.rollout, starts, idle)
        for substeps in (10, 4):  # MuJoCo's usual step, and that of the true block.
            peer = mujoco.MjModel.from_xml_string(_BOX.format(truth.dt / substeps))
            calls[f"MuJoCo × {substeps}"] = partial(simulated, peer, starts, len(idle), substeps)
        seconds = race(calls, 3)
        rows += [
            [name, key, 1e6 * value / len(starts) / len(idle), value / seconds["twin"]]
            for key, value in seconds.items()
        ]
    table(["", "", "µs a step", "over the twin's"], rows)


if __name__ == "__main__":
    run_parts(
        __doc__,
        *(cube, pair, solids, balls, control, speed),
        first={"type": int, "default": 200},
        splits={"type": int, "default": 5},
        solids={"type": int, "default": 10},
        generations={"type": int, "default": 20},
        workers={"type": int, "default": 2},
        data={"type": Path, "help": "the folder of recordings"},
    )

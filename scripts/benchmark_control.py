"""Control from noisy positions that come a step late. Seeds under 100 guided the defaults.

So did seeds under 120 for `experiments` and `refit`.
"""

import argparse
import tracemalloc
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from common import each, run_parts, saved_twin, spread, table, timed
from recordings import RIG_COLUMNS

import neuroenvs
from neuroenvs import Trajectories
from neuroenvs.agents import MPCAgent
from neuroenvs.agents.excitation import Experiment
from neuroenvs.arrays import Array, wrap
from tests.rigs import TORQUES, Rig, Run, Simulated, logged
from tests.robots import DT, robot

SECONDS, CHANGE, RATE = 8.0, 3.0, 0.1  # Of an episode, its change, and the share of a limit a step.
DITHER = 0.2  # The share of a multisine's actions that is added to a servo's.


def _seeds(parsed: argparse.Namespace) -> range:
    return range(parsed.first, parsed.first + parsed.seeds)


def _fitted(parsed: argparse.Namespace, name: str, data: Callable[[], Any]) -> neuroenvs.Twin:
    kept = argparse.Namespace(**vars(parsed) | {"resume": True})
    return saved_twin(kept, name, lambda: neuroenvs.fit(data(), progress=False))


def _twin(parsed: argparse.Namespace, system: str) -> neuroenvs.Twin:
    """Fitted to a minute of the rig's own log, from which it learns the delay."""
    rng = np.random.default_rng(parsed.first)
    return _fitted(parsed, f"rig-{system}", lambda: Rig(system).log(60, rng))


def rig_agent(parsed: argparse.Namespace, system: str, fitted: bool, adapt: bool) -> MPCAgent:
    env, rate = (
        Rig(system).env(_twin(parsed, system) if fitted else None),
        RATE * np.array(TORQUES[system]),
    )
    return MPCAgent(env, adapt=adapt, max_rate=rate, delay=int(not fitted))


def rig_episode(system: str, agent: Any, seed: int, changed: bool) -> tuple[Run, Array, int]:
    """On odd seeds the last mass is raised from the start."""
    rig, rng = Rig(system), np.random.default_rng(seed)
    target, extra, dt = rig.target(rng), rng.uniform(0.2, 1) * changed, rig.truth().dt
    at, steps = round(CHANGE / dt) * (seed % 2 == 0), round(SECONDS / dt)
    agent.reset()
    run = rig.run(
        lambda y, _: agent.control(y, target), steps, rng, extra, at, lambda: agent.tracker.mismatch
    )
    return run, target, at


def rig_cost(system: str, run: Run, target: Array) -> float:
    objective = Rig(system).env().unwrapped.task.objective(target, len(run.states) - 1)
    return float(objective.costs(run.states[None, 1:], run.actions[None, :-1])[0])


def _adapting(parsed: argparse.Namespace, system: str, fitted: bool) -> list[dict[str, float]]:
    agents, dt, rows = (
        [rig_agent(parsed, system, fitted, adapt) for adapt in (False, True)],
        Rig(system).truth().dt,
        [],
    )
    for seed in _seeds(parsed):
        (fixed, target, at), (run, *_) = (
            rig_episode(system, agent, seed, True) for agent in agents
        )
        calm = [rig_episode(system, agent, seed, False)[0] for agent in agents]
        misses = (
            np.linalg.norm(r.states[-round(1 / dt) :] - target, axis=1).max() for r in (fixed, run)
        )
        changes = np.abs(np.diff(run.actions, axis=0, prepend=0)) / TORQUES[system]
        rows.append(
            dict(zip(("fixed", "miss"), misses, strict=True))
            | {"rate": changes.max() / RATE, "flag": dt * np.append(run.flags[at:], True).argmax()}
            | {"cost": rig_cost(system, calm[1], target) / rig_cost(system, calm[0], target)}
        )
    return rows


def adaptation(parsed: argparse.Namespace) -> None:
    """The last mass is raised by 20% to 100%. A miss is the largest in the last second."""
    cases = list(product(TORQUES, (False, True)))
    found = [
        {k: np.array([row[k] for row in rows]) for k in rows[0]}
        for rows in each(parsed, _adapting, cases)
    ]
    table(
        [
            "system, fitted",
            "within 0.01",
            "miss",
            "without adapting",
            "rate over limit",
            "flag, s",
            "cost unchanged",
        ],
        (
            [
                case,
                (r["miss"] < 0.01).sum(),
                spread(r["miss"]),
                spread(r["fixed"]),
                str(r["rate"].max()),
                spread(r["flag"]),
                spread(r["cost"], 4),
            ]
            for case, r in zip(cases, found, strict=True)
        ),
    )


def _lasting(parsed: argparse.Namespace, system: str, fitted: bool) -> list[Any]:
    rig, rng = Rig(system), np.random.default_rng(parsed.first)
    twin = _twin(parsed, system) if fitted else rig.env().unwrapped.dynamics
    tracker, servo, last = twin.tracker(True, delay=int(not fitted)), rig.servo(rng), [None]

    def act(reading: Array, t: int) -> Array:
        tracker.update(reading, last[0])
        last[0] = servo(reading, min(t, parsed.steps // 2))
        return last[0]

    flags = rig.run(act, parsed.steps, rng, flag=lambda: tracker.mismatch).flags
    drift = np.linalg.norm(tracker.model.vector - twin.vector) / np.linalg.norm(twin.vector)
    return [np.count_nonzero(np.diff(flags.astype(int)) > 0), drift]


def lasting(parsed: argparse.Namespace) -> None:
    """Nothing changes. The rig's servo moves it for half of the steps, and then holds it."""
    cases = list(product(TORQUES, (False, True)))
    rows = zip(cases, each(parsed, _lasting, cases), strict=True)
    table(
        ["system, fitted", "false alarms", "drift of the parameters"],
        ([case, *row] for case, row in rows),
    )


def _swing_up(_: argparse.Namespace, seed: int) -> float:
    rig, rng = Simulated(robot("rotary", seed, 2, dry=False)), np.random.default_rng(seed)
    log = rig.record(neuroenvs.excite(None, 60, dt=DT, seed=seed, **rig.limits), rng, DITHER)
    twin, target = neuroenvs.fit(log, progress=False), rig.upright()
    env = gym.make("NeuroTwin-v0", twin=twin, target=target, max_action=rig.high)
    agent = MPCAgent(env, arrive_at=300, adapt=True)
    states = rig.run(lambda y, _: agent.control(y), 600, rng).states
    return float(np.abs(wrap(states[-100:, 1] - target[1])).max())


def swing_up(parsed: argparse.Namespace) -> None:
    """A new rotary pendulum in MuJoCo for each seed, from one minute of its logs."""
    misses = np.array(each(parsed, _swing_up, [(seed,) for seed in _seeds(parsed)]))
    table(["within 0.05 rad of upright", "miss"], [[(misses < 0.05).sum(), spread(misses)]])


def _random(rig: Simulated, rng: np.random.Generator) -> dict[str, Trajectories]:
    """Ten seconds of random poses, and of random actions about one pose, as the limits allow."""
    pushes, stops = rig.high * rng.uniform(-1, 1, (1000, rig.n)), rng.uniform(-1, 1, (21, rig.n))
    stops[0], limits = 0, np.r_[rig.limits["upper"], rig.limits["max_speed"]]
    way = np.concatenate(np.linspace(stops[:-1], stops[1:], 50, endpoint=False, axis=1))
    for share in 0.8 ** np.arange(10):
        run = rig.play(Experiment(pushes, 0 * np.c_[way, way], DT), rng, share)
        if (np.abs(run.states) <= limits).all():
            break
    poses = Experiment(pushes, np.c_[way, np.gradient(way, DT, axis=0)], DT)
    return {
        "random actions": logged(run.readings, run.actions, DT),
        "random poses": rig.record(poses, rng, DITHER),
    }


def _experiments(_: argparse.Namespace, seed: int) -> dict[str, float]:
    rig = Simulated(robot(("leg", "branched")[seed % 2], seed, 3, dry=False))
    rng, fit = np.random.default_rng(seed), partial(neuroenvs.fit, model="tree", progress=False)
    sines = partial(neuroenvs.excite, None, dt=DT, **rig.limits)
    logs = {"multisine": rig.record(sines(10, seed=seed), rng, DITHER)} | _random(rig, rng)
    twins = {name: fit(log) for name, log in logs.items()}
    design = partial(neuroenvs.excite, seed=seed, start=np.zeros(rig.n), **rig.limits)
    designed, seconds = timed(design, twins["multisine"], 10)
    twins["designed"] = fit(rig.record(designed, rng))
    fresh = rig.play(sines(30, seed=seed + 1), rng, DITHER)
    return {"seconds": seconds} | {name: rig.drift(twin, fresh) for name, twin in twins.items()}


def experiments(parsed: argparse.Namespace) -> None:
    """The drift of twins from 10 s of each kind of data, over that from random data."""
    rows = each(parsed, _experiments, [(seed,) for seed in _seeds(parsed)])
    ours, others = ("designed", "multisine"), ("random actions", "random poses")
    table(["", *others], ([a, *(spread(r[a] / r[b] for r in rows) for b in others)] for a in ours))
    print("seconds to design:", spread(row["seconds"] for row in rows))


def _refit(_: argparse.Namespace, seed: int) -> dict[str, float]:
    rig = Simulated(robot(("leg", "branched")[seed % 2], seed, 3 + seed % 3, dry=False))
    rng, fit = np.random.default_rng(seed), partial(neuroenvs.fit, progress=False)

    def sines(side: int, phases: int) -> Experiment:
        half = {
            "lower": side - np.ones(rig.n),
            "upper": side * np.ones(rig.n),
            "start": np.zeros(rig.n),
        }
        return neuroenvs.excite(None, 30, dt=DT, seed=seed + phases, **rig.limits | half)

    old, new = (rig.record(sines(side, side), rng, DITHER) for side in (0, 1))
    fresh, first = [rig.play(sines(side, 2), rng, DITHER) for side in (0, 1)], fit(old)
    (refined, seconds), (anew, usual) = timed(fit, new, start=first), timed(fit, new)
    return {
        "time over a new fit's": seconds / usual,
        "drift on the old side, over the older twin's": rig.drift(refined, fresh[0])
        / rig.drift(first, fresh[0]),
        "on the new side, over a new fit's": rig.drift(refined, fresh[1])
        / rig.drift(anew, fresh[1]),
    }


def refit(parsed: argparse.Namespace) -> None:
    """A twin of 30 s on one side of each joint's range is refined with 30 s on the other."""
    rows = each(parsed, _refit, [(seed,) for seed in _seeds(parsed)])
    table([*rows[0]], [[spread(row[name] for row in rows) for name in rows[0]]])


def latency(parsed: argparse.Namespace) -> None:
    """Steps on the arm with a changed mass, beside fatrop on the true equations and state."""
    agent, seeds = rig_agent(parsed, "Arm", False, True), _seeds(parsed)
    rig_episode("Arm", agent, 0, True)
    times = np.concatenate([rig_episode("Arm", agent, seed, True)[0].seconds for seed in seeds])
    tracemalloc.start()
    held = [
        (rig_episode("Arm", agent, 0, True) and tracemalloc.get_traced_memory()[0])
        for _ in range(3)
    ]
    tracemalloc.stop()
    rows = [[*1e3 * np.percentile(times, [50, 99]), (held[2] - held[1]) / 1e3]]
    table(["median, ms", "99%, ms", "kB more after an episode"], rows)


def _replayed(parsed: argparse.Namespace, half: int) -> list[list[Any]]:
    paths = sorted((parsed.data / "double-pendulum-rig").glob("*.csv"))
    read = partial(neuroenvs.read_log, **RIG_COLUMNS, dt=0.01)
    twin = _fitted(parsed, f"half-{half}", partial(read, paths[half::2]))
    return [
        [path.stem, *(_forecast_error(twin.tracker(adapt), read(path)) for adapt in (False, True))]
        for path in paths[1 - half :: 2]
    ]


def _forecast_error(tracker: Any, data: Trajectories) -> float:
    misses = []
    for rows, actions in zip(data.states, data.actions, strict=True):
        tracker.reset()
        for t in range(len(actions) - 50):
            x = tracker.update(rows[t], actions[max(0, t - 1)])
            if t >= 50 and t % 10 == 0:
                end = tracker.model.rollout(x, actions[t : t + 50] + tracker.disturbance)[-1]
                misses.append(end[:2] - rows[t + 50, :2])
    return float(np.sqrt(np.mean(np.square(misses))))


def replay(parsed: argparse.Namespace) -> None:
    """Each real run of the double pendulum in order, through a twin of three others."""
    first, second = each(parsed, _replayed, [(0,), (1,)])
    table(["run", "RMSE after 0.5 s, fixed", "adapting"], sorted(first + second))


if __name__ == "__main__":
    run_parts(
        __doc__,
        *(adaptation, lasting, swing_up, experiments, refit, latency, replay),
        first={"type": int, "default": 100},
        seeds={"type": int, "default": 20},
        workers={"type": int, "default": 2},
        data={"type": Path, "help": "the folder with double-pendulum-rig/"},
        steps={"type": int, "default": 100_000},
    )

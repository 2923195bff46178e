"""Control from noisy positions that come a step late, and the design of experiments."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

import neuroenvs
from benchmarks.measures import timed
from harness.records import Row
from harness.trial import Trial
from neuroenvs import Trajectories, Twin
from neuroenvs.agents import MPCAgent
from neuroenvs.agents.excitation import Experiment
from neuroenvs.arrays import Array, wrap
from tests.rigs import TORQUES, Rig, Run, Simulated, logged
from tests.robots import DT, robot

SECONDS, CHANGE, RATE = 8.0, 3.0, 0.1  # Of an episode, its change, and the share of a limit a step.
DITHER = 0.2  # The share of a multisine's actions that is added to a servo's.


def _twin(trial: Trial, system: str) -> Twin:
    """Fitted to a minute of the rig's own log, from which it learns the delay."""
    return trial.shared_twin(f"rig-{system}", lambda: trial.fit(Rig(system).log(60, trial.rng())))


def rig_agent(trial: Trial, system: str, fitted: bool, adapt: bool) -> MPCAgent:
    env = Rig(system).env(_twin(trial, system) if fitted else None)
    return MPCAgent(
        env, adapt=adapt, max_rate=RATE * np.array(TORQUES[system]), delay=int(not fitted)
    )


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


def adaptation(trial: Trial, system: str, twin: str) -> Iterator[Row]:
    agents = [rig_agent(trial, system, twin == "fitted", adapt) for adapt in (False, True)]
    dt = Rig(system).truth().dt
    for seed in range(trial.seed, trial.seed + trial.size(20, 1)):
        (fixed, target, at), (run, *_) = (rig_episode(system, each, seed, True) for each in agents)
        without, miss = (
            np.linalg.norm(r.states[-round(1 / dt) :] - target, axis=1).max() for r in (fixed, run)
        )
        changes = np.abs(np.diff(run.actions, axis=0, prepend=0)) / TORQUES[system]
        yield {
            "within 0.01": miss < 0.01,
            "miss": miss,
            "without adapting": without,
            "rate kept": changes.max() <= RATE * (1 + 1e-9),
            "s until `mismatch`": dt * np.append(run.flags[at:], True).argmax(),
        }
    yield {"false alarms": _false_alarms(trial, system, twin == "fitted")}


def _false_alarms(trial: Trial, system: str, fitted: bool) -> int:
    """Nothing changes. The rig's servo moves it for half of the steps, and then holds it."""
    rig, rng, steps = Rig(system), trial.rng(), trial.size(100_000, 100)
    twin = _twin(trial, system) if fitted else rig.env().unwrapped.dynamics
    tracker, servo, last = twin.tracker(True, delay=int(not fitted)), rig.servo(rng), [None]

    def act(reading: Array, t: int) -> Array:
        tracker.update(reading, last[0])
        last[0] = servo(reading, min(t, steps // 2))
        return last[0]

    flags = rig.run(act, steps, rng, flag=lambda: tracker.mismatch).flags
    return int(np.count_nonzero(np.diff(flags.astype(int)) > 0))


def swing_up(trial: Trial) -> Row:
    rig, rng = Simulated(robot("rotary", trial.seed, 2, dry=False)), trial.rng()
    sines = neuroenvs.excite(None, trial.size(60, 5), dt=DT, seed=trial.seed, **rig.limits)
    twin, target = trial.fit(rig.record(sines, rng, DITHER)), rig.upright()
    env = gym.make("NeuroTwin-v0", twin=twin, target=target, max_action=rig.high)
    agent = MPCAgent(env, arrive_at=trial.size(300, 10), adapt=True)
    states = rig.run(lambda y, _: agent.control(y), trial.size(600, 20), rng).states
    miss = np.abs(wrap(states[-100:, 1] - target[1])).max()
    return {"within 0.05 rad": miss < 0.05, "miss, rad": miss}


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


def _machine(trial: Trial, joints: int) -> Simulated:
    kind = ("leg", "branched")[trial.seed % 2]
    return Simulated(robot(kind, trial.seed, trial.size(joints, 2), dry=False))


def experiments(trial: Trial) -> Iterator[Row]:
    rig, rng, fit = _machine(trial, 3), trial.rng(), partial(trial.fit, model="tree")
    sines = partial(neuroenvs.excite, None, dt=DT, **rig.limits)
    logs = {"no twin": rig.record(sines(10, seed=trial.seed), rng, DITHER)} | _random(rig, rng)
    twins = {name: fit(log) for name, log in logs.items()}
    design = partial(neuroenvs.excite, seed=trial.seed, start=np.zeros(rig.n), **rig.limits)
    twins["a first twin"] = fit(rig.record(design(twins["no twin"], trial.size(10, 2)), rng))
    fresh = rig.play(sines(trial.size(30, 3), seed=trial.seed + 1), rng, DITHER)
    drift = {name: rig.drift(twin, fresh) for name, twin in twins.items()}
    for name in ("a first twin", "no twin"):
        yield {
            "`excite` with": name,
            "drift, %": 100 * drift[name],
            "over random actions'": drift[name] / drift["random actions"],
            "over random poses'": drift[name] / drift["random poses"],
        }


def refits(trial: Trial) -> Iterator[Row]:
    rig, rng, seed, fit = _machine(trial, 3 + trial.seed % 3), trial.rng(), trial.seed, trial.fit

    def sines(side: int, phases: int) -> Experiment:
        half = {
            "lower": side - np.ones(rig.n),
            "upper": side * np.ones(rig.n),
            "start": np.zeros(rig.n),
        }
        return neuroenvs.excite(
            None, trial.size(30, 3), dt=DT, seed=seed + phases, **rig.limits | half
        )

    old, new = (rig.record(sines(side, side), rng, DITHER) for side in (0, 1))
    fresh, first = [rig.play(sines(side, 2), rng, DITHER) for side in (0, 1)], fit(old)
    anew, usual = timed(fit, new)
    before, alone = rig.drift(first, fresh[0]), rig.drift(anew, fresh[1])
    for given, (twin, seconds) in {
        "the new log and `start`": timed(fit, new, start=first),
        "both logs": timed(fit, old + new),
    }.items():
        drift = rig.drift(twin, fresh[0])
        yield {
            "`fit` is given": given,
            "time over a new fit's": seconds / usual,
            "drift on the old side, %": 100 * drift,
            "over the older twin's": drift / before,
            "on the new side, over a new fit's": rig.drift(twin, fresh[1]) / alone,
        }

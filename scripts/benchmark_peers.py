"""Our speed beside the fastest peers, each on one core and in turns. Run nothing else meanwhile.

EnvPool, gymnax and MJX come with the extra `peers`. One that is absent is named and left out.
"""

import argparse
import contextlib
import importlib
import os
import subprocess
import sys
import tempfile
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import mujoco.rollout
import numpy as np
import torch
from benchmark_control import RATE, rig_agent, rig_cost, rig_episode
from benchmark_legs import WALKERS, clone_of
from benchmark_speed import BATCH, ENVS, EPISODE, label
from common import ROOT, race, run_parts, saved_twin, stepper, table, timed
from peers import FatropAgent, autograd_plan, casadi_planner
from stable_baselines3 import PPO

import neuroenvs
from neuroenvs.agents import plan
from neuroenvs.arrays import Array
from neuroenvs.compiled.devices import DTYPES
from neuroenvs.integrations.sb3 import NativeVecEnv
from tests.cases import PAPER_TARGET, dynamics, python
from tests.rigs import TORQUES, Rig
from tests.robots import DT, robot

RELEASED = "23dbbb9"
_MJX_ROWS = 128  # On a CPU, more would take minutes.
PEERS = {
    "Pendulum": [(6, 2, 1e-2), (10, 2, 1e-3), (20, 2, 1e-3)],
    "Arm": [(25, 1, 1e-3)],
}
"""Fatrop's horizons, the stages of its integrator, and its tolerances."""
_EPISODES = """
import sys, gymnasium as gym, neuroenvs
envs = gym.make_vec("NeuroPendulum-v0", {BATCH})
envs.reset(seed=0), envs.action_space.seed(0)
actions = [envs.action_space.sample() for _ in range(16)]
for _ in sys.stdin:
    for t in range({EPISODE}):
        envs.step(actions[t % 16])
    print(flush=True)
"""
_FIRST_STEP = """
import gymnasium as gym
env = gym.make("neuroenvs:NeuroPendulum-v0")
env.reset(), env.step([0, 0, 0])
"""


def _peer(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        print(f"\n{name} is not installed, so it is left out")
        return None


def _ratios(title: str, work: dict[str, tuple[Callable[[], Any], int]], rounds: int = 7) -> None:
    """Each call takes so many steps. The first two are ours."""
    seconds = race({name: call for name, (call, _) in work.items()}, rounds)
    each = {name: 1e9 * seconds[name] / count for name, (_, count) in work.items()}
    ours = [*each][:2]
    rows = ([name, own, *(own / each[k] for k in ours)] for name, own in each.items())
    table([title, "ns a step", *(f"over {k}" for k in ours)], rows)


def _ours(env_id: str, steps: int, **keywords: Any) -> dict[str, tuple[Callable[[], Any], int]]:
    envs = {dtype: gym.make_vec(env_id, BATCH, dtype=dtype, **keywords) for dtype in DTYPES}
    return {dtype: (stepper(own, steps), BATCH * steps) for dtype, own in envs.items()}


def _pooled(name: str, size: int, steps: int) -> dict[str, tuple[Callable[[], Any], int]]:
    if not (envpool := _peer("envpool")):
        return {}
    envs = envpool.make_gymnasium(name, num_envs=size, num_threads=1)
    envs.reset()
    actions = np.random.default_rng(0).uniform(-1, 1, (steps, size, *envs.action_space.shape))
    own = actions.astype(envs.action_space.dtype)
    return {f"EnvPool, {size} envs": (lambda: [envs.step(u) for u in own], size * steps)}


def _scanned(step: Callable[..., Any], first: Any, actions: Any) -> Callable[[], Any]:
    jax = importlib.import_module("jax")
    run, actions = jax.jit(partial(jax.lax.scan, step)), jax.numpy.asarray(actions)
    return lambda: jax.block_until_ready(run(first, actions))


def pendulum(_: argparse.Namespace) -> None:
    """Whole steps of one link. JAX's envs run an episode as one compiled loop."""
    work = _ours("TruePendulum-v0", EPISODE, mass=[1]) | _pooled("Pendulum-v1", BATCH, 20)
    actions = np.random.default_rng(0).uniform(-1, 1, (EPISODE, BATCH, 1))
    if jax := _peer("jax"):
        ours = neuroenvs.JaxEnv("TruePendulum-v0", mass=[1], autoreset=True)

        def own_step(state: Any, u: Any) -> Any:
            return (state := jax.vmap(ours.step)(state, u)), (state.obs, state.reward, state.done)

        first = jax.vmap(ours.reset)(jax.random.split(jax.random.key(0), BATCH))
        work["our JaxEnv"] = _scanned(own_step, first, actions), BATCH * EPISODE
    for generator in ("threefry2x32", "unsafe_rbg") if (gymnax := _peer("gymnax")) else ():
        (env, p), key = gymnax.make("Pendulum-v1"), jax.random.key(0, impl=generator)

        def step(carried: Any, u: Any, env: Any = env, p: Any = p) -> Any:
            keys = jax.random.split(carried[0], BATCH + 1)
            seen, state, *rest = jax.vmap(env.step, (0, 0, 0, None))(keys[1:], carried[1], u, p)
            return (keys[0], state), (seen, *rest[:2])

        first = key, jax.vmap(env.reset, (0, None))(jax.random.split(key, BATCH), p)[1]
        work[f"gymnax, {generator}"] = _scanned(step, first, actions), BATCH * EPISODE
    _ratios("4,096 pendulums of one link", work)


@contextlib.contextmanager
def _released() -> Iterator[str]:
    """A folder with the released code."""
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", RELEASED], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        yield folder


def released(_: argparse.Namespace) -> None:
    """Three-link twins and the first step of a new process, beside the released code."""
    pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-c", _EPISODES.format(BATCH=BATCH, EPISODE=EPISODE)]
    with _released() as folder, subprocess.Popen(command, cwd=folder, **pipes) as old:

        def episode() -> None:
            print(file=old.stdin, flush=True)
            assert old.stdout
            assert old.stdout.readline()

        def first_step(root: Path | str, cached: bool) -> None:
            with tempfile.TemporaryDirectory() as empty:
                cache = {"NEUROENVS_CACHE": f"{folder}/cache" if cached else empty}
                python(_FIRST_STEP, cwd=root, env=os.environ | cache)

        work = _ours("NeuroPendulum-v0", EPISODE) | {"released": (episode, BATCH * EPISODE)}
        _ratios("4,096 three-link twins", work, 15)
        rows = []
        for cached in (False, True):
            now, then = race({k: partial(first_step, k, cached) for k in (ROOT, folder)}).values()
            rows.append([f"with {'a full' if cached else 'an empty'} cache", now, then, now / then])
        table(["first step of a new process", "s", "released", "ratio"], rows)


def _arm(parsed: argparse.Namespace) -> tuple[Any, neuroenvs.Twin]:
    truth = robot("arm", 100, 7, dry=False)
    return truth, saved_twin(parsed, "arm7", lambda: neuroenvs.fit(truth.log(), progress=False))


def _arm_model(truth: Any, integrator: str, substeps: int) -> Any:
    model = mujoco.MjModel.from_xml_string(truth.xml.replace("RK4", integrator))
    model.opt.timestep = DT / substeps
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONSTRAINT
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONTACT
    return model


def _mjx(model: Any, x: Array, u: Array) -> Callable[[], Any] | None:
    if not (mjx := _peer("mujoco.mjx")):
        return None
    jax, own, blank = importlib.import_module("jax"), mjx.put_model(model), mjx.make_data(model)

    def step(q: Any, v: Any, u: Any) -> Any:
        after = mjx.step(own, blank.replace(qpos=q, qvel=v, ctrl=u))
        return jax.numpy.concatenate([after.qpos, after.qvel])

    run, given = jax.jit(jax.vmap(step)), [*map(jax.numpy.asarray, (*np.hsplit(x, 2), u))]
    return lambda: run(*given).block_until_ready()


def arm(parsed: argparse.Namespace) -> None:
    """A step of 4,096 twins of a 7-joint arm, which were fitted to a noisy log."""
    truth, twin = _arm(parsed)
    x, _, u = (rows[:BATCH] for rows in truth.run(41, seed=1))
    exact = np.array([truth.rollout(a, [b])[-1] for a, b in zip(x, u, strict=True)])
    calls: dict[str, Any] = {dtype: partial(twin.step, x, u, dtype=dtype) for dtype in DTYPES}
    for integrator, substeps in (("RK4", 1), ("Euler", 5), ("Euler", 1)):
        model = _arm_model(truth, integrator, substeps)
        given = model, mujoco.MjData(model), np.c_[0 * x[:, 0], x], u[:, None].repeat(substeps, 1)
        name = f"MuJoCo's rollout, {integrator} × {substeps}"
        calls[name] = lambda given=given: mujoco.rollout.rollout(*given)[0][:, -1, 1:]
    errors = {
        k: np.linalg.norm(run() - exact) / np.linalg.norm(exact - x) for k, run in calls.items()
    }
    table(["", "strict error, %"], ([name, 100 * float(error)] for name, error in errors.items()))
    work = {name: (call, len(x)) for name, call in calls.items()}
    if mjx := _mjx(_arm_model(truth, "RK4", 1), x[:_MJX_ROWS], u[:_MJX_ROWS]):
        work[f"MJX, RK4 × 1, {_MJX_ROWS} rows"] = mjx, _MJX_ROWS
    _ratios("4,096 arms", work, 15)


def clones(parsed: argparse.Namespace) -> None:
    """Whole steps of walking clones, beside the original in EnvPool and in MuJoCo's own loop."""
    steps, kind = 50, mujoco.mjtState.mjSTATE_FULLPHYSICS
    for name in WALKERS:
        core: Any = gym.make(name).unwrapped
        core.reset(seed=0)
        start = np.zeros(mujoco.mj_stateSize(core.model, kind))
        mujoco.mj_getState(core.model, core.data, start, kind)
        actions = np.random.default_rng(0).uniform(-1, 1, (32, steps, core.model.nu))
        given = (
            core.model,
            mujoco.MjData(core.model),
            start,
            actions.repeat(core.frame_skip, axis=1),
        )
        work = _ours("NeuroTwin-v0", steps, twin=clone_of(parsed, name, parsed.first))
        work["MuJoCo's rollout"] = partial(mujoco.rollout.rollout, *given), 32 * steps
        _ratios(name, work | _pooled(name, 32, steps))


def single(_: argparse.Namespace) -> None:
    def episodes(env: gym.Env[Any, Any]) -> Callable[[], None]:
        env.action_space.seed(0)
        actions = [env.action_space.sample() for _ in range(1500)]

        def work() -> None:
            for t, action in enumerate(actions):
                if t % 150 == 0:
                    env.reset(seed=0 if t == 0 else None)
                env.step(action)

        return work

    seconds = race(
        {label(i, k): episodes(gym.make(i, **k)) for i, k in [("Pendulum-v1", {}), *ENVS]}, 41
    )
    rows = [(name, 1e6 * s / 1500, s / seconds["Pendulum-v1"]) for name, s in seconds.items()]
    table(["through gym.make", "µs a step", "time over Pendulum-v1's"], rows)


def plans(parsed: argparse.Namespace) -> None:
    """The paper's task. Each peer stops at the cost that our default reaches."""
    twin, truth = (dynamics(f"{k}Pendulum-v0", preset="nonuniform") for k in ("Neuro", "True"))

    def ours(method: str) -> Array:
        return plan(twin, np.zeros(6), PAPER_TARGET, 150, 10, method=method).actions

    def true_cost(u: Array) -> float:
        return 1e-7 * np.sum(u**2) + np.sum((truth.rollout(np.zeros(6), u)[-1] - PAPER_TARGET) ** 2)

    work = {method: partial(ours, method) for method in ("auto", "shooting", "ilqr")}
    goal = true_cost(ours("auto"))
    for solver, jit in [("fatrop", True), ("ipopt", True), ("fatrop", False)]:
        # The loosest tolerance at which it does as well as we do, with one substep of RK4.
        for tolerance in (1e-3, 1e-4, 3e-5, 1e-5, 3e-6, 1e-6, 3e-7, 1e-7):
            if (
                true_cost(casadi_planner(truth, PAPER_TARGET, solver, 1, tolerance, False)())
                <= goal
            ):
                break
        with contextlib.chdir(parsed.output):
            name = f"{solver}, tolerance {tolerance:g}" + ", compiled" * jit
            work[name] = casadi_planner(truth, PAPER_TARGET, solver, 1, tolerance, jit)
    seconds = race(work, 9)
    rows = [(k, 1e3 * s, s / seconds["auto"], true_cost(work[k]())) for k, s in seconds.items()]
    actions, spent = timed(autograd_plan, neuroenvs.as_torch(twin), PAPER_TARGET)
    rows.append(("torch's L-BFGS", 1e3 * spent, spent / seconds["auto"], true_cost(actions)))
    table(["paper's nonuniform task", "ms", "time over the default's", "true cost"], rows)


def control(parsed: argparse.Namespace) -> None:
    """Warm steps on noisy, late positions. Fatrop gets our tracker's estimates for free."""
    for system in TORQUES:
        env, rate = Rig(system).env(), RATE * np.array(TORQUES[system])
        agents: dict[str, Any] = {"MPCAgent": rig_agent(parsed, system, False, True)}
        with contextlib.chdir(parsed.output):
            agents |= {f"fatrop {each}": FatropAgent(env, rate, *each) for each in PEERS[system]}
        seconds, costs = ({name: list[Any]() for name in agents} for _ in range(2))
        planning = seconds["its planner alone"] = list[float]()
        for seed in range(-1, parsed.seeds):  # The first loads the kernels.
            for name, agent in agents.items():
                if name == "MPCAgent":
                    agent = _Clocked(agent, planning)
                run, target, _ = rig_episode(system, agent, parsed.first + seed, False)
                own = getattr(agent, "seconds", run.seconds)[1 - len(run.seconds) :]
                seconds[name] += list(own) * (seed >= 0)
                costs[name] += [rig_cost(system, run, target)] * (seed >= 0)
            del planning[: len(planning) * (seed < 0)]
        means = {name: np.mean(own) for name, own in seconds.items()}
        ours = means["MPCAgent"], means["its planner alone"]
        rows = (
            [
                k,
                1e3 * own,
                *(own / each for each in ours),
                f"{np.mean(costs.get(k, costs['MPCAgent'])):.5g}",
            ]
            for k, own in means.items()
        )
        table([system, "ms a step", "over the agent's", "over its planner's", "cost"], rows)


class _Clocked:
    """An agent whose warm steps add the seconds of its controller alone to a list."""

    def __init__(self, agent: Any, seconds: list[float]) -> None:
        self._agent, self._seconds, self.control = agent, seconds, agent.control

    def reset(self) -> None:
        self._agent.reset()
        self.tracker, controller = self._agent.tracker, self._agent._loops[0].controller
        step = controller.step

        def clocked(*given: Any) -> Array:
            action, seconds = timed(step, *given)
            self._seconds += [seconds] * (controller.elapsed > 1)
            return action

        controller.step = clocked


def policies(parsed: argparse.Namespace) -> None:
    """PPO is trained in a twin in each precision, and scored on the float64 truth."""
    truth = gym.make_vec("TruePendulum-v0", 64)

    def score(dtype: str, seed: int) -> float:
        envs = NativeVecEnv("NeuroPendulum-v0", 128, dtype=dtype)
        settings: Any = {"n_steps": 32, "batch_size": 1024, "gamma": 0.9, "learning_rate": 1e-3}
        policy = PPO("MlpPolicy", envs, n_epochs=5, seed=seed, **settings).learn(400_000)
        seen, total = truth.reset(seed=0)[0], 0.0
        for _ in range(150):
            seen, rewards, *_ = truth.step(policy.predict(seen, deterministic=True)[0])
            total += rewards.mean()
        return float(total)

    seeds = range(parsed.first, parsed.first + 3)
    rows = ([dtype, *(score(dtype, seed) for seed in seeds)] for dtype in DTYPES)
    table(["trained in", *(f"return, seed {seed}" for seed in seeds)], rows)


def memory(_: argparse.Namespace) -> None:
    """The peak, with each env's own generator of random numbers."""

    def row(size: int) -> list[Any]:
        tracemalloc.start()
        stepper(gym.make_vec("NeuroPendulum-v0", size, dtype="float32"), 2)()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return [size, peak / 2**20, peak / size]

    row(32)  # Loads the kernels.
    table(["envs", "MB", "bytes for each"], map(row, (10_000, 100_000, 1_000_000)))


def gpu(parsed: argparse.Namespace) -> None:
    """Whole steps of 65,536 arms, beside MJX's bare step on the same card."""
    if not torch.cuda.is_available():
        print("\nthere is no GPU, so that part is left out")
        return
    (truth, twin), size = _arm(parsed), 16 * BATCH
    work: dict[str, Any] = {}
    for dtype in DTYPES:
        envs: Any = gym.make_vec("NeuroTwin-v0", size, twin=twin, device="cuda", dtype=dtype)
        envs.reset(seed=0)
        u = torch.tensor(envs.action_space.sample(), device="cuda")
        work[dtype] = (
            (lambda e=envs, u=u: ([e.step(u) for _ in range(50)], torch.cuda.synchronize())),
            50 * size,
        )
    if mjx := _mjx(_arm_model(truth, "RK4", 1), envs.state, u.cpu().numpy() * envs.max_action):
        work["MJX, RK4 × 1"] = mjx, size
    _ratios("65,536 arms on a GPU", work)


if __name__ == "__main__":
    if hasattr(os, "sched_setaffinity"):  # JAX and EnvPool start threads of their own.
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    run_parts(
        __doc__,
        *(pendulum, released, arm, clones, single, plans, control, policies, memory, gpu),
        first={"type": int, "default": 320},
        seeds={"type": int, "default": 6},
    )

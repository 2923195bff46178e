"""Steps of our envs beside the fastest other simulators, on one core and in turns."""

import importlib
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import gymnasium as gym
import mujoco.batch
import mujoco.rollout
import numpy as np
import torch

import neuroenvs
from benchmarks.clones import clone_of
from benchmarks.measures import Work, race, ratios, stepper
from benchmarks.policies import rig_twin
from harness.records import Row
from harness.trial import Absent, Trial
from neuroenvs import Twin
from neuroenvs.compiled.devices import DTYPES
from tests.cases import dynamics
from tests.reference import MujocoChain
from tests.robots import DT, robot
from tests.tosses import Solid, simulated

BATCH, EPISODE = 4096, 151  # An episode and its reset.
_BOX = """
<mujoco>
  <option timestep="{}"/><default><geom friction=".3 0 0"/></default>
  <worldbody><geom type="plane" size="9 9 1"/>
    <body><freejoint/><geom type="box" size=".1 .07 .03" mass="1"/></body>
  </worldbody>
</mujoco>"""


def _ours(trial: Trial, env_id: str, steps: int, **keywords: Any) -> Work:
    trial.keep_to_one_core()
    size = trial.size(BATCH, 8)
    return {
        dtype: stepper(gym.make_vec(env_id, size, dtype=dtype, **keywords), steps)
        for dtype in DTYPES
    }


def _pooled(name: str, size: int, steps: int) -> Work:
    import envpool

    envs = envpool.make_gymnasium(name, num_envs=size, num_threads=1)
    envs.reset()
    actions = np.random.default_rng(0).uniform(-1, 1, (steps, size, *envs.action_space.shape))
    own = actions.astype(envs.action_space.dtype)
    return {"EnvPool": (lambda: [envs.step(u) for u in own], size * steps)}


def one_link(trial: Trial) -> Iterator[Row]:
    ours, peers = (
        _ours(trial, "TruePendulum-v0", EPISODE, mass=[1]),
        _pooled("Pendulum-v1", BATCH, 20),
    )
    import gymnax  # After the process is kept to one core.
    import jax

    actions = jax.numpy.asarray(trial.rng().uniform(-1, 1, (EPISODE, BATCH, 1)))

    def scanned(step: Callable[..., Any], first: Any) -> tuple[Callable[[], Any], int]:
        run = jax.jit(partial(jax.lax.scan, step))
        return lambda: jax.block_until_ready(run(first, actions)), BATCH * EPISODE

    own = neuroenvs.JaxEnv("TruePendulum-v0", mass=[1], autoreset=True)

    def own_step(state: Any, u: Any) -> Any:
        return (state := jax.vmap(own.step)(state, u)), (state.obs, state.reward, state.done)

    ours["`JaxEnv`"] = scanned(
        own_step, jax.vmap(own.reset)(jax.random.split(jax.random.key(0), BATCH))
    )
    for generator in ("threefry2x32", "unsafe_rbg"):
        (env, p), key = gymnax.make("Pendulum-v1"), jax.random.key(0, impl=generator)

        def step(carried: Any, u: Any, env: Any = env, p: Any = p) -> Any:
            keys = jax.random.split(carried[0], BATCH + 1)
            seen, state, *rest = jax.vmap(env.step, (0, 0, 0, None))(keys[1:], carried[1], u, p)
            return (keys[0], state), (seen, *rest[:2])

        first = key, jax.vmap(env.reset, (0, None))(jax.random.split(key, BATCH), p)[1]
        peers[f"gymnax with {generator}"] = scanned(step, first)
    return ratios(trial, ours, peers)


def three_links(trial: Trial) -> Iterator[Row]:
    ours, size = _ours(trial, "NeuroPendulum-v0", EPISODE), trial.size(BATCH, 8)
    ours["the truth"] = stepper(envs := gym.make_vec("TruePendulum-v0", size), EPISODE)
    ours["the neural twin"] = stepper(
        gym.make_vec("NeuroPendulum-v0", size, twin="neural"), EPISODE
    )
    stepper(middle := gym.make_vec("TruePendulum-v0", size), 75)[0]()  # The peers start from here.
    x, u = middle.state, envs.action_space.sample() * envs.max_action
    chain = MujocoChain(envs.dynamics)
    batch = mujoco.batch.Batch(chain.model, size, nthread=1)
    batch.qpos, batch.qvel = np.diff(x.reshape(-1, 2, 3), prepend=0).swapaxes(0, 1)
    batch.ctrl = u
    hidden = (
        layer
        for n in (9, 200, 200, 200)
        for layer in (torch.nn.Linear(n, 200), torch.nn.ReLU(True))
    )
    mlp = torch.inference_mode()(torch.nn.Sequential(*hidden, torch.nn.Linear(200, 6)).forward)
    inputs = torch.tensor(np.hstack([x, u])).float()
    peers: Work = {
        "MuJoCo's rollout": (partial(chain.step, x, u), size),
        "MuJoCo's batch": (partial(batch.step, nstep=10), size),
        "a 4×200 MLP in torch": (lambda: [mlp(inputs) for _ in range(10)], 10 * size),
    }
    return ratios(trial, ours, peers)


def _arm(trial: Trial) -> tuple[Any, Twin]:
    truth = robot("arm", trial.seed, trial.size(7, 2), dry=False)
    return truth, trial.shared_twin("arm", lambda: trial.fit(truth.log(trial.size(60, 5))))


def _arm_model(truth: Any, integrator: str, substeps: int) -> Any:
    model = mujoco.MjModel.from_xml_string(truth.xml.replace("RK4", integrator))
    model.opt.timestep = DT / substeps
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONSTRAINT
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONTACT
    return model


def arms(trial: Trial) -> Iterator[Row]:
    truth, twin = _arm(trial)
    trial.keep_to_one_core()
    x, _, u = (rows[: trial.size(BATCH, 8)] for rows in truth.run(trial.size(41, 1), seed=1))
    exact = np.array([truth.rollout(a, [b])[-1] for a, b in zip(x, u, strict=True)])
    ours: Work = {dtype: (partial(twin.step, x, u, dtype=dtype), len(x)) for dtype in DTYPES}
    peers: Work = {}
    for integrator, substeps in (("RK4", 1), ("Euler", 5), ("Euler", 1)):
        model = _arm_model(truth, integrator, substeps)
        given = model, mujoco.MjData(model), np.c_[0 * x[:, 0], x], u[:, None].repeat(substeps, 1)
        name = f"MuJoCo's rollout, {integrator} × {substeps}"
        peers[name] = lambda given=given: mujoco.rollout.rollout(*given)[0][:, -1, 1:], len(x)
    for row in ratios(trial, ours, peers, 15):
        miss = (ours | peers)[row["simulator"]][0]() - exact
        yield row | {"strict error, %": 100 * np.linalg.norm(miss) / np.linalg.norm(exact - x)}


def gpu(trial: Trial) -> Iterator[Row]:
    if not torch.cuda.is_available():
        raise Absent("there is no GPU")
    import jax

    mjx = importlib.import_module("mujoco.mjx")
    (truth, twin), size, ours = _arm(trial), trial.size(16 * BATCH, 8), {}
    for dtype in DTYPES:
        envs: Any = gym.make_vec("NeuroTwin-v0", size, twin=twin, device="cuda", dtype=dtype)
        envs.reset(seed=0)
        u = torch.tensor(envs.action_space.sample(), device="cuda")
        ours[dtype] = (
            (lambda e=envs, u=u: ([e.step(u) for _ in range(50)], torch.cuda.synchronize())),
            50 * size,
        )
    model = _arm_model(truth, "RK4", 1)
    own, blank = mjx.put_model(model), mjx.make_data(model)
    run = jax.jit(
        jax.vmap(lambda q, v, u: mjx.step(own, blank.replace(qpos=q, qvel=v, ctrl=u)).qvel)
    )
    given = [
        *map(jax.numpy.asarray, (*np.hsplit(envs.state, 2), u.cpu().numpy() * envs.max_action))
    ]
    return ratios(trial, ours, {"MJX, RK4 × 1": (lambda: run(*given).block_until_ready(), size)})


def walking(trial: Trial, env: str) -> Iterator[Row]:
    steps, kind, core = 50, mujoco.mjtState.mjSTATE_FULLPHYSICS, gym.make(env).unwrapped
    peers = _pooled(env, 32, steps)
    ours = _ours(trial, "NeuroTwin-v0", steps, twin=clone_of(trial, env, gym.make(env)))
    core.reset(seed=0)
    start = np.zeros(mujoco.mj_stateSize(core.model, kind))
    mujoco.mj_getState(core.model, core.data, start, kind)
    actions = trial.rng().uniform(-1, 1, (32, steps, core.model.nu)).repeat(core.frame_skip, axis=1)
    rollout = partial(mujoco.rollout.rollout, core.model, mujoco.MjData(core.model), start, actions)
    return ratios(trial, ours, peers | {"MuJoCo's rollout": (rollout, 32 * steps)})


def blocks(trial: Trial, motion: str) -> Iterator[Row]:
    env, truth, size = (
        gym.make("NeuroBlock-v0").unwrapped,
        dynamics("TrueBlock-v0"),
        trial.size(BATCH, 8),
    )
    rng, idle, peers = trial.rng(), np.zeros((25, 3)), {}
    starts = Solid(truth.body.shape[0], truth.friction, 0.01).starts(size, rng)
    if motion == "sliding":
        starts = np.tile(env.task.target, (size, 1))
        starts[:, [7, 8, 12]] = rng.normal(0, [1, 1, 5], (size, 3))
    for substeps in (10, 4):  # MuJoCo's usual step, and that of the true block.
        model = mujoco.MjModel.from_xml_string(_BOX.format(truth.dt / substeps))
        call = partial(simulated, model, starts, len(idle), substeps)
        peers[f"MuJoCo at {1e3 * model.opt.timestep:g} ms"] = call, size * len(idle)
    ours = {"the twin": (partial(env.dynamics.rollout, starts, idle), size * len(idle))}
    return ratios(trial, ours, peers, 3)


def single_envs(trial: Trial) -> Iterator[Row]:
    steps, small = trial.size(1500, 2), {"width": 84, "height": 84, "overlay": False}

    def calls(env_id: str, **keywords: Any) -> dict[Any, Callable[[], Any]]:
        env, shown = gym.make(env_id), gym.make(env_id, render_mode="rgb_array", **keywords)
        env.action_space.seed(0), env.reset(seed=0), shown.reset(seed=0)
        actions = [env.action_space.sample() for _ in range(steps)]

        def episodes() -> None:
            for t, action in enumerate(actions):
                if t % 150 == 0:
                    env.reset()
                env.step(action)

        return {
            (env_id, "step"): episodes,
            (env_id, "frame"): lambda: [shown.render() for _ in range(10)],
        }

    systems = trial.size(("Pendulum", "BouncingBall", "Cradle", "Arm", "Block"), ("Pendulum",))
    ids, work = (
        [f"{kind}{name}-v0" for name in systems for kind in ("True", "Neuro")],
        calls("Pendulum-v1"),
    )
    for env_id in ids:
        work |= calls(env_id, **small)
    seconds = race(trial, work, 21)
    for env_id in ids:
        step, frame = (seconds[env_id, k] / seconds["Pendulum-v1", k] for k in ("step", "frame"))
        yield {
            "env": env_id,
            "µs a step": 1e6 * seconds[env_id, "step"] / steps,
            "over `Pendulum-v1`'s": step,
            "a frame over its frame": frame,
        }


def realism(trial: Trial, rig: str) -> Row:
    twin, size = rig_twin(trial, rig, 60), trial.size(BATCH, 8)
    extras = {"randomize": True, "noise": True, "delay": (0, 1), "history": 3}
    work = [
        stepper(gym.make_vec("NeuroTwin-v0", size, twin=twin, **own), 302) for own in ({}, extras)
    ]
    plain, full = race(trial, {str(k): call for k, (call, _) in enumerate(work)}).values()
    return {
        "plain, million steps a second": work[0][1] / plain / 1e6,
        "with the keywords, over that": plain / full,
    }


def memory(trial: Trial, envs: int) -> Row:
    stepper(gym.make_vec("NeuroPendulum-v0", 32, dtype="float32"), 2)[0]()  # Loads the kernels.
    tracemalloc.start()
    stepper(gym.make_vec("NeuroPendulum-v0", envs, dtype="float32"), 2)[0]()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return {"peak, MB": peak / 2**20, "bytes for each": peak / envs}

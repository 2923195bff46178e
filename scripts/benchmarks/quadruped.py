"""A quadruped from its logs, and a gait that is trained in its twin."""

from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnvWrapper

from benchmarks.clones import ENVS, EPISODES, trained
from benchmarks.measures import fitted
from harness.records import Row
from harness.trial import Trial
from neuroenvs.integrations.sb3 import NativeVecEnv
from tests.quadrupeds import DT, Quadruped


class Gait(VecEnvWrapper):
    """Its policy sees no place on the ground, and gives its targets about the stance."""

    def __init__(self, envs: Any, stance: Any) -> None:
        self._stance, self._unit = stance, envs.get_attr("max_action")[0]
        self._seen = slice(2, envs.get_attr("dynamics")[0].spec.states)
        super().__init__(envs, gym.spaces.Box(-np.inf, np.inf, (self._seen.stop - 2,)))

    def reset(self) -> Any:
        return self.venv.reset()[:, self._seen]

    def step_async(self, actions: Any) -> None:
        self.venv.step_async((self._stance + actions / 2) / self._unit)

    def step_wait(self) -> Any:
        observations, rewards, done, infos = self.venv.step_wait()
        for row in np.flatnonzero(done):
            infos[row]["terminal_observation"] = infos[row]["terminal_observation"][self._seen]
        return observations[:, self._seen], rewards, done, infos


class Rig:
    """The quadruped with its noisy sensors."""

    def __init__(self, robot: Quadruped) -> None:
        self.robot = robot

    def reset(self) -> Any:
        return self.robot.noisy(self.robot.reset()[None], self.robot.rng)[0]

    def step(self, u: Any) -> Any:
        return self.robot.noisy(self.robot.step(u)[None], self.robot.rng)[0]


def quadruped(trial: Trial) -> Row:
    robot, rng, steps = (
        Quadruped(trial.seed, joints=trial.size(3, 1)),
        trial.rng(),
        trial.size(round(5 / DT), 2),
    )
    (path := trial.scratch / f"quadruped-{trial.seed}.xml").write_text(robot.xml())
    twin, costs = fitted(trial, robot.log(trial.size(120, 4), rng), robot=path)
    drift, speed = 100 * robot.drift(twin, rng), twin.spec.space.velocities.start

    def fallen(x: Any) -> Any:
        return (x[:, 2] < twin.card.starts[0, 2] / 2) | (np.hypot(x[:, 4], x[:, 5]) > 0.35)

    def reward(x: Any, u: Any, _: Any) -> Any:
        astray = x[:, speed + 1] ** 2 + 4 * x[:, 6] ** 2 + 0.1 * np.square(u - robot.stance).sum(1)
        return 0.5 + np.minimum(x[:, speed], 2) - astray

    task = {"twin": twin, "reward": reward, "terminated": fallen, "max_episode_steps": steps + 1}
    envs = NativeVecEnv("NeuroTwin-v0", trial.size(ENVS, 2), noise=True, **task)
    act = trained(trial, Gait(envs, robot.stance))

    def mean_speed(**keywords: Any) -> float:
        """An episode that ends in a fall goes no further."""
        envs, distances = (
            Gait(NativeVecEnv("NeuroTwin-v0", 1, **task, **keywords), robot.stance),
            [],
        )
        for _ in range(trial.size(EPISODES, 1)):
            seen, place = envs.reset(), 0.0
            for _ in range(steps):
                seen, _, (done,), _ = envs.step(act(seen))
                if done:
                    break
                place = envs.get_attr("state")[0][0]
            distances.append(place)
        return float(np.mean(distances) / (steps * DT))

    promised, got = mean_speed(noise=True), mean_speed(plant=Rig(robot))
    return {
        "median drift, cm": np.median(drift),
        "largest, cm": drift.max(),
        "promised, m/s": promised,
        "kept, %": 100 * got / promised,
    } | costs

"""Generated legged robots with servos in MuJoCo, their noisy logs, and files that are off."""

import mujoco
import numpy as np

import neuroenvs
from neuroenvs import quaternions

DT, _STEP = 0.02, 0.002
_NOISE = {"place": 1e-3, "turn": 3e-3, "joint": 2e-3, "speed": 0.02, "spin": 0.03, "rate": 0.1}


class Quadruped:
    """Its servos' targets come late. A leg has a knee, then a thigh's joint, then a hip."""

    def __init__(self, seed=0, joints=3):
        self.rng, self._joints = (rng := np.random.default_rng([seed, 4])), joints
        self._half, self._leg = rng.uniform([0.16, 0.07], [0.25, 0.12]), rng.uniform(0.17, 0.23)
        self._masses = rng.uniform(0.8, 1.2, 13) * np.r_[6, np.tile([0.6, 1.0, 0.25], 4)]
        self.stiffness, self.friction = rng.uniform(30, 55), rng.uniform(0.6, 1.0)
        self.delay = int(rng.integers(2, 14))  # In MuJoCo's steps.
        self.stance = np.tile([0.0, 0.8, -1.55][-joints:], 4)
        self.model = mujoco.MjModel.from_xml_string(self.xml(true=True))
        self.data = mujoco.MjData(self.model)

    def xml(self, true=False, shapes=True):
        """Unless it is `true`, each mass and the gains are 30% off, and there is no friction."""
        errors = 1 + 0.3 * (not true) * np.random.default_rng(1).choice([-1, 1], 14)
        masses, legs, motors = self._masses * errors[:13], "", ""
        for k, (a, b) in enumerate([(1, 1), (1, -1), (-1, 1), (-1, -1)]):
            hip, thigh, calf = masses[1 + 3 * k :][:3]
            legs += f"""<body pos="{a * self._half[0]} {b * self._half[1]} 0">
              {f'<joint name="hip{k}" axis="1 0 0" range="-0.8 0.8"/>' * (self._joints > 2)}
              <geom size="0.04" mass="{hip}"/>
              <body pos="0 {b * 0.06} 0" euler="0 {0.8 * (self._joints < 2)} 0">
                {f'<joint name="thigh{k}" range="-0.8 2.5"/>' * (self._joints > 1)}
                <geom type="capsule" fromto="0 0 0 0 0 {-self._leg}" size="0.02" mass="{thigh}"/>
                <body pos="0 0 {-self._leg}"><joint name="knee{k}" range="-2.6 -0.6"/>
                  <geom type="capsule" fromto="0 0 0 0 0 {-self._leg}" size="0.012"
                    mass="{0.8 * calf}"/>
                  <geom pos="0 0 {-self._leg}" size="0.022" mass="{0.2 * calf}"/>
            </body></body></body>"""
            for name in ["hip", "thigh", "knee"][-self._joints :]:
                motors += f'<position joint="{name}{k}"/>'
        losses = 'armature="0.015" damping="0.15" frictionloss="0.2"' * true
        return f"""<mujoco><compiler angle="radian"/>
          <option timestep="{_STEP}" integrator="implicitfast" cone="elliptic"/>
          <default><joint axis="0 1 0" {losses}/>
            <geom contype="{int(shapes)}" conaffinity="0"
              friction="{self.friction if true else 1}"/>
            <position kp="{self.stiffness * errors[13]}" kv="0.8" forcerange="-30 30"/></default>
          <worldbody><geom type="plane" size="0 0 1" conaffinity="1"/>
            <body pos="0 0 0.4"><freejoint/>
            <geom type="box" size="{self._half[0]} {self._half[1]} 0.05" mass="{masses[0]}"/>
            {legs}</body></worldbody><actuator>{motors}</actuator></mujoco>"""

    @property
    def state(self):
        return np.r_[self.data.qpos, self.data.qvel]

    def reset(self):
        mujoco.mj_resetData(self.model, self.data)
        self.data.qpos[2], self.data.qpos[7:] = 1.45 * self._leg + 0.03, self.stance
        self._queue = [self.stance] * self.delay
        return self.state

    def step(self, u):
        self._queue += [u] * round(DT / _STEP)
        while len(self._queue) > self.delay:
            self.data.ctrl[:] = self._queue.pop(0)
            mujoco.mj_step(self.model, self.data)
        return self.state

    def run(self, seconds, rng):
        """Exact states and targets of a gait of random phases and sizes, with noise on top."""
        n, times = len(self.stance) // 4, DT * np.arange(round(seconds / DT))[:, None]
        phases = np.pi * (np.array([0, 1, 1, 0]) * (rng.random() < 0.7) + rng.normal(0, 0.15, 4))
        angle = 2 * np.pi * rng.uniform(1.5, 3) * times + phases
        lift, swing = rng.uniform(0.1, 0.45) * np.sin(angle).clip(0), np.cos(angle)
        moves = [rng.normal(0, 0.08) * swing, lift + rng.uniform(-0.3, 0.3) * swing, -2 * lift]
        noise = rng.normal(0, 0.1, (len(times), 4 * n))[np.arange(len(times)) // 3]
        actions = self.stance + np.stack(moves[-n:], axis=2).reshape(len(times), -1) + noise
        return np.array([self.reset(), *map(self.step, actions)]), actions

    def noisy(self, states, rng):
        n, (place, turn, joint, *speeds) = len(self.stance), _NOISE.values()
        sizes = np.repeat([place, 0, joint, *speeds], [3, 4, n, 3, 3, n])
        states = states + rng.normal(0, sizes, states.shape)
        states[:, 3:7] = quaternions.turned(states[:, 3:7], rng.normal(0, turn, (len(states), 3)))
        return states

    def log(self, seconds, rng):
        states, actions = zip(*(self.run(4, rng) for _ in range(round(seconds / 4))), strict=True)
        states = [self.noisy(x, rng) for x in states]
        return neuroenvs.Trajectories.from_arrays(states, actions, DT, free_base=True)

    def drift(self, twin, rng, runs=10):
        """The distances of the base from the truth after 0.5 s, from noisy readings of new runs."""
        misses, ahead, memory = [], round(0.5 / DT), twin.spec.space.past // twin.spec.actions
        for x, u in (self.run(4, rng) for _ in range(runs)):
            for t in range(10, len(u) - ahead, ahead):
                start = np.r_[self.noisy(x[t : t + 1], rng)[0], u[t - memory : t][::-1].ravel()]
                misses.append(twin.rollout(start, u[t : t + ahead])[-1, :3] - x[t + ahead, :3])
        return np.linalg.norm(misses, axis=1)

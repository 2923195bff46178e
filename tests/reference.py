"""Independent references, which the tests and the benchmarks share."""

import mujoco
import mujoco.rollout
import numpy as np

from neuroenvs.data.trajectories import Trajectories


class MujocoChain:
    """A `Pendulum`'s links in MuJoCo, optionally with joint springs, air drag and wind.

    MuJoCo's joint angles are relative; `step` takes and gives absolute ones.
    """

    def __init__(self, pendulum, substeps=10, stiffness=0.0, density=0.0, viscosity=0.0, wind=0.0):
        n = len(pendulum.mass)
        bodies = "".join(
            f'<body pos="0 0 {-pendulum.length[i - 1] if i else 0}">'
            f'<joint name="j{i}" axis="0 -1 0" stiffness="{stiffness}"/>'
            f'<inertial pos="0 0 {-pendulum.com[i]}" mass="{pendulum.mass[i]}" '
            f'diaginertia="{inertia} {inertia} {inertia / 50}"/>'
            for i in range(n)
            for inertia in [max(pendulum.inertia[i], 1e-12)]
        )
        # A tendon measures what each motor and damper acts on: a joint, or a link's absolute angle.
        tendons = "".join(
            f'<fixed name="t{i}" damping="{pendulum.damping[i]}">'
            + "".join(
                f'<joint joint="j{k}" coef="1"/>'
                for k in range(i if pendulum.coupling == "joint" else 0, i + 1)
            )
            + "</fixed>"
            for i in range(n)
        )
        motors = "".join(f'<motor tendon="t{i}"/>' for i in range(n))
        self.model = mujoco.MjModel.from_xml_string(
            f'<mujoco><option timestep="{pendulum.dt / substeps}" integrator="RK4" '
            f'gravity="0 0 {-pendulum.gravity}" density="{density}" viscosity="{viscosity}" '
            f'wind="{wind} 0 0"><flag contact="disable" constraint="disable"/></option>'
            f"<worldbody>{bodies}{'</body>' * n}</worldbody>"
            f"<tendon>{tendons}</tendon><actuator>{motors}</actuator></mujoco>"
        )
        self.data = mujoco.MjData(self.model)
        self.links, self.substeps, self.dt = n, substeps, pendulum.dt

    def step(self, x, u):
        relative = np.diff(x.reshape(len(x), 2, -1), prepend=0).reshape(len(x), -1)
        starts = np.column_stack([np.zeros(len(x)), relative])
        controls = np.repeat(u[:, None], self.substeps, axis=1)
        ends = mujoco.rollout.rollout(self.model, self.data, starts, controls)[0][:, -1, 1:]
        return ends.reshape(len(x), 2, -1).cumsum(axis=2).reshape(len(x), -1)

    def sample(self, samples, seed):
        """One-step episodes over the ranges of the standard test set."""
        rng = np.random.default_rng(seed)
        x = rng.uniform(-2 * np.pi, 2 * np.pi, (samples, 2 * self.links))
        u = rng.uniform(-10, 10, (samples, self.links))
        states = np.stack([x, self.step(x, u)], axis=1)
        return Trajectories.from_arrays(states, u[:, None], self.dt, range(self.links))

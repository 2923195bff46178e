"""Random mechanisms in MuJoCo, and logs of them under a feedback controller."""

from dataclasses import dataclass

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from neuroenvs import Trajectories

KINDS = ("arm", "leg", "crane", "rotary", "branched")
DT, SUBSTEPS = 0.01, 5
_SIZES = {"arm": (3, 7), "leg": (2, 4), "crane": (2, 5), "rotary": (2, 3), "branched": (3, 7)}


@dataclass
class Robot:
    """`upright` ones stand on their base. An action is a torque over its entry of `gains`."""

    xml: str
    upright: bool
    gains: np.ndarray

    def __post_init__(self):
        self.model = mujoco.MjModel.from_xml_string(self.xml)
        self.driven, data = np.arange(self.model.nu), mujoco.MjData(self.model)
        pushes = []
        for data.ctrl[:] in np.eye(self.model.nu):
            mujoco.mj_forward(self.model, data)
            pushes.append(data.qfrc_actuator[self.driven])
        self.unmixer = np.linalg.inv(pushes)
        self.hinges = np.flatnonzero(self.model.jnt_type == mujoco.mjtJoint.mjJNT_HINGE).tolist()

    def rollout(self, start, actions):
        """The true states (T + 1, 2n)."""
        data, states = mujoco.MjData(self.model), [start]
        data.qpos[:], data.qvel[:] = np.split(start, 2)
        for action in actions:
            data.ctrl[:] = action * self.gains
            mujoco.mj_step(self.model, data, SUBSTEPS)
            states.append(np.r_[data.qpos, data.qvel])
        return np.array(states)

    def run(self, seconds, seed):
        """The true states, the measured ones and the actions, as a controller follows sines."""
        model, data, rng = self.model, mujoco.MjData(self.model), np.random.default_rng(seed)
        n, driven, t = model.nv, self.driven, DT * np.arange(round(seconds / DT))
        rates, phases = 2 * np.pi * rng.uniform(0.05, 0.9, (5, n)), rng.uniform(0, 7, (5, n))
        sizes = np.where(np.isin(np.arange(n), self.hinges), 0.45, 0.12) / np.sqrt(1 + rates / 3)
        ramp = np.minimum(t, 1)[:, None]
        wanted = ramp * (sizes * np.sin(rates * t[:, None, None] + phases)).sum(axis=1)
        speeds, noise = np.gradient(wanted, DT, axis=0), np.repeat([3e-4, 1e-2], n)
        states, measured, actions, force = [], [], [], np.zeros(n)
        for step in range(len(t) + 1):
            states.append(np.r_[data.qpos, data.qvel])
            measured.append(states[-1] + noise * rng.normal(size=2 * n))
            if step == len(t):
                break
            q, v = np.split(measured[-1], 2)
            mujoco.mj_forward(model, data)
            pull = np.zeros(n)
            pull[driven] = (100 * (wanted[step] - q) + 16 * (speeds[step] - v))[driven]
            mujoco.mj_mulM(model, data, force, pull)
            share = 1.0 if len(driven) == n else 0.3
            data.ctrl[:] = (share * force + 0.9 * data.qfrc_bias * (len(driven) == n))[driven]
            data.ctrl[:] += (
                (len(driven) < n) * data.qfrc_bias[driven] * (model.jnt_type[driven] == 2)
            )
            data.ctrl[:] = data.ctrl @ self.unmixer
            actions.append(data.ctrl / self.gains)
            mujoco.mj_step(model, data, SUBSTEPS)
        return np.array(states), np.array(measured), np.array(actions)

    def log(self, seconds=60, seed=0, angles=None):
        """Noisy data. By default it says which joints are hinges."""
        _, measured, actions = self.run(seconds, seed)
        return Trajectories.from_arrays(
            measured, actions, DT, self.hinges if angles is None else angles
        )

    def drift(self, twin, seed=1, motors=1.0):
        """The RMS position error after 0.5 s on a fresh run, over the RMS motion in that time."""
        (states, _, actions), n = self.run(15, seed), self.model.nv
        firsts = np.arange(100, len(actions) - 50, 30)
        held = motors * actions[firsts[:, None] + np.arange(50)]
        ends = np.array([self.rollout(states[i], u)[-1] for i, u in zip(firsts, held, strict=True)])
        misses = twin.rollout(states[firsts], held)[:, -1, :n] - ends[:, :n]
        return np.linalg.norm(misses) / np.linalg.norm((ends - states[firsts])[:, :n])


def _numbers(values):
    return " ".join(f"{value:.17g}" for value in np.ravel(values))


def coupled_wrist(seed, joints=None, on_motors=None):
    """An arm whose last motor turns with two joints. A third of them have a differential.

    Its actions are the motors' torques, or else those that they give the joints.
    """
    rng = np.random.default_rng([seed, len(KINDS)])
    n = joints or int(rng.integers(4, 7))
    arm, on_motors = robot("arm", seed, n), rng.random() < 0.7 if on_motors is None else on_motors
    spec, model = mujoco.MjSpec.from_string(arm.xml), arm.model
    ratio = rng.choice([1.0, -1.0, rng.uniform(0.4, 0.9)])
    for i, gears in [(n - 1, (ratio, 1)), (n - 2, (1, -ratio))][: 1 + (rng.random() < 1 / 3)]:
        damping, armature = model.dof_damping[n - 1], model.dof_armature[n - 1]
        tendon = spec.add_tendon(name=f"shaft{i}", armature=3 * armature, frictionloss=damping)
        tendon.damping[0] = 2 * damping
        for joint, gear in zip((n - 2, n - 1), gears, strict=True):
            tendon.wrap_joint(f"j{joint}", gear)
        if on_motors:
            spec.actuators[i].trntype = mujoco.mjtTrn.mjTRN_TENDON
            spec.actuators[i].target = tendon.name
    spec.compile()
    return Robot(spec.to_xml(), arm.upright, arm.gains)


def robot(kind, seed, joints=None, currents=False, dry=None):
    """A mechanism of one of the `KINDS`. Half have right angles, and a third dry friction."""
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    n = joints or int(rng.integers(_SIZES[kind][0], _SIZES[kind][1] + 1))
    upright, square = kind == "arm" and rng.random() < 0.4, rng.random() < 0.5
    dry = rng.random() < 1 / 3 if dry is None else dry
    x, y, z = np.eye(3)
    parents, slides, driven = list(range(-1, n - 1)), 0, n
    axes = [[x, y, z][k] for k in np.cumsum(rng.choice([0, 1, 1, 2, 2], n)) % 3]
    if kind == "crane":
        slides = driven = max(1, n - 2)
        axes = [x, y, z][:slides] + [y, x][: n - slides]
    elif kind == "rotary":
        axes, driven = [z] + [x] * (n - 1), 1
    elif kind == "branched":
        split = int(rng.integers(2, n))
        parents[split] = int(rng.integers(0, split - 1))
    if not square and kind not in ("crane", "rotary"):
        axes = [axis + 0.4 * rng.normal(size=3) for axis in axes]

    def link(i):
        scale, way = 0.8**i, z if upright else -z
        length = rng.uniform(0.2, 0.45) * scale**0.5 * (2 if kind == "crane" else 1)
        end = length * (x if (kind, i) == ("rotary", 0) else way) * (i >= slides)
        end = end + (0 if square else 0.04 * rng.normal(size=3))
        end = end * (not (kind == "crane" and i == slides and i < n - 1))
        mass, radii = rng.uniform(1, 4) * scale**2, length * rng.uniform(0.1, 0.3, 3)
        moments = mass * (np.sum(radii**2) - radii**2)
        size = mass * (1 if i < slides else length**2)
        loss = size * (rng.uniform(0.2, 1.5) if i < driven else 0.05)
        joint = (
            f'<joint name="j{i}" type="{"slide" if i < slides else "hinge"}" '
            f'axis="{_numbers(axes[i])}" damping="{loss}" armature="{0.1 * size * (i < driven)}" '
            f'frictionloss="{0.5 * loss * dry * (i < driven)}"/>'
        )
        centre = rng.uniform(0.3, 0.7) * end + 0.02 * rng.normal(size=3)
        turn = Rotation.random(random_state=rng).as_quat(scalar_first=True)
        inertial = (
            f'<inertial pos="{_numbers(centre)}" quat="{_numbers(turn)}" mass="{mass}" '
            f'diaginertia="{_numbers(moments)}"/>'
        )
        children = [k for k in range(n) if parents[k] == i]
        places = (end + 0.15 * rank * y for rank in range(len(children)))
        inside = "".join(
            f'<body name="b{k}" pos="{_numbers(place)}">{link(k)}</body>'
            for k, place in zip(children, places, strict=True)
        )
        return joint + inertial + inside

    motors = "".join(f'<motor joint="j{i}"/>' for i in range(driven))
    xml = (
        f'<mujoco><option timestep="{DT / SUBSTEPS}" integrator="RK4"/><worldbody>'
        f'<body name="b0">{link(0)}</body></worldbody><actuator>{motors}</actuator></mujoco>'
    )
    return Robot(xml, upright, np.exp(rng.uniform(-1.5, 1.5, driven) * currents))

"""Tosses of random convex bodies in MuJoCo, drops of a ball, and the measures of their twins."""

from dataclasses import dataclass

import mujoco
import mujoco.rollout
import numpy as np
import pandas as pd
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from neuroenvs import Trajectories

DT, SUBSTEPS = 0.008, 8
_WORLD = """
<mujoco>
  <option timestep="{step}" integrator="implicitfast" cone="elliptic" impratio="10"/>
  <default><geom friction="{friction} 0 0" solref="{softness} 1"/></default>
  <asset><mesh name="hull" vertex="{vertices}"/></asset>
  <worldbody>
    <geom type="plane" size="9 9 1" pos="0 0 {ground}"/>
    <body><freejoint/><geom type="mesh" mesh="hull"/></body>
  </worldbody>
</mujoco>"""


@dataclass(frozen=True)
class Solid:
    """Its vertices are not centred on its centre of mass, nor its axes principal."""

    vertices: np.ndarray
    friction: float
    softness: float = 0.005
    ground: float = 0.0

    @classmethod
    def random(cls, rng):
        ways = rng.normal(size=(rng.integers(8, 15), 3))
        points = ways / np.linalg.norm(ways, axis=1, keepdims=True) * rng.uniform(0.6, 1, 3)
        points = (points + rng.uniform(-0.15, 0.15, 3)) * rng.uniform(0.05, 0.12)
        constants = rng.uniform([0.15, 0.004, -0.5], [0.6, 0.02, 0.8])
        return cls(points[ConvexHull(points).vertices], *constants)

    @property
    def size(self):
        """Its greatest width."""
        return np.linalg.norm(self.vertices[:, None] - self.vertices, axis=2).max()

    def model(self, step=DT / SUBSTEPS):
        vertices = " ".join(map(str, self.vertices.ravel()))
        return mujoco.MjModel.from_xml_string(
            _WORLD.format(**vars(self) | {"vertices": vertices, "step": step})
        )

    def starts(self, count, rng):
        places = rng.uniform([-1, -1, 1], [1, 1, 2], (count, 3)) * self.size + [0, 0, self.ground]
        turns = Rotation.random(count, rng).as_quat(scalar_first=True)
        return np.hstack([places, turns, rng.normal(0, [0.8, 0.8, 0.4, 5, 5, 5], (count, 6))])

    def tosses(self, count, rng, steps=120):
        states = simulated(self.model(), self.starts(count, rng), steps, SUBSTEPS)
        return Trajectories.from_arrays(states, None, DT, free_base=True)

    def shape_error(self, twin):
        """The Hausdorff distance from the twin's hull, over the size."""
        ways = Rotation.random(4000, 0).apply([0, 0, 1])
        learned = (ways @ twin.body.shape[0].T).max(axis=1) + twin.body["radii"][0]
        return np.abs(learned - (ways @ self.vertices.T).max(axis=1)).max() / self.size


def simulated(model, starts, steps, substeps):
    """MuJoCo's states (B, steps + 1, ·) from the starts on."""
    first = np.insert(starts, 0, 0.0, axis=1)
    later = mujoco.rollout.rollout(model, mujoco.MjData(model), first, nstep=steps * substeps)[0]
    return np.concatenate([starts[:, None], later[:, substeps - 1 :: substeps, 1:]], axis=1)


def toss_errors(predicted, recorded):
    """The mean distance, angle in degrees and error of each joint in degrees, over a toss."""
    turns = (Rotation.from_quat(x[:, 3:7], scalar_first=True) for x in (predicted, recorded))
    joints = np.angle(np.exp(1j * (predicted - recorded)[:, 7 : recorded.shape[1] // 2 + 1]))
    angles = np.column_stack([(next(turns).inv() * next(turns)).magnitude(), np.abs(joints)])
    distances = np.linalg.norm((predicted - recorded)[:, :3], axis=1)
    return np.append(distances.mean(), np.degrees(angles).mean(axis=0))


def drops(rng, noise=0.01):
    """A camera's table of two drops of a ball, with its gravity, floor and restitution.

    The unit is anything from metres to pixels, the height may point down, and frames are missing.
    """
    unit = rng.choice([-1, 1]) * 10 ** rng.uniform(0, 3)
    floor, e, rate = rng.uniform(-1, 1), rng.uniform(0.55, 0.92), rng.choice([30, 60, 120, 240])
    tables = []
    for run, height in enumerate(rng.uniform(0.5, 2, 2)):
        t = np.arange(0, rng.uniform(2, 4), 1 / rate)
        speeds = np.sqrt(2 * 9.81 * height) * e ** np.arange(200)
        takeoffs = np.append(0, np.cumsum(2 * speeds / 9.81))[:-1] - speeds[0] / 9.81
        k = np.searchsorted(takeoffs, t, side="right") - 1
        z = np.maximum(speeds[k] * (t - takeoffs[k]) - 9.81 / 2 * (t - takeoffs[k]) ** 2, 0)
        z = unit * (floor + z + rng.normal(0, noise * height, len(t)))
        tables.append(pd.DataFrame({"run": run, "t": t, "z": z})[rng.random(len(t)) > 0.05])
    return pd.concat(tables), (-9.81 * unit, floor * unit, e)


def ball_constants(twin, scale):
    """A twin's gravity, floor and restitution, as a drop from `scale` above the floor shows."""
    gravity = twin.step([scale, 0], [])[1] / twin.dt
    z, v = twin.rollout([scale, 0], np.zeros((20_000, 0))).T
    energy = v**2 / 2 - gravity * (z - z[-1])
    return gravity, z[-1], np.sqrt(energy[np.argmax(v * gravity < 0)] / energy[0])

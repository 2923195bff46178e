import json

import mujoco
import numpy as np
import pytest

from neuroenvs.envs.assembly import physics
from neuroenvs.envs.survey import survey
from neuroenvs.physics.arm import _LINKS, _TOOL, Arm
from tests.cases import dynamics


def in_mujoco(arm):
    spec = mujoco.MjSpec()
    spec.option.timestep, spec.option.gravity = arm.dt / 40, [0, 0, -arm.gravity]
    spec.option.integrator, body = mujoco.mjtIntegrator.mjINT_RK4, spec.worldbody
    for link in _LINKS:
        body = body.add_body(pos=link.offset)
        body.add_joint(axis=link.axis, armature=link.rotor, damping=link.viscous)
        box = {"type": mujoco.mjtGeom.mjGEOM_BOX, "size": np.sqrt(3) * np.array(link.radii)}
        body.add_geom(pos=link.centre, mass=link.mass, contype=0, **box)
    body.add_geom(pos=_TOOL, mass=arm.payload, size=[1e-4, 0, 0], contype=0)
    return spec.compile()


@pytest.mark.parametrize("arm", [Arm.build(), Arm.build(payload=2, gravity=3.7, dt=0.05)])
def test_agrees_with_mujoco(arm):
    rng, model = np.random.default_rng(0), in_mujoco(arm)
    data, start = mujoco.MjData(model), rng.uniform(-3, 3, 12)
    torques = rng.uniform(-1, 1, (25, 6)) * [40, 70, 25, 6, 5, 2.5]
    data.qpos[:], data.qvel[:] = np.split(start, 2)
    for data.qfrc_applied[:] in torques:
        mujoco.mj_step(model, data, 40)
    np.testing.assert_allclose(arm.rollout(start, torques)[-1], [*data.qpos, *data.qvel], atol=1e-5)


def test_its_physics_makes_it_again_through_json():
    arm = dynamics("TrueArm-v0", payload=np.float32(1.5), dt=0.01)
    assert dynamics("TrueArm-v0", **json.loads(json.dumps(physics(arm)))) == arm != Arm.build()


def test_survey_stays_at_a_real_arms_speeds():
    speeds = np.abs(np.concatenate(survey("Arm", {}).states)[:, 6:]).max(axis=0)
    assert 4 < speeds.min() < speeds.max() < 10

import mujoco
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from neuroenvs import Spec
from neuroenvs.spaces import StateSpace

BODY = '<body><freejoint/><geom size="1"/><body><joint/><geom size="1"/></body></body>'


def test_parts_cover_the_state_in_order():
    space, x = StateSpace(2, others=1, past=4, latent=1), np.arange(10)
    parts = space.positions, space.velocities, space.bare, space.past_actions
    assert [x[part].tolist() for part in parts] == [[0, 1], [2, 3], [*range(5)], [5, 6, 7, 8]]
    assert space.complete(np.ones(5), np.array([2, 3])).tolist() == [1] * 5 + [2, 3, 2, 3, 0]
    assert (Spec(8, 2, 0.1, coordinates=2).space, Spec(3, 1, 0.1).bare) == (
        StateSpace(2, past=4),
        3,
    )


def test_only_the_named_angles_go_the_shorter_way():
    step = StateSpace(2).difference(np.full(4, 6.0), np.zeros(4), wrapped=[1])
    np.testing.assert_allclose(step, [6, 6 - 2 * np.pi, 6, 6])


@given(st.integers(0, 10**6))
def test_free_base_moves_as_in_mujoco(seed):
    model = mujoco.MjModel.from_xml_string(f"<mujoco><worldbody>{BODY}</worldbody></mujoco>")
    space, rng = StateSpace(7, free_base=True), np.random.default_rng(seed)
    x, step = rng.normal(size=space.size), rng.uniform(-1, 1, 14)
    x[3:7] /= np.linalg.norm(x[3:7])
    moved, positions = space.retract(x, step), x[space.positions].copy()
    mujoco.mj_integratePos(model, positions, step[:7], 1.0)
    np.testing.assert_allclose(moved[space.positions], positions, atol=1e-12)
    np.testing.assert_allclose(space.difference(moved, x), step, atol=1e-12)

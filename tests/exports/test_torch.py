import copy
import io

import numpy as np
import pytest
import torch
from torch.func import hessian, jacfwd, jacrev, vmap
from torch.fx.experimental.proxy_tensor import make_fx

import neuroenvs
from tests.cases import FORMATS, dynamics
from tests.exports.conftest import MODELS

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit")


@pytest.mark.parametrize("jacobian", [jacrev, jacfwd])
def test_mapped_jacobians_are_those_of_the_kernel(point, jacobian):
    model, x, u = point
    found = vmap(jacobian(neuroenvs.as_torch(model), (0, 1)))(torch.tensor(x), torch.tensor(u))
    exact = model.differentiate(x, u)[:, : x.shape[1]]
    np.testing.assert_allclose(torch.cat(found, dim=2), exact, atol=1e-9)


def test_every_kind_of_hessian_is_the_slope_of_the_jacobian(point):
    model, states, actions = point
    step, n = neuroenvs.as_torch(model), model.spec.states
    # Just before the hardest impact or the sharpest turn.
    apart = (np.diff(states[:, : model.spec.pairs + 1]) > 1e-3).all(axis=1) | (model.spec.pairs < 2)
    if not apart.any():
        pytest.skip("balls that rest against each other are at a kink")
    row = (np.abs(model.step(states, actions) - states).max(axis=1) * apart).argmax()
    x, u, shifts = states[row], actions[row], 1e-6 * np.eye(n)
    near = (model.differentiate(x + sign * shifts, np.tile(u, (n, 1))) for sign in (1, -1))
    up, down = (slopes[:, :n, :n].sum(axis=1) for slopes in near)
    rest = np.eye(n)[3] if model.spec.free_base else np.zeros(n) + (model.spec.signals == 2)

    def total(x):
        return step(x, torch.tensor(u)).sum()

    for second in (
        hessian(total),
        jacrev(jacrev(total)),
        jacfwd(jacfwd(total)),
        jacrev(jacfwd(total)),
        lambda x: torch.autograd.functional.hessian(total, x),
    ):
        np.testing.assert_allclose(second(torch.tensor(x)), (up - down) / 2e-6, 1e-3, 1e-4)
        assert second(torch.tensor(rest)).isfinite().all()


# Tracing these takes many seconds, and NeuroArm and the other networks run the same code.
SHORT = [name for name in MODELS if name not in ("TrueArm", "neural")]
short = pytest.mark.parametrize("point", [MODELS[k] for k in SHORT], ids=SHORT, indirect=True)


@short
def test_traces_hold_at_other_states(point):
    model, x, u = point
    step, after = neuroenvs.as_torch(model), model.step(x, u)
    inputs = torch.tensor(x), torch.tensor(u)
    saved = io.BytesIO()
    torch.jit.save(torch.jit.trace(step, tuple(a[:2] for a in inputs), check_trace=False), saved)
    traces = [torch.jit.load(io.BytesIO(saved.getvalue()))]
    if model.spec.coordinates < 3:  # It is slow.
        traces.append(make_fx(step)(*(0 * a for a in inputs)))
    for traced in traces:
        with torch.jit.optimized_execution(False):
            miss = traced(*inputs).numpy() - after
        assert np.linalg.norm(miss) < 1e-4 * np.linalg.norm(after - x)


@short
def test_copies_and_other_devices_and_types(point):
    model, x, u = point
    step = neuroenvs.as_torch(model)
    step(*(inputs := (torch.tensor(x), torch.tensor(u))))
    np.testing.assert_allclose(copy.deepcopy(step).float()(*inputs), model.step(x, u), atol=1e-2)
    assert neuroenvs.as_torch(model, "meta")(*(a.to("meta") for a in inputs)).shape == x.shape


def test_papers_baseline_and_a_users_own_dynamics():
    class Cube(neuroenvs.Dynamics):
        spec = neuroenvs.Spec(states=1, actions=0, dt=1.0)

        def simulate(self, starts, actions, out):
            out[:, 0] = starts**3

    x = torch.tensor([2.0], dtype=torch.float64)
    assert hessian(neuroenvs.as_torch(Cube()))(x, x[:0]).item() == pytest.approx(12, rel=1e-4)
    twin = neuroenvs.load(FORMATS / "1" / "cd-lagrange.safetensors")
    np.testing.assert_allclose(neuroenvs.as_torch(twin)(x.repeat(2), x), twin.step([2, 2], [2]))


def test_bad_arguments_are_named():
    step = neuroenvs.as_torch(dynamics("NeuroPendulum-v0"))
    with pytest.raises(TypeError, match="must be tensors"):
        step(torch.zeros(6), np.zeros(3))
    with pytest.raises(ValueError, match="shapes"):
        step(torch.zeros(5), torch.zeros(3))


def test_it_compiles_as_one_graph_with_its_gradients(point):
    model, x, u = point
    torch.compiler.reset()
    step = torch.compile(neuroenvs.as_torch(model), backend="aot_eager", fullgraph=True)
    after = step(state := torch.tensor(x, requires_grad=True), torch.tensor(u))
    np.testing.assert_allclose(after.detach(), model.step(x, u), atol=1e-9)
    after.sum().backward()
    n = x.shape[1]
    np.testing.assert_allclose(state.grad, model.differentiate(x, u)[:, :n, :n].sum(1), atol=1e-8)


@pytest.mark.parametrize(
    ("system", "change"),
    [("TruePendulum-v0", {"mass": 2}), ("TrueCradle-v0", {"restitution": 0.5})],
)
def test_it_steps_with_the_values_that_it_has_loaded(system, change):
    usual, other = dynamics(system), dynamics(system, **change)
    x, u = np.zeros((1, usual.spec.states)), np.ones((1, usual.spec.actions))
    x[0, usual.spec.coordinates] = 1
    step = neuroenvs.as_torch(usual)
    step.load_state_dict(neuroenvs.as_torch(other).state_dict())
    assert np.abs(usual.step(x, u) - other.step(x, u)).max() > 1e-3
    inputs = torch.tensor(x), torch.tensor(u)
    for module in (step, copy.deepcopy(step), torch.jit.trace(step, inputs, check_trace=False)):
        np.testing.assert_allclose(module(*inputs), other.step(x, u), atol=1e-5)


def test_the_state_of_other_equations_is_refused():
    step = neuroenvs.as_torch(dynamics("TruePendulum-v0"))
    other = neuroenvs.as_torch(dynamics("TruePendulum-v0", coupling="joint"))
    with pytest.raises(RuntimeError, match="other equations"):
        step.load_state_dict(other.state_dict())


def test_an_equations_digest_is_the_same_in_any_process(point):
    assert " at 0x" not in repr(point[0].equation)

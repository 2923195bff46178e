import casadi
import numpy as np
import pytest

import neuroenvs
from tests import plants
from tests.cases import dynamics


def test_agrees_with_step_and_has_finite_second_derivatives_or_is_refused(point):
    model, x, u = point
    if model.spec.pairs and "tolerance" in model.values:
        with pytest.raises(ValueError, match=r"no CasADi form.*contacts"):
            neuroenvs.as_casadi(model)
        return
    step, after = neuroenvs.as_casadi(model), model.step(x, u)
    assert np.linalg.norm(step(x.T, u.T).full().T - after) < 1e-4 * np.linalg.norm(after - x)
    state = casadi.MX.sym("x", model.spec.states)
    curvature = casadi.hessian(casadi.sumsqr(step(state, u[0])), state)[0]
    assert casadi.Function("curvature", [state], [curvature])(0 * x[0]).is_regular()


def test_ipopt_plans_with_an_exact_hessian_and_the_truth_follows():
    step, problem = neuroenvs.as_casadi(dynamics("NeuroPendulum-v0")), casadi.Opti()
    x, u, target = problem.variable(6, 21), problem.variable(3, 20), [0.5, 0.3, 0.1, 0, 0, 0]
    problem.subject_to([x[:, 0] == 0, x[:, 1:] == step(x[:, :-1], u), x[:, -1] == target])
    problem.minimize(casadi.sumsqr(u))
    problem.solver("ipopt", {"print_time": False}, {"print_level": 0, "sb": "yes"})
    end = dynamics("TruePendulum-v0").rollout(np.zeros(6), problem.solve().value(u).T)[-1]
    np.testing.assert_allclose(end, target, atol=1e-3)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="substeps"):
        neuroenvs.as_casadi(dynamics("NeuroPendulum-v0"), substeps=0)
    with pytest.raises(TypeError, match="must be a Dynamics"):
        neuroenvs.as_casadi("twin.safetensors")


def test_twin_of_a_noisy_log_with_dry_friction_agrees_with_its_step():
    step = plants.ode(lambda q, v, u: (v, 10 * u - 30 * q - 3 * np.tanh(30 * v)), substeps=20)
    plant = plants.Plant(step, 2, 1, np.ones(1), steps=300, noise=0.01)
    data = plant.data(np.random.default_rng(0))
    twin, (x, u, _) = neuroenvs.fit(data, progress=False), data.transitions()
    after = twin.step(x := twin.spec.complete(x, u), u)
    miss = neuroenvs.as_casadi(twin)(x.T, u.T).full().T - after
    assert np.linalg.norm(miss) < 1e-4 * np.linalg.norm(after - x)

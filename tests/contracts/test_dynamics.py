"""What every `Dynamics` promises."""

import copy

import numpy as np
import pytest
import torch

import neuroenvs


@pytest.fixture
def point(case):
    """A model, with full states and actions from an episode."""
    env = case.make()
    model, (x, u, _) = env.unwrapped.dynamics, neuroenvs.collect(env, 60).transitions()
    return model, model.spec.complete(x, u), u


def test_any_batch_shape_gives_the_same_rows(point):
    model, x, u = point
    rows = np.array([model.step(a.tolist(), b.tolist()) for a, b in zip(x, u, strict=True)])
    np.testing.assert_array_equal(
        model.step(x.reshape(3, 20, -1), u.reshape(3, 20, -1)), rows.reshape(3, 20, -1)
    )
    assert model.step(x[0], u).shape == x.shape
    assert model.step(x[:0], u[:0]).shape == x[:0].shape
    assert model.step(x.astype(np.float32), u.astype(np.float32)).dtype == np.float64


def test_it_says_what_it_is_made_of(case):
    assert case.make().unwrapped.dynamics.contents


def test_rollout_is_repeated_steps(point):
    model, x, u = point
    states = model.rollout(x[0], u)
    np.testing.assert_array_equal(states[0], x[0])
    np.testing.assert_allclose(states[1:], model.step(states[:-1], u), atol=1e-12)


def test_linearize_matches_finite_differences(point):
    model, x, u = point
    exact, space = np.concatenate(model.linearize(x, u), axis=2), model.spec.space
    nudges = np.split(1e-6 * np.eye(exact.shape[2])[:, None], [exact.shape[1]], axis=2)
    ends = (model.step(space.retract(x, k * nudges[0]), u + k * nudges[1]) for k in (1, -1))
    errors = np.abs(exact - np.moveaxis(space.difference(*ends), 0, 2) / 2e-6).max(axis=(1, 2))
    # Differences straddle the kink where balls rest against each other.
    apart = (
        np.diff(x[:, :2]).ravel() > 1e-4
        if model.spec.pairs and model.spec.coordinates > 1 and not space.free_base
        else slice(None)
    )
    # Friction's impulses are iterated only to a tolerance, which differences magnify.
    assert errors[apart].max() < (0.05 * np.abs(exact).max() if space.free_base else 1e-3)


def test_torch_gives_the_same_values_and_gradients(point):
    model, x, u = point
    inputs = [torch.tensor(a, requires_grad=True) for a in (x, u)]
    after = neuroenvs.as_torch(model)(*inputs)
    np.testing.assert_allclose(after.detach(), model.step(x, u), atol=1e-7)
    slopes = model.differentiate(x, u)[:, : x.shape[1]].sum(axis=1)
    np.testing.assert_allclose(np.hstack(torch.autograd.grad(after.sum(), inputs)), slopes, 0, 1e-3)
    assert neuroenvs.as_torch(model)(*(a.float() for a in inputs)).dtype == torch.float32


def test_bad_arguments_are_named(point):
    model, x, u = point
    with pytest.raises(ValueError, match="x must be finite"):
        model.step(x * np.nan, u)
    with pytest.raises(ValueError, match="u must have shape"):
        model.linearize(x, np.hstack([u, u]))
    with pytest.raises(ValueError, match="x0 must have shape"):
        model.rollout(x[0, :1], u)
    with pytest.raises(ValueError, match="batch shapes"):
        model.step(x[:2], u[:3])


def test_derivatives_by_the_parameters_match_finite_differences(point):
    model, x, u = point
    chosen = np.linspace(0, len(model.vector) - 1, 7).astype(int)
    exact = model.sensitivities(x[:1], u[None, :30], x.shape[1] + u.shape[1] + chosen)[0]
    for k, slopes in zip(chosen, np.moveaxis(exact, 2, 0), strict=True):
        runs = []
        for nudge in (1e-7, -1e-7):
            other = copy.copy(model)
            vars(other)["vector"] = model.vector + nudge * (np.arange(len(model.vector)) == k)
            runs.append(other.outputs(x[:1], u[None, :30])[0])
        np.testing.assert_allclose(slopes, (runs[0] - runs[1]) / 2e-7, rtol=1e-3, atol=1e-3)

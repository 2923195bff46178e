"""Linear ARX, and SysIdentPy's polynomial NARX, for one input and one output.

Each takes the settings whose free run is best on held-out training data.
"""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.signal import lfilter, lfiltic

from benchmarks.measures import Simulator, free_run_rmse
from neuroenvs import Trajectories
from neuroenvs.arrays import Array

HELD_OUT = 0.3
SEARCHED_STEPS = 8000
"""The most training steps that the search uses. The chosen settings are then fitted to all."""


def arx(y: Array, u: Array, poles: int, zeros: int, runs: Array | None = None) -> Simulator:
    """Least squares for y[t] from the outputs and inputs before t in its run, and a constant."""
    lags = max(poles, zeros)
    past_y, past_u = (sliding_window_view(v[:-1], lags)[:, ::-1] for v in (y, u))
    regressors = np.column_stack([past_y[:, :poles], past_u[:, :zeros], np.ones(len(past_y))])
    rows = slice(None) if runs is None else runs[lags:] == runs[:-lags]
    a, b, offset = np.split(np.linalg.lstsq(regressors[rows], y[lags:][rows])[0], [poles, -1])
    denominator = np.append(1, -a)

    def simulate(history: Array, inputs: Array) -> Array:
        forcing = lfilter(b, 1, inputs)[len(history) - 1 : -1] + offset
        return lfilter([1], denominator, forcing, zi=lfiltic([1], denominator, history[::-1]))[0]

    return simulate


def narx(y: Array, u: Array, degree: int, lags: int, terms: int) -> Simulator:
    """A polynomial whose terms are chosen by forward regression with orthogonal least squares."""
    from sysidentpy.basis_function import Polynomial
    from sysidentpy.model_structure_selection import FROLS
    from sysidentpy.parameter_estimation import LeastSquares

    model = FROLS(
        ylag=lags,
        xlag=lags,
        order_selection=False,
        n_terms=terms,
        estimator=LeastSquares(),
        basis_function=Polynomial(degree),
    ).fit(X=u[:, None], y=y[:, None])

    def simulate(history: Array, inputs: Array) -> Array:
        first = len(history) - model.max_lag
        return model.predict(X=inputs[first:, None], y=history[first:, None])[model.max_lag :, 0]

    return simulate


def grid(**choices: tuple[int, ...]) -> list[dict[str, int]]:
    return [dict(zip(choices, c, strict=True)) for c in itertools.product(*choices.values())]


ORDERS = (1, 2, 3, 4, 6, 8, 12, 20)
PEERS: dict[str, tuple[Callable[..., Simulator], list[dict[str, int]]]] = {
    "ARX": (arx, grid(poles=ORDERS, zeros=ORDERS, feedthrough=(0, 1))),
    "SysIdentPy": (
        narx,
        grid(degree=(2, 3), lags=(2,), terms=(5, 8, 14), feedthrough=(0, 1))
        + grid(degree=(2, 3), lags=(4, 7), terms=(10, 20, 40), feedthrough=(0, 1))
        + grid(degree=(2,), lags=(12,), terms=(20, 40), feedthrough=(0, 1))
        + grid(degree=(3,), lags=(7,), terms=(60,), feedthrough=(0, 1)),
    ),
}
"""How each is fitted, and the settings to try. With feedthrough, y[t] also depends on u[t]."""


def fitted(
    fit: Callable[..., Simulator], data: Trajectories, feedthrough: int, **settings: Any
) -> Simulator:
    """A peer that is fitted to the standardised signals of one episode."""
    y, u = data.states[0][:, 0], data.actions[0]

    def inputs(actions: Array) -> Array:
        """One for each row of the output. The last row has none on record, so one is repeated."""
        rows = np.pad(actions[feedthrough:, 0], (0, 1 + feedthrough), "edge")
        return (rows - u.mean()) / u.std()

    scaled = fit((y - y.mean()) / y.std(), inputs(u), **settings)

    def simulate(history: Array, actions: Array) -> Array:
        return y.mean() + y.std() * scaled((history - y.mean()) / y.std(), inputs(actions))

    return simulate


def tuned(peer: str, data: Trajectories) -> Simulator:
    """A peer with its best settings, fitted to the longest episode, as SysIdentPy takes only one.

    Settings whose final fit diverges on that episode give way to the next best.
    """
    fit, candidates = PEERS[peer]
    episode, steps = max(enumerate(map(len, data.actions)), key=lambda pair: pair[1])
    end = min(steps, SEARCHED_STEPS)
    middle = round((1 - HELD_OUT) * end)
    training, held_out, whole = (
        data.stretches([(episode, *span)]) for span in ((0, middle), (middle, end), (0, steps))
    )
    candidates = sorted(
        candidates, key=lambda settings: free_run_rmse(fitted(fit, training, **settings), held_out)
    )
    for settings in candidates:
        simulate = fitted(fit, whole, **settings)
        if free_run_rmse(simulate, whole) < whole.states[0][:, 0].std():
            return simulate
    raise ValueError(f"no settings give {peer} a free run that beats the mean of its training data")

"""Programs that run any equation over arrays of states.

Symbols: B rows, T steps, n states, m actions, k signals, C directions of differentiation.
"""

from dataclasses import replace

from neuroenvs.symbolic.equation import Equation, Layout, unpack
from neuroenvs.symbolic.graph import clip
from neuroenvs.symbolic.program import Program


def simulate(
    code: Program, equation: Equation, layout: Layout, feedback: bool, slews: bool = False
) -> None:
    """(parameters, starts (B, n), actions (B, T, m), out (B, T, n + k)).

    With `feedback`, nominal states (T, n), gains (T, m, n) and bounds (2, T, m) follow. Then
    gains[t] (x − nominal[t]) is added to each action, which is overwritten with the bounded sum.
    If it `slews`, the largest changes (m,) from step to step come last, and a nominal state ends
    with the action before it, which the gains act on too.
    """
    n, m, size = equation.spec.states, equation.spec.actions, equation.spec.outputs
    p, starts = unpack(code.argument("P"), layout), code.argument("B", n)
    actions, out = code.argument("B", "T", m), code.argument("B", "T", size)
    if feedback:
        nominal, gains = code.argument("T", n + slews * m), code.argument("T", m, n + slews * m)
        bounds = code.argument(2, "T", m)
    if slews:
        rates, last = code.argument(m), code.array(m)
    x, u = code.array(size), code.array(m)
    for batch in code.batches(starts.shape[0]):
        for row in batch:
            x[:n] = starts[row]
        if slews:
            last.value = nominal[0, n:]
        for t in code.range(actions.shape[1]):
            for row in batch:
                u.value = actions[row, t]
            for j in code.range(m if feedback else 0):
                change = code.sum(n, lambda i: gains[t, j, i] * (x[i] - nominal[t, i]))  # noqa: B023
                wanted = u[j] + change
                if slews:
                    wanted += gains[t, j, n:].T @ (last.value - nominal[t, n:])
                    wanted = clip(wanted, last[j] - rates[j], last[j] + rates[j])
                u[j] = clip(wanted, bounds[0, t, j], bounds[1, t, j])
            if slews:
                last.value = u.value
            equation.advance(code, x, u, p)
            for row in batch:
                out[row, t] = x.value
                if feedback:
                    actions[row, t] = u.value


def differentiate(code: Program, equation: Equation, layout: Layout, by_parameters: bool) -> None:
    """(parameters, starts, actions, directions (C, order), out (B, T, n + k, C)).

    Each lane carries one derivative of one rollout. A direction counts through the start, an
    offset to all the actions, and then the parameters if the kernel is `by_parameters`.
    """
    n, m, size = equation.spec.states, equation.spec.actions, equation.spec.outputs
    vector, starts = code.argument("P"), code.argument("B", n)
    actions, directions = code.argument("B", "T", m), code.argument("C", code.order)
    out, count = code.argument("B", "T", size, "C"), directions.shape[0]
    p = unpack(replace(vector, seed=n + m) if by_parameters else vector, layout)
    code.controls_tangents = not by_parameters
    x, start, u = code.array(size), code.array(n, plain=True), code.array(m, plain=True)
    # Lanes that branch together must be of one row, so each row fills whole batches.
    each = (
        divmod(count + (code.width - 1), code.width)[0] * code.width if equation.branches else count
    )
    for batch in code.batches(starts.shape[0] * each):
        for item in batch:
            row, place = divmod(item, each)
            start.value = starts[row]
            code.directions.value = directions[code.least(place, count - 1)]
        x[:n] = replace(start, seed=0).value
        for t in code.range(actions.shape[1]):
            for item in batch:
                u.value = actions[divmod(item, each)[0], t]
            equation.advance(code, x, replace(u, seed=n), p)
            for item in batch:
                row, place = divmod(item, each)
                out[row, t, :, code.least(place, count - 1)] = x.tangent(2**code.order - 1).value

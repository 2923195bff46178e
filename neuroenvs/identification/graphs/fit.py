"""The order of the stages that fit given equations."""

from dataclasses import replace
from functools import partial

import numpy as np

from neuroenvs.arrays import Array, thinned
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.data.windows import Windows
from neuroenvs.identification.attachments.elements import Offer, add_elements, with_best_delays
from neuroenvs.identification.attachments.forces import add_forces
from neuroenvs.identification.forecasts import (
    FINAL_FORECASTS,
    forecast_score,
    forecasts,
    on_forecasts,
)
from neuroenvs.identification.graphs.hidden import Hidden
from neuroenvs.identification.job import Draft, Job
from neuroenvs.identification.refinement import (
    COARSEST_TOLERANCE,
    LONGEST_WINDOW,
    WINDOW_LENGTHS,
    precise,
    refine,
    with_noise,
)
from neuroenvs.identification.unknowns import ParameterShooting
from neuroenvs.models.bodies.graph import GraphBody
from neuroenvs.models.element import element_kinds
from neuroenvs.spaces import Spec
from neuroenvs.twins.system import DELAY, NETWORK, is_mechanical
from neuroenvs.twins.twin import Twin

_LENGTHS = (*WINDOW_LENGTHS, LONGEST_WINDOW)
_STEPS = 6000  # That are refined on.
_FILTERED = 30_000  # Forecasts times the square of the state's size, which a filter's work goes by.
_WIDE = 3.0  # The factor on the deviations of hidden values, while the parameters are far off.
_LONG_ALLOWANCE = 1.15  # Longer windows are preferred within this factor on the error.
_REST_ALLOWANCE = 1.2  # And so are runs that begin at rest.
_MISSED = 0.03  # The share of the motion past which forecasts are fitted too,
_ROUGH = 128, 4, 5  # with these in the place of `FINAL_FORECASTS`.


def spec_for(body: GraphBody, spec: Spec, data: Trajectories) -> Spec:
    """That of the data, as these equations see it."""
    names = data.origin.states or spec.bare
    if spec.free_base:
        raise ValueError("a System takes plain entries: read a free body's columns as outputs=")
    if len(body.actions) != spec.actions:
        raise ValueError(
            f"the system has the actions {[*body.actions]}, and the data has {spec.actions}"
        )
    mechanical = spec.bare <= len(body.states) and is_mechanical(body, spec.coordinates)
    if spec.bare > len(body.states) or (data.origin.derived_velocities and not mechanical):
        raise ValueError(
            f"the data's entries ({names}) must be the first of the system's states "
            f"{[*body.states]}: positions and then their rates. For measurements that have no "
            "rate among the states, read the log with outputs= in place of positions"
        )
    return replace(spec, coordinates=spec.coordinates * mechanical)


def fit_system(job: Job) -> Draft:
    """The user's own equations."""
    assert job.system
    return fit_body(job, job.system)


def fit_body(job: Job, body: GraphBody, conclusive: bool = False) -> Draft:
    """Multiple shooting on ever longer windows, or forecasts where those miss much."""
    best, length = _lengthened(job, first := _first(job, body))
    if forecasts(job, best, job.training).unexplained > _MISSED and not best.levels:
        job.progress.stage(f"fitting {job.horizon}-step forecasts")
        # Under feedback, long windows lead to a sluggish model, which the given values avoid.
        starts = [best, *[replace(first, card=best.card)] * (not body.name)]
        others = [_on_forecasts(job, start, job.training, *_ROUGH) for start in starts]
        other = min(best, *others, key=partial(forecast_score, job))
        best, length = other, length * (other is best)

    def grow() -> Draft:
        return replace(_grown(job, best, length), conclusive=conclusive)

    draft = _drafted(job, best, length)
    return replace(draft, grow=grow if body.offered else None, conclusive=conclusive)


def _shoot(job: Job, twin: Twin, windows: Windows) -> ParameterShooting:
    return ParameterShooting.of(twin, windows, job.measured).searched()


def _first(job: Job, body: GraphBody) -> Twin[GraphBody]:
    """With the given values, wide priors, and a guess at what is hidden."""
    n, count = job.spec.bare, body.latent(job.spec)
    body = body.changed(centre=np.zeros(n), width=np.ones(n), guess=np.ones((count, n + 2)))
    spec = replace(job.spec, states=n + count, latent=count)
    hidden = Hidden(Twin(spec, body, tolerance=COARSEST_TOLERANCE), job.training)
    rows, actions = hidden.forced()
    own, scales = np.split(hidden.scales(rows, actions), [count])
    free = [c.low is None or c.low != c.high for c in body.constants]
    deviations = np.maximum(np.abs(body["parameters"]), scales) * free
    least = _WIDE * np.maximum(own, rows[:, n:].std(axis=0))
    least[count - len(body.varying) :] += deviations[body.varying]
    twin = hidden.regressed(rows, least)
    job.progress.best = twin = replace(twin, body=twin.body.changed(deviations=deviations))
    return twin


def _lengthened(job: Job, twin: Twin[GraphBody]) -> tuple[Twin[GraphBody], int]:
    """The best forecaster, with the length of its windows."""
    best, least, lost = None, np.inf, 0
    vague = twin.spec.latent or job.data.origin.derived_velocities  # Few steps then say nothing.
    for length in _LENGTHS[bool(vague) :]:
        job.progress.stage(f"fitting {length}-step predictions")
        windows = Windows.of(job.training, length).at_most(_STEPS)
        found = refine(job, _shoot(job, twin, windows))
        twin = with_noise(job, partial(_shoot, job), _regauged(job, found))
        if (error := forecast_score(job, twin)) < _LONG_ALLOWANCE * least or best is None:
            best, least, job.progress.best = (twin, length), min(least, error), twin
        elif length > job.horizon or (lost := lost + 1) > 1:
            break
        twin = _widened(best[0])
        drifts = twin.body.name and length >= job.horizon  # No vehicle holds its course for long.
        if found.exact or windows.length < length or drifts:
            break
    assert best
    return best


def _on_forecasts(
    job: Job, twin: Twin[GraphBody], data: Trajectories, count: int, turns: int, iterations: int
) -> Twin[GraphBody]:
    count = min(count, _FILTERED // twin.spec.states**2)
    for _ in range(turns if not twin.body.name else 2):
        twin = on_forecasts(job, twin, data, count, iterations)
    return twin


def _widened(twin: Twin[GraphBody]) -> Twin[GraphBody]:
    places = twin.places["guess"][:, -1]
    return twin.with_vector(places, _WIDE * twin.vector[places])


def _regauged(job: Job, found: ParameterShooting) -> Twin[GraphBody]:
    """The twin whose guess at its hidden values suits those that were found."""
    hidden, rows = _hidden_rows(job, found)
    return hidden.regressed(rows) if hidden.count and len(rows) else found.twin


def _hidden_rows(job: Job, found: ParameterShooting) -> tuple[Hidden, Array]:
    states = found.runner.states(found.starts, found.windows.held)[found.windows.valid]
    hidden = Hidden(found.twin, job.gapped[0].whole)
    return hidden, hidden.plain(thinned(states[np.isfinite(states).all(axis=1)], _STEPS))


def _from_rest(job: Job, found: ParameterShooting) -> Twin[GraphBody] | None:
    """The twin that is fitted to runs which begin at rest at their levels, unless they do not."""
    (hidden, rows), places = _hidden_rows(job, found), job.gapped[0].places
    places = sorted([*places, *((e, 0, 1) for e in range(len(hidden.data.states)))])
    windows = replace(job.gapped[0], places=places).windows(LONGEST_WINDOW)
    firsts = np.array([x[0] for x in hidden.data.states])
    windows = windows[(windows.states[:, :1] == firsts).all(axis=2).any(axis=1)].at_most(4 * _STEPS)

    def runs(twin: Twin[GraphBody]) -> ParameterShooting:
        starts, pinned = windows.starts(twin.spec), np.ones(len(windows), bool)
        return ParameterShooting(
            twin, windows, starts[:, twin.spec.space.unknown], job.measured, pinned=pinned
        )

    if not (len(windows) and len(rows)):
        return None
    twin = hidden.resting(rows)
    held = twin.places["deviations"][twin.body.varying]  # Rest alone decides the levels.
    resting = refine(job, runs(twin.with_vector(held, 0.0)))
    if resting.error > _REST_ALLOWANCE * runs(hidden.regressed(rows)).error:
        return None
    return Hidden(resting.twin.with_vector(held, twin.vector[held]), hidden.data).resting(rows)


def _drafted(job: Job, twin: Twin[GraphBody], length: int) -> Draft:
    """A `length` of 0 stands for forecasts."""
    noisy = partial(with_noise, job, partial(_shoot, job))

    def finish() -> Twin[GraphBody]:
        job.progress.stage("refining on all the data")
        if not length:
            return precise(job, _on_forecasts(job, noisy(twin), job.data, *FINAL_FORECASTS))
        windows = Windows.of(job.data, length).at_most(2 * _STEPS)
        found = refine(job, _shoot(job, _widened(twin), windows))
        return precise(
            job, noisy((twin.levels and _from_rest(job, found)) or _regauged(job, found))
        )

    return Draft(noisy(twin), finish=finish)


def _grown(job: Job, twin: Twin[GraphBody], length: int) -> Draft:
    """With those of the offered parts that help."""
    offered, shoot = twin.body.offered, partial(_shoot, job)
    if kinds := [kind for kind in element_kinds() if kind.kind in offered]:
        twin = add_elements(job, shoot, twin, kinds, Offer())
    if DELAY in offered:
        job.progress.stage("looking for a delay")
        windows = Windows.of(job.training, min(length or job.horizon, _LENGTHS[2])).at_most(_STEPS)
        twin = with_best_delays(job, refine(job, shoot(twin, windows))).twin
    if NETWORK in offered:
        twin = add_forces(job, shoot, twin, length or job.horizon, ())
    return _drafted(job, twin, length)

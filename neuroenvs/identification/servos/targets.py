"""Which actions of a log are targets that a joint follows, and how it follows them."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.signal import correlate

from neuroenvs.arrays import Array, explained
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.data.windows import MEMORY
from neuroenvs.models.bodies.walker import Walker
from neuroenvs.spaces import BASE, QUATERNION, Spec

_LAGS = (0, 2, 4, 8, 16, 32)  # Steps by which a joint may trail its target.
_ROWS = 20_000
_MISMATCHES = 0.6, 0.5  # Of a target's spread, by which a position or a velocity may miss it.
_UNITS, _OTHER_MISMATCH = (np.pi / 180, 180 / np.pi, 1e-3, 1e3), 0.25
_NAMED = re.compile(r"target|goal|set_?point|desired|\bref", re.IGNORECASE)
_FORCES = re.compile(r"torque|tau|current|force|effort|volt|thrust|throttle", re.IGNORECASE)
_CORRELATION = 0.7  # For a target in any unit.
_FORETOLD = 0.45  # The most of an action's spread that is left if its joint foretells it.
_SAG = 0.3, 1.3  # The share of its target's motion that a weak or a lively servo may make.
_SMOOTHING = 1.5  # Steps.
_RATES, _LIMITS = (np.inf, *np.geomspace(1.3, 0.55, 10)), (1.0, 0.97, 0.9, 0.8, 0.65, 0.5)
"""Tried as shares of a joint's top speed, and as quantiles of its error."""
_PENALTY = 1.02  # The factor on the residual with each of those.


class Target(NamedTuple):
    """An `entry` of the bare state follows scale * an `action` + offset."""

    action: int
    entry: int
    scale: float = 1.0
    offset: float = 0.0


class Response(NamedTuple):
    """A first guess at how it does so. `errors` has what acts in each step of each run."""

    delay: int
    max_rate: float
    limit: float
    errors: list[Array]


def targets(
    data: Trajectories, spec: Spec, any_unit: bool = False, by_name: bool = True
) -> list[Target]:
    """At most one for each action and for each joint.

    A spring or a damper follows a force too. So a target must be in its joint's unit or a usual
    other one and not lead it as a force does, or else be known `by_name`. It must not have a
    force's name, and most actions must be targets. `any_unit` lifts all that.
    """
    if not spec.coordinates or data.origin.planar_base:
        return []
    if spec.free_base:
        n, entries = spec.coordinates - BASE, np.r_[spec.space.positions, spec.space.velocities]
        own = np.delete(entries, np.r_[: BASE + 1, BASE + 1 + n : 2 * BASE + 1 + n]).tolist()
        joints = replace(data, states=[x[:, own] for x in data.states])
        inner = targets(joints, Spec(2 * n, spec.actions, spec.dt, n), any_unit, by_name)
        return [target._replace(entry=own[target.entry]) for target in inner]
    found: list[Target] = []
    for _, target in sorted(_followed(data, any_unit, by_name)):
        joint = target.entry % spec.coordinates
        if all(t.action != target.action and t.entry % spec.coordinates != joint for t in found):
            found.append(target)
    return sorted(found) if any_unit or 2 * len(found) > spec.actions else []


def _followed(data: Trajectories, any_unit: bool, by_name: bool) -> Iterator[tuple[float, Target]]:
    """Each pair that may be one, at each lag, after its mismatch."""
    names = [*map(str, data.origin.actions or [""] * data.actions[0].shape[1])]
    possible = [any_unit or not _FORCES.search(name) for name in names]
    for lag in _LAGS:
        if not (rows := _paired(data, lag)):
            return
        x, u = rows
        for j, i in np.argwhere(np.outer(np.ptp(u, axis=0) * possible, np.ptp(x, axis=0))).tolist():
            if abs(correlation := np.corrcoef(u[:, j], x[:, i])[0, 1]) < _CORRELATION:
                continue
            stated = any_unit or (by_name and _NAMED.search(names[j]))
            for scale in (1.0, *_UNITS):
                mismatch = np.sqrt(np.mean((x[:, i] / scale - u[:, j]) ** 2)) / u[:, j].std()
                most = _MISMATCHES[2 * i // x.shape[1]] if scale == 1 else _OTHER_MISMATCH
                if mismatch < most and (stated or not _is_force(data, j, i)):
                    yield mismatch, Target(j, i, scale)
            if stated:
                yield 2 - abs(correlation), _calibrated(j, i, u[:, j], x[:, i], correlation)


def _is_force(data: Trajectories, action: int, entry: int) -> bool:
    """Whether a match is only that of a swing with the force that drives it, at some lag.

    Any force matches the velocity a quarter of a period later. Feedback against the position
    matches that half a period later, and feedback of the velocity matches it at once.
    """
    x, u = _paired(data, 0)
    in_phase = np.corrcoef(x[:, entry], u[:, action])[0, 1]
    if 2 * entry < x.shape[1]:
        return bool(in_phase < 0)
    return bool(in_phase < _CORRELATION or _is_foretold(data, action, entry))


def foretold(data: Trajectories, spec: Spec) -> set[int]:
    """The targets that feedback could have given as well, as it could a single sine."""
    found = [] if spec.free_base else targets(data, spec, any_unit=True)
    return {each.action for each in found if _is_foretold(data, each.action, each.entry)}


def _is_foretold(data: Trajectories, action: int, entry: int) -> bool:
    """A stiff servo's state shows its present target, but as a rule not where that goes next."""
    n, u = data.states[0].shape[1] // 2, _paired(data, 0)[1][:, action]
    u = u - u.mean()
    quarter = int(np.argmax(correlate(u, u)[len(u) - 1 :] < 0))  # Of the action's period.
    for ahead in (0, quarter, 3 * quarter):
        if not (rows := _paired(data, -ahead)):
            return False
        joint, later = rows[0][:, [entry % n, n + entry % n]], rows[1][:, action]
        if np.std(later - explained(joint, later)) > _FORETOLD * later.std():
            return False
    return True


def _paired(data: Trajectories, lag: int) -> tuple[Array, ...]:
    """The states that many steps after each action, and those, unless most have no such state."""
    late, early = max(lag, 0), max(-lag, 0)
    pairs = zip(data.states, data.actions, strict=True)
    runs = [
        (x[1 + late : len(x) - early], u[early : len(u) - late])
        for x, u in pairs
        if len(u) > abs(lag)
    ]
    if sum(len(u) for _, u in runs) < data.steps / 2:
        return ()
    return tuple(np.concatenate(each)[:_ROWS] for each in zip(*runs, strict=True))


def _calibrated(action: int, entry: int, u: Array, x: Array, correlation: float) -> Target:
    """In a usual unit if one is plausible, and otherwise by the spreads and the means."""
    scale = np.sign(correlation) * x.std() / u.std()
    for unit in (1.0, *_UNITS):
        if _SAG[0] < scale / unit < _SAG[1] and abs(np.mean(x / unit - u)) < u.std():
            return Target(action, entry, unit)
    return Target(action, entry, scale, float(np.mean(x - scale * u)))


def walker_targets(walker: Walker) -> list[Target]:
    """Those of its motors that damp, as fitted. A leg may sag too far to be seen to follow."""
    gains, bias, stiffness = (walker[name] for name in ("gains", "bias", "stiffness"))
    return [
        Target(j, QUATERNION.stop + i, gains[i] / stiffness[i], bias[i] / stiffness[i])
        for i, j in enumerate(walker.motors)
        if j >= 0 and gains[i] * stiffness[i] * walker["damping"][i]
    ]


def idle_law(found: list[Target], spec: Spec) -> Array | None:
    """The matrix that gives [bare state, 1] the targets which hold the joints, if there are any."""
    law = np.zeros((spec.bare + 1, spec.actions))
    for action, entry, scale, offset in found:
        law[[entry, -1], action] = np.array([entry < spec.space.positions.stop, -offset]) / scale
    return law if law.any() else None


def response(data: Trajectories, target: Target, coordinates: int) -> Response:
    """The delay and the limits by which the error best explains the joint's acceleration."""
    joint, dt = target.entry % coordinates, data.dt

    def smooth(runs: list[Array]) -> Array:
        return np.concatenate([gaussian_filter1d(run, _SMOOTHING) for run in runs])

    q, v, own = (
        [(x[1:, i] + x[:-1, i]) / 2 for x in data.states]
        for i in (joint, coordinates + joint, target.entry)
    )
    a = smooth([np.diff(x[:, coordinates + joint]) / dt for x in data.states])
    laws = (smooth(v), np.tanh(10 * smooth(v) / smooth(v).std()), np.ones(len(a)))
    basis = np.linalg.qr(np.column_stack([*laws, np.sin(smooth(q)), np.cos(smooth(q))]))[0]
    a -= basis @ (basis.T @ a)
    top = float(np.quantile(np.abs(smooth(v) if target.entry == joint else a), 0.99))
    wanted = [target.scale * u[:, target.action] + target.offset for u in data.actions]
    best, least = None, np.inf
    for rate in top * np.array(_RATES):
        setpoints = [_slewed(u, y[0], rate * dt) for u, y in zip(wanted, own, strict=True)]
        late = [
            [np.r_[r[:1].repeat(k), r][: len(r)] - y for r, y in zip(setpoints, own, strict=True)]
            for k in range(MEMORY + 1)
        ]
        for share in _LIMITS:
            tried = []
            for delay, errors in enumerate(late):
                limit = float(np.quantile(np.abs(np.concatenate(errors)), share))
                column = smooth(clipped := [e.clip(-limit, limit) for e in errors])
                column -= basis @ (basis.T @ column)
                gain = max(float(column @ a), 0.0) ** 2 / (column @ column + 1e-300)
                tried.append((float(a @ a - gain), Response(delay, rate, limit, clipped)))
            left, found = min(tried, key=lambda each: each[0])
            left *= 1 if share == 1 else _PENALTY
            left *= 1 if np.isinf(rate) else _PENALTY
            if left < least:
                best, least = found, left
    assert best
    return best._replace(max_rate=min(best.max_rate, top * _RATES[1]))


def _slewed(wanted: Array, first: float, most: float) -> Array:
    """The values that follow these as closely as the largest change in a step allows."""
    if np.isinf(most):
        return wanted
    return np.fromiter((first := min(max(u, first - most), first + most) for u in wanted), float)

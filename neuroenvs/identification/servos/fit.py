"""The order of the stages that fit a rigid tree with servos.

A servo's force follows its error. So the tree is first found as any other is, from a log that has
the errors in place of the targets.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from neuroenvs.arrays import spread
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.data.windows import MEMORY, Windows
from neuroenvs.identification.attachments.guesses import delayed
from neuroenvs.identification.job import Draft, Job, NoFitError
from neuroenvs.identification.refinement import refine, tracks, with_noise
from neuroenvs.identification.servos.targets import Response, Target, response, targets
from neuroenvs.identification.servos.unknowns import (
    LIMITS,
    POSES,
    ServoPrior,
    ServoShooting,
    least_rotors,
)
from neuroenvs.identification.trees.fit import first_regression, tree_twin
from neuroenvs.identification.trees.prior import Prior
from neuroenvs.identification.trees.samples import Samples, velocities_lag
from neuroenvs.identification.trees.unknowns import least_inertias, tree_places
from neuroenvs.models.actuators.servo import Servo, SpeedServo
from neuroenvs.models.bodies.tree import Tree
from neuroenvs.models.element import Element, Site
from neuroenvs.models.forces.stiction import GRIP, Stiction
from neuroenvs.twins.twin import Twin

_WINDOWS = ((128, 3000), (512, 6000))  # Lengths and steps. A servo soon forgets a wrong start.
_ITERATIONS = 16
_QUICKEST, _SLOWEST = 0.3, 1.6  # Steps of lag, past which another whole delay is tried.
_NEEDED = 1.3  # The factor by which a joint's error must grow without a limit.
_DRY = 0.05  # The least first guess at dry friction, of the motor's usual force.
_TAKEN_OVER = ("viscous", "dry", "load", "stiffness", "bias")
"""A tree's own forces, which a servo and its friction give instead."""


def fit_servos(job: Job) -> Draft:
    """A regression on the servos' errors, and then multiple shooting on ever longer windows."""
    found = targets(job.data, job.spec, any_unit=not job.optional)
    if not found:
        raise NoFitError(
            "the model 'servo' needs actions that are targets, and no joint follows any of these: "
            "for torques or currents, use the model 'tree'"
        )
    best = None
    twin, prior = _first(job, found)
    servo_prior = ServoPrior.about(job, twin, found)
    stated = np.isin(
        tree_places(twin), [p.place for p in twin.candidates if p.name in servo_prior.names]
    )
    prior = prior.without(stated)
    for length, steps in _WINDOWS:
        job.progress.stage(f"fitting {length}-step predictions")
        windows = job.gapped[1].windows(length).at_most(steps)
        current = _shoot(job, servo_prior, prior, twin, windows)
        current = refine(job, current, _ITERATIONS)
        if best and not tracks(current, best):
            break
        best = current if best else _unlimited(job, _retimed(job, current))
        job.progress.best, servo_prior = (twin := _gripping(job, best.twin)), best.servo_prior
        if best.exact or windows.length < length:
            break
    assert best
    twin, last = with_noise(job, partial(_shoot, job, servo_prior, prior), twin), best

    def finish() -> Twin[Tree]:
        job.progress.stage("refining on all the data")
        length = last.windows.length
        windows = job.gapped[0].windows(length).at_most(len(last.windows) * length * 4 // 3)
        shooting = _shoot(job, servo_prior, prior, twin, windows).without(last.insignificant())
        return refine(job, shooting, _ITERATIONS // 2).twin  # Kinks make `precise` too slow.

    return Draft(twin, finish=finish)


def _shoot(
    job: Job, servo_prior: ServoPrior, prior: Prior, twin: Twin[Tree], windows: Windows
) -> ServoShooting:
    return ServoShooting.of(
        twin, windows, job.measured, prior=prior.about(twin.body), servo_prior=servo_prior
    )


def _unlimited(job: Job, best: ServoShooting) -> ServoShooting:
    """Without each limit that its joint can do without, as a false one spoils larger motions."""
    for kind in LIMITS:
        servos = [each for each in best.twin.elements if isinstance(each, Servo)]
        names = np.array([f"{kind}[{best.twin.state_names[each.joint]}]" for each in servos])
        trial = refine(job, best.without({*names}), _ITERATIONS // 2)
        before, after = (np.sqrt((s.mask * s.errors**2).sum(axis=(0, 1))) for s in (best, trial))
        idle = (after < _NEEDED * before)[[each.joint for each in servos]]
        if idle.any():
            best = (
                trial if idle.all() else refine(job, best.without({*names[idle]}), _ITERATIONS // 2)
            )
    return best


def _retimed(job: Job, best: ServoShooting) -> ServoShooting:
    """Trade lag for whole steps of delay, while the lags suggest that and it gains."""
    for _ in range(MEMORY):
        twin, dt = best.twin, job.spec.dt
        places = [p.place for p in twin.candidates if p.kind == "time_constant"]
        lags = twin.vector[places] / dt
        steps = max(0, int(lags.min() - _SLOWEST + 1)) - int(np.median(lags) < _QUICKEST)
        other = twin.with_vector(places, (lags - steps) * dt)
        if not (steps and (later := delayed(other, twin.body.channels(twin.spec)[0], steps))):
            break
        trial = _shoot(job, best.servo_prior, best.prior, later, best.windows)
        if (trial := refine(job, trial, _ITERATIONS // 2)).error > best.error:
            break
        best = trial
    return best


def _first(job: Job, found: list[Target]) -> tuple[Twin[Tree], Prior]:
    n, m = job.spec.coordinates, job.spec.actions
    responses = {target: response(job.training, target, n) for target in found}
    errors, motors = _with_errors(job.training, responses), [-1] * n
    for target in found:
        motors[target.entry % n] = target.action
    for action in sorted(set(range(m)) - set(motors))[: motors.count(-1)]:
        motors[motors.index(-1)] = action
    samples = Samples.of(errors, bool(job.data.origin.derived_velocities or velocities_lag(errors)))
    regression = first_regression(replace(job, models=()), samples, tuple(motors))
    tree, prior = regression.tree, regression.prior
    delay = int(max(0, np.median([each.delay for each in responses.values()]) - 1))
    sizes, parts = spread(np.concatenate(job.training.states)), list[Element]()
    for target, own in responses.items():
        i = target.entry % n
        site = Site(delay * m + target.action, np.zeros(1), job.spec.dt, i, 0.0, *sizes[[i, n + i]])
        force = abs(tree["gains"][i]) * np.concatenate(own.errors).std()
        parts += [_servo(tree, site, target, own, delay)]
        parts += Stiction.guesses(site._replace(dry=max(tree["dry"][i], _DRY * force)))
    plain = np.isin(range(n), [each.joint for each in parts], invert=True)
    tree = tree.changed(**{name: plain * tree[name] for name in _TAKEN_OVER})
    twin = tree_twin(job, tree.changed(lags=np.eye(delay + 1)[delay])).with_attached(parts)
    rotor = np.maximum(tree["rotor"], least_rotors(twin))
    job.progress.best = twin = _gripping(job, twin.with_vector(twin.places["rotor"], rotor))
    taken = [prior.places[name][~plain] for name in (*_TAKEN_OVER, "widths")]
    fixed = np.isin(np.arange(len(prior.free)), np.concatenate([*taken, prior.places["lags"]]))
    return twin, prior.without(fixed).about(twin.body)


def _with_errors(data: Trajectories, responses: dict[Target, Response]) -> Trajectories:
    actions = [u.copy() for u in data.actions]
    for target, own in responses.items():
        for u, errors in zip(actions, own.errors, strict=True):
            u[:, target.action] = errors
    return replace(data, actions=actions)


def _servo(tree: Tree, site: Site, target: Target, own: Response, delay: int) -> Servo:
    (servo,) = (Servo if target.entry == site.joint else SpeedServo).guesses(site)
    loss = max(site.dt, tree["viscous"][site.joint] / abs(tree["gains"][site.joint]))
    return servo.given(
        np.concatenate(own.errors).std(),
        scale=target.scale,
        offset=target.offset,
        time_constant=max(own.delay - delay, 0.5) * site.dt,
        max_rate=own.max_rate,
        limit=own.limit,
        damping=loss / 2,
        back_emf=loss / 2,
    )


def _gripping(job: Job, twin: Twin[Tree]) -> Twin[Tree]:
    """The twin with the grip of its friction suited to the inertia that each joint has now."""
    grips = GRIP / twin.dt * least_inertias(twin, np.concatenate(job.training.states), POSES)
    return twin.with_attached(
        each.given((), **vars(each.known) | {"grip": grips[each.joint]})
        if isinstance(each, Stiction)
        else each
        for each in twin.elements
    )

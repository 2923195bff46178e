"""The order of the stages that fit a rigid tree with servos.

A servo's force follows its error. So the tree is first found as any other is, from a log that has
the errors in place of the targets.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from neuroenvs.arrays import spread, thinned
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.data.windows import MEMORY
from neuroenvs.identification.attachments.guesses import delayed
from neuroenvs.identification.forecasts import forecast_score
from neuroenvs.identification.job import Draft, Job, NoFitError
from neuroenvs.identification.refinement import COARSEST_TOLERANCE, precise, refine, with_noise
from neuroenvs.identification.servos.targets import Response, Target, response, targets
from neuroenvs.identification.servos.unknowns import POSES, Belief, ServoShooting, least_rotors
from neuroenvs.identification.trees.fit import first_regression
from neuroenvs.identification.trees.samples import Samples, velocities_lag
from neuroenvs.models.actuators.servo import Servo, SpeedServo
from neuroenvs.models.bodies.tree import Tree
from neuroenvs.models.element import Element, Site
from neuroenvs.models.forces.stiction import GRIP, Stiction
from neuroenvs.models.mechanism import mass_matrices
from neuroenvs.twins.twin import Twin

_WINDOWS = ((32, 2000), (128, 4000), (512, 6000))  # Lengths and steps.
_ITERATIONS = 15
_SLIGHT = 0.95  # A factor on the error, after which still longer windows are not tried.
_QUICKEST, _SLOWEST = 0.3, 1.6  # Steps of lag, past which another whole delay is tried.
_DRY = 0.05  # The least first guess at dry friction, of the motor's usual force.
_TAKEN_OVER = ("viscous", "dry", "load", "stiffness", "bias")
"""A tree's own forces, which a servo and its friction give instead."""


def fit_servos(job: Job) -> Draft:
    """A regression on the servos' errors, and then multiple shooting on ever longer windows."""
    found = targets(job.data, job.spec, any_unit=not job.optional)
    if not found:
        raise NoFitError(
            "the model 'servo' needs actions that are targets, and no joint follows any of these"
        )
    twin, best, least, weight = _first(job, found), None, np.inf, 0.0
    belief = Belief.about(job, twin, found)
    for length, steps in _WINDOWS:
        job.progress.stage(f"fitting {length}-step predictions")
        windows = job.gapped[1].windows(length).at_most(steps)
        shooting = belief.shooting(job, twin, windows)
        # On long windows, one that sticks too early would make all the errors seem alike.
        weight = weight or shooting.independence * job.training.steps
        shooting = refine(job, replace(shooting, weight=weight / windows.valid.sum()), _ITERATIONS)
        shooting = shooting if best else _retimed(job, belief, shooting)
        twin = with_noise(job, partial(belief.shooting, job), _gripping(job, shooting.twin))
        if (error := forecast_score(job, twin)) < least or best is None:
            best, job.progress.best = (twin, shooting.insignificant(), length, steps), twin
        if shooting.exact or windows.length < length or _SLIGHT * least < error < least:
            break
        least = min(least, error)
    assert best
    twin, idle, length, steps = best

    def finish() -> Twin[Tree]:
        job.progress.stage("refining on all the data")
        windows = job.gapped[0].windows(length).at_most(steps * 4 // 3)
        sparse = twin.with_vector([p.place for p in twin.candidates if p.name in idle], 0.0)
        shooting = belief.without(idle).shooting(job, sparse, windows)
        shooting = replace(shooting, weight=weight / windows.valid.sum())
        return precise(job, refine(job, shooting, _ITERATIONS // 2).twin)

    return Draft(twin, finish=finish)


def _retimed(job: Job, belief: Belief, best: ServoShooting) -> ServoShooting:
    """Trade lag for whole steps of delay, while the lags suggest that and it gains."""
    for _ in range(MEMORY):
        twin, dt = best.twin, job.spec.dt
        places = [p.place for p in twin.candidates if p.kind == "time_constant"]
        lags = twin.vector[places] / dt
        steps = max(0, int(lags.min() - _SLOWEST + 1)) - int(np.median(lags) < _QUICKEST)
        other = twin.with_vector(places, (lags - steps) * dt)
        if not (steps and (later := delayed(other, twin.body.channels(twin.spec)[0], steps))):
            break
        trial = replace(belief.shooting(job, later, best.windows), weight=best.weight)
        if (trial := refine(job, trial, _ITERATIONS // 2)).error > best.error:
            break
        best = trial
    return best


def _first(job: Job, found: list[Target]) -> Twin[Tree]:
    n, m = job.spec.coordinates, job.spec.actions
    responses = {target: response(job.training, target, n) for target in found}
    errors, motors = _with_errors(job.training, responses), [-1] * n
    for target in found:
        motors[target.entry % n] = target.action
    for action in sorted(set(range(m)) - set(motors))[: motors.count(-1)]:
        motors[motors.index(-1)] = action
    samples = Samples.of(errors, bool(job.data.origin.derived_velocities or velocities_lag(errors)))
    tree = first_regression(replace(job, models=()), samples, tuple(motors)).tree
    delay = int(max(0, np.median([each.delay for each in responses.values()]) - 1))
    angles = tuple(i for i in job.spec.angles if not tree.slides[i])
    spec = replace(job.spec, states=job.spec.bare + delay * m, angles=angles)
    sizes, parts = spread(np.concatenate(job.training.states)), list[Element]()
    for target, own in responses.items():
        i = target.entry % n
        site = Site(delay * m + target.action, np.zeros(1), spec.dt, i, 0.0, *sizes[[i, n + i]])
        force = abs(tree["gains"][i]) * np.concatenate(own.errors).std()
        parts += [_servo(tree, site, target, own, delay)]
        parts += Stiction.guesses(site._replace(dry=max(tree["dry"][i], _DRY * force)))
    plain = np.isin(range(n), [each.joint for each in parts], invert=True)
    tree = tree.changed(**{name: plain * tree[name] for name in _TAKEN_OVER})
    twin = Twin(spec, tree.changed(lags=np.eye(delay + 1)[delay]), tolerance=COARSEST_TOLERANCE)
    twin = twin.with_attached(parts)
    rotor = np.maximum(tree["rotor"], least_rotors(twin))
    job.progress.best = twin = _gripping(job, twin.with_vector(twin.places["rotor"], rotor))
    return twin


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
    masses = mass_matrices(twin, thinned(np.concatenate(job.training.states), POSES))
    assert masses is not None
    grips = GRIP / twin.dt / np.linalg.inv(masses).diagonal(0, 1, 2).max(axis=0)
    return twin.with_attached(
        each.given((), **vars(each.known) | {"grip": grips[each.joint]})
        if isinstance(each, Stiction)
        else each
        for each in twin.elements
    )

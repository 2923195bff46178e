"""An upright walker from the observations of a black box, with no file.

Flight gives the tree, and then the links and the motors. The other steps give the ground and the
shape. Every fit is of single steps, since a simulator's observations are exact.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product

import numpy as np
from scipy.optimize import linear_sum_assignment

from neuroenvs.arrays import Array, Integers, spread, thinned
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.identification.walkers import shape
from neuroenvs.identification.walkers.gauges import stretched
from neuroenvs.identification.walkers.search import Flight
from neuroenvs.identification.walkers.steps import Steps
from neuroenvs.identification.walkers.unknowns import WalkerShooting
from neuroenvs.models.bodies.walker import FAR, Walker
from neuroenvs.models.inertia import body
from neuroenvs.twins.twin import Twin

_FLIGHT_ROWS, _ROWS = 300, (600, 1500)
_INTEGRATORS = 4
"""That are fitted further, to show which is best. Until then the present one has the advantage."""
_FINEST_SUBSTEP, _MOST_SUBSTEPS = 0.0025, 10  # Seconds, under the midpoint rule.
_ROTOR = 3.0  # A first guess, over the inertia of the joint's own link.
_BASE_MASS = 2.0  # A first guess, over that of any other link.
# A stop is tried at some quantiles of a joint's positions, and past them by shares of their range.
_STOPS, _UNREACHED = (1.0, 0.998, 0.99, 0.97, 0.9, 0.8, 0.65, 0.5), np.array([0.1, 0.03])
_WIDTHS = (0.001, 0.003, 0.01, 0.03)  # Of the size, over which a contact's impedance may rise.
_WAYS = 16  # Directions in which a sphere is tried at a time.
_ROUGH = (0.1, 0.1, 0.03, 0.01)  # Of an entry's motion: the error to expect in each round.
_STRETCHES = (0.7, 1.0, 1.4, 2.0)  # Of a single chain.
_EARNED = 20.0  # Of the misfit for each entry of a state, which moving a sphere must gain.
_ITERATIONS = 8  # At a time, at most.


def _guessed(flight: Flight, steps: Steps, dt: float) -> Twin[Walker]:
    """Even rods of a total mass of 1 that have the flight's moments, and motors that suit them."""
    parents, n = np.array(flight.parents), len(flight.parents)
    masses = np.r_[_BASE_MASS, np.ones(n)] / (_BASE_MASS + n)
    carried, moments = masses.copy(), np.insert(flight.moments, 1, 0, axis=1)
    for i in reversed(range(n)):
        carried[parents[i] + 1] += carried[i + 1]
    rods = moments / (carried - masses / 2)[:, None]
    length = np.linalg.norm(rods[1:], axis=1).mean()
    inertias = [
        body(mass, rod / 2, mass * (rod @ rod + length**2 / 4) / 12 * np.eye(3))
        for mass, rod in zip(masses, rods, strict=True)
    ]
    # M⁻¹ is positive definite, so no other choice of motors has a larger product of effects.
    (x, after), u = steps.windows.states.swapaxes(0, 1), steps.windows.actions[:, 0]
    known = np.column_stack([u, x[:, 3 : 3 + n], x[:, -n:], np.ones(len(u))])
    changes = (after - x)[:, -n:] / dt
    effects = np.linalg.lstsq(known, changes)[0][: u.shape[1]].T
    joints, actions = linear_sum_assignment(
        -np.log(np.abs(effects) / spread(changes)[:, None] + 1e-12)
    )
    motors = np.full(n, -1)
    motors[joints] = actions
    own = np.array(inertias)[1:, 5]
    walker = Walker.of(
        parents,
        motors,
        upright=True,
        inertias=inertias,
        offsets=rods[parents + 1],
        gravity=[0, 0, -flight.gravity],
        rotor=_ROTOR * own,
        substeps=_fine_substeps(dt),
        order=2,
    )
    inertia = 1 / walker.mobilities()[0]
    gains = inertia * effects[range(n), motors] * (motors >= 0)
    walker = walker.changed(gains=gains, viscous=inertia / dt / 100, dry=np.abs(gains) / 1000)
    return Twin(walker.spec(dt, u.shape[1]), walker)


def _fine_substeps(dt: float) -> int:
    return int(min(np.ceil(dt / _FINEST_SUBSTEP - 1e-9), _MOST_SUBSTEPS))


def _integrators(walker: Walker, dt: float) -> Iterator[Walker]:
    """As a simulator with an accurate rule would step, or one with Euler's and some substeps."""
    yield walker.changed(order=2, substeps=_fine_substeps(dt))
    for count in range(1, _MOST_SUBSTEPS + 1):
        yield walker.changed(order=1, substeps=count)


def _laws(walker: Walker) -> Iterator[Walker]:
    """With other beginnings of a contact, which have no gradient if all depths are past them."""
    for first, width in product((0.01, walker["contact"][3]), _WIDTHS):
        yield walker.changed(
            contact=np.r_[walker["contact"][:2], first, walker["contact"][3], width * walker.size]
        )


def _with_stops(shooting: WalkerShooting, positions: Array) -> WalkerShooting:
    """Each stop in turn at the best of several places. One that no step needs is taken away."""
    for name, side in (("lower", -1), ("upper", 1)):
        for i, q in enumerate(side * positions.T):
            walker = shooting.twin.body
            own = np.r_[FAR, q.max() + np.ptp(q) * _UNREACHED, np.quantile(q, _STOPS)]
            places = np.tile(walker[name], (len(own), 1))
            places[:, i] = side * own
            free = shooting.with_walker(walker.changed(**{name: places[0]}))
            shooting = min(free, shooting, key=shooting.misfit)
            shooting = shooting.best_of(walker.changed(**{name: each}) for each in places[1:])
    return shooting


class Identification:
    """The fit of one black box, which goes on as its data grows. It reports each iteration."""

    def __init__(self, rng: np.random.Generator, report: Callable[[float], object]) -> None:
        self._rng, self._report = rng, report

    def in_flight(self, flights: list[Flight], data: Trajectories) -> tuple[Twin[Walker], Flight]:
        """The walker that flies as the data does. Of trees that tie, a first fit picks one."""
        rows, tried = thinned(flights[0].flying, _FLIGHT_ROWS), []
        for flight in flights:
            steps = Steps.of(data, flight.arrangement)
            twin = self._flown(_guessed(flight, steps[rows], data.dt), steps, rows, _ROUGH[:2])
            tried.append((np.median(steps[rows].checked(twin)[0]), twin, steps, flight))
        _, twin, steps, flight = min(tried, key=lambda each: each[0])
        return self._flown(twin, steps, rows, _ROUGH[2:]), flight

    def on_ground(self, twin: Twin[Walker], steps: Steps) -> Twin[Walker]:
        """The same walker with its shape, its ground and its contacts."""
        few, many = (steps[thinned(np.arange(len(steps.starts)), rows)] for rows in _ROWS)
        chain = all(parent == i - 1 for i, parent in enumerate(twin.body.parents))
        walkers = [stretched(twin.body, each) for each in _STRETCHES] if chain else [twin.body]
        tried = [self._grounded(replace(twin, body=walker), few) for walker in walkers]
        twin = min(tried, key=lambda twin: few.checked(twin)[0].mean())
        for rough in _ROUGH[1:]:
            twin = self.further(twin, many, rough)
        return twin

    def further(self, twin: Twin[Walker], steps: Steps, rough: float = _ROUGH[-1]) -> Twin[Walker]:
        """Search for all that has no gradient, and then descend."""
        shooting = _with_stops(
            steps.shooting(twin, rough), steps.starts[:, 3 : twin.spec.coordinates]
        )
        # The base comes last, or one of its spheres would stand in for a foot.
        ends = [end for end in shape.ends(twin.body) if end[0] or rough < _ROUGH[0]]
        for link, k in reversed(ends):
            shooting = self._with_sphere(shooting, link, k)
        shooting = shooting.best_of(_laws(shooting.twin.body))
        return steps.shooting(shooting.twin, rough / 3).descended(_ITERATIONS, self._report).twin

    def polished(self, twin: Twin[Walker], steps: Steps) -> Twin[Walker]:
        """With Runge-Kutta's rule in place of the midpoint's, if the original steps more like that.

        It costs four times as much, so it comes last. A policy can lean on the difference.
        """
        if twin.body["order"] != 2:
            return twin
        before, counts = steps.shooting(twin, _ROUGH[-1]), range(1, int(twin.body["substeps"]) + 1)
        others = (before.twin.body.changed(order=4, substeps=k, onset=0.5) for k in counts)
        best = min(map(before.with_walker, others), key=before.misfit).twin
        after = steps.shooting(best, _ROUGH[-1] / 2).descended(_ITERATIONS, self._report)
        return min(before, after, key=after.misfit).twin

    def _with_sphere(self, shooting: WalkerShooting, link: int, k: int) -> WalkerShooting:
        """It goes back to where `solid` has it, unless another place is clearly better."""
        walker = shooting.twin.body
        angles = 2 * np.pi * (np.arange(_WAYS) + self._rng.random()) / _WAYS
        ways = np.column_stack([np.cos(angles), 0 * angles, np.sin(angles)])
        poses = walker.poses(shooting.starts)
        usual = shape.carved(shape.solid(walker), poses, 0, 1.0)["points"][link, k]
        usual = shooting.with_walker(shape.with_sphere(walker, link, k, usual))
        best = shooting.best_of(shape.placements(walker, poses, link, k, ways))
        gain = shooting.misfit(usual) - shooting.misfit(best)
        return best if gain > _EARNED * shooting.measured.sum() else usual

    def _grounded(self, twin: Twin[Walker], steps: Steps) -> Twin[Walker]:
        walker = shape.solid(twin.body)
        walker = walker.changed(compliance=np.abs(walker.usual_compliance()))
        shooting = steps.shooting(replace(twin, body=walker), _ROUGH[0])
        grounds = shape.grounds(walker, walker.poses(steps.starts))
        twin = min(map(shooting.with_walker, grounds), key=shooting.misfit).twin
        for _ in range(2):
            twin = self.further(twin, steps, _ROUGH[0])
        return twin

    def _flown(
        self, twin: Twin[Walker], every: Steps, rows: Integers, errors: tuple[float, ...]
    ) -> Twin[Walker]:
        flying, positions = every[rows], every.starts[:, 3 : twin.spec.coordinates]
        for rough in errors:
            shooting = flying.shooting(twin, rough, False).descended(_ITERATIONS, self._report)
            shooting = flying.shooting(_with_stops(shooting, positions).twin, rough / 3, False)
            shooting = shooting.descended(_ITERATIONS, self._report)
            others = map(shooting.with_walker, _integrators(shooting.twin.body, twin.dt))
            likely = sorted((each.stepped() for each in others), key=shooting.misfit)[:_INTEGRATORS]
            raced = (each.descended(_ITERATIONS // 2, self._report) for each in likely)
            twin = min(raced, key=shooting.misfit).twin
        return twin

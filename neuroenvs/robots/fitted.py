"""What a robot file brings to a fit: its tree, its stops and its efforts."""

from dataclasses import replace

import numpy as np

from neuroenvs.arrays import Array, unbounded
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.files import PathLike
from neuroenvs.models.actuators.servo import Servo
from neuroenvs.models.bodies.tree import Tree
from neuroenvs.models.mechanism import mass_matrices
from neuroenvs.robots.columns import matched
from neuroenvs.robots.read import read_robot
from neuroenvs.robots.robot import Robot
from neuroenvs.spaces import BASE, QUATERNION, Spec
from neuroenvs.twins.card import Card
from neuroenvs.twins.twin import Twin

_HEAVIEST = 10  # Times the file's masses. No payload explains a gain that is smaller yet.


def robot_for(path: PathLike, data: Trajectories) -> tuple[Robot, Trajectories]:
    """The file's robot with a joint for each position, and the data with its hinges as angles.

    An episode that an encoder's wrap has put whole turns outside the stops is moved between them.
    """
    first, m = QUATERNION.stop * data.free_base, data.actions[0].shape[1]
    n = data.states[0].shape[1] // 2 - BASE * data.free_base
    names, whole = (
        data.origin.states and data.origin.states[first:][:n],
        read_robot(path, data.free_base),
    )
    try:
        robot, columns = matched(whole, names, data.origin.actions, n, m)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    if names and columns != sorted(columns):
        order = ",".join(names[column] for column in columns)
        raise ValueError(f"the positions must be in the order of {path}, from base to tip: {order}")
    hinges = np.flatnonzero(~np.array(robot.slides))
    stopped = hinges[np.isfinite(robot.limits[:, hinges]).all(axis=0)]
    stops, states = robot.limits[:, stopped], [x.copy() for x in data.states]
    hinges, stopped = first + hinges, first + stopped
    for x in states:
        usual = np.median(x[:, stopped], axis=0)
        turns = np.round((usual - stops.mean(axis=0)) / (2 * np.pi))
        x[:, stopped] -= 2 * np.pi * turns * (usual != usual.clip(*stops))
    data = replace(data, states=states, angles=tuple(hinges.tolist()))
    return robot, data.with_origin(assumed_angles=[])


def with_limits(card: Card, twin: Twin, robot: Robot) -> Card:
    """The card with the robot's stops, and the actions that give its efforts or its range."""
    stops, actions = unbounded(twin.spec.bare), unbounded(twin.spec.actions)
    stops[:, : len(robot)] = robot.limits
    tree = twin.tree if isinstance(twin.body, Tree) else robot
    # The motion only fixes a gain over the masses, which a fit may have made lighter.
    lighter = max(1.0, _inertia(robot) / _inertia(tree))
    for i, j in enumerate(tree.motors):
        if j >= 0 and card.idle is not None and card.idle[i, j]:  # No effort limits a target.
            ends = robot.commands[:, i].clip(*robot.limits[:, i])
            actions[:, j] = np.sort(card.idle[i, j] * ends + card.idle[-1, j])
        elif j >= 0 and not any(isinstance(e, Servo) and e.joint == i for e in twin.elements):
            gains = robot["gains"][i], tree["gains"][i] * tree["lags"].sum()
            own = _action_limits(robot.efforts[:, i], *gains, lighter, card.action_range[:, j])
            actions[:, j] = actions[:, j].clip(*own)
    return replace(card, stops=stops, action_limits=actions)


def _inertia(tree: Tree) -> float:
    """The trace of its mass matrix at q = 0."""
    n, motors = len(tree), (-1,) * len(tree)
    twin = Twin(
        Spec(2 * n, 0, 1.0, n), replace(tree, motors=motors).changed(lags=[1.0]), tolerance=1.0
    )
    masses = mass_matrices(twin, np.zeros((1, 2 * n)))
    assert masses is not None
    return float(np.trace(masses[0]))


def _action_limits(
    efforts: Array, stated: float, learned: float, lighter: float, seen: Array
) -> Array:
    """The narrower of the limits by the file's gain and by the learned one.

    The file's is dropped where both the fit and the log show that the action has a smaller unit.
    """
    by_file, by_fit = (np.sort(efforts / (gain or stated)) for gain in (stated, learned))
    smaller_unit = abs(learned) < abs(stated) / _HEAVIEST and (seen != seen.clip(*by_file)).any()
    return by_fit / lighter if smaller_unit else by_fit.clip(*by_file)

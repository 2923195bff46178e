"""Which of a robot's joints each column of the data belongs to."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from itertools import product

from neuroenvs.models.bodies.tree import MOST_JOINTS
from neuroenvs.robots.robot import Robot

_MOST_LISTED = 40


def matched(
    robot: Robot,
    position_names: Sequence[str] | None,
    action_names: Sequence[str] | None,
    n: int,
    m: int,
) -> tuple[Robot, list[int]]:
    """The robot for n positions and m actions, and the position column of each of its joints.

    Columns are matched by name if each holds another joint's name, and the other joints are locked.
    Otherwise they are matched by order, unless their names contradict that. The `motors` are the
    data's actions, or all −1 if neither their names nor their number settles them.
    """
    if n > MOST_JOINTS:
        raise ValueError(f"the data has {n} positions, and a twin may have {MOST_JOINTS} joints")
    names, joints = position_names or [], [*robot.names, *robot.welded]
    named = _joints_named(joints, names)
    if _settled(named, n) and max(named) >= len(robot):
        raise ValueError(
            f"{names[named.index(max(named))]!r} names the joint {joints[max(named)]!r}, and a "
            "twin has only hinges and slides on a fixed base"
        )
    if not _settled(named, n):
        if n != len(robot):
            raise ValueError(
                f"the data has {n} positions, and the robot has {len(robot)} joints: name each "
                f"column after one of {_listed(robot.names)}"
            )
        _check_order(robot.names, names, named := list(range(n)))
    _check_closures(robot, named)
    if locked := [name for i, name in enumerate(joints) if i not in named]:
        warnings.warn(f"no column names {_listed(locked)}: locked at zero", stacklevel=2)
    kept, columns = robot.selected(sorted(named)), [named.index(i) for i in sorted(named)]
    driven = _joints_named(joints, action_names or [])
    if idle := [(k, i) for k, i in enumerate(driven) if i >= 0 and i not in named]:
        raise ValueError(
            f"the action {(action_names or [])[idle[0][0]]!r} drives {joints[idle[0][1]]!r}, which "
            "no position names: add that position, or leave the action out"
        )
    return replace(kept, motors=_motors(kept, columns, action_names or [], m)), columns


def _check_closures(robot: Robot, named: list[int]) -> None:
    """A finger that only follows a named joint can be locked. Any other loop has to stand still."""
    carrying = set[int]()
    for i in named:
        while i >= 0:
            carrying.add(i)
            i = robot.parents[i]
    for element, joints, follows in robot.closures:
        members = {i for i, name in enumerate(robot.names) if name in joints}
        if not members & set(named):
            continue
        if not follows or len(members & carrying) > 1:
            raise ValueError(
                f"{element} closes a loop through {_listed(sorted(joints))}, and a twin is a "
                "tree: name none of those joints, or remove it from the file"
            )
        warnings.warn(f"{element} is left out, so what follows stands still", stacklevel=3)


def _motors(robot: Robot, columns: list[int], names: Sequence[str], m: int) -> tuple[int, ...]:
    driven = _joints_named(robot.names, names)
    if not _settled(driven, m):
        motorised = [i for i, motor in enumerate(robot.motors) if motor >= 0]
        driven = sorted(motorised, key=robot.motors.__getitem__)
        if driven == motorised:  # Actions that follow the joints do so in the data's order.
            driven.sort(key=columns.__getitem__)
        if len(driven) == m and columns == sorted(columns):
            _check_order(robot.names, names, driven)
    return tuple(
        driven.index(i) if i in driven and len(driven) == m else -1 for i in range(len(robot))
    )


def _check_order(joints: Sequence[str], columns: Sequence[str], places: list[int]) -> None:
    """Refuse to take the columns for the joints at these places, if their names say otherwise."""
    cure = f"name each column after one of {_listed(joints)}, or give them in that order"
    own, others = _distinctive(columns), _distinctive(joints)
    for k, (column, i) in enumerate(zip(columns, _joints_named(joints, columns), strict=True)):
        short = [word for word in own[k] if len(word) > 1 and not word.isdigit()]
        hinted = [
            j
            for j, words in enumerate(others)
            if any(word.startswith(start) for word in words for start in short)
        ]
        if (meant := [i] if i >= 0 else hinted) and places[k] not in meant:
            raise ValueError(
                f"by their order, {column!r} would be the joint {joints[places[k]]!r}, and by its "
                f"name it is {joints[meant[0]]!r}: {cure}"
            )
    echoes = [[j for j, words in enumerate(others) if _echo(words, mine)] for mine in own]
    if sorted(echoes) == [[j] for j in sorted(places)] and echoes != [[j] for j in places]:
        raise ValueError(f"the names {_listed(columns)} suggest another order of joints: {cure}")
    digits = [[int(word) for word in words if word.isdigit()] for words in own]
    numbers = [each[0] for each in digits if len(each) == 1]
    if len(numbers) == len(columns) and numbers != sorted(numbers):
        raise ValueError(f"the columns {_listed(columns)} are not in their numbers' order: {cure}")


def _echo(first: list[str], second: list[str]) -> bool:
    """Whether a word of one name begins or ends a word of the other: "hip" and "qhip"."""
    pairs = (sorted(pair, key=len) for pair in product(first, second) if pair[0].isalpha())
    return any(long.startswith(short) or long.endswith(short) for short, long in pairs)


def _settled(joints: list[int], count: int) -> bool:
    return len(set(joints) - {-1}) == len(joints) == count


def _joints_named(joints: Sequence[str], columns: Sequence[str]) -> list[int]:
    """For each column, the joint with the longest name in it, or −1 for none or a tie.

    A name counts whole, or else without the words that all joints share, such as "joint".
    """
    short = [[] if "".join(words).isdigit() else words for words in _distinctive(joints)]
    forms = [[_phrase(words) for words in names] for names in (map(_words, joints), short)]
    found = []
    for column in (_phrase(_words(name)) for name in columns):
        for spelled in forms:
            lengths = [len(name) * (name in column) for name in spelled]
            if longest := [i for i, length in enumerate(lengths) if 1 < length == max(lengths)]:
                break
        found.append(longest[0] if len(longest) == 1 else -1)
    return found


def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name)).casefold()
    return re.findall(r"[^\W\d_]+|\d+", spaced)


def _distinctive(names: Sequence[str]) -> list[list[str]]:
    """The words of each name that not all of several names have, other than "joint"."""
    words = list(map(_words, names))
    shared = set.intersection(*map(set, words)) if len(words) > 1 else set()
    return [[word for word in own if word not in shared | {"joint"}] for own in words]


def _phrase(words: list[str]) -> str:
    """The words, each between spaces, so that joint1 is not in joint10."""
    return " ".join(["", *words, ""])


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:_MOST_LISTED]) + ", …" * (len(names) > _MOST_LISTED)

"""Which of a robot's joints each column of the data belongs to."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import replace

from neuroenvs.mechanics.tree import Tree
from neuroenvs.robots.joints import selected


def matched(
    tree: Tree,
    position_names: Sequence[str] | None,
    action_names: Sequence[str] | None,
    n: int,
    m: int,
) -> tuple[Tree, list[int]]:
    """The tree for n positions and m actions, and the position column of each of its joints.

    Columns are matched by name if each holds another joint's name, and else by order. The `motors`
    are the data's actions, or all −1 if neither their names nor their number settles them.
    """
    named = _joints_named(tree, position_names or [])
    if _settled(named, n):
        if locked := [name for i, name in enumerate(tree.names) if i not in named]:
            warnings.warn(f"no column names {', '.join(locked)}: locked at zero", stacklevel=2)
        tree, columns = selected(tree, sorted(named)), [named.index(i) for i in sorted(named)]
    elif n == len(tree):
        columns = list(range(n))
        for column, (name, i) in enumerate(zip(position_names or [], named, strict=False)):
            if i not in (-1, column):
                warnings.warn(
                    f"not every column names its own joint, so they are matched by order, and "
                    f"{name!r} is {tree.names[column]!r}, not {tree.names[i]!r}",
                    stacklevel=2,
                )
                break
    else:
        raise ValueError(
            f"the data has {n} positions, and the robot has {len(tree)} joints: name each column "
            f"after one of {', '.join(tree.names)}"
        )
    return replace(tree, motors=_motors(tree, columns, action_names or [], m)), columns


def _motors(tree: Tree, columns: list[int], names: Sequence[str], m: int) -> tuple[int, ...]:
    driven = _joints_named(tree, names)
    if not _settled(driven, m):
        motorised = [i for i, motor in enumerate(tree.motors) if motor >= 0]
        driven = sorted(motorised, key=tree.motors.__getitem__)
        if driven == motorised:  # Actions that follow the joints do so in the data's order.
            driven.sort(key=columns.__getitem__)
    return tuple(
        driven.index(i) if i in driven and len(driven) == m else -1 for i in range(len(tree))
    )


def _settled(joints: list[int], count: int) -> bool:
    return len(set(joints) - {-1}) == len(joints) == count


def _joints_named(tree: Tree, columns: Sequence[str]) -> list[int]:
    """For each column, the joint with the longest name in it, or −1 for none or a tie."""
    joints, found = list(map(_words, tree.names)), []
    for column in map(_words, columns):
        lengths = [len(joint) * (joint in column) for joint in joints]
        longest = [i for i, length in enumerate(lengths) if 0 < length == max(lengths)]
        found.append(longest[0] if len(longest) == 1 else -1)
    return found


def _words(name: str) -> str:
    """The words and numbers in a name, each between spaces, so that joint1 is not in joint10."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name)).casefold()
    return " ".join(["", *re.findall(r"[^\W\d_]+|\d+", spaced), ""])

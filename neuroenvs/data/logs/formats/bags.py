"""ROS 1 and ROS 2 bags and MCAP files: `JointState` topics, and plain numbers from std_msgs."""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore

from neuroenvs.data.logs.channels import MESSAGE, Channel, Column, LogError, Rows, Table, check_size

_JOINTS = "sensor_msgs/msg/JointState"
_NUMBERS = re.compile(r"std_msgs/msg/(?:Bool|(?:Float|U?Int)\d+(?:MultiArray)?)")
_MOST_NUMBERS = 64
"""A longer array is an image or a scan."""
_LATEST = np.timedelta64(200, "ms")
"""A stamp that goes further back begins a new run."""


def channels(path: Path) -> list[Channel]:
    """A table for each topic. Its clock is the header's stamp, or else the time of recording."""
    found: list[Channel] = []
    # A recorder that was killed leaves no metadata, and a folder may be named like a ROS 1 bag.
    parts = sorted(p for suffix in ("db3", "mcap") for p in path.glob(f"*.{suffix}"))
    whole = (path / "metadata.yaml").exists() and path.suffix != ".bag"
    paths = [path] if whole or not parts else parts
    with AnyReader(paths, default_typestore=get_typestore(Stores.LATEST)) as bag:
        topics: dict[str, _Topic] = defaultdict(_Topic)
        usable = [
            c for c in bag.connections if c.msgtype == _JOINTS or _NUMBERS.fullmatch(c.msgtype)
        ]
        if not usable:
            kinds = sorted({f"{c.topic} ({c.msgtype})" for c in bag.connections})
            raise LogError(f"{path} has no JointState topic; it has {', '.join(kinds) or 'none'}")
        check_size(path, sum(connection.msgcount for connection in usable))
        total = 0
        for connection, received, raw in bag.messages(usable):
            message = bag.deserialize(raw, connection.msgtype)
            node = getattr(connection.ext, "callerid", None)
            check_size(path, total := total + topics[connection.topic].add(message, received, node))
    if not topics:
        raise LogError(f"{path} has no messages in its topics")
    for name, topic in topics.items():
        found += topic.channels(f"{path}, topic {name}", name, len(found))
    return found


class _Topic:
    """Messages by the names that they hold, since joints may come in any order or in turns."""

    def __init__(self) -> None:
        self.stamps, self.received = array("q"), array("q")
        self.kinds: dict[Any, tuple[Any, Any]] = defaultdict(lambda: (array("q"), array("d")))

    def add(self, message: Any, received: int, node: str | None) -> int:
        """Keep a message from a node, which only ROS 1 names, and return how many values it has."""
        if hasattr(message, "header"):
            stamp = message.header.stamp.sec * 10**9 + message.header.stamp.nanosec
            fields = {f: getattr(message, f) for f in ("position", "velocity", "effort")}
            names = tuple(message.name) or tuple(f"joint{i}" for i in range(len(message.position)))
        else:
            stamp, fields, names = 0, {"data": np.ravel(message.data)[:_MOST_NUMBERS]}, ()
        for field, values in fields.items():
            if len(values) and len(names) in (0, len(values)):
                kind = self.kinds[field, names, len(values), node]
                kind[0].append(len(self.stamps))
                kind[1].frombytes(np.asarray(values, float).tobytes())
        self.stamps.append(stamp)
        self.received.append(received)
        return sum(map(len, fields.values()))

    def _columns(self) -> Iterator[tuple[str, str, Any, Any, Any]]:
        for (field, names, size, node), (rows, values) in self.kinds.items():
            plain = [f"{field}_{i}" for i in range(size)] if size > 1 else [field]
            leaves = [f"{name}.{field}" for name in names] or plain
            for leaf, column in zip(leaves, np.asarray(values).reshape(-1, size).T, strict=True):
                yield leaf, field, np.asarray(rows), column, node

    def channels(self, place: str, topic: str, first: int) -> list[Channel]:
        """The clock, then each field of each joint, numbered from `first`."""
        stamped = np.count_nonzero(self.stamps) > len(self.stamps) / 2 and np.ptp(self.stamps) > 0
        stamps = np.asarray(self.stamps if stamped else self.received).astype("M8[ns]")
        if len(stamps) > 1 and stamps[1] >= np.datetime64(1, "s"):  # Or a simulator starts at 0.
            stamps[stamps == np.datetime64(0, "ns")] = np.datetime64("NaT")
        clocks = {"time": stamps, "received": np.asarray(self.received).astype("M8[ns]")}
        fields = dict.fromkeys(clocks, "") | {leaf: field for leaf, field, *_ in self._columns()}
        leaves = dict(enumerate(fields, first))

        def load(numbers: list[int]) -> Rows:
            columns = {
                leaves[i]: clocks.get(leaves[i], np.full(len(stamps), np.nan)) for i in numbers
            }
            spans: dict[str, list[tuple[Any, int, int]]] = defaultdict(list)
            for leaf, _, rows, values, node in self._columns():
                if leaf in columns:
                    for other, begin, end in spans[leaf]:
                        if other != node and rows[0] < end and begin < rows[-1]:
                            raise LogError(f"{place}: {other} and {node} both publish {leaf}")
                    spans[leaf].append((node, rows[0], rows[-1]))
                    columns[leaf][rows] = np.where(np.isfinite(values), values, np.nan)
            # Publishers that share a topic do not arrive in the order of their stamps.
            late = np.fmax.accumulate(stamps) - stamps
            rows = np.arange(len(stamps))
            order = np.argsort(stamps, kind="stable") if np.nanmax(late) < _LATEST else rows
            return Rows({i: Column(columns[leaves[i]][order]) for i in numbers}, rows + 1)

        table, path = Table(place, load, MESSAGE), (topic,)
        return [
            Channel(table, i, leaf, path, vector=fields[leaf], timed=leaf in clocks)
            for i, leaf in leaves.items()
        ]

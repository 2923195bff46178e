"""Runs, as frames of named columns, written in each format and layout by an independent library."""

import bz2
import gzip
import zipfile

import h5py
import hdf5storage
import numpy as np
import pandas as pd
import scipy.io
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore


def _text(name, make, pack=lambda content: content):
    def write(folder, runs):
        (path := folder / name).write_bytes(pack(make(runs).encode()))
        return path

    return write


def _csv(frame, **keywords):
    return frame.to_csv(index=False, **keywords)


def _stacked(runs):
    return _csv(pd.concat(runs))


def _marked(runs):
    return pd.concat([run.assign(trial=f"swing {e}") for e, run in enumerate(runs)])


def _sides(runs, name):
    renamed = [
        run.rename(columns=lambda c, e=e: name.format(c, e)) for e, run in enumerate(runs, 1)
    ]
    return _csv(pd.concat(renamed, axis=1))


def _files(folder, runs):
    for e, run in enumerate(runs):
        run.to_csv(folder / f"{e}.tsv", sep="\t", index=False)
    return [folder / f"{e}.tsv" for e in range(len(runs))]


def _streams(folder, runs):
    return _files(folder, [run.iloc[:, [0, k]] for run in runs for k in (1, 2)])


def _zip(folder, runs):
    with zipfile.ZipFile(path := folder / "logs.zip", "w") as archive:
        for e, run in enumerate(runs):
            archive.writestr(f"day/{e}.csv", _csv(run))
    return path


def _sheets(folder, runs):
    with pd.ExcelWriter(path := folder / "log.xlsx") as book:
        pd.DataFrame({"notes": ["none"]}).to_excel(book, sheet_name="about")
        for e, run in enumerate(runs):
            run.to_excel(book, sheet_name="abc"[e], index=False)
    return path


def _parquet(folder, runs):
    _marked(runs).set_index(["trial", runs[0].columns[0]]).to_parquet(path := folder / "a.parquet")
    return path


def _npz(folder, runs):
    columns = {
        name: np.asarray(column.tolist()) if column.dtype.kind == "O" else column.to_numpy()
        for name, column in _marked(runs).items()
    }
    np.savez_compressed(path := folder / "log.npz", **columns)
    return path


def _hdf5(folder, runs):
    with h5py.File(path := folder / "log.h5", "w") as file:
        for e, run in enumerate(runs):
            for name, column in run.items():
                label, _, unit = name.removesuffix(")").partition(" (")
                file.create_dataset(f"data/demo_{e}/{label}", data=column).attrs["units"] = unit
    return path


def _struct_array(save):
    def write(folder, runs):
        names = [name.replace(" (", "_").removesuffix(")") for name in runs[0]]
        array = np.empty((1, len(runs)), [(name, object) for name in names])
        for e, run in enumerate(runs):
            array[0, e] = tuple(column.to_numpy()[:, None] for _, column in run.items())
        save(str(path := folder / "log.mat"), {"log": array})
        return path

    return write


def save_matlab_73(path, variables):
    hdf5storage.savemat(str(path), variables, format="7.3", store_python_metadata=False)


TYPED = {
    "csv, stacked": _text("log.csv", _stacked),
    "csv, headers again": _text("log.csv", lambda runs: "\n".join(map(_csv, runs))),
    "csv, titled": _text(
        "log.csv", lambda runs: "".join(f"Run {e}\n{_csv(run)}" for e, run in enumerate(runs))
    ),
    "csv, marked": _text("log.csv", lambda runs: _csv(_marked(runs), sep=";", decimal=",")),
    "csv, in turns": _text("log.csv", lambda runs: _csv(_marked(runs).sort_index(kind="stable"))),
    "csv, side by side": _text("log.csv", lambda runs: _sides(runs, "{}")),
    "csv, PASCO": _text("log.csv", lambda runs: _sides(runs, "{} Run #{}")),
    "csv, Vernier": _text("log.csv", lambda runs: _sides(runs, "Run {1}: {0}")),
    "gzip": _text("log.csv.gz", _stacked, gzip.compress),
    "bzip2": _text("log.csv.bz2", _stacked, bz2.compress),
    "zip": _zip,
    "files": _files,
    "a file for each stream": _streams,
    "sheets": _sheets,
    "parquet": _parquet,
    "npz": _npz,
    "frames": lambda _, runs: [run.set_index(run.columns[0]) for run in runs],
    "one frame": lambda _, runs: pd.concat(runs),
}
"""These can hold dates and durations."""
NUMERIC = {
    "hdf5": _hdf5,
    "struct array": _struct_array(scipy.io.savemat),
    "struct array, 7.3": _struct_array(save_matlab_73),
}


def write_bag(path, messages):
    """(topic, seconds, joint names, fields) as JointState. The suffix chooses the kind of bag."""
    first = path.suffix == ".bag"
    store = get_typestore(Stores.ROS1_NOETIC if first else Stores.LATEST)
    types, kind, connections = store.types, "sensor_msgs/msg/JointState", {}
    plugin = rosbag2.StoragePlugin.MCAP if "mcap" in path.name else rosbag2.StoragePlugin.SQLITE3
    writer = (
        rosbag1.Writer(path) if first else rosbag2.Writer(path, version=9, storage_plugin=plugin)
    )
    with writer:
        for count, (topic, seconds, names, fields) in enumerate(
            sorted(messages, key=lambda m: m[1])
        ):
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, kind, typestore=store)
            stamp = 1_700_000_000 * 10**9 + round(seconds * 1e9)
            time = types["builtin_interfaces/msg/Time"](*divmod(stamp, 10**9))
            header = types["std_msgs/msg/Header"](*[count] * first, time, "")
            values = (
                np.array(fields.get(f, []), float) for f in ("position", "velocity", "effort")
            )
            message = types[kind](header, names, *values)
            raw = (store.serialize_ros1 if first else store.serialize_cdr)(message, kind)
            writer.write(connections[topic], stamp + 3_000_000 * (count % 2), raw)
    return path

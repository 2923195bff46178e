"""A known motion in any unit, clock, layout of runs and format reads back the same."""

import gzip
import itertools
import sys
import tracemalloc

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io
from hypothesis import given, settings
from hypothesis import strategies as st

from neuroenvs import read_log
from neuroenvs.data.logs import channels
from neuroenvs.data.logs.formats import matlab, sheet, text
from tests.writers import NUMERIC, TYPED, save_matlab_73, write_bag

DT = 0.02
TIMES = DT * np.arange(100)
UNITS = {  # Their sizes come from their definitions, not from pint.
    "rad": 1,
    "deg": np.pi / 180,
    "mrad": 1e-3,
    "rev": 2 * np.pi,
    "arcmin": np.pi / 10_800,
    "m": 1,
    "mm": 1e-3,
    "um": 1e-6,
    "ft": 0.3048,
    "inches": 0.0254,
}
UNKNOWN = ("ticks", "counts", "grad")
NUMBERS = {
    "t": lambda t: t,
    "time (ms)": lambda t: 1000 * t + 70,
    "time_min": lambda t: t / 60,
    "t (hours)": lambda t: 9 + t / 3600,
    "Zeit (s)": lambda t: t,
    "timestamp": lambda t: 1_700_000_000 * 10**9 + np.rint(1e9 * t).astype(np.int64),
    "Time": lambda t: 45_306.5 + t / 86_400,
}
STAMPS = {
    "datetime": lambda t: pd.Timestamp("2024-02-29 23:59:59") + pd.to_timedelta(t, unit="s"),
    "time": lambda t: pd.to_timedelta(t, unit="s"),
}


def position(t, run=0):
    return 0.8 * np.sin(3 * t + run)


def action(t, run=0):
    return np.cos(2 * t + run)


def assert_is_the_motion(data, lengths=(100,), tolerance=1e-4):
    assert data.dt == pytest.approx(DT)
    assert [len(x) for x in data.states] == list(lengths)
    for e, (x, u) in enumerate(zip(data.states, data.actions, strict=True)):
        t = TIMES[: len(x)]
        np.testing.assert_allclose(x[:, 0], position(t, e), atol=tolerance)
        np.testing.assert_allclose(u[:, 0], action(t[:-1], e), atol=100 * tolerance)


@settings(max_examples=400, derandomize=True)
@given(
    form=st.sampled_from(
        [(layout, clock) for layout in TYPED | NUMERIC for clock in NUMBERS]
        + [(layout, clock) for layout in TYPED for clock in STAMPS]
    ),
    unit=st.sampled_from([*UNITS, *UNKNOWN]),
    lengths=st.lists(st.sampled_from([60, 61, 100]), min_size=1, max_size=3),
)
def test_any_form_reads_back_or_is_refused(tmp_path_factory, form, unit, lengths):
    layout, clock = form
    runs = [
        pd.DataFrame(
            {
                clock: (NUMBERS | STAMPS)[clock](t),
                f"x ({unit})": position(t, e) / UNITS.get(unit, 1e-3),
                "u": action(t, e),
            }
        )
        for e, t in enumerate(TIMES[:length] for length in lengths)
    ]
    source = (TYPED | NUMERIC)[layout](tmp_path_factory.mktemp("logs"), runs)
    days = form == ("sheets", "time")  # Pandas writes a duration as a bare number of days.
    if days or unit in UNKNOWN:
        with pytest.raises(ValueError, match="or days" if days else f"is in '{unit}'.*units="):
            read_log(source, "x", actions="u")
        return
    data = read_log(source, "x", actions="u")
    assert_is_the_motion(data, lengths)
    assert bool(data.angles) == (unit in list(UNITS)[:5])


@pytest.mark.parametrize("between", ["\n", "# second\n", "q,u\n"])
def test_runs_with_no_clock_are_not_joined(tmp_path, between):
    parts = [pd.DataFrame({"q": position(TIMES, e), "u": action(TIMES, e)}) for e in (0, 1)]
    first, second = (part.to_csv(index=False, header=False) for part in parts)
    (tmp_path / "log.csv").write_text(f"q,u\n{first}{between}{second}")
    assert_is_the_motion(read_log(tmp_path / "log.csv", "q", actions="u", dt=DT), (100, 100))


def test_a_column_or_a_pattern_names_the_runs(tmp_path):
    runs = [{"q": position(TIMES, e), "u": action(TIMES, e), "t": TIMES + 2 * e} for e in (0, 1)]
    frame = pd.concat(
        [pd.DataFrame(run).assign(lap=e) for e, run in enumerate(runs)], ignore_index=True
    )
    assert_is_the_motion(read_log(frame, "q", actions="u", runs="lap"), (100, 100))
    scipy.io.savemat(path := tmp_path / "log.mat", {"slow": runs[0], "swift": runs[1]})
    with pytest.raises(ValueError, match=r"'slow.q'.*'swift.q'.*runs="):
        read_log(path, "q", actions="u")
    assert_is_the_motion(read_log(path, "q", actions="u", runs="s*"), (100, 100))
    assert_is_the_motion(read_log(path, "slow.q", actions="slow/u"))


FAST = np.arange(-50, 1100) * DT / 10


def held_action(t):
    return action(np.floor(t / DT + 1e-6) * DT)


@pytest.mark.parametrize("save", [scipy.io.savemat, save_matlab_73])
def test_structs_with_clocks_of_their_own_and_simulinks(tmp_path, save):
    def logged(t, values, label):
        return {"time": t[:, None], "signals": {"values": values[:, None], "label": label}}

    variables = {
        "out": logged(TIMES, position(TIMES), "angle"),
        "drive": logged(FAST, held_action(FAST), ""),
    }
    save(path := tmp_path / "log.mat", variables)
    assert_is_the_motion(read_log(path, "angle", actions="drive"))
    save(path := tmp_path / "uneven.mat", {"t": TIMES, "q": TIMES, "u": FAST})
    with pytest.raises(ValueError, match="u has no clock"):
        read_log(path, "q", actions="u")
    with pytest.raises(ValueError, match="1150 rows and no clock of its own"):
        read_log(path, "q", actions="u", dt=DT)


@pytest.mark.parametrize(
    ("names", "time"),
    [
        ("time,q,time,u", "auto"),
        ("t_q,q,t_u,u", "auto"),
        ("t1,q,t2,u", "auto"),
        ("time,q,time2,u", "auto"),
        ("a,q,b,u", ["a", "b"]),
    ],
)
def test_streams_side_by_side(tmp_path, names, time):
    columns = [pd.Series(c) for c in (TIMES, position(TIMES), FAST, held_action(FAST))]
    pd.concat(columns, axis=1).to_csv(tmp_path / "log.csv", header=names.split(","), index=False)
    assert_is_the_motion(read_log(tmp_path / "log.csv", "q", actions="u", time=time))


@pytest.mark.parametrize("name", ["log.bag", "sqlite", "mcap", "mcap/mcap.mcap"])
def test_bags_follow_the_joints_names_and_each_topics_stamps(tmp_path, name):
    messages = [("/commands", t, ["elbow"], {"effort": [held_action(t)]}) for t in FAST]
    for i, t in enumerate(TIMES):
        joints = [("elbow", position(t)), ("wrist", t)][:: 1 if i % 3 else -1]
        names, values = map(list, zip(*joints, strict=True))
        messages.append(("/joint_states", t, names, {"position": values}))
    write_bag(tmp_path / name.split("/")[0], messages)
    assert_is_the_motion(read_log(tmp_path / name, "elbow", actions="elbow"))
    data = read_log(tmp_path / name, "/joint_states/position", actions="/commands/effort")
    assert data.origin.states[:2] == ["wrist.position", "elbow.position"]
    np.testing.assert_allclose(data.states[0][:, 0], TIMES, atol=1e-9)


def test_a_missing_extra_names_its_install_command(tmp_path, monkeypatch):
    (tmp_path / "log.h5").write_bytes(b"x")
    monkeypatch.delitem(sys.modules, "neuroenvs.data.logs.formats.hdf5", raising=False)
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ImportError, match=r"pip install '.\[hdf5\]'"):
        read_log(tmp_path / "log.h5", "q")


@pytest.mark.parametrize("suffix", [".npz", ".mat", ".h5", ".parquet", ".xlsx", ".bag", ".csv.gz"])
def test_a_damaged_file_is_named(tmp_path, suffix):
    (path := tmp_path / f"log{suffix}").write_bytes(b"\x01not what it says" * 20)
    with pytest.raises(ValueError, match=f"log{suffix} cannot be read"):
        read_log(path, "q")


COLUMNS = {"t": TIMES, "q": position(TIMES), "u": action(TIMES)}


def far_corner(path):
    pd.DataFrame(COLUMNS).to_excel(path, index=False)
    book = openpyxl.load_workbook(path)
    book.active["XFD100000"] = "note"
    book.save(path)


def unwritten_video(path):
    with h5py.File(path, "w") as file:
        file.update(COLUMNS)
        file.create_dataset("sound", (10**11,), float, chunks=(1000,))


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.xlsx", far_corner),
        ("a.h5", unwritten_video),
        ("a.npz", lambda path: np.savez_compressed(path, **COLUMNS, sound=np.zeros(10**7))),
        (
            "a.mat",
            lambda path: scipy.io.savemat(path, COLUMNS | {"sound": np.zeros(10**7)}),
        ),
    ],
)
def test_what_is_not_asked_for_is_not_loaded(tmp_path, name, write):
    write(tmp_path / name)
    read_log(tmp_path / name, "q")  # The imports do not count.
    tracemalloc.start()
    data = read_log(tmp_path / name, "q", actions="u")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_is_the_motion(data)
    assert peak < 40e6


def test_limits_are_on_what_a_file_expands_to(tmp_path, monkeypatch):
    assert channels.MOST_VALUES > 3_600_000 * 22  # An hour of a 7-joint arm at 1 kHz.
    unwritten_video(tmp_path / "a.h5")
    scipy.io.savemat(tmp_path / "a.mat", {"log": {"q": np.zeros(10**6)}}, do_compression=True)
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"t,q\n" + b"0.5,0.5\n" * 3 * 10**6))
    monkeypatch.setattr(matlab, "MOST_VALUES", 10**5)
    monkeypatch.setattr(text, "MOST_BYTES", 10**7)
    for name, column in (("a.h5", "sound"), ("a.mat", "q"), ("a.gz", "q")):
        with pytest.raises(ValueError, match="size limit"):
            read_log(tmp_path / name, column, dt=1)


def test_cells_of_text_have_a_limit_of_their_own(tmp_path, monkeypatch):
    (tmp_path / "log.csv").write_text(pd.DataFrame(COLUMNS).to_csv(index=False) + "a,b,c\n" * 999)
    monkeypatch.setattr(sheet, "MOST_TEXTS", 1000)
    with pytest.raises(ValueError, match="1,000 cells of text"):
        read_log(tmp_path / "log.csv", "q")


RUNS = [pd.DataFrame({"t": TIMES, "q": position(TIMES, e), "u": action(TIMES, e)}) for e in (0, 1)]


@pytest.mark.parametrize("counter", ["", "step", None])
def test_a_counter_or_missing_values_part_runs_with_no_clock(tmp_path, counter):
    gap = pd.DataFrame({"q": [np.nan] if counter is None else []})
    frame = pd.concat([RUNS[0], gap, RUNS[1]]).drop(columns="t").rename_axis(counter)
    frame.to_csv(tmp_path / "log.csv", index=counter is not None, na_rep="NaN")
    assert_is_the_motion(read_log(tmp_path / "log.csv", "q", actions="u", dt=DT), (100, 100))


def test_runs_side_by_side_in_a_frame():
    second = (RUNS[1] * [1000, 1, 1]).rename(columns={"t": "t (ms)"})
    sides = pd.concat([RUNS[0], second], axis=1)
    assert_is_the_motion(read_log(sides, "q", actions="u"), (100, 100))
    keyed = pd.concat(RUNS, axis=1, keys=["slow", "swift"])
    assert_is_the_motion(read_log(keyed, "q", actions="u", runs="s*"), (100, 100))


def test_a_runs_stream_is_not_paired_with_another_runs(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "log.xlsx") as book:
        for name, (column, e) in zip("abcd", itertools.product("qu", (0, 1)), strict=True):
            RUNS[e][["t", column]].to_excel(book, sheet_name=name, index=False)
    with pytest.raises(ValueError, match="has no column 'u'"):
        read_log(path, "q", actions="u")


@pytest.mark.parametrize(
    "fields",
    [
        {"q": {"values": COLUMNS["q"] / 0.3048, "units": "ft"}},
        {"q": COLUMNS["q"] / 0.3048, "units": {"q": "ft"}},
    ],
)
def test_units_in_a_struct(tmp_path, fields):
    scipy.io.savemat(tmp_path / "log.mat", COLUMNS | fields)
    assert_is_the_motion(read_log(tmp_path / "log.mat", "q", actions="u"))


def test_hdf5_runs_are_in_numerical_order_and_packed_numbers_are_scaled(tmp_path):
    with h5py.File(tmp_path / "log.h5", "w") as file:
        for name, run in zip(("demo_9", "demo_10"), RUNS, strict=True):
            group = file.create_group(name)
            group.update(t=run.t, q=np.rint(1e4 * (run.q + 1)).astype("i2"), u=run.u)
            group["q"].attrs.update(units="m", scale_factor=1e-4, add_offset=-1)
            group["t"].attrs["units"] = "seconds since 2024-01-01"
    assert_is_the_motion(read_log(tmp_path / "log.h5", "q", actions="u"), (100, 100))


def test_a_stack_of_runs_is_not_taken_for_joints(tmp_path):
    np.savez(tmp_path / "log.npz", t=TIMES, q=np.stack([run[["q"]] for run in RUNS]))
    with pytest.raises(ValueError, match="no column 'q'"):
        read_log(tmp_path / "log.npz", "q")

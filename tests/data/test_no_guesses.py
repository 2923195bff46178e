"""The reader converts what a file states. Where it would have to guess, it names the option."""

import struct
import warnings

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import scipy.io
from rosbags import rosbag2
from rosbags.typesys import Stores, get_typestore

from neuroenvs import Trajectories, read_log
from neuroenvs.identification.rehearsal import checked_start
from tests.cases import fit
from tests.writers import NUMERIC, TYPED, write_bag

DT = 0.02
T = DT * np.arange(200)
Q, U = 0.8 * np.sin(2 * T), np.cos(3 * T)

CLOCKS = {
    "t": T,
    "Time (ms)": 1000 * T + 70,
    "time_us": np.rint(1e6 * T),
    "elapsed [min]": T / 60,
    "timestamp": 1_700_000_000 * 10**9 + np.rint(1e9 * T).astype(np.int64),
    "stamp": 1.7e12 + 1000 * T,
    "sim_time": T + 1234.5,
}
AMBIGUOUS_CLOCKS = {"time": 1000 * T, "T": T, "ticks_time": np.arange(200)}
SIZES = {"rad": 1, "deg": np.pi / 180, "mrad": 1e-3, "m": 1, "mm": 1e-3, "cm": 1e-2, "ft": 0.3048}
AMBIGUOUS_SIZES = {"counts": 1e-3, "V": 0.3, "turn": 2 * np.pi}
FORMS = ["{} ({})", "{} [{}]", "{}_{}", "{} in {}"]
BYSTANDERS = {"T_room": 20 + T, "solve_time": 0.01 + 0.001 * np.cos(50 * T), "battery (V)": 12 - T}


def test_one_log_in_random_forms_gives_the_same_numbers_or_is_refused(tmp_path):
    rng, refused, layouts = np.random.default_rng(0), [], TYPED | NUMERIC
    layouts.pop("a file for each stream")

    def pick(options):
        return list(options)[rng.integers(len(options))]

    motion = np.column_stack([Q, 0.5 * np.cos(T), U, -U])
    for case in range(400):
        clear, layout = case % 4 > 0, pick(layouts)
        clocks = CLOCKS if clear else CLOCKS | AMBIGUOUS_CLOCKS
        sizes = SIZES if clear else SIZES | AMBIGUOUS_SIZES
        clock, stem, action = pick(clocks), pick(["q", "pos", "Joint"]), pick(["tau", "u", "Force"])
        columns = {clock: clocks[clock]}
        for k in (1, 2):
            unit, form = pick(sizes), pick(FORMS[: 1 if "struct" in layout else None])
            columns[form.format(f"{stem}{k}", unit)] = motion[:, k - 1] / sizes[unit]
            columns[f"{action}{k}"] = motion[:, k + 1]
        columns |= {name: values for name, values in BYSTANDERS.items() if rng.random() < 0.3}
        frame = pd.DataFrame(columns)[list(rng.permutation(list(columns)))]
        names = [[f"{name}1", f"{name}2"] if case % 2 else f"{name}*" for name in (stem, action)]
        (folder := tmp_path / str(case)).mkdir()
        try:
            with warnings.catch_warnings(action="ignore"):
                data = read_log(layouts[layout](folder, [frame]), names[0], actions=names[1])
        except ValueError as error:
            refused += [f"{layout}: {error}"] * clear
            continue
        found = np.hstack([data.states[0][:-1, :2], data.actions[0]])
        assert (len(data.states), data.dt) == (1, pytest.approx(DT)), (layout, list(frame))
        np.testing.assert_allclose(found, motion[:-1], atol=1e-3, err_msg=f"{layout} {list(frame)}")
    print(len(refused), "of 300 clear forms were refused")
    assert len(refused) <= 300 / 20, refused[:5]


def read(columns, positions="q", **options):
    return read_log(pd.DataFrame(columns), positions, **{"actions": "u"} | options)


def spoilt(values, *codes):
    return np.array([*values[:100], *codes, *values[100 + len(codes) :]])


def in_turns(rows, shift=0.0, **label):
    first = pd.DataFrame({"t": T, "q (rad)": Q, "u": U})
    second = pd.DataFrame({"t": T + shift, "q (rad)": 1 + np.cos(T), "u": -U})
    parts = [first.assign(**dict.fromkeys(label, 1)), second.assign(**dict.fromkeys(label, 2))]
    return (
        pd.concat(parts).sort_index(key=lambda i: i // rows, kind="stable").reset_index(drop=True)
    )


LOG = {"t": T, "q": Q, "u": U}
SECONDS, NANOSECONDS = np.divmod(np.rint(1e9 * (T + 5000.25)), 1e9)
SPLIT = {"stamp/sec": SECONDS, "stamp/nanosec": NANOSECONDS}


@pytest.mark.parametrize(
    ("columns", "options", "cause", "cure"),
    [
        (LOG | {"t": 500 * T}, {"dt": 1}, "time_unit=", {"dt": None, "time_unit": "2 ms"}),
        (LOG | {"t": np.arange(200)}, {"dt": DT}, "time=None", {"time": None}),
        (LOG | {"t": 1.5e9 + 1e6 * T}, {}, "time_unit=", {"time_unit": "us"}),
        ({"T_amb": 20 + 3 * T, "q": Q, "u": U}, {"dt": DT}, "may be a clock", {"time": None}),
        (SPLIT | {"q": Q, "u": U}, {"dt": DT}, "part of one", {"time": None}),
        ({"t": T, "time_q": T + 1} | LOG, {}, "two clocks", {"time": "t"}),
        ({"t (ms)": T, "q": Q, "u": U}, {"time_unit": "s"}, "units=", {"units": {"t": "s"}}),
        ({"t": T, "q (deg)": Q, "u": U}, {"degrees": False}, "units=", {"units": {"q": "rad"}}),
        (LOG | {"q": spoilt(Q, -999)}, {}, "-999 in q at row 100.*missing=", {"missing": [-999]}),
        (LOG | {"q": spoilt(Q, 65535, 65535)}, {}, "missing=", {"missing": 65535}),
        (LOG | {"q": spoilt(Q, 4.2e6)}, {}, "missing=", {"missing": [4.2e6]}),
        (
            {"t": T, "q (deg)": np.degrees(Q), "v": 1.6 * np.cos(2 * T), "u": U},
            {"velocities": "v"},
            "times the rate.*units=",
            {"units": {"v": "rad/s"}},
        ),
    ],
)
def test_what_is_ambiguous_is_refused_and_the_named_option_settles_it(
    columns, options, cause, cure
):
    with pytest.raises(ValueError, match=cause):
        read(columns, **options)
    data = read(columns, **options | cure)
    assert data.dt == pytest.approx(DT)
    np.testing.assert_allclose(data.states[0][:, 0], Q, atol=1e-4)


@pytest.mark.parametrize(
    "columns",
    [
        {"__time": T} | SPLIT | {"q": Q, "u": U},
        {"T_room": 20 + T} | LOG,
        {"t": T, "q (deg)": spoilt(np.degrees(Q), -9999), "u": U},
        LOG | {"q": spoilt(Q, -9999, 9.9e37)},
        *({"t": T, name: np.degrees(Q), "u": U} for name in ("q_deg_raw", "q.deg", "deg_q")),
        {"t": T, "q_mm_1": 1000 * Q, "u": U},
    ],
)
@pytest.mark.filterwarnings("ignore:.*an instrument's code")
def test_what_is_stated_is_read(columns):
    name = next(name for name in columns if "q" in name)
    (x,) = read(columns, name).states
    np.testing.assert_allclose(x[:, 0], Q, atol=1e-4)


@pytest.mark.parametrize("name", ["q_turn", "q_rot", "q_cycles", "q_V", "q_volts", "x_m_1", "x_nm"])
def test_a_name_that_hints_at_a_unit_is_not_taken_for_radians(name):
    with pytest.raises(ValueError, match="units="):
        read({"t": T, name: Q, "u": U}, name)
    assert read({"t": T, name: Q, "u": U}, name, angles=[]).states[0][:, 0] == pytest.approx(Q)


@pytest.mark.parametrize("name", ["torque_nm", "Torque (NM)", "tau (nm)", "load (Nm)", "load_nm"])
def test_a_torque_is_no_nanometre(name):
    data = read({"t": T, name: Q, "u": U}, None, outputs=name)
    np.testing.assert_array_equal(data.states[0][:, 0], Q)


def test_degrees_settles_only_the_angles_that_state_no_unit():
    data = read({"t": T, "q1 (rad)": Q, "q2": np.degrees(Q), "u": U}, "q*", degrees=True)
    np.testing.assert_allclose(data.states[0][:, :2].T, [Q, Q])


def test_a_large_value_that_is_real_is_kept():
    power = np.where(np.arange(200) // 20 % 3 == 1, 2000, 2)
    np.testing.assert_array_equal(read(LOG | {"u": power}).actions[0][:, 0], power[:-1])


def test_a_name_in_its_own_case_comes_first_and_never_means_the_clock():
    heater = {"t": T, "T (°C)": 20 + Q, "v": Q, "V (V)": U}
    origin = read(heater, None, outputs="T", actions="V").origin
    assert (origin.states, origin.actions) == (["T"], ["V"])
    with pytest.raises(ValueError, match="no column 'T'"):
        read(LOG, None, outputs="T")
    with pytest.raises(ValueError, match="both as a position and as an action"):
        read(LOG, actions="Q")


@pytest.mark.parametrize("other", ["qd1", "q1_dot", "q1_des", "q_cmd1"])
def test_a_pattern_that_takes_a_columns_rate_or_target_is_refused(other):
    with pytest.raises(ValueError, match=rf"'q\*' matches both 'q1' and '{other}'"):
        read({"t": T, "q1": Q, other: U, "u": U}, "q*")


def test_a_pattern_goes_by_numbers_and_velocities_follow_their_positions():
    columns = {"t": T, "q10": -Q, "q2": Q, "v10": -1.6 * np.cos(2 * T), "v2": 1.6 * np.cos(2 * T)}
    assert read(columns, "q*", velocities="v*", actions=None).origin.states == [
        "q2",
        "q10",
        "v2",
        "v10",
    ]
    with pytest.raises(ValueError, match="order of the positions"):
        read(columns, "q*", velocities=["v10", "v2"], actions=None)


@pytest.mark.parametrize(("rows", "shift"), [(1, 0.01), (1, 0.003), (2, 0), (20, 0)])
def test_machines_that_take_turns_are_parted_by_their_column_or_refused(rows, shift):
    for label in ({}, {"robot": True}):
        with pytest.raises(ValueError, match="runs="):
            read(in_turns(rows, shift, **label))
    for data in (
        read(in_turns(rows, shift, run=1)),
        read(in_turns(rows, shift, rig=1), runs="rig"),
    ):
        np.testing.assert_allclose(np.array(data.states)[..., 0], [Q, 1 + np.cos(T)], atol=1e-6)


def test_a_rattle_at_rest_is_one_machine():
    q = np.where(T[len(T) // 4] > T, Q, Q[len(T) // 4] + 1e-6 * (-1) ** np.arange(len(T)))
    (states,) = read(pd.DataFrame({"t": T, "q (rad)": q, "u": U})).states
    np.testing.assert_allclose(states[:, 0], q, atol=1e-7)
    other = np.where(np.arange(len(T)) % 2 & (q == Q), q + 1, q)
    with pytest.raises(ValueError, match="zigzags"):
        read(pd.DataFrame({"t": T, "q (rad)": other, "u": U}))


def test_units_stay_with_a_data_set(tmp_path):
    def log(position, force):
        return read({"t": T, position: Q, force: U})

    log("q (m)", "u (N·m)").save(tmp_path / "data")
    first = Trajectories.load(tmp_path / "data")
    assert (first + log("q (mm)", "u (Nm)") + log("q (m)", "u")).steps == 3 * 199
    milli = log("q (m)", "u (mNm)")
    for left in (first, log("q (m)", "u") + first):
        with pytest.raises(ValueError, match=r"u in N·m and in mNm.*units="):
            left + milli
    with pytest.raises(ValueError, match="q in m and in no unit"):
        log("q (mm)", "u") + read(LOG, angles=[])
    with warnings.catch_warnings(action="ignore"), pytest.raises(ValueError, match="in mNm"):
        checked_start(fit(first, "mlp", epochs=1), milli)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_text_in_the_usual_encodings(encoding, tmp_path):
    text = pd.DataFrame({"t": T, "q (°)": np.degrees(Q), "u": U, "note": "früh"}).to_csv(
        index=False
    )
    text = text if encoding == "cp1252" else text.replace("-", "−")
    (tmp_path / "log.csv").write_text(text, encoding)
    np.testing.assert_allclose(read_log(tmp_path / "log.csv", "q").states[0][:, 0], Q, atol=1e-9)


def test_a_mark_that_may_be_between_thousands_is_not_guessed(tmp_path):
    rows = [
        f"{t:.2f}".replace(".", ",") + f";{1.5 + 0.4 * q:.3f}" for t, q in zip(T, Q, strict=True)
    ]
    (path := tmp_path / "log.csv").write_text("\n".join(["t;y", *rows, ""]))
    with pytest.raises(ValueError, match=r"line 2: '1\.500'.*decimal="):
        read_log(path, outputs="y")
    assert read_log(path, outputs="y", decimal=",").states[0][0] == 1500
    pd.DataFrame({"t": T, "y": [f"{k:,}" for k in range(900, 1100)]}).to_csv(path, index=False)
    assert read_log(path, outputs="y").states[0][:, 0].tolist() == [*range(900, 1100)]


def test_labviews_units(tmp_path):
    head = "Channels\t2\nY_Unit_Label\tdeg\tVolts\nX0\t0\t0\n***End_of_Header***\n"
    table = pd.DataFrame({"X_Value": T, "q": 10 * Q, "u": U}).to_csv(sep="\t", index=False)
    (tmp_path / "log.lvm").write_text(head + table)
    np.testing.assert_allclose(
        read_log(tmp_path / "log.lvm", "q").states[0][:, 0], np.radians(10 * Q)
    )


def test_a_workbooks_numbers_and_dates_keep_every_digit(tmp_path):
    book, fast = openpyxl.Workbook(), T / 8
    book.active.append(["time", "q (m)", "u"])
    for k, row in enumerate(np.c_[45_000.5 + fast / 86_400, (1.5 + Q / 2).round(3), U].tolist()):
        book.active.append([*row[:2], "0,5" if k == 50 else row[2]])
        book.active.cell(k + 2, 1).number_format = "yyyy-mm-dd hh:mm:ss.000"
    book.save(tmp_path / "log.xlsx")
    with pytest.raises(ValueError, match=r"line 52: '0,5'.*decimal="):
        read_log(tmp_path / "log.xlsx", "q", actions="u")
    data = read_log(tmp_path / "log.xlsx", "q", actions="u", decimal=",")
    assert (data.dt, data.actions[0][50, 0]) == pytest.approx((DT / 8, 0.5), rel=2e-3)
    np.testing.assert_allclose(data.states[0][:, 0], 1.5 + Q / 2, atol=6e-4)


def test_matlabs_grids_empty_cells_and_objects(tmp_path):
    grid, cells = np.zeros((2, 2), [(name, object) for name in LOG]), np.empty(5, object)
    for place in np.ndindex(2, 2):
        grid[place] = tuple(LOG.values())
    cells[0], cells[1:] = np.zeros((0, 0)), [LOG] * 4

    def element(kind, content):
        return struct.pack("<II", kind, len(content)) + content + bytes(-len(content) % 8)

    words = (element(1, word) for word in (b"operator", b"MCOS", b"string"))
    opaque = element(14, element(6, struct.pack("<II", 17, 0)) + b"".join(words))
    for trial in (grid, cells):
        scipy.io.savemat(path := tmp_path / "log.mat", {"trial": trial}, do_compression=True)
        path.write_bytes(path.read_bytes() + opaque)
        with pytest.warns(UserWarning, match="only MATLAB can read"):
            np.testing.assert_allclose(np.array(read_log(path, "q").states)[..., 0], [Q] * 4)


def test_a_fill_value_and_a_null_list_are_empty_cells(tmp_path):
    with h5py.File(tmp_path / "log.h5", "w") as file:
        file.update(t=T, q=spoilt(np.rint(1e4 * Q), -32000).astype("i2"))
        file["q"].attrs.update(scale_factor=[1e-4], _FillValue=[-32000])
    lists = [None if k in (0, 50) else [q, -q] for k, q in enumerate(Q)]
    pyarrow.parquet.write_table(pa.table({"t": T, "q": lists}), tmp_path / "log.parquet")
    for name, first in (("log.h5", 0), ("log.parquet", 1)):
        np.testing.assert_allclose(
            read_log(tmp_path / name, "q").states[0][:, 0], Q[first:], atol=1e-4
        )


def test_a_matrixs_time_runs_along_its_clock(tmp_path):
    np.savez(tmp_path / "log.npz", t=T[:5], q=(q := np.outer(Q[:5], np.arange(7))))
    np.testing.assert_allclose(read_log(tmp_path / "log.npz", "q").states[0][:, :7], q)


JOINTS = ["wrist", "elbow"]
FIELDS = {"position": np.c_[1 + Q, 1 - Q], "velocity": np.outer(np.cos(2 * T), [1.6, -1.6])}
FIELDS["effort"] = np.c_[U, -U]


def driver(*fields):
    """Its messages list the joints in the other order."""
    return [
        ("/joint_states", t, JOINTS[::-1], {field: FIELDS[field][k, ::-1] for field in fields})
        for k, t in enumerate(T)
    ]


@pytest.mark.parametrize("name", ["run", "killed", "folder.bag"])
def test_a_bags_fields_follow_the_named_joints(name, tmp_path):
    path = write_bag(tmp_path / "bag", driver(*FIELDS)).rename(tmp_path / name)
    if name == "killed":
        (path / "metadata.yaml").unlink()
    data = read_log(path, JOINTS, "velocity", "effort")
    np.testing.assert_allclose(data.states[0], np.hstack([*FIELDS.values()][:2]), atol=1e-6)
    np.testing.assert_allclose(data.actions[0], FIELDS["effort"][:-1], atol=1e-6)


def test_an_empty_field_and_a_second_publisher_are_no_data(tmp_path):
    with pytest.raises(ValueError, match="no column 'wrist'"):
        read_log(write_bag(tmp_path / "empty", driver("position")), JOINTS, actions=JOINTS)
    zeros = [("/joint_states", t + DT / 2, JOINTS, {"position": [0, 0]}) for t in T[5:-1:10]]
    path = write_bag(tmp_path / "two", driver(*FIELDS) + zeros)
    with pytest.raises(ValueError, match=r"second publisher.*missing="):
        read_log(path, JOINTS)
    np.testing.assert_allclose(read_log(path, JOINTS, missing=0).states[0][:, 0], 1 + Q, atol=1e-6)


def test_a_bags_unsigned_numbers(tmp_path):
    store, kind = get_typestore(Stores.LATEST), "std_msgs/msg/UInt16"
    with rosbag2.Writer(tmp_path / "run", version=9) as bag:
        topic = bag.add_connection("/pwm", kind, typestore=store)
        for k in range(20):
            bag.write(
                topic, 10**9 + k * 10**7, store.serialize_cdr(store.types[kind](40_000 + k), kind)
            )
    assert read_log(tmp_path / "run", outputs="/pwm.data").states[0][-1] == 40_019


def _with(values, rows, code):
    values = np.array(values, float)
    values[rows] = code
    return values


@pytest.mark.parametrize(
    ("columns", "option"),
    [
        ({"t": T, "q": _with(20 + Q, slice(100, 130), 1e9)}, "missing="),
        ({"t": T, "q": _with(5 + 0 * Q, 100, 9999)}, "missing="),
        ({"t": T, "q": _with(np.rint(4000 * Q), 100, -9999)}, "missing="),
        ({"t": T, "q": _with(170 * T % 360, 100, 999)}, "missing="),
        ({"time": [f"{10 + k // 60}:{k % 60:02}" for k in range(200)], "q": Q}, "time_unit="),
        ({"t": T, "servo": np.arange(200) % 12, "q": Q}, "runs="),
    ],
)
def test_codes_clocks_and_turns_that_leave_a_doubt_are_refused(columns, option, tmp_path):
    pd.DataFrame(columns).to_csv(tmp_path / "log.csv", index=False)
    with pytest.raises(ValueError, match=option):
        read_log(tmp_path / "log.csv", outputs="q")


@pytest.mark.parametrize(
    ("header", "stamp", "dt"),
    [("time (hh:mm)", "10:{:02}", 60), ("time (mm:ss)", "10:{:02}", 1), ("time", "1:{:02} PM", 60)],
)
def test_a_clock_of_two_fields_counts_what_the_file_says(header, stamp, dt, tmp_path):
    frame = pd.DataFrame({header: [*map(stamp.format, range(60))], "q": Q[:60]})
    frame.to_csv(tmp_path / "log.csv", index=False)
    assert read_log(tmp_path / "log.csv", outputs="q").dt == dt


def test_a_named_code_matches_in_float32(tmp_path):
    np.savez(tmp_path / "log.npz", t=T, y=_with(Q, 100, -999.9).astype(np.float32))
    data = read_log(tmp_path / "log.npz", outputs="y", missing=[-999.9])
    np.testing.assert_allclose(data.states[0][:, 0], Q, atol=1e-3)


def test_velocities_left_at_zero_and_units_that_differ_are_refused(tmp_path):
    pd.DataFrame({"t": T, "q": Q, "v": 0 * Q}).to_csv(tmp_path / "log.csv", index=False)
    with pytest.raises(ValueError, match="leave out velocities"):
        read_log(tmp_path / "log.csv", "q", "v")
    rows = "".join(f"{t},{q}\n" for t, q in zip(T, Q, strict=True))
    (tmp_path / "log.csv").write_text(f"t,x_m\ns,mm\n{rows}")
    with pytest.raises(ValueError, match="m or mm"):
        read_log(tmp_path / "log.csv", "x_m")


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_a_short_row_is_refused_unless_rows_often_are(tmp_path, delimiter):
    rows = [["t", "q", "u"], *([f"{x:.6f}" for x in row] for row in zip(T, Q, U, strict=True))]

    def read(rows):
        (tmp_path / "log.csv").write_text("".join(delimiter.join(row) + "\n" for row in rows))
        return read_log(tmp_path / "log.csv", "q", actions="u")

    with pytest.raises(ValueError, match="line 101 has 2 cells, and the rows around it have 3"):
        read([*rows[:100], rows[100][::2], *rows[101:]])
    emptied = [*rows[:100], [*rows[100][:2], ""], *rows[101:]]
    slower = [row[: 3 - (i % 2 == 0 < i)] for i, row in enumerate(rows)]
    ragged = [row + [""] * (i != 100) for i, row in enumerate(rows)]
    for sound in (emptied, slower, ragged):
        np.testing.assert_allclose(read(sound).states[0][:, 0], Q, atol=1e-6)


def test_a_float32_clock_must_resolve_its_step(tmp_path):
    np.savez(path := tmp_path / "log.npz", t=np.float32(100 + T), q=np.float32(Q))
    np.testing.assert_allclose(read_log(path, "q").states[0][:, 0], Q, atol=1e-4)
    np.savez(path, t=np.float32(100_000 + T), q=np.float32(Q))
    with pytest.raises(ValueError, match=r"float32.*0\.0078 s.*time=None"):
        read_log(path, "q")
    np.testing.assert_allclose(read_log(path, "q", time=None, dt=DT).states[0][:, 0], Q, atol=1e-6)


def test_units_in_parquet_field_metadata(tmp_path):
    fields = [("t", {"Units": "ms"}), ("q", {"unit": "cm"})]
    schema = pa.schema([pa.field(name, pa.float64(), metadata=own) for name, own in fields])
    pyarrow.parquet.write_table(pa.table([1000 * T, Q], schema=schema), tmp_path / "log.parquet")
    data = read_log(tmp_path / "log.parquet", "q")
    assert (data.dt, data.angles) == (DT, ())
    np.testing.assert_allclose(data.states[0][:, 0], Q / 100)


@pytest.mark.parametrize(
    ("names", "group", "attribute"),
    [
        (["t", "slides/q", "slides/p"], "slides", "units"),
        (["slide/time", "slide/q"], "slide", "unit"),
        (["t", "q", "p"], "/", "q_units"),
        (["t", "q", "p"], "/", "units"),
    ],
)
def test_units_in_an_hdf5_groups_attribute(tmp_path, names, group, attribute):
    with h5py.File(path := tmp_path / "log.h5", "w") as file:
        file.update(zip(names, (T, Q, U), strict=False))
        file[group].attrs[attribute] = "cm"
    if (group, attribute) == ("/", "units"):  # It may be meant for either column.
        with pytest.raises(ValueError, match=r"is in 'cm\?'.*units="):
            read_log(path, "q")
    else:
        np.testing.assert_allclose(read_log(path, "q").states[0][:, 0], Q / 100)

"""A known swing, written in the forms that people save, reads back the same."""

import numpy as np
import pandas as pd
import pytest
import scipy.io
from hypothesis import given, settings
from hypothesis import strategies as st

from neuroenvs import read_log
from neuroenvs.data.logs.formats import text
from neuroenvs.data.origin import Origin

DT, TIMES = 0.02, 0.02 * np.arange(200)


def swing(t):
    return 4 * np.sin(2 * t) + 0.5


def drive(t):
    return np.cos(t)


FRAME = pd.DataFrame({"t": TIMES, "q": swing(TIMES), "u": drive(TIMES)})
CLEAN = FRAME.to_csv(index=False).splitlines()


def read(path, **keywords):
    return read_log(path, **({"positions": "q", "actions": "u"} | keywords))


def written(folder, lines):
    (path := folder / "log.csv").write_text("\n".join(lines))
    return path


def assert_is_the_swing(data, tolerance=1e-5):
    ((x,), (u,)) = data.states, data.actions
    assert data.dt == pytest.approx(DT)
    np.testing.assert_allclose(x[:, 0], swing(TIMES), atol=tolerance)
    np.testing.assert_allclose(x[:, 1], 8 * np.cos(2 * TIMES), atol=200 * tolerance)
    np.testing.assert_allclose(u[:, 0], drive(TIMES[:-1]), atol=tolerance)


CLOCKS = {
    "t": lambda t: f"{t:.3f}",
    "Time (s)": lambda t: f"{t + 1234.5:.3f}",
    "time [ms]": lambda t: f"{1000 * t + 70:.0f}",
    "timestamp": lambda t: f"2024-02-29T23:59:{50 + t:06.3f}",
    "T": lambda t: f"23:59:{58 + t:06.3f}" if t < 2 else f"00:00:{t - 2:06.3f}",
    "": None,
}
ANGLES = {
    "q": lambda q: q,
    " Q ": lambda q: (q + np.pi) % (2 * np.pi) - np.pi,
    "q (rad)": lambda q: q,
    "q [°]": np.degrees,
    "Q_deg": lambda q: np.degrees(q) % 360,
}


@settings(max_examples=80)
@given(
    marks=st.sampled_from([",.", "\t.", " .", ";.", ";,", "\t,"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "latin-1"]),
    newline=st.sampled_from(["\n", "\r\n"]),
    clock=st.sampled_from(list(CLOCKS)),
    angle=st.sampled_from(list(ANGLES)),
    habits=st.sets(st.sampled_from(["title", "hash", "blank", "repeat", "summary", "extra"])),
)
def test_text_in_any_form(tmp_path_factory, marks, encoding, newline, clock, angle, habits):
    delimiter, decimal = marks
    columns = {clock: [CLOCKS[clock](t) for t in TIMES]} if clock else {}
    columns[angle] = [f"{q:.8f}" for q in ANGLES[angle](swing(TIMES))]
    columns["u"] = [f"{u:.8f}" for u in drive(TIMES)]
    columns |= {"note": ["ok"] * len(TIMES)} if "extra" in habits else {}
    rows = [
        delimiter.join(row).replace(".", decimal) for row in zip(*columns.values(), strict=True)
    ]
    if "repeat" in habits and clock:
        rows.insert(50, rows[50])
    if "blank" in habits and clock:
        rows[80:80] = ["", delimiter * (len(columns) - 1)]
    lines = ["Versuch 3: Pendel, gedämpft", ""] * ("title" in habits)
    lines += ["# " * ("hash" in habits) + delimiter.join(columns), *rows]
    lines += ["", delimiter.join(["mean", "1", "2"][: len(columns)])] * ("summary" in habits)
    path = tmp_path_factory.mktemp("logs") / "log.txt"
    path.write_bytes(newline.join(lines).encode(encoding))
    assert_is_the_swing(read(path, dt=None if clock else DT))


@pytest.mark.parametrize(
    ("suffix", "write"),
    [
        (".npz", lambda path: np.savez(path, **FRAME)),
        (".mat", lambda path: scipy.io.savemat(path, {"run": FRAME.to_dict("list")})),
        (".parquet", FRAME.to_parquet),
        (".xlsx", lambda path: FRAME.to_excel(path, startrow=2, index=False)),
    ],
)
def test_binary_formats(tmp_path, suffix, write):
    write(path := tmp_path / f"log{suffix}")
    assert_is_the_swing(read(path))


def test_no_header_keeps_the_first_row(tmp_path):
    assert_is_the_swing(read(written(tmp_path, CLEAN[1:]), positions=1, actions=2, time=0))


def test_empty_cell_is_bridged_and_reported(tmp_path):
    frame = FRAME.copy()
    frame.loc[60, "q"] = np.nan
    data = read(written(tmp_path, frame.to_csv().splitlines()))
    assert_is_the_swing(data)
    assert "bridged 1 empty cells in q" in data.report


@given(seed=st.integers(0, 10**6))
def test_fast_log_with_jitter_is_resampled_with_mean_actions(tmp_path_factory, seed):
    t = 0.002 * (np.arange(1991) + np.pad(np.random.default_rng(seed).uniform(-0.3, 0.3, 1989), 1))
    path = tmp_path_factory.mktemp("logs") / "log.npz"
    np.savez(path, t=t, q=swing(t), u=np.cos(40 * t))
    data = read(path, dt=DT)
    np.testing.assert_allclose(data.states[0][:, 0], swing(TIMES), atol=1e-6)
    means = np.diff(np.sin(40 * (TIMES - 0.001))) / (40 * DT)  # A held sample lags by half a row.
    np.testing.assert_allclose(data.actions[0][:, 0], means, atol=0.01)


def test_real_gap_splits_the_episode(tmp_path):
    data = read(written(tmp_path, CLEAN[:81] + CLEAN[121:]))
    np.testing.assert_allclose(data.states[0][:, 0], swing(TIMES[:80]), atol=1e-6)
    np.testing.assert_allclose(data.states[1][:, 0], swing(TIMES[120:]), atol=1e-6)


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["t,angle,u", *CLEAN[1:]], "no column 'q'; its columns are 't', 'angle', 'u'"),
        ([*CLEAN[:9], "0.16,oops,1", *CLEAN[10:]], "log.csv, line 10: 'oops'"),
        ([*CLEAN[:9], "#DIV/0!,0,1", *CLEAN[10:]], "line 10: '#DIV/0!'"),
        ([*CLEAN[:9], CLEAN[3], *CLEAN[10:]], "line 10: time runs backwards"),
        ([*CLEAN[:-2], "3.96,(0.5),1", "3.98,(0.6),1"], r"line 200: '\(0.5\)'"),
        (CLEAN[:2], "too little data.*at least 2"),
        ([], "empty"),
        (["\x00\x01\x02\x03\x89PNG"], "binary"),
        (["t,q (deg),u", *(f"{t},{5 * t % 6.28},0" for t in TIMES)], "like radians.*degrees="),
        (["t,q,u", *(f"{t},{40 * np.sin(5 * t)},0" for t in TIMES)], "like degrees.*degrees="),
        (["t,q,u", *(f"{t},{21 + np.sin(t)},0" for t in TIMES)], "stays near 21.*angles="),
        (["t,q,u", *(f"{t},{50 * t:.0f},0" for t in TIMES)], "whole numbers.*units="),
        (["t,q (ticks),u", *CLEAN[1:]], r"q \(ticks\) is in 'ticks'.*units="),
        (["t,q (rod),u", *CLEAN[1:]], "'rod', which is no known angle or length"),
        (["t;q;u", "s;Grad;Nm", *(row.replace(",", ";") for row in CLEAN[1:])], "'Grad'"),
        (["t (beats),q,u", *CLEAN[1:]], "'beats'.*time_unit="),
        (["t,q,u,time", *(f"{t},{np.sin(t)},0,{2 * t}" for t in TIMES)], "two clocks.*time="),
        (["t,q,u", *(f"{int(t) / 10},{np.sin(t)},0" for t in TIMES)], "coarse.*time=None"),
        (["t,q,q,u", *(f"{t},0,1,0" for t in TIMES)], "2 columns called 'q'"),
        (["t q u", "0 1 2", "0.1 1 2", "0.2 2", "0.3 1 2"], "line 4 has fewer cells"),
        (["t,q,u", "0,1,2", "0.1,1,2,3", "0.2,1,2", "0.3,1,2"], "line 3 has more cells"),
        ([*CLEAN, "t,u,q", *CLEAN[1:]], "line 202: .* is not a number"),
        (["t,q,u", *(f"{20 * t},0.5,0" for t in range(50))], "time_unit="),
    ],
)
def test_bad_logs_get_one_line_with_the_cause(tmp_path, lines, cause):
    with pytest.raises(ValueError, match=cause) as error:
        read(written(tmp_path, lines))
    assert "\n" not in str(error.value)


def test_file_over_the_size_limit_is_refused(tmp_path):
    with (tmp_path / "log.csv").open("wb") as file:
        file.truncate(text.MOST_BYTES + 1)
    with pytest.raises(ValueError, match="size limit"):
        read(tmp_path / "log.csv")


def test_nothing_is_unpickled(tmp_path):
    np.savez(tmp_path / "log.npz", t=TIMES, q=np.array([{}] * 200), u=TIMES)
    with pytest.raises(ValueError, match="cannot be read"):
        read(tmp_path / "log.npz")


@pytest.mark.parametrize(
    ("position", "velocity", "sizes"),
    [
        ("q [mm]", "v [m/s]", (1000, 1)),
        ("q_cm", "v", (100, 100)),
        ("q (deg)", "v (rad/s)", (180 / np.pi, 1)),
        ("q (deg)", "v", (180 / np.pi, 180 / np.pi)),
        ("q", "v (rpm)", (1, 30 / np.pi)),
    ],
)
def test_units_of_a_position_and_its_velocity_may_differ(tmp_path, position, velocity, sizes):
    columns = {position: sizes[0] * FRAME.q, velocity: sizes[1] * 8 * np.cos(2 * TIMES)}
    FRAME[["t", "u"]].assign(**columns).to_csv(tmp_path / "log.csv")
    assert_is_the_swing(read(tmp_path / "log.csv", velocities="v"))


@pytest.mark.parametrize(
    ("name", "angles", "doubted"),
    [("q", None, True), ("q", [0], False), ("q (rad)", None, False), ("q (m)", [0], True)],
)
def test_an_angle_that_the_header_does_not_confirm_is_pointed_out(tmp_path, name, angles, doubted):
    FRAME.rename(columns={"q": name}).to_csv(tmp_path / "log.csv")
    assert ("--angles" in read(tmp_path / "log.csv", angles=angles).report) == doubted


def test_velocity_that_is_not_the_positions_rate_is_refused(tmp_path):
    FRAME.assign(v=-8 * np.cos(2 * TIMES)).to_csv(tmp_path / "log.csv")
    with pytest.raises(ValueError, match="v is -1 times the rate"):
        read(tmp_path / "log.csv", velocities="v")


def test_a_spike_does_not_stop_a_motors_angle_from_being_unwrapped(tmp_path):
    wrapped = (6 * TIMES + np.pi) % (2 * np.pi) - np.pi
    wrapped[25] += 0.5
    FRAME.assign(theta_m=wrapped).to_csv(tmp_path / "log.csv")
    data = read(tmp_path / "log.csv", positions="theta_m")
    assert data.states[0][-1, 0] == pytest.approx(6 * TIMES[-1])


def test_indices_stay_in_names_and_a_constant_has_no_speed(tmp_path):
    FRAME.assign(**{"q[0]": FRAME.q, "q[1]": 0.37}).to_csv(tmp_path / "log.csv")
    data = read(tmp_path / "log.csv", positions=["q[0]", "q[1]"])
    assert data.source["states"][:2] == ["q[0]", "q[1]"]
    assert not data.states[0][:, 3].any()


def test_row_without_a_reading_still_takes_its_time(tmp_path):
    frame = FRAME[["q", "u"]].assign(other=1)
    frame.iloc[50, :2] = np.nan
    frame.to_csv(tmp_path / "log.csv", index=False)
    assert_is_the_swing(read(tmp_path / "log.csv", dt=DT), 0.02)


@pytest.mark.parametrize("code", [9.9e37, -9999])
def test_overload_code_is_left_out_and_named_with_its_line(tmp_path, code):
    times = np.arange(100) / 100
    rows = pd.DataFrame({"t": times, "q": np.where(times == 0.5, code, np.sin(times))})
    rows.to_csv(tmp_path / "log.csv", index=False)
    with pytest.warns(UserWarning, match="at line 52, as an instrument's code"):
        data = read_log(tmp_path / "log.csv", "q")
    assert np.abs(np.concatenate(data.states)[:, 0]).max() < 1


def test_the_header_decides_on_small_degrees_and_says_so(tmp_path):
    FRAME.rename(columns={"q": "q (deg)"}).to_csv(tmp_path / "log.csv")
    with pytest.warns(UserWarning, match="like radians"):
        data = read(tmp_path / "log.csv")
    np.testing.assert_allclose(data.states[0][:, 0], np.radians(FRAME.q))


@pytest.mark.parametrize(
    ("name", "options", "size", "angle"),
    [
        ("q (px)", {}, 1, False),
        ("q (counts)", {"angles": []}, 1, False),
        ("q (°C)", {"angles": []}, 1, False),
        ("q (counts)", {"units": {"q": "turn/4096"}}, np.pi / 2048, True),
        ("q (deg)", {"units": {"q*": "MM"}}, 1e-3, False),
        ("q (counts)", {"degrees": False}, 1, True),
        ("q (nm)", {}, 1e-9, False),
        ("q in inches", {}, 0.0254, False),
        ("q / arcmin", {}, np.pi / 10_800, True),
    ],
)
def test_units_by_header_and_by_option(name, options, size, angle):
    data = read(FRAME.rename(columns={"q": name}), **options)
    np.testing.assert_allclose(data.states[0][:, 0], size * FRAME.q)
    assert bool(data.angles) == angle


def test_names_that_only_end_like_a_unit_keep_their_values():
    names = ["z_foot", "q_hr", "theta_in", "q_min"]
    data = read(FRAME.assign(**dict.fromkeys(names, FRAME.q)), positions=names)
    np.testing.assert_allclose(data.states[0][:, :4].T, [FRAME.q] * 4)
    assert data.origin.states[:4] == names


def test_a_velocitys_unit_says_that_its_position_is_a_length():
    frame = FRAME.assign(**{"v (m/s)": 8 * np.cos(2 * TIMES)})
    assert read(frame, velocities="v").angles == ()


def test_a_capital_t_is_no_clock_beside_time():
    frame = FRAME.rename(columns={"t": "time"}).assign(T=21 + 0.1 * TIMES)
    assert_is_the_swing(read(frame))
    assert_is_the_swing(read(frame.drop(columns="u").assign(T=FRAME.u), actions="T"))


def test_clocks_that_agree_need_no_choice_and_a_counter_is_no_clock():
    assert_is_the_swing(read(FRAME.assign(timestamp=1.7e9 + TIMES)))
    assert_is_the_swing(read(FRAME.assign(time=2 * TIMES), time="t"))
    assert_is_the_swing(read(FRAME.drop(columns="t").assign(time_step=range(200)), dt=DT))


def test_an_action_bounds_the_episode_and_a_dropout_splits_it():
    frame = FRAME.copy()
    frame.loc[np.r_[:20, 80:100, 150:200], "u"] = np.nan
    data = read(frame)
    for x, u, (first, end) in zip(data.states, data.actions, [(20, 80), (100, 150)], strict=True):
        np.testing.assert_allclose(x[:, 0], swing(TIMES[first : end + 1]))
        np.testing.assert_allclose(u[:, 0], drive(TIMES[first:end]))


def test_an_action_that_is_logged_on_change_is_held():
    frame, changes = FRAME.assign(u=np.nan), [0, 3, 5, 9, 90, 93, 198]
    frame.loc[changes, "u"] = np.arange(7.0)
    np.testing.assert_allclose(read(frame).actions[0][:, 0], frame.u.ffill()[:-1], atol=1e-9)


@pytest.mark.parametrize("ending", ["4.0", "4.000,1.2", "4.000,1.234567,0.5"])
def test_a_half_written_last_line_is_left_out(tmp_path, ending):
    lines = [f"{t:.3f},{u:.6f},{q:.6f}" for t, q, u in FRAME.to_numpy()]
    assert_is_the_swing(read(written(tmp_path, ["t,u,q", *lines, ending])))


def test_patterns_and_matrices_expand_and_follow_names_from_file_to_file(tmp_path):
    frame = FRAME.assign(q1=FRAME.q, q2=-FRAME.q, qd1=8 * np.cos(2 * TIMES)).drop(columns="q")
    frame["qd2"] = -frame.qd1
    data = read([frame, frame.iloc[:, ::-1]], positions="q*", velocities="qd*")
    assert data.origin.states == ["q1", "q2", "qd1", "qd2"]
    np.testing.assert_array_equal(*data.states)
    np.savez(tmp_path / "log.npz", t=TIMES, q=frame[["q1", "q2"]].T, u=FRAME.u[:-1])
    np.testing.assert_allclose(read(tmp_path / "log.npz").states[0][:, :2], data.states[0][:, :2])


@pytest.mark.parametrize(
    ("second", "options", "cause"),
    [
        (FRAME[["t", "u", "q"]], {"positions": 1, "actions": 2}, "another order"),
        (FRAME.rename(columns={"q": "q (mm)"}), {}, "is in mm, but .* no unit"),
        (FRAME.assign(q2=0), {"positions": "q*"}, "names 1 column.* but 2"),
        (FRAME[["t", "q"]], {}, "table 1 has no column 'u'"),
        (FRAME, {"runs": "lap"}, "runs=.*no column 'lap'"),
        (FRAME, {"units": {"z": "mm"}}, "names 'z'"),
    ],
)
def test_what_does_not_match_is_not_joined_or_ignored(second, options, cause):
    with pytest.raises(ValueError, match=cause):
        read([FRAME, second], **options)


def test_options_that_do_not_apply_get_a_warning():
    with pytest.warns(UserWarning, match="degrees="):
        read(FRAME, angles=[], degrees=True)
    with pytest.warns(UserWarning, match="time_unit="):
        read(FRAME.drop(columns="t"), dt=DT, time_unit="ms")


def test_blocks_of_a_long_text_and_pieces_of_a_long_spline_join_up(tmp_path, monkeypatch):
    t = 0.002 * np.arange(70_000) + np.random.default_rng(0).uniform(0, 5e-4, 70_000)
    pd.DataFrame({"t": t - t[0], "q": swing(t - t[0])}).to_csv(tmp_path / "log.csv", index=False)
    monkeypatch.setattr(text, "_BLOCK", 100_000)
    (x,) = read_log(tmp_path / "log.csv", "q", dt=0.002).states
    times = 0.002 * np.arange(len(x))
    np.testing.assert_allclose(x, np.c_[swing(times), 8 * np.cos(2 * times)], atol=1e-6)


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("q_yd", 0.9144),
        ("q_rotations", 2 * np.pi),
        ("q_revs_1", 2 * np.pi),
        ("q_mm_filtered", 1e-3),
        ("q-mm", 1e-3),
        ("q°", np.pi / 180),
        ("q [mm] (raw)", 1e-3),
    ],
)
def test_a_unit_is_found_anywhere_in_a_name(name, size):
    assert_is_the_swing(read(FRAME.assign(**{name: FRAME.q / size}), positions=name))


@pytest.mark.parametrize(("position", "velocity"), [("m", "m s-1"), ("m", "ms-1"), ("rad", "1/s")])
def test_spellings_of_a_rate(position, velocity):
    frame = FRAME.assign(v=8 * np.cos(2 * TIMES))
    frame.columns = ["t", f"q ({position})", "u", f"v ({velocity})"]
    assert_is_the_swing(read(frame, velocities="v"))


@pytest.mark.parametrize(
    ("header", "delimiter"),
    [
        (["t,q,u", "min,ft,1"], ","),
        (["min,ft,N", "t,q,u"], ","),
        (["t q u", "[min] [ft] [-]"], " "),
        (["timeMin,q_ft,u"], ","),
        (["time.minute,q_ft,u"], ","),
    ],
)
def test_units_of_the_clock_and_the_position_in_any_header(tmp_path, header, delimiter):
    rows = (FRAME / [60, 0.3048, 1]).to_csv(sep=delimiter, index=False, header=False)
    assert_is_the_swing(read(written(tmp_path, [*header, rows])))


MIDNIGHT = pd.Timestamp("2024-02-29 23:59:59") + pd.to_timedelta(TIMES, unit="s")


@pytest.mark.parametrize(
    "index",
    [MIDNIGHT.strftime("%I:%M:%S.%f %p"), MIDNIGHT.strftime("%M:%S.%f"), MIDNIGHT.astype("int64")],
)
def test_an_index_of_stamps_runs_on_past_midnight(tmp_path, index):
    FRAME[["q", "u"]].set_axis(index).to_csv(tmp_path / "log.csv")
    assert_is_the_swing(read(tmp_path / "log.csv"))


def test_a_frames_numbered_columns_keep_their_numbers_beside_its_index():
    frame = pd.DataFrame(FRAME[["q", "u"]].to_numpy(), MIDNIGHT.astype("int64").rename("stamp"))
    assert_is_the_swing(read(frame, positions=0, actions=1))
    assert_is_the_swing(read(frame.rename_axis(None), positions=0, actions=1))


def test_julian_days_are_no_seconds():
    data = read(FRAME.assign(t=2_460_000.5 + TIMES / 86_400))
    np.testing.assert_allclose(data.states[0][:, 0], swing(TIMES), atol=1e-3)


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (FRAME[:0], "no rows of data"),
        (FRAME.rename(columns={"q": "q.arm_rev_1"}), "no known angle"),
        (FRAME.rename(columns={"q": "q (rad×1000)"}), "no known angle"),
        (FRAME.assign(t2=2 * TIMES)[["t", "q", "t2", "u"]], "two clocks.*time="),
    ],
)
def test_bad_frames_are_refused(frame, cause):
    with pytest.raises(ValueError, match=cause):
        read(frame)


@pytest.mark.parametrize("second", ["# t,q (ft),u", "# t,u,q (m)"])
def test_a_second_header_in_a_comment_must_match_the_first(tmp_path, second):
    first = ["# t,q (m),u", *CLEAN[1:]]
    assert len(read(written(tmp_path, first + first)).states) == 2
    with pytest.raises(ValueError, match="second header"):
        read(written(tmp_path, [*first, second, *CLEAN[1:]]))


def test_blocks_may_differ_in_the_type_of_a_column(tmp_path, monkeypatch):
    cells = ["1"] * 80 + ["2.5"] * 60 + ["n/a"] + ["2.5"] * 59
    FRAME.assign(u=cells).to_csv(tmp_path / "log.csv", index=False)
    monkeypatch.setattr(text, "_BLOCK", 500)
    np.testing.assert_allclose(read(tmp_path / "log.csv").actions[0][:, 0], [1] * 80 + [2.5] * 119)


def test_a_lone_capital_t_is_a_clock_only_at_dt_and_a_cells_format_is_no_unit():
    assert_is_the_swing(read(FRAME.rename(columns={"t": "T"}), dt=DT))
    for dt in (None, 2 * DT):
        with pytest.raises(ValueError, match=r"T may be a clock.*time="):
            read(FRAME.rename(columns={"t": "T"}), dt=dt)
    assert_is_the_swing(read(FRAME.rename(columns={"t": "Time (hh:mm:ss)"})))


HEATER = pd.DataFrame({"t": TIMES, "y": 60 + 10 * swing(TIMES), "u": drive(TIMES)})


@pytest.mark.parametrize(
    ("header", "factor"),
    [("y", 1), ("y (°C)", 1), ("y [V]", 1), ("y (deg)", 1), ("y (mM)", 1), ("y (mm)", 1e-3)],
)
def test_an_output_keeps_its_numbers_unless_it_is_a_length(header, factor):
    data = read_log(HEATER.rename(columns={"y": header}), outputs="y", actions="u")
    np.testing.assert_allclose(data.states[0], factor * HEATER[["y"]], rtol=1e-12)
    assert (data.angles, data.origin.states, data.origin.outputs) == ((), ["y"], ["y"])
    assert not data.origin.derived_velocities
    assert "y is a plain measurement" in data.report
    assert "velocities" not in data.report


@pytest.mark.parametrize("velocities", [None, "v"])
def test_outputs_follow_the_velocities_and_are_remembered(velocities):
    heading = (np.degrees(swing(TIMES)) + 180) % 360 - 180
    log = FRAME.assign(v=8 * np.cos(2 * TIMES), y=HEATER.y, **{"heading (deg)": heading})
    data = read_log(log, "q", velocities, outputs=["y", "heading"], angles=["q", "heading"])
    expected = log[["q", "v", "y", "q"]]
    np.testing.assert_allclose(data.states[0], expected, atol=1e-3)
    assert data.origin.states == ["q", velocities or "q_dot", "y", "heading"]
    assert data.angles == (0, 3)
    assert not data.origin.derived_velocities
    again = read_log(log, **data.origin.log)
    np.testing.assert_array_equal(again.states, data.states)
    assert again.angles == data.angles
    assert read_log(log, "q", velocities, outputs="heading").angles == (0,)


def test_outputs_are_bridged_resampled_and_split_into_runs():
    holed = HEATER.assign(y=HEATER.y.mask(HEATER.index == 50))
    data = read_log(pd.concat([holed, HEATER]), outputs="y", actions="u", dt=2 * DT)
    np.testing.assert_allclose(data.states, [HEATER[["y"]][::2]] * 2, atol=1e-3)
    assert "bridged 1 empty cells in y" in data.report


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"actions": "u"}, "positions or outputs must name"),
        ({"positions": "y", "outputs": "y"}, "both as a position and as an output"),
        ({"outputs": "y", "velocities": "u"}, "one column per position"),
        ({"outputs": "y", "angles": ["u"]}, "among the outputs"),
        ({"outputs": "y"}, "is in °F, but"),
    ],
)
def test_outputs_that_cannot_be_read_are_refused(keywords, cause):
    logs = [HEATER.rename(columns={"y": header}) for header in ("y (°C)", "y (°F)")]
    with pytest.raises(ValueError, match=cause):
        read_log(logs, **keywords)


def test_settings_saved_without_outputs_still_read_a_log():
    log = read(FRAME).origin.log
    assert not log.pop("outputs")
    assert not Origin(log=log).outputs
    assert_is_the_swing(read_log(FRAME, **log))

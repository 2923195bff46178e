"""A known swing, written in the forms that people save, reads back the same."""

import numpy as np
import pandas as pd
import pytest
import scipy.io
from hypothesis import given, settings
from hypothesis import strategies as st

from neuroenvs import read_log
from neuroenvs.data.logs import formats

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
        (CLEAN[:2], "too little data.*at least 2"),
        ([], "empty"),
        (["\x00\x01\x02\x03\x89PNG"], "binary"),
        (["t,q (deg),u", *(f"{t},{np.sin(t)},0" for t in TIMES)], "like radians.*degrees="),
        (["t,q,u", *(f"{t},{40 * np.sin(5 * t)},0" for t in TIMES)], "like degrees.*degrees="),
        (["t,q,u", *(f"{20 * t},0.5,0" for t in range(50))], "time_unit="),
    ],
)
def test_bad_logs_get_one_line_with_the_cause(tmp_path, lines, cause):
    with pytest.raises(ValueError, match=cause) as error:
        read(written(tmp_path, lines))
    assert "\n" not in str(error.value)


def test_file_over_the_size_limit_is_refused(tmp_path):
    with (tmp_path / "log.csv").open("wb") as file:
        file.truncate(formats.SIZE_LIMIT + 1)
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
        ("q (deg)", "v", (180 / np.pi, 1)),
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

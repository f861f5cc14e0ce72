"""Files with two clocks or two sample times, coarse clocks, and stray rows."""

import re
from datetime import datetime, timedelta

import numpy as np
import pytest
import scipy.io

from tests.files.reading import codes, read, refusal, saved, table

K = np.arange(600)
U, Y = np.random.default_rng(0).normal(size=(2, 600)).round(3)


def wall(seconds, form="%Y-%m-%d %H:%M:%S"):
    start = datetime(2025, 3, 14, 10)
    return [(start + timedelta(seconds=float(s))).strftime(form) for s in seconds]


def fine_wall(seconds):
    return wall(seconds, "%Y-%m-%d %H:%M:%S.%f")


def log(**clocks):
    return table(clocks | {"u": U, "y": Y})


def mat(**variables):
    return saved(lambda file: scipy.io.savemat(file, {"u": U, "y": Y} | variables))


@pytest.mark.parametrize(
    ("name", "step"), [("Test (Sec)", 0.01), ("Time (s)", 0.01), ("time", 10), ("Board [ms]", 10)]
)
def test_a_fine_clock_beats_a_coarse_one(name, step):
    record = read(log(Clock=wall(K / 100), **{name: step * K}))
    assert (record.sample_time, record.clock.column, record.clock.even) == (0.01, name, True)


def test_a_boards_clock_beats_the_times_at_which_bursts_arrived():
    arrived = 0.1 * (K // 4 * 4 + 3) + 0.001 * (K % 4)
    record = read(log(at=fine_wall(arrived), millis=100 * K))
    assert (record.sample_time, record.clock.column, codes(record)) == (0.1, "millis", set())


def test_a_meter_of_hours_and_a_time_within_each_step_are_no_clocks():
    meters = {"Pump (h)": (K / 7200).round(6), "Step (s)": K % 100, "run time": K // 200}
    record = read(log(**meters, at=wall(K)))
    assert (record.sample_time, record.clock.column) == (1, "at")


def test_clocks_that_run_at_different_rates_are_not_guessed_between():
    text = log(time_s=K / 10, at=wall(K / 4))
    assert re.search("two clocks.*'at' runs 2.5 times as fast as 'time_s'.*`time`", refusal(text))
    assert read(text, time="time_s").sample_time == 0.1
    assert read(text, time="at").sample_time == 0.25


@pytest.mark.parametrize("stamps", [wall, fine_wall])
def test_a_pause_that_only_the_wall_clock_shows_is_a_gap(stamps):
    record = read(log(time_s=K / 10, at=stamps(K / 10 + 300 * (K >= 400))))
    assert record.sample_time == pytest.approx(0.1)
    assert {"uneven_sampling"} <= codes(record)
    assert np.diff(record.columns[record.clock.column]).argmax() == 399


@pytest.mark.parametrize("shift", [3600, -3600])
def test_summer_time_does_not_break_a_log_that_has_the_elapsed_time(shift):
    record = read(log(at=wall(60 * K + shift * (K >= 300)), time_min=K))
    assert (record.sample_time, record.clock.column, record.clock.even) == (60, "time_min", True)


@pytest.mark.parametrize("step", [0.1, 0.4, 1 / 64])
def test_a_coarse_clock_alone_gives_the_rate_of_the_rows(step):
    record = read(log(at=wall(0.53 + step * K)))
    assert record.sample_time == pytest.approx(step, rel=0.005)
    assert (record.clock.even, codes(record)) == (True, {"coarse_time"})


def test_a_coarse_clock_still_shows_a_gap():
    record = read(log(at=wall(10 * K + 1800 * (K >= 200), "%d.%m.%Y %H:%M")))
    assert (record.sample_time, record.clock.even) == (10, False)
    np.testing.assert_allclose(record.columns["at"], 10 * K + 1800 * (K >= 200))


def test_a_clock_that_hardly_ticks_within_the_log():
    assert read(log(Clock=wall(K / 1000), **{"Test (Sec)": K / 1000})).sample_time == 0.001


def test_a_coarse_clock_with_a_stray_row_or_rounded():
    for stray in ("", "2001-01-01 00:00:00"):
        assert read(log(at=with_stray(wall(K / 10), 55, stray))).sample_time == 0.1
    assert read(log(time=(K / 400).round(2))).sample_time == pytest.approx(0.0025, rel=0.005)


@pytest.mark.parametrize(
    ("parts", "step"),
    [
        ({"secs": 1_700_000_000 + K // 8, "nsecs": K % 8 * 125 * 10**6}, 0.125),
        ({"time": wall(K / 8, "%H:%M:%S"), "ms": K % 8 * 125}, 0.125),
        ({"hours": K // 360, "minutes": K // 6 % 60, "seconds": 10 * K % 60}, 10),
    ],
)
def test_a_time_in_parts(parts, step):
    record = read(log(**parts))
    assert (record.sample_time, record.clock.even) == (step, True)


def test_rising_temperatures_and_periods_are_no_clocks():
    warming = 20 + 5 * (1 - 0.99**K)
    for columns in (
        {"T1": 20 + K / 2, "Q1": U, "T2": 20 + K / 3, "Q2": Y},
        {"t1": warming, "q1": U, "t2": warming / 2, "q2": Y},
        {"t": 20 + K // 30, "y": Y},
        {"u": U, "Period (ms)": warming},
    ):
        record = read(table(columns))
        assert (list(record.columns), record.clock) == (list(columns), None)
    assert codes(read(log(time=K, t=warming, T=K / 2))) == set()


def test_subjects_in_turn_replicates_and_rows_logged_twice_are_no_coarse_clock():
    assert not read(table({"time": K // 2, "value": Y + 50 * (K % 2)})).clock.even
    assert not read(log(time=K // 3, subject=K % 3)).clock.even
    assert not read(table({"time": K // 3, "y": K // 3 + Y / 10})).clock.even
    assert not read(table({"time": K[:30] // 3, "y": Y[:30]})).clock.even
    assert not read(log(time=K // 3), sample_time=1).clock.even
    assert not read(table({"time": K // 2, "y": Y[K // 2]})).clock.even


def with_stray(values, row, stray):
    return [stray if k == row else value for k, value in enumerate(values)]


CLOCKS = {
    "seconds": ("time", K / 10, [0, 1e9, 59.94, "NaN"], 0.1),
    "from 1970": ("timestamp", 1_700_000_000_000 + 100 * K, [0, 17], 0.1),
    "capital": ("T", K / 10, [0, 999], 0.1),
    "newest first": ("time", K[::-1] / 10, [0, 1e9], 0.1),
    "stamps": ("at", wall(K), ["1970-01-01 00:00:00"], 1),
    "day first": ("at", wall(K, "%d.%m.%Y %H:%M:%S"), ["01.01.1970 00:00:00"], 1),
    "serial dates": ("time", 45000 + K / 1440, [0], 60),
}


@pytest.mark.parametrize("kind", CLOCKS)
@pytest.mark.parametrize("row", [0, 300, 599])
def test_no_stray_row_moves_the_sample_time(kind, row):
    name, times, strays, sample_time = CLOCKS[kind]
    for stray in strays:
        assert read(log(**{name: with_stray(times, row, stray)})).sample_time == sample_time


def test_a_stray_time_of_day_begins_no_new_day():
    record = read(log(at=with_stray(wall(K + 10_000, "%H:%M:%S"), 300, "00:00:00")))
    assert record.columns["at"][-1] - record.columns["at"][0] == 599


@pytest.mark.parametrize(
    ("form", "start"),
    [
        (" %m/%d  %H:%M:%S", (2023, 1, 14)),
        ("%m/%d %H:%M", (2023, 12, 29)),
        ("%d.%m. %H:%M", (2024, 2, 27)),
        ("%b %e %H:%M:%S", (2023, 2, 27)),
        ("%d-%b %H:%M", (2023, 6, 1)),
    ],
)
def test_dates_with_no_year(form, start):
    stamps = [(datetime(*start) + timedelta(minutes=15 * int(k))).strftime(form) for k in K]
    record = read(log(**{"Date/Time": stamps}))
    np.testing.assert_array_equal(record.columns["Date/Time"], 900 * K)
    assert record.sample_time == 900


@pytest.mark.parametrize(("header", "between"), [("Date/Time", "  "), ("date,time", "/2023,")])
def test_a_day_that_ends_at_24_hours(header, between):
    rows = [f"01/{day}{between}{h:02}:00:00,{h % 5}\n" for day in (14, 15) for h in range(1, 25)]
    record = read(f"{header},y\n{''.join(rows)}")
    assert (record.sample_time, record.clock.even) == (3600, True)


@pytest.mark.parametrize("step", [0.5, 10, 3600, 86_400])
def test_matlabs_datenum(step):
    assert read(mat(time=739_252.5 + step * K / 86_400)).sample_time == step


def test_seconds_of_the_size_of_dates_stay_seconds():
    assert read(log(time=45_000 + K / 100)).sample_time == 0.01
    assert read(log(time=740_000 + K / 100)).sample_time == 0.01


def test_a_controllers_sample_time_is_not_the_records():
    assert read(mat(ctrl={"Ts": 1.0}, fs=100)).sample_time == 0.01
    assert read(mat(ctrl={"Ts": 1.0}, t=K / 4)).sample_time == 0.25
    record = read(mat(ctrl={"Ts": 2.0}))
    assert (record.sample_time, codes(record)) == (2, {"time_guessed"})


def test_two_stated_sample_times_are_named():
    assert "0.1 by 'Ts', 0.01 by 'fs'" in refusal(mat(Ts=0.1, fs=100))
    assert read(mat(Ts=0.1, fs=100), sample_time=0.01).sample_time == 0.01
    assert read(mat(Ts=0.1, fs=10)).sample_time == 0.1
    assert read(mat(Ts=0.1, fs=100, t=K / 100)).sample_time == 0.01


def test_a_stated_sample_time_against_a_column_of_times():
    data = mat(Ts=0.1, t=100 * K)
    assert "'t' steps by 100, but the sample time is 0.1 by 'Ts'" in refusal(data)
    assert read(data, time_unit="ms").sample_time == 0.1
    assert read(data, time="t").sample_time == 100
    record = read(mat(Ts=0.001, tout=K / 10))
    assert (record.sample_time, codes(record)) == (0.1, {"sample_time_differs"})


def test_a_count_of_samples_with_a_gap_does_not_replace_the_sample_time():
    record = read(table({"index": K + 5 * (K > 99), "y": Y, "dt": [0.02] * 600}))
    assert (record.sample_time, record.clock.scale, record.clock.even) == (0.02, 0.02, False)


@pytest.mark.parametrize(
    "top",
    [
        "X,CH1,Start,Increment,\nSequence,Volt,-1.0e-03,5.0e-06\n",
        "X,CH1,t0 = -1e-3, tInc = 5e-06,\n",
        "Sample Interval,5e-6\n\nindex,CH1\n",
        "# Sample rate: 200 kHz\nindex,CH1\n",
        "Sampling period (us):,5\n\nindex,CH1\n",
    ],
)
def test_a_sample_time_above_the_table(top):
    record = read(top + "".join(f"{k},{y},\n" for k, y in enumerate(Y)))
    assert (record.sample_time, list(record.columns)[1:]) == (5e-6, ["CH1"])
    assert codes(record) <= {"time_guessed"}

"""Time columns, uneven rows and `resample`."""

from datetime import datetime, timedelta

import numpy as np
import pytest
import scipy.signal

from app import tables
from core.errors import SpecError
from core.local import ArrayTable
from core.problem.selection import select
from core.schema.data import DataSpec
from tests.files.reading import codes, read, refusal


def with_times(times, name="time"):
    return f"{name};y\n" + "".join(f"{time};{k % 3}\n" for k, time in enumerate(times))


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d %H:%M:%S.%f",
        "%Y-%m-%dT%H:%M:%S.%fZ",
        "%Y/%m/%d %H:%M:%S,%f +01:00",
        "%d.%m.%Y %H:%M:%S.%f",
        "%m/%d/%y %I:%M:%S.%f %p",
        "%d-%b-%Y %H:%M:%S.%f",
        "%a, %b %d, %Y %H:%M:%S.%f",
        "%H:%M:%S.%f",
    ],
)
def test_timestamps_across_a_midnight_give_the_sample_time(form):
    start = datetime(2024, 2, 1, 23, 59, 58)
    record = read(
        with_times((start + k * timedelta(seconds=0.25)).strftime(form) for k in range(20))
    )
    assert (record.sample_time, record.clock.even) == (0.25, True)
    np.testing.assert_allclose(np.diff(record.columns["time"]), 0.25)


def test_a_date_beside_a_time_of_day_shows_a_pause_of_one_day():
    times = [f"2024-01-{13 + k // 10};10:00:{k:02}" for k in range(20)]
    assert read(with_times(times[:10], "date;clock")).clock.even
    record = read(with_times(times, "date;clock"))
    assert (record.sample_time, record.clock.even) == (1, False)


def test_an_order_of_day_and_month_that_matters_is_not_guessed():
    text = with_times(f"01/0{k}/2024" for k in range(1, 6))
    assert "day_first" in refusal(text)
    assert read(text, day_first=False).sample_time == 86_400
    assert read(text, day_first=True).sample_time == pytest.approx(30.25 * 86_400)


@pytest.mark.parametrize(
    ("name", "start", "options", "sample_time"),
    [
        ("t", 0, {}, 10),
        ("Time (ms)", 0, {}, 0.01),
        ("time_us", 0, {}, 1e-5),
        ("millis", 0, {}, 0.01),
        ("Zeit [min]", 0, {}, 600),
        ("timestamp", 1_700_000_000_000, {}, 0.01),
        ("time", 0, {"time_unit": "ms"}, 0.01),
        ("time", 0, {"sample_time": 0.5}, 0.5),
        ("time", 0, {"time": "none"}, None),
        ("position", 0, {}, None),
        ("position", 0, {"time": "position"}, 10),
    ],
)
def test_the_time_column_and_its_unit(name, start, options, sample_time):
    assert read(with_times(start + 10 * np.arange(30), name), **options).sample_time == sample_time


def test_a_temperature_named_t_is_not_the_time():
    assert read(with_times(20 + 5 * (1 - 0.9 ** np.arange(50)), "T")).clock is None


RNG = np.random.default_rng(0)
EVEN = np.arange(300.0)
UNEVEN = {
    "gap": np.delete(EVEN, 100),
    "repeat": np.insert(EVEN, 100, 100),
    "restart": EVEN % 200,
    "change of rate": np.where(EVEN < 200, EVEN, 200 + 1.3 * (EVEN - 200)),
    "irregular": np.cumsum(RNG.uniform(0.55, 1.45, 300)),
    "no time": np.where(EVEN == 100, np.nan, EVEN),
}


def stored(local, columns, **options):
    record = tables.from_columns(columns, tables.Options(**options))
    local.tables["d"] = ArrayTable(record.columns, record.sample_time, record.clock)
    return record


def selected(local, **fields):
    return select(DataSpec(dataset="d", inputs=["u"], outputs=["y"], **fields), local, "data")


def test_jitter_is_accepted():
    record = read(with_times(EVEN + RNG.uniform(-0.2, 0.2, 300)))
    assert record.clock.even
    assert record.sample_time == pytest.approx(1, abs=0.002)


@pytest.mark.parametrize("kind", UNEVEN)
@pytest.mark.parametrize("options", [{}, {"sample_time": 1}])
def test_uneven_rows_are_never_taken_as_even(local, kind, options):
    u, y = RNG.normal(size=(2, len(UNEVEN[kind])))
    assert "uneven_sampling" in codes(stored(local, {"t": UNEVEN[kind], "u": u, "y": y}, **options))
    with pytest.raises(SpecError, match="Set `resample`"):
        selected(local)
    if kind != "irregular":
        np.testing.assert_array_equal(selected(local, rows=(0, 90)).y[:, 0], y[:90])


def test_resampling_a_gap_keeps_the_values_and_marks_the_hole(local):
    kept = np.delete(np.arange(300), [100, 101, 102, 250])
    u, y = RNG.normal(size=(2, 300))
    stored(local, {"t": kept * 1.001 + RNG.uniform(-0.1, 0.1, 296), "u": u[kept], "y": y[kept]})
    data = selected(local, resample=True)
    np.testing.assert_array_equal(data.y[:, 0], np.where(np.isin(EVEN, kept), y, np.nan))
    np.testing.assert_array_equal(data.u[99:104, 0], u[[99, 99, 99, 99, 103]])


def test_a_missing_input_is_interpolated_in_time(local):
    t = np.array([0, 0.1, 0.2, 3, 4, 4.1, 8, 9, 10])
    held = np.isin(t, [0, 4, 10])
    stored(local, {"t": t, "u": np.where(held, t, np.nan), "y": t})
    gappy = selected(local, resample=1.0, fill_inputs="linear")
    stored(local, {"t": t, "u": t, "y": t})
    np.testing.assert_allclose(gappy.u, selected(local, resample=1.0, fill_inputs="linear").u)


def test_resampling_to_a_longer_step_averages_the_input(local):
    u, y = RNG.normal(size=(2, 300))
    stored(local, {"u": u, "y": y}, sample_time=0.1)
    data = selected(local, resample=0.3)
    assert data.sample_time == 0.3
    np.testing.assert_allclose(data.u[:, 0], u.reshape(-1, 3).mean(axis=1), atol=1e-12)
    np.testing.assert_array_equal(data.y[:, 0], y[::3])


@pytest.mark.parametrize("step", [True, 0.05, 0.25, 1.0, 3.0])
def test_resampling_never_adds_a_measurement(local, step):
    t = np.array([0, 0.25, 0.5, 1, 2, 3.5, 5, 7, 9, 12, 24.2])
    stored(local, {"t": t, "u": np.ones(11), "y": t**2})
    data = selected(local, resample=step)
    rows = np.flatnonzero(~np.isnan(data.y[:, 0]))
    kept = data.y[rows, 0]
    assert np.isin(kept, t**2).all() and len(set(kept)) == len(kept)
    assert np.abs(np.sqrt(kept) - rows * data.sample_time).max() <= data.sample_time / 2
    assert len(kept) == len(t) or data.sample_time > 0.25


def test_an_output_that_is_logged_seldom_keeps_its_measurements_on_a_coarse_grid(local):
    y = np.where(np.arange(300) % 10 == 3, EVEN, np.nan)
    stored(local, {"t": EVEN, "u": np.ones(300), "y": y})
    np.testing.assert_array_equal(selected(local, resample=10.0).y[:, 0], y[3::10])


def test_an_irregular_record_gives_the_plant_once_resampled(local):
    """1/(5s + 1), simulated on a fine grid and read at random instants."""
    ticks = np.cumsum(RNG.integers(30, 170, 1500))
    ticks -= ticks[0]
    u = np.repeat(RNG.normal(size=150), 10)
    fine = np.repeat(u, np.diff(ticks, append=ticks[-1] + 1))
    pole = np.exp(-0.01 / 5)
    y = scipy.signal.lfilter([0, 1 - pole], [1, -pole], fine)[ticks]
    stored(local, {"time": ticks / 100, "u": u, "y": y + RNG.normal(0, 0.01, 1500)})
    data = {"dataset": "d", "inputs": ["u"], "outputs": ["y"], "resample": 1.0}
    model = {"type": "oe", "nb": 1, "nf": 1}
    found = local.run({"data": data, "model": model, "method": {"type": "pe"}}).parameters
    assert -1 / np.log(-found["f1"].value) == pytest.approx(5, rel=0.02)
    assert found["b1"].value / (1 + found["f1"].value) == pytest.approx(1, rel=0.02)


@pytest.mark.parametrize(
    ("kind", "resample", "words"), [("restart", True, "row 200"), ("gap", 1e-9, "longer one")]
)
def test_what_cannot_be_resampled_is_refused(local, kind, resample, words):
    stored(local, {"t": UNEVEN[kind], "u": UNEVEN[kind], "y": -UNEVEN[kind]})
    with pytest.raises(SpecError, match=words):
        selected(local, resample=resample)

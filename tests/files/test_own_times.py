"""Signals that each have their own times: a historian's tags, and LabVIEW's channels."""

import re
from datetime import datetime, timedelta

import nptdms
import numpy as np
import openpyxl
import pandas
import pytest

from app import tables
from core.errors import SpecError
from tests.files.reading import assert_holds, codes, read, refusal, saved, table
from tests.service.harness import body

RNG = np.random.default_rng(0)
K, nan = np.arange(40), np.nan
VALVE, TEMP = np.repeat([20.0, 60, 35, 50], 10), RNG.normal(80, 1, 40).round(2)
START = datetime(2025, 3, 1, 10)


def at(seconds):
    return START + timedelta(seconds=float(seconds))


def samples(valve=10 * K, temp=10 * K, values=VALVE):
    rows = [(at(t), "valve", x) for t, x in zip(valve, values, strict=True)]
    return sorted(rows + [(at(t), "temp", x) for t, x in zip(temp, TEMP, strict=True)], key=first)


def first(row):
    return row[0]


def text(rows, header="time,tag,value", form="{0:%Y-%m-%d %H:%M:%S.%f},{1},{2}"):
    return "\n".join([header, *(form.format(*row) for row in rows)]).strip() + "\n"


def workbook(rows):
    book = openpyxl.Workbook()
    for row in [("time", "tag", "value"), *rows]:
        book.active.append(row)
    return saved(book.save)


def frame(rows):
    return pandas.DataFrame(rows, columns=["time", "tag", "value"])


ROWS = samples()
LONG = {
    "plain": text(ROWS),
    "tag first": text(ROWS, "TagName;Value;Timestamp", "{1};{2};{0:%d.%m.%Y %H:%M:%S}"),
    "tag by tag": text(sorted(ROWS, key=lambda row: row[1], reverse=True)),
    "newest first": text(ROWS[::-1]),
    "shuffled": text([ROWS[k] for k in RNG.permutation(80)]),
    "two exports that overlap": text(ROWS[:50] + ROWS[30:]),
    "no header": text(ROWS, ""),
    "other names": text(ROWS, "quand,quoi,combien"),
    "one scan, milliseconds apart": text(samples(valve=10 * K + 0.03)),
    "the same, with other names": text(samples(valve=10 * K + 0.03), "quand,quoi,combien"),
    "date and time": text(ROWS, "Date,Time,Tagname,Value", "{0:%Y-%m-%d,%H:%M:%S},{1},{2}"),
    "quality": text(ROWS, "time,tag,value,quality,unit", "{0},{1},{2},192,%"),
    "many texts": text(ROWS, "time,tag,value,a,b,c,d,e,f", "{0},{1},{2},p,q,r,s,t,u"),
    "influx": text(ROWS, "_start,_time,_value,_field,host", "2025-01-01T00:00:00Z,{0},{2},{1},a"),
    "xlsx": workbook(ROWS),
    "parquet": saved(frame(ROWS).to_parquet),
    "categories": saved(frame(ROWS).astype({"tag": "category"}).to_parquet),
}


@pytest.mark.parametrize("name", LONG)
def test_a_long_form_gives_a_column_for_each_tag(name):
    record = read(LONG[name])
    time, *tags = record.columns
    assert (sorted(tags), record.sample_time, record.clock.even) == (["temp", "valve"], 10, True)
    np.testing.assert_allclose(record.columns[time], 10 * K, atol=1e-6)
    np.testing.assert_array_equal([record.columns[n] for n in ("valve", "temp")], [VALVE, TEMP])
    assert codes(record) <= {"text_columns", "other_variables"}


def test_each_tag_keeps_its_own_times():
    record = read(text(samples(valve=[0, 103, 297], values=[1, 2, 3])))
    times = np.sort([*(10 * K), 103, 297])
    valve, temp = np.full((2, 42), nan)
    valve[np.isin(times, [0, 103, 297])], temp[times % 10 == 0] = [1, 2, 3], TEMP
    assert_holds(record, {"time": times, "valve": valve, "temp": temp})
    assert (record.sample_time, record.clock.even) == (10, False)
    assert {"own_times", "uneven_sampling"} <= codes(record)


def test_tags_may_be_switches_or_text_and_have_units_and_a_quality():
    rows = [
        (*row, "Bad" if row[0] == at(50) and row[1] == "temp" else "Good", "°C") for row in ROWS
    ]
    rows += [(at(10 * k), "pump", ["OFF", "ON"][k % 2], "Good", "") for k in K]
    rows += [(at(10 * k + 1), "batch", "A17", "Good", "") for k in K]
    record = read(text(rows, "time,tag,value,quality,unit", "{0},{1},{2},{3},{4}"))
    temp = np.where(K == 5, nan, TEMP)
    assert_holds(record, {"time": 10 * K, "valve": VALVE, "temp": temp, "pump": K % 2})
    assert record.units["temp"] == "°C"
    assert {"bad_quality", "text_columns"} <= codes(record)


def test_text_among_a_tags_numbers_is_named():
    data = text([*ROWS, (at(400), "temp", "I/O Timeout")])
    assert "Line 82 has 'I/O Timeout'" in refusal(data)
    assert np.isnan(read(data, missing=["I/O Timeout"]).columns["temp"][-1])


def test_tags_that_are_numbers_or_take_two_columns():
    numbered = [(t, 7 if tag == "valve" else 9, x) for t, tag, x in ROWS]
    record = read(text(numbered, "time,TagID,value"))
    assert_holds(record, {"time": 10 * K, "TagID_7": VALVE, "TagID_9": TEMP})
    rows = [(t, f"{rig},{tag}", x + k) for t, tag, x in ROWS for k, rig in enumerate("AB")]
    record = read(text(rows, "time,rig,tag,value"))
    assert list(record.columns) == ["time", "A.valve", "B.valve", "A.temp", "B.temp"]
    np.testing.assert_array_equal(record.columns["B.temp"], TEMP + 1)


def test_the_options_of_a_long_form():
    assert list(read(text(ROWS), tags="none").columns) == ["time", "value"]
    assert list(read(text(ROWS), ignore=["valve"]).columns) == ["time", "temp"]
    assert list(read(text(ROWS), variables=["valve"]).columns) == ["time", "valve"]
    assert "Did you mean 'tag'" in refusal(text(ROWS), tags="tags")
    assert "named in 'tag', but no times" in refusal(text(ROWS, "tag,value", "{1},{2}"))


def test_tags_that_look_like_numbers_or_totals():
    for valve, temp in (("101", "TT"), ("Flow", "Total flow")):
        record = read(text(ROWS).replace("valve", valve).replace("temp", temp))
        assert_holds(record, {"time": 10 * K, valve: VALVE, temp: TEMP})


def test_a_tag_with_its_accent_written_in_two_ways():
    data = text(ROWS).replace("temp", "de\u0301bit", 1).replace("temp", "d\u00e9bit")
    assert_holds(read(data), {"time": 10 * K, "valve": VALVE, "d\u00e9bit": TEMP})


def test_tags_on_a_coarse_clock():
    rows = [(at(k // 4), *pair) for k in K for pair in (("valve", VALVE[k]), ("temp", TEMP[k]))]
    record = read(text(rows, form="{0},{1},{2}"))
    assert_holds(record, {"time": K / 4, "valve": VALVE, "temp": TEMP})


def test_modes_and_runs_are_not_tags():
    recipe = {"t": K, "state": K // 10, "y": TEMP}
    assert_holds(read(table(recipe | {"name": ["fill"] * 20 + ["heat"] * 20})), recipe)
    for mode in (["auto", "hand"] * 20, ["auto"] * 20 + ["hand"] * 20):
        assert_holds(read(table({"t": K, "mode": mode, "y": TEMP})), {"t": K, "y": TEMP})
    runs = table({"run": ["a"] * 20 + ["b"] * 20, "t": K % 20, "y": TEMP})
    assert_holds(read(runs), {"t": K % 20, "y": TEMP})
    assert "long_form" in codes(read(runs))
    assert_holds(read(runs, tags="run"), {"t": K[:20], "a": TEMP[:20], "b": TEMP[20:]})


def test_the_limits_hold_for_the_table_that_tags_would_make():
    def admit(rows, columns):
        if rows * columns > 10_000:
            raise SpecError("body", f"{rows} by {columns}", "")

    data = table(
        {"t": np.arange(1000), "tag": [f"x{k % 100}" for k in range(1000)], "value": [1] * 1000}
    )
    with pytest.raises(SpecError, match="by 101"):
        tables.read(data.encode(), tables.Options(), admit)


@pytest.mark.parametrize("names", ["time,u,time,y", "u Time,u,y Time,y", "t_u,u,t_y,y"])
@pytest.mark.parametrize("spell", [str, at])
def test_a_column_of_times_before_each_signal(names, spell):
    rows = zip(map(spell, 10 * K), VALVE, map(spell, 10 * K + 20), TEMP, strict=True)
    record = read(text(rows, names, "{0},{1},{2},{3}"))
    assert (record.sample_time, record.clock.even) == (10, True)
    np.testing.assert_array_equal(record.columns["u"], [*VALVE, nan, nan])
    np.testing.assert_array_equal(record.columns["y"], [nan, nan, *TEMP])


def test_a_historians_export_gives_the_plant(service, tmp_path):
    """2/(50 s + 1). The valve is logged when it moves, and the temperature every 10 s."""
    moves = np.append(0, np.cumsum(RNG.uniform(60, 300, 60)).round(1))
    valve, times = RNG.uniform(20, 60, 61).round(1), 3 + 10.0 * np.arange(moves[-1] // 10)
    ages = np.maximum(times[:, None] - moves[1:], 0)
    temp = 2 * valve[0] + 2 * (1 - np.exp(-ages / 50)) @ np.diff(valve)
    temp += RNG.normal(0, 0.1, len(temp))
    rows = [(at(t), "FV101", x) for t, x in zip(moves, valve, strict=True)]
    rows += [(at(t), "TT102", round(x, 3)) for t, x in zip(times, temp, strict=True)]
    (path := tmp_path / "export.csv").write_text(text(sorted(rows)))
    dataset = service.upload_file(path)
    said = str(body(service.http.get(f"/v1/datasets/{dataset}"), 200)["warnings"])
    assert "`resample`" in said and "`fill_inputs`" in said
    data = {"dataset": dataset, "inputs": ["FV101"], "outputs": ["TT102"]}
    data |= {"resample": True, "fill_inputs": "hold"}
    result = service.run({"data": data, "model": {"type": "oe", "nb": 2, "nf": 1, "nk": 0}})
    assert result["derived"]["gain[TT102,FV101]"]["value"] == pytest.approx(2, rel=0.01)
    assert -10 / np.log(result["poles"][0][0]) == pytest.approx(50, rel=0.02)


def tdms(*channels):
    def write(file):
        with nptdms.TdmsWriter(file) as writer:
            writer.write_segment([nptdms.ChannelObject(*channel) for channel in channels])

    return saved(write)


def waveform(step, late=0.0, **more):
    return {"wf_increment": step, "wf_start_time": np.datetime64(at(late)), **more}


@pytest.mark.parametrize("later", [waveform(0.01, 0.03), waveform(0.01, wf_start_offset=0.03)])
def test_tdms_channels_that_start_apart(later):
    record = read(tdms(("g", "u", VALVE, waveform(0.01, unit_string="V")), ("g", "y", TEMP, later)))
    np.testing.assert_array_equal(record.columns["u"], [*VALVE, nan, nan, nan])
    np.testing.assert_array_equal(record.columns["y"], [nan, nan, nan, *TEMP])
    assert (record.sample_time, record.clock.even, record.units["u"]) == (0.01, True, "V")


def test_tdms_channels_at_two_rates():
    record = read(tdms(("g", "y", TEMP[:10], waveform(0.04)), ("g", "u", VALVE, waveform(0.01))))
    np.testing.assert_array_equal(record.columns["u"], VALVE)
    np.testing.assert_array_equal(record.columns["y"], np.where(K % 4, nan, TEMP[K // 4]))
    assert (record.sample_time, record.clock.even) == (0.01, True)


def test_tdms_settings_and_thinned_copies_do_not_disturb_the_channels():
    channels = [("all", "u", VALVE, waveform(0.01)), ("all", "y", TEMP, waveform(0.01))]
    others = [("thinned", "u", VALVE[::4], waveform(0.04)), ("info", "gain", np.array([2.0]))]
    record = read(tdms(*channels, *others))
    assert_holds(record, {"all.u": VALVE, "all.y": TEMP})
    assert (record.sample_time, codes(record)) == (0.01, {"other_variables"})


def test_tdms_single_values_with_a_channel_of_times():
    record = read(tdms(("g", "Time", K / 4, waveform(1.0)), ("g", "y", TEMP, waveform(1.0))))
    assert (record.sample_time, codes(record)) == (0.25, set())


def lvm(rows, names="X_Value,u,y,Comment", **fields):
    head = "".join(f"{key},{cells}\n" for key, cells in fields.items())
    top = f"LabVIEW Measurement\n***End_of_Header***\n\n{head}***End_of_Header***\n{names}\n"
    return (top + "\n".join(rows.split()) + "\n").replace(",", "\t")


SHIFTED = {"X_Value": [0, 0.5, 1, 1.5], "u": [1, 2, 3, nan], "y": [nan, 4, 5, 6]}
DAYS = "2025/03/01,2025/03/01"


@pytest.mark.parametrize(
    ("data", "columns"),
    [
        (lvm(",1,4 ,2,5 ,3,6", Delta_X="0.5,0.5", X0="0,0.5"), SHIFTED),
        (lvm(",1,4 ,2,5 ,3,6", Delta_X="0.5,0.5", Date=DAYS, Time="10:00:00,10:00:00.5"), SHIFTED),
        (lvm("0,1,0.5,4 0.5,2,1,5 1,3,1.5,6", "X_Value,u,X_Value,y", Delta_X="0.5,,0.5"), SHIFTED),
        (
            lvm("0,1,4 0.5,2,5 1,3,", Delta_X="0.5,1"),
            {"X_Value": [0, 0.5, 1], "u": [1, 2, 3], "y": [4, nan, 5]},
        ),
        (lvm(",,4 ,,5 ,,6", Delta_X="1,0.5", Samples="0,3"), {"u": [nan] * 3, "y": [4, 5, 6]}),
    ],
)
def test_lvm_channels_have_their_own_times(data, columns):
    assert_holds(record := read(data), columns)
    assert record.sample_time == 0.5


def test_a_second_value_at_one_time_is_kept_and_named():
    record = read(text([*ROWS, (at(100), "temp", 1.0)]))
    assert re.search("'temp' has a second value", str(record.warnings))
    assert (len(record.columns["temp"]), record.clock.even) == (41, False)

"""Spreadsheets, files of arrays and LabVIEW's files."""

from datetime import datetime, timedelta

import h5py
import nptdms
import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest
import scipy.io

from app import children, tables
from core.errors import SpecError
from tests.files.reading import assert_holds, codes, read, refusal, saved

U, Y = np.random.default_rng(0).normal(size=(2, 12))
STAMPS = [datetime(2024, 1, 31, 23, 59) + k * timedelta(seconds=10) for k in range(12)]


def test_a_workbook_with_a_cover_a_title_dates_and_an_error_cell():
    book = openpyxl.Workbook()
    book.active.append(["Notes on the rig"])
    sheet = book.create_sheet("Run")
    for row in (["Run 1"], [], [None, "When", "u", "y"], [None, None, "V", "mm"]):
        sheet.append(row)
    for k, stamp in enumerate(STAMPS):
        sheet.append([None, stamp, 1.125 + k, "#DIV/0!" if k == 3 else k])
    record, k = read(saved(book.save)), np.arange(12.0)
    assert_holds(record, {"When": 10 * k, "u": 1.125 + k, "y": np.where(k == 3, np.nan, k)})
    assert (record.sample_time, record.read_as["sheet"], record.units["y"]) == (10, "Run", "mm")
    assert "Did you mean 'Run'" in refusal(saved(book.save), sheet="run")


@pytest.mark.parametrize(
    ("first", "step", "form"),
    [
        (0, 4e-4, "mm:ss.000"),
        (0, 3 * 3600, "hh:mm:ss"),
        (0, 6 * 86_400, "hh:mm:ss"),
        (0, 50 * 86_400, "[h]:mm:ss"),
        (0.5, 1 / 75, "[h]:mm:ss.000"),
        (45_000.5, 0.0025, "yyyy-mm-dd hh:mm:ss.000"),
    ],
)
def test_a_sheets_times_past_a_day_and_below_a_millisecond(first, step, form):
    book = openpyxl.Workbook()
    book.active.append(["time", "y"])
    for k, y in enumerate(Y):
        book.active.append([first + k * step / 86_400, y])
        book.active.cell(k + 2, 1).number_format = form
    record = read(saved(book.save))
    assert (record.sample_time, record.clock.even) == (pytest.approx(step, rel=1e-4), True)


def test_a_sheet_with_each_line_in_one_cell():
    book = openpyxl.Workbook()
    for line in ("u,y", "1,2.5", "3,4.5"):
        book.active.append([line])
    assert_holds(read(saved(book.save)), {"u": [1, 3], "y": [2.5, 4.5]})


@pytest.mark.parametrize("version", ["4", "5"])
def test_matlab_vectors_matrices_and_the_sample_time(version):
    variables = {"u": U, "y": np.column_stack([Y, 2 * Y]), "Ts": 0.1, "gains": [1.0, 2.0, 3.0]}
    record = read(saved(lambda file: scipy.io.savemat(file, variables, format=version)))
    assert_holds(record, {"u": U, "y_1": Y, "y_2": 2 * Y})
    assert record.sample_time == 0.1
    assert "other_variables" in codes(record)


def test_simulinks_structure_with_time():
    signals = np.array([(U, "force"), (Y, "angle")], dtype=[("values", "O"), ("label", "O")])
    scope = {"scope": {"time": np.arange(12) / 4, "signals": signals}}
    record = read(saved(lambda file: scipy.io.savemat(file, scope)))
    assert_holds(record, {"time": np.arange(12) / 4, "force": U, "angle": Y})


def test_matlab_7_3_may_not_read_other_files(tmp_path):
    U.tofile(tmp_path / "other")
    with h5py.File(tmp_path / "a.mat", "w", userblock_size=512) as file:
        file.create_dataset("u", (12,), "f8", external=[(tmp_path / "other", 0, 96)])
    header = b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM"
    assert "other files" in refusal(header + (tmp_path / "a.mat").read_bytes()[128:])


def test_npz_and_the_choice_of_variables():
    data = saved(lambda file: np.savez(file, u=U, y=Y, long=np.arange(99), fs=50))
    record = read(data, variables=["u", "y"])
    assert_holds(record, {"u": U, "y": Y})
    assert record.sample_time == 0.02


def test_pickled_arrays_are_not_loaded():
    assert "cannot be read" in refusal(saved(lambda f: np.savez(f, u=np.array([{}, {}]))))


def test_parquet_with_timestamps_nulls_and_text():
    columns = {"at": STAMPS, "u": U, "n": [None, *range(11)], "mode": ["auto"] * 12}
    record = read(saved(lambda file: pyarrow.parquet.write_table(pa.table(columns), file)))
    assert_holds(record, {"at": 10 * np.arange(12), "u": U, "n": [np.nan, *range(11)]})
    assert record.sample_time == 10
    assert "'mode'" in record.warnings[0].message


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.string_view(), "dictionary"])
def test_parquet_text_of_any_type(kind):
    def text(cells):
        return (
            pa.array(cells).dictionary_encode() if kind == "dictionary" else pa.array(cells, kind)
        )

    columns = {"time": text([f"{t:%d.%m.%Y %H:%M:%S}" for t in STAMPS]), "u": U}
    columns |= {"n": text([f"{k},5" for k in range(12)]), "mode": text(["a", "b", None] * 4)}
    columns |= {"comment": text([""] * 12)}
    record = read(saved(lambda file: pyarrow.parquet.write_table(pa.table(columns), file)))
    assert_holds(record, {"time": 10 * np.arange(12), "u": U, "n": np.arange(12) + 0.5})


def test_parquet_with_a_date_beside_a_time_of_day():
    columns = {"day": [t.date() for t in STAMPS], "clock": [t.time() for t in STAMPS], "u": U}
    record = read(saved(lambda file: pyarrow.parquet.write_table(pa.table(columns), file)))
    assert (record.sample_time, record.clock.even) == (10, True)


def test_tdms():
    def write(file):
        rate = {"wf_increment": 0.001}
        with nptdms.TdmsWriter(file) as writer:
            writer.write_segment(
                [nptdms.ChannelObject("g", *c, rate) for c in (("u", U), ("y", Y))]
            )

    record = read(saved(write))
    assert_holds(record, {"u": U, "y": Y})
    assert record.sample_time == 0.001


@pytest.mark.parametrize(("second", "even"), [("1,5", True), ("9,0", False)])
def test_labview_segments_are_joined_and_a_pause_is_seen(second, even):
    def segment(start):
        return (
            f"\t\nChannels\t1\nX0\t{start}\nDelta_X\t0,5\n***End_of_Header***\n"
            "X_Value\tForce\tComment\n\t1,125\tgo\n\t2,250\n\t3,500\n"
        )

    header = "LabVIEW Measurement\t\nDecimal_Separator\t,\n***End_of_Header***\n"
    record = read(header + segment("0,0") + segment(second))
    np.testing.assert_array_equal(record.columns["Force"], [1.125, 2.25, 3.5] * 2)
    assert (record.sample_time, record.clock.even) == (0.5, even)


def test_a_damaged_file_is_refused():
    data = saved(lambda file: scipy.io.savemat(file, {"u": U}, do_compression=True))
    assert "Save it again" in refusal(data[:-30])


def test_limits_hold_for_what_is_unpacked():
    def admit(rows, columns):
        raise SpecError("body", f"{rows} by {columns}", "")

    data = saved(lambda file: np.savez_compressed(file, y=np.zeros((10**6, 2))))
    with pytest.raises(SpecError, match="1000000 by 2"):
        tables.read(data, tables.Options(), admit)


def test_a_reader_is_kept_and_one_that_has_died_is_replaced():
    data = saved(lambda file: np.savez(file, u=U, y=Y))

    def readers():
        assert_holds(read(data), {"u": U, "y": Y})
        return [child for idle in children._idle.values() for child in idle]

    [first] = readers()
    assert readers() == [first]
    first.kill()
    first.wait()
    assert readers() != [first]


def test_a_sheets_numbers_stay_exact_beside_text_with_decimal_commas():
    book, numbers = openpyxl.Workbook(), [1.234, 2.125, -3.001, 1.5e-7, 1.2e21, 4.0]
    book.active.append(["a", "b", "c"])
    for x in numbers:
        book.active.append([x, "0,5", 1.234])
    assert_holds(read(saved(book.save)), {"a": numbers, "b": [0.5] * 6, "c": [1.234] * 6})

"""What MATLAB, Simulink, Octave and Modelica save."""

import matio
import numpy as np
import pandas
import pytest
import scipy.io
import scipy.sparse
from matio.utils.matclass import MatlabOpaque

from tests.files.reading import assert_holds, codes, read, refusal, saved

K, nan = np.arange(12), np.nan
U, Y = np.random.default_rng(0).normal(size=(2, 12))


@pytest.fixture(params=["v7", "v7.3"])
def mat(request, tmp_path):
    def save(**variables):
        matio.save_to_mat(tmp_path / "a.mat", variables, version=request.param)
        return (tmp_path / "a.mat").read_bytes()

    return save


def plain(version="5", **variables):
    return saved(lambda file: scipy.io.savemat(file, variables, format=version))


def cells(*items):
    made = np.empty((1, len(items)), object)
    for i, item in enumerate(items):
        made[0, i] = np.array([item]) if isinstance(item, str) else item
    return made


def instance(kind, **properties):
    texts = {k: np.array([v]) for k, v in properties.items() if isinstance(v, str)}
    return MatlabOpaque(properties=properties | texts, classname=kind)


def timetable(times, **columns):
    return pandas.DataFrame(columns, pandas.Index(times, name="Time"))


def test_the_columns_have_one_order(mat):
    columns = {name: U + k for k, name in enumerate("abcdefgh")}
    assert_holds(read(mat(**columns)), columns)


def test_a_table_with_text_and_dates(mat):
    dates = pandas.date_range("2024-01-31", periods=12, freq="30s")
    frame = pandas.DataFrame(
        {"when": dates, "y": Y, "u": U, "mode": pandas.Categorical(["a"] * 12)}
    )
    record = read(mat(T=frame, gain=np.float64(2)))
    assert_holds(record, {"when": 30 * K, "y": Y, "u": U})
    assert (record.sample_time, codes(record)) == (30, {"text_columns"})


def test_a_table_in_long_form(mat):
    frame = pandas.DataFrame({"t": K // 2, "tag": ["u", "y"] * 6, "value": U})
    assert_holds(read(mat(T=frame)), {"t": K[:6], "u": U[::2], "y": U[1::2]})


def test_a_timetable_keeps_its_times_when_variables_are_chosen(mat):
    data = mat(TT=timetable(pandas.to_timedelta(250 * K, "ms"), u=U, y=Y), Ts=np.float64(9))
    assert_holds(read(data), {"Time": K / 4, "u": U, "y": Y})
    record = read(data, variables=["y"])
    assert_holds(record, {"Time": K / 4, "y": Y})
    assert (record.sample_time, codes(record)) == (0.25, set())


def test_timetables_are_matched_by_time_unless_they_are_two_runs(mat):
    early, late = (pandas.to_timedelta(K + shift, "s") for shift in (0, 2))
    record = read(mat(a=timetable(early, u=U), b=timetable(late, y=Y)))
    assert_holds(record, {"time": np.arange(14), "a.u": [*U, nan, nan], "b.y": [nan, nan, *Y]})
    record = read(mat(a=timetable(early, y=U), b=timetable(late, y=Y)))
    assert_holds(record, {"a.Time": K, "a.y": U})
    assert "'b.y'" in record.warnings[0].message


IDDATA = {
    "Domain": "Time",
    "OutputData": cells(np.column_stack([Y, 2 * Y])),
    "OutputName": cells("level", "flow"),
    "OutputUnit": cells("m", "l/s"),
    "InputData": cells(U[:, None]),
    "InputName": cells(),
    "Ts": cells(np.float64(0.5)),
    "TimeUnit": "minutes",
}


def old_object(kind, fields):
    record = np.array([[tuple(fields.values())]], [(name, object) for name in fields])
    return plain(z=scipy.io.matlab.MatlabObject(record, kind))


def test_iddata(mat):
    stored = {f"{name}_": value for name, value in IDDATA.items()}
    for data in (old_object("iddata", IDDATA), mat(z=instance("iddata", **stored))):
        assert_holds(record := read(data), {"u1": U, "level": Y, "flow": 2 * Y})
        assert (record.sample_time, record.units) == (30, {"level": "m", "flow": "l/s"})


def test_iddata_with_uneven_times_several_experiments_or_frequencies():
    uneven = {"Ts": cells(np.empty(0)), "SamplingInstants": cells(K[:, None] ** 2.0)}
    assert not read(old_object("iddata", IDDATA | uneven)).clock.even
    two = {
        "OutputData": cells(Y[:, None], Y[:5, None]),
        "InputData": cells(U[:, None], U[:5, None]),
    }
    data = old_object("iddata", IDDATA | two | {"Ts": cells(1.0, 2.0)})
    assert_holds(read(data), {"Exp1.u1": U, "Exp1.level": Y})
    assert read(data, variables=["Exp2"]).sample_time == 120
    assert "frequency domain" in refusal(old_object("iddata", IDDATA | {"Domain": "Frequency"}))


def timeseries(data, name="", **times):
    about = instance("tsdata.timemetadata", Units="seconds", **times)
    return instance("timeseries", Name=name, Data_=data, Time_=np.empty((0, 0)), TimeInfo=about)


def test_timeseries_alone_and_in_simulinks_dataset(mat):
    even = {"Start_": np.float64(0), "Increment_": np.float64(0.5), "Length": np.float64(12)}
    u, y = (
        timeseries(U.reshape(1, 1, 12), "valve", **even),
        timeseries(Y[:6], "level", Time_=K[:6] * 1.0),
    )
    slow = np.where(K % 2, nan, Y[K // 2])
    assert_holds(read(mat(u=u)), {"u.time": K / 2, "u": U})
    assert_holds(read(mat(u=u, y=y)), {"time": K / 2, "u": U, "y": slow})
    record = read(mat(logs=instance("Simulink.SimulationData.Dataset", Elements=cells(u, y))))
    assert_holds(record, {"time": K / 2, "valve": U, "level": slow})


def test_another_object_is_named_and_is_never_data(mat):
    other = instance("tf", Numerator=np.arange(99.0))
    assert "G (tf)" in refusal(mat(G=other))
    assert_holds(record := read(mat(G=other, u=U)), {"u": U})
    assert "G (tf)" in record.warnings[0].message


def test_structures_with_their_own_times_are_not_put_side_by_side():
    record = read(plain(a={"t": K, "u": U}, b={"t": K + 1, "y": Y}))
    assert_holds(record, {"time": np.arange(13), "a.u": [*U, nan], "b.y": [nan, *Y]})
    assert read(plain(a={"t": K / 2, "u": U}, b={"t": K / 2, "y": Y})).sample_time == 0.5


@pytest.mark.parametrize("version", ["4", "5"])
def test_a_sparse_vector(version):
    pulses = np.where(K % 5, 0, U)
    data = plain(version, u=scipy.sparse.csc_array(pulses[:, None]), y=Y)
    assert_holds(read(data), {"u": pulses, "y": Y})


def block(name, kind, *lines):
    return "\n".join([f"# name: {name}", f"# type: {kind}", *lines, "\n\n"])


def matrix(name, rows, kind="matrix"):
    size = f"# rows: {len(rows)}", f"# columns: {len(rows[0].split())}"
    return block(name, kind, *size, *rows)


OCTAVE = "".join(
    [
        "# Created by Octave 9.2.0, Wed Jan 31 12:00:00 2024 UTC <me@rig>\n",
        block("t", "double_range", "# base, limit, increment", "0 0.30000000000000004 0.1"),
        matrix("u", [" 1.5 NA 3 4"], "global matrix"),
        block("note", "string", "# elements: 1", "# length: 7", "1 2 3 4"),
        block("run", "scalar struct", "# ndims: 2", " 1 1", "# length: 2"),
        matrix("y", [" 1 2", " 3 4", " 5 6", " 7 8"]),
        block("n", "int16 matrix", "# ndims: 2", " 4 1", " 9", " 8", " 7", " 6"),
        block("pulse", "sparse matrix", "# nnz: 1", "# rows: 4", "# columns: 1", "2 1 5"),
        block("f", "function handle", "@<anonymous>", "@(x) x + 1"),
        block("Ts", "scalar", "0.10000000000000001"),
    ]
)


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_octaves_text(end):
    record = read(OCTAVE.replace("\n", end))
    columns = {"t": 0.1 * K[:4], "u": [1.5, nan, 3, 4], "run.y_1": [1, 3, 5, 7]}
    columns |= {"run.y_2": [2, 4, 6, 8], "run.n": [9, 8, 7, 6], "pulse": [0, 5, 0, 0]}
    assert_holds(record, columns)
    assert record.sample_time == 0.1


def test_octaves_text_cut_short_and_its_binary_format():
    assert "cut short" in refusal(OCTAVE[: OCTAVE.index(" 7 8")])
    assert "save -v7" in refusal(b"Octave-1-L\0\1\0\0\0u")


@pytest.mark.parametrize("layout", ["binNormal", "binTrans"])
def test_a_modelica_result(layout):
    def characters(texts, turned=layout == "binTrans"):
        rows = [text.ljust(40) for text in texts]
        return np.array(["".join(column) for column in zip(*rows, strict=True)] if turned else rows)

    def numbers(rows):
        return np.array(rows, float).T if layout == "binTrans" else np.array(rows, float)

    rows = np.column_stack([K / 10, U, Y])
    # Before an event, and the last row twice.
    rows = np.insert(rows, [5, 12], [[0.5, 99, Y[5]], rows[-1]], axis=0)
    data = plain(
        "4",
        Aclass=characters(["Atrajectory", "1.1", "", layout], turned=False),
        name=characters(["Time", "tank.area", "valve.u", "der(tank.h)", "drain.u"]),
        description=characters(["Time in [s]", "[m2]", "Flow [m3/s|l/s]", "", "Alias"]),
        dataInfo=numbers(
            [[0, 1, 0, -1], [1, 2, 0, 0], [2, 2, 0, -1], [2, 3, 0, -1], [2, -2, 0, 0]]
        ),
        data_1=numbers([[0, 7], [1.1, 7]]),
        data_2=numbers(rows),
    )
    record = read(data)
    assert_holds(record, {"Time": K / 10, "valve.u": U, "der(tank.h)": Y, "drain.u": -U})
    assert (record.sample_time, record.units) == (0.1, {"Time": "s", "valve.u": "m3/s"})
    assert record.read_as["constants"] == {"tank.area": 7}
    assert list(read(data, variables=["valve"]).columns) == ["Time", "valve.u"]

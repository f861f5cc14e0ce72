"""Files that real loggers wrote, over HTTP, against readers told exactly how to read them."""

import h5py
import numpy as np
import openpyxl
import pytest
import scipy.io
import xlrd

from tests.service.harness import body


def text(skip, columns=None, delimiter=","):
    def load(path):
        lines = path.read_text("latin-1").splitlines()[skip:]
        if delimiter == "\t":
            lines = [line.replace(",", ".") for line in lines]
        return np.loadtxt(lines, delimiter=delimiter, usecols=columns)

    return load


def dspace(path):
    with h5py.File(path) as file:
        root = file["aquisicao_02_mpc_modelo_NARX"]
        signals = [root["X/Data"], *(file[ref] for ref in root["Y/Data"][()].ravel())]
        return np.column_stack([signal[()].ravel() for signal in signals])


def matlab(path):
    return np.column_stack([scipy.io.loadmat(path)[name].ravel() for name in ("time", "u", "y")])


def xlsx(path):
    return np.array(list(openpyxl.load_workbook(path).active.values), float)


def xls(path):
    sheet = xlrd.open_workbook(path).sheet_by_index(0)
    return np.array([sheet.row_values(k) for k in range(1, sheet.nrows)])


def solar(path):
    return np.column_stack([60 * np.arange(1440), text(1, range(1, 26), "\t")(path)])


# The reference, the sample time, and a warning that must be given.
FILES = {
    "log_tclab_mimo.txt": (text(1), 1, "constant_channel"),
    "log_tclab_step.xlsx": (xlsx, 1, "time_guessed"),
    "log_tclab_step_pandas_index.csv": (text(1), 1, "uneven_sampling"),
    "log_labview_decimal_comma_short.lvm": (text(23, (1, 2), "\t"), 3.90625e-5, None),
    "log_labview_vibration.lvm": (text(22, (1, 2, 3), "\t"), 0.000977, None),
    "log_solar_plant_latin1_decimal_comma.csv": (solar, 60, "suspicious_channel"),
    "log_quarter_drone.csv": (text(1), 0.01, None),
    "log_ball_hoop_v5.mat": (matlab, 0.1, None),
    "log_ball_beam_mpc_v73.mat": (dspace, 0.001, None),
    "log_scope_tektronix_in.csv": (text(0, (3, 4)), 0.0004, "text_columns"),
    "sv_exchange_rates_1981_85.xls": (xls, None, None),
}


@pytest.mark.parametrize("name", FILES)
def test_a_loggers_file_gives_its_numbers(service, records, name):
    reference, sample_time, warning = FILES[name]
    path = f"/v1/datasets/{service.upload_file(records / name)}"
    summary = body(service.http.get(path), 200)
    stored = np.array(list(body(service.http.get(f"{path}/data"), 200)["columns"].values())).T
    expected = reference(records / name)
    np.testing.assert_array_equal(stored[:, : expected.shape[1]], expected)
    assert summary["sample_time"] == (sample_time and pytest.approx(sample_time, rel=0.005))
    warnings = [warning["code"] for warning in summary["warnings"]]
    assert warning in warnings if warning else not warnings


def test_a_repeated_time_is_refused_until_it_is_resampled(service, records):
    dataset = service.upload_file(records / "log_tclab_step_pandas_index.csv")
    data = {"dataset": dataset, "inputs": ["Q1"], "outputs": ["T1"]}
    model = {"type": "oe", "nb": 1, "nf": 1, "nk": 15}
    job = {"data": data, "model": model, "method": {"type": "pe"}}
    assert service.refusal(job)["field"] == "data.resample"
    result = service.run(job | {"data": data | {"resample": True}})
    assert result["criteria"]["observations"] == 801
    assert result["fit"]["estimation"]["T1"]["simulation"] > 90

"""Files that hold a frequency response."""

import numpy as np
import pytest
import scipy.io

from tests.files.reading import assert_holds, codes, read, saved, table

F = np.geomspace(0.1, 100, 40)
H = 1 / (1 + 1j * F)


def octave(f, h):
    def matrix(name, kind, cells):
        return f"# name: {name}\n# type: {kind}\n# rows: 1\n# columns: 40\n {' '.join(cells)}\n\n\n"

    pairs = (f"({z.real!r},{z.imag!r})" for z in h.tolist())
    return matrix("f", "matrix", map(repr, f.tolist())) + matrix("H", "complex matrix", pairs)


@pytest.mark.parametrize(
    "data",
    [
        saved(lambda file: np.savez(file, f=F, H=H)),
        saved(lambda file: scipy.io.savemat(file, {"f": F, "H": H})),
        saved(lambda file: scipy.io.savemat(file, {"f": F, "H": H.reshape(1, 1, -1), "k": 1j})),
        octave(F, H),
    ],
    ids=["npz", "mat", "as freqresp gives it", "octave"],
)
def test_a_complex_array_is_two_columns(data):
    record = read(data)
    assert_holds(record, {"f": F, "H.real": H.real, "H.imag": H.imag})
    assert record.clock is None and not record.warnings


@pytest.mark.parametrize("axes", [(0, 1, 2), (1, 2, 0)])
def test_a_matrix_of_responses_is_named_by_row_and_column(axes):
    S = H[:, None, None] * np.arange(1, 7).reshape(2, 3)
    columns = read(saved(lambda file: np.savez(file, f=F, S=S.transpose(axes)))).columns
    assert len(columns) == 13
    np.testing.assert_array_equal(columns["S_2_1.imag"], 4 * H.imag)


def test_a_spectrum_beside_a_record_does_not_displace_it():
    signals = {"u": np.sin(np.arange(30.0)), "y": np.cos(np.arange(30.0))}
    data = saved(lambda file: np.savez(file, **signals, U=H, Y=np.r_[np.inf, H[1:]], f=F))
    assert_holds(read(data), signals)
    assert np.isnan(read(data, variables=["f", "Y"]).columns["Y.imag"]).sum() == 1


@pytest.mark.parametrize("name", ["f", "Frequency (Hz)", "omega [rad/s]", "freq_Hz"])
def test_a_frequency_is_not_taken_for_a_time(name):
    record = read(table({name: F, "re": H.real, "im": H.imag}))
    assert record.clock is None and not codes(record)

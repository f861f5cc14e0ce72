"""The `spectrum` job, beside responses that are known."""

import numpy as np
import pytest
from scipy.io import loadmat
from scipy.signal import freqz, lfilter

from core.errors import SpecError
from core.local import Local
from core.methods.spectrum.gaps import _banded_gram
from tests import situations, spectra
from tests.spectra import Record, complex_response, covered, curve, estimated

SPECTRUM = {"method": {"type": "spectrum"}}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def channel(result, name="u0"):
    return result["frequency_response"]["channels"]["y"][name]


def frequencies(result):
    return np.array(result["frequency_response"]["frequencies"])


def codes(result, kind="warnings"):
    return {message["code"] for message in result[kind]}


def test_a_record_without_noise_gives_the_response_without_leakage(local, rng):
    made = spectra.measured(rng, [spectra.mode(0.5, 0.002)], rng.standard_normal(3000), 1000, 0.0)
    result, truth = estimated(local, made)
    assert np.abs(complex_response(channel(result)) - truth[:, 0]).max() < 1e-4
    assert result["verdict"]["level"] == "good" and "model" not in result
    (peak,) = result["resonances"]
    assert peak["frequency"] == pytest.approx(0.5, rel=1e-3)


def test_it_has_under_half_the_error_of_welchs_best_window(local, rng):
    for share in (0.3, 0.03):
        result, truth = estimated(local, made := spectra.resonant(rng, share, 2048))
        error = np.sqrt(np.mean(np.abs(complex_response(channel(result)) - truth[:, 0]) ** 2))
        assert error < spectra.best_welch(made, frequencies(result)) / 2


@pytest.mark.parametrize("make", [k for k in spectra.KINDS if k is not spectra.fast_sampling])
def test_the_bands_hold_the_truth(local, rng, make):
    shares = []
    for _ in range(4):
        result, truth = estimated(local, make(rng))
        shares += [covered(channel(result, f"u{j}"), own).mean() for j, own in enumerate(truth.T)]
        assert codes(result) <= ({"feedback"} if make is spectra.closed_loop else set())
    assert np.mean(shares) > 0.87


def test_the_units_of_time_of_the_noise_and_of_a_resonance(local, rng):
    plant, u, step = spectra.mode(0.8, 0.03), rng.standard_normal(20_000), 0.01
    y = lfilter(*plant, u) + lfilter([0.1], [1, -0.5], rng.standard_normal(len(u)))
    data = {"dataset": local.upload({"u": u, "y": y}, step), "inputs": ["u"], "outputs": ["y"]}
    asked = np.array([200.0, 10.0, 80.0, 10.0])
    result = local.run({"data": data, "method": {"type": "spectrum", "frequencies": list(asked)}})
    signal, noise = (np.abs(freqz(*h, step * asked)[1]) ** 2 for h in (plant, ([0.1], [1, -0.5])))
    assert result.frequency_response.frequencies == list(asked)
    assert result.noise_spectrum["y"].value == pytest.approx(step * noise, rel=0.2)
    assert result.coherence["y"] == pytest.approx(signal / (signal + noise), abs=0.06)
    (peak,) = local.run({"data": data} | SPECTRUM).resonances
    assert [peak.frequency, peak.damping, peak.magnitude] == pytest.approx([80, 0.03, 1], rel=0.05)


def test_a_series_with_no_input_has_its_own_spectrum(local, rng):
    y = lfilter(*(colour := spectra.mode(1.0, 0.1)), rng.standard_normal(8000))
    result = local.run({"data": {"dataset": local.upload({"y": y}), "outputs": ["y"]}} | SPECTRUM)
    truth = np.abs(freqz(*colour, result.frequency_response.frequencies)[1]) ** 2
    assert np.median(np.abs(np.log(result.noise_spectrum["y"].value / truth))) < 0.15
    assert result.verdict.level == "good"


def test_it_says_where_the_input_has_no_power(local, rng):
    result, _ = estimated(local, made := spectra.narrow_band(rng))
    size = curve(channel(result)["magnitude"])
    assert np.isnan(size[frequencies(result) > 2.2]).all() and not np.isnan(size[:200]).any()
    assert "no_power" in codes(result, "notes") and result["verdict"]["level"] == "good"
    assert codes(estimated(local, made, frequencies=[0.4, 3.0])[0]) == {"weak_excitation"}


@pytest.mark.parametrize("angle", [2 * np.pi / 50, 0.3719])
def test_one_sinusoid_tells_of_its_own_frequency_alone(local, rng, angle):
    made = spectra.measured(rng, [spectra.mode(0.5, 0.2)], np.sin(angle * np.arange(3000)), 2000)
    result, truth = estimated(local, made, frequencies=[angle, 0.6, 2.0])
    found = complex_response(channel(result))
    assert found[0] == pytest.approx(truth[0, 0], rel=0.02) and np.isnan(found[1:]).all()


def test_periods_part_the_noise_from_distortion(local, rng):
    lines = np.arange(1, 400, 2)
    made = spectra.measured(
        rng, [spectra.mode(0.5, 0.2)], np.tile(spectra.multisine(rng, 1024, lines), 5), 4500, 0.01
    )
    linear, _ = estimated(local, made)
    assert frequencies(linear) == pytest.approx(2 * np.pi * lines / 1024)
    assert not codes(linear) and "periodic_input" in codes(linear, "notes")
    made.y[0] += 0.1 * made.y[0].std() * made.u[0][:, 0] ** 3
    result, _ = estimated(local, made)
    assert codes(result) == {"nonlinear"}
    assert np.median(curve(result["noise_spectrum"]["y"])) == pytest.approx(
        made.noise[0][0] ** 2, rel=0.2
    )


def test_a_closed_loop_is_estimated_as_one(local, rng):
    result, truth = estimated(local, made := spectra.closed_loop(rng))
    assert result["algorithm"] == "long ARX predictor" and "closed_loop" in codes(result, "notes")
    told, _ = estimated(local, made, closed_loop=True)
    assert told["verdict"]["level"] == "good" and covered(channel(told), truth[:, 0]).mean() > 0.8
    denied, _ = estimated(local, made, closed_loop=False)
    assert covered(channel(denied), truth[:, 0]).mean() < 0.2


def test_feedthrough_is_not_taken_for_a_loop(local, rng):
    u = lfilter([1], [1, -0.8], rng.standard_normal(3000))
    result, truth = estimated(local, spectra.measured(rng, [([1.0, -0.5], [1, -0.8])], u, 2000))
    assert not codes(result) and covered(channel(result), truth[:, 0]).mean() > 0.8


@pytest.mark.parametrize(
    ("make", "code"),
    [
        (situations.still_loop, "unexcited_loop"),
        (situations.clipped, "clipped_output"),
        (situations.unrelated, "no_input_effect"),
        (situations.collinear, "no_input_effect"),
    ],
)
def test_data_that_cannot_tell_are_unusable(local, make, code):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        result = local.run(situations.job(local, rng, make(rng)) | SPECTRUM)
        assert result.verdict.level == "unusable" and code in {w.code for w in result.warnings}


def test_an_input_that_is_a_delayed_copy_is_not_told_apart(local, rng):
    u = rng.standard_normal(2007)
    made = spectra.measured(rng, [spectra.mode(0.5, 0.2)] * 2, np.c_[u[7:], u[:-7]], 2000)
    assert "collinear_inputs" in codes(estimated(local, made)[0])


def test_each_output_has_its_own_delays_and_gaps_and_a_resumed_run_is_the_same(rng):
    u = rng.standard_normal(1500)
    plants = [spectra.mode(0.5, 0.1), (np.r_[np.zeros(200), 0.3], [1, -0.7])]
    y = [lfilter(*plant, u) + 0.03 * rng.standard_normal(1500) for plant in plants]
    y[0][rng.random(1500) < 0.1] = np.nan
    results = []
    for local in (Local(), Local(resume=True)):
        dataset = local.upload({"u": u, "a": y[0], "b": y[1], "idle": np.ones(1500)})
        data = {"dataset": dataset, "inputs": ["u", "idle"], "outputs": ["a", "b"]}
        results.append(spectra.as_json(local.run({"data": data} | SPECTRUM)))
    response = results[0]["frequency_response"]
    assert response == results[1]["frequency_response"]
    assert codes(results[0]) == {"constant_channel"}
    for plant, channels in zip(plants, response["channels"].values(), strict=True):
        truth = freqz(*plant, response["frequencies"])[1]
        assert np.abs(complex_response(channels["u"]) - truth).mean() < 0.02
        assert set(channels["idle"]["magnitude"]["value"]) == {None}
    assert curve(channels["u"]["phase"])[-1] == pytest.approx(-200 * 180, rel=0.01)


def test_the_precision_of_missing_values_is_that_of_the_errors(rng):
    A, rows = rng.standard_normal(5), np.array([0, 2, 3, 9, 20, 27, 29])
    errors = np.array([np.convolve(np.eye(30)[row], A)[4:30] for row in rows])
    bands = _banded_gram(A, rows, 30)[::-1]
    upper = sum(np.diag(band[offset:], offset) for offset, band in enumerate(bands))
    assert upper == pytest.approx(np.triu(errors @ errors.T))


def test_refusals_name_their_field(local, rng):
    made = spectra.damped(rng)
    job = {"data": (data := made.data(local))} | SPECTRUM
    sparse = Record(made.u, [np.where(np.arange(1000) % 3, np.nan, made.y[0])], made.plants)
    for field, change in {
        "model": {"model": {"type": "arx", "na": 1, "nb": 1}},
        "validation": {"validation": data},
        "data": {"data": None},
        "data.rows": {"data": data | {"rows": [0, 30]}},
        "data.outputs": {"data": sparse.data(local)},
        "method.frequencies": {"method": {"type": "spectrum", "frequencies": [4.0]}},
    }.items():
        with pytest.raises(SpecError) as refusal:
            local.run(job | change)
        assert refusal.value.args[0] == field
    assert local.run(job | {"data": data | {"rows": [0, 48]}}).verdict is not None


def test_the_hammer_test_has_the_resonances_that_its_analyser_found(local, records):
    record = {
        k: v.ravel() for k, v in loadmat(records / "frf_hammer_beam.mat").items() if k[0] != "_"
    }
    dataset = local.upload({"u": record["Time_chan_1"], "y": record["Time_chan_2"]}, 1 / 1280)
    result = local.run({"data": {"dataset": dataset, "inputs": ["u"], "outputs": ["y"]}} | SPECTRUM)
    hertz, size = record["Freq_domain"], np.abs(record["Hf_chan_2"])
    theirs = [
        hertz[np.argmax(size * (low < hertz) * (hertz < high))]
        for low, high in ((10, 100), (100, 450))
    ]
    ours = [peak.frequency / (2 * np.pi) for peak in result.resonances]
    assert [f for f in ours if f < hertz[-1]] == pytest.approx(theirs, abs=float(hertz[1]) / 2)
    assert result.verdict.level == "good"

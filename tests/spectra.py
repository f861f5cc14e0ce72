"""Records for non-parametric estimates, each with its true response, made with SciPy alone."""

import json
from dataclasses import dataclass

import numpy as np
from scipy.signal import butter, csd, freqz, lfilter, welch

from tests import situations


@dataclass
class Record:
    """`plants` has the numerator and denominator of each input's path to the one output. The
    signals are lists by experiment. `noise` is the filter that makes the noise from unit noise."""

    u: list
    y: list
    plants: list
    noise: tuple | None = None

    def response(self, angles):
        return np.array([freqz(*plant, angles)[1] for plant in self.plants]).T

    def impulses(self, rows):
        return np.array([lfilter(*plant, np.eye(1, rows)[0]) for plant in self.plants]).T

    def data(self, runner):
        names = [f"u{j}" for j in range(len(self.plants))]
        parts = []
        for u, y in zip(self.u, self.y, strict=True):
            columns = dict(zip(names, u.reshape(len(u), -1).T + 3, strict=True)) | {"y": y - 20}
            parts.append({"dataset": runner.upload(columns), "inputs": names, "outputs": ["y"]})
        return parts if len(parts) > 1 else parts[0]


def mode(angle, damping):
    """A resonance whose peak is about 1."""
    pole = np.exp(angle * (-damping + 1j))
    bottom = np.poly([pole, pole.conjugate()]).real
    return np.array([0, abs(np.polyval(bottom, np.exp(1j * angle)))]), bottom


def added(*plants):
    top, bottom = np.zeros(1), np.ones(1)
    for b, a in plants:
        top = np.polynomial.polynomial.polyadd(np.convolve(top, a), np.convolve(b, bottom))
        bottom = np.convolve(bottom, a)
    return top, bottom


def modes(rng, damping=(0.005, 0.05)):
    """One to four resonances, between 0.1 and 2.5 radians a row, with peaks from 0.3 to 1."""
    count, found = rng.integers(1, 5), []
    for angle in np.exp(rng.uniform(np.log(0.1), np.log(2.5), count)):
        b, a = mode(angle, np.exp(rng.uniform(*np.log(damping))))
        found.append((b * rng.choice([-1, 1]) * rng.uniform(0.3, 1), a))
    return added(*found)


def measured(rng, plants, u, rows, share=0.1, colour=([1], [1])):
    """The last `rows` of the response to `u`, with noise of that share of its size."""
    u = u.reshape(len(u), -1)
    y = sum(lfilter(*plant, own) for plant, own in zip(plants, u.T, strict=True))[-rows:]
    noise = lfilter(*colour, rng.standard_normal(rows + 500))[500:]
    size = share * y.std() / noise.std()
    return Record([u[-rows:]], [y + size * noise], plants, (size * np.array(colour[0]), colour[1]))


def resonant(rng, share=0.1, rows=4096):
    return measured(rng, [modes(rng)], rng.standard_normal(2 * rows), rows, share)


def damped(rng, rows=1000):
    return measured(rng, [modes(rng, (0.1, 0.5))], rng.standard_normal(2 * rows), rows)


def short(rng):
    return damped(rng, 200)


def process(rng, rows=2000, colour=([1], [1]), **plant):
    plant = situations.process(rng, **plant)
    u = situations.telegraph(rng, 2 * rows, plant.slowest)
    return measured(rng, [plant.discrete], u, rows, 0.1, colour)


def coloured_noise(rng):
    return process(rng, colour=([1], [1, -0.9]))


def drift(rng):
    return process(rng, colour=([1, -0.7], [1, -1]))


def long_delay(rng):
    return process(rng, 3000, delay=(100, 400))


def fast_sampling(rng):
    return process(rng, 20_000, lag=(200, 600), delay=(0, 60))


def two_inputs(rng):
    u = rng.standard_normal((4000, 2)) @ [[1, 0.7], [0, 0.7]]
    return measured(rng, [modes(rng, (0.03, 0.3)) for _ in range(2)], u, 2000)


def experiments(rng, apart=5):
    plant = modes(rng, (0.03, 0.3))
    parts = [lfilter(*plant, u := rng.standard_normal(2000)), u]
    parts[0] += 0.1 * parts[0].std() * rng.standard_normal(2000)
    y, u = ([one[a:b] for a, b in ((300, 700), (800, 1150), (1300, 1900))] for one in parts)
    return Record(u, [own + rng.uniform(-apart, apart) for own in y], [plant])


def on_one_level(rng):
    return experiments(rng, apart=0)


def lost_rows(rng):
    made = damped(rng, 2000)
    made.y[0][rng.random(2000) < 0.2] = made.y[0][700:850] = np.nan
    return made


def narrow_band(rng):
    u = lfilter(*butter(8, 0.25), rng.standard_normal(4000))
    return measured(rng, [added(modes(rng, (0.03, 0.3)), mode(0.4, 0.1))], u, 2000)


def multisine(rng, period, harmonics):
    lines = np.zeros(period // 2 + 1, complex)
    lines[harmonics] = np.exp(2j * np.pi * rng.random(len(harmonics)))
    u = np.fft.irfft(lines, period)
    return u / u.std()


def periodic(rng):
    """Four periods and a part of a fifth, from rest."""
    u = np.tile(multisine(rng, 512, np.arange(1, 200)), 5)[:2200]
    return measured(rng, [modes(rng, (0.01, 0.1))], u, 2200)


def closed_loop(rng):
    """A PI loop in which the load moves the input about as much as the set point does."""
    plant = situations.process(rng, delay=(1, 8))
    lags = plant.poles[-2]
    speed = 2 * (plant.delay + 1) + lags - plant.slowest / 2
    controller = np.array([lags + 1, -lags]) / (plant.gain * speed), [1, -1]
    load = lfilter([0.1], [1, -0.95], rng.standard_normal(3000))
    u, y = situations.in_loop(plant, controller, 0.4 * situations.telegraph(rng, 3000, 50), load)
    return Record([u], [y], [plant.discrete], ([0.1], [1, -0.95]))


def step(rng):
    plant, u = situations.process(rng, (15, 60)), 1.0 * (np.arange(500) >= rng.integers(10, 100))
    return measured(rng, [plant.discrete], u, 500, 0.03)


def blow(rng):
    u = np.zeros(4096)
    u[rng.integers(0, 50) + np.arange(3)] = 0.4, 1.0, 0.3
    return measured(rng, [modes(rng)], u, 4096, 0.05)


def best_welch(made, angles):
    """Return the least root mean square error of Welch's estimate at `angles`, which are lines of
    the record, over three tapers and segments from 32 rows to all, overlapping by three
    quarters."""
    (u,), (y,), truth = made.u, made.y, made.response(angles)[:, 0]
    lines, errors = np.rint(angles * len(y) / (2 * np.pi)).astype(int), []
    for taper in ("hann", "cosine", "boxcar"):
        for rows in np.rint(len(y) / 2 ** np.arange(0, np.log2(len(y) / 31), 0.5)).astype(int):
            options = {"window": taper, "nperseg": rows, "noverlap": 3 * rows // 4, "nfft": len(y)}
            found = csd(u[:, 0], y, **options)[1][lines] / welch(u[:, 0], **options)[1][lines]
            errors.append(np.sqrt(np.mean(np.abs(found - truth) ** 2)))
    return min(errors)


def curve(band, name="value"):
    return np.array(band[name], float)


def complex_response(channel):
    return curve(channel["magnitude"]) * np.exp(1j * np.radians(curve(channel["phase"])))


def covered(channel, truth):
    """Return whether the bands of magnitude and of phase hold the truth, where there are any."""
    size, phase = channel["magnitude"], channel["phase"]
    angle = curve(phase) + np.degrees(np.angle(truth * np.exp(-1j * np.radians(curve(phase)))))
    inside = [
        (curve(band, "lower") <= value) & (value <= curve(band, "upper"))
        for band, value in ((size, np.abs(truth)), (phase, angle))
    ]
    return np.array(inside)[:, ~np.isnan(curve(size))]


def estimated(runner, made, **method):
    """Return the `spectrum` of a record as JSON, and the truth at its frequencies."""
    result = as_json(
        runner.run({"data": made.data(runner), "method": {"type": "spectrum", **method}})
    )
    return result, made.response(np.array(result["frequency_response"]["frequencies"]))


def as_json(result):
    return result if isinstance(result, dict) else json.loads(result.to_json())


def noise_covered(result, made):
    angles, band = (
        np.array(result["frequency_response"]["frequencies"]),
        result["noise_spectrum"]["y"],
    )
    truth = np.abs(freqz(*made.noise, angles)[1]) ** 2
    return (curve(band, "lower") <= truth) & (truth <= curve(band, "upper"))


def regularised(runner, made, **model):
    return as_json(
        runner.run({"data": made.data(runner), "model": {"type": "impulse_response", **model}})
    )


def taps_judged(result, made):
    """Return the fit of the first input's taps in percent, and the shares of the larger taps, of
    the larger magnitudes and of the gain that lie within their bands."""
    taps, bode = (
        result["impulse_response"]["channels"]["y"]["u0"],
        result["plots"]["frequency_response"],
    )
    count = len(taps["value"])
    truth, sizes = made.impulses(count + 5000)[:, 0], made.response(np.array(bode["frequencies"]))
    fit = 100 * (1 - np.linalg.norm(np.pad(curve(taps), (0, 5000)) - truth) / np.linalg.norm(truth))
    shares = []
    for band, own in (
        (taps, truth[:count]),
        (bode["channels"]["y"]["u0"]["magnitude"], np.abs(sizes[:, 0])),
    ):
        inside = (curve(band, "lower") <= own) & (own <= curve(band, "upper"))
        shares.append(inside[np.abs(own) > np.abs(own).max() / 100].mean())
    low, high = result["derived"]["gain[y,u0]"]["interval"]
    return fit, *shares, low <= truth.sum() <= high


FOR_TAPS = [damped, short, process, coloured_noise, drift, long_delay, two_inputs, on_one_level]
FOR_TAPS += [lost_rows, narrow_band, closed_loop, step]
KINDS = [resonant, damped, short, process, coloured_noise, drift, long_delay, fast_sampling]
KINDS += [two_inputs, experiments, lost_rows, narrow_band, periodic, closed_loop, step, blow]


def hidden_mode(rng, rows=2000):
    """A lag, and a light resonance well above its corner whose peak is twice the lag's response
    there. Return the record, and the resonance's frequency."""
    pole, angle = rng.uniform(0.85, 0.95), np.exp(rng.uniform(np.log(0.4), np.log(2.5)))
    lag, (b, a) = (
        (np.array([0, 1 - pole]), np.array([1, -pole])),
        mode(angle, rng.uniform(0.004, 0.02)),
    )
    plant = added(lag, (2 * abs(freqz(*lag, [angle])[1][0]) * b, a))
    return measured(rng, [plant], rng.standard_normal(2 * rows), rows, 0.4), angle

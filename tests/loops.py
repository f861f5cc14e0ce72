"""Random process plants, their step tests, and their loops judged on a grid of frequencies."""

from typing import NamedTuple

import numpy as np

ROWS, STEP_ROW = 300, 30


class Process(NamedTuple):
    gain: float
    lags: tuple[float, ...]
    dead_time: float

    def response(self, w):
        lagging = np.prod([1 + 1j * w * lag for lag in self.lags], axis=0)
        return self.gain * np.exp(-1j * w * self.dead_time) / lagging

    def step(self, times):
        since, lags = (times - self.dead_time).clip(0), self.lags
        shares = [1.0] if len(lags) == 1 else np.array([lags[0], -lags[1]]) / (lags[0] - lags[1])
        return self.gain * (1 - np.dot(shares, np.exp(-since / np.array(lags)[:, None])))


def random_process(rng):
    slow = 10 ** rng.uniform(0, 2.5)
    lags = (slow, slow * rng.uniform(0.1, 0.8)) if rng.random() < 0.5 else (slow,)
    gain = rng.choice([-1, 1]) * 10 ** rng.uniform(-1, 1)
    return Process(gain, lags, slow * 10 ** rng.uniform(-1.2, 0))


def step_test(rng, plant):
    """Return the columns and the sample time of a test that lasts until the plant has settled."""
    step = (plant.dead_time + 6 * sum(plant.lags)) / (ROWS - STEP_ROW)
    times, noise = step * (np.arange(ROWS) - STEP_ROW), abs(plant.gain) * 10 ** rng.uniform(-2, -1)
    y = 20 + plant.step(times) + noise * rng.standard_normal(ROWS)
    return {"u": 3.0 + (times >= 0), "y": y}, step


def peak_sensitivity(plant, kp, ti, td=0.0, filter=10.0):
    """Return the largest |1/(1 + L)|, or inf if Nyquist's criterion finds the loop unstable."""
    w = np.geomspace(1e-4 / sum(plant.lags), 200 / plant.dead_time, 20_000)
    s = 1j * w
    distance = 1 + plant.response(w) * kp * (1 + 1 / (ti * s) + td * s / (1 + td * s / filter))
    stable = kp * plant.gain > 0 and abs(np.unwrap(np.angle(distance))[-1]) < np.pi
    return float(1 / np.abs(distance).min()) if stable else np.inf

"""Plant tests as they arrive from the field, each with known gains, made with SciPy alone.

`TUNED` were used to develop `auto`. `HELD_OUT` were written beforehand and not run until it was
done. In a situation that is not `answerable` the data may not determine the gains.
"""

from dataclasses import dataclass

import numpy as np
from scipy.signal import cont2discrete, lfilter


@dataclass
class Process:
    """gain × zeros(s)/poles(s) × e^(-delay s), with time in rows and the input held between
    them."""

    gain: float
    poles: np.ndarray
    delay: int
    zeros: tuple = (1.0,)
    slowest: float = 1.0

    @property
    def discrete(self):
        (top,), bottom, _ = cont2discrete((self.gain * np.array(self.zeros), self.poles), 1)
        return np.concatenate([np.zeros(self.delay), top]), bottom

    def respond(self, u):
        return lfilter(*self.discrete, u)


@dataclass
class Situation:
    """`gains` is by output and input; None if the inputs have nothing to do with the output."""

    u: np.ndarray
    y: np.ndarray
    gains: list | None
    answerable: bool = True


def lagged(*constants):
    return np.prod(constants) * np.poly([-1 / tau for tau in constants])


def process(rng, lag=(8, 40), delay=(0, 12)):
    """One or two lags, a dead time, and a gain of either sign over two decades."""
    tau = rng.uniform(*lag)
    poles = lagged(tau, tau * rng.uniform(0.15, 0.5)) if rng.random() < 0.5 else lagged(tau)
    gain = rng.choice([-1, 1]) * 10 ** rng.uniform(-1, 1)
    return Process(gain, poles, int(rng.integers(*delay)), slowest=tau)


def telegraph(rng, rows, dwell):
    return (-1.0) ** np.cumsum(rng.random(rows) < 1 / dwell)


def noise(rng, like, share):
    return rng.normal(0, share * np.std(like), len(like))


def running(rng, plant=None, rows=1000, share=0.1):
    """Random switching, logged from some time after it began."""
    plant = plant or process(rng)
    u = telegraph(rng, 2 * rows, plant.slowest)
    y = plant.respond(u)[rows:]
    return Situation(u[rows:], y + noise(rng, y, share), [[plant.gain]])


def coloured(rng):
    made = running(rng, rows=1500, share=0.02)
    made.y += lfilter([1], [1, -0.9], noise(rng, made.y, 0.05))
    return made


def step(rng, at=(40, 100), rows=500, lag=(15, 60)):
    plant, u = process(rng, lag), 1.0 * (np.arange(rows) >= rng.integers(*at))
    return Situation(u, plant.respond(u) + rng.normal(0, 0.01, rows) * plant.gain, [[plant.gain]])


def early_step(rng):
    return step(rng, (2, 30))


def random_walk(rng):
    made = running(rng, rows=2000, share=0.03)
    made.y += noise(rng, made.y, 0.015).cumsum()
    return made


def ramp(rng):
    made = running(rng, rows=1500, share=0.03)
    made.y += rng.uniform(2, 6) * made.y.std() * np.linspace(0, 1, 1500)
    return made


def in_loop(plant, controller, reference, load):
    """Return u and y of u = controller (reference - y), y = plant u + load."""
    (b, a), (top, bottom) = plant.discrete, controller
    closed = np.polynomial.polynomial.polyadd(np.convolve(a, bottom), np.convolve(b, top))
    u = lfilter(np.convolve(a, top), closed, reference - load)
    return u, plant.respond(u) + load


def pi_loop(rng, moves=1.0):
    """The controller acts in the row that it measures, against a wandering load."""
    plant = process(rng, delay=(1, 8))
    lags = plant.poles[-2]
    speed = 2 * (plant.delay + 1) + lags - plant.slowest / 2
    controller = np.array([lags + 1, -lags]) / (plant.gain * speed), [1, -1]
    load = rng.normal(0, 0.006, 1500).cumsum() + rng.normal(0, 0.01, 1500)
    u, y = in_loop(plant, controller, moves * telegraph(rng, 1500, 100), load)
    return Situation(u, y, [[plant.gain]], answerable=bool(moves))


def long_delay(rng):
    return running(rng, process(rng, delay=(100, 400)), 3000)


def fast_sampling(rng):
    return running(rng, process(rng, (200, 600), (0, 60)), 20_000)


def spikes(rng):
    made = running(rng, share=0.05)
    made.y += noise(rng, made.y, 4) * (rng.random(1000) < 0.03)
    return made


def coarse_sensor(rng):
    made = running(rng, share=0.02)
    grain = np.ptp(made.y) / rng.uniform(6, 15)
    made.y = grain * np.round(made.y / grain)
    return made


def lost_rows(rng):
    made, first = running(rng), rng.integers(100, 700)
    made.y[rng.random(1000) < 0.2] = made.y[first : first + 150] = np.nan
    return made


def two_by_two(rng):
    plants = [[process(rng, (15, 60), (0, 30)) for _ in range(2)] for _ in range(2)]
    for plant in (*plants[0], *plants[1]):
        plant.gain = np.sign(plant.gain) * rng.uniform(1, 3)
    u = np.array([telegraph(rng, 2000, 40) for _ in range(2)])
    y = [row[0].respond(u[0]) + row[1].respond(u[1]) for row in plants]
    y = np.array([one + noise(rng, one, 0.03) for one in y])
    return Situation(u.T, y.T, [[plant.gain for plant in row] for row in plants])


def still_loop(rng):
    return pi_loop(rng, moves=0.0)


def collinear(rng):
    plant = process(rng)
    u = telegraph(rng, 1000, plant.slowest)
    other = 0.8 * u + rng.normal(0, 0.002, 1000)
    y = plant.respond(u - other / 2)
    return Situation(
        np.c_[u, other], y + noise(rng, y, 0.1), [[plant.gain, -plant.gain / 2]], False
    )


def clipped(rng):
    made = running(rng, share=0.03)
    made.y, made.answerable = made.y.clip(max=np.quantile(made.y, rng.uniform(0.6, 0.8))), False
    return made


def unrelated(rng):
    y = lfilter([1], [1, -rng.uniform(0, 0.99)], rng.standard_normal(1000))
    return Situation(running(rng).u, y, None, False)


def resonant(rng):
    plant, period, damping = process(rng), rng.uniform(8, 60), rng.uniform(0.05, 0.4)
    inverse = period / (2 * np.pi)
    plant.poles, plant.slowest = np.array([inverse**2, 2 * damping * inverse, 1]), period / 2
    return running(rng, plant)


def inverse_response(rng):
    plant = process(rng)
    plant.poles = lagged(plant.slowest, plant.slowest * rng.uniform(0.2, 0.6))
    plant.zeros = (-plant.slowest * rng.uniform(0.3, 1.0), 1.0)
    return running(rng, plant, 1500, 0.05)


def lead_lag(rng):
    plant = process(rng, delay=(0, 1))
    plant.poles, plant.zeros = lagged(plant.slowest), (plant.slowest * rng.uniform(0.3, 2.5), 1.0)
    return running(rng, plant, share=0.05)


def four_lags(rng):
    plant = process(rng)
    plant.poles = lagged(*plant.slowest * rng.uniform(0.3, 1.0, 4))
    plant.slowest *= 3
    return running(rng, plant, 2000, 0.05)


def doublet(rng):
    plant, u, first = process(rng), np.zeros(500), rng.integers(10, 60)
    width = int(2 * plant.slowest)
    u[first : first + width], u[first + width : first + 2 * width] = 1.0, -1.0
    return Situation(u, plant.respond(u) + rng.normal(0, 0.02, 500) * plant.gain, [[plant.gain]])


def idle_input(rng):
    plants = [process(rng), process(rng)]
    plants[1].gain = plants[0].gain * rng.uniform(0.5, 2)
    u = np.array([telegraph(rng, 2500, 25) for _ in range(3)])
    y = (plants[0].respond(u[0]) + plants[1].respond(u[2]))[1000:]
    return Situation(u.T[1000:], y + noise(rng, y, 0.1), [[plants[0].gain, 0.0, plants[1].gain]])


def laboratory_samples(rng):
    made = running(rng, process(rng, (20, 60)), 2000, 0.05)
    made.y[np.arange(2000) % rng.integers(5, 20) != 0] = np.nan
    return made


def slow_analyser(rng):
    made, period = running(rng, process(rng, (20, 60)), 2000, 0.05), rng.integers(4, 15)
    made.y = made.y[np.arange(2000) // period * period]
    return made


def daily_cycle(rng):
    made, phase = running(rng, rows=2000, share=0.05), 2 * np.pi * np.arange(2000) / 48
    made.y += made.y.std() * (np.sin(phase + rng.uniform(0, 6)) + 0.4 * np.sin(2 * phase))
    return made


def dead_sensor_codes(rng):
    made = running(rng, share=0.05)
    for first in rng.integers(20, 980, 6):
        made.y[first : first + rng.integers(1, 4)] = -999.0
    return made


def load_changes(rng):
    made = running(rng, rows=2000, share=0.03)
    jumps = noise(rng, made.y, 0.7) * (rng.random(2000) < 0.003)
    made.y += lfilter([0.2], [1, -0.8], jumps.cumsum())
    return made


def dithered_loop(rng):
    """A proportional controller, with a small binary signal on its set point."""
    plant = process(rng, delay=(1, 6))
    load = lfilter([1], [1, -0.95], rng.normal(0, 0.01, 2000)) + rng.normal(0, 0.01, 2000)
    u, y = in_loop(plant, ([0.8 / plant.gain], [1]), 0.5 * telegraph(rng, 2000, 30), load)
    return Situation(u, y, [[plant.gain]])


def short_log(rng):
    return running(rng, process(rng, (3, 10), (0, 5)), 120, 0.05)


def stopped_early(rng):
    made = step(rng, (10, 30), 100, (200, 600))
    made.answerable = False
    return made


TUNED = [running, coloured, step, early_step, random_walk, ramp, pi_loop, long_delay]
TUNED += [fast_sampling, spikes, coarse_sensor, lost_rows, two_by_two]
TUNED += [still_loop, collinear, clipped, unrelated]
HELD_OUT = [resonant, inverse_response, lead_lag, four_lags, doublet, idle_input]
HELD_OUT += [laboratory_samples, slow_analyser, daily_cycle, dead_sensor_codes, load_changes]
HELD_OUT += [dithered_loop, short_log, stopped_early]


def job(runner, rng, made):
    """Return a job that is data alone, with every signal about some arbitrary level."""
    columns, names = {}, {}
    for part, letter, signals in (("inputs", "u", made.u), ("outputs", "y", made.y)):
        signals = signals.reshape(len(signals), -1)
        own = {f"{letter}{i}": x + rng.uniform(-100, 100) for i, x in enumerate(signals.T)}
        columns, names[part] = columns | own, list(own)
    return {"data": {"dataset": runner.upload(columns), **names}}


def judged(result, made):
    """Return whether every gain is within 10%, the share of them inside their intervals, whether
    the verdict is good, and whether it is so with a gain over 5% and four standard errors off."""
    good = result["verdict"]["level"] == "good"
    if made.gains is None:
        return False, 0.0, good, good
    accurate, covered, wrong = True, [], False
    for (i, j), truth in np.ndenumerate(made.gains):
        found = result["derived"][f"gain[y{i},u{j}]"]
        error = np.inf if found["value"] is None else abs(found["value"] - truth)
        size = abs(truth) or np.abs(made.gains[i]).max()
        low, high = found["interval"] or (-np.inf, np.inf)
        accurate &= error < 0.1 * size
        covered.append(error < np.inf and low <= truth <= high)
        wrong |= 0.05 * size < error < np.inf and error > 4 * (found["std"] or 0.0)
    return accurate, np.mean(covered), good, good and wrong

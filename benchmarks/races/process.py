"""A process model of two lags and a dead time beside hand-written SciPy, in this process.

Both are told the structure, that the noise is white and that the plant was at rest. The peer is
`least_squares`, started within a factor of two of the truth, where sysid finds its own start. It
simulates in two ways: by `lsim` on the delayed input, as most would, and by one `lfilter` for each
lag, in closed form. Accuracy is the exact simulation's mean squared error, equal within 0.01%.
"""

import time
from functools import partial
from operator import itemgetter

import harness
import numpy as np
from scipy.optimize import least_squares
from scipy.signal import lfilter, lsim

from races.track import Lap
from tests.continuous.plants import WHITE, data, switching

MODEL = {"type": "process", "lags": 2, "initial_state": "steady"} | WHITE
TRUTH = {"gain": 2.0, "tau1": 40.0, "tau2": 12.0, "dead_time": 7.3, "offset": 5.0}
START = np.array([1.0, 60.0, 6.0, 4.0, 4.0])


def in_closed_form(u, gain, first, second, dead_time, level):
    rows, y = int(dead_time), np.zeros(len(u))
    for lag, other in ((first, second), (second, first)):
        pole, late = np.exp(-1 / lag), np.exp((dead_time - rows - 1) / lag)
        y[rows:] += lfilter([0, 1 - late, late - pole], [1, -pole], u[: len(u) - rows]) * (
            lag / (lag - other)
        )
    return level + gain * y


def by_lsim(u, gain, first, second, dead_time, level):
    t = np.arange(float(len(u)))
    plant = [gain], [first * second, first + second, 1]
    return level + lsim(plant, np.interp(t - dead_time, t, u), t, interp=False)[1]


def peer(simulate, u, y):
    began, bounds = time.process_time(), ([-np.inf, 0, 0, 0, -np.inf], np.inf)
    found = least_squares(lambda p: simulate(u, *p) - y, START, bounds=bounds, x_scale="jac")
    return time.process_time() - began, np.mean((in_closed_form(u, *found.x) - y) ** 2)


def job(runner, columns):
    return {"data": data(runner, columns), "model": MODEL}


def run(track):
    rng = np.random.default_rng(track.seed)
    for rows in (1000, 20_000):
        u = np.r_[np.zeros(30), switching(rng, rows - 30, 100)]
        y = in_closed_form(u, *TRUTH.values()) + 0.05 * rng.standard_normal(rows)
        build = partial(job, columns={"u": u, "y": y})
        (seconds, result), whole = track.estimator(build), track.job(build)
        loss = np.mean((in_closed_form(u, *(result.parameters[n].value for n in TRUTH)) - y) ** 2)
        peers = {"SciPy, closed form": in_closed_form}
        peers |= {"SciPy, lsim": by_lsim} if rows == 1000 else {}
        for name, simulate in peers.items():
            theirs, (_, other) = harness.best_of(partial(peer, simulate, u, y), itemgetter(0))
            task, accuracy = f"Process, {rows:,} rows", f"loss {loss:.6f}; {other:.6f}"
            yield Lap(task, seconds, whole, name, theirs, 5, accuracy, loss < 1.0001 * other)

"""A long PE fit against one written by hand in SciPy, and the time of one blind fit.

SciPy's Levenberg-Marquardt runs twice: from an ARX fit, as a user's would, and from near the truth.
It computes no standard errors, while sysid's time is the whole job's. Times are CPU seconds.
"""

import time

import harness
import numpy as np
from scipy.optimize import least_squares
from scipy.signal import lfilter

from core.local import Local
from tests.hammerstein_wiener import systems as s

NAMES, TRUTH = list(s.BOTH_TRUTH), np.array(list(s.BOTH_TRUTH.values()))
NEAR = np.r_[TRUTH * np.array([0.9, 0.81, 0.8, 1.2, 0.7, 1.3, 0.8, 0.8]), 0, 0, 0]


def arx_start(u, y):
    regressors = np.column_stack([-y[1:-1], -y[:-2], u[1:-1], u[:-2], np.ones(len(y) - 2)])
    linear = np.linalg.lstsq(regressors, y[2:])[0][:4]
    return np.r_[linear, np.quantile(u, [0.35, 0.65]), np.quantile(y, [0.1, 0.9]), 0, 0, 0]


def by_hand(u, y, start=None):
    def errors(p):
        z = lfilter([0, *p[2:4]], [1, *p[:2]], s.dead_zone(u, *p[4:6]), zi=p[9:])[0]
        return y - np.clip(z + p[8], *p[6:8])

    start = arx_start(u, y) if start is None else start
    found = least_squares(errors, start, method="lm", x_scale="jac")
    return found.x[:8], np.sqrt(np.mean(found.fun**2))


def by_sysid(columns):
    result = s.run(Local(), columns, s.BOTH)
    return s.read(result, NAMES), result["fit"]["estimation"]["y"]["simulation_rmse"]


def timed(run, repeats=3):
    def once():
        began = time.process_time()
        return run(), time.process_time() - began

    seconds, (outcome, _) = harness.best_of(once, lambda pair: pair[1], repeats)
    return seconds, outcome


def main():
    args = harness.options(__doc__, rows=100_000)
    harness.one_core()
    rng = np.random.default_rng(args.seed)
    columns, blind = s.both_record(rng, args.rows), s.blind_record(rng)
    fits = {
        "sysid": timed(lambda: by_sysid(columns)),
        "SciPy from an ARX fit": timed(lambda: by_hand(**columns)),
        "SciPy from near the truth": timed(lambda: by_hand(**columns, start=NEAR)),
    }
    rows = [
        [name, seconds, seconds / fits["sysid"][0], f"{rmse:.7f}", abs(values - TRUTH).max()]
        for name, (seconds, (values, rmse)) in fits.items()
    ]
    harness.table([f"PE, {args.rows:,} rows", "seconds", "ratio", "rms", "largest error"], rows)
    alone, _ = harness.best_of(
        lambda: s.run(Local(), columns, s.BOTH), lambda r: r["timing"]["compute_seconds"]
    )
    ratios = [seconds / alone for seconds, _ in list(fits.values())[1:]]
    harness.table(["sysid's estimator alone, seconds", *list(fits)[1:]], [[alone, *ratios]])
    seconds, result = timed(lambda: s.run(Local(), blind, s.BLIND, "em", particles=100), 1)
    error = abs(s.upper_pole(result) - 0.9 * np.exp(0.5j))
    harness.table(["blind, 1,000 rows", "seconds", "pole error"], [["sysid", seconds, error]])


if __name__ == "__main__":
    main()

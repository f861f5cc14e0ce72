"""A long PE fit against one written by hand in SciPy, and the time of one blind fit.

SciPy is given a start near the truth and computes no standard errors; sysid is given neither, and
its time is the whole job's.
"""

import harness
import numpy as np
from scipy.optimize import least_squares
from scipy.signal import lfilter

from core.local import Local
from tests.hammerstein_wiener import systems as s

NAMES, TRUTH = list(s.BOTH_TRUTH), np.array(list(s.BOTH_TRUTH.values()))


def by_hand(u, y):
    def errors(p):
        z = lfilter([0, *p[2:4]], [1, *p[:2]], s.dead_zone(u, *p[4:6]), zi=p[9:])[0]
        return y - np.clip(z + p[8], *p[6:8])

    start = np.r_[TRUTH * np.array([0.9, 0.81, 0.8, 1.2, 0.7, 1.3, 0.8, 0.8]), 0, 0, 0]
    found = least_squares(errors, start, method="lm", x_scale="jac")
    return found.x[:8], np.sqrt(np.mean(found.fun**2))


def main():
    args = harness.options(__doc__, rows=100_000)
    harness.one_core()
    rng = np.random.default_rng(args.seed)
    columns, blind = s.both_record(rng, args.rows), s.blind_record(rng)
    ours, result = harness.best_of(lambda: s.run(Local(), columns, s.BOTH))
    theirs, (values, rmse) = harness.best_of(lambda: by_hand(**columns))
    own_rmse = result["fit"]["estimation"]["y"]["simulation_rmse"]
    harness.table(
        [f"PE, {args.rows:,} rows", "seconds", "ratio", "rms error", "largest parameter error"],
        [
            [
                "sysid",
                ours,
                theirs / ours,
                f"{own_rmse:.7f}",
                abs(s.read(result, NAMES) - TRUTH).max(),
            ],
            ["SciPy", theirs, 1.0, f"{rmse:.7f}", abs(values - TRUTH).max()],
        ],
    )
    seconds, result = harness.best_of(
        lambda: s.run(Local(), blind, s.BLIND, "em", particles=100), repeats=2
    )
    error = abs(s.upper_pole(result) - 0.9 * np.exp(0.5j))
    harness.table(["blind, 1,000 rows", "seconds", "pole error"], [["sysid", seconds, error]])


if __name__ == "__main__":
    main()

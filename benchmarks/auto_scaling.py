"""The processor time of a job that is data alone, at 2,000, 20,000 and 200,000 rows.

Each record is a plant under random switching with coloured noise. A figure is the median over
`--each` plants, which are the same at every size. Jobs go through `core`.
"""

import harness
import numpy as np
from scipy.signal import lfilter

from core.local import Local
from tests import situations


def seconds(seed, case, rows):
    rng = np.random.default_rng([seed, case])
    made = situations.running(rng, rows=rows, share=0.02)
    made.y += lfilter([1], [1, -0.9], situations.noise(rng, made.y, 0.05))
    local = Local()
    timing = local.run(situations.job(local, rng, made)).timing
    return timing.compute_seconds + timing.summary_seconds


def main():
    args, sizes = harness.options(__doc__, each=5), (2_000, 20_000, 200_000)
    times = [np.median([seconds(args.seed, i, rows) for i in range(args.each)]) for rows in sizes]
    growth = [None, *(float(x) for x in np.divide(times[1:], times[:-1]))]
    harness.table(["rows", "seconds", "growth"], zip(sizes, map(float, times), growth, strict=True))


if __name__ == "__main__":
    main()

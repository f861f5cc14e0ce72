"""The time and memory of a polynomial fit and its result, at 100,000 rows and at a million."""

import tracemalloc

import harness
import numpy as np

from core.local import Local
from tests.plants import BJ, box_jenkins, job


def measure(rows, seed, gaps, method):
    rng, local = np.random.default_rng(seed), Local()
    columns = box_jenkins(rng, rows)
    columns["y"][rng.random(rows) < gaps] = np.nan
    spec = job(local.upload(columns), BJ, **method)
    seconds, _ = harness.best_of(lambda: local.run(spec))
    tracemalloc.start()
    local.run(spec)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak / 1e6


def main():
    args, rows = harness.options(__doc__), []
    harness.one_core()
    cases = {"default": (0, {}), "huber": (0, {"loss": "huber"}), "5% missing": (0.05, {})}
    for name, case in cases.items():
        small, large = (np.array(measure(size, args.seed, *case)) for size in (10**5, 10**6))
        rows.append([name, small[0], large[0], large[0] / small[0], large[1], large[1] / small[1]])
    harness.table(
        ["Box-Jenkins", "s, 1e5", "s, 1e6", "time ratio", "MB, 1e6", "memory ratio"], rows
    )


if __name__ == "__main__":
    main()

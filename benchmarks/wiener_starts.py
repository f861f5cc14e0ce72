"""Wiener models of order 6 on long records: the fit, that of a fresh record, and the seed's say."""

import harness
import numpy as np

from core.local import Local
from tests.hammerstein_wiener.long_records import validated


def main():
    args, rows = harness.options(__doc__, records=20), []
    for record in range(args.records):
        results = [
            validated(Local(), np.random.default_rng([args.seed, record]), seed) for seed in (0, 1)
        ]
        own = [result.fit.estimation["y"].simulation for result in results]
        fresh = [result.fit.validation["y"].simulation for result in results]
        pole = max(np.hypot(*result.poles[0]) for result in results)
        rows.append(
            (record, min(own), np.ptp(own), min(f or -np.inf for f in fresh), f"{pole:.5f}")
        )
    harness.table(["record", "fit", "between seeds", "validation", "largest pole"], rows)


if __name__ == "__main__":
    main()

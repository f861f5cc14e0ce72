"""How often a default `pe` finds a long delay from its bounds alone, and in what processor time."""

import time

import harness
import numpy as np

from core.local import Local
from tests.equations.dead_times import PROBLEMS
from tests.equations.models import run

# A delay is found if it is within so many rows of the truth.
NEAR = 2


def main():
    args = harness.options(__doc__, records=20)
    harness.table(["Problem", "Found", "And `good`", "Median seconds"], [], end="")
    for name, make in PROBLEMS.items():
        rows = []
        for seed in range(args.seed, args.seed + args.records):
            columns, model, truth = make(np.random.default_rng(seed))
            began = time.process_time()
            fit = run(Local(), columns, model, "pe", seed=seed)
            errors = [fit.parameters[key].value - truth[key] for key in {"tau", "theta"} & {*truth}]
            found = np.abs(errors).max() < NEAR
            rows.append([found, found and fit.verdict.level == "good", time.process_time() - began])
        found, good, seconds = np.transpose(rows)
        harness.row([name, int(found.sum()), int(good.sum()), float(np.median(seconds))])


if __name__ == "__main__":
    main()

"""Simulation-based calibration of every sampler: are the ranks of true values uniform?

Each parameter of each study has a χ² test, and Bonferroni's rule holds them together at 1%.
"""

import sys

import harness

from tests.mcmc import calibration


def main():
    args, rows, tests = harness.options(__doc__, replications=200), [], []
    for study in calibration.STUDIES:
        found = calibration.ranks(study, args.replications, args.seed)
        values = {name: calibration.p_value(ranks) for name, ranks in found.items()}
        rows.append([study, ", ".join(f"{name} {p:.3f}" for name, p in values.items())])
        tests += values.values()
        print(*rows[-1], file=sys.stderr)
    harness.table(["sampler", "p-values"], rows)
    level = 0.01 / len(tests)
    print(f"The least of {len(tests)} is {min(tests):.4f}, and the level for each is {level:.5f}.")
    raise SystemExit(int(min(tests) < level))


if __name__ == "__main__":
    main()

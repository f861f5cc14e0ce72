"""Simulation-based calibration of every sampler: are the ranks of true values uniform?

Each parameter of each study has a test of its centre, one of its width and a χ² test of its ranks,
and each study a test of all widths together. Bonferroni's rule holds them all at 1%.
"""

import sys

import harness
import numpy as np
from scipy import stats

from tests.mcmc import calibration


def chi_squared(values):
    """Return a p-value for each parameter, from bins that expect at least five ranks each."""
    bins = max(size for size in (2, 4, 5, 8, 10) if 5 * size <= len(values))
    ranks = (values[:, 1:] < values[:, :1]).sum(axis=1).T * bins // calibration.RANKS
    return [stats.chisquare(np.bincount(one, minlength=bins)).pvalue for one in ranks]


def main():
    args, rows, tests = harness.options(__doc__, replications=200), [], []
    for study in calibration.STUDIES:
        names, values = calibration.replicate(study, args.replications, args.seed)
        kinds = [*np.split(calibration.p_values(values), [len(names)]), chi_squared(values)]
        rows.append([study, *(f"{min(kind):.3f}" for kind in kinds)])
        tests += [p for kind in kinds for p in kind]
        print(*rows[-1], file=sys.stderr)
    harness.table(["sampler", "least p: centre", "width", "χ²"], rows)
    level = calibration.LEVEL / len(tests)
    print(f"The least of {len(tests)} is {min(tests):.4f}, and the level for each is {level:.5f}.")
    raise SystemExit(int(min(tests) < level))


if __name__ == "__main__":
    main()

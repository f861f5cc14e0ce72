"""Default particle fits of Poisson counts of a hidden AR(1), against a grid filter.

Each record gives what its fit has left to gain, its standard errors over those of the grid's
Hessian, the error of its log-likelihood in its own Monte Carlo errors, and whether the 95%
intervals hold the truth.
"""

import harness
import numpy as np

from core.local import Local
from tests.equations import counts
from tests.equations.models import run


def fit(local, seed, index, rows, method):
    columns, model = counts.hidden_counts(np.random.default_rng([seed, index]), rows)
    result = run(local, columns, model, method, seed=index)
    found = [result.parameters[name] for name in counts.NAMES]
    theta = [entry.value for entry in found]
    best, errors = counts.grid_maximum(columns["y"], theta)
    exact = counts.by_grid(columns["y"], theta)
    return {
        "converged": result.converged,
        "short": best - exact,
        "ratio": np.array([entry.std for entry in found], float) / errors,
        "error": (result.log_likelihood - exact) / result.log_likelihood_mcse,
        "covers": [
            entry.std is not None and entry.interval[0] < truth < entry.interval[1]
            for entry, truth in zip(found, counts.TRUTH, strict=True)
        ],
    }


if __name__ == "__main__":
    args = harness.options(__doc__, records=200, rows=114, method="em")
    local = Local()
    fits = [fit(local, args.seed, i, args.rows, args.method) for i in range(args.records)]
    found = {name: np.array([one[name] for one in fits]) for name in fits[0]}
    short = found["short"][found["converged"]]
    harness.table(
        ["Measure", "Found"],
        [
            ["Converged", len(short)],
            ["Of those, short by over 0.05", int((short > 0.05).sum())],
            ["Shortest", short.max()],
            ["Standard error over the Hessian's: mean", np.nanmean(found["ratio"])],
            ["Standard error over the Hessian's: scatter", np.nanstd(found["ratio"])],
            [
                "Error of the log-likelihood over its mcse, rms",
                np.sqrt(np.mean(found["error"] ** 2)),
            ],
            ["95% intervals cover", found["covers"].mean()],
        ],
    )

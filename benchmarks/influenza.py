"""The boarding-school epidemic in three states and a row a day, over HTTP with default options.

Each estimate is judged by the mean likelihood of four bootstrap filters, written here in NumPy.
This fails unless that and the fit's own log-likelihood are within 0.5 of the published maximum.
"""

import sys
import tempfile

import harness
import numpy as np
from scipy import stats

from core.schema.results import Result
from tests.equations import counts
from tests.equations.models import run
from tests.service.harness import Service

FILTERS, PARTICLES, MAXIMUM, ALLOWED = 4, 100_000, -73.7, 0.5


def by_numpy(rng, theta):
    return np.logaddexp.reduce([filtered(rng, *theta) for _ in range(FILTERS)]) - np.log(FILTERS)


def filtered(rng, beta, mu, rho, nu):
    (well, ill, in_bed), total = np.repeat([[762], [1], [0]], PARTICLES, axis=1), 0.0
    for measured in counts.IN_BED:
        for _ in range(12):
            groups = (well, beta * ill), (ill, mu), (in_bed, nu)
            a, b, c = (rng.binomial(n, -np.expm1(-rate / 12)) for n, rate in groups)
            well, ill, in_bed = well - a, ill + a - b, in_bed + b - c
        weights = stats.poisson.pmf(measured, rho * in_bed + 1e-6)
        total += np.log(weights.mean())
        kept = rng.choice(PARTICLES, PARTICLES, p=weights / weights.sum())
        well, ill, in_bed = well[kept], ill[kept], in_bed[kept]
    return total


def main():
    args, missed = harness.options(__doc__, seeds=3, methods="pe em"), 0
    header = [
        "method",
        "seed",
        "ended",
        "log-likelihood",
        "by NumPy",
        "beta",
        "mu",
        "rho",
        "seconds",
    ]
    harness.table(header, [], end="")
    with tempfile.TemporaryDirectory() as folder, Service(folder, workers=1) as service:
        for method in args.methods.split():
            for seed in range(args.seed, args.seed + args.seeds):
                fit = Result(**run(service, *counts.daily_influenza(), method, seed=seed))
                theta = [fit.parameters[name].value for name in ("beta", "mu", "rho", "nu")]
                values = [fit.log_likelihood, by_numpy(np.random.default_rng(seed), theta)]
                missed += np.abs(np.subtract(values, MAXIMUM)).max() > ALLOWED
                seconds = fit.timing.compute_seconds
                harness.row([method, seed, fit.termination, *values, *theta[:3], seconds])
    sys.exit(f"\nMissed: {missed}." if missed else 0)


if __name__ == "__main__":
    main()

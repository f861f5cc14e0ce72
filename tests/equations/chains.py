"""Hidden Markov chains that the tests and the benchmarks share."""

import numpy as np
from scipy import stats

from tests.equations.models import equations, free


def two_regimes(**changes):
    """The model of posteriordb's hmm_example."""
    parameters = {
        "p11": free(0.5, 0, 1),
        "p22": free(0.5, 0, 1),
        "mu1": {"value": 3, "prior": "normal(3, 1)", "min": 0},
        "mu2": {"value": 10, "prior": "normal(10, 1)", "min": 0},
    }
    states = {"z": ("binomial(1, 0.5)", "binomial(1, where(z, p22, 1 - p11))")}
    return equations(parameters | changes, states, {"y": "normal(where(z, mu2, mu1), 1)"})


def record(rng, rows=100, means=(3.0, 9.0), stays=(0.7, 0.9)):
    z = np.zeros(rows, int)
    for row in range(1, rows):
        z[row] = z[row - 1] if rng.uniform() < stays[z[row - 1]] else 1 - z[row - 1]
    return np.take(means, z) + rng.standard_normal(rows)


def two_regime_likelihood(y, p11, p22, mu1, mu2):
    """The arguments may be arrays."""
    chance, total = 0.5, 0.0
    for value in y:
        one, two = (
            (1 - chance) * np.exp(-0.5 * (value - mu1) ** 2),
            chance * np.exp(-0.5 * (value - mu2) ** 2),
        )
        total = total + np.log(one + two) + stats.norm.logpdf(0)
        chance = (one * (1 - p11) + two * p22) / (one + two)
    return total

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


def three_regimes(rng, rows=1000):
    """Return a record, a model that starts with all regimes alike, and one that starts right."""
    P, z = np.array([[0.9, 0.08, 0.02], [0.05, 0.85, 0.1], [0.1, 0.1, 0.8]]), [0]
    for _ in range(rows - 1):
        z.append(rng.choice(3, p=P[z[-1]]))
    truth = {"a": 1 - P[:, 0], "b": P[:, 2] / (1 - P[:, 0]), "m": [0, 2, 5.0], "s": [0.5, 1, 1.5]}
    bounds = {"a": (0, 1), "b": (0, 1), "m": (None, None), "s": (0, None)}
    own = {name: f"where(z == 0, {name}0, where(z == 1, {name}1, {name}2))" for name in truth}

    def model(values):
        return equations(
            {f"{n}{i}": free(float(values[n][i]), *bounds[n]) for n in truth for i in range(3)},
            {"z": ("0", "away*(1 + far)")},
            {"y": f"normal({own['m']}, {own['s']})"},
            define={"away": f"binomial(1, {own['a']})", "far": f"binomial(1, {own['b']})"},
        )

    y = rng.normal(np.take(truth["m"], z), np.take(truth["s"], z))
    return {"y": y}, model(dict.fromkeys(truth, (0.5,) * 3)), model(truth)

"""Simulation-based calibration (Talts and others, 2018).

Parameters are drawn from their priors and a record from them. If a sampler is right, the rank of
each true value among independent draws from the posterior is uniform.

Ranks become normal scores. Their sum shows a posterior that is shifted, and the sum of their
squares one that is too narrow or too wide, which a χ² test of bins needs many more records to see.
"""

import numpy as np
from scipy import stats
from scipy.signal import lfilter

from core.local import Local
from tests.mcmc import posteriors

RANKS = 40
# The chance that right samplers fail any test of any study.
LEVEL = 0.01


def _output_error(rng, noise):
    truth = {"b1": rng.normal(1, 0.5), "f1": rng.uniform(-0.9, 0.5)}
    truth["noise_variance"] = 0.3 / rng.gamma(4)
    priors = ("normal(1, 0.5)", "uniform(-0.9, 0.5)", "inv_gamma(4, 0.3)")
    u, e = rng.standard_normal(25), noise(25) * truth["noise_variance"] ** 0.5
    model = {"type": "oe", "nb": 1, "nf": 1, **posteriors.AT_REST}
    model["parameters"] = {name: {"prior": p} for name, p in zip(truth, priors, strict=True)}
    return truth, {"u": u, "y": lfilter([0, truth["b1"]], [1, truth["f1"]], u) + e}, model


def bounded_noise(rng):
    truth, columns, model = _output_error(rng, lambda n: rng.uniform(-1, 1, n) * 3**0.5)
    return truth, columns, model | {"noise": {"distribution": "uniform"}}


def heavy_noise(rng):
    truth, columns, model = _output_error(rng, lambda n: rng.laplace(0, 0.5**0.5, n))
    return truth, columns, model | {"noise": {"distribution": "laplace"}}


def armax_with_gaps(rng):
    """Laplace noise through C/A, with three outputs missing."""
    truth = {"a1": rng.normal(-0.3, 0.2), "b1": rng.normal(1, 0.5), "c1": rng.uniform(-0.8, 0.8)}
    truth["noise_variance"] = 0.3 / rng.gamma(4)
    priors = ("normal(-0.3, 0.2)", "normal(1, 0.5)", "uniform(-0.8, 0.8)", "inv_gamma(4, 0.3)")
    u, e = rng.standard_normal(30), rng.laplace(0, (truth["noise_variance"] / 2) ** 0.5, 30)
    a = [1, truth["a1"]]
    y = lfilter([0, truth["b1"]], a, u) + lfilter([1, truth["c1"]], a, e)
    y[[7, 8, 20]] = np.nan
    model = {"type": "armax", "na": 1, "nb": 1, "nc": 1, "noise": {"distribution": "laplace"}}
    model["parameters"] = {name: {"prior": p} for name, p in zip(truth, priors, strict=True)}
    return truth, {"u": u, "y": y}, model | posteriors.AT_REST


def hidden_state(rng):
    truth = {"A[0,0]": rng.uniform(-1, 1), "Q[0,0]": 1 / rng.gamma(3), "R[0,0]": rng.gamma(3) / 8}
    columns = posteriors.hidden_record(rng, *truth.values(), rows=25)
    return truth, columns, posteriors.HIDDEN_MATRICES


def volatility(rng):
    truth = {"mu": rng.normal(0, 1), "phi": rng.uniform(0, 0.95), "sigma": rng.gamma(6) / 10}
    mu, phi, sigma = truth.values()
    noise = sigma * rng.standard_normal(30)
    noise[0] /= np.sqrt(1 - phi**2)
    y = np.exp((mu + lfilter([1], [1, -phi], noise)) / 2) * rng.standard_normal(30)
    model = posteriors.volatility("normal(0, 1)", "uniform(0, 0.95)", "gamma(6, 10)", (0, 0.5, 0.5))
    return truth, {"y": y}, model


# Each is thinned until its draws are nearly independent.
STUDIES = {
    "metropolis, random walk": (bounded_noise, {"sampler": "metropolis", "thin": 200}),
    "metropolis, mixed": (bounded_noise, {"proposal": "mixed", "thin": 50}),
    "nuts, polynomial": (armax_with_gaps, {"sampler": "nuts", "thin": 10}),
    "nuts, linear": (hidden_state, {"sampler": "nuts", "thin": 5, "warmup": 150}),
    "gibbs": (hidden_state, {"sampler": "gibbs", "thin": 15, "warmup": 50}),
    "nuts, states": (volatility, {"sampler": "nuts", "thin": 5}),
    "pmmh": (volatility, {"sampler": "pmmh", "thin": 30}),
    "smc": (heavy_noise, {"sampler": "smc", "thin": 2}),
    "pgas": (volatility, {"sampler": "pgas", "thin": 5}),
}


def replicate(study, replications, seed):
    """Return the parameters' names, and (replications, RANKS, parameters): truth, then draws."""
    (simulate, method), found = STUDIES[study], []
    for replication in range(replications):
        rng, local = np.random.default_rng([seed, replication]), Local()
        truth, columns, model = simulate(rng)
        own = int(rng.integers(2**53))
        posteriors.sample(local, columns, model, seed=own, chains=1, draws=RANKS - 1, **method)
        draws = posteriors.draws_of(local)
        found.append([[value, *draws[name][0]] for name, value in truth.items()])
    return list(truth), np.array(found).transpose(0, 2, 1)


def p_values(values):
    """Return two-sided ones for each parameter's centre, each one's width, and all widths pooled.

    Under a right sampler a true θ is exchangeable with the draws, so each replication adds to a sum
    the term of one of its rows at random. The sum's first three cumulants follow, however the
    parameters are correlated, and Pearson's type III law with those gives the tails.
    """
    scores = stats.norm.ppf((stats.rankdata(values, axis=1) - 0.5) / values.shape[1])
    terms = np.concatenate([scores, scores**2, (scores**2).sum(axis=2, keepdims=True)], axis=2)
    terms -= terms.mean(axis=1, keepdims=True)
    variance, third = ((terms**power).mean(axis=1).sum(axis=0) for power in (2, 3))
    below = stats.pearson3.cdf(terms[:, 0].sum(axis=0) / np.sqrt(variance), third / variance**1.5)
    return 2 * np.minimum(below, 1 - below)


def passes(values):
    """Whether no p-value of a study is below its share of the level, by Bonferroni's rule."""
    found = p_values(values)
    return found.min() > LEVEL / len(STUDIES) / len(found)

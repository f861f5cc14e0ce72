"""Models with random effects, and their likelihoods by other means, for tests and benchmarks."""

import numpy as np
from scipy import stats
from scipy.special import logsumexp

from tests.equations.models import equations, job
from tests.equations.odes import DRAWN, rates


def effect(prior, **more):
    return {"by_experiment": True, "prior": prior} | more


def study(runner, records, model, method="pe", **options):
    """Return a job with an experiment for each record."""
    jobs = [job(runner, record, model, method, **options) for record in records]
    return jobs[0] | {"data": [one["data"] for one in jobs]}


LINES = equations(
    {"mu": 0, "tau": 1, "slope": 0, "s": 1, "level": effect("normal(mu, tau)")},
    {},
    {"y": "normal(level + slope*u, s)"},
)


def lines(rng, count=8, rows=5, tau=2.0):
    inputs, noises = rng.standard_normal((2, count, rows))
    levels = 3 + tau * rng.standard_normal(count)
    return [{"u": u, "y": m + 0.5 * u + e} for u, e, m in zip(inputs, noises, levels, strict=True)]


def lines_likelihood(records, mu, tau, slope, s):
    errors = np.array([record["y"] - mu - slope * record["u"] for record in records])
    return (
        stats.multivariate_normal(cov=tau**2 + s**2 * np.eye(errors.shape[1])).logpdf(errors).sum()
    )


# One compartment, into which a dose is absorbed (Pinheiro and Bates, 1995).
KINETICS = {"lKe": -2.46, "lKa": 0.48, "lCl": -3.23, "sa": 0.66, "sc": 0.17, "s": 0.71}
ABSORPTION = rates(
    {"lKe": -2.5, "lKa": 0.5, "lCl": -3, "sa": 0.5, "sc": 0.3, "s": 1}
    | {"ka": effect("lognormal(lKa, sa)"), "cl": effect("lognormal(lCl, sc)")},
    {"gut": ("dose", "-ka*gut"), "body": (0, "ka*gut - ke*body")},
    {"conc": "normal(body*ke/cl, s)"},
    define={"ke": "exp(lKe)"},
)


def concentration(t, dose, ke, ka, cl):
    return dose * ke * ka / (cl * (ka - ke)) * (np.exp(-ke * t) - np.exp(-ka * t))


def patients(rng, count):
    lKe, lKa, lCl, sa, sc, s = KINETICS.values()
    ka, cl = np.exp(rng.normal([lKa, lCl], [sa, sc], (count, 2)).T[:, :, None])
    curves = concentration(DRAWN, 4.5, np.exp(lKe), ka, cl) + rng.normal(0, s, (count, len(DRAWN)))
    return [{"t": DRAWN, "dose": np.full(len(DRAWN), 4.5), "conc": conc} for conc in curves]


# Where the logarithms of a patient's two effects may lie.
_LOG_KA, _LOG_CL = np.linspace(-3.4, 6, 189), np.linspace(-4.6, -2, 131)


def absorption_likelihood(records, lKe, lKa, lCl, sa, sc, s):
    """Return the log-likelihood by the trapezoidal rule on the closed form. Arrays of `lKa` with
    `sa`, and of `lCl` with `sc`, give a row and a column for each pair."""
    t, dose, y = (
        np.array([r[name] for r in records], float)[:, None] for name in ("t", "dose", "conc")
    )
    unit = concentration(t, dose, np.exp(lKe), np.exp(_LOG_KA)[:, None], 1.0)
    yy, uy, uu = ((a * b).sum(axis=2)[:, :, None] for a, b in ((y, y), (unit, y), (unit, unit)))
    squares = yy - 2 * uy * np.exp(-_LOG_CL) + uu * np.exp(-2 * _LOG_CL)
    given = np.exp(-squares / (2 * s * s))
    by_ka, by_cl = (
        stats.norm.pdf(nodes, np.reshape(mean, (-1, 1)), np.reshape(sd, (-1, 1)))
        * np.diff(nodes)[0]
        for nodes, mean, sd in ((_LOG_KA, lKa, sa), (_LOG_CL, lCl, sc))
    )
    total = np.log(by_ka @ given @ by_cl.T).sum(axis=0)
    return (total - y.size * np.log(s * np.sqrt(2 * np.pi))).squeeze()[()]


def one_effect_likelihood(given, prior, nodes):
    """Return it from each experiment's log-likelihood and the log prior at evenly spaced nodes."""
    return (logsumexp(given + prior, axis=1) + np.log(nodes[1] - nodes[0])).sum()

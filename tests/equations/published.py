"""Two published differential equations with their records, and SciPy's solution of each.

Where a record is absent, one is simulated from the published estimates.
"""

from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.integrate import solve_ivp

from tests.equations.models import equations
from tests.records import FOLDER, Records


class Record(NamedTuple):
    columns: dict
    real: bool

    def named(self, name):
        return name if self.real else f"{name} (simulated: the record is absent)"


def _record(name, simulated):
    if not (FOLDER / name).is_file():
        return Record(simulated, False)
    table = np.genfromtxt(Records() / name, delimiter=",", names=True)
    return Record({column: table[column] for column in table.dtype.names}, True)


# Lynx and hare, with the priors of posteriordb's `lotka_volterra`.
PELT_PRIORS = {
    "alpha": ("normal(1, 0.5)", stats.truncnorm(-2, np.inf, 1, 0.5)),
    "beta": ("normal(0.05, 0.05)", stats.truncnorm(-1, np.inf, 0.05, 0.05)),
    "gamma": ("normal(1, 0.5)", stats.truncnorm(-2, np.inf, 1, 0.5)),
    "delta": ("normal(0.05, 0.05)", stats.truncnorm(-1, np.inf, 0.05, 0.05)),
    "u0": ("lognormal(2.302585093, 1)", stats.lognorm(1, scale=10)),
    "v0": ("lognormal(2.302585093, 1)", stats.lognorm(1, scale=10)),
    "s1": ("lognormal(-1, 1)", stats.lognorm(1, scale=np.exp(-1))),
    "s2": ("lognormal(-1, 1)", stats.lognorm(1, scale=np.exp(-1))),
}
PELT_ESTIMATES = dict(
    zip(PELT_PRIORS, (0.55, 0.028, 0.80, 0.024, 34.0, 5.9, 0.25, 0.25), strict=True)
)
# Means and standard deviations of posteriordb's reference draws.
PELT_REFERENCE = {"alpha": (0.5469, 0.06305), "gamma": (0.8001, 0.08937), "s1": (0.2481, 0.04326)}


def pelts(seed):
    alpha, beta, gamma, delta, u0, v0, *spreads = PELT_ESTIMATES.values()
    t = np.arange(21.0)
    x = solve_ivp(
        lambda t, x: [(alpha - beta * x[1]) * x[0], (delta * x[0] - gamma) * x[1]],
        (0, t[-1]), [u0, v0], t_eval=t, rtol=1e-9,
    ).y * np.random.default_rng(seed).lognormal(0, spreads, (len(t), 2)).T  # fmt: skip
    return _record("hudson_bay_pelts.csv", {"t": t, "hare": x[0], "lynx": x[1]})


def pelt_model(rng):
    """Return the model, with a start that is drawn from its priors."""
    block = {
        name: {"value": float(law.rvs(random_state=rng)), "prior": prior, "min": 0}
        for name, (prior, law) in PELT_PRIORS.items()
    }
    states = {
        "u": {"initial": "u0", "rate": "(alpha - beta*v)*u"},
        "v": {"initial": "v0", "rate": "(delta*u - gamma)*v"},
    }
    outputs = {"hare": "lognormal(log(u), s1)", "lynx": "lognormal(log(v), s2)"}
    return equations(block, states, outputs)


# STAT5's dimers (Boehm and others, 2014), as in the PEtab collection: each parameter is searched
# in its decimal logarithm, between -5 and 5. A and B are the two forms of the protein, which pair
# up in the cytoplasm, enter the nucleus and come back singly. The volumes are 1.4 and 0.45.
STAT5_ESTIMATES = {
    "decay": 0.026982514, "out_mixed": 1.00068e-5, "out_alike": 0.006170228,
    "in_mixed": 0.016367918, "in_alike": 97749.379, "pairing": 15766.507,
    "sd_a": 3.852612, "sd_b": 6.591478, "sd_share": 3.152713,
}  # fmt: skip
STAT5_BEST, STAT5_BOUND = -138.222, 5.0
STAT5_DEFINE = {"p": "1.25e-7*exp(-decay*t)*pairing"}
STAT5_STATES = {
    "A": (207.6 * 0.693, "-p*A*(2*A + B) + (2*out_alike*nAA + out_mixed*nAB)*(0.45/1.4)"),
    "B": (207.6 * 0.307, "-p*B*(2*B + A) + (2*out_alike*nBB + out_mixed*nAB)*(0.45/1.4)"),
    "AB": (0, "p*A*B - in_mixed*AB"),
    "AA": (0, "p*A*A - in_alike*AA"),
    "BB": (0, "p*B*B - in_alike*BB"),
    "nAB": (0, "in_mixed*AB*(1.4/0.45) - out_mixed*nAB"),
    "nAA": (0, "in_alike*AA*(1.4/0.45) - out_alike*nAA"),
    "nBB": (0, "in_alike*BB*(1.4/0.45) - out_alike*nBB"),
}
_A, _B = "(AB + 0.107*(A + 2*AA))", "(AB + 0.893*(B + 2*BB))"
STAT5_OUTPUTS = {
    "pSTAT5A_rel": (f"100*(AB + 0.214*AA)/{_A}", "sd_a"),
    "pSTAT5B_rel": (f"100*(AB + 1.786*BB)/{_B}", "sd_b"),
    "rSTAT5A_rel": (f"100*{_A}/({_A} + {_B})", "sd_share"),
}
_TIMES = np.array([0, 2.5, 5, 10, 15, 20, 30, 40, 50, 60, 80, 100, 120, 160, 200, 240])


def stat5_model():
    """Return the model, which starts in the middle of its bounds."""
    bounds = {"value": 0, "min": -STAT5_BOUND, "max": STAT5_BOUND}
    return equations(
        {f"log_{name}": bounds for name in STAT5_ESTIMATES},
        {x: {"initial": first, "rate": rate} for x, (first, rate) in STAT5_STATES.items()},
        {y: f"normal({mean}, {sd})" for y, (mean, sd) in STAT5_OUTPUTS.items()},
        define={name: f"10^log_{name}" for name in STAT5_ESTIMATES} | STAT5_DEFINE,
    )


def _stat5_means(theta):
    """Return the outputs at the published times, by LSODA on equations that are written anew."""
    decay, out_mixed, out_alike, in_mixed, in_alike, pairing = theta[:6]
    made_of = np.array([[1, 2, 0], [1, 0, 2]])
    inward, outward = np.array([[in_mixed, out_mixed], *[[in_alike, out_alike]] * 2]).T

    def rates(t, x):
        (a, b), outside, inside = x[:2], x[2:5], x[5:]
        made = 1.25e-7 * np.exp(-decay * t) * pairing * np.array([a * b, a * a, b * b])
        singles = made_of @ (outward * inside * 0.45 / 1.4 - made)
        return [
            *singles,
            *made - inward * outside,
            *inward * outside * 1.4 / 0.45 - outward * inside,
        ]

    first = [first for first, _ in STAT5_STATES.values()]
    a, b, ab, aa, bb, *_ = solve_ivp(
        rates, _TIMES[[0, -1]], first, "LSODA", _TIMES, rtol=1e-10, atol=1e-12
    ).y
    paired = np.array([ab + 2 * 0.107 * aa, ab + 2 * 0.893 * bb])
    every = paired + np.array([0.107 * a, 0.893 * b])
    return 100 * np.vstack([paired / every, every[0] / every.sum(axis=0)])


def stat5(seed):
    theta = np.array([*STAT5_ESTIMATES.values()])
    y = np.random.default_rng(seed).normal(_stat5_means(theta), theta[6:, None])
    return _record("boehm_stat5.csv", {"t": _TIMES, **dict(zip(STAT5_OUTPUTS, y, strict=True))})


def stat5_log_likelihood(columns, logs):
    """Return that of the parameters' decimal logarithms, by SciPy alone."""
    theta, y = 10 ** np.array(logs), [columns[name] for name in STAT5_OUTPUTS]
    return stats.norm.logpdf(y, _stat5_means(theta), theta[6:, None]).sum()

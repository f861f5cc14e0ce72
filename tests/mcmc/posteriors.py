"""Models with known posteriors, for the tests and the benchmarks."""

import numpy as np
from scipy import stats
from scipy.signal import lfilter

from tests.equations.models import equations
from tests.plants import job

AT_REST = {"offset": False, "initial_state": "zero"}


def sample(runner, columns, model, outputs=("y",), seed=0, **method):
    """Run MCMC with every other column as an input."""
    inputs = [name for name in columns if name not in outputs]
    spec = job(runner.upload(columns), model, inputs, outputs, type="mcmc", **method)
    return runner.run(spec | {"seed": seed})


def draws_of(local):
    draws = local.fits[local.last_job].draws
    return {name: draws.column(name) for name in draws.names}


def errors_in_mcse(summary, values, weights=None):
    """Return the errors of a summary's mean and standard deviation, in their Monte Carlo errors."""
    summary = summary if isinstance(summary, dict) else summary.model_dump()
    mean = np.average(values, weights=weights)
    second, fourth = (np.average((values - mean) ** k, weights=weights) for k in (2, 4))
    error = np.sqrt((fourth / second - second) / (4 * summary["ess_tail"]))
    return (summary["value"] - mean) / summary["mcse"], (summary["std"] - second**0.5) / error


def assert_matches(summary, values, weights=None):
    errors = errors_in_mcse(summary, values, weights)
    assert np.abs(errors).max() < 4, errors


def grid(**axes):
    """Return the points of a product grid, flat, by name."""
    points = np.meshgrid(*axes.values(), indexing="ij")
    return {name: values.ravel() for name, values in zip(axes, points, strict=True)}


def weights_of(log_density):
    return np.exp(log_density - log_density.max())


# x' = a x + N(0, q), y = x + N(0, r), from x ~ N(0, 1), in both ways of writing it.
_HIDDEN = {"a": "uniform(-1, 1)", "q": "inv_gamma(3, 1)", "r": "gamma(3, 8)"}
HIDDEN_EQUATIONS = equations(
    {name: {"value": 0.5, "prior": prior} for name, prior in _HIDDEN.items()},
    {"x": ("normal(0, 1)", "normal(a*x, sqrt(q))")},
    {"y": "normal(x, sqrt(r))"},
)
HIDDEN_MATRICES = {
    "type": "state_space",
    "order": 1,
    "offset": False,
    "initial_state": {"mean": [0], "covariance": [[1]]},
    "parameters": {name.upper(): {"prior": prior} for name, prior in _HIDDEN.items()}
    | {"C": {"value": 1, "fixed": True}, "S": {"value": 0, "fixed": True}},
}


def hidden_record(rng, a=0.8, q=0.5, r=0.3, rows=60):
    noise = np.r_[1, np.full(rows - 1, q**0.5)] * rng.standard_normal(rows)
    return {"y": lfilter([1], [1, -a], noise) + r**0.5 * rng.standard_normal(rows)}


def hidden_posterior(y):
    """Return a grid over a, q and r, and its weights by a scalar Kalman filter."""
    logs = np.linspace(np.log(0.004), np.log(5), 60)
    points = grid(a=np.linspace(-0.99, 0.99, 100), q=np.exp(logs), r=np.exp(logs))
    a, q, r = points.values()
    total = stats.invgamma.logpdf(q, 3) + stats.gamma.logpdf(r, 3, scale=1 / 8) + np.log(q * r)
    mean, variance = 0.0, 1.0
    for value in y:
        if not np.isnan(value):
            spread = variance + r
            total -= 0.5 * (np.log(spread) + (value - mean) ** 2 / spread)
            mean, variance = mean + variance / spread * (value - mean), variance * r / spread
        mean, variance = a * mean, a * a * variance + q
    return points, weights_of(total)


def volatility(
    mu="normal(0, 2)", phi="uniform(-1, 1)", sigma="gamma(2, 4)", start=(-1, 0.95, 0.25)
):
    priors = {"mu": mu, "phi": phi, "sigma": sigma}
    return equations(
        {name: {"value": x, "prior": priors[name]} for name, x in zip(priors, start, strict=True)},
        {"x": ("normal(mu, sigma/sqrt(1 - phi^2))", "normal(mu + phi*(x - mu), sigma)")},
        {"y": "normal(0, exp(x/2))"},
    )


_SERIES = hidden_record(np.random.default_rng(0), rows=40)
_ARMA = {"type": "armax", "na": 1, "nc": 1}
EVERY_SAMPLER = {
    "auto": (_SERIES, {"type": "arx", "na": 1, **AT_REST}, {}),
    "metropolis": (_SERIES, _ARMA, {"sampler": "metropolis"}),
    "nuts": (_SERIES, _ARMA, {"sampler": "nuts"}),
    "gibbs": (_SERIES, {"type": "state_space", "order": 1}, {"sampler": "gibbs", "warmup": 50}),
    "joint": (_SERIES, volatility(), {"sampler": "nuts"}),
    "pmmh": (_SERIES, HIDDEN_EQUATIONS, {"sampler": "pmmh"}),
    "pgas": (_SERIES, HIDDEN_EQUATIONS, {"sampler": "pgas"}),
}


def sterling(records):
    """Return the daily returns of sterling against the dollar, and the published model."""
    import xlrd

    book = xlrd.open_workbook(records / "sv_exchange_rates_1981_85.xls", encoding_override="latin1")
    returns = 100 * np.diff(np.log(book.sheet_by_index(0).col_values(0)[1:]))
    block = {
        "mu": {"value": 0, "prior": "normal(0, 3.16227766)"},
        "p": {"value": 0.95, "prior": "beta(20, 1.5)"},
        "s2": {"value": 0.02, "prior": "inv_gamma(2.5, 0.025)"},
    }
    states = {"x": ("normal(mu, sqrt(s2/(1 - phi^2)))", "normal(mu + phi*(x - mu), sqrt(s2))")}
    model = equations(block, states, {"y": "normal(0, exp(x/2))"}, define={"phi": "2*p - 1"})
    return {"y": returns - returns.mean()}, model

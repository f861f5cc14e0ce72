"""What real models need of the language: earlier rows, heavy tails, values by experiment."""

import numpy as np
import pytest
from scipy import optimize, signal, stats

from core.errors import SpecError
from tests.equations.models import equations, fixed, job, run
from tests.equations.odes import DRAWN, least, rates
from tests.plants import values

ARX = equations({"a": 0.1, "b": [0.0, 0.0]}, {}, {"y": "a*lag(y, 1) + b[0]*u + b[1]*lag(u, 3)"})


def arx_record(seed=0):
    u, e = np.random.default_rng(seed).standard_normal((2, 60))
    return {"u": u, "y": signal.lfilter([1, 0, 0, 2], [1, -0.6], u + 0.1 * e)}


def together(local, records, model, method="pe"):
    jobs = [job(local, record, model, method) for record in records]
    return jobs[0] | {"data": [one["data"] for one in jobs]}


def test_lags_give_the_regression_on_earlier_rows_of_each_experiment(local):
    records = [arx_record(seed) for seed in (0, 1)]

    def earlier(x, n):
        return np.append([x[0]] * n, x[:-n])

    X = np.vstack([np.c_[earlier(r["y"], 1), r["u"], earlier(r["u"], 3)] for r in records])
    best = np.linalg.lstsq(X, np.concatenate([r["y"] for r in records]))[0]
    spec = together(local, records, ARX)
    assert values(local.run(spec), "a", "b[0]", "b[1]") == pytest.approx(best, rel=1e-4)
    later = {"model": {"type": "fitted", "job": local.last_job}, "method": {"type": "predict"}}
    assert local.run(spec | later).outputs["y"].value == pytest.approx(X @ best, abs=1e-3)


def test_a_rate_holds_a_lag_over_its_row(local):
    u = np.arange(1.0, 12.0)
    result = run(
        local, {"t": DRAWN, "u": u}, rates({}, {"x": (0, "lag(u, 2)")}, {"y": "x"}), "simulate"
    )
    area = np.cumsum(np.diff(DRAWN) * np.append([1, 1], u[:-3]))
    assert result.outputs["y"].value[1:] == pytest.approx(area)


@pytest.mark.parametrize(
    ("output", "method", "options", "words"),
    [
        ("a*lag(a, 1)", "pe", {}, "'a' is neither"),
        ("a*lag(u, a)", "pe", {}, "whole number"),
        ("a*lag(u, 0)", "pe", {}, "whole number"),
        ("a*lag(u)", "pe", {}, "a name and a number"),
        ("a*lag(", "pe", {}, "neither"),
        ("a*lag(y, 1)", "pe", {}, r"lag\(y, 1\) needs 'y' in row 58"),
        ("a*lag(y, 2)", "simulate", {}, "no further ahead"),
        ("a*lag(y, 2)", "pe", {"focus": "simulation"}, "no further ahead"),
        ("a*lag(y, 2)", "predict", {"horizon": 3}, "`horizon` of at most 2"),
    ],
)
def test_a_lag_that_cannot_be_read_is_refused(local, output, method, options, words):
    columns = arx_record()
    columns["y"][58] = np.nan
    with pytest.raises(SpecError, match=words):
        run(local, columns, equations({"a": 1}, {}, {"y": output}), method, **options)


def test_cauchy_serves_as_noise_and_as_a_prior(local):
    y = stats.cauchy(2, 0.5).rvs(40, random_state=0)
    best = optimize.minimize(
        lambda p: -stats.cauchy(*p).logpdf(y).sum(), [2, 0.5], (), "Nelder-Mead"
    )
    fit = run(local, {"y": y}, equations({"m": 1, "s": 1}, {}, {"y": "cauchy(m, s)"}), "pe")
    assert fit.log_likelihood == pytest.approx(-best.fun, abs=1e-3)
    grid = np.linspace(0, 4, 2001)
    weights = stats.cauchy(1, 0.1).pdf(grid) * stats.cauchy(grid[:, None], 2).pdf(y).prod(axis=1)
    model = equations({"m": {"prior": "cauchy(1, 0.1)"}}, {}, {"y": "cauchy(m, 2)"})
    found = run(local, {"y": y}, model, "mcmc").parameters["m"]
    assert found.value == pytest.approx(weights @ grid / weights.sum(), abs=4 * found.mcse)


DECAY = rates(
    {"a": {"value": 0.5, "by_experiment": True}, "x0": 1}, {"x": ("x0", "-a*x")}, {"y": "x"}
)


def decays(rates):
    noise = 0.02 * np.random.default_rng(0).standard_normal((len(rates), len(DRAWN)))
    return [
        {"t": DRAWN, "y": 2 * np.exp(-a * DRAWN) + e} for a, e in zip(rates, noise, strict=True)
    ]


def test_a_parameter_has_a_value_for_each_experiment(local):
    def curve(p):
        return p[3] * np.exp(-np.outer(p[:3], DRAWN)).ravel()

    records = decays([0.2, 0.5, 1.0])
    best = least(curve, np.concatenate([r["y"] for r in records]), [0.2, 0.5, 1, 2])[0]
    fit = local.run(spec := together(local, records, DECAY))
    assert values(fit, "a[0]", "a[1]", "a[2]", "x0") == pytest.approx(best, rel=1e-3)
    assert fit.fit.estimation["y"].simulation > 95
    fitted = {"type": "fitted", "job": local.last_job}
    later = spec | {"model": fitted, "method": {"type": "simulate"}}
    assert local.run(later).outputs["y"].value == pytest.approx(curve(best), abs=0.05)
    other = later | {"data": spec["data"][0] | {"outputs": []}}
    with pytest.raises(SpecError, match="'a' was fitted to 3 experiments, and these are 1"):
        local.run(other)
    stated = local.run(other | {"model": fitted | {"parameters": {"a": 3.0}}})
    assert stated.outputs["y"].value == pytest.approx(best[3] * np.exp(-3 * DRAWN), abs=0.01)
    with pytest.raises(SpecError, match="none for other data"):
        local.run(spec | {"validation": spec["data"][0]})


def test_a_spread_by_experiment_is_that_of_each(local):
    records = [{"y": sd * np.random.default_rng(0).standard_normal(30)} for sd in (0.1, 3)]
    model = equations({"s": {"value": 1, "by_experiment": True}}, {}, {"y": "normal(0, s)"})
    found = values(local.run(together(local, records, model)), "s[0]", "s[1]")
    assert found == pytest.approx([np.sqrt(np.mean(r["y"] ** 2)) for r in records], rel=0.01)


def test_other_families_refuse_values_by_experiment(local):
    model = {"type": "oe", "nb": 1, "nf": 1, "parameters": {"b1": {"by_experiment": True}}}
    with pytest.raises(SpecError, match=r"b1\.by_experiment"):
        local.run(job(local, arx_record(), ARX, "pe") | {"model": model})


@pytest.mark.parametrize(
    ("output", "more"), [("normal(x, 0)", {}), ("x", {"noise_variance": fixed(0)})]
)
def test_an_output_needs_no_noise_of_its_own_if_its_state_has_some(local, output, more):
    y = signal.lfilter([0.5], [1, -0.7], np.random.default_rng(0).standard_normal(80))

    def likelihood(p):
        return stats.norm.logpdf(y[0]) + stats.norm(p[0] * y[:-1], p[1]).logpdf(y[1:]).sum()

    best = optimize.minimize(lambda p: -likelihood(p), [0.7, 0.5])
    states = {"x": ("normal(0, 1)", "normal(a*x, s)")}
    model = equations({"a": 0.2, "s": 1.0} | more, states, {"y": output})
    assert run(local, {"y": y}, model, "smooth").log_likelihood == pytest.approx(
        likelihood([0.2, 1])
    )
    for method in ("pe", "em"):
        fit = run(local, {"y": y}, model, method)
        assert fit.log_likelihood == pytest.approx(-best.fun, abs=1e-3) and fit.converged
    drawn = run(local, {"y": y}, model, "mcmc", chains=2, warmup=100, draws=200).parameters["a"]
    assert drawn.value == pytest.approx(best.x[0], abs=0.5 * drawn.std)
    with pytest.raises(SpecError, match="no noise"):
        run(local, {"y": y}, model, "filter", particles=100)

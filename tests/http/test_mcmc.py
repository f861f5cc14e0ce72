"""MCMC through the service: the paper's short record, sterling, and `extend`."""

import numpy as np
import pytest
from scipy.signal import lfilter

from examples.short_record import BOUND, MODEL
from tests.mcmc import posteriors
from tests.mcmc.posteriors import assert_matches, sample
from tests.mcmc.test_smc import two_signs


@pytest.mark.parametrize("delay", [0, 1])
@pytest.mark.parametrize(
    "method", [{}, {"sampler": "metropolis"}, {"proposal": "plain", "thin": 20}], ids=str
)
def test_the_short_record_matches_numerical_integration(service, delay, method):
    u, name = np.repeat([1.0, 0.0], 10), f"b{delay}"
    noise = np.random.default_rng(delay).uniform(-BOUND, BOUND, 20)
    y = lfilter([0] * delay + [0.2], [1, -0.8], u) + noise
    block = dict(MODEL["parameters"])
    block[name] = block.pop("b1")
    model = MODEL | {"nk": delay, "parameters": block}
    result = sample(service, {"u": u, "y": y}, model, draws=20_000, **method)
    # The posterior is flat on the points of a Fibonacci lattice that keep every error in bounds.
    i = np.arange(4_000_000)
    b, f, output = 0.5 * i / len(i), -1 + 0.5 * (i * (np.sqrt(5) - 1) / 2 % 1), np.zeros(len(i))
    for now, measured in zip(np.r_[np.zeros(delay), u], y, strict=False):
        output = b * now - f * output
        kept = np.abs(measured - output) <= BOUND
        b, f, output = b[kept], f[kept], output[kept]
    assert result["converged"] and result["priors"] == {
        name: "uniform(0, 10)",
        "f1": "uniform(-1, 1)",
    }
    assert_matches(result["parameters"][name], b)
    assert_matches(result["parameters"]["f1"], f)


def test_sterling_volatility_has_the_published_posterior_means(service, records):
    assert sample(service, *posteriors.sterling(records))["converged"]
    method = {"type": "functional", "expressions": {"phi": "2*p - 1", "sigma": "sqrt(s2)"}}
    found = service.run({"model": {"type": "fitted", "job": service.last_job}, "method": method})
    for name, published in (("phi", 0.978), ("sigma", 0.158)):
        summary = found["values"][name]
        assert abs(summary["value"] - published) < 0.25 * summary["std"]


@pytest.mark.parametrize("case", posteriors.EVERY_SAMPLER)
def test_an_extended_job_is_the_longer_job(service, case):
    columns, model, method = posteriors.EVERY_SAMPLER[case]
    longer = sample(service, columns, model, chains=2, draws=230, thin=2, **method)
    draws = service.samples(service.last_job)
    sample(service, columns, model, chains=2, draws=101, thin=2, **method)
    extended = service.extend(service.last_job, 230)
    np.testing.assert_equal(service.samples(service.last_job), draws)
    assert extended | {"timing": None} == longer | {"timing": None}


@pytest.mark.parametrize("sampler", ["auto", "smc"])
def test_two_modes_are_listed_with_their_shares(service, sampler):
    columns, model, exact, a, weights = two_signs()
    result = sample(service, columns, model, sampler=sampler)
    assert result["converged"] and result["verdict"]["level"] == "caution"
    heavier, _ = result["modes"]
    assert heavier["share"] == pytest.approx(np.average(a > 0, weights=weights), abs=0.05)
    assert result.get("log_evidence") == (
        pytest.approx(exact, abs=0.1) if sampler == "smc" else None
    )

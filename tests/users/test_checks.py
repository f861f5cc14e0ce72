"""Checking and comparing models through the client, with ArviZ's own functions."""

import arviz
import matplotlib
import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import norm

matplotlib.use("Agg")

ROWS, SD, NAME = 25, 0.5, "flow/min"
U, E = np.random.default_rng(4).standard_normal((2, ROWS))
Y = np.where(np.arange(ROWS) == 3, np.nan, 1 + 2 * U + SD * E)
KNOWN = ~np.isnan(Y)
PRIOR = {"prior": "normal(0, 5)"}


def regression(mean, *names):
    parameters = dict.fromkeys(names, PRIOR)
    return {
        "type": "equations",
        "parameters": parameters,
        "outputs": {"y": f"normal({mean}, {SD})"},
    }


LINE = regression("a + b*u", "a", "b")


@pytest.fixture(scope="module")
def sample(client):
    record = client.upload({"u": U, "y": Y, NAME: Y})

    def run(model, output="y", **options):
        return client.fit(record, "u", output, model, {"type": "mcmc"} | options, seed=0)

    return run


@pytest.fixture(scope="module")
def line(sample):
    return sample(LINE, sampler="nuts", draws=500).to_arviz()


def test_the_rows_are_those_of_each_draw(line):
    draws, rows = line.posterior, line.log_likelihood.row.values
    assert rows.tolist() == np.flatnonzero(KNOWN).tolist()
    np.testing.assert_array_equal(line.observed_data["y"], Y[KNOWN])
    mean = draws["a"].values[..., None] + draws["b"].values[..., None] * U[KNOWN]
    np.testing.assert_allclose(line.log_likelihood["y"], norm.logpdf(Y[KNOWN], mean, SD))
    errors = (line.posterior_predictive["y"].values - mean) / SD
    assert abs(errors.mean()) < 0.02 and errors.std() == pytest.approx(1, abs=0.02)
    assert arviz.plot_ppc(line, num_pp_samples=5).lines
    assert arviz.loo_pit(line, y="y").shape == (ROWS - 1,)


def test_loo_is_that_of_leaving_each_row_out(line):
    X = np.column_stack([np.ones(ROWS), U])[KNOWN]
    precision = np.linalg.inv(25 * X @ X.T + SD**2 * np.eye(len(X)))
    errors, std = precision @ Y[KNOWN] / precision.diagonal(), precision.diagonal() ** -0.5
    assert arviz.loo(line).elpd_loo == pytest.approx(norm.logpdf(errors, 0, std).sum(), abs=0.3)


def test_the_samplers_statistics_are_those_of_its_trajectories(line):
    told, draws = line.sample_stats, line.posterior
    prior = norm.logpdf(draws["a"], 0, 5) + norm.logpdf(draws["b"], 0, 5)
    assert np.ptp(told["lp"].values - prior - line.log_likelihood["y"].sum("row").values) < 1e-8
    # The kinetic energy of two coordinates has a mean of 1.
    assert float((told["energy"] + told["lp"]).mean()) == pytest.approx(1, abs=0.15)
    assert told["diverging"].dtype == bool and not told["diverging"].any()
    assert (told["n_steps"] < 2 ** told["tree_depth"]).all()
    assert arviz.bfmi(line).min() > 0.7 and arviz.plot_energy(line).collections


def test_divergences_are_marked_on_their_draws(sample):
    model = regression("a*exp(b)*u", "a", "b")
    result = sample(model, sampler="nuts", draws=200, chains=2, target_acceptance=0.6)
    told = result.job.to_arviz(predictive=False)
    assert told.sample_stats["diverging"].sum() == result["sampling"]["divergences"] > 0
    assert told.groups() == ["posterior", "sample_stats"]


def test_models_of_other_families_and_delays_are_compared(sample, line):
    late = sample({"type": "arx", "na": 0, "nb": 1, "nk": 3}, NAME, draws=3000)
    data = late.to_arviz()
    assert data.posterior.sizes["draw"] == data.sample_stats.sizes["draw"] == 3000
    assert data.log_likelihood.draw.values.tolist() == list(range(0, 3000, 3))
    assert list(data.observed_data) == [NAME]
    assert logsumexp(data.log_likelihood[NAME].sum("row")) > late.log_likelihood
    assert arviz.compare({"late": late.to_arviz(), "line": line}).index[0] == "line"


def test_the_priors_alone_have_their_own_groups(sample):
    result = sample(LINE, prior_only=True, draws=300)
    data = result.to_arviz()
    assert {*data.groups()} == {"prior", "prior_predictive", "sample_stats_prior", "observed_data"}
    spread = data.prior_predictive["y"].std(("chain", "draw"))
    np.testing.assert_allclose(spread, np.sqrt(25 + 25 * U[KNOWN] ** 2 + SD**2), rtol=0.15)
    assert arviz.plot_ppc(data, group="prior", num_pp_samples=5).lines
    assert "its priors alone" in repr(result)


def test_draws_outlast_their_dataset(client):
    record = client.upload({"u": U, "y": Y})
    result = client.fit(record, "u", "y", LINE, {"type": "mcmc", "draws": 20})
    record.delete()
    with pytest.warns(UserWarning, match="no replicated data.*dataset"):
        assert result.to_arviz().groups() == ["posterior", "sample_stats"]


def test_modes_and_the_evidence_are_shown(sample, tmp_path):
    result = sample(regression("1 + b^2*u", "b"), sampler="smc", draws=400)
    page = result.save_report(tmp_path / "report.html").read_text()
    assert len(result["modes"]) == 2 and result.log_evidence == result["log_evidence"]
    for text in (repr(result), page):
        assert (
            "log evidence" in text and "mode 2" in text and f"{result.log_evidence:.4g}"[:4] in text
        )


def test_profiles_are_shown(client, tmp_path):
    record = client.upload({"u": U, "y": Y})
    fit = client.fit(record, "u", "y", LINE)
    data = {"dataset": record, "inputs": ["u"], "outputs": ["y"]}
    result = client.analyse(fit, "profile", data, parameters=["a", "b"])
    for name, found in result["profiles"].items():
        np.testing.assert_allclose(found["interval"], fit.parameters[name].interval, atol=1e-3)
    assert result.source == fit.job.id and "profile" in repr(result)
    assert "Profile of b" in result.save_report(tmp_path / "report.html").read_text()

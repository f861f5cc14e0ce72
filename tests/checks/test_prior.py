"""A run of the priors alone, against their own moments."""

import numpy as np
import pytest
from pydantic import ValidationError

U, E = np.random.default_rng(3).standard_normal((2, 30))


def prior(local, model, **options):
    data = {"dataset": local.upload({"u": U, "y": 4 * U + E}), "inputs": ["u"], "outputs": ["y"]}
    method = {"type": "mcmc", "prior_only": True} | options
    return local.run({"data": data, "model": model, "method": method})


@pytest.mark.parametrize("sampler", ["auto", "nuts"])
def test_draws_and_data_are_those_of_the_priors(local, sampler):
    priors = {"b": {"prior": "normal(1, 0.5)"}, "sd": {"prior": "gamma(4, 2)"}}
    model = {"type": "equations", "parameters": priors, "outputs": {"y": "normal(b*u, sd)"}}
    result = prior(local, model, sampler=sampler)
    for name, (mean, std) in {"b": (1, 0.5), "sd": (2, 1)}.items():
        found = result.parameters[name]
        assert found.value == pytest.approx(mean, abs=4 * found.mcse)
        assert found.std == pytest.approx(std, rel=0.1)
    np.testing.assert_allclose(result.outputs["y"].std, np.sqrt(0.25 * U**2 + 5), rtol=0.15)
    np.testing.assert_allclose(result.outputs["y"].value, U, atol=0.35)
    assert result.sampling.sampler == sampler.replace("auto", "direct")
    assert result.converged and result.fit is None and result.log_likelihood is None
    assert [warning.code for warning in result.warnings] == ["prior_only"]
    assert result.verdict.level == "caution"


@pytest.mark.parametrize("reach, sampler", [(2, "direct"), (20, "metropolis")])
def test_a_polynomials_prior_keeps_it_stable(local, reach, sampler):
    """A flat prior on the triangle of stable quadratics gives f2 a mean of 1/3."""
    flat = {"min": -reach, "max": reach}
    model = {"type": "oe", "nb": 1, "nf": 2, "parameters": {"f1": flat, "f2": flat}}
    result = prior(local, model)
    assert result.parameters["f2"].value == pytest.approx(
        1 / 3, abs=4 * result.parameters["f2"].mcse
    )
    assert result.converged and result.sampling.sampler == sampler
    assert any("scaled to the data" in note.message for note in result.notes)
    step = {"model": {"type": "fitted", "job": local.last_job}, "method": {"type": "step_response"}}
    assert "prior_only" in {warning.code for warning in local.run(step).warnings}


def test_a_sampler_that_needs_the_likelihood_is_refused(local):
    with pytest.raises(ValidationError, match="no likelihood to weigh"):
        prior(local, {"type": "oe", "nb": 1, "nf": 1}, sampler="smc")

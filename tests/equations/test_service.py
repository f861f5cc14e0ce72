import numpy as np
import pytest
from scipy import stats

from examples import terrain
from tests.equations import models
from tests.equations.models import growth, growth_record, job


def estimates(result, *names):
    return [result["parameters"][name]["value"] for name in names]


def test_an_error_in_an_equation_is_refused_at_submission(service):
    model = growth() | {"outputs": {"y": "normal(d*x^2, sqrt(rr))"}}
    problem = service.refusal(job(service, growth_record(np.random.default_rng(0)), model, "em"))
    assert "model.outputs.y" in str(problem) and "Did you mean 'r'" in str(problem)


def test_ice_varves_reach_the_maximum_of_a_grid_filter(service, records):
    result = service.run(models.varves_job(service, records))
    (phi, tau), g = estimates(result, "phi", "tau"), np.linspace(-3, 3, 301)
    y, move = np.loadtxt(records / "ice_varve.txt"), stats.norm.pdf(g[:, None], phi * g, tau**-0.5)
    first = stats.norm.pdf(g, 0, (tau * (1 - phi**2)) ** -0.5)
    measure = stats.gamma.pdf(y[:, None], 6.25, scale=np.exp(g) / 0.256)
    exact = models.grid_filter(g, first, lambda t: move, lambda t: measure[t], len(y))[0]
    assert result["converged"] and exact > -2414.96 - 0.5
    assert abs(result["log_likelihood"] - exact) < 4 * result["log_likelihood_mcse"] < 0.6


def test_cascaded_tanks(service, records):
    result = service.run(models.tanks_job(service, records))
    assert result["fit"]["validation"]["y"]["simulation_rmse"] <= 0.25


def test_silverbox(service, records):
    estimation, tests = models.silverbox_jobs(service, records)
    service.run(estimation)
    model = {"type": "fitted", "job": service.last_job}
    for data, limit in zip(tests, (0.28e-3, 0.42e-3, 0.28e-3), strict=True):
        result = service.run({"data": data, "model": model, "method": {"type": "simulate"}})
        assert result["fit"]["estimation"]["y"]["simulation_rmse"] <= limit


def test_emps(service, records):
    result = service.run(models.emps_job(service, records))
    assert estimates(result, "mass", "viscous", "coulomb") == pytest.approx(
        [95.11, 203.5, 20.39], rel=0.05
    )


def test_terrain_navigation_finds_the_aircraft(service):
    x, results = terrain.main(str(service.http.base_url))
    filtered, smoothed = (results[method]["states"]["x"] for method in ("filter", "smooth"))
    assert filtered["std"][0] > 50 > 5 > np.median(filtered["std"])
    assert 0.5 < np.std((smoothed["mean"] - x) / smoothed["std"]) < 1.5
    for name, summary in results["em"]["parameters"].items():
        assert abs(summary["value"] - terrain.MODEL["parameters"][name]) < 3 * summary["std"]

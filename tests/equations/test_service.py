import json
import math

import numpy as np
import pytest
from scipy import stats
from scipy.io import loadmat

from examples import terrain
from tests.equations import models
from tests.equations.models import growth, growth_record, job
from tests.equations.odes import robertson, robertson_curve
from tests.equations.records import EXAMPLES, TARGETS, fit, scores


def estimates(result, *names):
    return [result["parameters"][name]["value"] for name in names]


def test_an_error_in_an_equation_is_refused_at_submission(service):
    model = growth() | {"outputs": {"y": "normal(d*x^2, sqrt(rr))"}}
    problem = service.refusal(job(service, growth_record(np.random.default_rng(0)), model, "em"))
    assert "model.outputs.y" in str(problem) and "Did you mean 'r'" in str(problem)


def test_stiff_kinetics_are_fitted_at_their_own_times(service):
    t = np.append(0, np.geomspace(0.1, 1e3, 11))
    y = robertson_curve(0.04, t) + 1e-3 * np.random.default_rng(0).standard_normal(12)
    data = {"dataset": service.upload({"time": t, "y": y}), "outputs": ["y"]}
    for method in ("simulate", "pe"):
        result = service.run({"data": data, "model": robertson(0.02), "method": {"type": method}})
        assert (result.get("times") or result["plots"]["estimation"]["y"]["times"]) == list(t)
    assert estimates(result, "k1") == pytest.approx([0.04], rel=0.01)


def test_ice_varves_reach_the_maximum_of_a_grid_filter(service, records):
    y = np.loadtxt(records / "ice_varve.txt")
    data = {"dataset": service.upload({"y": y}), "outputs": ["y"]}
    result = service.run(json.loads((EXAMPLES / "varves.json").read_text()) | {"data": data})
    (phi, tau), g = estimates(result, "phi", "tau"), np.linspace(-3, 3, 301)
    move = stats.norm.pdf(g[:, None], phi * g, tau**-0.5)
    first = stats.norm.pdf(g, 0, (tau * (1 - phi**2)) ** -0.5)
    measure = stats.gamma.pdf(y[:, None], 6.25, scale=np.exp(g) / 0.256)
    exact = models.grid_filter(g, first, lambda t: move, lambda t: measure[t], len(y))[0]
    assert result["converged"] and exact > -2414.96 - 0.5
    assert abs(result["log_likelihood"] - exact) < 4 * result["log_likelihood_mcse"] < 0.6


@pytest.mark.parametrize("name", ["tanks", "silverbox"])
def test_a_job_file_reaches_the_best_published_score(service, records, name):
    found = scores(name, fit(name, service.url, records))
    assert (np.array(found) <= list(TARGETS[name].values())).all()


def test_emps_has_its_published_parameters_and_the_score_of_a_plain_simulation(service, records):
    result = fit("emps", service.url, records)
    names = "mass", "viscous", "coulomb", "asymmetry", "offset", "drift"
    mass, viscous, coulomb, asymmetry, offset, drift = found = estimates(result, *names)
    assert found[:3] == pytest.approx([95.11, 203.5, 20.39], rel=0.07)
    test = loadmat(records / "nlb_emps_test_pulses.mat", squeeze_me=True)
    y, path, h = test["qm"], [], 1e-4
    q, v = np.polynomial.polynomial.polyfit(1e-3 * np.arange(20), y[:20], 3)[:2]
    for i, force in enumerate((test["gtau"] * test["vir"]).repeat(10).tolist()):
        path.append(q)
        friction = viscous * v + asymmetry * abs(v) + coulomb * math.tanh(v / 1e-3)
        q, v = q + h * v, v + h * (force - friction - offset - drift * i * h) / mass
    error = np.sqrt(np.mean((y - path[::10])[20:] ** 2))
    assert scores("emps", result) == pytest.approx([100 * (1 - error / y[20:].std())], abs=0.3)


def test_terrain_navigation_finds_the_aircraft(service):
    x, results = terrain.main(str(service.http.base_url))
    filtered, smoothed = (results[method]["states"]["x"] for method in ("filter", "smooth"))
    assert filtered["std"][0] > 50 > 5 > np.median(filtered["std"])
    assert 0.5 < np.std((smoothed["mean"] - x) / smoothed["std"]) < 1.5
    for name, summary in results["em"]["parameters"].items():
        assert abs(summary["value"] - terrain.MODEL["parameters"][name]) < 3 * summary["std"]

"""Posteriors of polynomial models against quadrature, and the defaults on awkward records."""

import numpy as np
import pytest
from scipy import stats
from scipy.signal import lfilter

from core.errors import EstimationError
from tests.mcmc.posteriors import AT_REST, assert_matches, draws_of, grid, sample, weights_of
from tests.plants import BJ, BJ_TRUTH, box_jenkins, codes, fit, stds, values

FIRST_ORDER = {"type": "oe", "nb": 1, "nf": 1, **AT_REST}


def first_order(rng, rows, noise, gain=1.0):
    u = rng.standard_normal(rows)
    return {"u": u, "y": lfilter([0, gain], [1, -0.6], u) + noise}


@pytest.mark.parametrize(
    ("noise", "method"),
    [
        ("gaussian", {}),
        ("gaussian", {"sampler": "nuts"}),
        ("gaussian", {"sampler": "metropolis"}),
        ("laplace", {"sampler": "nuts"}),
        ("student_t", {"sampler": "nuts"}),
        ("uniform", {}),
    ],
)
def test_a_short_record_matches_quadrature(local, noise, method):
    rng = np.random.default_rng(0)
    columns = first_order(rng, 15, rng.uniform(-0.5, 0.5, 15))
    block = {"b1": {"prior": "normal(0.5, 0.5)"}, "noise_variance": {"prior": "inv_gamma(3, 0.2)"}}
    block |= {"f1": {"min": -1, "max": 1}}
    block |= {"noise_df": {"value": 4, "fixed": True}} if noise == "student_t" else {}
    model = FIRST_ORDER | {"parameters": block, "noise": {"distribution": noise}}
    result = sample(local, columns, model, target_ess=4000, **method)
    variances = np.geomspace(0.01, 1, 140)
    points = grid(
        b1=np.linspace(0.2, 1.8, 131), f1=np.linspace(-0.99, 0.1, 131), noise_variance=variances
    )
    b, f, variance = points.values()
    total = stats.norm.logpdf(b, 0.5, 0.5) - 3 * np.log(variance) - 0.2 / variance
    output, sd = 0.0, np.sqrt(variance)
    for u, y in zip(columns["u"], columns["y"], strict=True):
        z = np.abs(y - output) / sd
        total += SHAPES[noise](z) - np.log(sd)
        output = b * u - f * output
    assert result.converged
    for name, exact in points.items():
        assert_matches(result.parameters[name], exact, weights_of(total))


SHAPES = {
    "gaussian": lambda z: -z * z / 2,
    "laplace": lambda z: -(2**0.5) * z,
    "student_t": lambda z: -2.5 * np.log1p(z * z / 2),
    "uniform": lambda z: np.where(z <= 3**0.5, 0, -np.inf),
}


def test_a_long_record_agrees_with_prediction_error_and_states_what_it_did(local):
    columns = box_jenkins(np.random.default_rng(1), 2000)
    point, result = fit(local, columns, BJ), sample(local, columns, BJ)
    assert (
        np.abs(
            (values(result, *BJ_TRUTH) - values(point, *BJ_TRUTH)) / stds(point, *BJ_TRUTH)
        ).max()
        < 0.3
    )
    np.testing.assert_allclose(stds(result, *BJ_TRUTH), stds(point, *BJ_TRUTH), rtol=0.12)
    assert result.converged and not result.warnings and result.uncertainty == "draws"
    assert result.sampling.ess >= 1000 and result.sampling.r_hat < 1.01
    assert set(result.priors) == set(draws_of(local)) == set(result.covariance.names)
    assert result.parameters["input_offset"].fixed and result.derived["gain[y,u]"].std > 0


def test_the_random_walk_is_tuned_to_its_target(local):
    columns = box_jenkins(np.random.default_rng(1), 200)
    for asked, proposal in ((None, None), (0.5, None), (None, "plain")):
        options = {"target_acceptance": asked, "proposal": proposal, "warmup": 10_000}
        result = sample(local, columns, BJ, sampler="metropolis", draws=4000, **options)
        moves = np.mean(np.diff(draws_of(local)["b1"]) != 0)
        assert moves == pytest.approx(result.sampling.acceptance, abs=0.001)
        assert moves == pytest.approx(asked or 0.3, abs=0.05)


def test_default_priors_do_not_depend_on_units(local):
    columns = box_jenkins(np.random.default_rng(2), 150)
    plain = sample(local, columns, BJ, target_ess=3000).parameters
    columns = {"u": 1e6 * columns["u"] + 3e7, "y": 1e-9 * columns["y"] - 4e-7}
    scaled = sample(local, columns, BJ, target_ess=3000, seed=1).parameters
    for name, unit in {"b1": 1e-15, "f1": 1, "d1": 1, "noise_variance": 1e-18}.items():
        one, other = plain[name], scaled[name]
        assert abs(other.value / unit - one.value) < 4 * np.hypot(one.mcse, other.mcse / unit)
        assert other.std / unit == pytest.approx(one.std, rel=0.1)


def test_gaps_in_several_experiments_give_one_posterior_whether_drawn_or_integrated_out(local):
    rng, data, results = np.random.default_rng(3), [], []
    for rows in (90, 60):
        columns = box_jenkins(rng, rows)
        columns["y"][[10, 11, 12, 13, 40]] = np.nan
        data.append({"dataset": local.upload(columns), "inputs": ["u"], "outputs": ["y"]})
    for sampler in ("metropolis", "nuts"):
        method = {"type": "mcmc", "sampler": sampler}
        results.append(local.run({"data": data, "model": BJ, "method": method}))
    assert "10 hidden values" in results[1].algorithm
    for name in (*BJ_TRUTH, "noise_variance"):
        one, other = (result.parameters[name] for result in results)
        assert abs(one.value - other.value) < 4 * np.hypot(one.mcse, other.mcse)


def test_searched_orders_and_fitted_starts(local):
    rng = np.random.default_rng(4)
    columns = first_order(rng, 300, 0.1 * rng.standard_normal(300))
    searched = sample(local, columns, {"type": "oe", "nk": "auto"})
    assert (searched.model.nb, searched.model.nf) in ((1, 1), ([1], [1])) and searched.search
    fitted = {"type": "fitted", "job": local.last_job}
    again = sample(local, columns, fitted, seed=1)
    assert abs(values(again, "f1") - values(searched, "f1")) < 0.3 * stds(searched, "f1")
    assert abs(values(fit(local, columns, fitted), "f1") + 0.6) < 4 * stds(searched, "f1")


def test_a_feasible_start_is_found_where_least_squares_is_not_feasible(local):
    rng = np.random.default_rng(5)
    columns = box_jenkins(rng, 1000, lambda n: rng.uniform(-1, 1, n) * 3**0.5)
    block = {"noise_variance": {"value": 0.25, "fixed": True}}
    result = sample(
        local, columns, BJ | {"noise": {"distribution": "uniform"}, "parameters": block}
    )
    errors = values(result, *BJ_TRUTH) - list(BJ_TRUTH.values())
    assert result.converged and np.abs(errors / stds(result, *BJ_TRUTH)).max() < 4
    # Bounded noise is worth far more than its variance says.
    assert (stds(result, *BJ_TRUTH) < 0.5 * stds(fit(local, columns, BJ), *BJ_TRUTH)).all()


def test_an_outlier_is_absorbed_by_heavy_tails_and_named_under_bounded_noise(local):
    rng = np.random.default_rng(6)
    columns = first_order(rng, 200, rng.uniform(-0.17, 0.17, 200))
    columns["y"][77] += 5
    result = sample(local, columns, FIRST_ORDER | {"noise": {"distribution": "student_t"}})
    assert result.converged and abs(values(result, "b1") - 1) < 4 * stds(result, "b1") < 0.04
    block = {"noise_variance": {"value": 0.01, "fixed": True}}
    with pytest.raises(EstimationError, match="row 77"):
        sample(
            local,
            columns,
            FIRST_ORDER | {"noise": {"distribution": "uniform"}, "parameters": block},
        )


@pytest.mark.parametrize("sampler", ["auto", "metropolis", "nuts"])
def test_a_tiny_variance_and_a_narrow_prior_beside_a_large_parameter(local, sampler):
    """The second input is zero, so the posterior of its coefficient is its prior."""
    rng = np.random.default_rng(7)
    columns = first_order(rng, 100, 0.01 * rng.standard_normal(100), gain=25) | {"v": np.zeros(100)}
    block = {"b1[v]": {"prior": "uniform(0.4, 0.45)"}, "b2[v]": {"prior": "gamma(3, 2)"}}
    model = FIRST_ORDER | {"nb": [1, 2], "nf": [1, 0], "parameters": block}
    result, levels = sample(local, columns, model, sampler=sampler), np.linspace(0, 1, 4001)[1::2]
    assert result.converged and values(result, "noise_variance") == pytest.approx(1e-4, rel=0.5)
    assert_matches(result.parameters["b1[v]"], 0.4 + 0.05 * levels)
    assert_matches(result.parameters["b2[v]"], stats.gamma.ppf(levels, 3, scale=0.5))


def test_what_is_not_identifiable_has_no_summary(local):
    rng = np.random.default_rng(8)
    columns = first_order(rng, 200, 0.1 * rng.standard_normal(200))
    result = sample(local, columns | {"v": 2 * columns["u"]}, {"type": "arx", "na": 1, "nb": 1})
    assert "not_identifiable" in codes(result) and result.converged
    assert result.parameters["b1[u]"].std is result.derived["gain[y,v]"].std is None
    assert result.parameters["a1"].std > 0 and result.derived["pole[0].real"].std > 0
    assert values(result, "b1[u]", "b1[v]") @ [1, 2] == pytest.approx(1, abs=0.05)


def test_a_slow_plant_far_from_rest(local):
    rng = np.random.default_rng(9)
    u = rng.standard_normal(200)
    y = 1000 + 50 * 0.98 ** np.arange(200) + lfilter([0, 1], [1, -0.98], u - u.mean())
    result = sample(
        local, {"u": u, "y": y + 0.3 * rng.standard_normal(200)}, {"type": "oe", "nb": 1, "nf": 1}
    )
    errors = values(result, "f1", "offset") - [-0.98, 1000]
    assert result.converged and np.abs(errors / stds(result, "f1", "offset")).max() < 4


def test_an_integrator_has_its_steady_input_drawn_in_place_of_its_level(local):
    rng = np.random.default_rng(10)
    u = 2.1 + rng.standard_normal(300)
    y = lfilter([0, 0.5], [1, -1], u - 2) + 0.2 * rng.standard_normal(300)
    block = {"f1": {"value": -1, "fixed": True}}
    result = sample(local, {"u": u, "y": y}, {"type": "oe", "nb": 1, "nf": 1, "parameters": block})
    assert result.converged and result.parameters["offset"].fixed
    assert abs(values(result, "input_offset") - 2) < 4 * stds(result, "input_offset") < 0.01

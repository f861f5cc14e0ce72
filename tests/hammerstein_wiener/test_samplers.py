"""MCMC for every kind of block model, and the particle samplers against exact posteriors."""

import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.stats import norm

from core.families.hammerstein_wiener.invertible import log_room
from core.methods.mcmc.pgas import ParticleGibbs
from tests.hammerstein_wiener import systems as s
from tests.mcmc.posteriors import assert_matches, draws_of, grid, weights_of
from tests.mcmc.test_densities import family_of, noise_records
from tests.mcmc.test_hidden_states import assert_agree


def fixed(**values):
    return {name: {"value": value, "fixed": True} for name, value in values.items()}


def sampled(local, monkeypatch, columns, model, sampler, **options):
    """`held` is particle Gibbs where NUTS has failed its trial on the states."""
    monkeypatch.setattr(ParticleGibbs, "suits", lambda *_: sampler != "held")
    name = sampler.replace("held", "pgas")
    return local.run(s.job(local, columns, model, "mcmc", sampler=name, **options))


@pytest.fixture(scope="module")
def squared():
    """A sensor that hides the sign of z, and the posterior by a filter on a grid."""
    rng = np.random.default_rng(0)
    z = lfilter([0.6], [1, -0.7], rng.standard_normal(30))
    y = z * z + 0.3 * z + 0.4 * rng.standard_normal(30)
    points = grid(a=np.linspace(-0.885, 0.885, 60), q=np.linspace(0.1125, 1.0875, 40))
    x, total = np.linspace(-4, 4, 161), np.zeros(points["a"].shape)
    measured = norm.pdf(y[:, None], x * x + 0.3 * x, 0.4)
    for place in np.ndindex(total.shape):
        a, sd = points["a"][place], np.sqrt(points["q"][place])
        moves, weights = np.exp(-0.5 * ((x[:, None] + a * x) / sd) ** 2) / sd, norm.pdf(x, 0, sd)
        for likelihood in measured[:-1]:
            weights = moves @ (weights * likelihood)
        total[place] = np.log(weights @ measured[-1])
    return {"y": y}, points, weights_of(total)


def squaring(top=0.9):
    block = {"a1": {"min": -0.9, "max": top}, "process_variance": {"min": 0.1, "max": 1.1}}
    model = {"order": 1, "initial_state": "zero", "offset": False}
    model["output_nonlinearity"] = {"type": "expression", "expression": "x^2 + 0.3*x"}
    return model | {"parameters": block | fixed(noise_variance=0.16)}


def test_by_default_a_hidden_signal_gives_each_mode_its_weight(local, monkeypatch, squared):
    columns, points, weights = squared
    result = sampled(local, monkeypatch, columns, squaring(), "auto")
    share, (_, lesser) = np.average(points["a"] > 0, weights=weights), result.modes
    assert result.converged and abs(lesser.share - share) < 4 * lesser.share_mcse


@pytest.mark.parametrize("sampler", ["pgas", "held"])
def test_particle_gibbs_does_not_converge_on_one_of_two_modes(local, monkeypatch, squared, sampler):
    result = sampled(local, monkeypatch, squared[0], squaring(), sampler, draws=1500)
    assert not result.converged and result.verdict.level == "unusable"


@pytest.mark.parametrize("sampler", ["pgas", "held", "pmmh"])
def test_a_hidden_signal_with_many_modes_matches_quadrature(local, monkeypatch, squared, sampler):
    columns, points, weights = squared
    # Particle Gibbs cannot weigh the mode about a1 = 0.8, so here it is given the other alone.
    top = 0.9 if sampler == "pmmh" else 0.0
    weights = weights * (points["a"] < top)
    result = sampled(local, monkeypatch, columns, squaring(top), sampler, draws=5000)
    assert_matches(result.parameters["a1"], points["a"], weights)
    assert_matches(result.parameters["process_variance"], points["q"], weights)


@pytest.mark.parametrize("sampler", ["pgas", "held"])
def test_a_slow_zero_of_the_noise_agrees_with_the_kalman_filter(local, monkeypatch, sampler):
    rng = np.random.default_rng(1)
    u, w, e = rng.standard_normal((3, 60))
    y = lfilter([0, 1], [1, -0.6], u) + lfilter([0.5, 0.4], [1, -0.6], w) + 0.2 * e
    model = {"order": 1, "process_noise": True, "noise_order": 1, "initial_state": "zero"}
    model |= {"offset": False, "parameters": fixed(noise_variance=0.04)}
    exact = sampled(local, monkeypatch, {"u": u, "y": y}, model, "metropolis", draws=2000)
    found = sampled(local, monkeypatch, {"u": u, "y": y}, model, sampler, draws=2000)
    assert_agree(exact.parameters, found.parameters)
    assert 0.9 < draws_of(local)["c1"].max() < 1


@pytest.mark.parametrize("outputs", [("y",), ("y", "y2")])
def test_the_prior_on_the_zeros_of_the_noise(local, outputs):
    """Π (1 - k²) is the inverse of the variance that unit noise has after 1/c(q)."""
    model = {"type": "hammerstein_wiener", "order": 3, "process_noise": True}
    model["noise_order"] = None if len(outputs) > 1 else 3
    layout = family_of(local, noise_records(["u", *outputs]), model, outputs).layout
    for theta in 0.6 * np.random.default_rng(0).standard_normal((20, layout.parameters.size)):
        A, _, C, _ = layout.matrices(theta)
        c = np.poly(A - layout.noise_gains(theta)[0] @ C)
        if abs(np.roots(c)).max() < 1:
            variance = np.square(lfilter([1], c, np.eye(1, 20_000)[0])).sum()
            assert log_room(layout, theta) == pytest.approx(-np.log(variance))
        else:
            assert log_room(layout, theta) == -np.inf


@pytest.mark.parametrize("kind", s.KINDS)
def test_the_default_sampler_finds_the_truth(service, kind):
    record, model, truth = s.KINDS[kind]
    noisy = model.get("process_noise", True)
    options = {"chains": 2, "draws": 300} if noisy else {}
    result = s.run(service, record(np.random.default_rng(0), 300), model, "mcmc", **options)
    assert (result["sampling"]["sampler"] == "pgas") == noisy
    assert s.largest_error(result, truth) < 4
    assert noisy or result["converged"]


@pytest.mark.parametrize(("process", "sampler"), [(0.0, "metropolis"), (0.3, "pgas")])
def test_the_gaussian_process_band_holds_a_curve_that_turns(service, process, sampler):
    columns, z = s.wiener_record(np.random.default_rng(0), rows=400, process=process)
    model = {"output_nonlinearity": {"type": "gaussian_process"}, "process_noise": process > 0}
    options = {"chains": 2, "draws": 1000} if process else {}
    result = s.run(service, columns, model, "mcmc", **options)
    inside, width, *_ = s.band_against(result, z)
    assert result["sampling"]["sampler"] == sampler and result["sampling"]["ess"] > 50
    assert inside > 0.7 and width < 0.2
    assert "not_identifiable" not in s.codes(result["warnings"])

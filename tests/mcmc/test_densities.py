"""The compiled densities against answers reached another way, and their gradients."""

import numpy as np
import pytest
from scipy import stats
from scipy.signal import lfilter

from core.families import family_for
from core.forms.density import GRADIENT, PythonDensity
from core.forms.linear_gaussian.sampling import draw_states
from core.methods.mcmc.space import Space
from core.methods.mcmc.target import Target
from core.numerics.kalman.smoother import Matrices, smooth
from core.problem.resolve import resolve
from core.schema.job import JobSpec
from tests.equations.models import equations
from tests.mcmc.posteriors import AT_REST, hidden_record


def family_of(local, records, model, outputs=("y",)):
    inputs = [name for name in records[0] if name not in outputs]
    data = [{"dataset": local.upload(r), "inputs": inputs, "outputs": outputs} for r in records]
    spec = JobSpec.model_validate({"data": data, "model": model, "method": {"type": "mcmc"}})
    return family_for(resolve(spec, local))


def noise_records(names, lengths=(40, 31), gaps=()):
    rng = np.random.default_rng(0)
    records = [{name: rng.standard_normal(rows) for name in names} for rows in lengths]
    records[0]["y"][list(gaps)] = np.nan
    return records


def assert_gradient(density, point):
    assert np.isfinite(density(point, GRADIENT))
    slope, steps = density.slope.copy(), 1e-6 * np.eye(len(point))
    differences = [(density(point + step) - density(point - step)) / 2e-6 for step in steps]
    np.testing.assert_allclose(slope, differences, rtol=2e-5, atol=2e-5)


GENERAL = {
    "type": "polynomial",
    "na": 2,
    "nb": [2, 1],
    "nf": [1, 2],
    "nc": 2,
    "nd": 1,
    "nk": [0, 2],
}
LAWS = {
    "gaussian": stats.norm(0, 2),
    "student_t": stats.t(5, 0, 2 * 0.6**0.5),
    "laplace": stats.laplace(0, 2**0.5),
    "uniform": stats.uniform(-(12**0.5), 48**0.5),
}


@pytest.mark.parametrize("noise", LAWS)
def test_polynomial_likelihood_is_that_of_scipys_filters(local, noise):
    (record,) = noise_records("uy", [40])
    model = {"type": "bj", "nb": 1, "nf": 1, "nc": 1, "nd": 1, "noise": {"distribution": noise}}
    family = family_of(local, [record], model | AT_REST)
    theta = np.array([0.2, -0.5, 0.3, 0.1, 4.0, 5.0])[: family.parameters.size]
    e = lfilter([1, 0.1], [1, 0.3], record["y"] - lfilter([0, 0.2], [1, -0.5], record["u"]))
    density = family.bayesian().exact(theta).density
    assert density(theta) == pytest.approx(LAWS[noise].logpdf(e).sum(), rel=1e-12)
    theta[1] = -1.01
    assert density(theta) == -np.inf


@pytest.mark.parametrize("noise", ["gaussian", "student_t", "laplace"])
def test_polynomial_gradient(local, noise):
    records = noise_records(["u", "v", "y"], gaps=[0, 9, 10])
    family = family_of(local, records, GENERAL | {"noise": {"distribution": noise}})
    names, rng = family.parameters.names, np.random.default_rng(1)
    theta = np.where(np.char.startswith(names, "noise"), 3.0, 0.2 * rng.standard_normal(len(names)))
    likelihood = family.bayesian().differentiable(theta)
    assert len(likelihood.hidden) == 3
    assert_gradient(likelihood.density, np.r_[theta, likelihood.hidden])


def test_missing_outputs_are_integrated_out_exactly(local):
    (record,) = noise_records("y", [30], gaps=[0, 9, 10, 29])
    model = {"type": "polynomial", "na": 2, "nc": 1, "nd": 2, **AT_REST}
    theta, seen = np.array([-0.6, 0.2, 0.4, 0.3, 0.1, 1.5]), ~np.isnan(record["y"])
    root = lfilter([1, 0.4], np.convolve([1, -0.6, 0.2], [1, 0.3, 0.1]), np.eye(30), axis=0)[seen]
    dense = stats.multivariate_normal(cov=1.5 * root @ root.T).logpdf(record["y"][seen])
    assert family_of(local, [record], model).bayesian().log_likelihood(theta) == pytest.approx(
        dense
    )


def state_space(local, kind, **more):
    model = {"type": kind, "order": 2, "feedthrough": True, **more}
    family = family_of(local, noise_records("uvyz", gaps=[3, 4]), model, ("y", "z"))
    rng, layout = np.random.default_rng(2), family.layout
    theta, root = 0.2 * rng.standard_normal(family.parameters.size), rng.standard_normal((4, 6))
    theta[layout.noise] = root @ root.T
    return family, family.parameters.impose(theta)


@pytest.mark.parametrize("kind", ["state_space", "bilinear"])
@pytest.mark.parametrize("start", ["estimate", {"mean": [1, 0], "covariance": [[2, 0], [0, 1]]}])
def test_state_space_density_is_the_forms_own(local, kind, start):
    family, theta = state_space(local, kind, initial_state=start)
    form, density = family.linear_gaussian(), family.bayesian().exact(theta).density
    at = form.evaluate(theta)
    assert density(theta, GRADIENT) == pytest.approx(at.log_likelihood, rel=1e-10)
    np.testing.assert_allclose(density.slope, form.pull_back(at), rtol=1e-7, atol=1e-8)


PARTLY_FIXED = {"S": {"value": 0, "fixed": True}, "R[0,0]": {"value": 9, "fixed": True}}
BOUNDED = {"A[0,0]": {"min": -1, "max": 2}, "A[1,0]": {"max": 1}, "B": {"prior": "laplace(0, 1)"}}


@pytest.mark.parametrize(
    "block", [{}, PARTLY_FIXED, BOUNDED | {"Q[0,0]": {"prior": "gamma(2, 1)"}}]
)
def test_the_posterior_counts_the_jacobian_of_every_transform(local, block):
    family, theta = state_space(local, "state_space", parameters=block)
    model = family.bayesian()
    space = Space(model, model.sampled(theta, None, "nuts"))
    posterior = Target(space, model.exact(space.sampled.theta))
    x = space.coordinates(space.sampled.theta)
    np.testing.assert_allclose(space.coordinates(posterior.theta(x)), x, rtol=1e-6, atol=1e-6)
    assert_gradient(posterior.density, x)
    free = list(space.priors)

    def unexplained(x):
        steps = 1e-6 * np.eye(len(x))
        jacobian = [(posterior.theta(x + h) - posterior.theta(x - h))[free] / 2e-6 for h in steps]
        theta, total = posterior.theta(x), np.linalg.slogdet(jacobian)[1]
        for entry, prior in space.priors.items():
            total += SCIPY[prior.name](*prior.arguments).logpdf(theta[entry]) if prior else 0
        return posterior.density(x) - model.log_likelihood(theta) - total

    moved = x + 0.05 * np.random.default_rng(3).standard_normal(len(x))
    assert unexplained(moved) == pytest.approx(unexplained(x), abs=1e-5)


SCIPY = {
    "normal": stats.norm,
    "laplace": stats.laplace,
    "exponential": lambda rate: stats.expon(scale=1 / rate),
    "gamma": lambda shape, rate: stats.gamma(shape, scale=1 / rate),
}

MIXED_STATES = equations(
    {"a": 0.5, "b": 0.3, "s": 0.7, "r": 0.9},
    {
        "x": ("normal(b, 2*s)", "normal(a*x + 0.1*sin(d) + b*u, s*exp(0.1*w))"),
        "d": ("b", "a*x"),
        "w": ("1", "gamma(3, 3 + a*w)"),
    },
    {"y": "student_t(4, x + b*d, r*w)"},
)


LONE_STATES = equations(
    {"a": 0.5, "b": 0.3, "s": 0.7, "r": 0.9},
    {
        "x": ("normal(b, 2*s)", "normal(b + a*x + 0.1*sin(x) + b*u, s*exp(0.1*x))"),
        "w": ("1", "normal(3*a*w, r)"),
    },
    {"y": "student_t(4, x + b*w, r)"},
)


@pytest.mark.parametrize("model", [MIXED_STATES, LONE_STATES], ids=["mixed", "lone"])
def test_gradient_of_the_joint_density(local, model):
    family = family_of(local, noise_records("uy", [12, 9], gaps=[2]), model)
    theta, rng = family.parameters.given, np.random.default_rng(4)
    likelihood = family.bayesian().differentiable(theta)
    likelihood.tuning[:] = rng.random(len(likelihood.tuning))
    assert len(likelihood.hidden) == 2 * 21 - 2
    assert_gradient(likelihood.density, np.r_[theta, 0.3 * rng.standard_normal(40)])


def test_tuned_latent_variables_stay_standard_normal_as_the_parameters_move(local):
    """Given θ, this posterior is normal, and its mean and variance follow from its gradient."""
    columns = hidden_record(np.random.default_rng(5), a=0.9, q=0.2, r=1, rows=200)
    columns["y"] += 100
    model = equations(
        {"a": 0.9, "s": 0.45, "level": 100},
        {"x": ("normal(level, 1)", "normal(level + a*(x - level), s)")},
        {"y": "student_t(1e9, x, 1)"},
    )
    family = family_of(local, [columns], model)
    theta, bayesian = family.parameters.given, family.bayesian()
    likelihood = bayesian.differentiable(theta)
    likelihood.tuning[:] = bayesian.tuned(theta, 1)

    def slope(z):
        likelihood.density(np.r_[0.5, 0.9, 100.5, z], GRADIENT)
        return likelihood.density.slope[3:].copy()

    precision = np.array([slope(0 * z) - slope(z) for z in np.eye(200)])
    variances, mean = (
        np.linalg.eigvalsh(precision) ** -1,
        np.linalg.solve(precision, slope(np.zeros(200))),
    )
    assert 0.7 < variances.min() < variances.max() < 1.5 and mean.std() < 0.3


OTHER_LAWS = equations(
    {"a": 0.5, "s": 0.7},
    {
        "x": ("lognormal(a, s)", "laplace(a*x, s)"),
        "w": ("uniform(-1, 2)", "beta(2 + w^2, 3)"),
    },
    {"y": "normal(x + w + u, 1)"},
)


@pytest.mark.parametrize("model", [MIXED_STATES, LONE_STATES, OTHER_LAWS])
def test_a_sweep_of_one_particle_gives_the_latent_variables_back(local, model):
    family = family_of(local, noise_records("uy", [12, 9], gaps=[2]), model)
    theta, rng, bayesian = family.parameters.given, np.random.default_rng(4), family.bayesian()
    for particles in (1, 32):
        paths = bayesian.latent_paths(theta, particles)
        paths.likelihood.tuning[:] = bayesian.tuned(theta, 0)
        point = np.r_[theta, 0.3 * rng.standard_normal(len(paths.likelihood.hidden))]
        paths.refresh(point)
        assert np.allclose(paths.refresh.point, point) == (particles == 1)


def test_gradient_given_a_path(local):
    family = family_of(local, noise_records("uy", [12, 9], gaps=[2]), MIXED_STATES)
    theta, model = family.parameters.given, family.bayesian()
    paths = model.paths(theta, 8)
    paths.path[1:] = paths.first(theta, 0)
    assert_gradient(paths.likelihood.density, theta)


def test_an_error_in_python_passes_through_compiled_code():
    with pytest.raises(ZeroDivisionError):
        PythonDensity(lambda *_: 1 / 0, 1)(np.zeros(1))


def linear_model(A, noise, rows):
    G = np.vstack([A, [[1.0, 0.0]]])[None]
    return Matrices(G, noise[None], np.zeros((rows, 3)), np.zeros(2), np.eye(2))


def test_drawn_states_have_the_smoothers_moments():
    rng, y = np.random.default_rng(5), np.array([[1.0], [np.nan], [-1.0], [2.0]])
    root = rng.standard_normal((3, 3))
    model = linear_model([[1.1, 0.3], [0, 0.5]], root @ root.T, 4)
    x = np.array([draw_states(model, y, rng)[0][:-1] for _ in range(4000)])
    exact = smooth(model, y, variances=True)
    assert np.abs((x.mean(axis=0) - exact.mean) / np.sqrt(exact.variance / 4000)).max() < 4
    np.testing.assert_allclose(x.var(axis=0), exact.variance, rtol=4 * np.sqrt(2 / 4000))


@pytest.mark.parametrize("pole", [0.9, 1.05])
def test_backward_sampling_stays_finite_with_rank_one_q_and_almost_no_r(pole):
    rng, kick = np.random.default_rng(6), np.array([1.0, 0.5, 0.0])
    A, y = np.array([[pole, 0.2], [0, 0.5]]), rng.standard_normal((10_000, 1))
    model = linear_model(A, np.outer(kick, kick) + np.diag([0, 0, 1e-10]), len(y))
    x = draw_states(model, y, rng)[0]
    assert np.abs(x[:-1, :1] - y).max() < 1e-4
    # The noise of every step lies along the one direction that Q allows.
    assert np.abs((x[1:] - x[:-1] @ A.T) @ [0.5, -1]).max() < 1e-6

"""The linear Gaussian form for the samplers: its likelihood, and draws of its states."""

import numpy as np

from core.arrays import Matrix, Vector
from core.forms.bayesian import Likelihood
from core.forms.density import PythonDensity
from core.forms.linear_gaussian.form import LinearGaussian
from core.numerics.kalman.filter import RANK_FLOOR, adjoint_means, filter_means
from core.numerics.kalman.smoother import Matrices, gains_of
from core.numerics.signals import semidefinite_factor


def likelihood_of(form: LinearGaussian) -> Likelihood:
    def log_likelihood(theta: Vector, slope: Vector | None, key: int) -> float:
        if slope is None:
            return form.log_likelihood(theta)
        at = form.evaluate(theta)
        if np.isfinite(at.log_likelihood):
            slope[:] = form.pull_back(at)
        return at.log_likelihood

    return Likelihood(PythonDensity(log_likelihood, form.parameters.size), form.work() / 2, True)


def draw_states(model: Matrices, y: Matrix, rng: np.random.Generator) -> tuple[Matrix, Matrix]:
    """Return a draw, given y, of the states (rows + 1, n) and of the outputs, missing or not.

    The smoothed mean of a model whose drive and initial mean are perturbed by their own noises is
    a draw from the posterior. The backward pass inverts no covariance, so Π may be singular, and
    nothing is simulated in open loop, so A may be unstable. Π must be the same in all rows.
    """
    n, noise, gains = len(model.mean), model.noise[0], gains_of(model, y)
    drive = rng.standard_normal(model.drive.shape) @ semidefinite_factor(noise, RANK_FLOOR).T
    drive += model.drive
    mean = model.mean + semidefinite_factor(model.covariance, RANK_FLOOR) @ rng.standard_normal(n)
    x, white, _ = filter_means(model.G, gains, drive, mean, y)
    pull = adjoint_means(model.G, gains, x, white)[0]
    if (gaps := np.isnan(y)).any():
        expected = (model.G[:, n:] @ x[:-1, :, None])[:, :, 0] + drive[:, n:] + pull @ noise[:, n:]
        y = np.where(gaps, expected, y)
    return x, y

"""The log-likelihood of a graph model at one θ, with its Monte Carlo error."""

import math

import numpy as np

from core.arrays import Matrix, Vector
from core.forms.nonlinear.form import Nonlinear
from core.forms.nonlinear.likelihood import Likelihood
from core.methods.particle.filters import LogLikelihood, best_filter
from core.numerics.random import split
from core.schema.models.graph_checks import MAX_EXTENDED_STATES

# The error that is aimed at is half of EM's tolerance, if that takes no more particle-steps than
# stand beside it. The second error is worth more work: it decides nothing between two models.
_AIMS = (0.025, 40_000_000), (0.2, 320_000_000)
# Enough filters for their scatter to show an error that each one's own estimate has missed.
_FILTERS, _LEAST_PARTICLES = 8, 32
_CHECK_WORK = 16_000_000


def log_likelihood(
    form: Nonlinear, theta: Vector, key: int, path: Matrix | None = None
) -> LogLikelihood:
    """Return the model's own log-likelihood; its error is 0 if it is exact.

    `path` is a smoothed path near θ, if the caller has one.
    """
    model = form.model
    if not (model.has_process_noise or model.has_random_start):
        return LogLikelihood(form.filter(theta, key, 1).log_likelihood, 0.0)
    if model.is_linear_gaussian and len(model.states) <= MAX_EXTENDED_STATES:
        return LogLikelihood(Likelihood(form, np.empty(0, int), "extended").value(theta), 0.0)
    pilot = best_filter(form, theta, split(key, 0), path, _CHECK_WORK)
    if pilot.found.value == -math.inf:
        return pilot.found
    wanted = (min(pilot.inefficiency / error**2, work / form.work) for error, work in _AIMS)
    count = max(int(max(wanted)) // _FILTERS, _LEAST_PARTICLES, pilot.filter.tuning.count)
    return pilot.filter.sized(count).estimate(split(key, 1), _FILTERS)

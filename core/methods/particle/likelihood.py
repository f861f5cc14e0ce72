"""The log-likelihood of a graph model at one θ, with its Monte Carlo error."""

import math

import numpy as np

from core.arrays import Matrix, Vector
from core.forms.nonlinear.filter import GAIN, SIZE
from core.forms.nonlinear.form import Nonlinear
from core.forms.nonlinear.likelihood import Likelihood
from core.language.chain import chain_of
from core.methods.particle.filters import LogLikelihood, best_filter
from core.numerics.random import split
from core.schema.models.graph_checks import MAX_EXTENDED_STATES

# The error that is aimed at is half of EM's tolerance, if that takes no more particle-steps than
# stand beside it. The second error is worth more work: it decides nothing between two models.
_AIMS = (0.025, 40_000_000), (0.2, 320_000_000)
# Enough filters for their scatter to show an error that each one's own estimate has missed.
_FILTERS, _LEAST_PARTICLES = 8, 32
_CHECK_WORK = 16_000_000
# A run knows its own error if every row leaves so many effective particles, and knows nothing of it
# if one leaves fewer than the second number. Set by benchmarks/particle_errors.py.
_MANY, _FEW = 100, 5
# A run is repeated so often, if that takes no more particle-steps than stand beside it.
_REPEATS = (7, 30_000_000), (3, 320_000_000)


def log_likelihood(
    form: Nonlinear, theta: Vector, key: int, path: Matrix | None = None
) -> LogLikelihood:
    """Return the model's own log-likelihood; its error is 0 if it is exact.

    `path` is a smoothed path near θ, if the caller has one.
    """
    model = form.model
    if not (model.has_process_noise or model.has_random_start):
        return LogLikelihood(form.filter(theta, key, 1).log_likelihood, 0.0)
    if chain_of(model):
        return LogLikelihood(Likelihood(form, np.empty(0, int), "forward").value(theta), 0.0)
    if model.is_linear_gaussian and len(model.states) <= MAX_EXTENDED_STATES:
        return LogLikelihood(Likelihood(form, np.empty(0, int), "extended").value(theta), 0.0)
    pilot = best_filter(form, theta, split(key, 0), path, _CHECK_WORK)
    if pilot.found.value == -math.inf:
        return pilot.found
    wanted = (min(pilot.inefficiency / error**2, work / form.work) for error, work in _AIMS)
    count = max(int(max(wanted)) // _FILTERS, _LEAST_PARTICLES, pilot.filter.tuning.count)
    return pilot.filter.sized(count).estimate(split(key, 1), _FILTERS)


def repeated_error(
    form: Nonlinear, theta: Vector, key: int, count: int, trace: Matrix, own: float
) -> float | None:
    """Return the error of a run that gave `trace`, and put it at `own`; None if it cannot be told.

    A run's lineages say nothing of a path that none of them found. So where a row rests on few
    particles, or a state never forgets, the filter is run again. The error is then also at least
    the scatter of the runs, and half of what this one falls short of their mean likelihood.
    """
    least = trace[:, SIZE].min()
    if least >= _MANY and form.model.memory is not None:
        return own
    repeats = max(min(runs, work // (form.work * count)) for runs, work in _REPEATS)
    others = (form.filter(theta, split(key, i), count).log_likelihood for i in range(repeats))
    values = np.array([trace[:, GAIN].sum(), *filter(math.isfinite, others)])
    if len(values) == 1:
        return own if least >= _FEW else None
    shortfall = np.logaddexp.reduce(values) - math.log(len(values)) - values[0]
    return float(max(own, values.std(ddof=1), shortfall / 2))

"""Particle marginal Metropolis-Hastings on the filter that looks ahead.

The early course of an epidemic must suit its later counts, so a plain filter needs thousands of
particles, and still a lucky run can hold a chain for long. Looking ahead along one fixed path is as
unbiased at any θ, so the posterior stays exact.
"""

import math
from collections.abc import Callable

from core.arrays import Vector
from core.forms.bayesian import Bayesian, Likelihood
from core.forms.density import PythonDensity
from core.forms.nonlinear.bayesian import NonlinearBayesian
from core.methods.particle.filters import Filter, Tuning, best_filter

# The nanoseconds of a particle-step, and those of a filter outside compiled code.
_EACH, _OVERHEAD = 8.0, 3e5


def looking_ahead(model: Bayesian, centre: Vector) -> Callable[[int], Likelihood] | None:
    """Return the likelihood for a number of particles, or None where the plain filter is better.

    The path is a function of the `centre` alone, so that a resumed chain has the same one.
    """
    if not isinstance(model, NonlinearBayesian) or (form := model.lasting_counts) is None:
        return None
    if (path := best_filter(form, centre, key=0).filter.tuning.path) is None:
        return None

    def likelihood(particles: int) -> Likelihood:
        def estimate(theta: Vector, slope: Vector | None, key: int) -> float:
            value = Filter(form, theta, Tuning(particles, path)).run(key).log_likelihood
            return value if value < math.inf else -math.inf

        density, cost = PythonDensity(estimate, len(centre)), _EACH * form.work * particles
        return Likelihood(density, cost + _OVERHEAD, False, has_mode=False, particles=particles)

    return likelihood

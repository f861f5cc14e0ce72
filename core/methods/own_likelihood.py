"""The model's own log-likelihood, for an estimate that was found by another criterion."""

from dataclasses import replace

import numpy as np

from core.families.base import Family
from core.families.roles import WithEffects
from core.uncertainty.estimate import Estimate


def with_own_likelihood(estimate: Estimate, family: Family) -> Estimate:
    """An approximation's value would give criteria that cannot be compared with any other fit's."""
    if isinstance(family, WithEffects):
        from core.forms.effects.quadrature import integrate

        found = integrate(family.joint, estimate.theta)
        return replace(estimate, log_likelihood=found.value, log_likelihood_mcse=found.error)
    exact, graph, error = family.linear_gaussian(), family.nonlinear(), None
    if exact is not None:
        value = exact.log_likelihood(estimate.theta)
    else:
        # Only a graph family gets here, so a linear job loads none of this.
        from core.forms.nonlinear.likelihood import Likelihood
        from core.methods.particle.likelihood import log_likelihood

        assert graph is not None
        if graph.model.has_process_noise or graph.model.has_random_start:
            value, error = log_likelihood(graph, estimate.theta, key=0)
        else:
            value = Likelihood(graph, np.empty(0, int), "deterministic").value(estimate.theta)
    return replace(estimate, log_likelihood=value, log_likelihood_mcse=error)

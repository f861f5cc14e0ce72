"""The data that the priors predict, as bands."""

import numpy as np

from core.methods.replicas import affordable, replicas_of
from core.problem.problem import Problem
from core.schema.results import Message, Output, Result
from core.uncertainty.posterior import Posterior

_DRAWS = 1000


def add_predictive(result: Result, problem: Problem, prior: Posterior) -> None:
    """Give the result `outputs`. Their value is the median, since priors often predict no mean."""
    if (replicas := replicas_of(problem)) is None:
        return
    most, rng = min(affordable(replicas), _DRAWS), np.random.default_rng(0)
    parts = (part for chain in range(prior.draws.shape[0]) for part in prior.thetas(chain, most))
    drawn = np.array([replicas.outputs(theta, rng) for part in parts for theta in part])
    finite = np.isfinite(drawn).all(axis=(1, 2))
    if not finite.all():
        message = (
            f"The outputs overflow or are undefined in {1 - finite.mean():.1%} of the draws, which "
            "`outputs` leaves out. Give priors or bounds that rule those out."
        )
        result.warnings.append(Message(code="not_in_every_draw", message=message))
    if finite.any():
        drawn = drawn[finite]
        curves = np.array([*np.quantile(drawn, [0.5, 0.025, 0.975], axis=0), drawn.std(axis=0)])
        result.outputs = {
            name: Output(value=value, lower=lower, upper=upper, std=std)
            for name, (value, lower, upper, std) in zip(
                problem.data.outputs, curves.transpose(2, 0, 1).tolist(), strict=True
            )
        }

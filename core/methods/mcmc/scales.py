"""A first centre and first scales for a posterior, from values of its density alone."""

import contextlib

import numpy as np

from core.arrays import Mask, Matrix, Vector
from core.language.evaluate import evaluate
from core.language.graph import constant
from core.language.laws import Law
from core.methods.mcmc.preconditioner import Preconditioner
from core.methods.mcmc.target import Target
from core.numerics.signals import triangle

# Another start must be more probable by this much, so that a particle filter's noise cannot decide.
_MARGIN = 10.0


def best_start(target: Target, peak: Vector | None = None) -> Preconditioner:
    """Return the point estimate, unless the user's values, a prior's mean or a `peak` are more
    probable: the likelihood's maximum may be a spike, or a variance that a prior rules out."""
    sampled, parameters = target.space.sampled, target.space.parameters
    climbs_out = target.likelihood.has_mode and not parameters.links
    theta = sampled.theta if climbs_out else sampled.inside(parameters)
    own = sampled.moving & ~sampled.basis & ~np.isnan(parameters.given)
    changes: list[tuple[Mask | int, Vector | float]]
    changes = [(own, parameters.given[own])] if own.any() and not sampled.basis.any() else []
    for entry, prior in parameters.priors.items():
        mean = float(evaluate([Law(prior.name, tuple(map(constant, prior.arguments))).mean], {})[0])
        if sampled.moving[entry] and parameters.lower[entry] == 0:
            changes.append((entry, mean if mean < np.inf else prior.arguments[-1]))
    if peak is not None:
        changes.append((sampled.moving, peak[sampled.moving]))
    preconditioner = target.first_preconditioner(theta)
    value = target.density(preconditioner.centre) if changes else 0.0
    for where, values in changes:
        trial = theta.copy()
        trial[where] = values
        with contextlib.suppress(np.linalg.LinAlgError):
            other = target.first_preconditioner(trial)
            if (better := target.density(other.centre)) > value + _MARGIN:
                theta, preconditioner, value = trial, other, better
    return preconditioner


def probed(target: Target, preconditioner: Preconditioner, factor: Matrix) -> Preconditioner:
    """Return a preconditioner where there is no mode to find, or the density is only an estimate.

    It is the covariance of a point estimate, whose `factor` may have no columns, narrowed to the
    width that the density has along each axis.
    """
    x, space, value = preconditioner.centre, target.space, target.density(preconditioner.centre)
    # A fall of 4 standard deviations stands out from the noise of a particle filter.
    sds = 4.0 if target.likelihood.particles else 1.0
    sizes = [
        width(target, x, value, axis, sds) * axis[j] for j, axis in enumerate(preconditioner.root)
    ]
    widths, theta = np.array(sizes), target.theta(x)
    moves = [space.coordinates(theta + 1e-3 * column) - x for column in factor.T]
    local = 1e3 * np.array(moves).reshape(-1, len(widths)) / widths
    precision = np.linalg.pinv(local.T @ local, 1e-10, hermitian=True)
    precision += np.diag(np.maximum(1 - precision.diagonal(), 0.01))
    root = widths[:, None] * np.linalg.cholesky(np.linalg.inv(precision))
    return Preconditioner(x, root, preconditioner.scales)


def narrowed(preconditioner: Preconditioner, other: Matrix) -> Preconditioner:
    """Return the preconditioner with the precision of the root `other` added to its own."""
    sizes = np.linalg.norm(other, axis=1, keepdims=True)
    inverses = [np.linalg.inv(root / sizes) for root in (preconditioner.root, other)]
    return Preconditioner(
        preconditioner.centre,
        sizes * np.linalg.inv(triangle(np.vstack(inverses))),
        preconditioner.scales,
    )


def moved(x: Vector, move: Vector) -> Vector:
    """Return x with its first coordinates moved."""
    there = x.copy()
    there[: len(move)] += move
    return there


def width(target: Target, x: Vector, value: float, direction: Vector, sds: float = 1.0) -> float:
    """Return the multiple of `direction` that is about a standard deviation, judged at `sds`."""
    length = 1.0
    for _ in range(30):
        changes = [abs(target.density(moved(x, s * direction)) - value) for s in (length, -length)]
        change = max((c for c in changes if c < np.inf), default=np.inf) / sds**2
        if 0.25 < change < 1:
            break
        length *= min(max((0.5 / max(change, 1e-12)) ** 0.5, 0.03), 30.0)
    return length / sds

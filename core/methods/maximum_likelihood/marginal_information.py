"""The doubt in a population's parameters, and in each experiment's random effects.

The first is the inverse of the marginal likelihood's Hessian. An effect has the variance of its own
conditional distribution, and that which the parameters give its mode (Kass and Steffey, 1989).
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np

from core.arrays import Matrix, Vector
from core.forms.effects.joint import Joint, Modes
from core.forms.effects.marginal import Marginal
from core.forms.effects.quadrature import LAPLACE, integrate
from core.numerics.information import invert_information
from core.numerics.optimiser.scoring import Box
from core.schema.results import Message
from core.uncertainty.bounds import Z95
from core.uncertainty.covariance import Information, estimate_from, placing
from core.uncertainty.estimate import Estimate
from core.uncertainty.small_sample import SmallSample, t_quantile
from core.wording import listed

# The step of a second difference, in standard errors; the error that it leaves in the Hessian, and
# that of the information which gives it its directions.
_STEP, _PRECISION, _ROUGH_PRECISION = 0.05, 1e-4, 1e-8
# The multiples of a small spread that are tried for one that costs half a unit of log-likelihood.
_WIDER = 3.0 ** np.arange(1, 14)
# A spread is on its bound if it is under this share of its standard error.
_VANISHED = 0.1
# A second mode of an experiment's effects is a rival with this share of the first's mass.
_RIVAL = 0.05


def estimate_at(marginal: Marginal, theta: Vector) -> Estimate:
    joint, free = marginal.joint, marginal.free
    modes = (integral := integrate(joint, theta)).modes
    theta = joint.with_modes(theta, modes)
    root, null, _ = invert_information(
        _rough_information(marginal, theta), np.zeros(len(free), bool), _ROUGH_PRECISION
    )

    def values(points: Matrix) -> Vector:
        return marginal.values(marginal.thetas(theta, points), integral.enough, modes)

    curvature = np.pad(_hessian(values, theta[free], root, marginal.box(theta)), (0, null.shape[1]))
    to_theta = placing(np.isin(np.arange(len(theta)), free), np.hstack([root, null]))
    information = Information(curvature, to_theta, np.zeros(len(curvature), bool), _PRECISION)
    algorithm = f"Fisher scoring on the marginal likelihood, by {integral.finest}"
    estimate = estimate_from(theta, [information], integral.value, algorithm)
    estimate = _for_few_experiments(estimate, marginal)
    estimate.log_likelihood_mcse = integral.error
    estimate.warnings += [*_about_spreads(estimate, marginal), *_about_rivals(joint, modes)]
    return _with_effects(estimate, marginal, modes.highest)


def _rough_information(marginal: Marginal, theta: Vector) -> Matrix:
    """That of a spread vanishes with it, so there the likelihood itself gives a scale."""
    value, _, information = marginal.quadratic(theta, LAPLACE)
    x, box = theta[marginal.free], marginal.box(theta)
    if not np.isfinite(value + information.sum()):
        raise FloatingPointError("the likelihood or its slope is not finite there")
    for j in np.flatnonzero(box.soft & (information.diagonal() * x**2 < 1) & (x > 0)):
        points = np.tile(x, (len(_WIDER), 1))
        points[:, j] = np.minimum(x[j] * _WIDER, box.upper[j])
        lower = marginal.values(marginal.thetas(theta, points), LAPLACE) < value - 0.5
        if lower.any():
            information[j, j] = max(information[j, j], points[lower.argmax(), j] ** -2)
    return information


def _hessian(values: Callable[[Matrix], Vector], x: Vector, axes: Matrix, box: Box) -> Matrix:
    """Return minus the Hessian along axes of about a standard error, from just within any bound."""
    size = axes.shape[1]
    if not size:
        return np.empty((0, 0))
    reach = 2.01 * np.abs(axes).max(axis=1)
    step = min(_STEP, float(((box.upper - box.lower) / (2 * reach)).min()))
    centre = x.clip(box.lower + step * reach, box.upper - step * reach)
    i, j = np.array(list(combinations_with_replacement(range(size), 2))).T
    moves = step * (axes[:, i] + (i != j) * axes[:, j]).T
    found = values(centre + np.vstack([0 * x, moves, -moves]))
    if not np.isfinite(found).all():
        return np.eye(size)
    bends = (2 * found[0] - found[1:].reshape(2, -1).sum(axis=0)) / step**2
    own, hessian = bends[i == j], np.empty((size, size))
    hessian[i, j] = hessian[j, i] = np.where(i == j, bends, (bends - own[i] - own[j]) / 2)
    # On a bound the likelihood need not be concave; its curvature still gives a scale.
    sizes, turn = np.linalg.eigh(hessian)
    sizes = np.where(np.abs(sizes) > _PRECISION, np.abs(sizes), 0.0)
    return np.asarray(turn * sizes @ turn.T)


def _for_few_experiments(estimate: Estimate, marginal: Marginal) -> Estimate:
    """Give intervals that are right for the mean of n effects that were measured exactly.

    They reach t(n - 1) √(n / (n - 1)) standard errors, but for the outputs' own spreads. The
    likelihood of an effect's spread falls slowly above it, by about the square of that reach.
    """
    joint, theta, count = marginal.joint, estimate.theta, marginal.joint.count
    noises = np.unique(joint.entries[:, joint.form.model.spreads()])
    noises = noises[estimate.factor[noises].any(axis=1)]
    factor = estimate.factor @ np.linalg.qr(estimate.factor[noises].T, "complete")[0]
    spare = max(joint.form.data.observations - count * len(joint.effects), count)
    df = np.where(np.arange(factor.shape[1]) < len(noises), spare, max(count - 1, 1))
    quantiles = t_quantile(df.astype(float)) * np.sqrt(1 + 1 / df)
    reach, spreads = np.linalg.norm(factor * quantiles, axis=1), marginal.free[marginal.spreads]
    limits = np.array([theta, theta])
    limits[1, spreads] += reach[spreads] * (1 + np.fmin(reach / theta, 1.0)[spreads])
    return replace(estimate, factor=factor, small_sample=SmallSample(quantiles), limits=limits)


def _about_spreads(estimate: Estimate, marginal: Marginal) -> Iterator[Message]:
    entries, names = marginal.free[marginal.spreads], marginal.joint.parameters.names
    errors = np.linalg.norm(estimate.factor[entries], axis=1)
    if vanished := [names[i] for i in entries[estimate.theta[entries] < _VANISHED * errors]]:
        yield Message(
            code="on_bound",
            message=f"The estimate of {listed(vanished)} is next to zero, where its interval is "
            "only a rough guide, and those of its effects are too narrow. Give the experiments one "
            "value in common, or use 'mcmc'.",
        )


def _about_rivals(joint: Joint, modes: Modes) -> Iterator[Message]:
    rivalled = joint.entries[(joint.rival_shares(modes) > _RIVAL).any(axis=1)][:, joint.effects]
    if names := [joint.parameters.names[i] for i in rivalled.ravel()]:
        yield Message(
            code="rival_optimum",
            message=f"Other values of {listed(names)} fit about as well, and their intervals leave "
            "those out. The log-likelihood and the other parameters allow for them.",
        )


def _with_effects(estimate: Estimate, marginal: Marginal, modes: Modes) -> Estimate:
    """Add the effects' rows to the factor, and a column for each."""
    joint, z, small = marginal.joint, marginal.joint.effects, estimate.small_sample
    assert estimate.null_space is not None and small is not None
    slopes = joint.differentiated(modes.rows)[2][:, z]
    by_z, entries, columns = slopes[:, :, z], joint.entries[:, z], estimate.factor.shape[1]
    H = joint.information(modes)
    slopes = slopes - by_z @ np.linalg.solve(H, modes.there.informations[:, z])
    both = np.hstack([estimate.factor, estimate.null_space])
    both[entries] = slopes @ both[joint.entries]
    own = np.zeros((len(both), entries.size))
    places = np.arange(entries.size).reshape(entries.shape)
    own[entries[:, :, None], places[:, None]] = by_z @ np.linalg.cholesky(modes.inverses)
    factor, null_space = np.hstack([both[:, :columns], own]), both[:, columns:]
    sizes = np.linalg.norm(factor, axis=1)
    blind = estimate.undetermined | (np.linalg.norm(null_space, axis=1) > _PRECISION**0.5 * sizes)
    quantiles = np.append(small.quantiles, np.full(entries.size, Z95))
    return replace(
        estimate,
        factor=factor,
        null_space=null_space * blind[:, None],
        undetermined=blind,
        small_sample=SmallSample(quantiles),
    )

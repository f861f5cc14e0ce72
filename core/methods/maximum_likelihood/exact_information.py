"""The information in the exact likelihood of a linear-Gaussian model."""

from dataclasses import replace

import numpy as np

from core.arrays import Matrix, Vector
from core.forms.linear_gaussian.coordinates import Coordinates
from core.forms.linear_gaussian.form import LinearGaussian
from core.forms.restriction import Restriction
from core.methods.maximum_likelihood.surface import Spot, Surface
from core.numerics.information import invert_information
from core.schema.results import Message
from core.uncertainty.corrections import EstimatedNoise
from core.uncertainty.covariance import SHORT_RECORD, Information, estimate_from
from core.uncertainty.estimate import Estimate

# The nanoseconds that may be spent on a Hessian by differences where there is an approximation.
_BUDGET = 4e9
# And those that may be spent to check the shape of a likelihood whose information is exact.
_CHECK_BUDGET = 1e8
_APPROXIMATE = Message(
    code="approximate_information",
    message="Standard errors come from the expected information, with the filter's gains "
    "perturbed as in their steady state.",
)
# The error of the information from a filter's derivatives, and from differences of its score.
_FILTER_PRECISION, _DIFFERENCE_PRECISION = 1e-12, 1e-7
# With less than this share of the expected information in some direction, θ is on an edge.
_LEAST_OBSERVED = 1e-3
# In log-likelihood: what an equivalent form may lose to rounding, and the most that a climb leaves
# between a variance and zero. Neither moves an estimate by a sixth of its standard error.
_SAME, _AT_EDGE = 1e-3, 0.01
# The values of θ that are handled at once.
_BATCH = 2**20


def estimate_at(
    form: LinearGaussian,
    theta: Vector,
    value: float,
    algorithm: str,
    restriction: Restriction | None = None,
) -> Estimate:
    """Return θ, of log-likelihood `value`, with the inverse of the form's own information, or of
    the observed information if that is not exact."""
    tidy = _on_edges(form, form.canonical(theta))
    surface = Surface(form, tidy, restriction)
    spot = surface.spot(surface.origin)
    if spot is None:
        raise FloatingPointError("the likelihood or its gradient is not finite there")
    # With noise near the limit of rounding, an equivalent form may not be quite as likely.
    if (own := spot.value + (restriction.at(tidy) if restriction else 0.0)) > value - _SAME:
        theta, value = tidy, own
    information, notes = _information(surface, spot)
    estimate = estimate_from(theta, [information], value, algorithm, form.free_basis)
    return replace(estimate, notes=notes)


def _information(surface: Surface, spot: Spot) -> tuple[Information, list[Message]]:
    form, coordinates, point = surface.form, surface.coordinates, surface.point(spot.x)
    own = form.curvature(coordinates, point, spot.theta)
    basis, curvature, _, apart = own or surface.curvature(spot)
    if own is None:
        curvature = _absolute(surface.observed(spot, basis, central=True))
    nuisance = np.count_nonzero(basis[~form.parameters.nuisance[coordinates.entries]], axis=0) == 0
    precision, notes = _FILTER_PRECISION if own else _DIFFERENCE_PRECISION, list[Message]()
    if own is not None and not own.exact:
        seen, null_space, _ = invert_information(curvature, nuisance, precision)
        seen = basis @ seen if apart is None else np.hstack([basis @ seen, apart])
        if seen.shape[1] * form.work() > _BUDGET:
            notes.append(_APPROXIMATE)
        elif (observed := _observed(surface, spot, seen)) is not None:
            basis, apart = np.hstack([observed, basis @ null_space]), None
            curvature = np.diag(np.arange(basis.shape[1]) < seen.shape[1]).astype(float)
            nuisance = np.zeros(len(curvature), bool)
    powers, noise = form.noise_powers(), None
    if powers is not None:
        factor = None if apart is None else _in_theta(coordinates, point, apart)
        noise = EstimatedNoise(
            form.data.observations, len(form.data.outputs), powers, factor, order=form.noise_order()
        )

    def to_theta(moves: Matrix) -> Matrix:
        return _in_theta(coordinates, point, basis @ moves)

    def rise(move: Vector) -> float:
        there = surface.spot(spot.x + basis @ move)
        return np.inf if there is None else spot.value - there.value

    found = Information(curvature, to_theta, nuisance, precision, noise=noise)
    rough = form.data.rows <= SHORT_RECORD or surface.restriction is not None
    if rough and form.is_prediction_error and len(curvature) * form.work() < _CHECK_BUDGET:
        found = replace(
            found, rise=rise, observed=lambda axes: surface.observed(spot, basis @ axes)
        )
    return found, notes


def _in_theta(coordinates: Coordinates, point: Vector, moves: Matrix) -> Matrix:
    """Return the columns as changes of θ, a few at a time, since they may fill the memory."""
    changes, count = np.empty((moves.shape[1], len(point))), 1 + _BATCH // len(point)
    for first in range(0, len(changes), count):
        changes[first : first + count] = coordinates.push(point, moves.T[first : first + count])
    return changes.T


def _observed(surface: Surface, spot: Spot, factor: Matrix) -> Matrix | None:
    """Return a factor corrected by the Hessian along its columns, if that is a maximum's."""
    if surface.is_on_edge(spot, factor):
        return None
    values, vectors = np.linalg.eigh(surface.observed(spot, factor))
    if not len(values) or values[0] < _LEAST_OBSERVED:
        return None
    return np.asarray(factor @ vectors / np.sqrt(values))


def _absolute(hessian: Matrix) -> Matrix:
    """On a bound the likelihood need not be concave; its curvature still gives a scale."""
    values, vectors = np.linalg.eigh(hessian)
    flat = ~hessian.any(axis=0)
    vectors[flat] = 0.0
    return np.asarray(vectors * np.abs(values) @ vectors.T)


def _on_edges(form: LinearGaussian, theta: Vector) -> Vector:
    """Set to zero each lone variance that a climb has left just short of it."""
    parameters, value = form.parameters, None
    for places in form.covariances():
        lone = np.count_nonzero(theta[places], axis=1) == 1
        entries = places.diagonal()[lone]
        for entry in entries[parameters.free[entries] & (parameters.lower[entries] == 0)]:
            value = form.log_likelihood(theta) if value is None else value
            trial = theta.copy()
            trial[entry] = 0.0
            if 0 < (gain := form.log_likelihood(trial) - value) < _AT_EDGE:
                theta, value = trial, value + gain
    return theta

"""The asymptotic covariance of a maximum-likelihood estimate."""

import numpy as np

from core.arrays import Matrix, Vector, row_norms
from core.forms.linear_gaussian.coordinates import Coordinates
from core.forms.linear_gaussian.form import LinearGaussian
from core.methods.maximum_likelihood.surface import Spot, Surface
from core.numerics.information import invert_information
from core.schema.results import Message
from core.uncertainty.estimate import Estimate

# The nanoseconds that may be spent on a Hessian by differences where there is an approximation.
_BUDGET = 4e9
# An eigenvalue of the correlation form of a Hessian by differences is noise below this.
_ROUGH_FLOOR = 1e-7


def estimate_at(form: LinearGaussian, theta: Vector, value: float, algorithm: str) -> Estimate:
    """Return θ, of log-likelihood `value`, with the inverse of the form's own information, or of
    the observed information if that is not exact."""
    tidy = _on_edges(form, form.canonical(theta))
    surface = Surface(form, tidy)
    spot = surface.spot(surface.origin)
    # With noise near the limit of rounding, an equivalent form may not be quite as likely.
    if spot is not None and spot.value > value - 1e-3:
        theta, value = tidy, spot.value
    if spot is None:
        raise FloatingPointError("the likelihood or its gradient is not finite there")
    coordinates, point, notes = surface.coordinates, surface.point(spot.x), list[Message]()
    factor, blind, exact, approximate = _directions(surface, spot)
    if approximate and factor.shape[1] * form.work() <= _BUDGET:
        factor = _observed(surface, spot, factor)
    elif approximate:
        message = (
            "Standard errors come from the expected information, with the filter's gains "
            "perturbed as in their steady state."
        )
        notes.append(Message(code="approximate_information", message=message))
    if exact:
        # Residuals are smaller than the errors by what the fit has absorbed.
        count = form.data.observations
        factor *= np.sqrt(count / max(count - factor.shape[1], 1))
    factor, blind = (_in_theta(coordinates, point, moves) for moves in (factor, blind))
    undetermined = row_norms(blind) > 1e-5 * row_norms(factor)
    return Estimate(
        theta=theta,
        factor=factor,
        undetermined=undetermined if form.free_basis is None else undetermined | form.free_basis,
        log_likelihood=value,
        dof=factor.shape[1],
        algorithm=algorithm,
        free_basis=form.free_basis is not None,
        blind=blind,
        notes=notes,
    )


def _directions(surface: Surface, spot: Spot) -> tuple[Matrix, Matrix, bool, bool]:
    """Return the covariance's factor and the blind directions, as moves of the point's entries, and
    whether they are from the form's exact information or from its approximate one."""
    form, coordinates = surface.form, surface.coordinates
    own = form.curvature(coordinates, surface.point(spot.x), spot.theta)
    basis, information, exact, apart = own or surface.curvature(spot)
    if own is None:
        information = _absolute(surface.observed(spot, basis, central=True))
    nuisance = np.count_nonzero(basis[~form.parameters.nuisance[coordinates.entries]], axis=0) == 0
    factor, blind, _ = invert_information(information, nuisance, 1e-12 if own else _ROUGH_FLOOR)
    factor = basis @ factor if apart is None else np.hstack([basis @ factor, apart])
    return factor, basis @ blind, exact, own is not None and not exact


def _in_theta(coordinates: Coordinates, point: Vector, moves: Matrix) -> Matrix:
    """Return the columns as changes of θ, a few at a time, since they may fill the memory."""
    changes, count = np.empty((moves.shape[1], len(point))), 1 + 2**20 // len(point)
    for first in range(0, len(changes), count):
        changes[first : first + count] = coordinates.push(point, moves.T[first : first + count])
    return changes.T


def _observed(surface: Surface, spot: Spot, factor: Matrix) -> Matrix:
    """Correct an approximate factor by the Hessian along its columns, if that is a maximum's."""
    values, vectors = np.linalg.eigh(surface.observed(spot, factor))
    if not len(values) or values[0] < 1e-3:
        return factor
    return np.asarray(factor @ vectors / np.sqrt(values))


def _absolute(hessian: Matrix) -> Matrix:
    """On a bound the likelihood need not be concave; its bend still gives a scale."""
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
            if 0 < (gain := form.log_likelihood(trial) - value) < 0.01:
                theta, value = trial, value + gain
    return theta

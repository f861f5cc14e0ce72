"""The asymptotic covariance of a maximum-likelihood estimate."""

import numpy as np

from core.arrays import Matrix, Vector
from core.estimate import Estimate
from core.forms.linear_gaussian.form import LinearGaussian
from core.information import invert_information
from core.methods.exact.surface import Spot, Surface
from core.spec.results import Message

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
    own = form.curvature(coordinates, point, spot.theta)
    basis, information, exact = own or surface.curvature(spot)
    if own is None:
        information = _absolute(surface.observed(spot, basis, central=True))
    nuisance = np.count_nonzero(basis[~form.parameters.nuisance[coordinates.entries]], axis=0) == 0
    factor, blind, _ = invert_information(information, nuisance, 1e-12 if own else _ROUGH_FLOOR)
    factor, blind = basis @ factor, basis @ blind
    if own is not None and not exact:
        if factor.shape[1] * form.work() <= _BUDGET:
            factor = _observed(surface, spot, factor)
        else:
            message = (
                "Standard errors come from the expected information, with the filter's gains "
                "perturbed as in their steady state."
            )
            notes.append(Message(code="approximate_information", message=message))
    if exact:
        # Residuals are smaller than the errors by what the fit has absorbed.
        count = form.data.observations
        factor = factor * np.sqrt(count / max(count - factor.shape[1], 1))
    factor, blind = (coordinates.push(point, moves.T).T for moves in (factor, blind))
    undetermined = np.linalg.norm(blind, axis=1) > 1e-5 * np.linalg.norm(factor, axis=1)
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

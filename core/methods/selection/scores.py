"""The parts of a candidate's score that every family shares."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from core.arrays import Matrix, Vector
from core.data.records import Data
from core.families import family_for
from core.numerics.signals import lagged_gram, semidefinite_factor, solve_normal
from core.problem.problem import Problem
from core.problem.selection import filled
from core.systems.dynamics import Track

# A ranking needs no more of the log-likelihood than this; the chosen model is fitted again.
ROUGH: dict[str, Any] = {"tolerance": 0.01, "max_iterations": 60}
# The lags of the autoregression that stands in for a noise model.
_NOISE_LAGS = 10
# Below this share of the outputs' variance, a better fit is only a better fit to rounding.
_ROUNDING = 1e-14


def least_deviance(data: Data) -> float:
    """Return -2 log of the mean density that a fit of one output has if it leaves only rounding."""
    return float(np.log(2 * np.pi * np.e * _ROUNDING) + 2 * np.log(data.output_moments[1][0]))


def own_past_deviances(data: Data) -> Vector:
    """Return -2 log of each row's density under an autoregression of one output; 0 where it is
    missing. Measured values count as successive, and the first has the output's whole variance."""
    (mean,), (scale,) = data.output_moments
    known = [span.start + np.flatnonzero(~np.isnan(data.y[span, 0])) for span in data.spans]
    parts = [(data.y[rows, 0] - mean) / scale for rows in known]
    lags = min(_NOISE_LAGS, max(map(len, parts)) // 10)
    gram = np.sum([lagged_gram(part[None].copy(), lags) for part in parts], axis=0)
    count = sum(max(len(part) - lags, 0) for part in parts)
    deviances = np.zeros(data.rows)
    for order in range(lags + 1):
        lagged, target = gram[1 : order + 1, 1 : order + 1].copy(), gram[0, 1 : order + 1].copy()
        weights = solve_normal(lagged, target, 1e-12)
        variance = max((gram[0, 0] - weights @ target) / count, _ROUNDING)
        for rows, part in zip(known, parts, strict=True):
            if order < len(part):
                last = len(part) if order == lags else order + 1
                errors = np.convolve(part[:last], np.r_[1, -weights])[order:last]
                deviances[rows[order:last]] = errors**2 / variance + np.log(2 * np.pi * variance)
    return np.asarray(deviances + 2 * np.log(scale) * ~np.isnan(data.y[:, 0]))


def errors_of(problem: Problem, theta: Vector, simulation: bool) -> Matrix:
    """Return the one-step or the simulation errors, NaN where there is none."""
    pairs = zip(problem.data.experiments, tracks_of(problem, theta, simulation), strict=True)
    return np.concatenate([track.measured(part.y) - track.mean for part, track in pairs])


def tracks_of(problem: Problem, theta: Vector, simulation: bool) -> list[Track]:
    family, data, parts = family_for(problem), problem.data, []
    dynamics = family.dynamics(theta)
    for i, experiment in enumerate(data.experiments):
        run = dynamics.simulate if simulation else dynamics.predict
        parts.append(run(experiment, state=family.known_state(theta, i)))
    return parts


def whitened_deviance(problem: Problem, theta: Vector, simulation: bool) -> float:
    """Return -2 log-likelihood of a model's errors under an autoregression of their own."""
    data, scale = problem.data, problem.data.output_moments[1]
    covariance = whitened(errors_of(problem, theta, simulation) / scale, data.spans)
    log_loss = log_determinant(covariance, data) + len(scale) * np.log(2 * np.pi * np.e)
    return float(data.observations / len(scale) * log_loss)


def log_determinant(covariance: Matrix, data: Data) -> float:
    """Return that of a covariance in the outputs' own units, given it in units of their scales."""
    scale = data.output_moments[1]
    logarithm = np.linalg.slogdet(covariance + _ROUNDING * np.eye(len(scale)))[1]
    return float(logarithm + 2 * np.log(scale).sum())


def whitened(errors: Matrix, spans: Sequence[slice]) -> Matrix:
    """Return the covariance that an autoregression leaves of errors, with their gaps interpolated.

    It is fitted by least squares. The Yule-Walker equations would see a jump to zero at each end of
    the record, and reward a model for following a drift to there.
    """
    outputs, parts = errors.shape[1], []
    for span in spans:
        known = ~np.isnan(errors[span])
        if known.any(axis=0).all():
            part = errors[span][known.any(axis=1).argmax() :]
            parts.append(np.array([filled(column) for column in part.T]))
    if not parts:
        return np.diag(np.nanmean(errors**2, axis=0))
    lags = min(_NOISE_LAGS, max(part.shape[1] for part in parts) // (10 * outputs))
    gram = np.sum([lagged_gram(part, lags) for part in parts], axis=0)
    root = semidefinite_factor(gram[::-1, ::-1].copy(), 1e-13)[-outputs:, -outputs:]
    return np.asarray(root @ root.T / sum(max(part.shape[1] - lags, 0) for part in parts))


def lasting_modes(poles: NDArray[np.complex128], rows: float) -> int:
    """Count the predictor's poles whose transient lasts for a good part of the record.

    Their error falls as rows^-3/2, so BIC owes each 3 log(rows). Charged less, a pole that a zero
    hides from the input is bought to follow a drift with its initial state.
    """
    return int(np.count_nonzero(np.abs(poles) > 1 - lasting_distance(rows)))


def lasting_distance(rows: float) -> float:
    """Return how near the unit circle a pole is if its transient lasts a tenth of the record."""
    return 10 / max(rows, 100)

"""The information criteria of Akaike (1974) and Schwarz (1978)."""

import math

import numpy as np

from core.arrays import Matrix
from core.schema.results import Candidate, Criteria


def information_criteria(
    log_likelihood: float, parameters: int, observations: int
) -> tuple[float, float]:
    """Return AIC and BIC."""
    deviance = -2 * log_likelihood
    return deviance + 2 * parameters, deviance + parameters * math.log(observations)


def final_prediction_error(errors: Matrix, parameters: int) -> float | None:
    """Return det(Σ e e' / N) (N + k)/(N - k) for N rows of one-step errors, as MATLAB does
    (Akaike, 1969; Ljung, 1999, section 16.4).

    Where errors are NaN, each product is averaged over the rows that have it, and N is the mean
    number of values in a column.
    """
    known = ~np.isnan(errors)
    rows = float(known.sum(axis=0).mean())
    if rows <= parameters:
        return None
    if known.all():
        covariance = errors.T @ errors / rows
    else:
        errors, measured = np.where(known, errors, 0.0), known.astype(float)
        covariance = errors.T @ errors / np.maximum(measured.T @ measured, 1)
    return max(float(np.linalg.det(covariance)), 0.0) * (rows + parameters) / (rows - parameters)


def with_final_criteria(search: list[Candidate], criteria: Criteria | None) -> list[Candidate]:
    """Return a search's table with the chosen model's figures as its full fit gave them."""
    if criteria is None:
        return search
    final = criteria.model_dump(include={"aic", "bic", "parameters"})
    return [search[0].model_copy(update=final), *search[1:]]

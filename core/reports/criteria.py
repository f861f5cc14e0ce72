"""The information criteria of Akaike (1974) and Schwarz (1978)."""

import math

from core.schema.results import Candidate, Criteria


def information_criteria(
    log_likelihood: float, parameters: int, observations: int
) -> tuple[float, float]:
    """Return AIC and BIC."""
    deviance = -2 * log_likelihood
    return deviance + 2 * parameters, deviance + parameters * math.log(observations)


def with_final_criteria(search: list[Candidate], criteria: Criteria | None) -> list[Candidate]:
    """Return a search's table with the chosen model's figures as its full fit gave them."""
    if criteria is None:
        return search
    final = criteria.model_dump(include={"aic", "bic", "parameters"})
    return [search[0].model_copy(update=final), *search[1:]]

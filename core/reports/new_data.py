"""Whether a model holds on data that it was not fitted to."""

from collections.abc import Iterator

import numpy as np

from core.reports.effect import deviance
from core.reports.evidence import Evidence
from core.schema.results import Message, Result, Score

# Errors that are so many times those of the fit, beyond chance, are worse. A simulation's errors
# are coloured, so their size varies more from one record to the next.
_PREDICTION, _SIMULATION = 1.5, 2.5
# Fits in percent: one so good that larger errors do not matter, and one that is next to nothing.
_EXCELLENT, _NOTHING = 95.0, 10.0
# A right model's deviance is about normal(D, 4 D), and below this with a chance under 0.001.
_HARMFUL = -10.0
# The mean of one-step errors is this many standard errors from zero only if the level has moved.
_SHIFTED = 5.0
_FEWEST_ROWS = 30
_VALIDATION = (
    ("validation_worse", "validation_failed"),
    "the validation data",
    "The order may be too high, or the plant may have changed, drift or be nonlinear. Try a lower "
    "order, or integrate_noise for drift.",
)
_LATER = (
    ("fit_worse", "model_does_not_fit"),
    "these data",
    "The plant has changed, or has left the range that it was fitted in. Fit it again.",
)


def about_new_data(new: Evidence, own: dict[str, Score], own_rows: int) -> Iterator[Message]:
    """Compare each output with its `own` scores, from a fit to `own_rows`."""
    validation = new.family.problem.method.estimates
    (worse, failed), where, advice = _VALIDATION if validation else _LATER
    for i, output in new.noisy:
        fit, errors = new.scores[output], new.errors[~np.isnan(new.errors[:, i]), i]
        if output not in own or not len(errors):
            continue
        # The log of a ratio of two root mean squares has a standard deviation of about 1/√rows.
        chance = np.exp(4 / np.sqrt(len(errors)))
        one_step = np.divide(_number(fit.prediction_rmse), _number(own[output].prediction_rmse))
        simulated = np.divide(_number(fit.simulation_rmse), _number(own[output].simulation_rmse))
        surprised = one_step > _PREDICTION * chance
        expected = (
            not surprised
            and new.drifts(output, own_rows)
            and not abs(errors.mean()) * np.sqrt(len(errors)) > _SHIFTED * errors.std()
        )
        for kind, ratio, is_worse in (
            ("prediction", one_step, surprised),
            ("simulation", simulated, simulated > _SIMULATION * chance and not expected),
        ):
            if is_worse and getattr(fit, kind) < _EXCELLENT:
                message = (
                    f"The {kind} errors in {output!r} are {ratio:.1f} times as large on {where}."
                )
                yield Message(code=worse, message=f"{message} {advice}")
                break
        kind = "simulation" if new.data.inputs else "prediction"
        percent = _number(getattr(fit, kind))
        if percent > _NOTHING:
            continue
        larger = bool(new.data.inputs) and simulated > _PREDICTION * chance and not expected
        if surprised or larger or _explains_nothing(new, i, validation):
            message = f"The {kind} fit of {output!r} on {where} is {percent:.3g}%."
            yield Message(code=failed, message=f"{message} {advice}")


def about_later_data(new: Evidence, fit: Result) -> Iterator[Message]:
    """For an analysis that runs the model of a `fit` on measured outputs."""
    if fit.fit is not None and fit.fit.estimation:
        counted = fit.criteria.observations // len(new.data.outputs) if fit.criteria else 0
        yield from about_new_data(new, fit.fit.estimation, counted or new.data.rows)


def _explains_nothing(new: Evidence, i: int, validation: bool) -> bool:
    """A plant whose inputs rest has nothing to explain."""
    data = new.data
    if data.rows < _FEWEST_ROWS or not np.ptp(data.u, axis=0).any():
        return False
    gained = deviance(new, i)
    if not validation:
        return gained < _HARMFUL
    return gained < 0 or not _number(new.scores[data.outputs[i]].prediction) > _NOTHING / 2


def _number(value: float | None) -> float:
    return np.nan if value is None else value

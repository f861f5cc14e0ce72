"""The scores, the matrices and the derived quantities of a fit to responses."""

import re
from dataclasses import replace

import numpy as np

from core.arrays import Indices, Vector
from core.data.responses import Complex, ResponseData
from core.errors import EstimationError
from core.families.responses.family import ResponseFamily
from core.forms.frequency.criterion import squared
from core.reports.derived import invariants
from core.reports.export import export, export_poles
from core.reports.responses.checks import about_fit, about_validation
from core.schema.results import Fits, Plots, Result, Score, Summary, Value
from core.uncertainty.propagation import Asymptotic

_POLE = re.compile(r"pole\[(\d+)\]")


def describe(family: ResponseFamily, theta: Vector, derived: dict[str, Summary]) -> Result:
    data, validation = family.data, family.problem.validation
    own = family.responses(theta, data)
    fits, errors = Fits(estimation=_scores(data, own)), {"estimation": _errors(data, own)}
    result = Result(fit=fits, plots=Plots(estimation={}), derived=derived)
    result.warnings = list(about_fit(family, theta, derived))
    if isinstance(validation, ResponseData):
        other = family.responses(theta, validation)
        fits.validation, errors["validation"] = (
            _scores(validation, other),
            _errors(validation, other),
        )
        result.warnings += about_validation(data, own, validation, other)
    result.response_errors = errors
    if (text := family.equation(theta)) is not None:
        result.equation = text
    if not np.isfinite(family.system(theta).A).all():
        cause = f"It is so unstable that it overflows within the sample time {data.sample_time:g}."
        raise EstimationError("model", cause, "Upload the data with a shorter `sample_time`.")
    export(result, family, theta, None)
    export_poles(result, family, theta)
    return result


def _scores(data: ResponseData, responses: list[Complex]) -> dict[str, Score]:
    """An output's channels are pooled. A response is neither predicted nor simulated."""
    sums = np.zeros((len(data.lines), 3))
    for row, lines, response in zip(sums, data.lines, responses, strict=True):
        spread = squared(lines.values - lines.values.mean()).sum()
        row[:] = squared(lines.values - response).sum(), spread, len(lines)
    error, spread, count = sums.reshape(len(data.outputs), -1, 3).sum(axis=1).T
    fits, sizes = 100 * (1 - np.sqrt(error / spread)), np.sqrt(error / count)
    return {
        name: Score(
            simulation=fit, prediction=None, naive=None, simulation_rmse=size, prediction_rmse=None
        )
        for name, fit, size in zip(data.outputs, fits.tolist(), sizes.tolist(), strict=True)
    }


def _errors(data: ResponseData, responses: list[Complex]) -> dict[str, dict[str, Value]]:
    found: dict[str, dict[str, Value]] = {output: {} for output in data.outputs}
    for (output, name), lines, response in zip(data.pairs, data.lines, responses, strict=True):
        found[output][name] = lines.relative_error(response)
    return found


def derived_by_channel(family: ResponseFamily, uncertainty: Asymptotic) -> dict[str, Summary]:
    """Return the `invariants` with their errors. Channels that share no states are taken one at a
    time, since the work grows as the fourth power of the states."""
    theta, found = uncertainty.theta, dict[str, Summary]()
    views = [family] if family.shares_states else list(map(family.alone, range(len(family.paths))))
    poles = [view.continuous(theta[None]).poles()[0] for view in views]
    every = np.concatenate(poles)
    ranks = np.lexsort((-every.imag, -every.real)).argsort()
    numbers = np.split(ranks, np.cumsum(list(map(len, poles)))[:-1])
    for view, group, own in zip(views, family.groups, numbers, strict=True):
        quantities = invariants(view, theta)
        assert quantities is not None
        names, function = quantities
        for i, name in enumerate(names):
            if pole := _POLE.match(name):
                names[i] = f"pole[{own[int(pole[1])]}]{name[pole.end() :]}"
        found |= _of_entries(uncertainty, family.places(group)).bounds(function).summaries(names)
    return dict(sorted(found.items(), key=lambda item: _number(item[0])))


def _number(name: str) -> int:
    return int(pole[1]) if (pole := _POLE.match(name)) else -1


def _of_entries(uncertainty: Asymptotic, entries: Indices) -> Asymptotic:
    """Keep the directions that move any of these entries."""
    factor, null_space = uncertainty.factor, uncertainty.null_space
    moving, small = factor[entries].any(axis=0), uncertainty.small_sample
    return replace(
        uncertainty,
        factor=factor[:, moving],
        null_space=null_space[:, null_space[entries].any(axis=0)],
        small_sample=small and replace(small, quantiles=small.quantiles[moving]),
    )

"""From a model to the plans of its search, and from their trials back to a model and its θ."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from core.arrays import Vector
from core.data.responses import Lines, ResponseData
from core.errors import EstimationError
from core.families.responses import coefficients, orders
from core.families.responses.family import ResponseFamily
from core.families.responses.orders import AS_WELL, FEW_POLES, MOST_POLES, Plan
from core.families.responses.trials import Fitter, Trial, orders_of, stride
from core.forms.frequency.criterion import Weighted
from core.problem.problem import Problem, Start
from core.reports.criteria import information_criteria
from core.schema.models.auto import AutoSpec
from core.schema.models.continuous import ABSENT, ContinuousSpec, channels
from core.schema.models.process import ProcessSpec, Shape
from core.schema.models.state_space_continuous import ContinuousStateSpaceSpec
from core.schema.models.transfer_function import TransferFunctionSpec
from core.schema.results import Candidate

# Coefficients whose log10 is beyond this have variances beyond the range of a double.
_DECADES = 120


def _lines(problem: Problem) -> list[Lines]:
    assert isinstance(problem.data, ResponseData)
    return [lines[stride(lines)] for lines in problem.data.lines]


def plans(problem: Problem) -> list[Callable[[], Plan]]:
    """Return a plan for each group of channels."""
    model, data, lines = problem.model, problem.data, _lines(problem)
    if isinstance(model, AutoSpec):
        return [partial(orders.any_model, Fitter([one], True)) for one in lines]
    assert isinstance(model, ContinuousSpec)
    # A posterior is right only with the noise's own weights.
    weighs = problem.method.type == "mcmc"
    if isinstance(model, ContinuousStateSpaceSpec):
        free = problem.parameters.view(problem.parameters.free, "D")
        stated = np.nan_to_num(problem.parameters.view(problem.parameters.given, "D")) != 0
        direct, fitter = (free | stated).any(axis=0).tolist(), Fitter(lines, model.stable)
        return [partial(orders.state_space, fitter, model.states, direct, weighs)]
    options: Any = model.plant_options(data)
    found: list[Callable[[], Plan]] = []
    for label, one in zip(channels(data), lines, strict=True):
        fitter = Fitter([one], model.stable)
        if isinstance(model, ProcessSpec):
            shapes = itertools.product(*(options[field, label] for field in Shape._fields))
            allowed = [shape for shape in map(Shape._make, shapes) if shape.real_lags >= 0]
            found.append(partial(orders.processes, fitter, allowed))
            continue
        poles, zeros = options["poles", label], options["zeros", label]
        if model.asked("poles", label) == "auto":
            poles = range(poles[0], max(poles[0], MOST_POLES) + 1)
        if model.asked("zeros", label) == "auto":
            zeros = range(zeros[0], poles[-1] + 1)
        (delayed,) = options["dead_time", label]
        found.append(partial(orders.rational, fitter, poles, zeros, delayed, weighs))
    return found


def findings_of(
    problem: Problem, rankings: Sequence[Sequence[Trial]]
) -> tuple[Any, Start, list[Candidate] | None]:
    """Return any new model, its start, and the table of its rivals if it had any."""
    rankings = [[one for one in own if one.score < np.inf] for own in rankings]
    if not all(rankings):
        cause = "No model of these orders has a finite response at every line."
        raise EstimationError("model", cause, "Check the frequencies, or give other orders.")
    model, best = problem.model, [own[0] for own in rankings]
    if isinstance(model, AutoSpec):
        simple = [next((one for one in own if one.shape), None) for own in rankings]
        pairs = zip(simple, best, strict=True)
        if len(good := [a for a, b in pairs if a and a.score <= b.score + AS_WELL]) == len(best):
            model, best = ProcessSpec(type="process"), good
        else:
            model = TransferFunctionSpec(type="transfer_function")
            best = [next(one for one in own if not one.shape) for own in rankings]
    assert isinstance(model, ContinuousSpec)
    chosen: Any = _with_orders(model.for_responses(), problem, best)
    # A `fitted` model is settled already, and keeps the values that it has inherited.
    chosen = None if problem.fit else chosen
    family = ResponseFamily(problem.with_model(chosen) if chosen else problem)
    lines = _lines(problem)
    theta = np.zeros(family.parameters.size + 1)
    for group, trial in zip(family.groups, best, strict=True):
        path, channel = family.paths[group[0]], Weighted(lines[group[0]], trial.weights[0])
        if trial.values is None:
            delay = trial.dead_times.sum()
            coefficients.put_transfer_function(theta[:-1], path, channel, trial.poles, delay)
        else:
            theta[path.blocks[0].places], theta[ABSENT] = trial.values, 0.0
            if isinstance(model, ProcessSpec):
                coefficients.order_lags(theta, path.blocks[0])
    theta[family.variances] = 1.0
    if not np.isfinite(theta).all():
        cause = "At these frequencies, the coefficients of this order overflow."
        raise EstimationError("model.zeros", cause, "Leave out `zeros` and `parameters`.")
    equal = [trial.equal for group, trial in zip(family.groups, best, strict=True) for _ in group]
    table = None if max(map(len, rankings)) == 1 else _table(problem, best, rankings)
    return chosen, Start(theta[:-1].tolist(), [], [], equal), table


def _orders(trial: Trial) -> dict[str, int]:
    if len(trial.shape) == len(Shape._fields):
        return dict(zip(Shape._fields, trial.shape, strict=True))
    poles, zeros, delayed = orders_of(trial)
    named = {"poles": poles, "zeros": zeros, "dead_time": delayed}
    return {"order": trial.shape[0]} if trial.shape else named


def _with_orders(model: ContinuousSpec, problem: Problem, best: list[Trial]) -> ContinuousSpec:
    labels = [""] if isinstance(model, ContinuousStateSpaceSpec) else channels(problem.data)
    each = dict(zip(labels, map(_orders, best), strict=True))
    if isinstance(model, TransferFunctionSpec):
        apart = model.partial_fractions
        if apart == "auto":
            least = {k: own["poles"] - 1 for k, own in each.items()}
            zeros = ((model.asked("zeros", k), least[k]) for k in each)
            allowed = all(asked == "auto" or asked >= fewest for asked, fewest in zeros)
            named = any(name[0] in "ab" for name in model.parameters)
            apart = allowed and not named and not all(map(_has_coefficients, best))
        for own in each.values() if apart else ():
            own["zeros"] = max(own["zeros"], own["poles"] - 1)
        model = model.model_copy(update={"partial_fractions": apart})
    return model.with_choices({(f, k): v for k, own in each.items() for f, v in own.items()})


def _has_coefficients(trial: Trial) -> bool:
    """Whether the coefficients of one denominator can hold these poles."""
    decades: Vector = np.log10(np.abs(trial.poles) + 1e-30)
    within = max(decades.clip(0).sum(), -decades.clip(None, 0).sum()) < _DECADES
    return len(decades) <= FEW_POLES and bool(within)


def _table(
    problem: Problem, best: list[Trial], rankings: Sequence[Sequence[Trial]]
) -> list[Candidate]:
    """Each rival differs from the chosen model in one channel."""
    tags = [f"[{label}]" * (len(best) > 1) for label in channels(problem.data)]
    count = 2 * sum(map(len, _lines(problem)))

    def row(trials: list[Trial]) -> Candidate:
        size = sum(one.parameters + len(one.weights) for one in trials)
        aic, bic = information_criteria(sum(one.log_likelihood for one in trials), size, count)
        each = zip(tags, map(_orders, trials), strict=False)
        named: Any = {name + tag: int(n) for tag, own in each for name, n in own.items()}
        score = sum(one.score for one in trials)
        return Candidate(orders=named, parameters=size, loss=None, aic=aic, bic=bic, score=score)

    rivals = [
        row([*best[:i], one, *best[i + 1 :]])
        for i, ranking in enumerate(rankings)
        for one in ranking
        if one is not best[i]
    ]
    return [row(best), *sorted(rivals, key=lambda one: one.score or 0.0)]

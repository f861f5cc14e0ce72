"""The `functional` job: the user's own functions of the parameters."""

from collections.abc import Callable

import numpy as np

from core.arrays import Matrix, Vector
from core.errors import SpecError
from core.families.base import Family
from core.language.evaluate import evaluate
from core.language.graph import variables
from core.methods.analyses.quantities import summaries
from core.methods.base import Analysis, Context, Outcome, Seed
from core.problem.source import Draws
from core.reports.derived import invariants
from core.schema.methods.decisions import FunctionalSpec
from core.schema.results import Message, Result, Summary
from core.uncertainty.propagation import uncertainty_of
from core.wording import suggest


class Functional(Analysis):
    def result(self, state: Seed, draws: Draws | None) -> Outcome:
        spec, parameters = self.problem.method, self.problem.parameters
        assert isinstance(spec, FunctionalSpec)
        uncertainty, nodes = (
            uncertainty_of(self.problem),
            spec.parsed(self.problem.data, parameters),
        )
        used = sorted(node.value for node in variables(nodes.values()))
        own = {name: parameters.index[name] for name in used if name in parameters.index}
        derived = _derived(self.family, uncertainty.theta, [n for n in used if n not in own])

        def function(thetas: Matrix) -> Matrix:
            columns = {name: thetas[:, entry] for name, entry in own.items()} | derived(thetas)
            values = np.empty((len(thetas), len(nodes)))
            for i, value in enumerate(evaluate(list(nodes.values()), columns)):
                values[:, i] = np.where(np.isfinite(value), value, np.nan)
            return values

        rng = Context(state.seed).rng()
        values, warnings = summaries(
            list(nodes), uncertainty, function, lambda: uncertainty.sample(function, rng)
        )
        theta = uncertainty.theta
        here, *elsewhere = function(
            np.stack([theta, *(self.family.rebased(theta, rng) for _ in range(3))])
        )
        for (name, summary), value, others in zip(
            values.items(), here, np.transpose(elsewhere), strict=True
        ):
            if uncertainty.kind != "none" and not np.allclose(
                others, value, 1e-6, 0, equal_nan=True
            ):
                values[name] = summary = Summary(value=value, std=None, interval=None)
            if summary.value is None:
                message = f"{name} is not a finite number for this model."
                warnings.append(Message(code="undefined", message=message))
            elif summary.std is None and uncertainty.kind != "none":
                message = f"The data do not determine {name}: other values fit as well."
                warnings.append(Message(code="not_identifiable", message=message))
        return Outcome(Result(uncertainty=uncertainty.kind, values=values, warnings=warnings))


def _derived(
    family: Family, theta: Vector, wanted: list[str]
) -> Callable[[Matrix], dict[str, Vector]]:
    """Return a function that gives those of a linear model's gains and poles."""
    if not wanted:
        return lambda _: {}
    names, function = invariants(family, theta) or ([], np.asarray)
    for name in (name for name in wanted if name not in names):
        remedy = suggest(name, names) if names else "Only a linear model has gains and poles."
        raise SpecError("method.expressions", f"The model has no {name}.", remedy)
    columns = [names.index(name) for name in wanted]
    return lambda thetas: dict(zip(wanted, function(thetas).T[columns], strict=True))

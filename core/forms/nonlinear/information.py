"""The information about a model that is a graph, and how its parameters follow the noise's size."""

import numpy as np

from core.arrays import Mask, Matrix, Vector
from core.forms.nonlinear.form import Nonlinear
from core.language.evaluate import evaluate
from core.language.graph import Node, constant, depends, ordered, substitute
from core.language.model import Model
from core.schema.theta import Parameters
from core.uncertainty.corrections import EstimatedNoise
from core.uncertainty.covariance import Information, Sandwich, placing

# The value put for all else in a spread, which may be any above zero; and a row that doubles.
_ALL_ELSE, _DOUBLING = 0.7, np.array([0.1, 0.2, 0.4, 0.8])


def noise_powers(model: Model, free: Mask) -> Vector | None:
    """Return 1 for each free variance, ½ for each free standard deviation, and 0 for the rest; or
    None if no noise is estimated.
    """
    entries = [entry for entry in model.spreads() if free[entry] and entry not in model.delaying]
    if not entries:
        return None
    spreads = [law.spread for law in model.laws if law.spread is not None]
    powers = np.zeros(len(free))
    for entry in entries:
        x = model.parameters[entry]
        powers[entry] = _power(next(spread for spread in spreads if depends([spread], [x])), x)
    return powers


def _power(spread: Node, x: Node) -> float:
    """A sum a + b xⁿ is known by its differences, which grow by 2ⁿ as x doubles."""
    moving = {x}
    for node in (nodes := ordered([spread])):
        if not moving.isdisjoint(node.args):
            moving.add(node)
    others = [node for node in nodes if node not in moving and node.op != "constant"]
    alone = substitute([spread], dict.fromkeys(others, constant(_ALL_ELSE)))
    sd = evaluate(alone, {x.value: _DOUBLING})[0] * np.ones(len(_DOUBLING))
    for values, degree, power in ((sd**2, 1, 1.0), (sd**2, 2, 0.5), (sd, 1, 0.5)):
        steps = np.diff(values)
        if steps[0] > 0 and np.allclose(steps[1:], 2**degree * steps[:-1], atol=0):
            return power
    return 0.0


def information_of(
    form: Nonlinear, parameters: Parameters, curvature: Matrix, outer: Matrix | None = None
) -> Information:
    """Return a `curvature` in the free entries of θ, and the `outer` products of a sandwich."""
    free, data = parameters.free, form.data
    powers = noise_powers(form.model, free)
    return Information(
        curvature,
        placing(free),
        parameters.nuisance[free],
        sandwich=None if outer is None else Sandwich(outer),
        noise=None
        if powers is None
        else EstimatedNoise(data.observations, len(data.outputs), powers),
    )

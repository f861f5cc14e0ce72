"""The information about a model that is a graph, and how its parameters follow the noise's size."""

import numpy as np

from core.arrays import Mask, Matrix, Vector
from core.forms.nonlinear.form import Nonlinear
from core.language.evaluate import evaluate
from core.language.graph import depends, variables
from core.language.model import Model
from core.schema.theta import Parameters
from core.uncertainty.covariance import EstimatedNoise, Information, Sandwich, placing

# Any values will do at which a spread is defined: one for all other variables, and a doubling row.
_ELSEWHERE, _DOUBLING = 0.7, np.array([0.1, 0.2, 0.4, 0.8])


def noise_powers(model: Model, free: Mask) -> Vector | None:
    """Return 1 for each free variance, ½ for each free standard deviation, and 0 for the rest; or
    None if no noise is estimated.

    A squared spread a + b xⁿ is known by its differences, which grow by 2ⁿ as x doubles.
    """
    entries = [entry for entry in model.spreads() if free[entry]]
    if not entries:
        return None
    powers, spreads = (
        np.zeros(len(free)),
        [law.spread for law in model.laws if law.spread is not None],
    )
    for entry in entries:
        parameter = model.parameters[entry]
        spread = next(spread for spread in spreads if depends([spread], [parameter]))
        values = {node.value: np.array(_ELSEWHERE) for node in variables([spread])}
        steps = np.diff(np.square(evaluate([spread], values | {parameter.value: _DOUBLING})[0]))
        for degree in (1, 2):
            if steps[0] > 0 and np.allclose(steps[1:], 2**degree * steps[:-1], atol=0):
                powers[entry] = 1 / degree
    return powers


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

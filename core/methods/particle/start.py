"""Process noise that is wide enough for EM to start from."""

import numpy as np

from core.arrays import Matrix, Vector
from core.forms.nonlinear.form import Nonlinear
from core.language.evaluate import evaluate
from core.language.graph import ONE, ordered, substitute, total, variables
from core.schema.theta import Parameters

_FACTOR, _MOST_LEVELS, _BACK = 4.0, 40, (1, 3)
_PROBE_STEPS = 1000


def _widened(form: Nonlinear, parameters: Parameters, theta: Vector) -> Vector:
    """Return θ with each free spread of a transition one level wider, whichever way that is."""
    model, wider = form.model, theta.copy()
    spread = total(law.spread for law in model.transition if law.spread is not None)
    spread, *_ = substitute([spread], {n: ONE for n in ordered([spread]) if n.op == "solved"})
    ones = {node.value: 1.0 for node in variables([spread])}
    for i in np.array(model.spreads(model.transition), int):
        x, name = theta[i], model.parameters[i].value
        if parameters.free[i]:
            levels = np.log(_FACTOR) * np.array([1, -1])
            trials = max(x, 1e-12) * np.exp(levels) if parameters.lower[i] >= 0 else x + levels
            trials = trials.clip(parameters.lower[i], parameters.upper[i])
            values = evaluate([spread], ones | form.values(theta) | {name: trials})[0]
            wider[i] = trials[np.argmax(np.nan_to_num(values, nan=-np.inf))]
    return wider if (walls := parameters.enclosure()) is None else walls.repaired(wider)


def wide_starts(
    form: Nonlinear, parameters: Parameters, theta: Vector, key: int, count: int
) -> Matrix:
    """Return one or two starts, a little below the process noise that makes the data most likely.

    With too little noise the smoothed states follow the wrong model, and EM can only confirm it.
    With too much they forget the model, and EM may settle on a mirror image of it.
    """
    levels, head = [theta], form.head(_PROBE_STEPS)
    while len(levels) < _MOST_LEVELS:
        if np.array_equal(wider := _widened(form, parameters, levels[-1]), levels[-1]):
            break
        levels.append(wider)
    # While the noise is far too small the likelihood is erratic, so every level is tried.
    values = [head.filter(level, key, count).log_likelihood for level in levels]
    best = int(np.argmax(values))
    chosen = {max(best - back, 0) for back in _BACK}
    return np.array([levels[i] for i in sorted(chosen) if values[i] > -np.inf] or [levels[best]])

"""The noise of a free-basis posterior that was stored in format 1, made into one covariance.

Such a result gives R as its mean, beside the Q and S of the best draw. Together they belong to no
draw, and are often indefinite. Later results rescale Q and S to that R, and so does this.
"""

import numpy as np

from core.data.records import Data
from core.problem.source import Fit
from core.schema.models.state_space import StateSpaceSpec
from core.schema.models.state_space_freedom import noise_places
from core.schema.theta import Parameters, is_semidefinite, with_block

# In innovations form, Q and S R⁻¹ S' differ by less than this share of Q, which is rounding.
_ROUNDING = 1e-6


def mended_noise(fit: Fit, data: Data) -> dict[str, float]:
    """Return the values that replace a fit's own. Draws are read only if there are any to give."""
    model, summaries, draws = fit.result.model, fit.result.parameters or {}, fit.draws
    if not isinstance(model, StateSpaceSpec) or draws is None or "Q[0,0]" not in draws.names:
        return {}
    layout = Parameters(model.declare(data), {})
    names = np.array(layout.names)[layout.mirror[noise_places(layout)]]
    averaged = np.array([bool(summaries[name].std) for name in names.diagonal()])
    if averaged[0] or not averaged.any():
        return {}
    noise = np.array([[summaries[name].value for name in row] for row in names], float)
    block, cross = noise[np.ix_(averaged, averaged)], noise[0, averaged]
    unexplained = 1 - cross @ np.linalg.solve(block, cross) / noise[0, 0]
    innovations = "Q[0,0]" not in (fit.result.priors or {})
    if is_semidefinite(noise) and not (innovations and unexplained > _ROUNDING):
        return {}
    if not len(found := np.argwhere(draws.column("Q[0,0]") == noise[0, 0])):
        return {}
    for name in set(names[np.ix_(averaged, averaged)].flat).intersection(draws.names):
        noise[names == name] = draws.column(name)[tuple(found[0])]
    mended = with_block(noise, averaged, block)
    places = noise_places(layout)
    return {layout.names[i]: value for i, value in zip(places.flat, mended.flat, strict=True)}

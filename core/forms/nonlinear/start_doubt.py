"""The error of a first state that `skeleton.fit_state` has fitted, linearised about its path."""

from dataclasses import replace

import numpy as np

from core.arrays import Matrix, Vector
from core.forms.nonlinear.form import Nonlinear
from core.forms.nonlinear.linearised import Linearised
from core.forms.nonlinear.recursion import Recursion
from core.forms.nonlinear.skeleton import HOLD, carry_of, noiseless
from core.forms.nonlinear.timeline import Symbolic, by_structure
from core.language.graph import ZERO
from core.language.model import Model
from core.schema.theta import Parameters
from core.systems.start_doubt import fitted_start


@by_structure
def _path(model: Model) -> Recursion:
    states = noiseless(step := Symbolic(model))
    return Recursion(step, [*model.states, HOLD], [*states, ZERO], states)


def error_root(
    form: Nonlinear, theta: Vector, start: Vector, steps: int, scale: Vector, sizes: Vector
) -> Matrix:
    """Return a root of its covariance, for a fit to so many `steps` of the form's one experiment
    with errors in units of `scale`. `sizes` are those of `fitted_start`."""
    model, line, n = form.model, form.timeline, len(start)
    path = _path(model).run(form.constants(theta), line.signals, carry_of(model, start))
    (linear,) = Linearised(form, Parameters([], {}), path).matrices(theta)
    weights = ~np.isnan(line.y) / np.square(scale)
    weights[steps:] = 0.0
    # Later steps only show how far what was not seen can reach, and a chaotic path would swamp it.
    weights = weights[: 2 * steps + n * model.substeps]
    # A noise of infinite variance counts for nothing where it is not measured.
    linear = replace(
        linear, noise=np.nan_to_num(linear.noise, posinf=0.0), covariance=np.zeros((n, n))
    )
    return fitted_start(linear, np.eye(n), weights, sizes)[0]

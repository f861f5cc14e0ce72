"""The information at θ: a first estimate in the way that suits the model, and then the Hessian.

| The first estimate | Where |
|---|---|
| The Kalman filter's Fisher information | Gaussian models that a linearisation follows |
| Outer products of the rows' scores | Others, with rows enough and a plain filter on track |
| The complete information, as a guess | The rest |
"""

from dataclasses import dataclass, replace

import numpy as np

from core.arrays import Mask, Matrix
from core.forms.nonlinear.likelihood import Likelihood
from core.language.graph import depends
from core.methods.particle import hessian
from core.methods.particle.estep import Steps
from core.methods.particle.filters import LEAST_PARTICLES, Filter, affordable
from core.methods.particle.information import Information, OuterProducts, RowSlopes, whitening
from core.state import State

# Outer products need so many measured rows for each parameter, and a plain filter of so many
# particle-steps whose log-likelihood has at most this variance for each measurement.
_ROWS_EACH, _PLAIN_WORK, _PLAIN_VARIANCE = 5, 1_500_000, 0.01
# A linearisation follows the model if its log-likelihood is within this for each measurement.
_FOLLOWS = 0.02
# Eigenvalues of an exact information's correlation form below this are zero.
_SINGULAR = 1e-11
_PATHS = 8


@dataclass(frozen=True)
class Measurement(State):
    """It is `fine` if it is for standard errors; with `observed` it goes on to the Hessian."""

    fine: bool
    observed: bool
    under_way: RowSlopes | hessian.ScoreSlopes | None = None


class Curvature:
    def __init__(self, steps: Steps) -> None:
        self._steps, self._form, self._outer = steps, steps.form, OuterProducts(steps)

    def advance(
        self, state: Measurement, filter: Filter, held: Mask, last: Information | None, key: int
    ) -> Measurement | Information:
        """Do one unit of work. `held` entries lie on a bound; `last` was measured at another θ."""
        found: RowSlopes | hessian.ScoreSlopes | Information
        if isinstance(state.under_way, hessian.ScoreSlopes):
            found = hessian.advance(state.under_way, self._steps, filter, key)
            return found if isinstance(found, Information) else replace(state, under_way=found)
        if state.under_way is None:
            found = self._begin(state, filter, held, last, key)
            first = isinstance(found, Information)
        else:
            count = filter.tuning.count if filter.twist is None else LEAST_PARTICLES
            # A plain filter's own count is for the whole record's variance, which rows do not need.
            count = min(count, affordable(self._form, _PLAIN_WORK))
            found, first = self._outer.advance(state.under_way, filter.theta, count, key), True
        if isinstance(found, Information) and first and state.observed:
            found = hessian.begin(found, ~held, guess=False, fine=True)
        return found if isinstance(found, Information) else replace(state, under_way=found)

    def _begin(
        self, state: Measurement, filter: Filter, held: Mask, last: Information | None, key: int
    ) -> RowSlopes | hessian.ScoreSlopes | Information:
        faint = filter.twist is not None or (held & self._steps.process).any()
        if faint and (fisher := self._linearised(filter, key)) is not None:
            return fisher
        guess = self._complete(filter, key) if last is None else last.matrix
        if self._steps.has_edges or self._has_rows(filter, key):
            return self._outer.begin(guess, filter.theta, state.fine)
        # A spread of zero has left the model, but other entries can be varied from their bounds.
        moving = ~(held & self._steps.box.soft)
        first = Information(_exact(guess).matrix, guess[:, :0])
        return hessian.begin(first, moving, guess=True, fine=state.fine)

    def _linearised(self, filter: Filter, key: int) -> Information | None:
        """Return the information of the extended Kalman filter, or else of the model linearised
        about a smoothed path; or None if neither follows the model."""
        form, path = self._form, filter.tuning.path
        variances = [law.variance for law in form.model.outputs]
        if not form.model.is_gaussian or depends(variances, form.model.states):
            return None
        run, paths = self._steps.smooth(filter, key, _PATHS)
        if paths is None:
            return None
        path = paths[:, :, 0] if path is None else path
        value, slack = run.log_likelihood, _FOLLOWS * form.data.observations + 1
        model = Likelihood(form, self._steps.free, "extended").evaluate(filter.theta)
        if not (model.finite and abs(model.value - value) < slack):
            model = Likelihood(form, self._steps.free, "anchored").evaluate(filter.theta, path)
        follows = model.finite and abs(model.value - value) < slack
        return _exact(model.information) if follows else None

    def _has_rows(self, filter: Filter, key: int) -> bool:
        form = self._form
        if (~np.isnan(form.data.y)).any(axis=1).sum() < _ROWS_EACH * len(self._steps.free):
            return False
        if filter.twist is None:
            return True
        run = form.filter(filter.theta, key, affordable(form, _PLAIN_WORK))
        return run.variance < _PLAIN_VARIANCE * form.data.observations

    def _complete(self, filter: Filter, key: int) -> Matrix:
        run, paths = self._steps.smooth(filter, key, _PATHS)
        if paths is None:
            raise self._form.failure(self._form.filter(filter.theta, key, run.count), filter.theta)
        information = self._steps.q_function(filter.theta, paths).information
        return np.nan_to_num(information, posinf=0, neginf=0)


def _exact(information: Matrix) -> Information:
    """Return a semidefinite information that has no noise as an `Information`."""
    basis = whitening(information, _SINGULAR)
    flat = np.einsum("ij,ik,kj->j", basis, information, basis) < 0.9
    dual = np.linalg.inv(basis)[flat]
    return Information.singular(information + dual.T @ dual, basis[:, flat])

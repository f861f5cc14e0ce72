"""How much two ways of integrating one model differ, in what a likelihood can see of it.

If the outputs' means move by δ and their variances v by δv, then

    d² = Σ δ²/v + ½ (δv/v)²

is twice the Kullback-Leibler divergence between the two models. To first order no estimate moves by
more than d standard errors, and the log-likelihood of data from the model by about d.

θ may be a matrix, with a row for each experiment.
"""

from dataclasses import dataclass

import numpy as np

from core.arrays import Array, Matrix, Vector
from core.forms.nonlinear.dynamics import NonlinearDynamics
from core.forms.nonlinear.extended import forecaster
from core.forms.nonlinear.form import Nonlinear
from core.forms.nonlinear.skeleton import carry_of, fit_state, own_state, skeleton

# A measurement that is more standard deviations off than this counts as that much noisier. An
# unstable plant's simulation strays for any integration, and its fit does not rest on it.
_OUTLYING = 3.0
# A simulation has left the data once it is so many standard deviations off.
_ASTRAY = 30.0
# The median of a squared standard normal.
_MEDIAN_SQUARE = 0.455
# Random initial states are fitted to so many rows, of so many experiments.
_FIRST_ROWS, _MOST_FITTED = 20, 20


def _own(theta: Array, experiment: int) -> Vector:
    return theta if theta.ndim == 1 else theta[experiment % len(theta)]


def first_states(form: Nonlinear, theta: Vector) -> list[Vector | None]:
    """Return where each experiment seems to begin, or None for the model's own initial state.

    The mean of a random one may be a point of rest, where no integration has any error.
    """
    model, line = form.model, form.timeline
    states: list[Vector | None] = [None] * len(line.spans)
    if model.has_random_start and not model.has_process_noise:
        for i, span in enumerate(line.spans[:_MOST_FITTED]):
            constants = form.constants(_own(theta, i))
            head, scale = (
                line.signals[span][: _FIRST_ROWS * line.substeps],
                form.data.output_moments,
            )
            states[i] = fit_state(
                model, constants, head, own_state(model, constants, head), scale[1]
            )
    return states


def simulated(form: Nonlinear, theta: Vector, starts: list[Vector | None]) -> Array:
    """Return the outputs' means and variances (rows, 2, ny) without process noise."""
    model, line, parts = form.model, form.timeline, []
    for i, (span, start) in enumerate(zip(line.spans, starts, strict=True)):
        constants = form.constants(_own(theta, i))
        if start is not None:
            start = np.pad(start, (0, len(model.states)))[: len(model.states)]
        results = skeleton(model).run(constants, line.signals[span], carry_of(model, start))
        parts.append(results[:: line.substeps])
    return np.concatenate(parts).reshape(form.data.rows, 2, -1)


def strays(run: Array, form: Nonlinear) -> bool:
    """Whether a simulation overflows, or leaves the data as that of an unstable plant does."""
    far = np.square(form.data.y - run[:, 0]) > _ASTRAY**2 * run[:, 1]
    return bool(far.any() or not np.isfinite(run[1:, 0]).all())


def tracked(form: Nonlinear, theta: Vector, starts: list[Vector | None]) -> Array:
    """Return the same for one-step predictions, which keep to the data of an unstable plant."""
    line, parts = form.timeline, []
    for i, (span, start) in enumerate(zip(line.spans, starts, strict=True)):
        dynamics = NonlinearDynamics(form, _own(theta, i), lambda: True, True)
        own = own_state(form.model, form.constants(dynamics.theta), line.signals[span])
        track = dynamics.predict(
            line.experiments[i], 1, own if start is None else start[: len(own)]
        )
        assert track.variance is not None
        parts.append(np.stack([track.mean, track.variance], axis=1))
    return np.concatenate(parts)


def predicted(form: Nonlinear, theta: Vector) -> Array:
    """Return the same for the extended Kalman filter's predictions."""
    recursion, line = forecaster(form.model), form.timeline
    results = recursion.run(form.constants(theta), line.signals, np.zeros(recursion.size))
    return results[line.measured].reshape(form.data.rows, 2, -1)


@dataclass(frozen=True)
class Discrepancy:
    """Each is infinite if either integration has overflowed.

    `errors` is d. `log_likelihood` is the change that the data themselves give, which is far more
    if they do not fit. `relative` is the largest change beside the range of its output.
    """

    errors: float
    log_likelihood: float
    relative: float

    @classmethod
    def between(cls, coarse: Array, fine: Array, form: Nonlinear) -> "Discrepancy":
        data = form.data
        # Nothing has been integrated in a first row, where an output may well be undefined.
        later = np.ones(data.rows, bool)
        later[[span.start for span in data.spans]] = False
        (mean, variance), y = fine[later].transpose(1, 0, 2), data.y[later]
        shift, widening = (coarse[later] - fine[later]).transpose(1, 0, 2)
        if not np.isfinite(shift).all():
            return cls(np.inf, np.inf, np.inf)
        spread = np.where(np.isnan(data.y).all(axis=0), 0.0, data.output_moments[1])
        size = np.maximum(np.ptp(mean, axis=0), spread)
        relative = (np.abs(shift) / np.where(size > 0, size, 1.0)).max()
        variance = _finite(variance, residual := y - mean)
        used = ~np.isnan(residual) & (variance > 0)
        shift, residual, variance = shift[used], residual[used], variance[used]
        widening = np.where(np.isfinite(widening[used]), widening[used], 0.0)
        allowed = np.maximum(variance, (residual / _OUTLYING) ** 2)
        squares = shift @ (shift / allowed) + 0.5 * np.square(widening / allowed).sum()
        found = np.array([np.sqrt(squares), abs(shift @ (residual / variance)), relative])
        return cls(*np.where(np.isnan(found), np.inf, found).tolist())

    def scaled(self, factor: float) -> "Discrepancy":
        return Discrepancy(
            factor * self.errors, factor * self.log_likelihood, factor * self.relative
        )


def _finite(variance: Matrix, residual: Matrix) -> Matrix:
    """Return variances in which that of a law with heavy tails is taken from the residuals."""
    variance = variance.copy()
    for own, errors in zip(variance.T, residual.T, strict=True):
        if np.isinf(own).any():
            known = errors[~np.isnan(errors)]
            own[np.isinf(own)] = np.median(known**2) / _MEDIAN_SQUARE if len(known) else 0.0
    return variance

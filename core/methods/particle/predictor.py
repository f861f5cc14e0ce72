"""Prediction error with predictions that are weighted means over particles.

Derivatives are differences. A cost made of particles is too rough for a search that trusts it, so
steps follow those differences, and the last ones are averaged over fresh random numbers. Spreads,
of which predictions tell only the ratios, also match the errors' size to the predicted one.
The criterion is Ljung's (1999, chapter 7), the averaging Robbins and Monro's (1951), and the rules
between them are ours.
"""

from dataclasses import dataclass, replace

import numpy as np

from core.arrays import Array, Matrix, Vector
from core.families.base import Family
from core.forms.nonlinear.information import information_of
from core.forms.nonlinear.likelihood import scored
from core.language.calculus import gradient
from core.language.evaluate import evaluate
from core.language.graph import variable
from core.language.laws import Law
from core.methods.base import Context, Step
from core.methods.estimator import Estimator
from core.methods.particle.likelihood import log_likelihood
from core.methods.particle.start import wide_starts
from core.numerics.optimiser.objective import Termination
from core.numerics.optimiser.scoring import Quadratic
from core.numerics.random import key_from
from core.problem.problem import Problem
from core.schema.methods.pe import PeSpec
from core.schema.progress import Progress
from core.state import State
from core.uncertainty.covariance import estimate_from
from core.uncertainty.estimate import Estimate

MAX_ITERATIONS = 100
# A difference should move predictions by this share of their errors: well above the roughness that
# resampling leaves, and well within the linear range.
_SIGNAL = 0.15
# The first differences, as a share of a spread and of any other entry. Later ones change by at most
# the next factor in an iteration, and shrink where they show nothing.
_FIRST_SPREAD, _FIRST_OTHER, _GROWTH, _UNSEEN = 0.2, 0.03, 4.0, 0.1
# Averaging begins when a step promises less than this share of what the scatter of the rows' scores
# explains, and is broken off above the second. It ends the fit after so many iterations, of which
# the first few take whole steps.
_QUIET, _DISTURBED, _AVERAGED, _WHOLE_STEPS = 0.5, 2.0, 8, 3
# A step gains at most this much in each row, and is cut to a third up to so often.
_MOST_GAIN_EACH, _BACKTRACKS = 0.25, 6
# The particle-steps of a filter, and the least and the most particles.
_WORK, _PARTICLES = 600_000, (300, 3000)
_DAMPING = 1e-6
_Y, _MEAN, _SD = map(variable, ("y", "mean", "sd"))


@dataclass(frozen=True)
class Iterated(State):
    """What the last iteration left: the mean `slopes` since averaging began, the θ from which its
    drift is measured, and the sandwich's `curvature` and `outer` products."""

    slopes: Array
    anchor: Vector
    curvature: Matrix
    outer: Matrix


@dataclass(frozen=True)
class Predicting(State):
    """`slopes` (free, 2, values) gains a difference in each step, over the entry's `reach` and with
    the random `key`. `averaged` counts the iterations since steps were last more than noise."""

    theta: Vector
    key: int
    reach: Vector
    slopes: Array
    trace: Vector
    averaged: int = 0
    last: Iterated | None = None
    termination: Termination | None = None


class ParticlePrediction(Estimator[Predicting]):
    def __init__(self, problem: Problem, family: Family) -> None:
        super().__init__(problem, family)
        form, spec = family.nonlinear(), problem.method
        assert form is not None and isinstance(spec, PeSpec)
        self._form, self._spec, self._free = form, spec, np.flatnonzero(family.parameters.free)
        self._box = form.box(family.parameters, self._free, reach=0.5)
        self._count = spec.particles or int(np.clip(_WORK // form.work, *_PARTICLES))
        (value, *_), weights = scored([_Y], [Law("normal", (_MEAN, _SD))], spec.loss)
        self._terms = [value, *gradient(value, [_MEAN, _SD]), *weights]

    def init(self, context: Context) -> Predicting:
        theta, key = self.first_start(context), key_from(context.rng())
        theta = wide_starts(self._form, self.family.parameters, theta, key, self._count)[-1]
        if (run := self._form.filter(theta, key, self._count)).failed is not None:
            raise self._form.failure(run, theta)
        x = np.abs(theta[self._free])
        reach = np.where(x > 0, x, 1.0) * np.where(self._box.soft, _FIRST_SPREAD, _FIRST_OTHER)
        return Predicting(theta, key, reach, np.empty((0, 2, self._form.data.y.size)), np.empty(0))

    def _forecast(self, theta: Vector, move: Vector, key: int) -> Array:
        """Return the means and standard deviations (2, values) of all outputs."""
        form, theta = self._form, theta.copy()
        theta[self._free] += move
        run = form.filter(theta, key, self._count, forecasts=True, sort=True)
        mean, variance = run.forecasts[form.timeline.measured].transpose(1, 0, 2)
        return np.array([mean.ravel(), np.sqrt(variance).ravel()])

    def _losses(self, mean: Vector, sd: Vector) -> Matrix:
        """Return rows of minus the loss, its two slopes, and two pairs of information weights."""
        values = {"y": self._form.data.y.ravel(), "mean": mean, "sd": sd}
        return np.array(np.broadcast_arrays(*evaluate(self._terms, values)))

    def _weighed(self, mean: Vector, sd: Vector) -> tuple[Vector, Matrix]:
        """Return the scale of each error, and `_losses` on it.

        A filter that has lost track is sure of itself, so half the variance is the errors' own.
        """
        y = self._form.data.y
        own = np.nanmean(np.abs(y - mean.reshape(y.shape)), axis=0) * np.sqrt(np.pi / 2)
        scale = np.sqrt((sd**2 + np.tile(own, len(y)) ** 2) / 2)
        losses = self._losses(mean, scale)
        losses[2::2] = self._losses(mean, sd)[2::2] * (sd / scale) ** 4
        return scale, losses

    def step(self, state: Predicting, context: Context) -> Step[Predicting]:
        if (j := len(state.slopes)) < len(self._free):
            low, high = self._box.room(state.theta[self._free])
            ends = np.clip(np.outer([1, -1], np.eye(len(low))[j] * state.reach), low, high)
            ahead, behind = (self._forecast(state.theta, end, state.key) for end in ends)
            slope = np.nan_to_num((ahead - behind) / (ends[0, j] - ends[1, j]), posinf=0, neginf=0)
            state = replace(state, slopes=np.concatenate([state.slopes, slope[None]]))
        else:
            state = self._iterate(state, key_from(context.rng()))
            state = replace(state, termination=self._termination(state, context))
        count = len(state.trace)
        fraction = 0.5 * (count / (count + 10) + state.averaged / _AVERAGED)
        progress = Progress(fraction=fraction, phase="scoring", iteration=count)
        return Step(state, progress, done=state.termination is not None)

    def _termination(self, state: Predicting, context: Context) -> Termination | None:
        if state.averaged == _AVERAGED:
            return "converged"
        if len(state.trace) >= (self._spec.max_iterations or MAX_ITERATIONS):
            return "max_iterations"
        return "max_seconds" if context.seconds >= self._spec.max_seconds else None

    def _iterate(self, state: Predicting, next_key: int) -> Predicting:
        theta, key, J, rows = state.theta, state.key, state.slopes.copy(), self._form.data.rows
        J[~self._box.soft, 1] = 0.0
        if state.last is not None:
            # Noise in the slopes would pass for information, so they are averaged too.
            J += (state.last.slopes - J) * (1 - 1 / (state.averaged + 1))
        scale, losses = self._weighed(*self._forecast(theta, 0 * state.reach, key))
        scores = (J * losses[1:3]).sum(axis=1).reshape(len(J), rows, -1).sum(axis=2)
        model = Quadratic(losses[0].sum(), scores.sum(axis=1), bound := _gram(J, losses[3:5]))
        if not model.finite:
            run = self._form.filter(theta, key, self._count, forecasts=True, sort=True)
            raise self._form.failure(run, theta)
        step, outer = self._box.step(model, theta[self._free], _DAMPING), scores @ scores.T
        scatter = np.trace(np.linalg.pinv(_unit(bound, bound), _DAMPING) @ _unit(outer, bound))
        quiet = model.gain(step) < scatter * (_DISTURBED if state.averaged else _QUIET)
        averaged = state.averaged + 1 if quiet else 0
        longest = np.sqrt(2 * _MOST_GAIN_EACH * rows / max(float(step @ bound @ step), 1e-300))
        step *= min(_WHOLE_STEPS / max(averaged, _WHOLE_STEPS), longest)
        for _ in range(0 if averaged else _BACKTRACKS):
            value = self._losses(self._forecast(theta, step, key)[0], scale)[0].sum()
            if value > model.value - _DISTURBED * scatter:
                break
            step /= 3
        moved = theta.copy()
        moved[self._free] = self._box.clip(theta[self._free] + step)
        anchor = moved if averaged < _WHOLE_STEPS or state.last is None else state.last.anchor
        # Small steps that all point one way are a slow climb, and no noise to be averaged.
        if (drift := (moved - anchor)[self._free]) @ bound @ drift > scatter:
            averaged = 0
        wanted = _SIGNAL * np.sqrt(self._form.data.observations / bound.diagonal())
        most = np.where(np.isfinite(wanted), _GROWTH, _UNSEEN) * state.reach
        reach, trace = wanted.clip(state.reach / _GROWTH, most), np.append(state.trace, model.value)
        last = Iterated(J, anchor, _gram(J, losses[5:]), outer)
        return Predicting(moved, next_key, reach, J[:0], trace, averaged, last)

    def cost(self, state: Predicting) -> float:
        return -float(state.trace[-_AVERAGED // 2 :].mean())

    def theta(self, state: Predicting) -> Vector:
        return state.theta

    def estimate(self, state: Predicting) -> Estimate:
        form, theta, key, last = self._form, state.theta, state.key, state.last
        assert last is not None and state.termination is not None
        if (run := form.filter(theta, key, self._count)).failed is not None:
            raise form.failure(run, theta)
        algorithm = f"Fisher scoring on the particle predictor, {self._count} particles"
        information = information_of(form, self.family.parameters, last.curvature, last.outer)
        value, error = log_likelihood(form, theta, key)
        estimate = estimate_from(theta, [information], value, algorithm)
        estimate.log_likelihood_mcse, estimate.termination = error, state.termination
        estimate.iterations, estimate.trace = len(state.trace), {"log_likelihood": state.trace}
        estimate.warnings += form.cautions(run.trace, theta, key, self._count)
        return estimate


def _unit(matrix: Matrix, information: Matrix) -> Matrix:
    scale = np.sqrt(information.diagonal()).clip(1e-150)
    return np.asarray(matrix / np.outer(scale, scale))


def _gram(J: Array, weights: Matrix) -> Matrix:
    return np.asarray((J * weights).reshape(len(J), -1) @ J.reshape(len(J), -1).T)

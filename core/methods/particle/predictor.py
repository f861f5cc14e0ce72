"""Prediction error with predictions that are weighted means over particles.

Derivatives are differences. A cost made of particles is too rough for a search that trusts it, so
steps follow those differences, and the last ones are averaged over fresh random numbers. Spreads,
of which predictions tell only the ratios, also match the errors' size to the predicted one.
"""

import numpy as np

from core.arrays import Array, Matrix, Vector
from core.families.base import Family
from core.forms.nonlinear.information import information_of
from core.forms.nonlinear.likelihood import scored
from core.language.calculus import gradient
from core.language.evaluate import evaluate
from core.language.graph import variable
from core.language.laws import Law
from core.methods.base import Context, State, Step
from core.methods.estimator import Estimator
from core.methods.particle.start import wide_starts
from core.numerics.optimiser.scoring import Quadratic
from core.numerics.random import key_from
from core.problem.problem import Problem
from core.schema.methods.pe import PeSpec
from core.schema.progress import Progress
from core.uncertainty.covariance import estimate_from
from core.uncertainty.estimate import Estimate

MAX_ITERATIONS = 100
# A difference should move predictions by this share of their errors: well above the roughness that
# resampling leaves, and well within the linear range.
_SIGNAL = 0.15
_AVERAGED = 8
_Y, _MEAN, _SD = map(variable, ("y", "mean", "sd"))


class ParticlePrediction(Estimator[State]):
    """`slopes` gathers a difference in each step, over the entry's `reach`. `averaged` counts the
    iterations since the steps were last more than noise."""

    def __init__(self, problem: Problem, family: Family) -> None:
        super().__init__(problem, family)
        form, spec = family.nonlinear(), problem.method
        assert form is not None and isinstance(spec, PeSpec)
        self._form, self._spec, self._free = form, spec, np.flatnonzero(family.parameters.free)
        self._box = form.box(family.parameters, self._free, reach=0.5)
        self._count = spec.particles or int(np.clip(600_000 // form.work, 300, 3000))
        (value, *_), weights = scored([_Y], [Law("normal", (_MEAN, _SD))], spec.loss)
        self._terms = [value, *gradient(value, [_MEAN, _SD]), *weights]

    def init(self, context: Context) -> State:
        theta, key = (
            self.first_start(context),
            key_from(context.rng()),
        )
        theta = wide_starts(self._form, self.family.parameters, theta, key, self._count)[-1]
        if (run := self._form.filter(theta, key, self._count)).failed is not None:
            raise self._form.failure(run, theta)
        x = np.abs(theta[self._free])
        first = {"reach": np.where(x > 0, x, 1.0) * np.where(self._box.soft, 0.2, 0.03)}
        return self._next(first | {"theta": theta, "trace": np.empty(0), "averaged": 0}, key)

    def _next(self, state: State, key: int) -> State:
        return state | {"key": key, "slopes": np.empty((0, 2, self._form.data.y.size))}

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

    def step(self, state: State, context: Context) -> Step:
        theta, done = state["theta"], False
        if (j := len(state["slopes"])) < len(self._free):
            low, high = self._box.room(theta[self._free])
            ends = np.clip(np.outer([1, -1], np.eye(len(low))[j] * state["reach"]), low, high)
            ahead, behind = (self._forecast(theta, end, state["key"]) for end in ends)
            slope = np.nan_to_num((ahead - behind) / (ends[0, j] - ends[1, j]), posinf=0, neginf=0)
            state = state | {"slopes": np.concatenate([state["slopes"], slope[None]])}
        else:
            state = self._next(self._iterate(state), key_from(context.rng()))
            late = context.seconds >= self._spec.max_seconds
            limit = self._spec.max_iterations or MAX_ITERATIONS
            done = late or state["averaged"] == _AVERAGED or len(state["trace"]) >= limit
        count = len(state["trace"])
        fraction = 0.5 * (count / (count + 10) + state["averaged"] / _AVERAGED)
        return Step(state, Progress(fraction=fraction, phase="scoring", iteration=count), done)

    def _iterate(self, state: State) -> State:
        theta, key, J, rows = (
            state["theta"],
            state["key"],
            state["slopes"].copy(),
            self._form.data.rows,
        )
        J[~self._box.soft, 1] = 0.0
        # Noise in the slopes would pass for information, so they are averaged too.
        J += (state.get("mean_slopes", J) - J) * (1 - 1 / (state["averaged"] + 1))
        scale, losses = self._weighed(*self._forecast(theta, 0 * state["reach"], key))
        scores = (J * losses[1:3]).sum(axis=1).reshape(len(J), rows, -1).sum(axis=2)
        model = Quadratic(losses[0].sum(), scores.sum(axis=1), bound := _gram(J, losses[3:5]))
        if not model.finite:
            run = self._form.filter(theta, key, self._count, forecasts=True, sort=True)
            raise self._form.failure(run, theta)
        step, outer = self._box.step(model, theta[self._free], 1e-6), scores @ scores.T
        # Near the optimum a step's gain is less than the scatter of the rows' scores explains.
        scatter = np.trace(np.linalg.pinv(_unit(bound, bound), 1e-6) @ _unit(outer, bound))
        averaged = (
            state["averaged"] + 1
            if model.gain(step) < scatter * (2 if state["averaged"] else 0.5)
            else 0
        )
        step *= min(
            3 / max(int(averaged), 3), np.sqrt(0.5 * rows / max(float(step @ bound @ step), 1e-300))
        )
        for _ in range(0 if averaged else 6):
            if (
                self._losses(self._forecast(theta, step, key)[0], scale)[0].sum()
                > model.value - 2 * scatter
            ):
                break
            step /= 3
        moved = theta.copy()
        moved[self._free] = (theta[self._free] + step).clip(self._box.lower, self._box.upper)
        anchor = moved if averaged <= 2 else state["anchor"]
        # Small steps that all point one way are a slow climb, and no noise to be averaged.
        if (drift := (moved - anchor)[self._free]) @ bound @ drift > scatter:
            averaged = 0
        wanted = _SIGNAL * np.sqrt(self._form.data.observations / bound.diagonal())
        longest = np.where(np.isfinite(wanted), 4, 0.1) * state["reach"]
        return state | {
            "theta": moved,
            "anchor": anchor,
            "mean_slopes": J,
            "curvature": _gram(J, losses[5:]),
            "outer": outer,
            "reach": wanted.clip(state["reach"] / 4, longest),
            "trace": np.append(state["trace"], model.value),
            "averaged": averaged,
        }

    def cost(self, state: State) -> float:
        return -float(state["trace"][-_AVERAGED // 2 :].mean())

    def estimate(self, state: State) -> Estimate:
        theta, key = state["theta"], state["key"]
        if (run := self._form.filter(theta, key, self._count)).failed is not None:
            raise self._form.failure(run, theta)
        algorithm = f"Fisher scoring on the particle predictor, {self._count} particles"
        sums = state["curvature"], state["outer"]
        information = information_of(self._form, self.family.parameters, *sums)
        estimate = estimate_from(theta, [information], run.log_likelihood, algorithm)
        estimate.termination = "converged" if state["averaged"] == _AVERAGED else "max_iterations"
        estimate.iterations, estimate.trace = (
            len(state["trace"]),
            {"log_likelihood": state["trace"]},
        )
        estimate.warnings += self._form.cautions(run.trace, theta, key, self._count)
        return estimate


def _unit(matrix: Matrix, information: Matrix) -> Matrix:
    scale = np.sqrt(information.diagonal()).clip(1e-150)
    return np.asarray(matrix / np.outer(scale, scale))


def _gram(J: Array, weights: Matrix) -> Matrix:
    return np.asarray((J * weights).reshape(len(J), -1) @ J.reshape(len(J), -1).T)
